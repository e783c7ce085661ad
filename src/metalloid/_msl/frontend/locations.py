"""Maps a token of preprocessed text back to the line and column that the user wrote, for error messages."""

import linecache
import os
import re
from bisect import bisect_left
from difflib import SequenceMatcher
from pathlib import Path
from typing import NamedTuple

from metalloid._msl.source import Source

from . import encoding, includes
from .tokens import Tokens, is_word

_MARKER = re.compile(r'^# (\d+) "(.*)"((?: \d)*)$', re.MULTILINE)
_ESCAPE = re.compile(rb"\\([0-7]{3}|.)")
_MAX_TOKENS_COMPARED = 2000
_WIDEST_EXCERPT = 200


class Location(NamedTuple):
    file: str
    line: int
    column: int  # from 1, in characters; 0 if unknown
    width: int = 1


def is_ours(file: str) -> bool:
    return Path(file).is_relative_to(includes.PUBLIC_DIR.parent)


def text_of(file: str, source: Source) -> str:
    """Empty if the file cannot be read, as when a #line directive made up its name."""
    if file == source.name:
        return encoding.normalise(source.text)
    path = includes.match_case(file) if os.path.isabs(file) else None
    if not path or not os.path.isfile(path):
        # A notebook's cell is in no file.
        return "".join(linecache.getlines(file)) if file in linecache.cache else ""
    try:
        return encoding.decode(Path(path).read_bytes())
    except OSError:
        return ""


def excerpt(location: Location, source: Source) -> list[str]:
    """The user's line, and a caret under it."""
    lines = text_of(location.file, source).split("\n")
    if not 0 < location.line <= len(lines) or not lines[location.line - 1].strip():
        return []
    skipped = max(0, location.column - _WIDEST_EXCERPT + 40)
    line = lines[location.line - 1][skipped : skipped + _WIDEST_EXCERPT].rstrip()
    if not location.column:
        return [line]
    indent = re.sub(r"[^\t]", " ", line[: location.column - 1 - skipped])
    return [line, indent + "^".ljust(min(location.width, len(line) - len(indent)), "~")]


class Locator:
    def __init__(self, tokens: Tokens, source: Source) -> None:
        self._tokens = tokens
        self._source = source
        self._markers = list(_MARKER.finditer(tokens.text))

    def is_users(self, index: int) -> bool:
        return not is_ours(self.line_of(index)[0])

    def line_of(self, index: int) -> tuple[str, int]:
        """The token's file and line, which are quicker to find than its column."""
        return self._line_of(self._tokens.offsets[index])

    def on_line(self, file: str, line: int) -> list[int]:
        """The tokens that came from a line."""
        text, offsets = self._tokens.text, self._tokens.offsets
        found: list[int] = []
        for marker, after in zip(self._markers, [*self._markers[1:], None], strict=True):
            lines = text[marker.end() + 1 : after.start() if after else None].split("\n")
            if _unescape(marker[2]) == file and 0 <= (skipped := line - int(marker[1])) < len(lines):
                start = marker.end() + 1 + sum(map(len, lines[:skipped])) + skipped
                found += range(bisect_left(offsets, start), bisect_left(offsets, start + len(lines[skipped])))
        return found

    def locate(self, index: int) -> Location:
        """Where a token was written. For one in our public headers, that is the line that included it."""
        tokens = self._tokens
        index = max(min(index, tokens.last - 1), 0)
        offset = tokens.offsets[index]
        file, line = self._line_of(offset)
        if is_ours(file):
            for marker in self._markers:
                if marker.start() > offset and not is_ours(name := _unescape(marker[2])):
                    return Location(name, int(marker[1]) - 1, 0)
        first = bisect_left(tokens.offsets, tokens.text.rfind("\n", 0, offset) + 1)
        line_end = tokens.text.find("\n", offset)
        stop = min(bisect_left(tokens.offsets, line_end), tokens.last) if line_end >= 0 else tokens.last
        # A macro call that spans lines is printed on its first.
        next_file, next_line = self._line_of(tokens.offsets[stop])
        last_line = max(line, next_line - 1) if next_file == file else line
        return self._match(tokens.texts[first:stop], index - first, file, line, last_line)

    def _line_of(self, offset: int) -> tuple[str, int]:
        count = bisect_left(self._markers, offset, key=lambda marker: marker.start())
        if count == 0:
            return self._source.name, self._tokens.text.count("\n", 0, offset) + 1
        marker = self._markers[count - 1]
        return _unescape(marker[2]), int(marker[1]) + self._tokens.text.count("\n", marker.end(), offset) - 1

    def _match(self, expanded: list[str], position: int, file: str, line: int, last_line: int) -> Location:
        text = text_of(file, self._source)
        starts = [0, *(match.end() for match in re.finditer("\n", text)), len(text) + 1]
        if not 0 < line < len(starts):
            return Location(file, line, 0)
        original = Tokens(text)
        first = bisect_left(original.offsets, starts[line - 1])
        stop = min(bisect_left(original.offsets, starts[min(last_line, len(starts) - 1)]), original.last)
        if first >= stop:
            return Location(file, line, 0)
        index = first + _counterpart(expanded, position, original.texts[first:stop])
        offset = original.offsets[index]
        line = bisect_left(starts, offset + 1)
        return Location(file, line, offset - starts[line - 1] + 1, len(original[index]))


def _counterpart(expanded: list[str], position: int, written: list[str]) -> int:
    """The written token that an expanded one came from: itself, or the macro that produced it."""
    if expanded[: position + 1] == written[: position + 1]:
        return position
    token = expanded[position] if position < len(expanded) else ""
    if is_word(token) and written.count(token) == 1:
        return written.index(token)
    if max(len(expanded), len(written)) < _MAX_TOKENS_COMPARED:
        for tag, start, stop, written_start, _ in SequenceMatcher(
            None, expanded, written, False
        ).get_opcodes():
            if start <= position < stop and tag == "equal":
                return written_start + position - start
    kept = set(expanded)
    macros = [index for index, text in enumerate(written) if is_word(text) and text not in kept]
    return _macro_for(expanded, position, written, macros) if macros else 0


def _macro_for(expanded: list[str], position: int, written: list[str], macros: list[int]) -> int:
    """The last macro whose preceding text can be found, in order, before the position."""
    chosen, remaining = macros[0], iter(expanded[:position])
    for index, text in enumerate(written[: macros[-1] + 1]):
        if index in macros:
            chosen = index
        elif text not in remaining:
            break
    return chosen


def _unescape(name: str) -> str:
    def character(match: re.Match[bytes]) -> bytes:
        code = match[1]
        return bytes([int(code, 8)]) if len(code) == 3 else {b"n": b"\n", b"t": b"\t"}.get(code, code)

    return _ESCAPE.sub(character, name.encode()).decode("utf-8", "replace")
