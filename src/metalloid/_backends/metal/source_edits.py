"""Edits whole declarations of preprocessed source for Apple's compiler: links files, and makes kernels callable."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from metalloid._msl.frontend import declarations
from metalloid._msl.frontend.scopes import CLASS_KEYS, Kind, Structure, is_attribute
from metalloid._msl.frontend.tokens import Tokens, is_word

_OWN_TO_A_FILE = frozenset({"static", "inline", "constexpr", "template", "typedef", "using", "enum"})


class Declaration(NamedTuple):
    namespace: tuple[str, ...]  # "" stands for one without a name
    start: int
    stop: int
    name: int | None


def declarations_in(tokens: Tokens, index: int = 0, namespace: tuple[str, ...] = ()) -> Iterator[Declaration]:
    """Those at program scope, inside namespaces too."""
    while tokens[index := declarations.first_token(tokens, index)] not in ("", "}"):
        brace = tokens.find(index, ("{", ";"))
        head = tokens.texts[index:brace]
        is_linkage = len(head) == 2 and head[0] == "extern" and head[1].startswith('"')
        if tokens[brace] == "{" and ("namespace" in head[:2] or is_linkage):
            names = () if is_linkage else ("".join(head[head.index("namespace") + 1 :]),)
            yield from declarations_in(tokens, brace + 1, namespace + names)
            index = tokens.after(brace)
            continue
        stop = declarations.last_token(tokens, index) + 1
        # A brace among a constructor's initialisers is not yet its body.
        while tokens[stop - 1] == "}" and tokens[stop] in (",", "{"):
            stop = tokens.after(tokens.find(stop, ("{",)))
        yield Declaration(namespace, index, stop, declarations.name_of(tokens, index))
        index = stop


def stage_marks(tokens: Tokens, declaration: Declaration) -> list[int]:
    """The words, such as `kernel`, that make it an entry point."""
    marks: list[int] = []
    index = declaration.start
    while index < (declaration.name or 0):
        if is_attribute(tokens, index):
            marks += (at for at in range(index, tokens.after(index)) if tokens[at] in declarations.STAGES)
        elif tokens[index] in declarations.STAGES:
            marks.append(index)
        index = tokens.after(index)
    is_function = declaration.name and tokens[tokens.find(declaration.name, ("(", "=", ";", "{"))] == "("
    return marks if is_function else []


def demote_kernels(tokens: Tokens, called: set[str]) -> None:
    """Makes plain functions of the kernels with those names, since Metal lets no kernel call another.

    Entry points that nothing mentions are removed, which saves compiling them.
    """
    entry_points: dict[str, list[Declaration]] = defaultdict(list)
    mentioned = set(called)
    for each in declarations_in(tokens):
        is_instantiation = tokens[each.start] == "template" and tokens[each.start + 1] != "<"
        if is_instantiation and (
            "host_name" in tokens.texts[each.start : each.stop] or stage_marks(tokens, each)
        ):
            tokens.erase(each.start, each.stop)
        elif each.name is not None and stage_marks(tokens, each):
            entry_points[tokens[each.name]].append(each)
        else:
            mentioned.update(tokens.texts[each.start : each.stop])

    def reached(names: set[str]) -> set[str]:
        found, pending = set(), names & entry_points.keys()
        while pending:
            found.add(name := pending.pop())
            for each in entry_points[name]:
                pending |= (entry_points.keys() & tokens.texts[each.start : each.stop]) - found
        return found

    demoted, kept = reached(called), reached(mentioned)
    for name, overloads in entry_points.items():
        for each in overloads:
            if name in demoted:
                _demote(tokens, each)
            elif name not in kept:
                tokens.erase(each.start, each.stop)


def _demote(tokens: Tokens, declaration: Declaration) -> None:
    for mark in stage_marks(tokens, declaration):
        tokens.erase(mark, mark + 1)
    for index in range(declaration.start, tokens.find(declaration.start, ("{", ";"))):
        if is_attribute(tokens, index):
            tokens.erase(index, tokens.after(index))


class _File:
    def __init__(self, tokens: Tokens, is_apart: bool) -> None:
        self.tokens, self._is_apart = tokens, is_apart
        self.declarations = list(declarations_in(tokens))
        self.linked_names = {
            tokens[each.name] for each in self.declarations if each.name and not self.is_own(each)
        }

    def is_own(self, declaration: Declaration) -> bool:
        """Whether another file could give its name to something else."""
        tokens, name = self.tokens, declaration.name
        head = set(tokens.texts[declaration.start : name])
        if name is None or tokens[name] == "operator" or tokens[name - 1] == "::" or "namespace" in head:
            return False
        if self._is_apart or "" in declaration.namespace or head & _OWN_TO_A_FILE:
            return not stage_marks(tokens, declaration) and "host_name" not in head
        if tokens[name - 1] in CLASS_KEYS:
            return tokens[name + 1] != ";"
        return "extern" not in head and declarations.parameter_list(tokens, name) is None

    def identity(self, declaration: Declaration) -> tuple[str, ...]:
        return (*declaration.namespace, "::", *self.tokens.output[declaration.start : declaration.stop])

    def own(self) -> dict[str, list[Declaration]]:
        found = defaultdict(list)
        for each in self.declarations:
            if each.name is not None and self.is_own(each):
                found[self.tokens.output[each.name]].append(each)
        return found

    def rename(self, old: str, new: str) -> None:
        tokens = self.tokens
        places = Structure(tokens, set(tokens.positions({old}))).places
        is_member_too = any(
            place.scope.kind is Kind.CLASS and not place.in_parentheses and is_word(tokens[index - 1])
            for index, place in places.items()
        )
        for index in places:
            if is_member_too or tokens[index - 1] not in (".", "->"):
                tokens.output[index] = new


def link(texts: Sequence[Tokens], new_names: Sequence[Mapping[str, str]], *, are_apart: bool = False) -> None:
    """Lets the files be joined. What a header gave to several stays in the first, and names that clash change.

    With `are_apart` no file uses another, so every name but an entry point's is its own.
    """
    files = [_File(tokens, are_apart) for tokens in texts]
    declared_extern = {name for file in files for name in _externs(file)}
    seen: set[tuple[str, ...]] = set()
    taken: set[str] = set()
    for number, (file, names) in enumerate(zip(files, new_names, strict=True)):
        for old, new in names.items():
            file.rename(old, new)
        elsewhere = {name for other in files if other is not file for name in other.linked_names}
        elsewhere -= file.linked_names | declared_extern
        # A new name changes the declarations that use it, which may then need new names too.
        while clashing := [
            name
            for name, own in file.own().items()
            if name not in names.values()
            and (
                name in elsewhere or (name in taken and any(file.identity(each) not in seen for each in own))
            )
        ]:
            for name in clashing:
                file.rename(name, f"__mt_file{number}_{name}")
        taken |= file.own().keys()
        identities = [file.identity(each) for each in file.declarations]
        for each, identity in zip(file.declarations, identities, strict=True):
            if identity in seen:
                file.tokens.erase(each.start, each.stop)
        seen.update(identities)


def _externs(file: _File) -> Iterator[str]:
    for each in file.declarations:
        if each.name is not None and "extern" in file.tokens.texts[each.start : each.name]:
            yield file.tokens[each.name]
