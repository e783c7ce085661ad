"""A straight line of recorded commands as tasks: the pieces that the planner shares out among launches."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import TypeAlias

from metalloid._backends.base import MergeLimits, PrivatizationLimits
from metalloid._backends.commands import Advance, Copy, Dispatch, Fill, Grid, Image, Region, Value
from metalloid._backends.transfers import as_dispatch, is_transfer
from metalloid._msl.ir.debuginfo import Position
from metalloid._msl.types import Pointer

from .analysis.stages import Stage, Stages, Window, obstacle_in, regions_of
from .obstacles import Obstacle
from .privatization import privatize

Step: TypeAlias = Dispatch | Fill | Copy | Advance

_SIMD_WIDTH = 32
_UNIT_BYTES = 4  # of a transfer to memory that no kernel near it uses


@dataclass(frozen=True, eq=False)
class Task:
    """An operation with the advances next to it. Equal ones are the same object."""

    steps: tuple[Step, ...]  # as they run if it is not merged
    dispatch: Dispatch | None  # the operation as a kernel
    found: Stage | Obstacle
    # With groups=array, itself as a Stage, which only schedules/counted.py can take.
    counted: Task | None = None

    @property
    def stage(self) -> Stage:
        assert isinstance(self.found, Stage)
        return self.found

    @property
    def is_transfer(self) -> bool:
        return self.dispatch is None or is_transfer(self.dispatch.entry)

    @property
    def grid(self) -> Grid | None:
        return self.dispatch.grid if self.dispatch else None

    @cached_property
    def merged_dispatch(self) -> Dispatch:
        assert self.dispatch
        return replace(self.dispatch, grid=self.stage.dispatch.grid)

    @cached_property
    def body(self) -> tuple[Dispatch | Advance, ...]:
        """As they run in a merged launch."""
        return tuple(step if isinstance(step, Advance) else self.merged_dispatch for step in self.steps)

    @cached_property
    def changes(self) -> frozenset[Hashable]:
        """Windows and counters."""
        return self.stage.writes | {step.counter for step in self.steps if isinstance(step, Advance)}

    @cached_property
    def uses(self) -> frozenset[Hashable]:
        assert self.dispatch
        values = (each for each in self.dispatch.bindings if isinstance(each, Value))
        return self.stage.touches | self.changes | {patch.key for value in values for patch in value.patches}


def body_of(tasks: Iterable[Task]) -> tuple[Dispatch | Advance, ...]:
    return tuple(step for task in tasks for step in task.body)


def periods(items: Iterable[Hashable]) -> list[int]:
    """Of each start of them: the length of the shortest start that it goes on repeating. By Knuth, Morris and Pratt."""
    numbers: dict[Hashable, int] = {}
    sequence = [numbers.setdefault(item, len(numbers)) for item in items]
    borders = [0] * len(sequence)
    for index in range(1, len(sequence)):
        border = borders[index - 1]
        while border and sequence[index] != sequence[border]:
            border = borders[border - 1]
        borders[index] = border + (sequence[index] == sequence[border])
    return [length - border for length, border in enumerate(borders, 1)]


def tasks_of(
    steps: Sequence[Step], merging: MergeLimits, privatization: PrivatizationLimits | None
) -> tuple[list[Task], list[Window]]:
    """An advance goes with the operation before it, or else with the first."""
    places = [index for index, step in enumerate(steps) if not isinstance(step, Advance)]
    numbers: dict[tuple[Step, ...], int] = {}
    order = [
        numbers.setdefault(tuple(steps[start:end]), len(numbers))
        for start, end in zip([0, *places[1:]], [*places[1:], len(steps)], strict=True)
    ]
    operations = [next(step for step in own if not isinstance(step, Advance)) for own in numbers]
    elements = _element_sizes(each for each in operations if isinstance(each, Dispatch))
    dispatches = [
        each if isinstance(each, Dispatch) else _as_kernel(each, elements, merging) for each in operations
    ]
    stages = Stages([each for each in dispatches if each], regroups=merging.form != "commands")
    in_order, tasks = iter(stages.in_order), []
    for own, operation, dispatch in zip(numbers, operations, dispatches, strict=True):
        if dispatch is None:
            text = f"a {type(operation).__name__.lower()} has a long pattern, or memory that no kernel beside it uses"
            tasks.append(Task(own, None, Obstacle(text, operation.origin or Position("", 0))))
            continue
        found = next(in_order)
        if operation.forbids:
            found = obstacle_in(dispatch, f"is of a graph that was recorded with {operation.forbids}=False")
        if privatization and (spread := privatize(dispatch, privatization)) is not dispatch:
            own = tuple(spread if step is operation else step for step in own)
            found = (
                found.obstacle("gains more by spreading its atomic adds")
                if isinstance(found, Stage)
                else found
            )
        if isinstance(found, Stage) and (reason := _unfit(found, merging)):
            found = found.obstacle(reason)
        task = Task(own, dispatch, found)
        if isinstance(found, Stage) and dispatch.grid.counts:
            task = Task(own, dispatch, found.obstacle("takes its groups from an array"), task)
        tasks.append(task)
    return [tasks[number] for number in order], stages.windows


def _element_sizes(dispatches: Iterable[Dispatch]) -> dict[int, int]:
    """By the address of each allocation, as the first kernel to use it has them."""
    sizes: dict[int, int] = {}
    for dispatch in dispatches:
        for number, region in regions_of(dispatch):
            binding, type_ = dispatch.bindings[number], dispatch.entry.signature.parameters[number].type
            size = binding.format.texel_bytes if isinstance(binding, Image) else type_.size
            sizes.setdefault(region.memory.address, type_.target.size if isinstance(type_, Pointer) else size)
    return sizes


def _as_kernel(transfer: Fill | Copy, elements: dict[int, int], merging: MergeLimits) -> Dispatch | None:
    regions: list[Region] = [transfer.target, *([transfer.source] if isinstance(transfer, Copy) else [])]
    sizes = [elements[each.memory.address] for each in regions if each.memory.address in elements]
    if not all(each.memory.is_linear for each in regions) or not (sizes or merging.form == "ir"):
        return None
    dispatch = as_dispatch(transfer, sizes[0] if sizes else _UNIT_BYTES)
    return dispatch and replace(dispatch, origin=transfer.origin)


def _unfit(stage: Stage, merging: MergeLimits) -> str | None:
    """What keeps it out of any merged launch of this form."""
    facts, dispatch = stage.footprint.facts, stage.dispatch
    grid = dispatch.grid
    if merging.form == "commands":
        return None
    is_ragged = any(side % part for side, part in zip(grid.threads, grid.group, strict=True))
    if facts.has_shuffles and (is_ragged or prod(grid.group) % _SIMD_WIDTH):
        return "shuffles in groups that are not all full"
    if merging.form == "ir":
        return None
    if any(isinstance(each, Image) for each in dispatch.bindings):
        return "uses a texture, which a merged Metal kernel could not order between threads"
    if dispatch.entry.threadgroup_bytes:
        return "declares a threadgroup variable, so Metal lets no kernel call it. Make it a parameter"
    if facts.needs_group and is_ragged:
        return "works with its group, and its groups are not all full"
    if not facts.has_even_barriers:
        return "has a barrier that some threads of a group may not reach"
    return None
