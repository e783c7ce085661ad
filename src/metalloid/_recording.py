"""The recordings that are open, and what each has collected."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from threading import get_ident
from typing import TYPE_CHECKING, Protocol

from ._backends.commands import Copy, Fill, Forbidden, Region
from ._control.recorded import Recorded, While, forbidding
from ._errors import ArgumentError
from ._msl.ir.debuginfo import Position
from ._util import after_fork

if TYPE_CHECKING:
    from ._control.counting import Use
    from ._device import Device
    from ._live import Variable

# By thread, innermost last. A thread with none has no entry, so that direct calls need only see that this
# is empty.
OPEN: dict[int, list[Recording]] = {}

after_fork(OPEN.clear)

MAX_LOOP_DEPTH = 100


class VariablePacker(Protocol):
    def pack_variable(self, variable: Variable) -> bytes: ...


class Recording:
    """Of a graph, or of the block of a loop or a condition in one."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.commands: list[Recorded] = []
        self.variables: dict[tuple[Variable, VariablePacker], Use | None] = {}
        self.depth = 0  # of the graphs within graphs that it runs
        self._loop_depth = 0
        self._thread = get_ident()

    def open(self) -> None:
        OPEN.setdefault(self._thread, []).append(self)

    def close(self) -> bool:
        """False if it was no longer open, as in the child of a fork."""
        stack = OPEN.get(self._thread, [])
        if self not in stack:
            return False
        stack.remove(self)
        if not stack:
            del OPEN[self._thread]
        return True

    @contextmanager
    def block(self) -> Iterator[Recording]:
        """Takes this thread's work for a while."""
        inner = Recording(self.device)
        inner.depth = -1
        try:
            inner.open()
            yield inner
        finally:
            inner.close()

    def transfer(self, operation: Fill | Copy) -> None:
        """Notes the user's line with it, since it has none in a kernel's source."""
        self.commands.append(replace(operation, origin=calling_line()))

    def include(
        self,
        body: Recording,
        count: int,
        flag: Region | None = None,
        *,
        wanted: bool = False,
        forbidden: Forbidden = "",
    ) -> None:
        """As a While of those."""
        commands = tuple(forbidding(forbidden, body.commands) if forbidden else body.commands)
        loop_depth = body._loop_depth
        match commands:
            case (While(inner, turns, None),) if flag is None and turns * count < 2**63:
                commands = (While(inner, turns * count),)
            case _ if count > 1 or flag:
                commands, loop_depth = (While(commands, count, flag, wanted),), loop_depth + 1
        if loop_depth > MAX_LOOP_DEPTH:
            raise ArgumentError(
                f"graph.run(): this would nest more than {MAX_LOOP_DEPTH} recorded loops.\n"
                "Each at least doubles the work, so it could never end: look for a graph that is recorded from its "
                "own result."
            )
        self.depth, self._loop_depth = max(self.depth, body.depth + 1), max(self._loop_depth, loop_depth)
        self.variables = body.variables | self.variables
        self.commands += commands

    def uses(self, variable: Variable) -> bool:
        return any(each is variable for each, _ in self.variables)


def calling_line() -> Position:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(f"{__package__}._"):
        frame = frame.f_back
    return Position(frame.f_code.co_filename, frame.f_lineno)


def open_recordings() -> list[Recording]:
    """This thread's, innermost last."""
    return OPEN.get(get_ident(), [])


def recording_on(device: Device) -> Recording | None:
    """This thread's innermost open recording of the device."""
    for recording in reversed(OPEN.get(get_ident(), ())):
        if recording.device is device:
            return recording
    return None
