"""Finds a run of tasks so small that one group can run them all, with a barrier after each.

No addresses need be known, since nothing runs beside that group.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import takewhile
from math import prod
from typing import NamedTuple

from metalloid._backends.base import MergeLimits
from metalloid._backends.commands import Scratch
from metalloid._optimize.analysis.stages import Stage, Window
from metalloid._optimize.tasks import Task
from metalloid._util import align_up

from .tiles import count_linkable

_SIMD_WIDTH = 32
_MAX_LOOPING_THREADS = 128  # that a unit runs as soon as several units would
_MAX_GROUPS = 2  # that are run one after the other
_MAX_ROUNDS = 5  # of its threads, in one stage
_MIN_USES = 3  # of an allocation, for its copy on the chip to pay
_BYTES_PER_USE = 8192  # that are copied in and out in the time of one trip to device memory
CHIP_ALIGNMENT, MAX_ON_CHIP = 64, 160 << 10


class OneGroup(NamedTuple):
    tile: int
    work: float  # of the group in an average stage, for each of its threads
    is_repeatable: bool  # false if a pass may take long


def is_small(task: Task, merging: MergeLimits) -> bool:
    if not isinstance(stage := task.found, Stage):
        return False
    facts, groups = stage.footprint.facts, prod(stage.dispatch.grid.groups)
    if facts.needs_group and groups == 1:
        return True
    if facts.has_loops:
        return not facts.needs_group and stage.threads <= _MAX_LOOPING_THREADS
    is_few = groups <= _MAX_GROUPS if facts.needs_group else stage.threads <= _MAX_ROUNDS * merging.max_tile
    return is_few and stage.threads * facts.instructions <= merging.launch_work


def find(tasks: Sequence[Task], start: int, merging: MergeLimits, turns: int) -> int:
    """How many tasks. A stage of several rounds is worth taking only if its data stays on the chip."""
    length = _count_small(tasks, start, merging)
    while length:
        own = tasks[start : start + length]
        near = on_chip(
            own,
            turns if length == len(tasks) else 1,
            min(merging.chip_bytes, MAX_ON_CHIP) - threadgroup_bytes(own),
        )
        far = (
            at
            for at, task in enumerate(own)
            if task.stage.threads > merging.max_tile and not task.stage.touches.issubset(near)
        )
        if (first := next(far, None)) is None:
            break
        length = first
    return length


def _count_small(tasks: Sequence[Task], start: int, merging: MergeLimits) -> int:
    def small() -> Iterator[Task]:
        groups, is_fit = set[int](), cache(partial(is_small, merging=merging))
        for task in takewhile(is_fit, map(tasks.__getitem__, range(start, len(tasks)))):
            # In Metal source, the threads beyond a kernel's own group could not pass its barriers.
            if merging.form == "source" and task.stage.footprint.facts.needs_group:
                groups.add(prod(task.stage.dispatch.grid.group))
            if len(groups) > 1:
                return
            yield task

    return count_linkable(small(), merging)[0]


def schedule(tasks: Sequence[Task], merging: MergeLimits) -> OneGroup:
    stages = [task.stage for task in tasks]
    tile = min(merging.max_tile, align_up(max(stage.threads for stage in stages), _SIMD_WIDTH))
    if needed := least_tile(tasks):
        tile = needed if merging.form == "source" else max(tile, needed)
    work = sum(stage.threads * stage.footprint.facts.instructions for stage in stages) / len(stages) / tile
    return OneGroup(tile, work + 1, not any(stage.footprint.facts.has_loops for stage in stages))


def least_tile(tasks: Sequence[Task]) -> int:
    stages = (task.stage for task in tasks)
    return max(
        (prod(each.dispatch.grid.group) for each in stages if each.footprint.facts.needs_group), default=0
    )


def threadgroup_bytes(tasks: Sequence[Task]) -> int:
    """The most that any of them needs for itself."""
    dispatches = (task.stage.dispatch for task in tasks)
    return max(
        align_up(each.entry.threadgroup_bytes, 32)
        + sum(align_up(binding.nbytes, 32) for binding in each.bindings if isinstance(binding, Scratch))
        for each in dispatches
    )


def on_chip(tasks: Sequence[Task], passes: int, room: int) -> list[Window]:
    """The allocations to keep in threadgroup memory meanwhile."""
    uses = Counter(
        window for task in tasks for window in sorted(task.stage.touches, key=lambda each: each.number)
    )
    atomic = {
        window
        for stage in {task.stage for task in tasks}
        for number, site in enumerate(stage.footprint.sites)
        for window in stage.windows_at(number)
        if site.atomic
    }
    chosen = []
    for window in sorted(uses, key=lambda each: each.memory.nbytes / uses[each]):
        times, nbytes = uses[window] * passes, window.memory.nbytes
        is_plain = window not in atomic and window.memory.address % 16 == nbytes % 4 == 0
        if (
            is_plain
            and times * len(tasks) * passes >= 2 * _MIN_USES
            and 0 < nbytes <= min(times * _BYTES_PER_USE, room - 3 * CHIP_ALIGNMENT)
        ):
            chosen.append(window)
            room -= align_up(nbytes, CHIP_ALIGNMENT)
    return chosen
