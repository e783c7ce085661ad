"""Memory of the host."""

import gc

import numpy as np
from numpy.typing import NDArray

from metalloid._backends.base import Memory
from metalloid._backends.commands import Region
from metalloid._errors import DeviceError

from .fences import Slot, release_unused

_ALIGNMENT = 256
_MARGIN = 4096  # a kernel may load from behind its argument block: see loops.h


class HostMemory(Memory):
    """On Python's heap, for what only our own code indexes."""

    __slots__ = ("bytes",)

    def __init__(self, nbytes: int, *, zeroed: bool) -> None:
        try:
            padded = (np.zeros if zeroed else np.empty)(nbytes + _ALIGNMENT + 2 * _MARGIN, np.uint8)
        except MemoryError:
            raise out_of_memory(nbytes) from None
        address = padded.__array_interface__["data"][0]
        start = _MARGIN + -address % _ALIGNMENT
        self.bytes = padded[start : start + nbytes]
        super().__init__(address + start, nbytes)


class ArrayMemory(HostMemory):
    """Fenced off, for what kernels index."""

    __slots__ = ()

    def __init__(self, nbytes: int, *, zeroed: bool) -> None:
        slot = _slot_of(nbytes)
        self.bytes = np.asarray(slot)
        if zeroed and not slot.is_zeroed:
            self.bytes.fill(0)
        Memory.__init__(self, slot.address, nbytes)


def _slot_of(nbytes: int) -> Slot:
    try:
        return Slot(nbytes)
    except MemoryError:
        gc.collect()
        release_unused()
    try:
        return Slot(nbytes)
    except MemoryError:
        raise out_of_memory(nbytes) from None


def out_of_memory(nbytes: int) -> DeviceError:
    return DeviceError(
        f"cpu: out of memory while allocating {nbytes:,} bytes.\nDrop arrays that are no longer needed."
    )


def bytes_of(region: Region) -> NDArray[np.uint8]:
    assert isinstance(region.memory, HostMemory)
    return region.memory.bytes[region.offset : region.offset + region.nbytes]
