"""Host memory that other libraries share. No work is ever in flight, so nothing needs ordering."""

import numpy as np
from numpy.typing import NDArray

from metalloid._backends.base import Backend, Memory
from metalloid._backends.commands import Region
from metalloid._backends.sharing import CPU, HOST_KINDS, Loan, Place, Sharing, bytes_at

from .memory import HostMemory


class BorrowedMemory(HostMemory):
    __slots__ = ("owner",)

    def __init__(self, loan: Loan) -> None:
        Memory.__init__(self, loan.base, loan.allocated)
        self.owner = loan.owner

    @property
    def bytes(self) -> NDArray[np.uint8]:  # type: ignore[override]
        """Made on demand, since a kernel call needs only the address."""
        return bytes_at(self.address, self.nbytes)


class HostSharing(Sharing):
    place = CPU, 0

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def reaches(self, place: Place) -> bool:
        return place[0] in HOST_KINDS

    def borrow(self, loan: Loan) -> Region:
        return Region(BorrowedMemory(loan), loan.offset, loan.nbytes)

    def lend(self, region: Region, stream: int | None) -> tuple[int, int]:
        self._backend.wait()
        return region.address, 0
