"""Keeps each device's stopwatch and measured copy rate from one profile to the next, since both are slow to get."""

import statistics
from functools import cache
from threading import Lock

from metalloid._backends.base import Backend
from metalloid._backends.commands import Copy, Fill, Region
from metalloid._backends.timing import Reading, Stopwatch
from metalloid._errors import Error
from metalloid._util import after_fork

from .records import device_seconds

_COPY_BYTES = 128 << 20  # well beyond most caches
_COPIES = 4

_stopwatches: dict[Backend, Stopwatch] = {}
_lock = Lock()


def stopwatch_of(backend: Backend) -> Stopwatch:
    """With its clock freshly compared."""
    with _lock:
        if backend not in _stopwatches:
            _stopwatches[backend] = backend.stopwatch()
    _stopwatches[backend].synchronise()
    return _stopwatches[backend]


@cache
def copy_rate(backend: Backend) -> float | None:
    """Bytes read plus bytes written in a second, by a large copy within the device."""
    if backend.checking:  # its speed says nothing of any real device
        return None
    try:
        source, target = (
            Region(backend.allocate(_COPY_BYTES, zeroed=False), 0, _COPY_BYTES) for _ in range(2)
        )
        backend.submit(Fill(source, b"\1"))  # pages that were never written would all be one page
        stopwatch, readings = stopwatch_of(backend), [Reading() for _ in range(_COPIES)]
        for reading in readings:
            stopwatch.submit(Copy(target, source), reading)
        stopwatch.collect()
    except Error:  # the device is full, or has failed
        return None
    seconds = list(filter(None, map(device_seconds, readings[1:])))
    return 2 * _COPY_BYTES / statistics.median(seconds) if seconds else None


def _start_afresh() -> None:
    """The threads that held locks do not exist in the child of a fork."""
    global _lock
    _lock = Lock()
    _stopwatches.clear()


after_fork(_start_afresh)
