"""Memory of the GPU."""

import gc
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from metalloid._backends.base import Memory
from metalloid._backends.commands import Fill
from metalloid._errors import DeviceError

from .driver import Gpu, check, cu

_LARGE_BYTES = 1 << 30
_KEPT_BYTES = 256 << 20  # freed memory that the pool holds on to, so that temporary arrays are cheap


class GpuMemory(Memory):
    __slots__ = ("before_free",)

    def __init__(self, address: int, nbytes: int) -> None:
        super().__init__(address, nbytes)
        self.before_free: list[Callable[[], None]] = []  # called in the GPU's context


def _call_each(calls: list[Callable[[], None]]) -> None:
    for call in calls:
        call()


class Allocator:
    """Allocates and frees in stream order, so that work in flight keeps its memory."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._pool = self._create_pool() if gpu.attribute("MEMORY_POOLS_SUPPORTED") else None

    def _create_pool(self) -> Any:
        properties = cu.CUmemPoolProps()
        properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = int(self._gpu.device)
        with self._gpu:
            pool = check(cu.cuMemPoolCreate(properties))
            threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
            check(cu.cuMemPoolSetAttribute(pool, threshold, cu.cuuint64_t(_KEPT_BYTES)))
        return pool

    def pool_bytes(self, which: str) -> int:
        """`which` is USED or RESERVED."""
        attribute = getattr(cu.CUmemPool_attribute, f"CU_MEMPOOL_ATTR_{which}_MEM_CURRENT")
        return int(check(cu.cuMemPoolGetAttribute(self._pool, attribute)))

    def _request(self, nbytes: int) -> Any:
        if self._pool is None:
            return cu.cuMemAlloc(nbytes)
        # A pool would take all that is free, from other processes too, before it failed.
        if nbytes > _LARGE_BYTES and nbytes > check(cu.cuMemGetInfo())[0] + self.pool_bytes("RESERVED"):
            return (cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY,)
        return cu.cuMemAllocFromPoolAsync(nbytes, self._pool, self._gpu.stream)

    def allocate(self, nbytes: int, *, zeroed: bool) -> Memory:
        gpu, out_of_memory = self._gpu, cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY
        with gpu:
            result = self._request(max(nbytes, 1))
            if result[0] == out_of_memory:
                gc.collect()
                check(cu.cuStreamSynchronize(gpu.stream))
                result = self._request(max(nbytes, 1))
            if result[0] == out_of_memory:
                raise DeviceError(
                    f"cuda: out of memory while allocating {nbytes:,} bytes; {check(cu.cuMemGetInfo())[0]:,} are "
                    "free.\nDrop arrays and graphs that are no longer needed."
                )
            memory = GpuMemory(int(check(result)), nbytes)
            # cuMemFree waits for the work in flight.
            free = (
                (cu.cuMemFree, memory.address)
                if self._pool is None
                else (cu.cuMemFreeAsync, memory.address, gpu.stream)
            )
            gpu.on_drop(memory, (_call_each, memory.before_free), free)
            if zeroed and nbytes:
                check(cu.cuMemsetD8Async(memory.address, 0, nbytes, gpu.stream))
        return memory


class Memset(NamedTuple):
    """`height` rows, `pitch` bytes apart, of `width` elements."""

    address: int
    pitch: int
    value: int
    element_bytes: int
    width: int
    height: int


def memsets(fill: Fill) -> Iterator[Memset]:
    """The driver repeats at most four bytes, so a longer pattern is written column by column."""
    address, nbytes, pattern = fill.target.address, fill.target.nbytes, fill.pattern
    period = (pattern + pattern).index(pattern, 1)
    unit = next(size for size in (4, 2, 1) if period % size == 0 and address % size == 0)
    for start in range(0, period if nbytes else 0, unit):
        value = int.from_bytes(pattern[start : start + unit], "little")
        if period == unit:
            yield Memset(address, nbytes, value, unit, nbytes // unit, 1)
        else:
            yield Memset(address + start, period, value, unit, 1, nbytes // period)
