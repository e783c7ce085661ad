"""Shows the progress of long work on one line of a terminal."""

import shutil
import sys
import threading
from time import perf_counter

_QUIET_SECONDS = 0.5
_TICK_SECONDS = 0.1
_BAR_WIDTH = 20
_ERASE = "\r\x1b[K"


class Progress:
    """A context manager. It draws from a thread, so the clock also runs during one long dispatch."""

    def __init__(self, activity: str, total: int = 1) -> None:
        self.done = 0
        self._activity, self._total = activity, total
        self._stream = sys.stderr
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._draw, daemon=True)

    def __enter__(self) -> "Progress":
        self._start = perf_counter()
        if self._stream.isatty():
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        if self._thread.is_alive():
            self._thread.join()

    def _draw(self) -> None:
        if self._stop.wait(_QUIET_SECONDS):
            return
        while True:
            line = self._line(self.done, perf_counter() - self._start)
            print(
                _ERASE + line[: shutil.get_terminal_size().columns - 1], end="", file=self._stream, flush=True
            )
            if self._stop.wait(_TICK_SECONDS):
                break
        print(_ERASE, end="", file=self._stream, flush=True)

    def _line(self, done: int, seconds: float) -> str:
        if self._total == 1 or not done:
            return f"{self._activity}, {seconds:.0f} s"
        share = done / self._total
        bar = "#" * int(share * _BAR_WIDTH)
        return f"{self._activity} [{bar:<{_BAR_WIDTH}}] {share:.0%}, about {seconds / share - seconds:.0f} s left"
