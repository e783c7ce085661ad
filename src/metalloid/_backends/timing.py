"""How a back end tells a profile when its work ran. Every time is in seconds on `time.perf_counter`'s clock."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Mapping, MutableMapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import lru_cache, partial
from time import perf_counter
from typing import TYPE_CHECKING, Literal, NamedTuple

from metalloid._util import clock_number

from .base import Memory
from .commands import (
    Copy,
    Dispatch,
    Draw,
    Fill,
    Launch,
    Merged,
    Operation,
    Region,
    Tiled,
    Value,
    Wavefront,
)

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from metalloid._msl.compiler import Entry

    from .base import Backend, PreparedLaunch, Replay


class Work(NamedTuple):
    """What a profile keeps of a launch or a transfer. It holds none of the device's memory."""

    kind: Literal["call", "replay", "fill", "copy", "write", "read"]
    name: str
    nbytes: int | None = None  # moved, so a copy within the device counts each twice
    members: tuple[tuple[str, int], ...] = ()  # of a merged launch, with their dispatches
    dispatch: Dispatch | None = None  # if its bytes may yet be found out
    entries: tuple[Entry, ...] = ()  # the kernels that it runs


class Laps(NamedTuple):
    """Launches of a replay, in the order in which they ran."""

    works: Sequence[Work]
    which: NDArray[np.int64]  # for each lap, an index into `works`
    starts: NDArray[np.float64]
    ends: NDArray[np.float64]
    seconds: NDArray[np.float64]  # as a Reading's


class Passes(NamedTuple):
    """A call of `Replay.run`."""

    replay: Replay
    repeat: int
    variables: Mapping[Hashable, bytes]
    counters: MutableMapping[Hashable, int]


@dataclass(slots=True)
class Reading:
    """The moments of one submission. What is still None after `Stopwatch.collect` was not measured."""

    encoded: float | None = None  # the host has the work ready
    sending: float | None = None  # it starts to hand it over, if the stopwatch's own work came between
    submitted: float | None = None  # it has handed it over
    start: float | None = None  # these two by the device's own clock
    end: float | None = None
    seconds: float | None = None  # between them, if that is known better than they are
    own_seconds: float = 0.0  # that the stopwatch spent on itself after `submitted`


class Stopwatch:
    """Submits work in place of its back end, and times it. Any thread may call any method.

    A back end need only override `measure` and `collect`. This class times the host's part alone.
    """

    clock_error = 0.0  # the most by which a `start` or an `end` may be off the host's clock
    floor = 0.0  # what is measured for a kernel that does nothing
    times_laps = False  # whether `replay` reports each launch

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    def synchronise(self) -> None:
        """A chance to compare the clocks: before a profile's first work, and after each of its waits."""

    def measure(self, send: Callable[[], object], reading: Reading) -> None:
        """Calls `send`, which uses the back end, and times on the device what it submits and nothing else."""
        reading.encoded = perf_counter()
        send()
        reading.submitted = perf_counter()

    def collect(self) -> None:
        """Waits, then completes every reading so far. What failed on the device is left for `wait` to raise."""

    def submit(self, operation: Operation, reading: Reading) -> None:
        """As `Backend.submit`. Building and packing must come before `encoded`."""
        prepared = self.backend.prepared_launch(operation) if isinstance(operation, Dispatch) else None
        if prepared is None:
            self.measure(partial(self.backend.submit, operation), reading)
        else:
            self.launch(prepared, prepared.blank, reading)

    def launch(self, prepared: PreparedLaunch, launch: bytes, reading: Reading) -> None:
        self.measure(partial(prepared.launch, launch), reading)

    def transfer(self, copy: Callable[[], object], reading: Reading) -> None:
        """`copy` calls `write`, `read` or their like for images, and so may wait."""
        self.measure(copy, reading)

    def replay(self, passes: Passes, reading: Reading, report: Callable[[Laps], None]) -> None:
        """With `times_laps`, laps stand for `start` and `end`. All are reported by the next `collect`."""
        self.measure(partial(passes.replay.run, passes.repeat, passes.variables, passes.counters), reading)


class SynchronousStopwatch(Stopwatch):
    """For a device that has done the work when a call returns. Its queue is a lock, and its clock the host's."""

    clock_error = time.get_clock_info("perf_counter").resolution

    def __init__(self, backend: Backend, queue: Callable[[], AbstractContextManager[object]]) -> None:
        super().__init__(backend)
        self._queue = queue

    def measure(self, send: Callable[[], object], reading: Reading) -> None:
        reading.encoded = reading.submitted = perf_counter()
        with self._queue():
            reading.start = perf_counter()
            send()
            reading.end = perf_counter()


def native_clock() -> tuple[float, float]:
    """What to add to the clock that native code reads to get the host's; and the error of that."""
    clock = clock_number()
    if time.get_clock_info("perf_counter").implementation == "clock_gettime(CLOCK_MONOTONIC)":
        return 0.0, time.clock_getres(clock)
    trials = [(perf_counter(), time.clock_gettime(clock), perf_counter()) for _ in range(9)]
    before, native, after = min(trials, key=lambda trial: trial[2] - trial[0])
    return (before + after) / 2 - native, (after - before) / 2 + time.clock_getres(clock)


def work_of(launch: Launch) -> Work:
    match launch:
        case (Tiled() | Wavefront() as merged) | Dispatch(merged=Merged() as merged):
            entries = tuple(dict.fromkeys(stage.entry for stage in merged.stages))
            return Work("call", merged.title, members=tuple(merged.members.items()), entries=entries)
        case Dispatch():
            name = launch.entry.signature.name
            is_plain = all(isinstance(each, Region | Value) and not each.held for each in launch.bindings)
            if launch.grid.counts or not is_plain:
                return Work("call", name, entries=(launch.entry,))
            return Work("call", name, dispatch=_without_memory(launch), entries=(launch.entry,))
        case Draw(pipeline):
            return Work("call", f"draw {pipeline.vertex.function.name}, {pipeline.fragment.function.name}")
        case Fill():
            return Work("fill", "fill", launch.target.nbytes)
        case Copy():
            return Work("copy", "copy", 2 * launch.target.nbytes)


def _without_memory(dispatch: Dispatch) -> Dispatch:
    """Equal for dispatches that differ only in where their arrays lie."""
    numbers: dict[Memory, int] = {}
    bindings = list(dispatch.bindings)
    for i, binding in enumerate(bindings):
        if isinstance(binding, Region):
            stand_in = _stand_in(numbers.setdefault(binding.memory, len(numbers)), binding.memory.nbytes)
            bindings[i] = Region(stand_in, binding.offset, binding.nbytes)
    return Dispatch(dispatch.entry, dispatch.grid, tuple(bindings))


@lru_cache(maxsize=4096)
def _stand_in(number: int, nbytes: int) -> Memory:
    return Memory(number << 48, nbytes)
