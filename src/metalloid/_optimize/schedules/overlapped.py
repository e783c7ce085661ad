"""Chooses the tiles in which a GPU runs a stencil, several steps to a launch.

A group copies a tile of each field to its chip and runs the stages there. Each stage leaves the tile's rim a little
less right, so tiles overlap by a *halo*, and only their *cores* are copied out. The neighbours still need the old
values then, so they go to a second copy of the array: its *mirror* (mirrors.py).

The choice rests on a model of time whose figures are those of an H100. `graph.tune()` tries the runners-up.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from metalloid._backends.base import MergeLimits
from metalloid._backends.commands import Size
from metalloid._optimize.analysis.fields import Box, Field, Vector
from metalloid._optimize.analysis.residuals import as_size
from metalloid._optimize.analysis.stages import Stage, regions_of
from metalloid._optimize.analysis.stencils import Stencil

# Times are in microseconds.
LAUNCH = 0.85
_TILED_LAUNCH = 1.3  # with its trip to memory and back
_CYCLE = 1 / 1755
_CACHE_RATE, _MEMORY_RATE, _UNIT_RATE = 25_000, 17_000, 70_000  # bytes, for each unit
_INSTRUCTIONS_PER_CELL = 4  # beside the kernel's own
_BARRIER_CYCLES, _LOAD_CYCLES, _SPARSE_CYCLES = 45, 30, 150
_MAX_INSTRUCTIONS = 2000  # of a kernel's arithmetic
_ROWS = (1, 2, 3, 4, 6, 8, 12, 16)
_WIDTHS = ((128, 256, 512, 1024), (16, 24, 32, 40, 48, 64, 96, 128), (8, 12, 16, 24, 32, 48, 64))
_PASSES = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 32, 48, 64)
_STRIPS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 14, 16, 18, 20, 24, 28, 32)


class Shape(NamedTuple):
    tile: Size  # in cells. Along an axis that it spans whole, it has no halo
    rows: int  # the cells of one thread, along the slowest axis
    passes: int  # the most in one launch
    resident: int  # the groups that should fit a unit at once
    time: float  # of all the passes that were asked about


@dataclass(frozen=True, eq=False)
class Overlapped:
    stencil: Stencil
    shape: Shape
    piece: int  # of tasks in a launch
    loops: bool  # false if those are only a part of a pass, or several passes one after the other

    @property
    def tile(self) -> int:
        """In threads."""
        return prod(self.shape.tile) // self.shape.rows


def margins(stencil: Stencil, stage: Stage) -> tuple[Vector, Vector]:
    """How far inside what is right its threads must lie, and how far inside that what is right lies afterwards.

    Each has a row for the low sides and one for the high.
    """

    def reach(offsets: list[Size]) -> Vector:
        short = np.array([(0, 0, 0), *map(stencil.wrapped, set(offsets))])
        return np.stack([-short.min(0), short.max(0)])

    return reach(stencil.offsets(stage)), reach(stencil.offsets(stage, writes=True))[::-1]


def shrinkage(stencil: Stencil, stages: Sequence[Stage]) -> Vector:
    each = {stage: np.add(*margins(stencil, stage)) for stage in set(stages)}
    return sum((each[stage] for stage in stages), np.zeros((2, 3), np.int64))


def overwritten(stencil: Stencil, stages: Sequence[Stage]) -> dict[Field, Box]:
    """The fields whose old values do not matter where they are written. Their allocations need no mirror."""
    found = {each: box for each in stencil.shared if (box := _overwritten_box(stencil, stages, each))}
    mirrored = {each.window for each in stencil.shared if each not in found}
    return {each: box for each, box in found.items() if each.window not in mirrored}


def _overwritten_box(stencil: Stencil, stages: Sequence[Stage], field: Field) -> Box | None:
    box: Box | None = None
    for stage in dict.fromkeys(stages):
        sites = stage.footprint.sites
        if sparse := stencil.sparse.get(stage):
            touching = [site for site, fields in sparse.fields.items() if field in fields]
            if touching and not (
                box and (box == field.box or not any(sites[site].writes for site in touching))
            ):
                return None
            continue
        reaches = [
            (site, each)
            for site, own in stencil.dense[stage].reaches.items()
            for each in own
            if each.field is field
        ]
        if reaches and not box:
            box = reaches[0][1].box
            is_plain = all(
                sites[site].writes and not sites[site].atomic and each.offset == (0, 0, 0)
                for site, each in reaches
            )
            sure = (
                range(each.inner, each.inner + sites[site].size)
                for site, each in reaches
                if each.is_sure and each.box == box
            )
            if not is_plain or len(set().union(*sure)) < field.element:
                return None
        if box and not all(
            box.holds(each.box.moved(each.offset)) for site, each in reaches if sites[site].writes
        ):
            return None
    return box


def plain_time(stages: Sequence[Stage], merging: MergeLimits) -> float:
    """Of a launch for each."""
    sizes = {stage: _bytes_moved(stage) for stage in set(stages)}
    rate = _rate(stages, merging)
    return sum(max(LAUNCH, 0.9 * LAUNCH + sizes[stage] / rate) for stage in stages)


def _bytes_moved(stage: Stage) -> int:
    regions, sizes = dict(regions_of(stage.dispatch)), dict[tuple[int, bool], int]()
    for site in stage.footprint.sites:
        for number in site.parameters[:1]:
            sizes[number, site.writes] = min(
                regions[number].nbytes, sizes.get((number, site.writes), 0) + site.size * stage.threads
            )
    return sum(sizes.values())


def _rate(stages: Sequence[Stage], merging: MergeLimits, more_bytes: int = 0) -> float:
    used = {
        each
        for stage in set(stages)
        if stage.threads > merging.max_tile
        for _, each in regions_of(stage.dispatch)
    }
    is_cached = sum(each.nbytes for each in used) + more_bytes <= 0.6 * merging.cache_bytes
    return merging.units * (_CACHE_RATE if is_cached else _MEMORY_RATE)


def shapes(
    stencil: Stencil,
    stages: Sequence[Stage],
    total: int,
    merging: MergeLimits,
    *,
    most_passes: int,
    is_unrolled: bool = False,
) -> Iterator[Shape]:
    """The quickest first, for `total` passes of the stages. With `is_unrolled`, each pass has code of its own."""
    tile, rows, passes = _candidates(stencil, min(total, most_passes))
    sides, cells = np.array(stencil.sides), tile.prod(1)
    is_whole, threads = tile >= sides, cells // rows
    halo = np.where(is_whole, 0, passes[:, None] * shrinkage(stencil, stages).sum(0))
    chip_bytes = cells * sum(each.element for each in stencil.shared) + 16 * len(stencil.shared) + 1024
    code = sum(stage.footprint.facts.arithmetic * (rows if stage in stencil.dense else 1) for stage in stages)
    fits = (
        (tile > halo).all(1)
        & (chip_bytes <= merging.chip_bytes)
        & (threads <= merging.max_tile)
        & (threads >= 64)
    )
    fits &= (code * (passes if is_unrolled else 1) <= _MAX_INSTRUCTIONS) | (
        (rows == 1) & (code <= 3 * _MAX_INSTRUCTIONS) & (not is_unrolled)
    )
    # Otherwise a SIMD group's rows share banks.
    fits &= ((rows - 1) * tile[:, 0] % 32 == 0) | (stencil.dimensions != 2)
    tile, rows, passes, cells, threads, halo, chip_bytes = (
        each[fits] for each in (tile, rows, passes, cells, threads, halo, chip_bytes)
    )

    tiles, warps = (-(-sides // (tile - halo))).prod(1), -(-threads // 32)
    per_unit = -(-tiles // merging.units)
    resident = np.minimum(np.minimum(merging.chip_bytes // chip_bytes, 32 // warps), per_unit)
    # Groups run in waves, and only a wave's part of the last is saved.
    waves = np.where(per_unit <= resident, 1, np.maximum(tiles / (merging.units * resident) + 0.4, 1.5))
    running = 32 * warps * rows * (1 - halo / tile / 2)[:, 1:].prod(1)
    cycles = sum(_cycles(stencil, stage, running * resident, rows, threads) for stage in stages)

    kept = overwritten(stencil, stages) if not is_unrolled else {}
    loaded, stored = (
        sum(each.element for each in stencil.shared if each not in skipped) for skipped in (kept, ())
    )
    constants = max(_constant_bytes(stencil, stage) for stage in stencil.dense)
    moved = tiles * cells * (loaded + constants) + prod(stencil.sides) * stored
    own = per_unit * (cells * (loaded + constants) + (tile - halo).prod(1) * stored) / _UNIT_RATE
    memory = np.maximum(own, moved / _rate(stages, merging, prod(stencil.sides) * loaded)) * np.where(
        resident > 1, 0.7, 1
    )
    launches = -(-total // passes)
    launches = np.where(launches > 1, launches + launches % 2, 1.5)  # a mirror must be copied back
    times = (
        launches * (_TILED_LAUNCH + memory + 0.5 * (waves - 1) / resident) + total * waves * cycles * _CYCLE
    )
    seen = set()
    for index in np.argsort(times, kind="stable"):
        kind = (
            tile[index, 0],
            rows[index],
            round(2 * np.log2(cells[index])),
            round(2 * np.log2(passes[index])),
        )
        if kind not in seen:  # so that the runners-up are worth trying
            seen.add(kind)
            yield Shape(
                as_size(tile[index]),
                int(rows[index]),
                int(passes[index]),
                int(resident[index]),
                float(times[index]),
            )


def _candidates(stencil: Stencil, most_passes: int) -> tuple[Vector, Vector, Vector]:
    """Tiles, rows and passes."""
    dimensions, (width, height, _) = stencil.dimensions, stencil.sides
    widths = sorted(
        {
            *(each for each in _WIDTHS[dimensions - 1] if each < width or dimensions == 1),
            *([width] if width <= 256 else []),
        }
    )
    heights = (
        sorted({*(each for each in _STRIPS[3::2] if each < height), min(height, 32)})
        if dimensions == 3
        else [1]
    )
    counts = sorted({*(each for each in _PASSES if each < most_passes), min(most_passes, _PASSES[-1])})
    axes = (
        widths,
        heights,
        _STRIPS[: (1, 18, 6)[dimensions - 1]],
        _ROWS,
        counts[: 4 if dimensions == 3 else None],
    )
    x, y, strips, rows, passes = (each.ravel() for each in np.meshgrid(*axes))
    tile = np.stack([x, y, np.ones_like(x)], 1)
    tile[:, dimensions - 1] *= strips * rows
    return tile, rows, passes


def _constant_bytes(stencil: Stencil, stage: Stage) -> int:
    """That a thread loads from arrays which are not on the chip."""
    return sum(
        site.size
        for number, site in enumerate(stage.footprint.sites)
        if number not in stencil.dense[stage].reaches and not site.writes
    )


def _cycles(
    stencil: Stencil, stage: Stage, cells: NDArray[Any], rows: Vector, threads: Vector
) -> NDArray[Any]:
    """For a unit that has this many cells to do."""
    if sparse := stencil.sparse.get(stage):
        return _BARRIER_CYCLES + (_SPARSE_CYCLES + sparse.work) * -(-stage.threads // threads)
    facts = stage.footprint.facts
    instructions = _INSTRUCTIONS_PER_CELL + (
        stencil.dense[stage].work if facts.has_loops else facts.arithmetic
    )
    words = sum(max(site.size / 4, 1) for site in stage.footprint.sites if not site.role)
    waiting = rows * (_LOAD_CYCLES + 2.5 * instructions)
    return np.asarray(_BARRIER_CYCLES + np.hypot(cells * max(words / 32, instructions / 128), waiting))
