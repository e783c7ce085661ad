"""The checker's `Backend`: runs each dispatch instrumented, and files its findings. Calls are synchronous."""

import ctypes
import os
import threading
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from metalloid._backends.assertions import FAILURE, REPORT_SYMBOL, Assertions
from metalloid._backends.base import Backend, Limits, Memory, Replay
from metalloid._backends.block import Variant, usual_variant
from metalloid._backends.commands import Command, Copy, Dispatch, Fill, Operation, Region, unknown
from metalloid._backends.cpu.device import count_devices as count_processors
from metalloid._backends.cpu.memory import bytes_of
from metalloid._backends.log import LOG_SYMBOL, HostLog
from metalloid._backends.present import as_counted
from metalloid._backends.programs import Programs
from metalloid._errors import DeviceError
from metalloid._findings import Checking
from metalloid._msl.compiler import Entry
from metalloid._msl.toolchain.jit import this_processor
from metalloid._util import after_fork

from .advice import advise, note_filled
from .diagnoses import diagnose
from .memory import WatchedMemory, copy_flags, mark_written
from .portability import report_portability
from .program import CheckProgram
from .replay import CheckReplay
from .runner import Runner
from .sharing import CheckSharing
from .tables import HOOKS
from .timing import CheckStopwatch
from .waits import Waits


def count_devices() -> int:
    return count_processors()


def open_device(ordinal: int) -> Backend:
    if ordinal >= count_devices():
        raise DeviceError(f"check:{ordinal}: there is only one checker.\nAsk for 'check'.")
    return CheckBackend()


class CheckBackend(Backend):
    name = "check"
    checking: Checking
    takes_moving_regions = True

    def __init__(self) -> None:
        self.description = f"the checker, on one core of {this_processor().cpu}"
        self.limits = Limits(max_buffer_bytes=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        self.checking = Checking()
        self.sharing = CheckSharing(self, self.checking)
        self._runner, self._programs, self._waits = Runner(), Programs(self._build), Waits(self.checking)
        self._failure, self._log = (ctypes.c_uint64 * (FAILURE.size // 8))(), HostLog()
        address = ctypes.addressof(self._failure)
        self._assertions = Assertions(address, address, "The device's .findings may show what led to it.")
        self._renew_lock()
        after_fork(self._renew_lock)

    def _renew_lock(self) -> None:
        self._lock = threading.Lock()

    def _build(self, entry: Entry, variant: Variant) -> CheckProgram:
        report = self._assertions.report_for(entry.signature)
        settings = {HOOKS: self._runner.hooks, REPORT_SYMBOL: report, LOG_SYMBOL: self._log.pointer}
        return CheckProgram(entry, variant, settings)

    def allocate(self, nbytes: int, *, zeroed: bool) -> Memory:
        return WatchedMemory(nbytes, zeroed=zeroed)

    def write(self, target: Region, data: NDArray[np.uint8]) -> None:
        with self._lock:
            bytes_of(target)[:] = data
            mark_written(target)
            note_filled(target, self.checking)

    def read(self, source: Region, out: NDArray[np.uint8]) -> None:
        self.wait()
        with self._lock:
            out[:] = bytes_of(source)

    def program(self, entry: Entry) -> CheckProgram:
        return self._programs.get(entry, usual_variant(entry))

    def submit(self, operation: Operation) -> None:
        self._perform(operation)
        if isinstance(operation, Dispatch):
            self._waits.note_dispatch(operation)

    def _perform(self, operation: Operation) -> bool:
        if isinstance(operation, Dispatch):
            counts = operation.grid.counts
            counted = as_counted(operation, bytes_of(counts).tobytes()) if counts else operation
            return counted is None or self._dispatch(counted)
        with self._lock:
            match operation:
                case Fill(target, pattern):
                    bytes_of(target).reshape(-1, len(pattern))[:] = np.frombuffer(pattern, np.uint8)
                    mark_written(target)
                case Copy(target, source):
                    bytes_of(target)[:] = bytes_of(source)
                    copy_flags(target, source)
                case _:
                    unknown(operation)
            note_filled(target, self.checking)
        return True

    def _dispatch(self, dispatch: Dispatch) -> bool:
        program = self._programs.for_dispatch(dispatch)
        with self._lock:
            report_portability(dispatch.entry, self.checking)
            run = self._runner.run(self, program, dispatch, self.checking.timeout)
            diagnose(run, self.checking)
            if not run.totals.is_stopped:
                advise(run, self.checking)
            return not run.totals.is_stopped

    def replay(self, commands: Sequence[Command], *, optimize: bool) -> Replay:
        return CheckReplay(commands, self._perform, self._raise_failure)

    def stopwatch(self) -> CheckStopwatch:
        return CheckStopwatch(self, self._programs.for_dispatch, self._perform)

    def wait(self) -> None:
        with self._lock:
            self._waits.note_wait()
        self._raise_failure()

    def _raise_failure(self) -> None:
        with self._lock:
            self._log.flush()
            if self._assertions.failed.value:
                self._assertions.raise_failure()
