"""Finds where in a Python file the Metal source in a string was written, so that errors can point there.

A string does not know its origin. So its lines are matched with those of the string literals in the files that are
running, which also finds text that was indented anew, joined from pieces or filled in by a format.
"""

from __future__ import annotations

import inspect
import linecache
import os
import re
import sys
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import NamedTuple

_OURS = f"{Path(__file__).parents[1]}{os.sep}"
_MAX_FRAMES = 6
_MAX_PIECES = 32  # each takes a search of the whole text, and a generated one may have thousands
_LEAST_SHARE = 0.75  # of a literal that a text must hold, for it to have come from there
_LEAST_CHARACTERS = 6
# What differs between a line as it is written in Python and as it is in the string.
_SPELLING = re.compile(r"""\b[rRfFuU]{1,2}(?=["'])|\\t|[\s"'\\{}]""")
_FIELD = re.compile(r"(?<!\{)\{[^{};]*\}(?!\})|%(?:\(\w+\))?[\d.]*[sdfgr]|\$\w+")


class Place(NamedTuple):
    file: str
    line: int

    @property
    def directive(self) -> str:
        name = re.sub(r'["\\\x00-\x1f?]', lambda match: f"\\{ord(match[0]):03o}", self.file)
        return f'#line {self.line} "{name}"'


class _Line(NamedTuple):
    """Of a literal."""

    number: int
    key: str
    pattern: str | None  # if a format may fill it in


def callers() -> tuple[Place, ...]:
    """The user's lines that are running, innermost first."""
    places: list[Place] = []
    frame = inspect.currentframe()
    while frame and len(places) < _MAX_FRAMES:
        file = frame.f_code.co_filename
        if not file.startswith((_OURS, "<frozen ")):
            places.append(Place(file, frame.f_lineno or 1))
        frame = frame.f_back
    return tuple(places) or (Place("<unknown>", 1),)


def placed(text: str, title: str, running: Sequence[Place]) -> str:
    """The text with #line directives. A line that is not found counts as one of a file called `<title>`."""
    lines = re.split(r"\r\n|\r|\n", text)
    found = _find(text, lines, running)
    name = "" if all(found) else _remembered(title, lines)
    places = [place or Place(name, number) for number, place in enumerate(found, 1)]
    if all(place == (places[0].file, places[0].line + step) for step, place in enumerate(places)):
        return "\n".join([places[0].directive, *lines])
    # Each line gets its own, since a comment or an #if may hide any of them.
    continued = [False, *(line.rstrip().endswith("\\") for line in lines)]
    return "\n".join(
        line if is_continued else f"{place.directive}\n{line}"
        for line, place, is_continued in zip(lines, places, continued, strict=False)
    )


def _remembered(title: str, lines: Sequence[str]) -> str:
    """A name under which messages can look the lines up, as they do a notebook's cells."""
    ended = [f"{line}\n" for line in lines]
    for number in count(1):
        name = f"<{title}>" if number == 1 else f"<{title}, {number}>"
        entry = 0, None, ended, name
        if linecache.cache.setdefault(name, entry) == entry:
            break
    return name


def _find(text: str, lines: Sequence[str], running: Sequence[Place]) -> list[Place | None]:
    keys = [_SPELLING.sub("", line) for line in lines]
    found: list[Place | None] = [None] * len(lines)
    # The nearest first, which decides between equal literals.
    literals = [
        (os.path.abspath(file) if os.path.isfile(file) else file, literal)
        for file, line in _files(text, running)
        for literal in sorted(
            _literals("".join(linecache.getlines(file))), key=lambda each: _distance(each[0].number, line)
        )
    ]
    for _ in range(_MAX_PIECES):
        wanted = {index: key for index, key in enumerate(keys) if key and not found[index]}
        matches = [
            (*match, file, literal) for file, literal in literals if (match := _match(wanted, literal))
        ]
        if not matches:
            break
        _score, numbers, file, _literal = max(matches, key=lambda match: match[0])
        for index, number in numbers.items():
            found[index] = Place(file, number)
        literals = [(file, literal) for _, _, file, literal in matches]  # a piece may be used again
    return _with_blank_lines(found, keys)


