"""Finds how each of a stage's addresses follows its thread's position.

The *strides* are guessed from a few threads in the middle of the grid. Then every thread is walked, and what is left
of each address is listed with the box of threads that have it: its *residual*. A stencil has only a few at each site,
however its source spells a guard, a clamp or a wrap. A wrong guess gives too many, and never a wrong answer.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from metalloid._backends.commands import Size
from metalloid._msl.toolchain import cache
from metalloid._util import ceil_div

from .marks import Role
from .stages import FROM_DATA, Stage, Window, regions_of
from .tracers import Walk, site_table, tallies

MAX_RESIDUALS = 96
RESIDUAL = np.dtype(
    [("lowest", "i4", 4), ("highest", "i4", 4), ("place", "i8"), ("threads", "u4"), ("last_thread", "u4")]
)
RESIDUALS = np.dtype(
    [("strides", "i8", 3), ("count", "u4"), ("recent", "u4"), ("found", RESIDUAL, MAX_RESIDUALS)]
)
_SAMPLED = 4  # threads along each axis
_MAX_RADIUS = 16  # along a row of a flat grid. A longer step is taken to be to another row
_THREADS_WORTH_CACHING = 1 << 18


class Residual(NamedTuple):
    place: int
    lowest: Size
    highest: Size
    threads: int


class Survey(NamedTuple):
    residuals: list[list[Residual] | None]  # of each site; None if there are too many
    taints: list[int]
    doubts: list[int]
    work: float  # of an average thread


class Surveyor:
    """`sides` is a stage's grid, or the rows and planes that a flat one stands for."""

    def __init__(self, walk: Walk) -> None:
        self.walk = walk
        self._strides: dict[tuple[Stage, Size], dict[Window, Size]] = {}
        self._surveys: dict[str, Survey] = {}

    def _sampled(self, stage: Stage, first: int, count: int) -> list[tuple[int, int, int]]:
        """The site, the thread and the place of each access whose address is not a matter of data."""
        found = self.walk.listed(stage, min(first, stage.threads), min(first + count, stage.threads))
        found, sites = found[found["taint"] & FROM_DATA == 0], stage.footprint.sites
        return [
            (site, thread, address - stage.windows_at(site)[0].address_of(0))
            for site, thread, address in found[["site", "thread", "address"]].tolist()
            if len(sites[site].parameters) == 1
        ]

    def strides(self, stage: Stage, sides: Size) -> dict[Window, Size]:
        """For each window that the sample touches. An axis along which nothing is known has 0."""
        if (stage, sides) not in self._strides:
            x, y, z = (range(max(0, side // 2 - 1), min(side, side // 2 - 1 + _SAMPLED)) for side in sides)
            places: dict[tuple[int, int], int] = {}
            for row in (plane * sides[1] + line for plane in z for line in y):
                for site, thread, place in self._sampled(stage, row * sides[0] + x.start, len(x)):
                    places.setdefault((site, thread), place)
            votes: dict[Window, list[Counter[int]]] = defaultdict(lambda: [Counter() for _ in range(3)])
            for (site, thread), place in places.items():
                for axis, step in enumerate((1, sides[0], sides[0] * sides[1])):
                    apart = 2 if sides[axis] > 3 else 1  # two apart, red and black points keep their colour
                    if sides[axis] > 1 and (other := places.get((site, thread + apart * step))) is not None:
                        votes[stage.windows_at(site)[0]][axis][(other - place) // apart] += 1
            self._strides[stage, sides] = {
                window: as_size([max(each, key=each.__getitem__, default=0) for each in counts])
                for window, counts in votes.items()
            }
        return self._strides[stage, sides]

    def rows_of_flat_grid(self, stage: Stage, windows: Collection[Window]) -> Size:
        """A guess, from how far apart one thread's accesses to each of these lie."""
        count, strides, steps = stage.threads, self.strides(stage, (stage.threads, 1, 1)), set[int]()
        lengths = {count}
        for window in (each for each in windows if strides.get(each, (0,))[0] > 0):
            element = strides[window][0]
            lengths |= {
                each.nbytes // element
                for number, each in regions_of(stage.dispatch)
                if stage.windows[number] is window
            }
            for thread in (count * 3 // 7, count * 5 // 9, count * 7 // 11):
                sampled = self._sampled(stage, thread, 1)
                cells = {
                    place // element for site, _, place in sampled if stage.windows_at(site)[0] is window
                }
                steps |= {min((a - b) % count, (b - a) % count) for a, b in itertools.combinations(cells, 2)}
        width = (
            _divisor_near(min((step for step in steps if step > _MAX_RADIUS), default=0), lengths) or count
        )
        rows, down = ceil_div(count, width), (round(step / width) for step in steps)
        height = (
            _divisor_near(min((step for step in down if step > _MAX_RADIUS // 2), default=0), {rows}) or rows
        )
        return width, height, ceil_div(rows, height)

    def survey(self, stage: Stage, sides: Size, strides: Mapping[Window, Size]) -> Survey:
        """Of the sites that touch the windows in `strides`."""
        sites = stage.footprint.sites
        table = np.zeros(len(sites), RESIDUALS)
        for number, site in enumerate(sites):
            if len(site.parameters) == 1 and site.role != Role.IMPLIED:
                table["strides"][number] = strides.get(stage.windows_at(number)[0], 0)
        block = bytearray(stage.block)
        for number, window in stage.windows.items():  # so that the two halves of a ping-pong are walked once
            at = slice(
                stage.footprint.layout.slots[number].offset, stage.footprint.layout.slots[number].offset + 8
            )
            block[at] = (int.from_bytes(block[at], "little") - window.address_of(0)).to_bytes(8, "little")
        key = cache.digest(
            [
                stage.footprint.key,
                bytes(block),
                table["strides"].tobytes(),
                repr((sides, self.walk.trusts_floats)),
            ]
        )
        if key not in self._surveys:
            if stage.threads < _THREADS_WORTH_CACHING:
                lists, *others = self._survey(stage, sides, table)
            else:
                lists, *others = cache.cached_json("survey", [key], lambda: self._survey(stage, sides, table))
            residuals = [each and [Residual(*found) for found in each] for each in lists]
            self._surveys[key] = Survey(residuals, *others)
        return self._surveys[key]

    def _survey(self, stage: Stage, sides: Size, table: NDArray[Any]) -> list[Any]:
        sites = site_table(stage.footprint)
        for accesses in self.walk.lists(stage, 0, stage.threads):
            tallies().find_residuals(accesses, sites.ctypes.data, table.ctypes.data, *sides[:2])
            if table["count"].max(initial=0) > MAX_RESIDUALS:
                break
        lists = [
            [
                (place, low[:3].tolist(), high[:3].tolist(), threads)
                for low, high, place, threads, _ in found[:count].tolist()
            ]
            if count <= MAX_RESIDUALS
            else None
            for count, found in zip(table["count"], table["found"], strict=True)
        ]
        return [lists, sites["taint"].tolist(), sites["doubt"].tolist(), self.walk.work / stage.threads]


def as_size(numbers: Any) -> Size:
    x, y, z = map(int, numbers)
    return x, y, z


def _divisor_near(guess: int, lengths: Collection[int]) -> int:
    near = sorted(range(max(2, guess - 4), guess + 9), key=lambda each: abs(each - guess)) if guess else []
    return next((each for each in near if any(length % each == 0 for length in lengths)), 0)
