"""What faults.h must know of the system, and the error for a kernel that crashed."""

import ctypes
import platform
import signal
import struct
import sys
from typing import NamedTuple

from metalloid._backends.assertions import TRY_THE_CHECKER
from metalloid._errors import KernelError
from metalloid._msl.signature import Signature

STACK_BYTES = 8 << 20
_NEAR_NULL = 1 << 16


class _Layouts(NamedTuple):
    """Offsets and constants from <signal.h> and <ucontext.h>, as `Platform` in faults.h."""

    action_flags_at: int  # sigaction.sa_flags
    with_info: int  # SA_SIGINFO
    on_stack: int  # SA_ONSTACK
    no_defer: int  # SA_NODEFER
    reset_handler: int  # SA_RESETHAND
    stack_size_at: int  # stack_t.ss_size
    stack_flags_at: int  # stack_t.ss_flags
    stack_disabled: int  # SS_DISABLE
    info_address_at: int  # siginfo_t.si_addr
    sent_by_kill: int  # SI_USER
    registers_pointer_at: int  # ucontext_t.uc_mcontext if it is a pointer, which the next two then count from
    stack_pointer_at: int
    program_counter_at: int


_LINUX = (136, 0x4, 0x0800_0000, 0x4000_0000, 0x8000_0000, 16, 8, 2, 16, 0, 0)
_MACOS = (12, 0x40, 0x1, 0x10, 0x4, 8, 16, 4, 24, 0x10001, 48)
LAYOUTS = {
    ("linux", "x86_64"): _Layouts(*_LINUX, 160, 168),
    ("linux", "aarch64"): _Layouts(*_LINUX, 432, 440),
    ("darwin", "x86_64"): _Layouts(*_MACOS, 72, 144),
    ("darwin", "arm64"): _Layouts(*_MACOS, 264, 272),
}


def describe_platform(address: int) -> None:
    """Fills in a `Platform`."""
    signals = signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGTRAP
    values = (*signals, *LAYOUTS[sys.platform, platform.machine()])
    data = struct.pack(f"<{len(values)}q", *values)
    ctypes.memmove(address, data, len(data))


class Fault(ctypes.Structure):
    """The first crash since Python last called."""

    _fields_ = (
        ("signal", ctypes.c_int64),
        ("address", ctypes.c_uint64),
        ("is_overflow", ctypes.c_uint64),
        ("kernel", ctypes.c_uint64),
    )

    def error(self, kernel: Signature) -> KernelError:
        if self.is_overflow:
            return overflow_error(kernel, STACK_BYTES)
        if self.signal in (signal.SIGILL, signal.SIGTRAP):
            return _error(kernel, "reached a trap, or code whose behaviour is undefined", TRY_THE_CHECKER)
        if 0 < self.address < _NEAR_NULL:
            return _error(kernel, "read or wrote through a null pointer", TRY_THE_CHECKER)
        return _error(kernel, "read or wrote memory outside its arrays", TRY_THE_CHECKER)


def overflow_error(kernel: Signature, limit: int) -> KernelError:
    advice = f"Keep large arrays in a device buffer, and bound any recursion. {TRY_THE_CHECKER}"
    return _error(kernel, f"overflowed its stack of {limit >> 20} MiB", advice)


def _error(kernel: Signature, what: str, advice: str) -> KernelError:
    return KernelError(
        f"{kernel.name}(): the kernel at {kernel.file}:{kernel.line} {what}.\n"
        f"It was stopped, so its results are incomplete. The device can still be used.\n{advice}"
    )