def _files(text: str, running: Sequence[Place]) -> Iterator[Place]:
    """Those that are running, then those of the modules that keep the text in a variable."""
    innermost: dict[str, Place] = {}
    for place in running:
        innermost.setdefault(place.file, place)
    yield from innermost.values()
    for module in list(sys.modules.values()):
        variables = dict(vars(module)) if type(module) is type(sys) else {}
        if isinstance(file := variables.get("__file__"), str) and id(text) in map(id, variables.values()):
            yield Place(file, 1)


def _distance(start: int, call: int) -> tuple[bool, int]:
    """A literal is an argument of the call, or is written before it."""
    return start > call + 8, abs(call - start)


@lru_cache(maxsize=16)
def _literals(program: str) -> list[list[_Line]]:
    """The lines of each string literal, without the blank ones."""
    import ast
    import warnings

    try:
        with warnings.catch_warnings(action="ignore"):  # Python has given them once already
            pending: list[ast.AST] = [ast.parse(program)]
    except (SyntaxError, ValueError):
        return []
    rows, literals = program.encode("utf-8", "replace").split(b"\n"), []
    while pending:
        node = pending.pop()
        if isinstance(node, ast.JoinedStr) or (
            isinstance(node, ast.Constant) and isinstance(node.value, str)
        ):
            written = rows[node.lineno - 1 : node.end_lineno]
            written[-1] = written[-1][: node.end_col_offset]
            written[0] = written[0][node.col_offset :]
            literals.append(list(_lines_of(written, node.lineno)))
        else:
            pending += ast.iter_child_nodes(node)
    return [each for each in literals if sum(len(line.key) for line in each) >= _LEAST_CHARACTERS]


def _lines_of(written: Sequence[bytes], first: int) -> Iterator[_Line]:
    for number, row in enumerate(written, first):
        for line in row.decode("utf-8", "replace").split("\\n"):
            fixed = [_SPELLING.sub("", part) for part in _FIELD.split(line)]
            is_format = len(fixed) > 1 and sum(map(len, fixed)) >= _LEAST_CHARACTERS
            if key := _SPELLING.sub("", line):
                yield _Line(number, key, ".*".join(map(re.escape, fixed)) if is_format else None)


def _match(wanted: dict[int, str], literal: Sequence[_Line]) -> tuple[float, dict[int, int]] | None:
    """How many characters the literal accounts for, and its line for each of the text's that it gave."""
    from difflib import SequenceMatcher

    indices, keys = list(wanted), list(wanted.values())
    present = set(keys)
    filled = [
        next((key for key in keys if re.fullmatch(line.pattern, key)), line.key)
        if line.pattern and line.key not in present
        else line.key
        for line in literal
    ]
    if present.isdisjoint(filled):
        return None
    numbers, matched, used = {}, 0.0, 0.0
    for tag, start, stop, first, last in SequenceMatcher(None, filled, keys, False).get_opcodes():
        # Between lines that are found, the rest were changed or stand for a field that has several lines.
        is_enclosed = start > 0 and stop < len(literal)
        if tag == "equal" or (tag == "replace" and (is_enclosed or stop - start == last - first)):
            for step, index in enumerate(range(first, last)):
                line = literal[min(start + step, stop - 1)]
                likeness = 1 if tag == "equal" else SequenceMatcher(None, line.key, keys[index]).ratio()
                numbers[indices[index]] = line.number
                matched += likeness * len(keys[index])
                used += likeness * len(line.key) if start + step < stop else 0
    return (matched, numbers) if used >= _LEAST_SHARE * sum(len(line.key) for line in literal) else None


def _with_blank_lines(found: list[Place | None], keys: Sequence[str]) -> list[Place | None]:
    """A line with nothing to match, such as a lone brace, follows the one before it. The first precede the next."""
    for index in range(1, len(found)):
        if not keys[index] and (before := found[index - 1]):
            found[index] = Place(before.file, before.line + 1)
    for index in reversed(range(len(found) - 1)):
        if not keys[index] and not found[index] and (after := found[index + 1]):
            found[index] = Place(after.file, max(after.line - 1, 1))
    return found
