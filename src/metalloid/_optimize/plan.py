"""The commands that a back end is given in place of those that were recorded."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import TypeAlias

from metalloid._backends.base import MergeLimits, PrivatizationLimits
from metalloid._backends.commands import Advance, Command, Dispatch, Loop, Region, Tiled, walk
from metalloid._errors import CompileError
from metalloid._msl.ir.debuginfo import Position

from .analysis.dependences import Budget
from .obstacles import Obstacle, summary
from .partition import Part, partition
from .privatization import privatize
from .wrappers import Wrapper

Step: TypeAlias = Dispatch | Advance

_MAX_INLINED = 64  # commands of a recorded loop that may merge with those around it
_MAX_WRAPPERS = 16  # each costs a compilation
_MAX_PASSES = 1024
_LAUNCHES_WORTH = 4000  # passes are added to a launch until it takes as long as this many empty ones
_MAX_STAGES_BY_WORK = 8  # times as much, for the stages of a single pass
_LONG_RUN = 128  # steps, beyond which a run is worth cutting into equal turns and a rest
_LARGE_GRID = 1 << 20
_MAX_TURNS = 2**63 - 1  # that a back end can count


@dataclass(frozen=True)
class Merged:
    """Steps that make one launch, however often they are repeated, up to `most_passes`."""

    tiled: Tiled
    most_passes: int
    wrapper: Wrapper | None

    def commands(self, repeat: int = 1) -> list[Command]:
        full, rest = divmod(self.tiled.count * repeat, self.most_passes)
        launch = self._launch(self.most_passes) if full else []
        return [*(launch if full < 2 else [Loop(tuple(launch), full)]), *(self._launch(rest) if rest else [])]

    def _launch(self, passes: int) -> list[Command]:
        if passes == 1 and _gains_only_by_repeating(self.tiled):
            return list(self.tiled.body)
        tiled = replace(self.tiled, count=passes)
        return self.wrapper.launch(tiled) if self.wrapper else [tiled]


class Plan:
    def __init__(
        self,
        recorded: Sequence[Command],
        merging: MergeLimits | None,
        privatization: PrivatizationLimits | None,
    ) -> None:
        self.obstacles: Counter[Obstacle] = Counter()
        self._recorded, self._merging, self._privatization = recorded, merging, privatization
        self._budget = Budget()
        self._refusals: dict[Hashable, str | None] = {}  # for each wrapper that has been compiled
        self._partitions: dict[tuple[Dispatch, ...], list[Part]] = {}
        self._bodies: dict[tuple[Command, ...], list[Command | Merged]] = {}
        self._planned = self._plan(recorded, repeated=False)
        self.commands = self._lowered(self._planned)

    @cached_property
    def repeatable(self) -> Merged | None:
        """Set if several passes of the whole graph can be one launch. For one dispatch, this starts the analysis."""
        planned = self._planned
        if sum(times for command, times in walk(self._recorded) if isinstance(command, Dispatch)) == 1:
            planned = self._plan(self._recorded, repeated=True)
        whole = _only_merged(planned)
        return whole if whole and whole.most_passes >= 2 * whole.tiled.count else None

    def _lowered(self, planned: Sequence[Command | Merged]) -> tuple[Command, ...]:
        commands: list[Command] = []
        for each in planned:
            if isinstance(each, Merged):
                commands += each.commands()
            elif isinstance(each, Dispatch) and self._privatization:
                commands.append(privatize(each, self._privatization))
            else:
                commands.append(each)
        return tuple(commands)

    def _plan(self, commands: Sequence[Command], *, repeated: bool) -> list[Command | Merged]:
        planned: list[Command | Merged] = []
        flat = list(self._inlined(commands))
        for is_step, group in groupby(flat, lambda command: isinstance(command, Dispatch | Advance)):
            adjacent = list(group)
            if is_step:
                steps = [command for command in adjacent if isinstance(command, Dispatch | Advance)]
                planned += self._plan_steps(steps, alone=repeated and len(steps) == len(flat))
            else:
                planned += (self._plan_loop(each) if isinstance(each, Loop) else each for each in adjacent)
        return planned

    def _body(self, loop: Loop) -> list[Command | Merged]:
        if loop.body not in self._bodies:
            self._bodies[loop.body] = self._plan(loop.body, repeated=True)
        return self._bodies[loop.body]

    def _inlined(self, commands: Sequence[Command]) -> Iterator[Command]:
        for command in commands:
            if isinstance(command, Loop) and (command.count == 1 or self._is_short_and_merges(command)):
                yield from list(self._inlined(command.body)) * command.count
            else:
                yield command

    def _is_short_and_merges(self, loop: Loop) -> bool:
        return sum(times for _, times in walk([loop])) <= _MAX_INLINED and bool(
            _only_merged(self._body(loop))
        )

    def _plan_loop(self, loop: Loop) -> Command | Merged:
        whole = _only_merged(self._body(loop))
        if whole and whole.tiled.count * loop.count <= _MAX_TURNS:
            return replace(whole, tiled=replace(whole.tiled, count=whole.tiled.count * loop.count))
        return Loop(self._lowered(self._body(loop)), loop.count)

    def _plan_steps(self, steps: Sequence[Step], *, alone: bool) -> Iterator[Command | Merged]:
        """`alone` says that they are the whole body of a loop."""
        places = [index for index, step in enumerate(steps) if isinstance(step, Dispatch)]
        if self._merging is None or len(places) < (1 if alone else 2):
            yield from steps
            return
        dispatches = tuple(step for step in steps if isinstance(step, Dispatch))
        if dispatches not in self._partitions:
            self._partitions[dispatches] = partition(dispatches, self._merging, self._budget)
        # An advance goes with the dispatch before it, or else with the first.
        places, done = [0, *places[1:], len(steps)], 0
        for part in self._partitions[dispatches]:
            own = steps[places[done] : places[done + part.length]]
            done += part.length
            if part.obstacle:
                self.obstacles[part.obstacle] += 1
            if part.tile and (part.length > 1 or len(own) == len(steps)):
                yield from self._merge(own, part, self._merging)
            else:
                yield from own

    def _merge(self, steps: Sequence[Step], part: Part, merging: MergeLimits) -> Iterator[Command | Merged]:
        """Finds the loop that Python has unrolled, so that its body is built only once."""
        period = _period(steps)
        count, rest = divmod(len(steps), period)
        if rest and len(steps) <= _LONG_RUN:
            period, count, rest = len(steps), 1, 0
        body = list(self._launches(steps[:period], part, merging))
        if whole := _only_merged(body):
            yield replace(whole, tiled=replace(whole.tiled, count=count))
        elif count > 1:
            yield Loop(self._lowered(body), count)
        else:
            yield from body
        yield from self._launches(steps[:rest], part, merging)

    def _launches(
        self, steps: Sequence[Step], part: Part, merging: MergeLimits
    ) -> Iterator[Command | Merged]:
        """Cuts a run where it outgrows a wrapper, or would keep the device from answering for long."""
        threads = max((step.grid.thread_count for step in steps if isinstance(step, Dispatch)), default=0)
        at_once = max(part.tile, threads // merging.units)
        affordable = int(merging.launch_work * _LAUNCHES_WORTH / (part.work * at_once)) + 1
        start = 0
        while start < len(steps):
            wrapper, end = Wrapper() if merging.by_wrapper else None, start
            while end < min(len(steps), start + affordable * _MAX_STAGES_BY_WORK):
                if wrapper and not wrapper.has_room_for(steps[end]):
                    break
                if wrapper:
                    wrapper.add(steps[end])
                end += 1
            body, start = tuple(steps[start:end]), end
            tiled = Tiled(body, 1, part.tile, part.barriers)
            if not tiled.stages or (wrapper and not self._can_build(wrapper, tiled)):
                yield from body
                continue
            passes = min(_MAX_PASSES, affordable // len(tiled.stages))
            if wrapper and wrapper.most_passes:
                passes = min(passes, wrapper.most_passes)
            yield Merged(tiled, max(passes, 1), wrapper)

    def _can_build(self, wrapper: Wrapper, tiled: Tiled) -> bool:
        entry = tiled.stages[0].entry
        signature = entry.signature
        constants = tuple((each.index, each.data) for each in entry.constants)
        key = wrapper.source(tiled.barriers), entry.compilation, constants
        if key not in self._refusals and len(self._refusals) < _MAX_WRAPPERS:
            self._refusals[key] = None
            try:
                wrapper.launch(tiled)
            except CompileError as error:
                self._refusals[key] = f"starts a merged kernel that does not compile ({summary(error)})"
        if reason := self._refusals.get(key, "would need one merged kernel more than a graph may compile"):
            self.obstacles[
                Obstacle(f"{signature.name} {reason}", Position(signature.file, signature.line))
            ] += 1
        return not reason


def _gains_only_by_repeating(tiled: Tiled) -> bool:
    """On a large grid a launch costs nothing, and merging pays only by what stays in the cache."""
    stages = tiled.stages
    if max(stage.grid.thread_count for stage in stages) < _LARGE_GRID:
        return False
    used = [{each.memory.address for each in stage.bindings if isinstance(each, Region)} for stage in stages]
    return sum(map(len, used)) == len(set().union(*used))


def _only_merged(planned: Sequence[Command | Merged]) -> Merged | None:
    return planned[0] if len(planned) == 1 and isinstance(planned[0], Merged) else None


def _period(steps: Sequence[Step]) -> int:
    """The length of the shortest start that the steps go on repeating, by Knuth, Morris and Pratt's table."""
    numbers: dict[Step, int] = {}
    sequence = [numbers.setdefault(step, len(numbers)) for step in steps]
    borders = [0] * len(sequence)
    for index in range(1, len(sequence)):
        border = borders[index - 1]
        while border and sequence[index] != sequence[border]:
            border = borders[border - 1]
        borders[index] = border + (sequence[index] == sequence[border])
    return len(sequence) - borders[-1]
