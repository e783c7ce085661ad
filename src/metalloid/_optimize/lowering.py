"""Turns runs into the commands that a device takes: a Tiled or a Wavefront, or a dispatch of a generated kernel."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import groupby
from typing import TypeAlias

from metalloid._backends.base import Memory, MergeLimits
from metalloid._backends.commands import (
    Advance,
    Command,
    Dispatch,
    Grid,
    Loop,
    Merged,
    Region,
    Tiled,
    Wavefront,
    advances_of,
)
from metalloid._errors import CompileError
from metalloid._util import ceil_div

from .analysis.stages import Stage
from .choices import Choices
from .launches import Launch, Packer, Part
from .mirrors import Mirrors, Moved
from .obstacles import Obstacle, summary
from .runs import Item, Run, Turns
from .schedules.one_group import OneGroup
from .schedules.overlapped import Overlapped, overwritten
from .schedules.tiles import Tiles
from .schedules.wavefront import Waves
from .tasks import Task, body_of
from .wrappers import Wrapper

Lowered: TypeAlias = Command | Moved

_MAX_KERNELS = 32  # each costs a compilation
_TICKET_BYTES = 64


class Lowering:
    def __init__(
        self,
        merging: MergeLimits,
        choices: Choices,
        mirrors: Mirrors,
        allocate: Callable[[int], Memory] | None,
    ) -> None:
        self._merging, self._mirrors, self._packer = merging, mirrors, Packer(merging, choices)
        self._tickets = cache(partial(allocate, _TICKET_BYTES)) if allocate else None
        self._built: dict[Hashable, list[Command]] = {}
        self._kernels: set[Hashable] = set()
        self._refusals: dict[Hashable, str] = {}
        self.obstacles: Counter[Obstacle] = Counter()

    def packed(self, items: Sequence[Item]) -> list[Item | Launch]:
        """Each is at least one launch."""
        if self._merging.form != "ir" or len(items) < 2:
            return list(items)
        packed: list[Item | Launch] = []
        for is_launch, group in groupby(map(self._as_launch, items), lambda each: isinstance(each, Launch)):
            adjacent = list(group)
            packed += (
                self._packer.pack(each for each in adjacent if isinstance(each, Launch))
                if is_launch
                else adjacent
            )
        return packed

    def _as_launch(self, item: Item) -> Item | Launch:
        if isinstance(item, Task) and isinstance(item.found, Stage):
            return self._packer.alone(item)
        if isinstance(item, Run) and item.count == 1 and isinstance(item.schedule, Tiles | OneGroup):
            return item if _counts_of(item.tasks) else Launch(item.tasks, (Part(item.tasks, item.schedule),))
        return item

    def commands(self, items: Sequence[Item]) -> Iterator[Lowered]:
        for item in self.packed(items):
            match item:
                case Task():
                    yield from item.steps
                case Turns(body, count):
                    yield Loop(
                        tuple(each for each in self.commands(body) if not isinstance(each, Moved)), count
                    )
                case Launch():
                    yield from self._launch(item)
                case Run():
                    yield from self.passes(item, item.count)

    def passes(self, run: Run, total: int) -> list[Lowered]:
        if isinstance(run.schedule, Overlapped):
            return self._overlapped(run, run.schedule, total)
        most = run.most_passes if total > 1 else 1
        if self._merging.form == "source":
            most = min(most, Wrapper(run.tasks).most_passes or most)
        if isinstance(run.schedule, Waves):
            most = ceil_div(total, ceil_div(total, most))
        (full, rest), commands = divmod(total, most), list[Lowered]()
        for passes, times in ((most, full), (rest, 1)):
            if passes and times:
                if isinstance(run.schedule, Waves):
                    launch = self._wavefront(run.tasks, run.schedule, passes)
                else:
                    launch = self._launch(
                        Launch(
                            run.tasks,
                            (Part(run.tasks, run.schedule, run.most_passes if total > 1 else 1),),
                            passes,
                        )
                    )
                commands += launch if times == 1 else [Loop(tuple(launch), times)]
        return commands

    def _launch(self, launch: Launch) -> list[Command]:
        if len(launch.tasks) == launch.passes == 1:
            return list(launch.tasks[0].steps)
        if launch not in self._built:
            self._built[launch] = self._build(launch)
        return self._built[launch]

    def _build(self, launch: Launch) -> list[Command]:
        body, schedule = body_of(launch.tasks), launch.parts[0].schedule
        if self._merging.form == "commands":
            assert isinstance(schedule, Tiles)
            return [Tiled(body, launch.passes, _how(launch), schedule.tile, schedule.barriers)]
        if self._merging.form == "source":
            merged = Merged(body, launch.passes, _how(launch))
            return self._generated(
                launch.tasks, merged, lambda: [Wrapper(launch.tasks).in_groups(launch.parts[0], merged)]
            )
        from .fusion.groups import fuse_groups

        launch = self._packer.unravelled(launch)
        merged = Merged(body, launch.passes, _how(launch))
        return self._generated(
            launch.tasks,
            merged,
            lambda: [fuse_groups(launch.parts, merged, self._merging, self._ticket_memory)],
        )

    def _ticket_memory(self) -> Memory:
        assert self._tickets
        return self._tickets()

    def _generated(
        self, tasks: Sequence[Task], merged: Merged, generate: Callable[[], list[Dispatch]]
    ) -> list[Command]:
        """The tasks run as they were recorded if their kernel cannot be had."""
        key = tuple(task.merged_dispatch.entry for task in tasks)
        if key not in self._refusals:
            try:
                dispatches = generate()
                if counts := _counts_of(tasks):
                    dispatches = [
                        replace(each, grid=Grid(each.grid.group, each.grid.group, counts))
                        for each in dispatches
                    ]
                if len(kernels := self._kernels | {each.entry.key for each in dispatches}) <= _MAX_KERNELS:
                    self._kernels = kernels
                    return [*dispatches, *_advances(merged)]
                self._refusals[key] = "would need one merged kernel more than a graph may compile"
            except CompileError as error:
                self._refusals[key] = f"starts a merged kernel that does not compile ({summary(error)})"
        first = min(tasks, key=lambda task: task.is_transfer)
        self.obstacles[first.stage.obstacle(self._refusals[key])] += 1
        steps = [step for task in tasks for step in task.steps]
        return list(steps) if merged.count == 1 else [Loop(tuple(steps), merged.count)]

    def _wavefront(self, tasks: Sequence[Task], waves: Waves, passes: int) -> list[Command]:
        how = f"as a wavefront over {waves.slabs} slabs, in place"
        if self._merging.form == "source":
            merged = Merged(body_of(tasks), passes, how)
            return self._generated(
                tasks,
                merged,
                lambda: Wrapper(tasks, along_x=True).in_bands(waves, merged, self._merging.units),
            )
        from .fusion.stencils import by_slabs

        sparse = {
            task.merged_dispatch: by_slabs(waves.stencil, task)
            for task in tasks
            if task.stage in waves.stencil.sparse
        }
        body = tuple(
            sparse.get(step, step) if isinstance(step, Dispatch) else step for step in body_of(tasks)
        )
        return [
            Wavefront(
                body,
                passes,
                how,
                waves.slabs,
                self._merging.units,
                waves.is_ring,
                waves.stride,
                waves.lag,
                waves.places,
            )
        ]

    def _overlapped(self, run: Run, schedule: Overlapped, total: int) -> list[Lowered]:
        from .fusion.stencils import TileWriter

        stencil, tile = (
            schedule.stencil,
            " × ".join(map(str, schedule.shape.tile[: schedule.stencil.dimensions])),
        )
        kept = overwritten(stencil, [task.stage for task in run.tasks]) if schedule.loops else {}
        moving = [each for each in stencil.shared if each not in kept]
        memories = tuple(dict.fromkeys(each.window.memory for each in moving))
        mirrors = {memory.address: self._mirrors.of(memory) for memory in memories}
        covered = sum(each.box.volume * each.element for each in moving if each.box)
        is_whole = covered == sum(each.nbytes for each in memories) and not any(
            each.address % 256 for each in memories
        )

        @cache
        def launch(tasks: tuple[Task, ...], passes: int, is_return: bool) -> list[Command]:
            writer = TileWriter(schedule, tasks, kept)
            core = " × ".join(map(str, writer.core[: stencil.dimensions]))
            how = f"in overlapping tiles of {tile} cells on the chip, each with a core of {core}"
            merged = Merged(body_of(tasks), passes, how if passes else "which only copies mirrors back")
            dispatch = writer.dispatch(merged, mirrors)
            return [self._mirrors.swapped(dispatch, memories) if is_return else dispatch, *_advances(merged)]

        if not schedule.loops:
            pieces = [run.tasks[at : at + schedule.piece] for at in range(0, len(run.tasks), schedule.piece)]
            commands: list[Lowered] = [
                each for number, tasks in enumerate(pieces) for each in launch(tasks, 1, bool(number % 2))
            ]
            return commands + (list(launch(pieces[-1], 0, True)) if len(pieces) % 2 and memories else [])
        if total <= schedule.shape.passes and is_whole:
            return [*launch(run.tasks, total, False), Moved(memories)]
        pairs = ceil_div(total, 2 * schedule.shape.passes)
        fewest, longer = divmod(total, 2 * pairs)
        commands = []
        for there, back, times in (
            (1, 1, longer // 2),
            (1, 0, longer % 2),
            (0, 0, pairs - ceil_div(longer, 2)),
        ):
            pair = (
                (launch(run.tasks, fewest + there, False) + launch(run.tasks, fewest + back, True))
                if times
                else []
            )
            commands += pair if times < 2 else [Loop(tuple(pair), times)]
        return commands


def _counts_of(tasks: Sequence[Task]) -> Region | None:
    return tasks[0].merged_dispatch.grid.counts


def _advances(merged: Merged) -> list[Advance]:
    return [
        Advance(key, amount * merged.count)
        for key, amount in advances_of(merged.body).items()
        if merged.count
    ]


def _how(launch: Launch) -> str:
    def describe(part: Part) -> str:
        if isinstance(part.schedule, OneGroup):
            return f"in one group of {part.schedule.tile} threads"
        order = "with barriers between stages" if part.schedule.barriers else "each keeping to its own data"
        order += ", with groups from an array" if _counts_of(part.tasks) else ""
        names = " and ".join(task.merged_dispatch.entry.signature.name for task in part.tail)
        return f"in tiles of {part.schedule.tile} threads, {order}" + (
            f", and {names} in the last to finish" if names else ""
        )

    ways = "; ".join(dict.fromkeys(map(describe, launch.parts)))
    return ways if len(launch.parts) == 1 else f"as {len(launch.parts)} parts side by side, {ways}"
