"""The blocks that a grid is launched in, for each way of running a kernel."""

import itertools
import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto
from math import prod
from typing import NamedTuple

from metalloid._backends.block import Variant
from metalloid._backends.commands import Binding, Dispatch, Grid, Image, Region, Size
from metalloid._backends.programs import specialised
from metalloid._util import ceil_div

STEERING = struct.Struct("<3Qi3I")  # see steering.h
SIGNAL_BYTES = 24  # see signal.h
MAX_PREFETCHING_THREADS = 1 << 17  # with more, other threads fill the wait for memory
MAX_THREADS = 1024
PRIVATIZED_BLOCKS_PER_MULTIPROCESSOR = 2
_WARP_THREADS = 32
_MAX_BLOCKS = (2**31 - 1, 65535, 65535)
_MAX_BLOCK_DEPTH = 64
_COARSENESS = 4
_MAX_SIGNALLING_GROUPS = 32
_MIN_COARSE_THREADS = 1 << 20  # with fewer, one each is enough to fill the GPU only a few times
_NARROWEST_COARSE_GRID = 128


class Form(Enum):
    """A build of a kernel."""

    PLAIN = auto()
    FULL_BLOCKS = auto()  # for grids that pass `is_whole`, whose threads find their place at less cost
    LOW_REGISTER = auto()  # with few enough registers for any block
    COARSE = auto()  # see coarse.cpp
    SIGNALLING = auto()  # see signal.h
    INDIRECT = auto()  # see indirect.cpp
    LOW_REGISTER_INDIRECT = auto()


class Assumed(NamedTuple):
    """The `shape` of a variant."""

    is_steered: bool = False  # see steering.h
    extents: tuple[
        int, ...
    ] = ()  # of each parameter, the bytes that are sure to be there. See passes/prefetch.py


def assumed_by(variant: Variant) -> Assumed:
    return variant.shape if isinstance(variant.shape, Assumed) else Assumed()


def with_extents(general: Variant, dispatches: Sequence[Dispatch]) -> Variant:
    """Specialised for the dispatches."""

    def extent(binding: Binding) -> int:
        region = binding.region if isinstance(binding, Image) else binding
        return region.nbytes if isinstance(region, Region) else 0

    variant = specialised(general, dispatches)
    if dispatches[0].grid.thread_count > MAX_PREFETCHING_THREADS:
        return variant
    by_parameter = zip(*(each.bindings for each in dispatches), strict=True)
    return replace(variant, shape=Assumed(extents=tuple(min(map(extent, each)) for each in by_parameter)))


class Shape(NamedTuple):
    blocks: Size
    block: Size
    first_group: Size = (0, 0, 0)


def is_whole(grid: Grid) -> bool:
    """Whether one launch has a block for each group, in which every warp is full."""
    is_ragged = any(side % part for side, part in zip(grid.threads, grid.group, strict=True))
    is_regular = not is_ragged and prod(grid.group) % _WARP_THREADS == 0
    return is_regular and grid.group[2] <= _MAX_BLOCK_DEPTH and _fits(grid.groups)


def may_signal(grid: Grid) -> bool:
    """Whether it is so small that a wait for it is mostly the driver's."""
    return prod(grid.groups) <= _MAX_SIGNALLING_GROUPS


def as_groups(grid: Grid) -> Iterator[Shape]:
    """One shape, unless the grid is past CUDA's limits."""
    group, groups = grid.group, grid.groups
    block = group if group[2] <= _MAX_BLOCK_DEPTH else (prod(group), 1, 1)
    if _fits(groups):
        yield Shape(groups, block)
        return
    for x, y, z in itertools.product(*map(range, (0, 0, 0), groups, _MAX_BLOCKS)):
        width, height, depth = map(min, (groups[0] - x, groups[1] - y, groups[2] - z), _MAX_BLOCKS)
        yield Shape((width, height, depth), block, (x, y, z))


def as_coarse(grid: Grid) -> Shape | None:
    """None for a grid that would not gain."""
    width, height, depth = grid.threads
    if grid.thread_count < _MIN_COARSE_THREADS or not _NARROWEST_COARSE_GRID <= width < 1 << 31:
        return None
    across, down = (32, 8) if height >= 64 else (256, 1)
    blocks = ceil_div(width, across * _COARSENESS), ceil_div(height, down), depth
    return Shape(blocks, (across, down, 1)) if _fits(blocks) and width >= across * _COARSENESS else None


def as_privatized(grid: Grid, multiprocessors: int) -> Shape:
    needed = ceil_div(prod(grid.groups), MAX_THREADS // prod(grid.group))
    return Shape(
        (min(needed, PRIVATIZED_BLOCKS_PER_MULTIPROCESSOR * multiprocessors), 1, 1), (MAX_THREADS, 1, 1)
    )


def as_indirect(grid: Grid, multiprocessors: int, resident: int) -> Shape:
    """Half of what the GPU can hold keeps it busy, and starts sooner. All are resident, in case groups wait."""
    threads = prod(grid.group)
    each = min(resident, MAX_THREADS // max(threads, 2 * _WARP_THREADS))
    return Shape((multiprocessors * max(each, 1), 1, 1), (threads, 1, 1))


def _fits(blocks: Size) -> bool:
    return blocks[0] <= _MAX_BLOCKS[0] and blocks[1] <= _MAX_BLOCKS[1] and blocks[2] <= _MAX_BLOCKS[2]
