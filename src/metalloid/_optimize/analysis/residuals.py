"""Finds how each of a stage's addresses follows its thread's position.

Given a guess at the *strides* (guesses.py), every thread is walked, and what is left of each address is listed with
the box of threads that have it: its *residual*. A stencil has only a few at each site, however its source spells a
guard, a clamp or a wrap. A wrong guess gives too many.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from metalloid._backends.commands import Size
from metalloid._msl.toolchain import cache

from .marks import Role
from .stages import Stage, Window
from .tracers import Walk, site_table, tallies

MAX_RESIDUALS = 96
RESIDUAL = np.dtype(
    [("lowest", "i4", 4), ("highest", "i4", 4), ("place", "i8"), ("threads", "u4"), ("last_thread", "u4")]
)
RESIDUALS = np.dtype(
    [("strides", "i8", 3), ("count", "u4"), ("recent", "u4"), ("found", RESIDUAL, MAX_RESIDUALS)]
)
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
        self.walk, self.listed_at = walk, functools.cache(walk.listed_at)
        self._surveys: dict[str, Survey] = {}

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
