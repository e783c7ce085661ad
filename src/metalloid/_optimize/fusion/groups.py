"""The fused kernel for parts that run side by side, each in tiles of threads or in one group of its own.

A part in tiles may have a *tail*: a few tiny tasks, which the last of its groups to finish runs. Each group takes a
ticket to learn whether it is that one, so none ever waits for another.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from math import prod

from metalloid._backends.base import Memory, MergeLimits
from metalloid._backends.commands import Dispatch, Merged
from metalloid._optimize.launches import Part
from metalloid._optimize.schedules import one_group
from metalloid._optimize.schedules.one_group import CHIP_ALIGNMENT, OneGroup
from metalloid._optimize.schedules.tiles import Tiles
from metalloid._optimize.tasks import Task
from metalloid._util import align_up, ceil_div

from .code import Int, Value
from .kernel import Call, Kernel, calls_of
from .members import stamp

_CONTROL_BYTES = CHIP_ALIGNMENT  # two flags for barriers, and whether this group has the last ticket
_MAX_UNROLLED_ROUNDS = 2


def fuse_groups(
    parts: Sequence[Part], merged: Merged, merging: MergeLimits, tickets: Callable[[], Memory]
) -> Dispatch:
    """`tickets` gives a word for each part, which is 0 between launches."""
    writer = _Writer(parts, merged.count, merging)
    kernel, first = writer.kernel, 0
    for number, part in enumerate(parts):
        group = kernel.group - kernel.word(first)
        with kernel.code.when(1 if len(parts) == 1 else kernel.code.below(group, kernel.word(part.groups))):
            writer.write(
                part, group, kernel.code.at(kernel.buffer(tickets()), number, 4) if part.tail else None
            )
        first += part.groups
    return kernel.dispatch(merged, first, writer.block, writer.chip_bytes)


class _Writer:
    def __init__(self, parts: Sequence[Part], passes: int, merging: MergeLimits) -> None:
        self.kernel = kernel = Kernel()
        self._code, self._passes = kernel.code, passes
        self.block = max(part.block for part in parts)
        tasks = [task for part in parts for task in (*part.tasks, *part.tail)]
        own_bytes = align_up(one_group.threadgroup_bytes(tasks), CHIP_ALIGNMENT)
        self._control, self._free = own_bytes, own_bytes + _CONTROL_BYTES
        self._room = min(merging.chip_bytes, one_group.MAX_ON_CHIP) - own_bytes
        self.chip_bytes = own_bytes
        if any(part.tail for part in parts) or any(map(self._stamps, tasks)):
            self.chip_bytes = self._free
        if any(map(self._stamps, tasks)):
            kernel.rounds, kernel.flags = self._code.slot("i32"), self._code.at(kernel.chip, self._control)
            self._code.do(f"store i32 1, ptr {kernel.rounds}")
            with self._code.when(self._code.is_zero(kernel.local)):
                self._code.do(f"store i64 0, ptr {kernel.flags}")
            self._code.barrier()

    def _is_full(self, task: Task) -> bool:
        """Whether each of its groups takes every thread of one of ours."""
        return (
            prod(task.merged_dispatch.grid.group) == self.block and task.stage.numbers == task.stage.threads
        )

    def _stamps(self, task: Task) -> bool:
        facts = task.stage.footprint.facts
        return facts.has_barriers and not (facts.has_even_barriers and self._is_full(task))

    def write(self, part: Part, group: Int, ticket: Value | None) -> None:
        calls, code, kernel = calls_of([*part.tasks, *part.tail]), self._code, self.kernel
        passes = kernel.loose_word(self._passes, "passes") if part.loops else 1
        if isinstance(part.schedule, OneGroup):
            return self._in_one_group(calls, passes, part.most_passes if part.loops else 1)
        assert isinstance(part.schedule, Tiles)
        with code.loop(passes, unrolled=True) as turn:
            own = calls[: len(part.tasks)]
            for index, (call, repeats) in enumerate(
                runs := [(call, len(list(same))) for call, same in groupby(own)]
            ):
                is_last = index == len(runs) - 1 and repeats == 1 and not part.loops
                with code.loop(repeats, unrolled=True):
                    self._in_tile(call, turn, group, part.schedule.tile)
                    self._close(call.task, is_needed=bool(ticket) or (part.schedule.barriers and not is_last))
        if ticket:
            with code.when(self._is_last(ticket, part.groups)):
                self._in_one_group(calls[len(part.tasks) :], 1, 1)

    def _in_tile(self, call: Call, turn: Int, group: Int, tile: int) -> None:
        code, kernel, stage = self._code, self.kernel, call.task.stage
        if stage.footprint.facts.needs_group:
            with code.when(code.below(group, kernel.word(stage.numbers // tile))):
                return self._in_group(call, turn, group, kernel.local)
        number = group * kernel.word(tile) + kernel.local
        is_own = code.below(kernel.local, kernel.word(tile)) if tile < self.block else 1
        with code.when(code.all(is_own, code.below(number, kernel.word(stage.numbers)))):
            self._by_number(call, turn, number)

    def _by_number(
        self, call: Call, turn: Int, number: Int, moved: Mapping[int, Value] | None = None
    ) -> None:
        kernel, grid = self.kernel, call.task.merged_dispatch.grid
        if call.task.stage.by_group:
            volume = kernel.word(prod(grid.group))
            return self._in_group(call, turn, number // volume, number % volume, moved)
        kernel.call(call.task, kernel.arguments(call, turn, moved), kernel.places(call.task).along_x(number))

    def _in_group(
        self, call: Call, turn: Int, number: Int, index: Int, moved: Mapping[int, Value] | None = None
    ) -> None:
        kernel, task = self.kernel, call.task
        place, count = kernel.places(task).in_group(number, index)
        with self._code.when(1 if self._is_full(task) else self._code.below(index, count)):
            kernel.call(task, kernel.arguments(call, turn, moved), place, stamps_barriers=self._stamps(task))

    def _close(self, task: Task, *, is_needed: bool) -> None:
        """Waits until every thread has left the task."""
        code = self._code
        if not is_needed:  # threads that have ended hold up no barrier
            return
        if not self._stamps(task):
            return code.barrier()
        with code.until_clear() as goes_on:
            number, flag = stamp(code, self.kernel.rounds, self.kernel.flags)
            code.barrier()
            found = code.emit(f'load atomic i32, ptr {flag} syncscope("block") monotonic, align 4')
            goes_on.append(code.is_zero(found - number))

    def _is_last(self, ticket: Value, groups: int) -> Int:
        code, flag = self._code, self._code.at(self.kernel.chip, self._control + 8)
        with code.when(code.is_zero(self.kernel.local)):
            taken = code.emit(f'atomicrmw add ptr {ticket}, i32 1 syncscope("device") acq_rel, align 4')
            left = self.kernel.word(groups - 1) - taken
            code.do(f"store i32 {left}, ptr {flag}")
            with code.when(code.is_zero(left)):
                code.do(f'store atomic i32 0, ptr {ticket} syncscope("device") monotonic, align 4')
        code.barrier()
        return code.is_zero(code.emit(f"load i32, ptr {flag}"))

    def _in_one_group(self, calls: Sequence[Call], passes: Int, most_passes: int) -> None:
        code, kernel, tasks = self._code, self.kernel, [call.task for call in calls]
        windows, moved, offset = one_group.on_chip(tasks, most_passes, self._room), {}, self._free
        for memory in (window.memory for window in windows):
            moved[memory.address], offset = (
                code.at(kernel.chip, offset),
                offset + align_up(memory.nbytes, CHIP_ALIGNMENT),
            )
        if windows:
            self.chip_bytes = max(self.chip_bytes, offset)
            self._copy(
                [
                    (moved[each.memory.address], kernel.buffer(each.memory), each.memory.nbytes)
                    for each in windows
                ]
            )
            code.barrier()
        with code.loop(passes) as turn:
            for index, call in enumerate(calls):
                stage = call.task.stage
                is_needed = bool(windows) or passes != 1 or index < len(calls) - 1
                if stage.footprint.facts.needs_group:
                    groups = prod(stage.dispatch.grid.groups)
                    with code.loop(groups) as group:
                        self._in_group(call, turn, group, kernel.local, moved)
                        self._close(call.task, is_needed=is_needed or groups > 1)
                    continue
                rounds = ceil_div(stage.numbers, self.block)
                with code.loop(rounds, unrolled=rounds <= _MAX_UNROLLED_ROUNDS) as round_:
                    number = round_ * self.block + kernel.local
                    with code.when(code.below(number, stage.numbers)):
                        self._by_number(call, turn, number, moved)
                self._close(call.task, is_needed=is_needed)
        written = [each.memory for each in windows if any(each in task.stage.writes for task in tasks)]
        self._copy([(kernel.buffer(each), moved[each.address], each.nbytes) for each in written])

    def _copy(self, copies: Sequence[tuple[Value, Value, int]]) -> None:
        """Each is a target, a source and their bytes. All the loads come first, so that they are in flight together."""
        code, local, loaded = self._code, self.kernel.local, []
        for target, source, nbytes in copies:
            for first in range(0, nbytes // 4, self.block):
                index = code.extreme("umin", local + first, nbytes // 4 - 1)
                loaded.append(
                    (target, first, nbytes // 4, code.emit(f"load i32, ptr {code.at(source, index, 4)}"))
                )
        for target, first, words, value in loaded:
            with code.when(1 if first + self.block <= words else code.below(local, words - first)):
                code.do(f"store i32 {value}, ptr {code.at(target, local + first, 4)}")
