"""Warns of a Python loop that waits after each of many small dispatches, and so pays a round trip for each."""

import inspect
import linecache
import time
from pathlib import Path

from metalloid._backends.commands import Dispatch
from metalloid._findings import Checking

_PACKAGE = Path(__file__).parents[2]
_OURS, _DEMOS = f"{_PACKAGE}/", f"{_PACKAGE / '_demos'}/"
_MANY_WAITS = 24
_MAX_DISPATCHES = 4  # between two waits, for them to count as one step
_MAX_THREADS = 1 << 18
_MAX_LINES = 4  # that take turns in one loop
_LONGEST_PAUSE = 1.0  # in seconds


class Waits:
    def __init__(self, checking: Checking) -> None:
        self._checking = checking
        self._dispatches = self._threads = 0  # since the last wait
        self._kernel = ("", "")
        self._streaks = checking.streaks
        self._last_wait = 0.0

    def note_dispatch(self, dispatch: Dispatch) -> None:
        self._dispatches += 1
        self._threads += dispatch.grid.thread_count
        self._kernel = dispatch.entry.key, dispatch.entry.signature.name

    def note_wait(self) -> None:
        if not self._dispatches:
            return
        is_small = self._dispatches <= _MAX_DISPATCHES and self._threads <= _MAX_THREADS
        self._dispatches = self._threads = 0
        file, line = _calling_line()
        key, name, now = (self._kernel, file, line), self._kernel[1], time.monotonic()
        is_crowded = key not in self._streaks and len(self._streaks) >= _MAX_LINES
        if not is_small or is_crowded or now - self._last_wait > _LONGEST_PAUSE:
            self._streaks.clear()
        self._last_wait = now
        self._streaks[key] += 1
        if self._streaks[key] < _MANY_WAITS:
            return
        count = _MANY_WAITS if self._streaks[key] == _MANY_WAITS else 1
        message = (
            f"This line waits for the device after each of many small dispatches of {name}(), "
            "so the time goes to round trips.\nKeep the data on the device and wait once after the loop. "
            "Better, record a step with dev.record() and repeat it with graph.run(repeat=n)."
        )
        where = file, line, linecache.getline(file, line).strip()
        finding = self._checking.report("wait-per-dispatch", name, where, message, None, count)
        if finding.count < _MANY_WAITS:  # the list was cleared, so this may be another loop
            self._checking.withdraw(finding, count)
            self._streaks[key] = 1


def _calling_line() -> tuple[str, int]:
    frame = inspect.currentframe()
    while frame:
        file = frame.f_code.co_filename
        if not file.startswith(_OURS) or file.startswith(_DEMOS):
            return file, frame.f_lineno
        frame = frame.f_back
    return "<unknown>", 0
