"""Arguments that a graph reads each time it runs."""

from __future__ import annotations

from typing import Any

import numpy as np

from ._arguments.wording import describe
from ._backends.commands import Advance
from ._control.recorded import Reset
from ._errors import ArgumentError
from ._recording import OPEN, open_recordings


class Variable:
    """An argument, or a part of one, that can change between runs of a graph.

    `.value` is copied when `graph.run` or a kernel is called, so changing it never touches work in flight.
    """

    __module__ = "metalloid"
    __slots__ = ("_state",)

    # The value, and its bytes by packer unless it can change in place. They are replaced together.
    _state: tuple[Any, dict[Any, bytes] | None]

    def __init__(self, value: Any) -> None:
        self.value = value

    @property
    def value(self) -> Any:
        return self._state[0]

    @value.setter
    def value(self, value: Any) -> None:
        if OPEN and any(recording.uses(self) for recording in open_recordings()):
            raise ArgumentError(
                "Variable.value is set inside a recording that already uses it, but Python's assignments are not "
                "replayed: every use would see the last value.\nSet it between runs, or use a Variable for each value."
            )
        self._state = value, {} if _is_immutable(value) else None

    def __repr__(self) -> str:
        return f"Variable({self.value!r})"


class Counter:
    """An integer argument, or a part of one, that a graph can advance as it runs: a time step."""

    __module__ = "metalloid"
    __slots__ = ("_value",)

    def __init__(self, start: int = 0) -> None:
        self._value = _integer(start, "Counter(): start")

    @property
    def value(self) -> int:
        """The count after all the work submitted so far. Setting it is recorded, if this thread is recording."""
        return self._value

    @value.setter
    def value(self, value: int) -> None:
        value = _integer(value, "Counter.value")
        if OPEN and (recordings := open_recordings()):
            recordings[-1].commands.append(Reset(self, value))
        else:
            self._value = value

    def advance(self, by: int = 1) -> None:
        """Adds `by`: on every pass if this thread is recording, else at once."""
        steps = _integer(by, "Counter.advance(): by")
        if recordings := open_recordings():
            recordings[-1].commands.append(Advance(self, steps))
        else:
            self._value += steps

    def __repr__(self) -> str:
        return f"Counter({self._value})"


class LoopCounter(Counter):
    """What `dev.repeat` gives. `graph.explain()` shows the loop, and not how this follows it."""

    __slots__ = ()


def _is_immutable(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_immutable, value))
    return isinstance(value, (float, int, np.number, np.bool_))


def _integer(value: object, subject: str) -> int:
    if not isinstance(value, int | np.integer) or not -(2**63) <= int(value) < 2**63:
        raise ArgumentError(f"{subject} is {describe(value)}, but a Counter holds a signed 64-bit integer.")
    return int(value)
