"""The device's one command queue: gathers work into command buffers, and waits for them."""

from __future__ import annotations

import atexit
import ctypes
import os
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from metalloid._errors import DeviceError, KernelError

from . import interrupts
from .driver import Gpu, reason
from .logs import Logs
from .memory import MetalMemory

# A command buffer is committed at any of these. macOS ends one that keeps the GPU for a few seconds.
MAX_THREADS = 1 << 28
_MAX_CALLS = 64
_MAX_SECONDS = 0.1  # of direct calls, going by earlier ones like them
_MAX_IN_FLIGHT = 32  # at 64, asking for a command buffer would block where Ctrl-C cannot end it
_SPIN_SECONDS = 0.002
_LONGEST_NAP = 0.001
_EXIT_SECONDS = 5


class Work(Protocol):
    """Something encoded. It holds all that the GPU needs for it, and is kept until the GPU is done."""

    @property
    def names(self) -> Iterable[str]: ...
    @property
    def memories(self) -> Iterable[MetalMemory]: ...
    @property
    def threads(self) -> int: ...


class Batch:
    """A command buffer."""

    def __init__(self, buffer: Any, number: int, *, has_log: bool) -> None:
        self.buffer, self.number, self.has_log = buffer, number, has_log
        self.work: list[Work] = []
        self.threads = 0
        self.calls: Counter[Hashable] = Counter()  # the direct ones, by kernel and rough size
        self.expected_seconds = 0.0
        # The GPU's start and end, if it succeeds and gives them.
        self.times: tuple[float, float] | None = None


