"""Puts small runs together in launches: a tiny one as the tail of the one before, and unrelated ones side by side."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

from metalloid._backends.base import MergeLimits
from metalloid._util import align_up, ceil_div

from .choices import Choices
from .room import Room
from .schedules import one_group
from .schedules.one_group import OneGroup
from .schedules.tiles import Tiles
from .tasks import Task

_MAX_PARTS = 8
_MAX_TAIL_TASKS, _MAX_TAIL_ROUNDS = 4, 16
_MAX_LOOKBACK = 8  # launches that one may be moved past
_THREADS_PER_UNIT = 1024  # with more, a launch fills the device by itself
_LIGHT_INSTRUCTIONS = 200


@dataclass(frozen=True)
class Part:
    """What some of a launch's groups do."""

    tasks: tuple[Task, ...]
    schedule: Tiles | OneGroup
    most_passes: int = 1
    tail: tuple[Task, ...] = ()

    @property
    def loops(self) -> bool:
        return self.most_passes > 1

    @property
    def groups(self) -> int:
        is_tiled = isinstance(self.schedule, Tiles)
        return ceil_div(max(task.stage.numbers for task in self.tasks), self.schedule.tile) if is_tiled else 1

    @property
    def block(self) -> int:
        return max(self.schedule.tile, one_group.least_tile(self.tail))


@dataclass(frozen=True)
class Launch:
    tasks: tuple[Task, ...]  # as they were recorded
    parts: tuple[Part, ...]
    passes: int = 1

    @cached_property
    def changes(self) -> frozenset[Hashable]:
        return frozenset().union(*(task.changes for task in self.tasks))

    @cached_property
    def uses(self) -> frozenset[Hashable]:
        return frozenset().union(*(task.uses for task in self.tasks))

    def conflicts_with(self, other: Launch) -> bool:
        return bool(self.changes & other.uses or other.changes & self.uses)


class Packer:
    """Only for kernels in IR, whose groups can do different things."""

    def __init__(self, merging: MergeLimits, choices: Choices) -> None:
        self._merging, self._choices = merging, choices

    def alone(self, task: Task) -> Launch:
        stage, merging = task.stage, self._merging
        tile = min(self._choices.tile or merging.preferred_tile, align_up(stage.numbers, 32))
        schedule = Tiles(tile, is_free=True)
        if stage.footprint.facts.needs_group:
            schedule = Tiles(prod(stage.dispatch.grid.group), barriers=True)
        return Launch((task,), (Part((task,), schedule),))

    def pack(self, launches: Iterable[Launch]) -> list[Launch]:
        packed: list[Launch] = []
        for launch in launches:
            first = max(len(packed) - _MAX_LOOKBACK, 0)
            after = next(
                (at + 1 for at in reversed(range(first, len(packed))) if packed[at].conflicts_with(launch)),
                first,
            )
            for at in range(after, len(packed)) if self._choices.side_by_side else ():
                joined = Launch(packed[at].tasks + launch.tasks, packed[at].parts + launch.parts)
                if self._is_small(joined.parts) and self._fits(joined):
                    packed[at] = joined
                    break
            else:
                if (
                    after > first
                    and self._choices.tails
                    and (tailed := self._with_tail(packed[after - 1], launch))
                ):
                    packed[after - 1] = tailed
                else:
                    packed.append(launch)
        return packed

    def unravelled(self, launch: Launch) -> Launch:
        """Tasks of one part that have nothing to do with each other get groups of their own."""
        if len(launch.parts) > 1 or launch.parts[0].tail or not self._choices.side_by_side:
            return launch
        (part,), chains = launch.parts, list[Launch]()
        for task in dict.fromkeys(part.tasks):
            own = Launch((task,), ())
            related = [each for each in chains if each.conflicts_with(own)]
            chains = [
                *(each for each in chains if each not in related),
                Launch((*(t for each in related for t in each.tasks), task), ()),
            ]
        parts = []
        for chain in chains:
            tasks = tuple(task for task in part.tasks if task in chain.tasks)
            schedule = (
                part.schedule
                if isinstance(part.schedule, Tiles)
                else one_group.schedule(tasks, self._merging)
            )
            parts.append(replace(part, tasks=tasks, schedule=schedule))
        return replace(launch, parts=tuple(parts)) if self._is_small(parts) else launch

    def _is_small(self, parts: Sequence[Part]) -> bool:
        threads = sum(part.groups for part in parts) * max(part.block for part in parts)
        return len(parts) <= _MAX_PARTS and threads <= 2 * _THREADS_PER_UNIT * self._merging.units

    def _fits(self, launch: Launch) -> bool:
        return Room(self._merging).count_fitting(launch.tasks) == len(launch.tasks)

    def _with_tail(self, main: Launch, tiny: Launch) -> Launch | None:
        related = [part for part in main.parts if Launch((*part.tasks, *part.tail), ()).conflicts_with(tiny)]
        if len(related) > 1 or not all(one_group.is_small(task, self._merging) for task in tiny.tasks):
            return None
        (part,), least = related, one_group.least_tile(tiny.tasks)
        schedule, tail = part.schedule, part.tail + tiny.tasks
        if not isinstance(schedule, Tiles) or len(tail) > _MAX_TAIL_TASKS:
            return None
        if least > schedule.tile:
            facts = [task.stage.footprint.facts for task in part.tasks]
            if not schedule.is_free or any(
                each.has_loops or each.instructions > _LIGHT_INSTRUCTIONS for each in facts
            ):
                return None
            schedule = schedule._replace(tile=least)
        # Each round is a trip to memory, unless it only stores.
        if any(
            task.stage.numbers > schedule.tile * (1 if task.stage.reads else _MAX_TAIL_ROUNDS)
            for task in tail
        ):
            return None
        parts = tuple(Part(part.tasks, schedule, tail=tail) if each is part else each for each in main.parts)
        joined = Launch(main.tasks + tiny.tasks, parts)
        return joined if self._is_small(parts) and self._fits(joined) else None
