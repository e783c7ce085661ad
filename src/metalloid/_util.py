"""Small helpers that every layer needs."""

import os
import time
from collections.abc import Callable
from typing import TypeVar

Key = TypeVar("Key")
Item = TypeVar("Item")


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def align_up(offset: int, alignment: int) -> int:
    return ceil_div(offset, alignment) * alignment


def after_fork(callback: Callable[[], object]) -> None:
    """Calls it in the child of every fork, where the threads that held the parent's locks do not exist."""
    if hasattr(os, "register_at_fork"):  # on Windows the package must import, to say that it cannot run
        os.register_at_fork(after_in_child=callback)


class BoundedDict(dict[Key, Item]):
    """A cache that starts afresh when it is full. Reads are a plain dict's, so native code can make them."""

    def __init__(self, limit: int) -> None:
        self._limit = limit

    def __setitem__(self, key: Key, item: Item) -> None:
        if len(self) >= self._limit and key not in self:
            self.clear()
        super().__setitem__(key, item)


def clock_number() -> int:
    """The clock for native code to read. On macOS the monotonic one counts only whole microseconds."""
    return getattr(time, "CLOCK_UPTIME_RAW", time.CLOCK_MONOTONIC)
