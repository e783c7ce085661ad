"""Puts the watchers in place while any profile is open, and takes them all out again afterwards."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from time import perf_counter
from typing import Any, TypeVar

from metalloid._arguments.routes import route_filler, with_native_call
from metalloid._array import Array
from metalloid._backends.base import Replay
from metalloid._backends.commands import Command
from metalloid._device import Device, opened_devices
from metalloid._errors import Error
from metalloid._kernel import Kernel
from metalloid._observers import OBSERVERS
from metalloid._texture import Texture
from metalloid._util import after_fork

from .ledger import Ledger
from .records import Span
from .watched import Watched, WatchedReplay

Result = TypeVar("Result")

# `encode` starts where one of these is entered.
_ENTRANCES = {
    Array: ("numpy", "write", "fill", "copy_from"),
    Texture: ("numpy", "write"),
    Device: ("array", "texture", "draw"),
}

_lock = threading.Lock()


class _Marks(threading.local):
    began: float | None = None  # of the work towards this thread's next submission, if it is inside a call
    resumed = 0.0  # the end of its last submission, wait or compile
    is_compiling = False


class Recorder:
    def __init__(self) -> None:
        self.ledgers: tuple[Ledger, ...] = ()
        self.marks = _Marks()
        self._replaced: list[tuple[object, str, object]] = []

    def install(self) -> None:
        self._replace(with_native_call(Kernel), "__call__", self._marked_kernel_call())
        for owner, names in _ENTRANCES.items():
            for name in names:
                self._replace(owner, name, self._marked(getattr(owner, name)))
        OBSERVERS.append(self)
        for device in opened_devices():
            watched = self.watch(device)
            with suppress(Error):  # a device that has failed says so when it is used
                _ = watched.stopwatch  # now, rather than in the middle of the user's work

    def uninstall(self) -> None:
        self.ledgers = ()
        for owner, name, original in self._replaced:
            setattr(owner, name, original)

    def watch(self, device: Device) -> Watched:
        if isinstance(device._backend, Watched):
            return device._backend
        watched = Watched(device._backend, self)
        self._replace(device, "_backend", watched)
        return watched

    def _replace(self, owner: object, name: str, replacement: object) -> None:
        self._replaced.append((owner, name, vars(owner)[name]))
        setattr(owner, name, replacement)

    def _marked(self, method: Callable[..., Any]) -> Callable[..., Any]:
        marks = self.marks

        @functools.wraps(method)
        def marked(*arguments: Any, **keywords: Any) -> Any:
            outer = marks.began
            marks.began = outer or perf_counter()
            try:
                return method(*arguments, **keywords)
            finally:
                if outer is None:
                    marks.began = None

        return marked

    def _marked_kernel_call(self) -> Callable[..., None]:
        """It still follows the kernel's routes, or `encode` would show a slow path that is otherwise not taken."""
        fill, general_call, marks = route_filler(), Kernel.__call__, self.marks

        def call(kernel: Kernel, /, *arguments: Any, **keywords: Any) -> None:
            outer = marks.began
            marks.began = outer or perf_counter()
            try:
                device = kernel._device._backend
                if isinstance(device, Watched) and (routed := fill(kernel, arguments, keywords)):
                    device.follow_route(kernel, arguments, routed)
                else:
                    general_call(kernel, *arguments, **keywords)
            finally:
                if outer is None:
                    marks.began = None

        return call

    def timed_replay(self, device: Device, replay: Replay, commands: Sequence[Command]) -> Replay:
        began, watched = perf_counter(), device._backend
        if not isinstance(watched, Watched) or not (ledgers := self.ledgers):
            return replay
        return WatchedReplay(watched, ledgers, replay, commands, began)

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


def start(ledger: Ledger) -> None:
    with _lock:
        recorder = OBSERVERS[0] if OBSERVERS else Recorder()
        if not OBSERVERS:
            try:
                recorder.install()
            except BaseException:  # such as Ctrl-C, while it waits for earlier work
                OBSERVERS.clear()
                recorder.uninstall()
                raise
        ledger.began = perf_counter()
        recorder.ledgers += (ledger,)


def stop(ledger: Ledger) -> None:
    with _lock:
        for recorder in OBSERVERS[:]:
            recorder.ledgers = tuple(other for other in recorder.ledgers if other is not ledger)
            if not recorder.ledgers:
                OBSERVERS.clear()
                opened_devices()  # lets a device that is being opened arrive
                recorder.uninstall()


def _stop_in_child() -> None:
    """A forked child is not profiled, and the threads that held locks do not exist in it."""
    global _lock
    _lock = threading.Lock()
    while OBSERVERS:
        recorder = OBSERVERS.pop()
        for ledger in recorder.ledgers:
            ledger.abandon()
        recorder.uninstall()


after_fork(_stop_in_child)
