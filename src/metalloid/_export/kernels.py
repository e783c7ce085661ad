"""Joins the libraries that the Metal back end would compile one by one into a single .metal file.

Each part is the back end's own text, with its macros expanded. Kernels that the graph does not use are left out, and
names that two parts would both define are changed.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import NamedTuple

from metalloid._backends.metal.logs import without_logging
from metalloid._backends.metal.source import expanded_source
from metalloid._backends.metal.source_edits import Declaration, declarations_in, link, stage_marks
from metalloid._backends.transfers import is_transfer
from metalloid._errors import CompileError
from metalloid._msl.compiler import Compilation, Entry
from metalloid._msl.frontend import declarations
from metalloid._msl.frontend.tokens import Tokens, without_comments
from metalloid._msl.reflect.constants import Constant
from metalloid._msl.source import Options, Source

from .names import comment, refusal

_PREAMBLE = re.compile(r"^#(?:include|define) .*\n", re.MULTILINE)
_LINE = re.compile(r"^#line .*\n", re.MULTILINE)
_LIBRARY_NAMESPACES = ("metal", "fast", "precise")
_SAFE_MATH = """
#if defined(__FAST_MATH__) && __FAST_MATH__
#warning "Recorded with safe math: compile it with -fno-fast-math, or results may differ."
#endif
"""


class Function(NamedTuple):
    """How the app asks the library for a kernel."""

    name: str
    constants: list[Constant]


@dataclass
class _Part:
    compilation: Compilation
    files: tuple[int, ...]
    appendix: str
    entries: list[Entry] = field(default_factory=list)

    @property
    def title(self) -> str:
        names = ", ".join(os.path.basename(self.compilation.sources[file].name) for file in self.files)
        return f"A merged kernel, and what it calls of {names}" if self.appendix else f"From {names}"


class MetalFile:
    def __init__(self, entries: Sequence[Entry]) -> None:
        found: dict[object, _Part] = {}
        for entry in entries:
            key = entry.compilation, entry.compilation.files_for(entry.home), entry.appendix
            found.setdefault(key, _Part(*key)).entries.append(entry)
        parts = list(found.values())
        # Safe math is one of the things that fast math may give. Fills and copies have no floats.
        users = [part.compilation for part in parts if not is_transfer(part.entries[0])]
        self.is_fast = bool(users) and all(each.options.math == "fast" for each in users)
        self.functions: dict[Entry, Function] = {}
        self._preamble = {"#include <metal_stdlib>\n": None}
        self._taken: set[str] = set()  # the names of entry points, in source and for the host
        self._first_constants: dict[Compilation, int] = {}

        texts = [self._prepared(part) for part in parts]
        _check_independent(parts, texts)
        link(texts, [{}] * len(texts), are_apart=True)
        bodies = (
            f"{comment(part.title)}\n{tokens.render()}" for part, tokens in zip(parts, texts, strict=True)
        )
        text = "\n\n".join(["".join(self._preamble) + ("" if self.is_fast else _SAFE_MATH), *bodies])
        self.text = _tidied(without_logging(text))  # none of its kernels logs, but a helper may
        self._check_compiles()

    def _prepared(self, part: _Part) -> Tokens:
        text = expanded_source(part.compilation, part.files, without_comments(part.appendix))
        self._preamble |= dict.fromkeys(_PREAMBLE.findall(text))
        tokens = Tokens(_LINE.sub("", _PREAMBLE.sub("", text)))
        everything = list(declarations_in(tokens))
        first_constant = self._renumber_constants(part.compilation, tokens, everything)
        host_names = self._name_entry_points(part, tokens, everything)
        if part.appendix:
            self._name_stages(part, tokens, everything)
        declared = {constant for file in part.files for constant in part.compilation.constants_of(file)}
        for entry in part.entries:
            constants = (each for each in entry.constants if each in declared)
            self.functions[entry] = Function(
                host_names.get(entry.name, entry.name),
                [replace(each, index=each.index + first_constant) for each in constants],
            )
        return Tokens(tokens.render())

    def _renumber_constants(
        self, compilation: Compilation, tokens: Tokens, everything: list[Declaration]
    ) -> int:
        """Each library's function constants follow those of the one before."""
        if compilation not in self._first_constants:
            earlier = self._first_constants.items()
            ends = (first + each.index + 1 for other, first in earlier for each in other.declared_constants)
            self._first_constants[compilation] = max(ends, default=0)
        first = self._first_constants[compilation]
        for each in everything if first else ():
            is_variable = each.name is not None and declarations.parameter_list(tokens, each.name) is None
            for index in range(each.start, tokens.find(each.start, ("{", ";"))) if is_variable else ():
                if tokens[index] == "function_constant":
                    tokens.append(index + 1, f"{first} + (")
                    tokens.prepend(tokens.after(index + 1) - 1, ")")
        return first

    def _name_entry_points(
        self, part: _Part, tokens: Tokens, everything: list[Declaration]
    ) -> dict[str, str]:
        """Removes those that are not used, and gives the host's name for each of the others."""
        wanted, host_names = {entry.name for entry in part.entries}, {}
        new_names: dict[str, str] = {}
        for each in everything:
            spelled = declarations.host_name(tokens, each.start)
            is_instance = tokens[each.start] == "template" and tokens[each.start + 1] != "<"
            if each.name is None or not (stage_marks(tokens, each) or (is_instance and spelled)):
                continue
            name = tokens[each.name]
            host_name = spelled or "::".join([*filter(None, each.namespace), name])
            is_template = (
                tokens[each.start] == "template" and not is_instance and tokens[each.start + 2] != ">"
            )
            if not is_template and host_name not in wanted:
                tokens.erase(each.start, each.stop)
                continue
            if name not in new_names:
                new_names[name] = self._fresh("merged" if name.startswith("__mt_") else name, tokens, name)
            for index in range(each.start, each.stop) if is_instance else [each.name]:
                if tokens[index] == name:
                    tokens.output[index] = new_names[name]
            if spelled:
                host_names[host_name] = (
                    new_names[name] if spelled == name else self._fresh(spelled, tokens, spelled)
                )
                opening = tokens.texts.index("host_name", each.start) + 1
                tokens.erase(opening + 1, tokens.after(opening) - 1)
                tokens.append(opening, f'"{host_names[host_name]}"')
            elif not is_template:
                host_names[host_name] = host_name.removesuffix(name) + new_names[name]
        return host_names

    def _fresh(self, wanted: str, tokens: Tokens, present: str) -> str:
        names = (f"{wanted}_{number}" if number > 1 else wanted for number in count(1))
        name = next(
            each
            for each in names
            if each not in self._taken and (each == present or each not in tokens.texts)
        )
        self._taken.add(name)
        return name

    def _name_stages(self, part: _Part, tokens: Tokens, everything: list[Declaration]) -> None:
        """The kernels that a merged one calls are plain functions here, and may also be kernels in another part.

        A kernel often has a library function's name, so only its declarations and the calls `::name` are changed.
        """
        original = Tokens(part.compilation.preprocessed(part.files[0]))
        kernels = {
            original[each.name]
            for each in declarations_in(original)
            if each.name and stage_marks(original, each)
        }
        declared = {each.name for each in everything}
        for index in tokens.positions(kernels):
            if index in declared or (
                tokens[index - 1] == "::" and tokens[index - 2] not in _LIBRARY_NAMESPACES
            ):
                tokens.output[index] = f"__mt_stage_{tokens[index]}"

    def _check_compiles(self) -> None:
        try:
            joined = Compilation([Source("the exported file", self.text)], Options())
            if missing := {each.name for each in self.functions.values()} - set(joined.kernels):
                raise CompileError(f"it lacks {', '.join(sorted(missing))}")
        except CompileError as error:
            raise refusal(
                f"the graph's kernels cannot share one file:\n{error}\nTheir libraries define a name in different ways",
                "Rename it in one of them, or put all the kernels in one file.",
            ) from None


