"""Times kernels in native code, so that a wait for the GIL is never billed to one."""

import ctypes
from collections.abc import Callable, Sequence
from time import perf_counter
from types import MethodType
from typing import cast
from weakref import WeakKeyDictionary

import numpy as np

from metalloid._backends.base import Backend, PreparedLaunch, Replay
from metalloid._backends.commands import Advance, Command, Fill, Loop, Operation, Stop, When
from metalloid._backends.timing import (
    Laps,
    Passes,
    Reading,
    SynchronousStopwatch,
    Work,
    native_clock,
    work_of,
)

from .direct import DirectCalls
from .memory import HostMemory
from .pool import STEP, Kind, Pool
from .replay import CpuReplay

_MAX_LAPS = 1 << 15
_HEAD_WORDS, _LAP_WORDS = 2, 3


class CpuStopwatch(SynchronousStopwatch):
    times_laps = True

    def __init__(self, backend: Backend, pool: Pool) -> None:
        super().__init__(backend, lambda: pool.lock)
        self._pool = pool
        self._log = _Log()
        self._span = (ctypes.c_int64 * 2)()
        self._twins: WeakKeyDictionary[Replay, _TimedReplay] = WeakKeyDictionary()
        self.synchronise()

    def synchronise(self) -> None:
        self._log.offset, self.clock_error = native_clock()

    def launch(self, prepared: PreparedLaunch, launch: bytes, reading: Reading) -> None:
        pool, span, offset = self._pool, self._span, self._log.offset
        calls = cast(MethodType, prepared.launch).__self__
        assert isinstance(calls, DirectCalls)
        reading.encoded = reading.submitted = perf_counter()
        with pool.lock:
            item = pool.timed_dispatch(pool.address, launch, 0, span)
            reading.start = span[0] * 1e-9 + offset
            while item and calls.goes_on(item):
                item = pool.timed_dispatch(pool.address, launch, item, span)
            reading.end = span[1] * 1e-9 + offset

    def submit(self, operation: Operation, reading: Reading) -> None:
        if not isinstance(operation, Fill):
            return super().submit(operation, reading)
        replay = self.backend.replay([operation], optimize=False)
        self.measure(lambda: replay.run(1, {}, {}), reading)

    def replay(self, passes: Passes, reading: Reading, report: Callable[[Laps], None]) -> None:
        reading.encoded = perf_counter()
        original = passes.replay
        assert isinstance(original, CpuReplay)
        if original not in self._twins:
            self._twins[original] = _TimedReplay(original, self._log)
        twin = self._twins[original]
        reading.sending = reading.submitted = perf_counter()
        with self._pool.lock:
            self._log.begin(twin.works, report)
            try:
                twin.run(passes.repeat, passes.variables, passes.counters)
            finally:
                self._log.end()


class _Log:
    """Where a replay writes its laps. Whoever holds the pool's lock has it."""

    def __init__(self) -> None:
        self.memory = HostMemory(8 * (_HEAD_WORDS + _LAP_WORDS * _MAX_LAPS), zeroed=True)
        self.offset = 0.0
        self._words = self.memory.bytes.view(np.int64)
        self._words[1] = _MAX_LAPS
        self._reader: tuple[Sequence[Work], Callable[[Laps], None]] | None = None

    def begin(self, works: Sequence[Work], report: Callable[[Laps], None]) -> None:
        self._words[0] = 0
        self._reader = works, report

    def make_room(self) -> None:
        if self._words[0] == _MAX_LAPS:
            self._report()

    def end(self) -> None:
        self._report()
        self._reader = None

    def _report(self) -> None:
        count, self._words[0] = int(self._words[0]), 0
        if count and self._reader:
            works, report = self._reader
            laps = self._words[_HEAD_WORDS : _HEAD_WORDS + _LAP_WORDS * count].reshape(count, _LAP_WORDS)
            starts, ends = laps[:, 1:].T * 1e-9 + self.offset
            report(Laps(works, laps[:, 0].copy(), starts, ends, (laps[:, 2] - laps[:, 1]) * 1e-9))


class _TimedReplay(CpuReplay):
    """The same steps, with a reading of the clock before and after each launch."""

    def __init__(self, original: CpuReplay, log: _Log) -> None:
        self._log = log
        self.works: list[Work] = []
        self._numbers: dict[int, int] = {}
        self._in_launch = False
        super().__init__(original._pool, original.commands, original._program_for)

    def _steps(self, commands: Sequence[Command]) -> list[bytes]:
        steps = []
        for command in commands:
            if self._in_launch or isinstance(command, Advance | Loop | When | Stop):
                steps += super()._steps([command])
                continue
            if id(command) not in self._numbers:
                self._numbers[id(command)] = len(self.works)
                self.works.append(work_of(command))
            self._in_launch = True
            inner = super()._steps([command])
            self._in_launch = False
            log = self._log.memory.address
            steps += [STEP.pack(Kind.BEGIN_LAP, log, 0, self._numbers[id(command)], 0, 0), *inner]
            steps.append(STEP.pack(Kind.END_LAP, log, 0, 0, 0, 0))
        return steps

    def _resume(self) -> None:
        super()._resume()
        self._log.make_room()
