"""The figures that a profile gives. Times are in seconds, and None is a figure that was not measured."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from .sample import median_and_spread

if TYPE_CHECKING:
    from .tally import Tally


@dataclass(frozen=True, slots=True)
class Submission:
    """A direct call, a run of a graph or a copy. Its five times follow one another."""

    kind: str  # "call", "replay", "fill", "copy", "write" or "read"
    name: str
    device: str
    encode: float | None  # the host checks and packs it
    submit: float | None  # the host hands it to the driver
    queue: float | None  # it waits for the device
    gpu: float | None  # the device works on it
    wake: float | None  # the host's wait returns; None if no wait was for it
    clock_error: float  # the most by which the device's clock may be off the host's
    _thread: int = field(repr=False)
    _moments: Moments = field(repr=False)


class Moments(NamedTuple):
    """Where a submission's times start, on the host's clock."""

    encode: float | None
    submit: float | None
    queue: float | None
    gpu: float | None
    end: float | None  # of its work on the device
    wake: float | None


@dataclass(frozen=True, slots=True)
class Compile:
    """Compiling or planning, or loading their result from the cache."""

    name: str
    seconds: float


class Usage:
    """All the launches of one kernel, or all the copies of one kind, on one device."""

    def __init__(self, name: str, tally: Tally) -> None:
        self._tally = tally
        self.name = name
        self.device: str = tally.backend.name
        self.count: int = tally.count
        self.members: Mapping[str, int] = dict(tally.members)
        self.gpu: float | None = tally.seconds if tally.timed == tally.count else None
        values = tally.sample.values()
        self.median: float | None = None
        self.spread: float | None = None
        if len(values):
            self.median, spread = median_and_spread(values)
            self.spread = spread if len(values) > 1 else None

    @property
    def bytes(self) -> int | None:
        """Read plus written, by all the launches."""
        count, nbytes, _ = self._traffic
        return nbytes if count == self.count else None

    @property
    def bytes_per_second(self) -> float | None:
        """Of the launches whose bytes and time are known."""
        _, _, rate = self._traffic
        return rate

    @property
    def copy_rate(self) -> float | None:
        """The bytes per second of a large copy within the device, measured once in a process."""
        from .devices import copy_rate

        return copy_rate(self._tally.backend)

    @cached_property
    def _traffic(self) -> tuple[int, int, float | None]:
        return self._tally.traffic()

    def __repr__(self) -> str:
        return (
            f"Usage(name={self.name!r}, device={self.device!r}, count={self.count}, gpu={self.gpu!r}, "
            f"median={self.median!r}, spread={self.spread!r})"
        )
