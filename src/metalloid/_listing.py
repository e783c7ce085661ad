"""Commands in words, for `graph.explain()`."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from ._arguments.wording import counted, quoted
from ._backends.commands import (
    PASSES,
    Advance,
    Command,
    Copy,
    Dispatch,
    Draw,
    Fill,
    Loop,
    Merged,
    Size,
    Stop,
    Tiled,
    Wavefront,
    When,
    launches_in,
    unknown,
)
from ._live import LoopCounter


def count_launches(commands: Sequence[Command]) -> int:
    return sum(times for launch, times in launches_in(commands) if not isinstance(launch, Fill | Copy))


def listing(commands: Sequence[Command], indent: str) -> Iterator[str]:
    for title, group in groupby(filter(_is_shown, commands), _title):
        run = list(group)
        if not title:
            for block in run:
                assert isinstance(block, Loop | When)
                yield (
                    f"{indent}repeat {block.count}:"
                    if isinstance(block, Loop)
                    else f"{indent}when a flag is set:"
                )
                yield from listing(block.body, indent + "  ")
            continue
        grids = {command.grid for command in run if isinstance(command, Dispatch) and not command.merged}
        if len(grids) == 1:
            (grid,) = grids
            extent = "groups from an array" if grid.counts else f"threads={_sides(grid.threads)}"
            title += f", {extent}, group_size={_sides(grid.group)}"
        elif grids:
            title += f", on {len(grids)} different grids"
        yield f"{indent}{title}" if len(run) == 1 else f"{indent}{len(run)} × {title}"


def _is_shown(command: Command) -> bool:
    if isinstance(command, Advance):
        return command.counter != PASSES and not isinstance(command.counter, LoopCounter)
    return not isinstance(command, Stop)


def _title(command: Command) -> str:
    """Empty for a block."""
    match command:
        case (Tiled() | Wavefront() as merged) | Dispatch(merged=Merged() as merged):
            return f"{merged.title}, {merged.how}" if merged.count else f"a launch {merged.how}"
        case Dispatch(privatized=()):
            return command.entry.signature.name
        case Dispatch():
            names = [command.entry.signature.parameters[each.parameter].name for each in command.privatized]
            return f"{command.entry.signature.name}, with its atomic adds to {quoted(names)} spread over private copies"
        case Draw(pipeline):
            names = [stage.function.name for stage in (pipeline.vertex, pipeline.fragment)]
            return f"draw {command.vertices} vertices with {' and '.join(names)}"
        case Fill():
            return f"fill {counted(command.target.nbytes, 'byte')}"
        case Copy():
            return f"copy {counted(command.target.nbytes, 'byte')}"
        case Advance():
            return f"advance a counter by {command.amount}"
        case Loop() | When():
            return ""
        case _:
            unknown(command)


def _sides(size: Size) -> str:
    x, y, z = size
    return str(size if z > 1 else (x, y) if y > 1 else x)
