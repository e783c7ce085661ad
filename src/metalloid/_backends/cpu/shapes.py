"""What the CPU's code for a kernel assumes of a dispatch, so that it knows which thread is in which lane."""

from collections.abc import Iterable
from dataclasses import replace
from math import prod
from typing import Literal, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

from metalloid._backends.block import Variant
from metalloid._backends.commands import Dispatch, Grid, Image, Region, resources_of
from metalloid._msl.compiler import Entry
from metalloid._msl.passes import symbols
from metalloid._msl.toolchain import cache

Cut: TypeAlias = Literal["rows", "vectors", "anywhere"]

SIMD_WIDTH = 32
HUGE_BYTES = 2**31 - 2**25  # from here on, an index into an array may not fit 31 bits
_MIN_LANES, _MAX_LANES = 4, 16
_MIN_ROWS = 32  # that can be shared out evenly enough
_GRID_BUILTINS = ("thread_position_in_grid", "threads_per_grid", "grid_origin", "grid_size")


class Shape(NamedTuple):
    is_narrow: bool = False  # so few threads lie side by side that scalar code is quicker
    has_huge_buffers: bool = False
    cut: Cut = "anywhere"  # where the range of threads that it is given may start and end
    # These three are for a kernel that knows its group.
    row: int = SIMD_WIDTH  # each SIMD group is rows of this many threads; 0 if its rows vary
    is_flat: bool = True  # a group is one row
    is_whole: bool = True  # every SIMD group is full


def shape_of(dispatch: Dispatch) -> Shape:
    resources = (each for binding in dispatch.bindings for each in resources_of(binding))
    is_huge = any(isinstance(each, Region | Image) and each.memory.nbytes >= HUGE_BYTES for each in resources)
    if not _may_use_groups(dispatch.entry):
        return Shape(dispatch.grid.threads[0] < _MIN_LANES and not dispatch.grid.counts, is_huge)
    return _of_groups(dispatch.grid)._replace(has_huge_buffers=is_huge)


def with_cut(variant: Variant, grid: Grid, tiles: Iterable[int]) -> Variant:
    """For a dispatch that runs alone, and in tiles of these sizes. The fewer the places, the simpler the code."""
    assert isinstance(variant.shape, Shape)
    width, count = grid.threads[0], grid.thread_count
    inside_rows = [tile for tile in tiles if tile < count and tile % width]
    cut: Cut = "vectors"
    if not inside_rows and count >= _MIN_ROWS * width:
        cut = "rows"
    elif any(tile % _MAX_LANES or (width % _MAX_LANES and width < count) for tile in inside_rows):
        cut = "anywhere"
    return replace(variant, shape=variant.shape._replace(cut=cut))


def _of_groups(grid: Grid) -> Shape:
    width, height, depth = grid.group
    edges = [side % size for side, size in zip(grid.threads, grid.group, strict=True)]
    if height * depth == 1:
        return Shape(
            is_narrow=width < _MIN_LANES, is_whole=not width % SIMD_WIDTH and not edges[0] % SIMD_WIDTH
        )
    row = 0
    if not edges[0] and width % SIMD_WIDTH == 0:
        row = SIMD_WIDTH
    elif (
        not edges[0]
        and SIMD_WIDTH % width == 0
        and (depth == 1 or not (edges[1] or width * height % SIMD_WIDTH))
    ):
        row = width
    is_whole = row == SIMD_WIDTH or not (any(edges) or prod(grid.group) % SIMD_WIDTH)
    return Shape(row=row, is_flat=False, is_whole=is_whole)


_found: WeakKeyDictionary[Entry, bool] = WeakKeyDictionary()


def _may_use_groups(entry: Entry) -> bool:
    """Known without building it. The other kernels' code suits every size of group."""

    def look() -> bool:
        calls = {symbols.BARRIER_CALL, symbols.LANE, *symbols.SIMD_SYNC_CALLS}
        has_variables = entry.threadgroup_bytes or entry.builtin_variables
        return bool(has_variables or calls & entry.extract.module.declarations.keys())

    if entry not in _found:
        signature = entry.signature
        _found[entry] = (
            any(builtin.attribute not in _GRID_BUILTINS for builtin in signature.builtins)
            or any(parameter.kind == "threadgroup" for parameter in signature.parameters)
            or cache.cached_json("groups", [entry.key], look)
        )
    return _found[entry]
