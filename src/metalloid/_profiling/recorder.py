"""The observer that all open profiles share. It notes when each thread encodes and compiles, and owns the queues."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from time import perf_counter
from typing import TypeVar

from metalloid._backends.base import Backend
from metalloid._device import opened_devices
from metalloid._errors import Error
from metalloid._observers import OBSERVERS
from metalloid._util import after_fork

from .ledger import Ledger
from .queue import ProfiledQueue
from .records import Span

Result = TypeVar("Result")

_lock = threading.Lock()


class _Marks(threading.local):
    began: float | None = None  # of the work towards this thread's next submission, if it is inside a call
    resumed = 0.0  # the end of its last submission, wait or compile
    is_compiling = False


class Recorder:
    def __init__(self) -> None:
        self.ledgers: tuple[Ledger, ...] = ()
        self.marks = _Marks()
        self._queues: dict[Backend, ProfiledQueue] = {}

    def queue_for(self, backend: Backend) -> ProfiledQueue:
        return self._queues.get(backend) or self._queues.setdefault(backend, ProfiledQueue(backend, self))

    def enter(self) -> bool:
        if self.marks.began is not None:
            return False
        self.marks.began = perf_counter()
        return True

    def leave(self) -> None:
        self.marks.began = None

    def resume(self, ledgers: Sequence[Ledger], since: float) -> None:
        """The time since then was the profile's own."""
        marks = self.marks
        marks.resumed = now = perf_counter()
        marks.began = marks.began and now
        for ledger in ledgers:
            ledger.overhead += now - since

    def apart(self, prepare: Callable[[], Result]) -> Result:
        """Does slow work of the profile's own, which is neither the user's compiling nor their encoding."""
        marks, start = self.marks, perf_counter()
        began, was_compiling, marks.is_compiling = marks.began, marks.is_compiling, True
        try:
            return prepare()
        finally:
            marks.is_compiling = was_compiling
            self.resume(self.ledgers, start)
            marks.began = began and began + marks.resumed - start

    @contextmanager
    def compiling(self, what: str) -> Iterator[None]:
        marks, ledgers, start = self.marks, self.ledgers, perf_counter()
        was_compiling, marks.is_compiling = marks.is_compiling, True
        try:
            yield
        finally:
            marks.is_compiling = was_compiling
            if not was_compiling:
                span = Span(what, threading.get_ident(), start, perf_counter())
                for ledger in ledgers:
                    ledger.add_compile(span)
                self.resume(ledgers, span.end)


def _open_recorder() -> Recorder | None:
    return next((each for each in OBSERVERS if isinstance(each, Recorder)), None)


def start(ledger: Ledger) -> None:
    with _lock:
        if not (recorder := _open_recorder()):
            recorder = Recorder()
            for device in opened_devices():
                with suppress(Error):  # a device that has failed says so when it is used
                    _ = recorder.queue_for(
                        device._backend
                    ).stopwatch  # now, not in the middle of the user's work
            OBSERVERS.append(recorder)
        ledger.began = perf_counter()
        recorder.ledgers += (ledger,)


def stop(ledger: Ledger) -> None:
    with _lock:
        if recorder := _open_recorder():
            recorder.ledgers = tuple(other for other in recorder.ledgers if other is not ledger)
            if not recorder.ledgers:
                OBSERVERS.clear()


def _stop_in_child() -> None:
    """A forked child is not profiled."""
    global _lock
    _lock = threading.Lock()
    if recorder := _open_recorder():
        OBSERVERS.clear()
        for ledger in recorder.ledgers:
            ledger.abandon()
        recorder.ledgers = ()


after_fork(_stop_in_child)
