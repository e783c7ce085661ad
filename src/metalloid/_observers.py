"""The seam through which an open profile sees what the package does. Nothing is patched or swapped for it.

`OBSERVERS` is empty unless a profile is open, so that other programs pay for one test of a list.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, ParamSpec, Protocol, TypeVar

from metalloid._progress import showing

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Observer(Protocol):
    def compiling(self, what: str) -> AbstractContextManager[None]: ...

    def enter(self) -> bool:
        """The host starts work towards a submission. False if this thread had started already."""

    def leave(self) -> None:
        """Follows each `enter` that gave True."""

    def queue_for(self, backend: Any) -> Any:
        """A `Queue` that times what it passes on to the `Backend`."""


OBSERVERS: list[Observer] = []  # all the profiles that are open share one


@contextmanager
def compiling(what: str) -> Iterator[None]:
    """Marks slow work that is done once. Of nested marks, only the outermost counts."""
    observer = next(iter(OBSERVERS), None)
    with observer.compiling(what) if observer else nullcontext(), showing(what):
        yield


def submitting(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Marks a function that submits work. A profile counts `encode` from where it is entered."""

    @functools.wraps(function)
    def marked(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        for observer in OBSERVERS:  # which another thread may empty at any time
            if observer.enter():
                try:
                    return function(*arguments, **keywords)
                finally:
                    observer.leave()
        return function(*arguments, **keywords)

    return marked
