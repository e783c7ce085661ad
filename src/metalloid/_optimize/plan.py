"""The commands that a back end is given in place of those that were recorded.

    tasks.py → runs.py → launches.py → lowering.py → mirrors.py

Each straight line of commands is cut into runs that share a launch. A loop's body is planned once, knowing its count.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from metalloid._backends.base import Memory, MergeLimits, PrivatizationLimits
from metalloid._backends.commands import Advance, Command, Copy, Dispatch, Fill, Loop, When, walk

from .analysis.residuals import Surveyor
from .analysis.tracers import Budget, Walk
from .choices import Choices
from .lowering import Lowered, Lowering
from .mirrors import Mirrors
from .obstacles import Obstacle
from .open_groups import with_groups_of
from .privatization import privatize
from .runs import Cut, Line
from .tasks import Step, Task

_MAX_INLINED = 64  # commands of a recorded loop that may merge with those around it
_MAX_TURNS = 2**63 - 1  # that a back end can count
_MIN_ROTATED = 8  # turns of a loop, for the end of each to be merged with the start of the next
_USUAL_REPEAT, _ROTATED_REPEAT = 1000, 64
_STENCIL_WORK = 1 << 33


class Repeated(NamedTuple):
    """A body of commands, for any number of turns."""

    commands: Callable[[int], list[Lowered]]
    most_turns: int  # that are worth planning together. 1 if nothing is gained by that
    obstacles: Counter[Obstacle]


class Plan:
    def __init__(
        self,
        recorded: Sequence[Command],
        merging: MergeLimits | None,
        privatization: PrivatizationLimits | None,
        choices: Choices = Choices(),  # noqa: B008
        allocate: Callable[[int], Memory] | None = None,
        most_bytes: int = 0,
    ) -> None:
        """`allocate` gives zeroed memory, of which the plan takes at most `most_bytes` for mirrors."""
        if choices.tile and merging and merging.form != "commands":
            recorded = with_groups_of(choices.tile, recorded)
        self._recorded, self._choices = recorded, choices
        self._merging, self._privatization = (
            merging if choices.merge else None,
            privatization if choices.spread else None,
        )
        self.mirrors = Mirrors(allocate, most_bytes)
        if self._merging:
            trusts_floats = self._merging.form != "source"
            self._walk = Walk(Budget(), trusts_floats=trusts_floats)
            self._surveyor = Surveyor(Walk(Budget(_STENCIL_WORK), trusts_floats=trusts_floats))
            self._lowering = Lowering(self._merging, choices, self.mirrors, allocate)
        self._lines: dict[tuple[Step, ...], Line] = {}
        self._obstacles: Counter[Obstacle] = Counter()
        self.commands = self._settled(self._plan(recorded, self._obstacles))

    @property
    def obstacles(self) -> Counter[Obstacle]:
        return self._obstacles + (self._lowering.obstacles if self._merging else Counter())

    @cached_property
    def repeated(self) -> Repeated:
        """The whole graph, for `run(repeat=)`. For one dispatch, this starts the analysis."""
        return self._body(self._recorded, _USUAL_REPEAT)

    def passes(self, count: int) -> tuple[Command, ...]:
        return self._settled(self.repeated.commands(count))

    def _settled(self, commands: Sequence[Lowered]) -> tuple[Command, ...]:
        return tuple(
            self.mirrors.settled(commands, lambda copies: self._settled(self._plan(copies, Counter())))
        )

    def _plan(self, commands: Sequence[Command], obstacles: Counter[Obstacle]) -> list[Lowered]:
        planned: list[Lowered] = []
        for is_step, group in groupby(self._inlined(commands), lambda each: isinstance(each, Step)):
            adjacent = list(group)
            if not is_step:
                for command in adjacent:
                    planned += self._plan_block(command, obstacles)
            elif (line := self._line(adjacent)) and len(line.tasks) > 1:
                cut = line.cut(line.tasks, 1)
                obstacles.update(cut.obstacles)
                planned += self._lowering.commands(cut.items)
            else:
                planned += map(self._unmerged, adjacent)
        return planned

    def _unmerged(self, command: Command) -> Command:
        return (
            privatize(command, self._privatization)
            if self._privatization and isinstance(command, Dispatch)
            else command
        )

    def _line(self, commands: Sequence[Command], least: int = 2) -> Line | None:
        """None unless they are a straight line with at least that many operations."""
        steps = tuple(each for each in commands if isinstance(each, Dispatch | Fill | Copy | Advance))
        if (
            not self._merging
            or len(steps) < len(commands)
            or sum(not isinstance(each, Advance) for each in steps) < least
        ):
            return None
        if self._merging.form != "ir" and not any(isinstance(each, Dispatch) for each in steps):
            return None
        if not (line := self._lines.get(steps)):
            line = self._lines[steps] = Line(
                steps, self._merging, self._privatization, self._choices, self._surveyor, self._walk
            )
        return line

    def _inlined(self, commands: Sequence[Command]) -> Iterator[Command]:
        for command in commands:
            if isinstance(command, Loop) and (
                command.count == 1 or self._is_worth_unrolling(command, len(commands))
            ):
                yield from list(self._inlined(command.body)) * command.count
            else:
                yield command

    def _is_worth_unrolling(self, loop: Loop, neighbours: int) -> bool:
        """So that it can merge with what lies around it."""
        if neighbours == 1 or sum(times for _, times in walk([loop])) > _MAX_INLINED:
            return False
        line = self._line(list(self._inlined(loop.body)), 1)
        if not (line and self._merging):
            return False
        whole = line.cut(line.tasks, loop.count).whole
        return (self._merging.form == "ir" and loop.count < _MIN_ROTATED) or bool(
            whole and hasattr(whole.schedule, "is_repeatable")
        )

    def _plan_block(self, block: Command, obstacles: Counter[Obstacle]) -> list[Lowered]:
        if isinstance(block, When):
            return [When(block.flag, self._settled(self._plan(block.body, obstacles)))]
        if not isinstance(block, Loop):
            return [block]
        body = self._body(block.body, block.count)
        commands = body.commands(block.count)
        obstacles.update(body.obstacles)
        return commands

    def _body(self, commands: Sequence[Command], turns: int) -> Repeated:
        flat = list(self._inlined(commands))
        if (
            len(flat) == 1
            and isinstance(inner := flat[0], Loop)
            and inner.count * max(turns, _USUAL_REPEAT) <= _MAX_TURNS
        ):
            own = self._body(inner.body, inner.count * turns)
            return own._replace(
                commands=lambda count: own.commands(count * inner.count),
                most_turns=max(own.most_turns // inner.count, 1),
            )
        if not (line := self._line(flat, 1)):
            obstacles = Counter[Obstacle]()
            return Repeated(self._looped(lambda: self._plan(flat, obstacles)), 1, obstacles)
        cut = line.cut(line.tasks, turns)
        if (run := cut.whole) and run.most_passes > 1 and run.count * turns <= _MAX_TURNS:
            return Repeated(
                lambda count: self._lowering.passes(run, run.count * count),
                run.most_passes // run.count,
                cut.obstacles,
            )
        if turns >= _MIN_ROTATED and (rotated := self._rotated(line, cut)):
            return rotated
        return Repeated(self._looped(lambda: list(self._lowering.commands(cut.items))), 1, cut.obstacles)

    def _looped(self, body: Callable[[], list[Lowered]]) -> Callable[[int], list[Lowered]]:
        return lambda count: [Loop(self._settled(body()), count)] if count > 1 else body() * count

    def _rotated(self, line: Line, cut: Cut) -> Repeated | None:
        """Starts each turn further on, if the end of one then shares a launch with the start of the next."""

        def launches(own: Cut) -> int:
            return len(self._lowering.packed(own.items))

        def once(tasks: Sequence[Task]) -> list[Lowered]:
            return list(self._lowering.commands(line.cut(tasks, 1).items))

        if not self._merging or self._merging.form != "ir" or not 1 < launches(cut) <= _MAX_INLINED // 4:
            return None
        tasks = line.tasks
        others = {
            at: line.cut(tasks[at:] + tasks[:at], 1) for at in dict.fromkeys(cut.ends[:1] + cut.ends[-2:-1])
        }
        at, best = min(others.items(), key=lambda each: launches(each[1]))
        if launches(best) >= launches(cut):
            return None
        middle = self._looped(lambda: list(self._lowering.commands(best.items)))
        return Repeated(
            lambda count: [*once(tasks[:at]), *middle(count - 1), *once(tasks[at:])],
            _ROTATED_REPEAT,
            best.obstacles,
        )
