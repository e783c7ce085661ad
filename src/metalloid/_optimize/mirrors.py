"""The second copies that overlapping tiles write, and the commands that come after a launch which has left data there.

A launch reads an allocation and writes its mirror, and the next goes the other way. After an odd number, later
commands are simply given the mirror, until the end of their list: there it is copied back, unless another launch has
brought it home. So between passes, and whenever Python looks, every array is where it belongs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from metalloid._backends.base import Memory
from metalloid._backends.commands import (
    Advance,
    Binding,
    Command,
    Copy,
    Dispatch,
    Fill,
    Image,
    Loop,
    Region,
    ResourceArray,
    When,
    held_by,
    walk,
)
from metalloid._errors import DeviceError

Bound = TypeVar("Bound", bound=Binding)


class Moved(NamedTuple):
    """Stands after a launch that has left all of these allocations in the other of their two places."""

    memories: tuple[Memory, ...]


class NoRoom(Exception):
    """The mirrors cannot be had."""


class Mirrors:
    def __init__(self, allocate: Callable[[int], Memory] | None, most_bytes: int) -> None:
        self._allocate, self._most_bytes = allocate, most_bytes
        self._mirrors: dict[tuple[int, int], Memory] = {}

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self._mirrors.values())

    def of(self, memory: Memory) -> Memory:
        key = memory.address, memory.nbytes
        if key not in self._mirrors:
            if not self._allocate or self.nbytes + memory.nbytes > self._most_bytes:
                raise NoRoom(f"its mirrors would take more than {self._most_bytes:,} bytes")
            try:
                self._mirrors[key] = self._allocate(memory.nbytes)
            except DeviceError:
                raise NoRoom(f"the device has no room for a mirror of {memory.nbytes:,} bytes") from None
        return self._mirrors[key]

    def swapped(self, command: Command, memories: Iterable[Memory]) -> Command:
        """With each of these in its mirror's place, and the mirror in its."""
        pairs = [(memory, self.of(memory)) for memory in memories]
        return _rebound(command, {(a.address, a.nbytes): b for pair in pairs for a, b in (pair, pair[::-1])})

    def settled(
        self, commands: Sequence[Command | Moved], planned: Callable[[list[Copy]], Sequence[Command]]
    ) -> list[Command]:
        away: dict[int, Memory] = {}
        settled: list[Command] = []

        def bring_home() -> None:
            copies = [
                Copy(Region(each, 0, each.nbytes), Region(self.of(each), 0, each.nbytes))
                for each in away.values()
            ]
            settled.extend(planned(copies) if copies else ())
            away.clear()

        for command in commands:
            if isinstance(command, Moved):
                for memory in command.memories:
                    if not away.pop(memory.address, None):
                        away[memory.address] = memory
                continue
            if away and not all(_shows_its_memory(each, away.values()) for each, _ in walk([command])):
                bring_home()
            settled.append(self.swapped(command, away.values()) if away else command)
        bring_home()
        return settled


def _shows_its_memory(command: Command, away: Iterable[Memory]) -> bool:
    """Whether it can reach those allocations only through bindings of just them."""
    if isinstance(command, Dispatch):
        if command.grid.counts or any(
            isinstance(each, ResourceArray) or any(held_by(each)) for each in command.bindings
        ):
            return False
        used = [each.memory for each in command.bindings if isinstance(each, Region | Image)]
    elif isinstance(command, Fill | Copy):
        used = [command.target.memory, *([command.source.memory] if isinstance(command, Copy) else [])]
    else:
        return isinstance(command, Advance)
    pairs = ((a, b) for b in away for a in used if (a.address, a.nbytes) != (b.address, b.nbytes))
    return not any(a.address < b.address + b.nbytes and b.address < a.address + a.nbytes for a, b in pairs)


def _rebound(command: Command, others: Mapping[tuple[int, int], Memory]) -> Command:
    def rebound(binding: Bound) -> Bound:
        if isinstance(binding, Region | Image) and (
            other := others.get((binding.memory.address, binding.memory.nbytes))
        ):
            return replace(binding, memory=other)
        return binding

    match command:
        case Dispatch():
            return replace(command, bindings=tuple(map(rebound, command.bindings)))
        case Fill():
            return replace(command, target=rebound(command.target))
        case Copy():
            return replace(command, target=rebound(command.target), source=rebound(command.source))
        case Loop():
            return replace(command, body=tuple(_rebound(each, others) for each in command.body))
        case When():
            return When(rebound(command.flag), tuple(_rebound(each, others) for each in command.body))
    return command
