"""Running totals for one kernel or one kind of copy, in bounded memory."""

from __future__ import annotations

from dataclasses import dataclass

from metalloid._backends.base import Backend
from metalloid._backends.commands import Dispatch
from metalloid._backends.timing import Work
from metalloid._errors import Error

from .sample import Sample

_MAX_SHAPES = 256


@dataclass(slots=True)
class _Share:
    count: int = 0
    timed: int = 0
    seconds: float = 0.0


class Tally:
    def __init__(self, backend: Backend, work: Work) -> None:
        self.backend, self.members = backend, work.members
        self.name, self.entries = work.name, work.entries
        self.is_kernel = work.kind == "call"
        self.count = self.timed = 0
        self.seconds = 0.0
        self.replayed_seconds = 0.0
        self.sample = Sample()
        self._shares: dict[Dispatch, _Share] = {}  # by arguments, until their bytes are asked for
        self._bytes = self._timed_bytes = 0

    def add(self, work: Work, count: int, seconds: float | None) -> None:
        timed = 0 if seconds is None else count
        self.entries = self.entries or work.entries
        self.count += count
        self.timed += timed
        self.seconds += seconds or 0.0
        if work.nbytes is not None:
            self._bytes += work.nbytes * count
            self._timed_bytes += work.nbytes * timed
        elif work.dispatch is not None:
            share = self._shares.get(work.dispatch)
            if share is None and len(self._shares) < _MAX_SHAPES:
                share = self._shares[work.dispatch] = _Share()
            if share is not None:
                share.count += count
                share.timed += timed
                share.seconds += seconds or 0.0

    def traffic(self) -> tuple[int, int, float | None]:
        """The launches whose bytes are known, those bytes, and their rate."""
        if not self.is_kernel:
            return self.count, self._bytes, _rate(self._timed_bytes, self.seconds)
        from metalloid._optimize.analysis.traffic import Traffic

        traffic, count, total, timed_bytes, seconds = Traffic(), 0, 0, 0, 0.0
        for dispatch, share in sorted(self._shares.items(), key=lambda item: -item[1].seconds):
            try:
                nbytes = traffic.bytes_of(dispatch)
            except (Error, MemoryError):  # a native Metal kernel may use what our compiler lacks
                nbytes = None
            if nbytes is not None:
                count += share.count
                total += nbytes * share.count
                timed_bytes += nbytes * share.timed
                seconds += share.seconds
        return count, total, _rate(timed_bytes, seconds)


def _rate(nbytes: int, seconds: float) -> float | None:
    return nbytes / seconds if seconds > 0 else None
