"""Says on a terminal what a long compilation is doing, in one line that goes when it ends."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_QUIET_SECONDS, _REFRESH_SECONDS = 2.0, 0.5
_CLEAR_LINE = "\r\x1b[K"
_doing: list[str] = []  # in any thread


@contextmanager
def showing(what: str) -> Iterator[None]:
    ended, painter = threading.Event(), None
    if not _doing and _is_terminal():
        painter = threading.Thread(target=_paint, args=(ended,), daemon=True)
        painter.start()
    _doing.append(what)
    try:
        yield
    finally:
        _doing.remove(what)
        ended.set()
        if painter:
            painter.join()


def _is_terminal() -> bool:
    with suppress(AttributeError, ValueError):  # there is none, or it is closed
        return sys.stderr.isatty()
    return False


def _paint(ended: threading.Event) -> None:
    began = time.monotonic()
    if ended.wait(_QUIET_SECONDS):
        return
    with suppress(OSError, ValueError):
        while not ended.is_set():
            line = (
                f"metalloid: compiling, {time.monotonic() - began:.0f} s: {', '.join(dict.fromkeys(_doing))}"
            )
            width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            print(_CLEAR_LINE + line[: width - 1], end="", file=sys.stderr, flush=True)
            ended.wait(_REFRESH_SECONDS)
        print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)
