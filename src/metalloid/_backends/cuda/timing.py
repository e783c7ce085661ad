"""Times work by stamps of the GPU's clock, which gather in a log on the GPU until they are collected."""

from __future__ import annotations

import contextlib
import ctypes
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from threading import RLock
from time import perf_counter
from typing import TYPE_CHECKING, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from metalloid._backends.base import PreparedLaunch, Replay
from metalloid._backends.chunks import Chunk, StraightLine, operation_of
from metalloid._backends.commands import Advance, Copy, Dispatch, Operation, Region
from metalloid._backends.gates import Gate
from metalloid._backends.timing import Laps, Passes, Reading, Stopwatch, Work, native_clock, work_of
from metalloid._errors import Error
from metalloid._msl.toolchain.jit import load_runtime
from metalloid._util import clock_number

from .clock import Clock
from .driver import Gpu, check, cu, failure
from .replay import Chain, CudaReplay

if TYPE_CHECKING:
    from .device import CudaBackend

Reader: TypeAlias = Callable[[NDArray[np.int64], NDArray[np.float64]], None]  # of stamps, raw and converted

_LOG_STAMPS = 1 << 18
# Clocks that were compared so lately need not be again: they drift by some parts in a million.
_FRESH_SECONDS = 0.02
_STALE_SECONDS = 0.25


class CudaStopwatch(Stopwatch):
    backend: CudaBackend
    times_laps = True

    def __init__(self, backend: CudaBackend, gpu: Gpu) -> None:
        super().__init__(backend)
        self._gpu, self.clock = gpu, Clock(gpu)
        self._lock = RLock()  # keeps other threads' work from between two stamps
        self._log = backend.allocate(8 * _LOG_STAMPS, zeroed=False)
        self._used = 0
        self._readings: list[tuple[int, Reading]] = []
        self._readers: list[tuple[slice, Reader]] = []
        self._twins: WeakKeyDictionary[Replay, _TimedReplay] = WeakKeyDictionary()
        self._code = load_runtime(Path(__file__).with_name("timing.cpp"), ["__mt_bracket"])
        data = ctypes.c_char_p
        self._send = self._code.function(
            "__mt_bracket", ctypes.c_int, ctypes.c_void_p, data, data, data, ctypes.c_int64
        )
        self._bracket = (ctypes.c_int64 * 5)(gpu.native_launch, self.clock.gate_address, clock_number())
        self._offset = native_clock()[0]
        self._compare(0.0)
        self.floor = self._measure_floor()

    def _measure_floor(self) -> float:
        readings = [Reading() for _ in range(9)]
        for reading in readings:
            self._launch(self.clock.stamp(self._slot(self._reserve(1))), reading)
        self.collect()
        return statistics.median(each.seconds or 0.0 for each in readings)

    def _compare(self, unless_within: float) -> None:
        if perf_counter() - self.clock.compared_at > unless_within:
            self._gpu.drain()
            self.clock.compare()
            self.clock_error = self.clock.error

    def synchronise(self) -> None:
        with self._lock, contextlib.suppress(Error):
            self._compare(_STALE_SECONDS if self._used else _FRESH_SECONDS)
            if not self._used:
                self.clock.reset_error()
                self.clock_error = self.clock.error

    def _reserve(self, stamps: int) -> int:
        if self._used + stamps > _LOG_STAMPS:
            self.collect()
        self._used += stamps
        return self._used - stamps

    def _slot(self, index: int) -> int:
        return self._log.address + 8 * index

    def collect(self) -> None:
        with self._lock:
            with contextlib.suppress(Error):  # a fault lasts, so the next wait raises it
                self._read_log()
            self._used, self._readings, self._readers = 0, [], []

    def _read_log(self) -> None:
        if not self._used:
            return
        self._gpu.drain()
        self._compare(_FRESH_SECONDS)
        stamps = np.empty(self._used, np.int64)
        with self._gpu:
            check(cu.cuMemcpyDtoH(stamps.ctypes.data, self._log.address, stamps.nbytes))
        times = self.clock.on_host(stamps)
        self.clock.forget()
        for index, reading in self._readings:
            reading.start, reading.end = times[index : index + 2].tolist()
            reading.seconds = int(stamps[index + 1] - stamps[index]) * 1e-9
        while self._readers:  # taken one by one, so that Ctrl-C cannot have any read twice
            part, read = self._readers.pop(0)
            read(stamps[part], times[part])

    def submit(self, operation: Operation, reading: Reading) -> None:
        if not isinstance(operation, Dispatch):
            return super().submit(operation, reading)
        launches = self.backend.launches(operation)
        if len(launches) == 1:
            self._launch(launches[0], reading)
        else:
            self.measure(lambda: list(map(self._gpu.launch, launches)), reading)

    def launch(self, prepared: PreparedLaunch, launch: bytes, reading: Reading) -> None:
        self._launch(launch, reading)

    def _launch(self, launch: bytes, reading: Reading) -> None:
        reading.encoded = perf_counter()
        clock, bracket = self.clock, self._bracket
        with self._lock:
            index = self._reserve(2)
            before, after = clock.held_stamp(self._slot(index)), clock.stamp(self._slot(index + 1))
            if status := self._send(bracket, before, launch, after, clock.ticket):
                raise failure(status)
            reading.sending = bracket[3] * 1e-9 + self._offset
            reading.submitted = bracket[4] * 1e-9 + self._offset
            self._readings.append((index, reading))

    def measure(self, send: Callable[[], object], reading: Reading) -> None:
        self._between_stamps(self.clock.held_stamp, send, reading)

    def transfer(self, copy: Callable[[], object], reading: Reading) -> None:
        """The driver waits for earlier work inside the call, which must count as queueing."""
        self._between_stamps(self.clock.stamp, copy, reading)
        reading.submitted = reading.sending

    def _between_stamps(
        self, first: Callable[[int], bytes], send: Callable[[], object], reading: Reading
    ) -> None:
        reading.encoded = perf_counter()
        with self._lock:
            index = self._reserve(2)
            try:
                self._gpu.launch(first(self._slot(index)))
                reading.sending = perf_counter()
                send()
                reading.submitted = perf_counter()
                self._gpu.launch(self.clock.stamp(self._slot(index + 1)))
            finally:
                self.clock.release()
            self._readings.append((index, reading))

    def replay(self, passes: Passes, reading: Reading, report: Callable[[Laps], None]) -> None:
        reading.encoded = perf_counter()
        original = passes.replay
        assert isinstance(original, CudaReplay)
        if original not in self._twins:
            self._twins[original] = _TimedReplay(original, self)
        twin = self._twins[original]
        twin.clients.append((reading, report))
        try:
            twin.run(passes.repeat, passes.variables, passes.counters)
        finally:
            twin.clients.clear()

    def launch_chunk(
        self, launch: Callable[[], None], stamps: Region, reading: Reading, read: Reader
    ) -> None:
        """A frozen graph always writes to the same `stamps`, so they are copied to the log behind it."""
        count = stamps.nbytes // 8
        with self._lock:
            if count > _LOG_STAMPS:  # one very long pass
                self.collect()
                self._log = self.backend.allocate(max(stamps.nbytes, self._log.nbytes), zeroed=False)
            index, sending = self._reserve(count), perf_counter()
            launch()
            if reading.submitted is None:
                reading.sending, reading.submitted = sending, perf_counter()
            self.backend.submit(Copy(Region(self._log, 8 * index, stamps.nbytes), stamps))
            self._readers.append((slice(index, index + count), read))


