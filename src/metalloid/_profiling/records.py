"""The raw records of submissions, waits and compiles. They are made at once, and the device's times come later."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from metalloid._backends.timing import Reading, Work

    from .queue import ProfiledQueue


def device_seconds(reading: Reading) -> float | None:
    return between(reading.start, reading.end) if reading.seconds is None else reading.seconds


def between(start: float | None, end: float | None) -> float | None:
    """Two clocks may disagree on the order of close moments, by up to their error."""
    return None if start is None or end is None else max(end - start, 0.0)


class Span(NamedTuple):
    """A wait or a compile of the host."""

    name: str
    thread: int
    start: float
    end: float


class Waited(NamedTuple):
    span: Span
    newest: Reading  # on the device when the wait returned, which another thread may have submitted


@dataclass(slots=True)
class Record:
    device: ProfiledQueue
    work: Work
    thread: int
    began: float | None  # the call into Metalloid
    readings: list[Reading]  # several if a replay took launches of several sizes
    waited: Waited | None = None
