"""Gives another size to the groups that the caller left open, of kernels that cannot tell."""

from collections.abc import Sequence
from dataclasses import replace

from metalloid._backends.block import general_variant
from metalloid._backends.commands import Command, Dispatch, mapped

from .analysis.footprint import Footprint, footprint_of

_ROW = 32  # threads of a group that lie side by side, where the grid has rows


def with_groups_of(threads: int, commands: Sequence[Command]) -> tuple[Command, ...]:
    """`threads` is a power of two."""

    def regrouped(command: Command) -> Command:
        if (
            not isinstance(command, Dispatch)
            or not command.grid.is_group_open
            or command.forbids == "optimize"
            or command.grid.thread_count < threads
        ):
            return command
        footprint, (width, height, depth) = (
            footprint_of(command.entry, general_variant(command)),
            command.grid.threads,
        )
        if (
            not isinstance(footprint, Footprint)
            or footprint.facts.knows_group
            or command.entry.signature.max_group_size
        ):
            return command
        across = min(max(_ROW, threads >> (height * depth - 1).bit_length()), 1 << (width - 1).bit_length())
        down = min(threads // across, 1 << (height - 1).bit_length())
        return replace(
            command,
            grid=replace(command.grid, group=(across, down, min(threads // across // down, depth, 64))),
        )

    return mapped(commands, regrouped)
