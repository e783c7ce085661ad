"""The timings of `metalloid selftest --speed`: the fixed costs by which the planner's limits for a device are set."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

import metalloid as mt

from .cases import record, summary

_DISPATCHES = 100


class Race(NamedTuple):
    """Ways to do one job, for `mt.compare`."""

    ways: Mapping[str, Callable[[], object]]
    dispatches: int  # that each way makes
    notes: Mapping[str, str] = {}  # printed under the way of that name


Preparation: TypeAlias = Callable[[mt.Device, mt.Library], Race]


class Timing(NamedTuple):
    name: str
    source: str
    prepare: Preparation


TIMINGS: list[Timing] = []


def timing(name: str, source: str = "basics.metal") -> Callable[[Preparation], Preparation]:
    def add(prepare: Preparation) -> Preparation:
        TIMINGS.append(Timing(name, source, prepare))
        return prepare

    return add


@timing("an empty kernel")
def _calls(dev: mt.Device, lib: mt.Library) -> Race:
    def dispatch() -> None:
        for _ in range(_DISPATCHES):
            lib.empty(threads=1)

    def round_trip() -> None:
        for _ in range(_DISPATCHES):
            lib.empty(threads=1)
            dev.wait()

    return Race({"a dispatch": dispatch, "a round trip": round_trip}, _DISPATCHES)


def _replays(dev: mt.Device, lib: mt.Library, *, threads: int) -> Race:
    array = dev.zeros(threads, np.uint32)

    def chain() -> None:
        for key in range(_DISPATCHES):
            lib.mix_in(array, key, threads=threads)

    ways: dict[str, Callable[[], object]] = {"direct calls": chain}
    notes: dict[str, str] = {}
    for name, optimize in (("unmerged", False), ("merged", True)):
        for path, indirect in (("", True), (", not indirect", False)):
            graph = record(dev, chain, optimize=optimize, indirect=indirect)
            if indirect or summary(graph) != notes[name]:  # most devices have only one path
                ways[name + path], notes[name + path] = graph.run, summary(graph)
    return Race(ways, _DISPATCHES, notes)


timing("a chain of steps on 16,384 numbers")(partial(_replays, threads=1 << 14))
timing("a chain of steps on 1,048,576 numbers")(partial(_replays, threads=1 << 20))
