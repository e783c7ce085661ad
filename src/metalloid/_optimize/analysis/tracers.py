"""Lists the accesses of a stage's threads, by machine code for this processor whichever device will run them."""

from __future__ import annotations

import ctypes
import functools
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from metalloid._msl.toolchain import cache
from metalloid._msl.toolchain.jit import LoadedCode, load_runtime, this_processor
from metalloid._optimize.obstacles import Blocked

from .footprint import Footprint
from .stages import FROM_DATA, Stage

ACCESS = np.dtype([("address", "u8"), ("thread", "u4"), ("site", "u2"), ("taint", "u1"), ("doubt", "u1")])
SITE = np.dtype([("size", "u4"), ("writes", "u1"), ("is_wild", "u1"), ("taint", "u1"), ("doubt", "u1")])
_MAX_WORK_IN_A_THREAD = 4096  # beside such a thread, a launch costs nothing
_WORK_PER_THREAD = 8  # of walking it, apart from its own
_FIRST_ACCESSES, _MOST_ACCESSES = 1024, 1 << 15  # in one list
_MOST_THREADS = 1 << 20


class List(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_uint64) for name in ("accesses", "count", "enough", "work")),
        *((name, ctypes.c_uint32) for name in ("max_work", "is_too_long", "float_taint", "by_group")),
    )


@dataclass
class Budget:
    """Bounds the analysis of one graph to a second or two. It counts work, so a plan never depends on timing."""

    work: int = 1 << 32


class Tallies(NamedTuple):
    """The functions of tallies.cpp."""

    code: LoadedCode
    track: Any
    rule_out_tiles: Any
    find_residuals: Any
    count_bytes: Any


@functools.cache
def tallies() -> Tallies:
    names = [f"__mt_{name}" for name in Tallies._fields[1:]]
    code = load_runtime(Path(__file__).with_name("tallies.cpp"), names)
    counts = zip(names, (3, 4, 5, 4), strict=True)
    return Tallies(
        code, *(code.function(name, ctypes.c_int64, *[ctypes.c_uint64] * count) for name, count in counts)
    )


def site_table(footprint: Footprint) -> NDArray[Any]:
    return np.array(
        [(each.size, each.writes, each.is_wild or bool(each.atomic), 0, 0) for each in footprint.sites], SITE
    )


_tracers: weakref.WeakKeyDictionary[Footprint, tuple[LoadedCode, Any]] = weakref.WeakKeyDictionary()


def _walker(stage: Stage) -> Any:
    def build() -> bytes:
        from .pipeline import trace_code

        return trace_code(stage.dispatch.entry.name, footprint)

    if (footprint := stage.footprint) not in _tracers:
        code = LoadedCode(
            cache.cached("trace", [footprint.key, repr(this_processor())], build), ["__mt_walk"]
        )
        count = ctypes.c_uint32
        _tracers[footprint] = (
            code,
            code.function("__mt_walk", count, ctypes.c_char_p, ctypes.c_void_p, count, count),
        )
    return _tracers[footprint][1]


class Walk:
    def __init__(self, budget: Budget, *, trusts_floats: bool) -> None:
        """Floats can be trusted where they round as here, with each multiply and add fused or not alike."""
        processor = this_processor()
        fuses = not processor.is_x86 or "+fma" in processor.features.split(",")
        self.budget, self.trusts_floats = budget, trusts_floats and fuses
        self.work = 0  # of the threads that were last walked
        self._room = np.empty(0, ACCESS)

    def lists(self, stage: Stage, begin: int, end: int, *, by_group: bool = False) -> Iterator[int]:
        """The address of one `List` after another. Raises Blocked."""
        walk, needed = (
            _walker(stage),
            _MOST_ACCESSES + 2 * (_MAX_WORK_IN_A_THREAD + len(stage.footprint.sites)),
        )
        if len(self._room) < needed:
            self._room = np.empty(needed, ACCESS)
        float_taint = 0 if self.trusts_floats else FROM_DATA
        self._list = found = List(
            self._room.ctypes.data, 0, _FIRST_ACCESSES, 0, _MAX_WORK_IN_A_THREAD, 0, float_taint, by_group
        )
        self.work, first = 0, begin
        while begin < end:
            found.count = found.work = 0
            reached = walk(stage.block, ctypes.addressof(found), begin, min(end, begin + _MOST_THREADS))
            self.work += found.work
            self.budget.work -= found.work + _WORK_PER_THREAD * (reached - begin)
            if found.is_too_long:
                raise Blocked(
                    stage.obstacle("has a loop that is long, or whose length is not known beforehand")
                )
            yield ctypes.addressof(found)
            begin, found.enough = reached, _MOST_ACCESSES
            if (self.work / (begin - first) + _WORK_PER_THREAD) * (end - begin) > max(self.budget.work, 0):
                raise Blocked(stage.obstacle("is part of too much work to analyse"))

    def listed(self, stage: Stage, begin: int, end: int) -> NDArray[Any]:
        """For a few threads, numbered along x first."""
        parts = [self._room[: self._list.count].copy() for _ in self.lists(stage, begin, end)]
        return np.concatenate(parts) if parts else np.empty(0, ACCESS)

    def listed_at(self, stage: Stage, sites: Sequence[int], most: int) -> NDArray[Any] | None:
        """The accesses of all its threads at these sites. None if there are more than `most`."""
        is_wanted, found = np.isin(np.arange(len(stage.footprint.sites)), sites), np.empty(0, ACCESS)
        for _ in self.lists(stage, 0, stage.threads):
            part = self._room[: self._list.count]
            if len(found := np.concatenate([found, part[is_wanted[part["site"]]]])) > most:
                return None
        return found
