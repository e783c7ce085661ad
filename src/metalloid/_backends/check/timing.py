"""The checker's stopwatch. Its times include the checking, so they are no guide to a kernel's speed."""

from collections.abc import Callable
from threading import Lock
from time import perf_counter

import numpy as np

from metalloid._backends.base import Backend
from metalloid._backends.commands import Dispatch, Operation
from metalloid._backends.timing import Laps, Passes, Reading, SynchronousStopwatch, work_of

from .replay import CheckReplay


class CheckStopwatch(SynchronousStopwatch):
    times_laps = True

    def __init__(
        self, backend: Backend, build: Callable[[Dispatch], object], perform: Callable[[Operation], bool]
    ) -> None:
        lock = Lock()
        super().__init__(backend, lambda: lock)
        self._build, self._perform = build, perform

    def submit(self, operation: Operation, reading: Reading) -> None:
        if isinstance(operation, Dispatch):
            self._build(operation)
        super().submit(operation, reading)

    def replay(self, passes: Passes, reading: Reading, report: Callable[[Laps], None]) -> None:
        def perform(operation: Operation) -> bool:
            if isinstance(operation, Dispatch):
                self._build(operation)
            with self._queue():
                start = perf_counter()
                has_ended = self._perform(operation)
                end = perf_counter()
            times = np.array([[start], [end], [end - start]])
            report(Laps([work_of(operation)], np.zeros(1, np.int64), *times))
            return has_ended

        reading.encoded = reading.submitted = perf_counter()
        CheckReplay(passes.replay.commands, perform).run(passes.repeat, passes.variables, passes.counters)
