"""C++ text as tokens that can be edited in place, with everything between them kept as it is."""

import copy
import re
from bisect import bisect_right
from functools import cached_property
from itertools import accumulate, chain, compress, count

_COMMENT = r"//(?:\\\n|[^\n])*+|/\*.*?\*/"
_LINE_MARKER = r'^\#\ \d+\ "[^\n]*'
_STRING = r"""
    (?:u8|[uUL])?
    (?: R"(?P<delimiter>[^\s()\\]{0,16})\(.*?\)(?P=delimiter)"
      | "(?:[^"\\\n]|\\.)*+"
      | '(?:[^'\\\n]|\\.)*+' )
"""
_NUMBER = r"\.?\d(?:[eEpP][+-]|'\w|[\w.])*+"
_FLAGS = re.VERBOSE | re.DOTALL | re.MULTILINE

# A pragma is one token. `>>` is two, since it may close two templates. The last token is always empty.
_TOKEN = re.compile(
    rf"""
    ( (?: \s+ | {_COMMENT} | {_LINE_MARKER} )*+ )
    ( {_STRING} | {_NUMBER} | [\w$]+ | \#pragma\b[^\n]* | :: | -> | && | << | [<=!]= | . | \Z )
    """,
    _FLAGS,
)
_STRING_OR_COMMENT = re.compile(rf"({_STRING} | (?<!\w){_NUMBER}) | {_COMMENT}", _FLAGS)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_BRACKETS = frozenset("()[]{}")


def is_word(token: str) -> bool:
    """Whether the token is an identifier or a keyword."""
    return token.replace("$", "_").isidentifier()


def without_comments(text: str) -> str:
    return _STRING_OR_COMMENT.sub(lambda match: match[1] or " ", text)


class Tokens:
    """`texts` never changes; edits go to `output`. No edit adds or removes a line.

    The last token is empty, so looking one past either end of the text is safe.
    """

    def __init__(self, text: str) -> None:
        found = _TOKEN.findall(text)
        self.text = text
        self.gaps: list[str] = [match[0] for match in found]  # what comes before each token
        self.texts: list[str] = [match[1] for match in found]
        self.output = self.texts.copy()
        self.last = self.texts.index("")

    def __getitem__(self, index: int) -> str:
        return self.texts[index] if 0 <= index < self.last else ""

    def copy(self) -> "Tokens":
        """One whose further edits are its own."""
        other = copy.copy(self)
        other.output = self.output.copy()
        return other

    def positions(self, wanted: frozenset[str] | set[str]) -> list[int]:
        return list(compress(count(), map(wanted.__contains__, self.texts)))

    @cached_property
    def partners(self) -> dict[int, int]:
        """For each bracket that is part of a pair, where the other is."""
        partners: dict[int, int] = {}
        opened: list[int] = []
        for index in self.positions(_BRACKETS):
            if self.texts[index] in _CLOSERS:
                opened.append(index)
            elif opened and _CLOSERS[self.texts[opened[-1]]] == self.texts[index]:
                partners[index] = opened.pop()
                partners[partners[index]] = index
        return partners

    def after(self, index: int) -> int:
        """The next token, stepping over the whole group if a bracket opens here."""
        return max(index, self.partners.get(index, index)) + 1

    def after_name(self, name: int) -> int:
        """The token after a name and its template arguments, if it has any."""
        return (self.after_angles(name + 1) or name + 1) if self[name + 1] == "<" else name + 1

    def after_angles(self, index: int) -> int | None:
        """The token after the template arguments that open here, if that is what they are."""
        depth = 0
        while self[index] not in ("", ";", ")", "]", "}"):
            depth += {"<": 1, ">": -1}.get(self[index], 0)
            index = self.after(index)
            if depth == 0:
                return index
        return None

    def find(self, start: int, wanted: tuple[str, ...]) -> int:
        """The first wanted token outside brackets, or else the end of the enclosing bracket."""
        index = start
        while self[index] not in wanted and self[index] not in ("", ")", "]", "}"):
            index = self.after(index)
        return min(index, self.last)

    def prepend(self, index: int, text: str) -> None:
        self.output[index] = text + self.output[index]

    def append(self, index: int, text: str) -> None:
        self.output[index] += text

    def erase(self, start: int, stop: int) -> None:
        self.output[start:stop] = [" "] * (stop - start)

    def spell(self, start: int, stop: int) -> str:
        """The edited tokens of a range, on one line."""
        return "".join(
            (" " if self.gaps[index] else "") + self.output[index] for index in range(start, stop)
        ).strip()

    def render(self) -> str:
        return "".join(chain.from_iterable(zip(self.gaps, self.output, strict=True)))

    @cached_property
    def offsets(self) -> list[int]:
        """Where each token starts in the unedited text."""
        return _starts(self.gaps, self.texts)


class Rendering:
    """The edited text at one moment, and the way back from clang's positions in it to tokens."""

    def __init__(self, tokens: Tokens) -> None:
        self.text = tokens.render()
        self._gaps = tokens.gaps
        self._output = tokens.output.copy()

    def token_at(self, line: int, column: int) -> int:
        """The last token that starts at or before a position. Both count from 1; columns count bytes."""
        line = min(line, len(self._lines))
        before = self._lines[line - 1].encode("utf-8", "replace")[: column - 1].decode("utf-8", "ignore")
        offset = self._line_starts[line - 1] + len(before)
        return max(bisect_right(self._token_starts, offset) - 1, 0)

    @cached_property
    def _lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def _line_starts(self) -> list[int]:
        return list(accumulate((len(line) + 1 for line in self._lines), initial=0))

    @cached_property
    def _token_starts(self) -> list[int]:
        return _starts(self._gaps, self._output)


def _starts(gaps: list[str], texts: list[str]) -> list[int]:
    return list(accumulate(map(len, chain.from_iterable(zip(gaps, texts, strict=True)))))[::2]
