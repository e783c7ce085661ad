"""The checker's allocations. Shadow memory tells which bytes have been written, to find uninitialised reads."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from metalloid._backends.commands import Region
from metalloid._backends.cpu.memory import HostMemory
from metalloid._errors import DeviceError

if TYPE_CHECKING:
    from .advice import Coverage


def _out_of_memory(nbytes: int, purpose: str) -> DeviceError:
    return DeviceError(
        f"check: the checker is out of memory, while allocating {nbytes:,} bytes {purpose}.\n"
        "To find races it notes which threads touched each word, which takes 6 times the size of every buffer that a "
        "dispatch may write, or 14 times if that is accessed in pieces under 4 bytes. Check a smaller problem, or "
        "declare the buffers that are only read as const."
    )


def shadow_bytes(nbytes: int) -> HostMemory:
    """Zeros, for the checker's own notes."""
    try:
        return HostMemory(nbytes, zeroed=True)
    except DeviceError:
        raise _out_of_memory(nbytes, "for its notes on the kernel's memory") from None


class WatchedMemory(HostMemory):
    """Any other Memory, such as another library's, counts as wholly written."""

    __slots__ = ("coverage", "is_lent", "written")

    def __init__(self, nbytes: int, *, zeroed: bool) -> None:
        try:
            super().__init__(nbytes, zeroed=True)  # so that a wrong kernel is wrong in the same way each time
        except DeviceError:
            raise _out_of_memory(nbytes, "for an array") from None
        self.written = None if zeroed else shadow_bytes(nbytes).bytes  # a flag for each byte
        self.coverage: Coverage | None = None
        self.is_lent = False  # to another library, which may write it unseen


def written_flags(region: Region) -> NDArray[np.uint8] | None:
    """None if all of the memory is written."""
    memory = region.memory
    if not isinstance(memory, WatchedMemory) or memory.written is None:
        return None
    return memory.written[region.offset : region.offset + region.nbytes]


def mark_written(region: Region) -> None:
    """For whatever fills memory without a kernel: the host, or another library that was given its address."""
    memory, flags = region.memory, written_flags(region)
    if isinstance(memory, WatchedMemory) and region.nbytes == memory.nbytes:
        memory.written = memory.coverage = None
    elif flags is not None:
        flags[:] = 1


def copy_flags(target: Region, source: Region) -> None:
    flags, memory = written_flags(source), target.memory
    if flags is None or flags.all() or (isinstance(memory, WatchedMemory) and memory.is_lent):
        mark_written(target)
    elif isinstance(memory, WatchedMemory):
        if memory.written is None:
            memory.written = shadow_bytes(memory.nbytes).bytes
            memory.written[:] = 1
        memory.written[target.offset : target.offset + target.nbytes] = flags


class Scratchpad:
    """Bytes that are kept from dispatch to dispatch. They start as zeros, and take no memory until touched."""

    def __init__(self) -> None:
        self._memory: HostMemory | None = None

    def reserve(self, nbytes: int) -> int:
        """Their address. Growing loses what they held."""
        if self._memory is None or self._memory.nbytes < nbytes:
            self._memory = None
            self._memory = shadow_bytes(nbytes)
        return self._memory.address