def _check_independent(parts: Sequence[_Part], texts: Sequence[Tokens]) -> None:
    """Refuses what would compile, but would change the meaning of a later part."""
    earlier: dict[str, _Part] = {}
    for part, tokens in zip(parts, texts, strict=True):
        own = set(_lasting(tokens))
        calls = (index - 1 for index in tokens.positions({"("}) if tokens[index - 2] not in (".", "->", "::"))
        affected = {tokens[index] for index in calls} | {"#pragma METAL"}
        for name in sorted(affected & earlier.keys()):
            is_apart = earlier[name].compilation is not part.compilation
            if is_apart and (name.startswith("#") or name not in own) and not is_transfer(part.entries[0]):
                files = (each.compilation.sources[each.files[0]].name for each in (earlier[name], part))
                raise refusal(
                    "in one file, the '{}' of {} would also apply to {}".format(name, *files),
                    "Rename it, or move it into a namespace or a function.",
                )
        earlier = dict.fromkeys(own, part) | earlier


def _lasting(tokens: Tokens) -> Iterator[str]:
    """The names of its functions at program scope, which may overload the library's, and any pragma there."""
    end = 0
    for each in declarations_in(tokens):
        if any(text.startswith("#pragma METAL") for text in tokens.texts[end : each.start]):
            yield "#pragma METAL"
        end = each.stop
        is_function = each.name is not None and declarations.parameter_list(tokens, each.name) is not None
        if each.name and is_function and not any(each.namespace) and not stage_marks(tokens, each):
            yield tokens[each.name]


def _tidied(text: str) -> str:
    """Without the blanks that removed tokens leave. Lines are edited between their tokens only."""
    tokens = Tokens(text)
    for index, gap in enumerate(tokens.gaps):
        if "//" not in gap:
            lines = gap.split("\n")
            tokens.gaps[index] = "\n" * min(len(lines) - 1, 2) + lines[-1] if lines[1:] else gap[:1]
    return re.sub(r"\n\s*\n", "\n\n", tokens.render()).rstrip() + "\n"
