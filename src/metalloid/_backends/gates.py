"""How a GPU decides for itself. Every launch is submitted, and one whose *gate* is closed does nothing.

A gate is a word of the device's memory, open for a launch while it is above the launch's *turn*. Tiny kernels set it
from the user's flag, so the flag may change meanwhile. They are added before planning, and ride with their neighbours.

- A condition's gate is 1 or 0, and the turn is 0. Inside another gate it is closed again afterwards, since its opening
  may be skipped the next time.
- A loop's gate counts the passes of a chunk that may run, and the turn is the pass's number. Each pass lets one more
  through unless the flag is set, which cannot disturb the threads that are still testing the gate.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from metalloid._msl.compiler import Compilation, Entry
from metalloid._msl.ir.debuginfo import Position
from metalloid._msl.source import Options, Source

from .commands import Command, Dispatch, Fill, Grid, Loop, Region, Size, Stop, Value, When

FILE = "<gates>"
MOST_BEHIND_WHEN = 48  # operations. More take longer to skip than the host takes to look at the flag
MOST_BEHIND_STOP = 512
_GATE_BYTES, _WORD = 12, struct.Struct("<i")


class Gate(NamedTuple):
    """As one launch sees it."""

    word: Region
    turn: int
    only_opens: bool = False  # during its chunk, as a loop's does


def with_gates(commands: Sequence[Command], allocate: Callable[[int], Region]) -> tuple[Command, ...]:
    """Each When and Stop is given a gate, and the kernels that keep it."""

    def keep(part: Sequence[Command], *, is_inside: bool) -> Iterator[Command]:
        for command in part:
            if isinstance(command, Loop):
                yield replace(command, body=tuple(keep(command.body, is_inside=is_inside)))
            elif isinstance(command, When):
                gate = allocate(_WORD.size)
                yield _on_flag("open", gate, command.flag)
                yield When(gate, tuple(keep(command.body, is_inside=True)))
                yield from [Fill(gate, bytes(_WORD.size), Position(FILE, 0))] * is_inside
            else:
                yield command

    if not (commands and isinstance(stop := commands[0], Stop)):
        return tuple(keep(commands, is_inside=False))
    gate = allocate(_GATE_BYTES)
    return Stop(stop.flag, gate), *keep(commands[1:], is_inside=True), _on_flag("extend", gate, stop.flag)


def starting(stop: Stop) -> Dispatch:
    """Opens a loop's gate for its first pass."""
    assert stop.gate
    return _on_flag("start", stop.gate, stop.flag)


def reporting(gate: Region, mailbox: Region, passes: int) -> Dispatch:
    """Ends a chunk. Until the loop has stopped, it writes twice the passes made so far, and then one more."""
    return Dispatch(_entry("report", "report"), _threads(1), (gate, mailbox, Value(_WORD.pack(passes))))


def choosing_range(chosen: Region, start: int, length: int, gate: Gate) -> Dispatch:
    """Writes the range of commands, or an empty one if the gate is closed."""
    bindings = chosen, gate.word, Value(struct.pack("<2Ii", start, length, gate.turn))
    return Dispatch(_entry("choose_range", "test of a gate"), _threads(1), bindings)


def choosing_groups(
    chosen: Region, counts: Region, group: Size, gate: Gate, refusals: Region, number: int
) -> Dispatch:
    """Writes all three counts, or zeros if the gate is closed. See `Refusals` for counts that are too large."""
    choice = Value(struct.pack("<5Ii", *group, counts.nbytes // _WORD.size, number, gate.turn))
    return Dispatch(
        _entry("choose_groups", "count of groups"), _threads(1), (chosen, counts, gate.word, refusals, choice)
    )


def _on_flag(verb: str, gate: Region, flag: Region) -> Dispatch:
    return Dispatch(_entry(f"{verb}{flag.nbytes}", "test of a flag"), _threads(1), (gate, flag))


def _threads(count: int) -> Grid:
    return Grid((count, 1, 1), (min(count, 256), 1, 1))


@cache
def _kernels() -> Compilation:
    return Compilation([Source(FILE, Path(__file__).with_suffix(".metal").read_text())], Options())


@cache
def _entry(name: str, title: str) -> Entry:
    entry = _kernels().entry(name).specialised(())
    entry.signature = replace(entry.signature, name=title)
    return entry
