"""The native run time: the worker threads and their scratch memory."""

import ctypes
import os
import struct
import threading
import weakref
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from metalloid._backends.assertions import FAILURE, Assertions
from metalloid._backends.base import Memory
from metalloid._backends.log import HostLog
from metalloid._msl.toolchain.jit import load_runtime
from metalloid._util import after_fork, ceil_div, clock_number

from .faults import STACK_BYTES, Fault, describe_platform
from .fences import Fenced
from .memory import HostMemory, out_of_memory

if TYPE_CHECKING:
    from .program import CpuProgram

STEP = struct.Struct("<4QqQ")
COST_BYTES = 8
THREADGROUP_CAPACITY = 40960  # Metal's 32 KB, and room for alignment
_SETTINGS = struct.Struct("<4QIi")
_HANDLERS_CHECKED_AT = 128
_MAX_WORKERS = 256
START_COUNT = 8191


class Kind(IntEnum):
    DISPATCH = 0
    FILL = 1
    COPY = 2
    ADVANCE = 3
    BEGIN_LOOP = 4
    END_LOOP = 5
    CLEAR_COPIES = 6
    ADD_INTEGER_COPIES = 7
    ADD_FLOAT_COPIES = 8
    BEGIN_LAP = 9
    END_LAP = 10
    SKIP_UNLESS = 11
    STOP_IF = 12
    COUNT_GROUPS = 13


def core_count() -> int:
    """The cores that this process may use, within a container's quota too."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, ceil_div(quota, period))
    except (OSError, ValueError):  # not Linux, or no quota
        pass
    return min(cores, _MAX_WORKERS)


class Pool:
    """Whoever holds `lock` has the device: that is the CPU's queue."""

    def __init__(self) -> None:
        pointer, size = ctypes.c_void_p, ctypes.c_uint64
        exports = [
            "__mt_dispatch",
            "__mt_send",
            "__mt_timed_dispatch",
            "__mt_replay",
            "__mt_run_tiles",
            "__mt_run_bands",
            "__mt_pool_bytes",
        ]
        self._code = load_runtime(
            Path(__file__).with_name("runtime.cpp"), [*exports, "__mt_platform", "__mt_array_starts"]
        )
        describe_platform(self._code.address("__mt_platform"))
        self._array_starts = (size * START_COUNT).from_address(self._code.address("__mt_array_starts"))
        self.run_tiles, self.run_bands = map(self._code.address, ("__mt_run_tiles", "__mt_run_bands"))
        self.dispatch = self._code.function("__mt_dispatch", size, pointer, ctypes.c_char_p, size)
        self.native_launch = self._code.address("__mt_send")
        self.timed_dispatch = self._code.function(
            "__mt_timed_dispatch", size, pointer, ctypes.c_char_p, size, pointer
        )
        self.replay = self._code.function("__mt_replay", None, pointer, pointer, size, pointer)
        self._state = HostMemory(self._code.function("__mt_pool_bytes", size)(), zeroed=True)
        # Workers never end, so their code and state must outlive the interpreter's own clean-up.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        self.address = self._state.address
        self._fault = Fault.from_address(self.address)
        self._handlers_checked = ctypes.c_int64.from_address(self.address + _HANDLERS_CHECKED_AT)
        # By address.
        self.programs: weakref.WeakValueDictionary[int, CpuProgram] = weakref.WeakValueDictionary()
        self._failed_assertion = HostMemory(FAILURE.size, zeroed=True)
        self.assertions = Assertions(self._failed_assertion.address, self._failed_assertion.address)
        self.log = HostLog()
        self.size = core_count()
        self._stacks = self._for_each_worker(STACK_BYTES)
        self._scratch, self._scratch_bytes = self._for_each_worker(THREADGROUP_CAPACITY), THREADGROUP_CAPACITY
        self.lock = threading.RLock()
        self._publish()
        after_fork(self._forget_workers)

    def _forget_workers(self) -> None:
        self.lock._at_fork_reinit()  # type: ignore[attr-defined]  # in place, since cached calls hold it
        self._state.bytes[:] = 0
        self._publish()

    def _publish(self) -> None:
        scratch = self._scratch.address, self._scratch.stride
        stacks = self._stacks.address + STACK_BYTES, self._stacks.stride
        settings = *scratch, *stacks, self.size, clock_number()
        _SETTINGS.pack_into(self._state.bytes.data, ctypes.sizeof(Fault), *settings)

    def _for_each_worker(self, nbytes: int) -> Fenced:
        try:
            return Fenced(nbytes, self.size)
        except MemoryError:
            raise out_of_memory(nbytes * self.size) from None

    def reserve(self, scratch_bytes: int) -> None:
        """Gives each worker at least this much. Pages that no kernel touches cost nothing."""
        with self.lock:
            if scratch_bytes > self._scratch_bytes:
                self._scratch = self._for_each_worker(scratch_bytes)
                self._scratch_bytes = scratch_bytes
                self._publish()

    def note_array(self, memory: Memory) -> None:
        """For watch.h. Losing the place to another array only costs speed."""
        place = memory.address % START_COUNT
        self._array_starts[place] = memory.address
        weakref.finalize(memory, self._array_starts.__setitem__, place, 0).atexit = False

    def raise_fault(self) -> None:
        """If the last native call ended in one. The caller holds the lock."""
        if self._fault.signal:
            self.log.flush()
            raise self._fault.error(self.programs[self._fault.kernel].signature)

    def suspect_handlers(self) -> None:
        """Has the next launch look whether our signal handlers were replaced, as one does each millisecond."""
        self._handlers_checked.value = 0

    def wait(self) -> None:
        with self.lock:  # another thread's work may be running
            self.log.flush()
            if self.assertions.failed:
                self.assertions.raise_failure()


@cache
def the_pool() -> Pool:
    return Pool()
