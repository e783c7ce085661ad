"""Lends the checker's memory to other libraries. Their writes cannot be seen, so lent memory counts as initialised."""

from metalloid._backends.base import Backend
from metalloid._backends.commands import Region
from metalloid._backends.cpu.sharing import HostSharing
from metalloid._findings import Checking

from .advice import note_filled
from .memory import WatchedMemory, mark_written


class CheckSharing(HostSharing):
    def __init__(self, backend: Backend, checking: Checking) -> None:
        super().__init__(backend)
        self._checking = checking

    def lend(self, region: Region, stream: int | None) -> tuple[int, int]:
        if isinstance(region.memory, WatchedMemory):
            region.memory.is_lent = True
        note_filled(region, self._checking)
        mark_written(region)
        return region.address, 0
