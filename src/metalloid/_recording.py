"""The recordings that are open, and what each has collected."""

from __future__ import annotations

import sys
from dataclasses import dataclass, replace
from threading import get_ident
from typing import TYPE_CHECKING

from ._backends.commands import Advance, Command, Copy, Fill, Loop
from ._errors import ArgumentError
from ._msl.ir.debuginfo import Position
from ._util import after_fork

if TYPE_CHECKING:
    from ._arguments.packing import Packer
    from ._arguments.wording import ParameterSite
    from ._device import Device
    from ._live import Counter, Variable

# By thread, innermost last. A thread with none has no entry, so that direct calls need only see that this
# is empty.
OPEN: dict[int, list[Recording]] = {}

after_fork(OPEN.clear)

MAX_LOOP_DEPTH = 100


@dataclass(frozen=True)
class Use:
    """A part of an argument that a Variable or a Counter stands for."""

    site: ParameterSite
    path: str


@dataclass(frozen=True)
class Bound:
    """A limit on the value with which a Counter may start a pass, and the field that sets it."""

    start: int
    limit: int  # of the field
    use: Use | None  # None for the 64 bits in which back ends count

    def after(self, steps: int) -> Bound:
        return Bound(self.start - steps, self.limit, self.use)


class Counting:
    """What one pass does with one Counter."""

    def __init__(self) -> None:
        self.steps = 0
        self.lowest = Bound(-(2**63), -(2**63), None)
        self.highest = Bound(2**63 - 1, 2**63 - 1, None)

    def must_fit(self, low: int, high: int, use: Use | None) -> None:
        if low - self.steps > self.lowest.start:
            self.lowest = Bound(low - self.steps, low, use)
        if high - self.steps < self.highest.start:
            self.highest = Bound(high - self.steps, high, use)

    def advance(self, steps: int) -> None:
        self.steps += steps
        self.must_fit(-(2**63), 2**63 - 1, None)

    def loop(self, body: Counting, count: int) -> None:
        for steps in (self.steps, self.steps + (count - 1) * body.steps):
            self.lowest = max(self.lowest, body.lowest.after(steps), key=lambda bound: bound.start)
            self.highest = min(self.highest, body.highest.after(steps), key=lambda bound: bound.start)
        self.advance(count * body.steps)


class Recording:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.commands: list[Command] = []
        self.variables: dict[tuple[Variable, Packer], Use] = {}
        self.counters: dict[Counter, Counting] = {}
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

    def counting(self, counter: Counter) -> Counting:
        if counter not in self.counters:
            self.counters[counter] = Counting()
        return self.counters[counter]

    def advance(self, counter: Counter, steps: int) -> None:
        self.counting(counter).advance(steps)
        self.commands.append(Advance(counter, steps))

    def transfer(self, operation: Fill | Copy) -> None:
        """Notes the user's line with it, since it has none in a kernel's source."""
        frame = sys._getframe()
        while frame.f_back and frame.f_globals.get("__name__", "").startswith(f"{__package__}._"):
            frame = frame.f_back
        self.commands.append(replace(operation, origin=Position(frame.f_code.co_filename, frame.f_lineno)))

    def loop(self, body: Recording, count: int) -> None:
        commands, loop_depth = tuple(body.commands), body._loop_depth
        match commands:
            case (Loop(inner, turns),) if turns * count < 2**63:
                commands = (Loop(inner, turns * count),)
            case _ if count > 1:
                commands, loop_depth = (Loop(commands, count),), loop_depth + 1
        if loop_depth > MAX_LOOP_DEPTH:
            raise ArgumentError(
                f"graph.run(): this would nest more than {MAX_LOOP_DEPTH} recorded loops.\n"
                "Each at least doubles the work, so it could never end: look for a graph that is recorded from its "
                "own result."
            )
        self.depth, self._loop_depth = max(self.depth, body.depth + 1), max(self._loop_depth, loop_depth)
        self.variables = body.variables | self.variables
        for counter, counting in body.counters.items():
            self.counting(counter).loop(counting, count)
        self.commands += commands

    def uses(self, source: Variable | Counter) -> bool:
        return source in self.counters or any(variable is source for variable, _ in self.variables)


def open_recordings() -> list[Recording]:
    """This thread's, innermost last."""
    return OPEN.get(get_ident(), [])


def recording_on(device: Device) -> Recording | None:
    """This thread's innermost open recording of the device."""
    for recording in reversed(OPEN.get(get_ident(), ())):
        if recording.device is device:
            return recording
    return None
