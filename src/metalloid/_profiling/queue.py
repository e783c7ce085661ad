"""The queue that a device's work goes through while a profile is open. It times each piece, and files a record."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, MutableMapping, Sequence
from functools import cached_property, partial
from threading import get_ident
from time import perf_counter
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from metalloid._arguments.wording import counted
from metalloid._backends.base import Backend, PreparedLaunch, Queue, Replay
from metalloid._backends.commands import PASSES, Dispatch, Image, Operation, Region, launches_in
from metalloid._backends.timing import Laps, Passes, Reading, Stopwatch, Work, work_of

from .devices import stopwatch_of
from .records import Record, Span, Waited

if TYPE_CHECKING:
    from .ledger import Ledger
    from .recorder import Recorder

_MAX_CACHED_WORKS = 256  # for each kernel


class ProfiledQueue(Queue):
    def __init__(self, backend: Backend, recorder: Recorder) -> None:
        self.backend, self._recorder = backend, recorder
        self.name = backend.name
        self._unwaited: dict[int, Record] = {}  # the last of each thread
        self._newest: Record | None = None
        self._cached_works: dict[str, dict[bytes, Work]] = defaultdict(dict)

    @cached_property
    def stopwatch(self) -> Stopwatch:
        return self._recorder.apart(partial(stopwatch_of, self.backend))

    def submit(self, operation: Operation) -> None:
        if not (ledgers := self._recorder.ledgers):  # another thread has just closed the profile
            return self.backend.submit(operation)
        reading = Reading()
        self.stopwatch.submit(operation, reading)
        self._note(ledgers, perf_counter(), work_of(operation), reading)

    def launch(
        self, prepared: PreparedLaunch, launch: bytes, name: str, dispatch: Callable[[], Dispatch | None]
    ) -> None:
        ledgers, reading = self._recorder.ledgers, Reading()
        self.stopwatch.launch(prepared, launch, reading)
        returned = perf_counter()
        works = self._cached_works[name]
        if (work := works.get(launch)) is None:
            work = Work("call", name)
            if len(works) < _MAX_CACHED_WORKS and (whole := dispatch()):
                work = works[launch] = work_of(whole)
        self._note(ledgers, returned, work, reading)

    @property
    def sees_conditions(self) -> bool:
        return self.stopwatch.times_laps

    def note_graph(self, graph: Replay, explain: Callable[[], str]) -> None:
        for ledger in self._recorder.ledgers:
            ledger.add_graph(graph, partial(self._recorder.apart, explain))

    def replaying(self, replay: Replay) -> Replay:
        ledgers = self._recorder.ledgers
        return _ProfiledReplay(self, ledgers, replay, perf_counter()) if ledgers else replay

    def write(self, target: Region, data: NDArray[np.uint8]) -> None:
        self._transfer(Work("write", "write", data.size), partial(self.backend.write, target, data))

    def write_image(self, target: Image, data: NDArray[np.uint8]) -> None:
        self._transfer(Work("write", "write", data.size), partial(self.backend.write_image, target, data))

    def read(self, source: Region, out: NDArray[np.uint8]) -> None:
        self._read(Work("read", "read", out.size), partial(self.backend.read, source, out))

    def read_image(self, source: Image, out: NDArray[np.uint8]) -> None:
        self._read(Work("read", "read", out.size), partial(self.backend.read_image, source, out))

    def _read(self, work: Work, copy: Callable[[], None]) -> None:
        self.wait()
        self._transfer(work, copy)

    def _transfer(self, work: Work, copy: Callable[[], None]) -> None:
        if not (ledgers := self._recorder.ledgers):
            return copy()
        reading = Reading()
        self.stopwatch.transfer(copy, reading)
        returned = perf_counter()
        record = self._note(ledgers, returned, work, reading)
        if work.kind == "read":
            record.waited = Waited(
                Span("wait", record.thread, reading.submitted or returned, returned), reading
            )

    def wait(self) -> None:
        ledgers, thread = self._recorder.ledgers, get_ident()
        record = self._unwaited.pop(thread, self._newest)
        began = perf_counter()
        self.backend.wait()
        span = Span(f"wait for {self.name}", thread, began, perf_counter())
        if record and self._newest:
            record.waited = record.waited or Waited(span, self._newest.readings[-1])
            self.stopwatch.synchronise()
        for ledger in ledgers:
            ledger.add_wait(span)
        self._recorder.resume(ledgers, span.end)

    def _note(self, ledgers: Sequence[Ledger], returned: float, work: Work, reading: Reading) -> Record:
        record = Record(self, work, get_ident(), self._recorder.marks.began, [reading])
        self.file(ledgers, returned, record)
        return record

    def file(self, ledgers: Sequence[Ledger], returned: float, record: Record) -> None:
        self._newest = self._unwaited[record.thread] = record
        for ledger in ledgers:
            ledger.add_record(record)
        self._recorder.resume(ledgers, returned)


class _ProfiledReplay(Replay):
    """One run of a graph."""

    def __init__(
        self, device: ProfiledQueue, ledgers: Sequence[Ledger], replay: Replay, began: float
    ) -> None:
        self._device, self._ledgers, self._replay, self._began = device, ledgers, replay, began

    def run(
        self, repeat: int, variables: Mapping[Hashable, bytes], counters: MutableMapping[Hashable, int]
    ) -> None:
        device, replay = self._device, self._replay
        stopwatch, marks = device.stopwatch, device._recorder.marks
        record = Record(device, Work("replay", f"replay of {counted(repeat, 'pass')}"), get_ident(), None, [])
        try:
            for part, times in replay.parts(repeat):
                reading = Reading()
                if not record.readings:
                    record.began = max(self._began, marks.resumed)
                record.readings.append(reading)
                passes = Passes(part, times, variables, counters)
                stopwatch.replay(passes, reading, partial(_report, self._ledgers, device, reading))
                if not stopwatch.times_laps:
                    untimed = [
                        (work_of(launch), count)
                        for launch, count in launches_in(part.commands, counters.get(PASSES, times))
                    ]
                    for ledger in self._ledgers:
                        ledger.add_untimed(device, untimed)
        finally:  # after Ctrl-C too, some passes have run
            if PASSES in counters:
                record.work = Work("replay", f"replay of {counted(counters[PASSES], 'pass')}")
            if record.readings:
                device.file(self._ledgers, perf_counter(), record)


def _report(ledgers: Sequence[Ledger], device: ProfiledQueue, reading: Reading, laps: Laps) -> None:
    reading.seconds = (reading.seconds or 0.0) + float(laps.seconds.sum())
    reading.start, reading.end = reading.start or float(laps.starts[0]), float(laps.ends[-1])
    for ledger in ledgers:
        ledger.add_laps(device, laps)
