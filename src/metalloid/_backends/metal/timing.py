"""Times submissions by their command buffers. Metal's clock is the one that `time.perf_counter` reads on macOS."""

from collections.abc import Callable
from time import perf_counter

from metalloid._backends.base import Backend
from metalloid._backends.commands import Operation
from metalloid._backends.timing import Reading, Stopwatch

from .queue import Batch, Queue
from .steps import Preparer


class MetalStopwatch(Stopwatch):
    clock_error = 1e-7

    def __init__(self, backend: Backend, queue: Queue, preparer: Preparer) -> None:
        super().__init__(backend)
        self._queue, self._preparer = queue, preparer
        self._pending: list[tuple[Reading, list[Batch]]] = []

    def measure(self, send: Callable[[], object], reading: Reading) -> None:
        with self._queue.watching() as batches:
            reading.encoded = began = perf_counter()
            send()
            self._queue.commit()
            reading.submitted = perf_counter()
            if batches:
                self._pending.append((reading, batches))
            else:  # the host copied shared memory
                reading.start, reading.end = began, reading.submitted

    def submit(self, operation: Operation, reading: Reading) -> None:
        steps = list(self._preparer.ready(operation))

        def encode() -> None:
            for step in steps:
                step.encode(self._queue)
            reading.encoded = perf_counter()

        self.measure(encode, reading)

    def collect(self) -> None:
        with self._queue.submitting():
            pending, self._pending = self._pending, []
        self._queue.drain()
        for reading, batches in pending:
            if (first := batches[0].times) and (last := batches[-1].times):
                reading.start, reading.end = first[0], last[1]
