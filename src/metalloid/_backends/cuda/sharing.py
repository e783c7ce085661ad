"""GPU memory that other libraries share.

Our stream is a blocking one, so CUDA orders it with the legacy default stream, both ways. Only other streams
need events.
"""

import weakref
from collections import deque
from threading import Lock
from typing import Any

from metalloid._backends.base import Memory
from metalloid._backends.commands import Region
from metalloid._backends.sharing import CUDA, CUDA_MANAGED, Loan, Place, Sharing

from .driver import NOT_READY, Gpu, check, cu
from .memory import GpuMemory

_LEGACY_STREAM = 1
_NEED_NO_EVENT = (None, -1, 0, _LEGACY_STREAM)  # with -1 a consumer asks for no ordering
_DRIVER_WITH_CONTEXT_EVENTS = 12050


class CudaSharing(Sharing):
    import_stream = _LEGACY_STREAM  # costs the owner nothing if that is where it works

    def __init__(self, gpu: Gpu, ordinal: int) -> None:
        self._gpu = gpu
        self.place = CUDA, ordinal
        self.cuda_stream = int(gpu.stream)
        # Owners that we have let go of, each with an event that follows the last work on its memory.
        self._leaving: deque[tuple[Any, object]] = deque()
        self._returning = Lock()

    def reaches(self, place: Place) -> bool:
        return place == self.place or place[0] == CUDA_MANAGED

    def place_of_cuda_address(self, address: int) -> Place | None:
        attributes = cu.CUpointer_attribute
        with self._gpu:
            status, ordinal = cu.cuPointerGetAttribute(
                attributes.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address
            )
        return None if status else (CUDA, int(ordinal))

    def borrow(self, loan: Loan) -> Region:
        if loan.stream not in (*_NEED_NO_EVENT, self.cuda_stream):
            self._order(first=cu.CUstream(loan.stream), then=self._gpu.stream)
        memory = Memory(loan.base, loan.allocated)
        weakref.finalize(memory, self._let_go, loan.owner).atexit = False
        return Region(memory, loan.offset, loan.nbytes)

    def lend(self, region: Region, stream: int | None) -> tuple[int, int]:
        if stream not in (*_NEED_NO_EVENT, self.cuda_stream):
            self._order(first=self._gpu.stream, then=cu.CUstream(stream))
        if isinstance(region.memory, GpuMemory):
            region.memory.before_free[:] = [self._follow_every_stream]
        return region.address, 0

    def return_finished(self) -> None:
        """Drops the owners whose memory no work in flight uses."""
        # A finalizer can come here from inside this very loop, so it must not block.
        if not self._leaving or not self._returning.acquire(blocking=False):
            return
        try:
            with self._gpu:
                while self._leaving and int(cu.cuEventQuery(self._leaving[0][0])[0]) != NOT_READY:
                    cu.cuEventDestroy(self._leaving.popleft()[0])
        finally:
            self._returning.release()

    def _let_go(self, owner: object) -> None:
        """After a fault nothing runs any more, so the owner may go at once."""
        if not self._gpu.usable or cu.cuCtxPushCurrent(self._gpu.context)[0]:
            return
        status, event = cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        if not status:
            cu.cuEventRecord(event, self._gpu.stream)
            self._leaving.append((event, owner))
        self._gpu.__exit__()
        self.return_finished()

    def _order(self, first: Any, then: Any) -> None:
        with self._gpu:
            event = check(cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))
            try:
                check(cu.cuEventRecord(event, first))
                check(cu.cuStreamWaitEvent(then, event, 0))
            finally:
                cu.cuEventDestroy(event)

    def _follow_every_stream(self) -> None:
        """A consumer lets go of memory as soon as its last work is queued, on a stream that we cannot know."""
        gpu, is_ordered = self._gpu, False
        if gpu.driver_version >= _DRIVER_WITH_CONTEXT_EVENTS:
            status, event = cu.cuEventCreate(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)
            if not status:
                is_recorded = not cu.cuCtxRecordEvent(gpu.context, event)[0]
                is_ordered = is_recorded and not cu.cuStreamWaitEvent(gpu.stream, event, 0)[0]
                cu.cuEventDestroy(event)
        if not is_ordered:
            cu.cuCtxSynchronize()
