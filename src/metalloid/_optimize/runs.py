"""Cuts a straight line of tasks into runs, each by whichever schedule saves the most time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, takewhile
from typing import NamedTuple, TypeAlias

from metalloid._backends.base import MergeLimits, PrivatizationLimits

from .analysis.residuals import Surveyor
from .analysis.tracers import Walk
from .choices import Choices
from .obstacles import Obstacle
from .room import Room
from .schedules import counted, one_group
from .schedules.one_group import OneGroup
from .schedules.overlapped import LAUNCH, Overlapped
from .schedules.stencils import StencilFinder
from .schedules.tiles import TileFinder, Tiles
from .schedules.wavefront import Waves
from .tasks import Step, Task, periods, tasks_of

Schedule: TypeAlias = Tiles | OneGroup | Overlapped | Waves

_MAX_PASSES = 1024
# More would gain little from a loop, and the addresses that a compiler hoists out of it would use up the registers.
_MAX_LOOPED_STAGES = 16
_LAUNCHES_WORTH = 4000  # passes are added to a launch until it takes as long as this many empty ones
_MAX_STAGES_BY_WORK = 8  # times as much, for the stages of a single pass
_LONG_RUN = 128  # tasks, beyond which a run is worth cutting into equal turns and a rest
_LARGE_GRID = 1 << 20
_LOOKAHEAD = 64  # tasks that settle a run much shorter than that


class Run(NamedTuple):
    """Tasks that make `count` passes, of which a launch takes up to `most_passes`."""

    tasks: tuple[Task, ...]
    count: int  # type: ignore[assignment]
    schedule: Schedule
    most_passes: int


class Turns(NamedTuple):
    """A loop that Python has unrolled."""

    items: tuple[Item, ...]
    count: int  # type: ignore[assignment]


Item: TypeAlias = Run | Task | Turns


class Cut(NamedTuple):
    items: list[Item]
    obstacles: Counter[Obstacle]
    ends: list[int]  # of the runs, in tasks

    @property
    def whole(self) -> Run | None:
        return self.items[0] if len(self.items) == 1 and isinstance(self.items[0], Run) else None


class Line:
    def __init__(
        self,
        steps: Sequence[Step],
        merging: MergeLimits,
        privatization: PrivatizationLimits | None,
        choices: Choices,
        surveyor: Surveyor,
        walk: Walk,
    ) -> None:
        self._merging = merging = replace(merging, preferred_tile=choices.tile or merging.preferred_tile)
        self.tasks, windows = tasks_of(steps, merging, privatization)
        self._choices, self._tiles = choices, TileFinder(self.tasks, windows, merging, walk)
        self._stencils = StencilFinder(surveyor, merging, choices)
        self._short: dict[Hashable, tuple[int, list[Item], list[Obstacle]]] = {}

    def cut(self, tasks: Sequence[Task], turns: int) -> Cut:
        """`turns` says how often they will be repeated with nothing between."""
        cut, start = Cut([], Counter(), []), 0
        while start < len(tasks):
            key = tuple(tasks[start : start + _LOOKAHEAD]), turns if start == 0 else 1
            length, items, obstacles = self._short.get(key) or self._best(tasks, start, key[1])
            if length < _LOOKAHEAD // 4:
                self._short[key] = length, items, obstacles
            start += length
            cut.items.extend(items)
            cut.obstacles.update(obstacles)
            cut.ends.append(start)
        return cut

    def _best(self, tasks: Sequence[Task], start: int, turns: int) -> tuple[int, list[Item], list[Obstacle]]:
        if tasks[start].counted:
            return self._counted(tasks, start, turns)
        length, tiles, obstacle = self._tiles.find(tasks, start, repeats=turns > 1)
        schedule: Tiles | OneGroup | None = tiles
        repeats = turns > 1 and length == len(tasks) and bool(tiles and tiles.is_repeatable)
        if self._merging.form != "commands" and self._choices.one_group and not repeats:
            small = one_group.find(tasks, start, self._merging, turns)
            if small > length or (turns > 1 and small == len(tasks)):
                length, schedule, obstacle = (
                    small,
                    one_group.schedule(tasks[start : start + small], self._merging),
                    None,
                )
                repeats = turns > 1 and length == len(tasks)
        obstacles = [obstacle] if obstacle else []
        if not repeats and (turns > 1 or start + length < len(tasks)):
            found = self._stencils.find(tasks, start, turns, self._tiles.digest)
            if found.schedule and found.saving > (length - 1) * LAUNCH * (
                turns if found.length == len(tasks) else 1
            ):
                body = tuple(tasks[start : start + found.length // found.count])
                return (
                    found.length,
                    [Run(body, found.count, found.schedule, found.most_passes)],
                    found.obstacles,
                )
            obstacles += found.obstacles
        own = tasks[start : start + length]
        if (
            start + length < len(tasks)
            and not obstacles
            and length < _LOOKAHEAD
            and isinstance(schedule, OneGroup)
        ):
            following = tasks[start + length].found
            obstacles += (
                []
                if isinstance(following, Obstacle)
                else [following.obstacle("has too much work for one group")]
            )
        if (
            not schedule
            or not (length > 1 or repeats)
            or (self._merging.form != "ir" and all(each.is_transfer for each in own))
        ):
            return length, list(own), obstacles
        if not repeats and (apart := _gains_only_by_repeating(own)):
            return length, list(own), [*obstacles, apart]
        return length, list(self._rolled(own, schedule)), obstacles

    def _counted(
        self, tasks: Sequence[Task], start: int, turns: int
    ) -> tuple[int, list[Item], list[Obstacle]]:
        alike = takewhile(
            lambda task: task.counted and task.grid == tasks[start].grid, islice(tasks, start, None)
        )
        own = [task.counted for task in alike if task.counted]
        length, tiles, obstacle = counted.find(own, self._merging)
        repeats = turns > 1 and length == len(tasks) and tiles and tiles.is_repeatable
        items = self._rolled(own[:length], tiles) if tiles and (length > 1 or repeats) else [tasks[start]]
        obstacle = obstacle or (
            own[0].stage.obstacle("takes its groups from an array") if length < len(tasks) else None
        )
        return length, list(items), [obstacle] if obstacle else []

    def _rolled(self, tasks: Sequence[Task], schedule: Tiles | OneGroup) -> Iterator[Item]:
        """Finds the loop that Python has unrolled, so that its body is built only once."""
        period = periods(tasks)[-1]
        count, rest = divmod(len(tasks), period)
        if (rest and len(tasks) <= _LONG_RUN) or (
            count > 1 and not schedule.is_repeatable and len(tasks) <= _LONG_RUN
        ):
            period, count, rest = len(tasks), 1, 0
        body = list(self._runs(tasks[:period], schedule))
        if len(body) == 1:
            yield body[0]._replace(count=count)
        else:
            yield from [Turns(tuple(body), count)] if count > 1 else body
        yield from self._runs(tasks[:rest], schedule)

    def _runs(self, tasks: Sequence[Task], schedule: Tiles | OneGroup) -> Iterator[Run]:
        """Cuts a run where it outgrows a kernel, or would keep the device from answering for long."""
        merging, start = self._merging, 0
        threads = 0
        if isinstance(schedule, Tiles):
            threads = schedule.counted_threads or max((task.stage.numbers for task in tasks), default=0)
        affordable = (
            int(
                merging.launch_work
                * _LAUNCHES_WORTH
                / (schedule.work * max(schedule.tile, threads // merging.units))
            )
            + 1
        )
        while start < len(tasks):
            end = start + Room(merging).count_fitting(tasks[start : start + affordable * _MAX_STAGES_BY_WORK])
            own, start = tuple(tasks[start:end]), end
            loops = schedule.is_repeatable and (merging.form == "commands" or len(own) <= _MAX_LOOPED_STAGES)
            yield Run(own, 1, schedule, max(1, min(_MAX_PASSES, affordable // len(own))) if loops else 1)


def _gains_only_by_repeating(tasks: Sequence[Task]) -> Obstacle | None:
    """On a large grid a launch costs nothing, and merging pays only by what stays in the cache."""
    stages = [task.stage for task in tasks]
    if max(stage.threads for stage in stages) < _LARGE_GRID:
        return None
    if sum(len(stage.touches) for stage in stages) > len(
        frozenset().union(*(stage.touches for stage in stages))
    ):
        return None
    return stages[1].obstacle("is large, and shares no buffer with the dispatches beside it")
