"""Finds the longest run of tasks whose threads can be cut into tiles that share nothing which is written."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from metalloid._backends.base import MergeLimits
from metalloid._backends.commands import Value
from metalloid._msl.ir.debuginfo import Position
from metalloid._msl.toolchain import cache
from metalloid._optimize.analysis.dependences import Dependences, constant_clash
from metalloid._optimize.analysis.stages import Stage, Window, regions_of
from metalloid._optimize.analysis.tracers import Walk
from metalloid._optimize.obstacles import Obstacle
from metalloid._optimize.tasks import Task

_MAX_DISTINCT_STAGES = 1024
_THREADS_WORTH_CACHING = 1 << 18


class Tiles(NamedTuple):
    tile: int
    barriers: bool = False  # false if no thread depends on any other
    work: float = 1.0  # of one thread in an average stage
    is_repeatable: bool = False
    is_free: bool = False  # any other size of tile would do as well
    counted_threads: int = 0  # about the most that there are, if an array gives the groups


class Found(NamedTuple):
    length: int
    tiles: Tiles | None = None  # None for a task that stays as it is
    obstacle: Obstacle | None = None  # what ended it, or keeps it from being repeated


def link_obstacle(first: Task, task: Task, merging: MergeLimits) -> Obstacle | None:
    """What keeps two kernels from being called by one in Metal source, whatever they touch."""
    ours, theirs = task.stage.dispatch.entry, first.stage.dispatch.entry
    if merging.form != "source" or ours is theirs or first.is_transfer or task.is_transfer:
        return None
    if ours.compilation is not theirs.compilation:
        return task.stage.obstacle(f"is of another library than {theirs.signature.name}")
    if not ours.compilation.same_file(ours.home, theirs.home):
        return task.stage.obstacle(f"is in another file than {theirs.signature.name}")
    if {each.index: each.data for each in ours.constants} != {
        each.index: each.data for each in theirs.constants
    }:
        return task.stage.obstacle(f"has other function constants than {theirs.name}")
    return None


def count_linkable(tasks: Iterable[Task], merging: MergeLimits) -> tuple[int, Obstacle | None]:
    """How many of these stages, from the first on, can be in one launch in this form, and why no more."""
    home, constant, writes, count = None, frozenset[Window](), frozenset[Window](), 0
    for task in tasks:
        if merging.form == "source":
            home, stage = task if not home or home.is_transfer else home, task.stage
            if obstacle := link_obstacle(home, task, merging) or constant_clash(constant, writes, stage):
                return count, obstacle
            constant, writes = constant | stage.constant, writes | stage.writes
        count += 1
    return count, None


def _views(stage: Stage) -> list[int | bool]:
    """Their lengths, and which live values are counters."""
    values = (each for each in stage.dispatch.bindings if isinstance(each, Value))
    lengths = [region.nbytes for _, region in regions_of(stage.dispatch)]
    return lengths + [patch.is_counter for value in values for patch in value.patches]


class TileFinder:
    def __init__(
        self, tasks: Sequence[Task], windows: Sequence[Window], merging: MergeLimits, walk: Walk
    ) -> None:
        self._windows, self._merging, self._walk = windows, merging, walk
        self._stages = [
            each for each in dict.fromkeys(task.found for task in tasks) if isinstance(each, Stage)
        ]
        self._is_large = sum(stage.threads for stage in self._stages) >= _THREADS_WORTH_CACHING
        self._digests: tuple[Sequence[Task], str] = (), ""

    @cached_property
    def _dependences(self) -> Dependences:
        return Dependences(
            self._windows, max(stage.numbers for stage in self._stages), self._merging, self._walk
        )

    def find(self, tasks: Sequence[Task], start: int, *, repeats: bool) -> Found:
        """With `repeats`, a single task is analysed too."""
        first = tasks[start]
        if isinstance(first.found, Obstacle):
            return Found(1, obstacle=first.found)
        second = tasks[start + 1] if start + 1 < len(tasks) else first if repeats and not start else None
        if second is None or isinstance(second.found, Obstacle):
            return Found(1)
        if not self._is_large:
            return self._find(tasks, start, second)
        budget = self._walk.budget

        def find_and_count() -> tuple[Found, int]:
            before = budget.work
            found = self._find(tasks, start, second)
            spent, budget.work = before - budget.work, before
            return found, spent

        key = [self.digest(tasks), repr((start, budget))]
        (length, tiles, obstacle), spent = cache.cached_json("plan", key, find_and_count)
        budget.work -= spent
        return Found(
            length, tiles and Tiles(*tiles), obstacle and Obstacle(obstacle[0], Position(*obstacle[1]))
        )

    def digest(self, tasks: Sequence[Task]) -> str:
        """Of all that the answer rests on."""
        if self._digests[0] is not tasks:
            numbers = {stage: number for number, stage in enumerate(self._stages)}
            windows = [
                (each.extent, each.start, each.end, each.grain, each.writable) for each in self._windows
            ]
            order = [numbers[task.found] if isinstance(task.found, Stage) else -1 for task in tasks]
            stages = [
                (each.footprint.key, each.block, each.by_group, each.obstacle(""), _views(each))
                for each in self._stages
            ]
            self._digests = (
                tasks,
                cache.digest([repr((self._merging, windows, order, stages, self._links(tasks)))]),
            )
        return self._digests[1]

    def _links(self, tasks: Sequence[Task]) -> list[int]:
        """Equal numbers for kernels that can share a launch."""
        kernels = {
            task.stage.dispatch.entry: task
            for task in tasks
            if isinstance(task.found, Stage) and not task.is_transfer
        }
        return [
            next(
                number
                for number, other in enumerate(kernels.values())
                if not link_obstacle(other, task, self._merging)
            )
            for task in kernels.values()
        ]

    def _find(self, tasks: Sequence[Task], start: int, second: Task) -> Found:
        home = tasks[start]
        if obstacle := link_obstacle(home, second, self._merging) or self._dependences.probe(
            home.stage, second.stage
        ):
            return Found(1, obstacle=obstacle)
        run, length, total_work = self._dependences.empty, 0, 0.0
        works: dict[Stage, float] = {}
        for index in range(start, len(tasks)):
            task, stage = tasks[index], tasks[index].found
            if isinstance(stage, Obstacle) or (stage not in works and len(works) == _MAX_DISTINCT_STAGES):
                break
            if obstacle := run.once.get(stage):
                break
            if stage not in works:
                joined = link_obstacle(home, task, self._merging) or self._dependences.join(run, stage)
                if isinstance(joined, Obstacle):
                    obstacle = joined
                    break
                run, works[stage], home = joined, joined.work, task if home.is_transfer else home
            length, total_work = length + 1, total_work + works[stage]
        if not length:
            return Found(1, obstacle=obstacle)
        tiles = Tiles(
            run.load.best_tile(run.tiles), run.barriers, total_work / length, not run.once, run.tiles is None
        )
        return Found(length, tiles, obstacle)