class _TimedReplay(CudaReplay):
    """The same chunks, with a stamp before the first launch and after each."""

    def __init__(self, original: CudaReplay, stopwatch: CudaStopwatch) -> None:
        self._stopwatch = stopwatch
        self.clients: list[tuple[Reading, Callable[[Laps], None]]] = []  # one, while it runs
        self._pass: list[Operation] = []
        self._passes = 0
        super().__init__(stopwatch.backend, original._gpu, original.commands, original._program_for)

    def _chunk(self, line: StraightLine, passes: int) -> tuple[Chunk, Callable[[], None]]:
        if passes not in line.chunks:
            start = perf_counter()
            self._pass = [operation_of(each) for each in line.body if not isinstance(each, Advance)]
            self._passes = passes
            super()._chunk(line, passes)
            for reading, _ in self.clients:
                reading.own_seconds += perf_counter() - start if reading.submitted else 0.0
        return line.chunks[passes]

    def freeze(self, operations: Sequence[Operation], gates: Sequence[Gate | None]) -> Callable[[], None]:
        if not (
            timed := self._passes * len(self._pass)
        ):  # what starts or ends a loop that stops is not timed
            return super().freeze(operations, gates)
        nbytes, clock = 8 * (timed + 1), self._stopwatch.clock
        stamps = Region(self._backend.allocate(nbytes, zeroed=False), 0, nbytes)

        def append(chain: Chain) -> None:
            chain.append_launch(clock.stamp(stamps.address))
            for number, (operation, gate) in enumerate(zip(operations, gates, strict=True), 1):
                self._append(chain, operation, gate)
                if number <= timed:
                    chain.append_launch(clock.stamp(stamps.address + 8 * number, gate))

        launch, works = self._instantiate(append), [work_of(operation) for operation in self._pass]
        which = np.arange(timed, dtype=np.int64) % len(works)
        clients, stopwatch = self.clients, self._stopwatch  # a cycle through self would delay freeing arrays

        def timed_launch() -> None:
            ((reading, report),) = clients
            stopwatch.launch_chunk(launch, stamps, reading, partial(_report, report, works, which))

        return timed_launch


def _report(
    report: Callable[[Laps], None],
    works: Sequence[Work],
    which: NDArray[np.int64],
    stamps: NDArray[np.int64],
    times: NDArray[np.float64],
) -> None:
    if (ran := stamps[1:] % 2 == 0).any():
        report(Laps(works, which[ran], times[:-1][ran], times[1:][ran], np.diff(stamps)[ran] * 1e-9))
