"""Plans the graph as the Metal back end does, and cuts each plan into the straight lines that the app encodes.

The app cannot plan, so it gets a few schedules: for one pass, for many passes if they merge, and with nothing merged,
for a GPU that cannot run a merged kernel.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeAlias

from metalloid._backends import chunks
from metalloid._backends.commands import (
    VALUE_ALIGNMENT,
    Advance,
    Command,
    Dispatch,
    Loop,
    Operation,
    Patch,
    Region,
    Value,
    When,
    walk,
)
from metalloid._backends.metal.device import MERGING
from metalloid._backends.metal.indirect import Indirect, Unfit
from metalloid._backends.metal.steps import Launch, Step
from metalloid._optimize.obstacles import survived
from metalloid._optimize.plan import Plan
from metalloid._util import align_up

from .paper import Paper, PaperBuffer
from .resources import check_expressible

if TYPE_CHECKING:
    from metalloid._msl.compiler import Entry

_PASSES_AT_ONCE = (16, 256)
_MAX_LIVE_BYTES = 1 << 16  # of the rows of one line, unless one row has more


@dataclass(eq=False)
class Line:
    """Steps with no loop among them."""

    steps: list[Step] = field(default_factory=list)
    titles: dict[Step, str] = field(default_factory=dict)  # of the merged ones
    advances: dict[Hashable, int] = field(default_factory=lambda: defaultdict(int))
    # Values with a Variable or a Counter in them lie in a buffer, which has a row for each pass if they change.
    live: PaperBuffer | None = None
    row: bytearray = field(default_factory=bytearray)
    patches: list[Patch] = field(default_factory=list)  # of the row
    # Of its indirect command buffer.
    obstacle: str = ""
    passes: int = 1
    command_type: str = ""
    barriers: list[tuple[bool, bool]] = field(default_factory=list)  # in the first pass, and in later ones
    range_ends: list[int] = field(default_factory=list)

    @property
    def row_step(self) -> int:
        return len(self.row) if any(self.advances.get(patch.key) for patch in self.patches) else 0


Parts: TypeAlias = "list[tuple[Line | Parts, int]]"  # each with how often it runs


@dataclass
class Schedule:
    passes: int  # of the graph, that it stands for
    parts: Parts


@dataclass
class Schedules:
    planned: list[Schedule]  # the longest first, and the last is of one pass
    unmerged: Schedule | None
    setup: Line
    copying: Entry | None = None  # the kernel that writes the rows, if there are any

    @property
    def lines(self) -> list[Line]:
        """The user's own kernels come first."""
        return [line for each in (self.unmerged, *self.planned) if each for line in lines_in(each.parts)]

    @property
    def entries(self) -> list[Entry]:
        launches = (step for line in self.lines for step in line.steps if isinstance(step, Launch))
        return list(dict.fromkeys([*map(entry_of, launches), *filter(None, [self.copying])]))


def entry_of(launch: Launch) -> Entry:
    program: Any = launch.program
    entry: Entry = program.entry
    return entry


def lines_in(parts: Parts) -> Iterator[Line]:
    for part, _ in parts:
        yield from [part] if isinstance(part, Line) else lines_in(part)


def plan_schedules(
    paper: Paper, commands: Sequence[Command], setup: Sequence[Operation], *, optimize: bool
) -> Schedules:
    plans = {1: _planned(commands) if optimize else commands}
    for passes in _PASSES_AT_ONCE if optimize else ():
        plan, fewer = _planned([Loop(tuple(commands), passes)]), max(plans)
        if _launches(plan) * fewer >= _launches(plans[fewer]) * passes:
            break
        plans[passes] = plan
    is_merged = any(
        isinstance(each, Dispatch) and each.entry.appendix
        for plan in plans.values()
        for each, _ in walk(plan)
    )
    schedules = Schedules(
        [
            Schedule(
                passes, _parts(paper, plans[passes], None if passes == max(plans) else _PASSES_AT_ONCE[0])
            )
            for passes in reversed(plans)
        ],
        Schedule(1, _parts(paper, commands, None)) if is_merged else None,
        _line(paper, setup, 1),
    )
    if any(line.live for line in schedules.lines):
        (copy,) = paper.preparer.transfer(paper.allocator.region(16), Value(bytes(16)))
        assert isinstance(copy, Launch)
        schedules.copying = entry_of(copy)
    return schedules


