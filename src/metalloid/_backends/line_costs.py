"""Counts a kernel's instructions for each line of its source, for `inspect --lines` and a profile's page.

The kernel takes its usual pipeline with its lines kept, and the assembly's `.loc` directives then tell whose each
instruction is. A library function has no lines of its own, so it counts at the line that calls it.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import NamedTuple

from metalloid._msl.compiler import Entry
from metalloid._msl.frontend.locations import text_of
from metalloid._msl.ir.debuginfo import Position
from metalloid._msl.ir.module import Module
from metalloid._msl.passes.kept_lines import NOWHERE, ROUTINE, restore_lines
from metalloid._msl.toolchain import cache

_LOCATION = re.compile(r"\s*\.loc\s+\d+\s+(\d+)")
_INSTRUCTIONS = {"cuda": re.compile(r"\t[@a-z].*;$"), "cpu": re.compile(r"\t[a-z]")}
_LONGEST_GAP = 12  # lines without instructions that are still shown


class Row(NamedTuple):
    number: int  # 0 stands for lines that are left out
    instructions: int
    text: str


@dataclass(frozen=True)
class LineCosts:
    entry: Entry
    target: str  # what the instructions are, in words
    counts: Counter[Position]

    @property
    def total(self) -> int:
        return self.counts.total()

    def elsewhere(self) -> list[tuple[int, str]]:
        """The counts that belong to no one line, and what they are."""
        kinds = {
            ROUTINE: "in routines that these lines call in rare cases, as for part of a SIMD group",
            NOWHERE: "to find each thread and its arguments, or shared by several lines",
        }
        return [(self.counts[position], what) for position, what in kinds.items() if self.counts[position]]

    def files(self) -> Iterator[tuple[str, list[Row]]]:
        """The kernel's own comes first."""
        signature, sources = self.entry.signature, self.entry.compilation.sources
        marked = [Position(signature.file, signature.line), *sorted(self.counts.keys() - {NOWHERE, ROUTINE})]
        for file in dict.fromkeys(position.file for position in marked):
            source = next((each for each in sources if each.name == file), sources[0])
            text = text_of(file, source)
            lines = dict(enumerate([] if re.search(r"(?m)^#line", text) else text.split("\n"), 1))
            rows: list[Row] = []
            for number in sorted({position.line for position in marked if position.file == file}):
                first = rows[-1].number + 1 if rows else number
                if number - first > _LONGEST_GAP:
                    rows.append(Row(0, 0, "..."))
                    first = number
                rows += (
                    Row(each, self.counts[Position(file, each)], lines.get(each, "").expandtabs(4).rstrip())
                    for each in range(first, number + 1)
                )
            yield file, rows


def line_costs(entry: Entry, device: str) -> LineCosts:
    """`device` need not be present. The checker's code is the CPU's, and Apple's compiler shows none."""
    from metalloid._msl.toolchain.jit import this_processor

    kind = device.partition(":")[0]
    backend = "cuda" if kind in ("cuda", "metal") else "cpu"
    key = [entry.key, backend, repr(this_processor())]
    target, counts = cache.cached_json("lines", key, lambda: _count(entry, backend))
    target += ", since Apple's compiler does not show its own" if kind == "metal" else ""
    return LineCosts(entry, target, Counter({Position(file, line): count for file, line, count in counts}))


def _count(entry: Entry, backend: str) -> tuple[str, list[tuple[str, int, int]]]:
    numbers = {NOWHERE: 1}  # lines of one made-up file, so that no name of a file need be read back

    def numbered(before: Module, optimised: str) -> str:
        after = Module.parse(optimised)
        restore_lines(before, after, lambda own: Position("lines", numbers.setdefault(own, len(numbers) + 1)))
        return str(after)

    codegen = import_module(f"metalloid._backends.{backend}.codegen")
    target, listing = codegen.listing_with_lines(entry, numbered)
    positions = [NOWHERE, *numbers]
    counts: Counter[Position] = Counter()
    position = NOWHERE
    for line in listing.split("\n"):
        if location := _LOCATION.match(line):
            position = positions[int(location[1])]
        elif _INSTRUCTIONS[backend].match(line):
            counts[position] += 1
    return target, [(*position, count) for position, count in counts.items()]
