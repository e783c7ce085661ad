"""The source that Apple's compiler is given. It takes one text, and can include no file but its own headers.

That text is the user's file as it was written, with each local include in its place. Where declarations must be
edited, to link several files or to call kernels from a merged one, it is the file after macro expansion.
"""

from __future__ import annotations

import codecs
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from metalloid._errors import CompileError
from metalloid._msl.compiler import Compilation
from metalloid._msl.frontend import locations
from metalloid._msl.frontend.includes import PUBLIC_DIR
from metalloid._msl.frontend.preprocess import preprocess
from metalloid._msl.frontend.tokens import Tokens
from metalloid._msl.source import Source

_PRELUDE = "#include <metal_stdlib>\n#define __METALLOID__ 1\n"
_MARKER = re.compile(r'^# (?P<line>\d+) "(?P<file>(?:[^"\\\n]|\\.)*)"(?: (?P<move>[12]))?.*$', re.MULTILINE)
_INCLUDE = re.compile(r'\s*#\s*(?:include|import)\s*(?:"([^"]+)"|<([^>]+)>)')
_APPLES_HEADER = re.compile(r"metal_\w+$|simd/|MetalPerformancePrimitives/")
_ONCE = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+once\b", re.MULTILINE)
# With these, lines cannot be matched to clang's markers, or Apple's preprocessor would look for files.
_NOT_AS_WRITTEN = re.compile(
    r"^[ \t]*#[ \t]*(?:line\b|\d|embed\b|include_next\b|(?:include|import)[ \t]*[\w\\/])|__has_include|%:",
    re.MULTILINE,
)
# Macros that only Apple's compiler has. With one, it could take another branch than the signatures came from.
_APPLES_MACRO = re.compile(
    r"\b__(?:HAVE_(?!BFLOAT__)|METAL_(?!_|VERSION__|MACOS__)|(?i:air)(?:64|_)|APPLE_CC|clang_(?!_))\w*"
    r"|\b__has_(?:builtin|feature|extension|(?:cpp_)?attribute)\b"
)
# What our own macros leave behind that Apple spells differently.
_RESPELLED = {
    "(::metal::bfloat(__builtin_inff()))": "HUGE_VALBF",
    "__builtin_inff16()": "HUGE_VALH",
}
_UNCHECKED_ASSERT = "#define __mt_assert_failed(line, text) ((void)0)\n"
# A macro in a pragma is left unexpanded, and is then no longer defined.
_HINT_WITH_NAME = re.compile(
    r"^#pragma (?:unroll\b|clang loop .*_(?:count|width)\b).*?\b[A-Za-z_].*$", re.MULTILINE
)


def native_source(compilation: Compilation, files: Sequence[int], appendix: str = "") -> str:
    """One text for those of the compilation's files. `appendix` follows the first, and may call its kernels."""
    if len(files) == 1 and not appendix and (text := _as_written(compilation, files[0])):
        return text
    return expanded_source(compilation, files, appendix)


def _apples_name(path: str) -> str | None:
    """If the path is that of our version of one of Apple's headers."""
    name = Path(path).relative_to(PUBLIC_DIR).as_posix() if Path(path).is_relative_to(PUBLIC_DIR) else ""
    return name if _APPLES_HEADER.match(name) else None


@dataclass
class _Visit:
    """A file as the preprocessor went through it."""

    quoted: str  # its name, escaped as in a marker
    included: dict[int, _Visit] = field(default_factory=dict)  # by line

    @property
    def path(self) -> str:
        return codecs.escape_decode(self.quoted.encode())[0].decode("utf-8", "replace")


def _visits(preprocessed: str) -> _Visit:
    stack: list[_Visit] = []
    for marker in _MARKER.finditer(preprocessed):
        if not stack or marker["move"] == "1":
            stack.append(_Visit(marker["file"]))
        elif marker["move"] == "2" and len(stack) > 1:
            left = stack.pop()
            stack[-1].included[int(marker["line"]) - 1] = left
    return stack[0]


