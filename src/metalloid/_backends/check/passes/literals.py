"""Finds the literal behind an infinite `half` constant. clang has done the narrowing, so only the source can tell."""

import re
from weakref import WeakKeyDictionary

from metalloid._msl.compiler import Compilation
from metalloid._msl.frontend.locations import Locator
from metalloid._msl.frontend.tokens import Tokens, is_word
from metalloid._msl.ir.debuginfo import Position

_TOO_LARGE = 65520  # rounds to infinity
_LARGEST_FLOAT = 3.4028234e38
_INFINITY = re.compile(r"__builtin_(inf|huge_val)\w*|infinity|as_type")
_LITERAL = re.compile(r"(0x[\da-f.]+p[-+]?\d+|[\d.]+(?:e[-+]?\d+)?)(?:bf|[fhul]*)")
_CONSTANTS = {"const", "constexpr", "constant"}
_LONGEST_TYPE = 6  # tokens between such a word and the name

_files: WeakKeyDictionary[Compilation, list[tuple[Tokens, Locator]]] = WeakKeyDictionary()


def narrowed_literal(compilation: Compilation, position: Position) -> float | None:
    """The largest on the line, or in the constants that it names. None if one of those spells an infinity."""
    if compilation not in _files:
        texts = [Tokens(compilation.preprocessed(number)) for number in range(len(compilation.sources))]
        _files[compilation] = list(zip(texts, map(Locator, texts, compilation.sources), strict=True))
    words = {
        word for tokens, locator in _files[compilation] for word in _words(tokens, locator.on_line(*position))
    }
    literals = (found[1] for word in words if (found := _LITERAL.fullmatch(word.replace("'", "").lower())))
    largest = max(
        (float.fromhex(each) if "x" in each else float(each) for each in literals if each != "."), default=0
    )
    is_narrowed = largest >= _TOO_LARGE and not any(map(_INFINITY.fullmatch, words))
    return min(largest, _LARGEST_FLOAT) if is_narrowed else None


def _words(tokens: Tokens, line: list[int]) -> set[str]:
    found: set[str] = set()
    new = {tokens[index] for index in line}
    while new:
        found |= new
        names = (
            at
            for at in tokens.positions(set(filter(is_word, new)))
            if tokens[at + 1] == "=" and _is_constant(tokens, at)
        )
        new = {tokens[index] for at in names for index in range(at + 2, tokens.find(at, (";", ",")))} - found
    return found


def _is_constant(tokens: Tokens, name: int) -> bool:
    for index in range(name - 1, name - _LONGEST_TYPE, -1):
        if tokens[index] in (";", "{", "}", "(", ")") or tokens[index] in _CONSTANTS:
            return tokens[index] in _CONSTANTS
    return False