def _planned(commands: Sequence[Command]) -> Sequence[Command]:
    try:
        planned = Plan(commands, MERGING, None).commands
    except Exception as error:  # as for graph.run, a fault in planning costs only speed
        survived(error)
        return commands
    check_expressible(planned)
    return planned


def _launches(commands: Sequence[Command]) -> int:
    return sum(times for command, times in walk(commands) if not isinstance(command, Advance))


def _parts(paper: Paper, commands: Sequence[Command], most_times: int | None) -> Parts:
    def convert(part: chunks.StraightLine | chunks.Schedule, times: int | None) -> Line | Parts:
        if isinstance(part, chunks.StraightLine):
            return _line(paper, part.body, times)
        return [(convert(inner, count), count) for inner, count in part.parts]

    root = convert(chunks.schedule_of(commands), most_times)
    return [(root, 1)] if isinstance(root, Line) else root


def _line(paper: Paper, body: Sequence[chunks.Flat], most_times: int | None) -> Line:
    line = Line()
    live = paper.allocator.buffer(0)  # whose size is not yet known
    starts: dict[tuple[Value, tuple[int, ...]], int] = {}

    def bound(value: Value) -> Region:
        aheads = tuple(line.advances.get(patch.key, 0) for patch in value.patches)
        if (value, aheads) not in starts:
            start = starts[value, aheads] = len(line.row)
            line.row += value.data.ljust(align_up(len(value.data), VALUE_ALIGNMENT), b"\0")
            for patch, ahead in zip(value.patches, aheads, strict=True):
                offset = start + patch.offset
                line.row[offset : offset + patch.size] = bytes(patch.size)
                line.patches.append(replace(patch, offset=offset, ahead=patch.ahead + ahead))
        return Region(live, starts[value, aheads], len(value.data))

    prepared: dict[Operation, list[Step]] = {}
    for command in body:
        if isinstance(command, Advance):
            line.advances[command.counter] += command.amount
            continue
        assert not isinstance(command, When)
        if isinstance(command, Dispatch):
            bindings = (
                bound(each) if isinstance(each, Value) and each.patches else each for each in command.bindings
            )
            command = replace(command, bindings=tuple(bindings))
        if command not in prepared:
            prepared[command] = list(paper.preparer.steps(command))
            if isinstance(command, Dispatch) and command.merged:
                line.titles[prepared[command][-1]] = command.merged.title
        line.steps += prepared[command]

    if line.steps:
        passes = max(1, chunks.MAX_UNROLLED // len(line.steps))
        if line.row_step:
            passes = min(passes, max(1, _MAX_LIVE_BYTES // line.row_step))
        line.passes = min(passes, most_times or passes)
        _watch_indirect_commands(paper, line)
    if line.row:
        line.live, live.nbytes = live, line.row_step * (line.passes - 1) + len(line.row)
        paper.things[live.resource].label = "live"
    return line


def _watch_indirect_commands(paper: Paper, line: Line) -> None:
    """Has the back end make the indirect command buffer, and keeps what it decided."""
    try:
        with paper.noting() as made:
            indirect = Indirect(paper.gpu, paper.allocator, line.steps * line.passes)
    except Unfit as obstacle:
        line.obstacle = str(obstacle)
        return
    barriers: list[bool] = []
    pipelines = []
    for _, selector, arguments in made:
        if selector == "setCommandTypes_":
            line.command_type = arguments[0].text
        elif selector == "indirectComputeCommandAtIndex_":
            barriers.append(False)
        elif selector == "setBarrier":
            barriers[-1] = True
        elif selector == "setComputePipelineState_":
            pipelines.append(arguments[0])
    in_order = [entry_of(step) for step in line.steps if isinstance(step, Launch)] * line.passes
    assert pipelines == in_order, "the back end's indirect commands are no longer the steps in their order"
    count = len(line.steps)
    line.barriers = [(barriers[index], any(barriers[count + index :: count])) for index in range(count)]
    executions = (each for each in paper.encoded(indirect) if each.selector.startswith("executeCommands"))
    line.range_ends = [sum(each.arguments[1]) for each in executions]