class Queue:
    """Encode inside `submitting()`: `note` the work, then get an encoder for it."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._queue = gpu.device.newCommandQueue()
        if self._queue is None:
            raise DeviceError(f"metal: '{gpu.name}' gave no command queue.\nUse the device 'cpu'.")
        self._lock = threading.RLock()
        self._process = os.getpid()
        self._logs = Logs(gpu)
        self._open: Batch | None = None
        self._compute_encoder: Any = None
        self._in_flight: deque[Batch] = deque()
        self._opened = self._finished = 0
        self._last_untracked, self._encoder_has_untracked = 0, False
        self._failure: str | None = None
        self.failures = 0  # how many command buffers have failed so far
        self._call_seconds: dict[Hashable, float] = {}  # at most, on average, when they last ran
        self._watchers: list[list[Batch]] = []
        self._completed = gpu.metal.MTLCommandBufferStatusCompleted
        self._failed = gpu.metal.MTLCommandBufferStatusError
        atexit.register(self._close)

    def check_process(self) -> None:
        if os.getpid() != self._process:
            raise DeviceError(
                "metal: the GPU cannot be used in the child of a fork.\n"
                "Start processes with multiprocessing's 'spawn' method, or use the device 'cpu' in them."
            )

    @contextmanager
    def submitting(self) -> Iterator[None]:
        self.check_process()
        with self._lock, self._gpu.pool():
            yield

    def open_log(self) -> bool:
        """For a kernel that logs. Tells whether it can, as all the work from here on then does."""
        with self.submitting():
            if self._open is not None and not self._open.has_log:
                self.commit()
            return self._logs.open()

    def _batch(self) -> Batch:
        if self._open is None:
            while len(self._in_flight) >= _MAX_IN_FLIGHT:
                self.finish(self._in_flight[0])
            logging = self._logs.descriptor
            buffer = (
                self._queue.commandBufferWithDescriptor_(logging) if logging else self._queue.commandBuffer()
            )
            if buffer is None:
                raise DeviceError("metal: the queue gave no command buffer.\nThe GPU may have been reset.")
            self._opened += 1
            self._open = Batch(buffer, self._opened, has_log=bool(logging))
        return self._open

    def compute_encoder(self) -> Any:
        """The one that calls share. It is serial: each dispatch follows the one before."""
        if self._compute_encoder is None:
            buffer = self._batch().buffer
            with interrupts.held_back():
                self._compute_encoder = buffer.computeCommandEncoder()
        return self._compute_encoder

    @contextmanager
    def own_encoder(self, make: Callable[[Any], Any]) -> Iterator[Any]:
        """`make` gets it from a command buffer. Metal orders encoders by the resources that they declare."""
        buffer = self._batch().buffer
        with interrupts.held_back():
            self._end_compute_encoder()
            encoder = make(buffer)
            try:
                yield encoder
            finally:
                encoder.endEncoding()

    def _end_compute_encoder(self) -> None:
        encoder, self._compute_encoder = self._compute_encoder, None
        self._encoder_has_untracked = False
        if encoder is not None:
            encoder.endEncoding()

    def note(self, work: Work, *, shares_encoder: bool = False) -> None:
        """Comes before the work is encoded, so that an interrupt cannot leave any unaccounted for."""
        if any(memory.is_untracked for memory in work.memories):
            # Only a serial encoder orders work on another library's untracked buffer, or else a wait.
            if self._last_untracked > self._finished and not (shares_encoder and self._encoder_has_untracked):
                self.drain()
            self._last_untracked, self._encoder_has_untracked = self._batch().number, shares_encoder
        batch = self._batch()
        batch.work.append(work)
        batch.threads += work.threads
        for memory in work.memories:
            memory.last_batch = batch.number

    def commit_if_long(self) -> None:
        if self._open is not None and self._open.threads >= MAX_THREADS:
            self.commit()

    def commit_if_due(self, call: Work) -> None:
        """After a direct call. Calls gather only while the GPU has other work, and once they are known to be short."""
        self._retire()
        batch, kind = self._batch(), (*call.names, call.threads.bit_length())
        batch.calls[kind] += 1
        batch.expected_seconds += self._call_seconds.get(kind, _MAX_SECONDS)
        if not self._in_flight or len(batch.work) >= _MAX_CALLS or batch.expected_seconds >= _MAX_SECONDS:
            self.commit()
        self.commit_if_long()

    def commit(self) -> None:
        if (batch := self._open) is not None:
            with interrupts.held_back():
                self._end_compute_encoder()
                self._open = None
                self._in_flight.append(batch)
                for batches in self._watchers:
                    batches.append(batch)
                batch.buffer.commit()

    @contextmanager
    def watching(self) -> Iterator[list[Batch]]:
        """Gives the command buffers that hold what is submitted inside, and nothing else."""
        with self.submitting():
            self.commit()
            batches: list[Batch] = []
            self._watchers.append(batches)
            try:
                yield batches
            finally:
                self.commit()
                self._watchers.pop()

    def is_in_use(self, memory: MetalMemory) -> bool:
        last = self._opened if memory.has_aliases else memory.last_batch
        if last > self._finished:
            self._retire()
        return last > self._finished

    def _retire(self) -> None:
        """Lets go of the command buffers that the GPU has finished with."""
        while self._in_flight:
            batch = self._in_flight[0]
            status = batch.buffer.status()
            if status == self._completed:
                start, end = batch.buffer.GPUStartTime(), batch.buffer.GPUEndTime()
                if 0 < start <= end:
                    batch.times = start, end
                    self._call_seconds |= {kind: (end - start) / count for kind, count in batch.calls.items()}
            elif status == self._failed:
                self.failures += 1
                self._failure = self._failure or _failure_of(batch)
            else:
                return
            if batch.has_log:
                batch.buffer.waitUntilCompleted()  # the status may change before the handlers have run
            self._finished = batch.number
            self._in_flight.popleft()
            batch.buffer, batch.work = None, []

    def finish(self, batch: Batch, between_polls: Callable[[], None] = lambda: None) -> None:
        """Polls, which spares a short wait the waking of a blocked thread, and lets Ctrl-C end a long one."""
        began = time.perf_counter()
        while self._finished < batch.number:
            if self._has_stopped(batch):
                with self.submitting():
                    self._retire()
                if self._finished >= batch.number:
                    return
            between_polls()
            if (waited := time.perf_counter() - began) > _SPIN_SECONDS:
                time.sleep(min(waited / 32, _LONGEST_NAP))

    def _has_stopped(self, batch: Batch) -> bool:
        """Needs no lock and no pool, so a poll is quick, and an interrupt here leaves neither behind."""
        buffer = batch.buffer
        return buffer is None or buffer.status() in (self._completed, self._failed)

    def drain(self) -> None:
        """Waits for everything, and leaves a failure for `wait`."""
        with self.submitting():
            self.commit()
            last = self._in_flight[-1] if self._in_flight else None
        if last is not None:
            self.finish(last)

    def raise_failure(self) -> None:
        self._logs.flush()
        failure, self._failure = self._failure, None
        if failure:
            raise KernelError(failure)

    def wait(self) -> None:
        self.drain()
        self.raise_failure()

    def _close(self) -> None:
        """At exit. The lock stays taken, so that no daemon thread starts more work."""
        # Python must free neither an open encoder, at which Metal aborts, nor what indirect commands in flight use.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        if os.getpid() == self._process and self._lock.acquire(timeout=_EXIT_SECONDS):
            with self._gpu.pool():
                self.commit()
                deadline = time.perf_counter() + _EXIT_SECONDS
                while self._in_flight and self._in_flight[-1].has_log and time.perf_counter() < deadline:
                    self._retire()
                    time.sleep(_LONGEST_NAP)
            self._logs.flush()


def _failure_of(batch: Batch) -> str:
    names = ", ".join(dict.fromkeys(name for work in batch.work for name in work.names))
    return (
        f"metal: the GPU stopped work that included {names}: {reason(batch.buffer.error())}\n"
        "Its results are incomplete. Look for an index outside an array or an endless loop with "
        "mt.device('check'), and split a dispatch that takes seconds."
    )
