"""Finds every file that a source might include, without running the preprocessor.

Conditions are ignored, so the answer errs towards too many files. It keys the cache of preprocessed
text, and shows which files clang would miss or misread.
"""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from metalloid._msl.source import Options, Source
from metalloid._msl.toolchain.clang import INCLUDE_DIR

from . import encoding
from .tokens import without_comments

PUBLIC_DIR = INCLUDE_DIR / "public"

_INCLUDE = re.compile(
    r"""(?: (?:\#|%:) \s* (?:include|import) \b | __has_include \s* \(? )
        \s* (?: "(?P<quoted>[^"\n]+)" | <(?P<angled>[^>\n]+)> )?""",
    re.VERBOSE,
)
_UNPREDICTABLE = re.compile(r"__(?:DATE|TIME|TIMESTAMP)__|include_next|\#\s*embed|__has_embed")


@dataclass
class Includes:
    contents: dict[str, bytes] = field(default_factory=dict)  # by the path that clang will ask for
    respelled: dict[str, str] = field(default_factory=dict)  # the real path, where letter case differs
    complete: bool = True  # false if the text depends on more, as with `#include SOME_MACRO`


def search_path(source: Source, options: Options) -> tuple[list[str], list[str]]:
    """The folders for quoted includes alone, and those for both forms."""
    quoted = [os.path.abspath(source.directory)] if source.directory else []
    return quoted, [os.path.abspath(folder) for folder in options.include_dirs]


def scan(source: Source, options: Options) -> Includes:
    quoted, angled = search_path(source, options)
    angled.append(str(PUBLIC_DIR))
    includes = Includes()
    visited: set[tuple[str, str]] = set()
    pending: list[tuple[str, list[str]]] = [(source.text, [])]
    pending += [(value, []) for _, value in options.defines]
    while pending:
        text, beside = pending.pop()
        text = without_comments(re.sub(r"\\[ \t]*\n", "", encoding.normalise(text)))
        if _UNPREDICTABLE.search(text):
            includes.complete = False
        for match in _INCLUDE.finditer(text):
            name = match["quoted"] or match["angled"]
            if name is None:
                includes.complete = False
                continue
            found = _resolve(name, [*beside, *quoted, *angled] if match["quoted"] else angled)
            if found is None:
                continue
            asked, real = found
            if asked != real:
                includes.respelled[asked] = real
            try:
                includes.contents[asked] = Path(real).read_bytes()
            except OSError:
                includes.complete = False
                continue
            place = (os.path.realpath(os.path.dirname(real)), os.path.basename(real))
            if place not in visited:
                visited.add(place)
                pending.append((encoding.decode(includes.contents[asked]), [os.path.dirname(asked)]))
    return includes


def _resolve(name: str, folders: list[str]) -> tuple[str, str] | None:
    """The path as spelled, and as it is on disk. An exact match anywhere comes first."""
    candidates = [os.path.join(folder, name) for folder in folders or [""] if folder or os.path.isabs(name)]
    for path in candidates:
        if os.path.isfile(path):
            return path, path
    for path in candidates:
        real = match_case(path)
        if real is not None and os.path.isfile(real):
            return path, real
    return None


def match_case(path: str) -> str | None:
    """The path that a Mac, which ignores letter case, would open."""
    if os.path.exists(path):
        return path
    parent, name = os.path.split(path)
    folder = match_case(parent) if name else None
    if folder is None:
        return None
    try:
        entries = [os.curdir, os.pardir, *sorted(os.listdir(folder))]
    except OSError:
        return None
    matches = (entry for entry in entries if entry.casefold() == name.casefold())
    return next((os.path.join(folder, entry) for entry in matches), None)
