"""Cuts consecutive dispatches into the longest runs that can be merged."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from metalloid._backends.base import MergeLimits
from metalloid._backends.commands import Dispatch
from metalloid._msl.ir.debuginfo import Position
from metalloid._msl.toolchain import cache

from .analysis.dependences import Budget, Dependences
from .analysis.stages import Stage, Stages
from .obstacles import Obstacle

_MAX_DISTINCT_STAGES = 1024
_THREADS_WORTH_CACHING = 1 << 20


class Part(NamedTuple):
    """Dispatches that follow those of the part before."""

    length: int
    tile: int = 0  # 0 for a dispatch that stays as it is
    barriers: bool = False
    work: float = 0.0  # of one thread in an average stage
    obstacle: Obstacle | None = None  # what ended it


def partition(dispatches: Sequence[Dispatch], merging: MergeLimits, budget: Budget) -> list[Part]:
    """A single dispatch is analysed too, since it may be merged with its own repeats."""
    stages = Stages(dispatches)
    fit = [stage for stage in dict.fromkeys(stages.in_order) if isinstance(stage, Stage)]

    def analyse() -> list[Part]:
        most_threads = max((stage.threads for stage in fit), default=0)
        dependences = Dependences(stages.windows, most_threads, merging, budget)
        return list(_Cutter(stages.in_order, dependences, merging).parts())

    if sum(stage.threads for stage in fit) < _THREADS_WORTH_CACHING:
        return analyse()

    def analyse_and_count() -> tuple[list[Part], int]:
        before = budget.work
        parts = analyse()
        spent, budget.work = before - budget.work, before
        return parts, spent

    numbers = {stage: number for number, stage in enumerate(fit)}
    windows = [(each.nbytes, each.start, each.end, each.grain, each.writable) for each in stages.windows]
    order = [numbers[stage] if isinstance(stage, Stage) else stage for stage in stages.in_order]
    key: list[str | bytes] = [repr((merging, budget, windows, order))]
    key += (part for stage in fit for part in (stage.dispatch.entry.key, stage.block))
    key.append(repr(list(_link_classes(fit, merging))))
    parts, spent = cache.cached_json("plan", key, analyse_and_count)
    budget.work -= spent
    return [
        Part(length, tile, barriers, work, obstacle and Obstacle(obstacle[0], Position(*obstacle[1])))
        for length, tile, barriers, work, obstacle in parts
    ]


def _link_classes(stages: Sequence[Stage], merging: MergeLimits) -> Iterator[int]:
    """Equal numbers for stages whose kernels can share a launch."""
    representatives: list[Stage] = []
    for stage in stages:
        linkable = (
            number
            for number, other in enumerate(representatives)
            if not _link_obstacle(other, stage, merging)
        )
        number = next(linkable, len(representatives))
        if number == len(representatives):
            representatives.append(stage)
        yield number


def _link_obstacle(first: Stage, stage: Stage, merging: MergeLimits) -> Obstacle | None:
    """What keeps the two kernels from sharing a launch, whatever they touch."""
    ours, theirs = stage.dispatch.entry, first.dispatch.entry
    if ours.compilation is not theirs.compilation:
        return stage.obstacle(f"is of another library than {theirs.name}")
    if not merging.by_wrapper or ours is theirs:
        return None
    if not ours.compilation.same_file(ours.home, theirs.home):
        return stage.obstacle(f"is in another file than {theirs.name}")
    if {each.index: each.data for each in ours.constants} != {
        each.index: each.data for each in theirs.constants
    }:
        return stage.obstacle(f"has other function constants than {theirs.name}")
    return None


class _Cutter:
    def __init__(
        self, stages: Sequence[Stage | Obstacle], dependences: Dependences, merging: MergeLimits
    ) -> None:
        self._stages, self._dependences, self._merging = stages, dependences, merging

    def parts(self) -> Iterator[Part]:
        start = 0
        while start < len(self._stages):
            part = self._part_from(start)
            yield part
            start += part.length

    def _part_from(self, start: int) -> Part:
        first = self._stages[start]
        if isinstance(first, Obstacle):
            return Part(1, obstacle=first)
        if start + 1 == len(self._stages) and start:  # nothing is left to merge it with
            return Part(1)
        for second in self._stages[start + 1 : start + 2]:
            if isinstance(second, Obstacle):
                return Part(1)
            if obstacle := _link_obstacle(first, second, self._merging) or self._dependences.probe(
                first, second
            ):
                return Part(1, obstacle=obstacle)

        run, obstacle, length, total_work = self._dependences.empty, None, 0, 0.0
        works: dict[Stage, float] = {}
        for index in range(start, len(self._stages)):
            stage = self._stages[index]
            if isinstance(stage, Obstacle) or (stage not in works and len(works) == _MAX_DISTINCT_STAGES):
                break
            if stage not in works:
                joined = _link_obstacle(first, stage, self._merging) or self._dependences.join(run, stage)
                if isinstance(joined, Obstacle):
                    obstacle = joined
                    break
                run, works[stage] = joined, joined.work
            length, total_work = length + 1, total_work + works[stage]
        if not length:
            return Part(1, obstacle=obstacle)
        tile = run.load.best_tile(run.tiles)
        return Part(length, tile, run.tiles is not None, total_work / length, obstacle)