def _as_written(compilation: Compilation, file: int) -> str | None:
    source, options = compilation.sources[file], compilation.options
    preprocessed = compilation.preprocessed(file)
    main = _visits(preprocessed)
    text = _inlined(main, source)
    try:
        # Headers were read again just now, and must be those from which the signatures came.
        if text is None or (main.included and preprocess(source, options) != preprocessed):
            return None
    except CompileError:
        return None
    return _PRELUDE + "".join(f"#define {name} {value}\n" for name, value in options.defines) + text + "\n"


def _inlined(visit: _Visit, source: Source) -> str | None:
    text = locations.text_of(visit.path, source)
    if _NOT_AS_WRITTEN.search(text) or _APPLES_MACRO.search(text):
        return None
    lines, pending = _ONCE.sub("", text).split("\n"), dict(visit.included)
    for number, line in enumerate(lines, 1):
        if not (directive := _INCLUDE.match(line)):
            continue
        inner, name, rest = pending.pop(number, None), directive[1] or directive[2], line[directive.end() :]
        if _apples_name(inner.path) if inner else _APPLES_HEADER.match(name):
            lines[number - 1] = f"#include <{name}>{rest}"
        elif inner is None:  # it has been included before, or a condition leaves it out
            lines[number - 1] = rest
        elif (header := _inlined(inner, source)) is None:
            return None
        else:
            lines[number - 1] = f'{header}\n\n#line {number} "{visit.quoted}"\n{rest}'
    return None if pending else "\n".join([f'#line 1 "{visit.quoted}"', *lines])


def expanded_source(compilation: Compilation, files: Sequence[int], appendix: str) -> str:
    from .source_edits import demote_kernels, link

    headers: dict[str, None] = {"metal_stdlib": None}
    texts = [Tokens(_without_apples_headers(compilation.preprocessed(file), headers)) for file in files]
    if appendix:
        demote_kernels(texts[0], set(Tokens(appendix).texts))
    if len(files) > 1:
        link(texts, _constant_names(compilation, files))
    rendered = [tokens.render() for tokens in texts]
    if appendix:
        spelled = re.sub(r"\b_Float16\b", "half", appendix).replace("<metal::bfloat", "<bfloat")
        rendered[0] += f'\n#line 1 "<generated>"\n{spelled}\n'
    text = _HINT_WITH_NAME.sub("", _MARKER.sub(r'#line \g<line> "\g<file>"', "\n".join(rendered)))
    for ours, apples in _RESPELLED.items():
        text = text.replace(ours, apples)
    return "".join(f"#include <{name}>\n" for name in headers) + _UNCHECKED_ASSERT + text


def _without_apples_headers(preprocessed: str, headers: dict[str, None]) -> str:
    """Adds their names to `headers`."""
    kept, start, depth = [], 0, 0
    for marker in _MARKER.finditer(preprocessed):
        if depth:
            depth += {"1": 1, "2": -1}.get(marker["move"], 0)
            start = marker.start()
        elif marker["move"] == "1" and (name := _apples_name(_Visit(marker["file"]).path)):
            headers[name] = None
            kept.append(preprocessed[start : marker.start()])
            depth = 1
    return "".join(kept) + preprocessed[start:]


def _constant_names(compilation: Compilation, files: Sequence[int]) -> list[dict[str, str]]:
    """For each file, new names for the function constants whose name or index means another in some other file."""
    declared = [{each.name: each.index for each in compilation.constants_of(file)} for file in files]
    names, indices = defaultdict(set), defaultdict(set)
    for constants in declared:
        for name, index in constants.items():
            names[index].add(name)
            indices[name].add(index)
    clashing = {
        index for index in names if len(names[index]) > 1 or any(len(indices[n]) > 1 for n in names[index])
    }
    return [
        {name: f"__mt_constant{index}" for name, index in constants.items() if index in clashing}
        for constants in declared
    ]
