"""Finds what our compiler accepts and Apple's refuses, so that a pass on Linux does not hide a failure on a Mac.

The rules are those of the specification. One is left out where published code shows that Apple does not enforce it,
and each stays silent where it is in doubt. `words.py` and `declarators.py` read the preprocessed tokens, and so see
all of a file. `compiled.py` needs types, so it reads the IR, and sees only the functions that clang has compiled.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

from metalloid._msl.toolchain import cache

if TYPE_CHECKING:
    from collections.abc import Iterable

    from metalloid._msl.compiler import Compilation, Entry
    from metalloid._msl.reflect.annotations import Unit


class Problem(NamedTuple):
    file: str
    line: int
    message: str  # what Apple's compiler refuses, and on the next line the fix


_in_files: WeakKeyDictionary[Compilation, list[Problem]] = WeakKeyDictionary()
_in_units: WeakKeyDictionary[Unit, list[Problem]] = WeakKeyDictionary()


def problems_of(compilation: Compilation, entries: Iterable[Entry] = ()) -> list[Problem]:
    """In the order of their lines. A template kernel is compiled on demand, so only those in `entries` count."""
    if compilation not in _in_files:
        files = range(len(compilation.sources))
        _in_files[compilation] = [each for file in files for each in _in_text(compilation, file)]
    found = set(_in_files[compilation])
    for unit in {*compilation.units, *(entry.home for entry in entries if not entry.appendix)}:
        if unit not in _in_units:
            from . import compiled

            _in_units[unit] = [Problem(*position, message) for position, message in compiled.problems(unit)]
        found.update(_in_units[unit])
    return sorted(found)


def _in_text(compilation: Compilation, file: int) -> list[Problem]:
    text, source = compilation.preprocessed(file), compilation.sources[file]

    def find() -> list[Problem]:
        from metalloid._msl.frontend.locations import Locator
        from metalloid._msl.frontend.tokens import Tokens

        from . import declarators, words

        tokens = Tokens(text)
        locator = Locator(tokens, source)
        found = (*words.problems(tokens), *declarators.problems(tokens))
        return [Problem(*locator.line_of(index), message) for index, message in found]

    return [Problem(*each) for each in cache.cached_json("portability", [text, source.name], find)]
