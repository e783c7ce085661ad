"""Names threads, memory and source lines in the checker's messages, in the terms of the user's kernel."""

from __future__ import annotations

import linecache
import os
from collections.abc import Hashable, Sequence

from metalloid._findings import Checking, Finding
from metalloid._msl.types import Pointer, Type

from .objects import Subject, member_at
from .records import Event
from .runner import Run

VERBS = ("reads", "writes", "atomically reads", "atomically updates")  # by Kind
_UNNAMED = {"local": "a local variable", "constant": "a constant", "threadgroup": "a threadgroup variable"}


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def extent(sides: Sequence[int], axes: int) -> str:
    return str(sides[0]) if axes == 1 else f"({', '.join(map(str, sides[:axes]))})"


def name_of(subject: Subject) -> str:
    return f"'{subject.root.name}'" if subject.root.name else _UNNAMED[subject.root.kind]


def length_of(subject: Subject) -> int:
    return int(
        (subject.record.size or subject.root.size * (subject.root.kind == "local")) // subject.record.element
    )


def _coordinates(number: int, sides: Sequence[int]) -> list[int]:
    return [number % sides[0], number // sides[0] % sides[1], number // (sides[0] * sides[1])]


class Wording:
    def __init__(self, run: Run, checking: Checking) -> None:
        self.run, self.checking, self.grid = run, checking, run.dispatch.grid
        self.axes = 3 if self.grid.threads[2] > 1 else 2 if self.grid.threads[1] > 1 else 1

    def report(
        self,
        kind: str,
        place: int,
        message: str,
        subject: Hashable = None,
        count: int = 1,
        *,
        is_harmless: bool = False,
    ) -> Finding:
        entry = self.run.dispatch.entry
        file, line = self.run.program.facts.tables.places[place]
        texts = [source.text.split("\n") for source in entry.compilation.sources if source.name == file]
        text = "".join(texts[0][line - 1 : line]) if texts else linecache.getline(file, line)
        if texts and any(each.startswith("#line") for each in texts[0]):
            text = ""
        return self.checking.report(
            kind, entry.signature.name, (file, line, text.strip()), message, subject, count, is_harmless
        )

    def line(self, place: int) -> str:
        file, line = self.run.program.facts.tables.places[place]
        return f"{os.path.basename(file)}:{line}"

    def swapped_fix(self) -> str:
        width, height, *depth = self.grid.threads
        return (
            f"x and y look swapped. The grid is {extent(self.grid.threads, self.axes)}, and a grid is "
            "(width, height) where a NumPy shape is (height, width): try "
            f"threads={extent([height, width, *depth], self.axes)}, or swap them in the index."
        )

    def position(self, group: int, index: int) -> list[int]:
        grid = self.grid
        corner = [at * side for at, side in zip(_coordinates(group, grid.groups), grid.group, strict=True)]
        sides = [
            min(side, total - at) for side, total, at in zip(grid.group, grid.threads, corner, strict=True)
        ]
        return [at + local for at, local in zip(corner, _coordinates(index, sides), strict=True)]

    def group(self, number: int) -> str:
        return f"group {extent(_coordinates(number, self.grid.groups), self.axes)}"

    def thread(self, group: int, index: int) -> str:
        return f"thread {extent(self.position(group, index), self.axes)}"

    def who(self, event: Event) -> str:
        return self.thread(event.group, event.thread).capitalize()

    def element_type(self, subject: Subject) -> Type | None:
        if subject.root.parameter < 0:
            return None
        type_ = self.run.dispatch.entry.signature.parameters[subject.root.parameter].type
        return type_.target if isinstance(type_, Pointer) else None

    def element(self, subject: Subject, offset: int) -> str:
        """Such as "element 3 of 'bodies' (bodies[3].mass)"."""
        index, within = divmod(offset, subject.record.element)
        if image := subject.image:
            axes = {"1d": 1, "2d": 2}.get(image.kind, 3)
            return f"texel {extent(_coordinates(index, image.size), axes)} of {name_of(subject)}"
        type_ = self.element_type(subject)
        path = member_at(type_, within)[0] if type_ else ""
        return f"element {index} of {name_of(subject)}" + (f" (its {path})" if path else "")
