"""The choices that a plan is made with. The defaults are the planner's own guesses, and `graph.tune()` tries others."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from metalloid._backends.base import Backend, Memory
from metalloid._backends.commands import Command, Copy, Dispatch, Draw, Fill, Image, Loop, Region, When
from metalloid._msl.toolchain import cache


class Choices(NamedTuple):
    merge: bool = True
    spread: bool = True  # atomic adds, over private copies
    stencils: bool | None = None  # tile them in time: wherever it is possible, never, or where it should pay
    shape: int = 0  # of overlapping tiles, by its rank in the model
    depth: float = 1.0  # scales the passes in a wavefront
    tile: int = 0  # the threads wanted in a tile or in a group that was left open; 0 for the device's usual
    one_group: bool = True
    tails: bool = True
    side_by_side: bool = True


_imposed = ContextVar[Choices | None]("imposed", default=None)


@contextmanager
def imposed(choices: Choices) -> Iterator[None]:
    """On the graphs that are recorded inside, so that the self-test reaches a plan whether or not it is the fastest."""
    token = _imposed.set(choices)
    try:
        yield
    finally:
        _imposed.reset(token)


def tuned_choices(commands: Sequence[Command], backend: Backend) -> Choices:
    """Those that tuning has kept for such a graph on this device, or else the defaults."""
    if choices := _imposed.get():
        return choices
    found = cache.contains("tuned", [backend.description]) and cache.recall("tuned", _key(commands, backend))
    return Choices(*json.loads(found)) if found else Choices()


def keep_choices(commands: Sequence[Command], backend: Backend, choices: Choices) -> None:
    # So that the graphs of other devices are not even looked up.
    cache.remember("tuned", [backend.description], b"")
    cache.remember("tuned", _key(commands, backend), json.dumps(choices).encode())


def _key(commands: Sequence[Command], backend: Backend) -> list[str]:
    """Values are left out. Any choices are right for any graph, so a likeness is enough."""
    numbers: dict[Memory, int] = {}

    def outline(part: Sequence[Command]) -> Iterator[object]:
        for command in part:
            bindings: Sequence[object] = ()
            if isinstance(command, Loop):
                yield command.count, list(outline(command.body))
            elif isinstance(command, When):
                yield list(outline(command.body))
            elif isinstance(command, Dispatch):
                bindings = command.bindings
                yield command.entry.key, command.grid.threads, command.grid.group
            elif isinstance(command, Fill | Copy | Draw):
                bindings = [command.target]
            regions = (each.region if isinstance(each, Image) else each for each in bindings)
            yield [
                (numbers.setdefault(each.memory, len(numbers)), each.nbytes)
                for each in regions
                if isinstance(each, Region)
            ]

    return [backend.description, repr(list(outline(commands)))]
