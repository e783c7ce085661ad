"""MTLBuffers that other libraries share. Their queues know nothing of ours, so every hand-over is a wait."""

from typing import Any

from metalloid._backends.commands import Region
from metalloid._backends.sharing import METAL, Loan, Sharing

from .driver import Gpu
from .memory import SharedBuffer, memory_of
from .queue import Queue


class BorrowedBuffer(SharedBuffer):
    __slots__ = ("owner",)

    def __init__(self, buffer: Any, owner: object) -> None:
        super().__init__(buffer, buffer.length())
        self.owner, self.has_aliases = owner, True


class MetalSharing(Sharing):
    place = METAL, 0
    is_ordered = False

    def __init__(self, gpu: Gpu, queue: Queue) -> None:
        self._gpu, self._queue = gpu, queue

    def borrow(self, loan: Loan) -> Region:
        self._queue.check_process()
        metal = self._gpu.metal
        with self._gpu.pool():
            buffer = self._gpu.objc.objc_object(c_void_p=loan.base)
            if buffer.storageMode() != metal.MTLStorageModeShared:
                raise BufferError("its MTLBuffer is private to the GPU")
            if loan.offset + loan.nbytes > buffer.length():
                raise BufferError("it reaches past the end of its MTLBuffer")
            memory = BorrowedBuffer(buffer, loan.owner)
            memory.is_untracked = buffer.hazardTrackingMode() == metal.MTLHazardTrackingModeUntracked
            return Region(memory, loan.offset, loan.nbytes)

    def lend(self, region: Region, stream: int | None) -> tuple[int, int]:
        self._queue.wait()
        memory = memory_of(region)
        memory.has_aliases = True
        return self._gpu.objc.pyobjc_id(memory.resource), region.offset

    def lend_to_host(self, region: Region) -> int | None:
        self._queue.wait()
        return region.address
