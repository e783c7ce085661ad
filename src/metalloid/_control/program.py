"""Runs the parts of a recording: has the back end replay each stretch, and follows the flags that lie between them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, MutableMapping, Sequence

import numpy as np

from metalloid._backends.base import Backend, Replay
from metalloid._backends.commands import PASSES, Advance, Command, Operation, Region, Stop
from metalloid._backends.present import as_present
from metalloid._listing import count_launches, listing
from metalloid._live import LoopCounter
from metalloid._observers import OBSERVERS, compiling

from .recorded import Recorded, While
from .stretches import Cutter, Part, Steered, Stretch, stretches_in

Counters = MutableMapping[Hashable, int]
Variables = Mapping[Hashable, bytes]


class Program(Replay):
    def __init__(self, recorded: Sequence[Recorded], backend: Backend, until: Region | None = None) -> None:
        """With `until`, `run` tests that flag before each pass."""
        self._backend, self._until = backend, until
        self._parts = Cutter(backend).parts(
            [While(tuple(recorded), 1, until)] if until and recorded else recorded
        )
        self._replays: dict[tuple[Stretch, Steered | None], Replay] = {}
        self._without_conditions: dict[Stretch, list[Part]] = {}
        stretches = list(stretches_in(self._parts))
        self.counters = list(dict.fromkeys(key for stretch, _ in stretches for key in stretch.countings))
        self.commands = [command for stretch, _ in stretches for command in stretch.commands]
        self._wanted = [each for each in stretches if each[0].commands and not each[0].is_direct]

    def prepared(self, build: Callable[[Sequence[Command]], Replay]) -> Program:
        """Builds at once all that it is likely to need."""
        self._build = build
        for stretch, loop in self._wanted:
            self._replay(stretch, loop)
        return self

    def _replay(self, stretch: Stretch, loop: Steered | None = None) -> Replay:
        if (stretch, loop) not in self._replays:
            commands = stretch.commands
            if loop and loop.flag:
                commands = [Stop(loop.flag), *commands, Advance(PASSES, 1)]
            with compiling("a part of a graph"):
                self._replays[stretch, loop] = self._build(self._backend.steered(commands))
        return self._replays[stretch, loop]

    @property
    def only_replay(self) -> Replay | None:
        """What does all the work by itself, if no Counter and no flag needs the host."""
        is_alone = len(self._parts) == 1 and isinstance(self._parts[0], Stretch) and not self.counters
        return self._replay(*self._wanted[0]) if is_alone and self._wanted else None

    def run(self, repeat: int, variables: Variables, counters: Counters) -> None:
        self._repeat = repeat  # for errors
        if self._until and self._parts and isinstance(loop := self._parts[0], Steered):
            self._follow(loop, repeat, variables, counters)
        else:
            self._run(self._parts, repeat, variables, counters)

    def _run(self, parts: Sequence[Part], repeat: int, variables: Variables, counters: Counters) -> None:
        if len(parts) == 1 and isinstance(parts[0], Stretch):
            return self._run_stretch(parts[0], repeat, variables, counters)
        for _ in range(repeat if parts else 0):
            for part in parts:
                if isinstance(part, Stretch):
                    self._run_stretch(part, 1, variables, counters)
                else:
                    self._follow(part, part.count, variables, counters)

    def _run_stretch(self, stretch: Stretch, repeat: int, variables: Variables, counters: Counters) -> None:
        starts = stretch.starts(counters)
        safe = self._safe_passes(stretch, starts, repeat)
        if safe < repeat and not stretch.has_conditions:
            for key, counting in stretch.countings.items():
                counting.check(starts[key], repeat, self._repeat)
        if safe:
            counters.update(starts)
            if stretch.is_direct:
                (operation,) = stretch.commands
                assert isinstance(operation, Operation)
                for _ in range(repeat):
                    self._backend.queue.submit(as_present(operation, variables, counters))
            elif stretch.commands:
                self._observed(self._replay(stretch)).run(safe, variables, counters)
        if safe < repeat:  # which is an error only if the condition around that use holds
            if stretch not in self._without_conditions:
                self._without_conditions[stretch] = Cutter(self._backend, has_conditions=False).parts(
                    stretch.recorded
                )
            self._run(self._without_conditions[stretch], repeat - safe, variables, counters)

    def _safe_passes(self, stretch: Stretch, starts: Mapping[Hashable, int], most: int) -> int:
        if OBSERVERS and stretch.has_conditions and not self._backend.queue.sees_conditions:
            return 0
        return stretch.safe_passes(starts, most)

    def _follow(self, loop: Steered, count: int, variables: Variables, counters: Counters) -> None:
        made = 0
        if loop.stops_by_itself and isinstance(stretch := loop.parts[0], Stretch):
            own = stretch.starts(counters) | {PASSES: 0}
            if safe := self._safe_passes(stretch, own, count):
                try:
                    self._observed(self._replay(stretch, loop)).run(safe, variables, own)
                finally:
                    made = own.pop(PASSES)
                    counters.update(own if made else {})
                if made < safe:
                    return
        while made < count and (loop.flag is None or is_set(self._backend, loop.flag) == loop.wanted):
            self._run(loop.parts, 1, variables, counters)
            made += 1

    def _observed(self, replay: Replay) -> Replay:
        return self._backend.queue.replaying(replay) if OBSERVERS else replay

    def parts(self, repeat: int) -> Iterator[tuple[Replay, int]]:
        """Where the host steers, each just once."""
        is_alone = len(self._parts) == 1 and isinstance(self._parts[0], Stretch)
        for stretch, loop in self._wanted:
            yield from self._replay(stretch, loop).parts(repeat if is_alone else 1)

    def count_launches(self, parts: Sequence[Part] | None = None, loop: Steered | None = None) -> int:
        """In one pass, at most."""
        return sum(
            count_launches(self._planned(part, loop))
            if isinstance(part, Stretch)
            else part.count * self.count_launches(part.parts, part if part.stops_by_itself else None)
            for part in (self._parts if parts is None else parts)
        )

    def _planned(self, stretch: Stretch, loop: Steered | None) -> Sequence[Command]:
        return self._replay(stretch, loop).commands if (stretch, loop) in self._wanted else stretch.commands

    def listing(
        self, indent: str, parts: Sequence[Part] | None = None, loop: Steered | None = None
    ) -> Iterator[str]:
        for part in self._parts if parts is None else parts:
            if isinstance(part, Steered):
                yield f"{indent}{_title(part)}:"
                yield from self.listing(indent + "  ", part.parts, part if part.stops_by_itself else None)
                continue
            if any(
                each.start is not None and not isinstance(key, LoopCounter)
                for key, each in part.countings.items()
            ):
                yield f"{indent}set a counter"
            why = ", which the host submits, since a view by a Counter may overlap another of its arguments"
            yield from (line + why * part.is_direct for line in listing(self._planned(part, loop), indent))

    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for each in self._wanted for note in self._replay(*each).notes()))


def is_set(backend: Backend, flag: Region) -> bool:
    """Waits for the device."""
    backend.queue.read(flag, value := np.empty(flag.nbytes, np.uint8))
    return any(value.tobytes())


def _title(loop: Steered) -> str:
    if loop.flag is None:
        return f"repeat {loop.count}, by the host"
    title = "when a flag is set" if loop.wanted else f"repeat up to {loop.count}, until a flag is set"
    if loop.stops_by_itself:
        return title
    (first, *rest), why = loop.parts, "is long"
    if rest or not isinstance(first, Stretch) or first.is_direct:
        why = "has parts that the host must follow"
    elif loop.wanted and any(each.steps or each.start is not None for each in first.countings.values()):
        why = "changes a Counter"
    return f"{title}, which the host waits to read, since the block {why}"
