"""Rewrites `threadgroup` and `constant` variables, since C++ allows an address space only on a static one."""

import re
from typing import NamedTuple

from metalloid._msl.frontend.scopes import Kind, Place, Structure, leading_words, skip_attributes
from metalloid._msl.frontend.tokens import Tokens, is_word

# constinit, because a static that took a run-time value would keep the first thread's.
LOCAL_CONSTANT = "constinit "

_UNINITIALISED = "__attribute__((loader_uninitialized)) "
_STORAGE = re.compile(rf"(static )?{re.escape(_UNINITIALISED)}(static\b)?")
_POINTERS = ("*", "&", "&&")
_SPACES = ("threadgroup", "constant", "device", "thread")
_QUALIFIERS = frozenset({*_SPACES, "const", "volatile", "__restrict", "__restrict__"})
_NOT_A_VARIABLE = frozenset({"typedef", "using", "return", "extern", "operator", "friend"})
_BARRIER = "::metal::threadgroup_barrier(::metal::mem_flags::mem_threadgroup);"


class _Declarator(NamedTuple):
    name: int
    space: str | None  # of the variable itself, not of what it points to
    initialiser: int | None
    end: int  # the comma or semicolon after it


def rewrite(tokens: Tokens, place: Place) -> None:
    """Rewrite a statement that mentions `threadgroup` or `constant`, if it declares variables there."""
    start = _after_labels(tokens, place.statement)
    words, end = leading_words(tokens, start)
    spelled = {tokens[word] for word in words}
    if not words or spelled & _NOT_A_VARIABLE or place.scope.kind is Kind.NAMESPACE:
        return
    is_indirect = tokens[end] in _POINTERS or (tokens[end] == "(" and tokens[end + 1] in _POINTERS)
    first = end if is_indirect else words[-1]
    declarators = _declarators(tokens, first, next((space for space in _SPACES if space in spelled), None))
    if first == words[0] or not any(each.space in ("threadgroup", "constant") for each in declarators):
        return
    if place.scope.kind is Kind.CODE:
        _rewrite_locals(tokens, place, words[0], first, declarators, spelled)
        return
    initialiser = declarators[0].initialiser
    is_initialised = initialiser is not None and tokens[initialiser] != "("
    if is_initialised and "static" in spelled and not spelled & {"constexpr", "inline"}:
        tokens.prepend(next(word for word in words if tokens[word] == "static"), "inline ")


def decay_array_parameter(tokens: Tokens, space: int) -> None:
    """`device float a[4]` becomes `device float (*a)`: clang checks the address space before it does that."""
    words, end = leading_words(tokens, space)
    if tokens[end] != "[" or end not in tokens.partners:
        return
    named = [word for word in words if tokens[word] not in _QUALIFIERS]
    type_came_first = tokens[space - 1] not in ("(", ",", "<", "]", *_QUALIFIERS)
    if len(named) + type_came_first >= 2:
        tokens.output[named[-1]] = f"(*{tokens.output[named[-1]]})"
        tokens.erase(end, tokens.after(end))


def give_bare_memory(tokens: Tokens, name: int) -> bool:
    """Makes a threadgroup variable whose type has a constructor a reference to bare memory."""
    place = Structure(tokens, {name}).places[name]
    start = next(
        (i for i in range(name, place.statement - 1, -1) if _UNINITIALISED in tokens.output[i]), None
    )
    if start is None:
        return False
    variable = tokens.output[name]
    type_, memory = f"__mt_type_of_{variable}", f"__mt_memory_of_{variable}"
    tokens.output[start] = _STORAGE.sub("typedef ", tokens.output[start])
    for index in range(start + 1, name):
        if tokens[index] == "static":
            tokens.erase(index, index + 1)
    tokens.output[name] = type_
    end = tokens.find(name, ("=", "{", "(", ",", ";"))
    definition = (
        f"; [[clang::loader_uninitialized]] static __mt_threadgroup ::metal::__mt::memory_for<{type_}> {memory}; "
        f"{type_}& {variable} = reinterpret_cast<{type_}&>({memory})"
    )
    tokens.prepend(end, definition)
    return True


def _after_labels(tokens: Tokens, start: int) -> int:
    while tokens[start] in ("case", "default", "public", "protected", "private"):
        start = tokens.find(start, (":",)) + 1
    return start


def _declarators(tokens: Tokens, index: int, shared_space: str | None) -> list[_Declarator]:
    """Empty if the tokens are not a list of declarators."""
    declarators = []
    while True:
        space, outermost = shared_space, index
        while tokens[index] in _POINTERS or tokens[index] in _QUALIFIERS or tokens[index] == "(":
            if tokens[index] in _POINTERS:
                space = None
            elif tokens[index] in _SPACES:
                space = tokens[index]
            index += 1
        if not is_word(tokens[index]):
            return []
        name = index
        index = tokens.after(outermost) if tokens[outermost] == "(" else name + 1
        while tokens[index := skip_attributes(tokens, index)] == "[":
            index = tokens.after(index)
        end = _end_of_declarator(tokens, index)
        if tokens[index] not in ("=", "{", "(", ",", ";") or tokens[end] not in (",", ";"):
            return []
        declarators.append(_Declarator(name, space, index if index < end else None, end))
        if tokens[end] == ";":
            return declarators
        index = end + 1


def _end_of_declarator(tokens: Tokens, index: int) -> int:
    """The comma or semicolon, but not a comma between template arguments."""
    while tokens[index := tokens.find(index, (",", ";", "<"))] == "<":
        closed = tokens.after_angles(index)
        is_template = closed is not None and "=" not in tokens.texts[index:closed]
        index = closed if closed is not None and is_template else index + 1
    return index


def _rewrite_locals(
    tokens: Tokens, place: Place, start: int, first: int, declarators: list[_Declarator], spelled: set[str]
) -> None:
    """Give each declarator a statement of its own, since they may differ in storage."""
    specifiers = tokens.spell(start, first)
    previous_end = None
    for declarator in declarators:
        storage = (
            "" if "static" in spelled or declarator.space not in ("threadgroup", "constant") else "static "
        )
        if declarator.space == "threadgroup":
            storage += _UNINITIALISED
        elif declarator.space == "constant" and "constexpr" not in spelled:
            storage += LOCAL_CONSTANT
        if previous_end is None:
            tokens.prepend(start, storage)
        else:
            tokens.append(previous_end, f" {storage}{specifiers} ")
        tokens.output[declarator.end] = ";"
        if declarator.space == "threadgroup" and declarator.initialiser is not None:
            _initialise_in_every_group(tokens, place, declarator, declarator.initialiser)
        elif declarator.space == "threadgroup":
            _construct_in_every_group(tokens, declarator)
        previous_end = declarator.end


def _construct_in_every_group(tokens: Tokens, declarator: _Declarator) -> None:
    """Every thread runs the constructor, so none may go on until all have."""
    name = tokens.output[declarator.name]
    condition = f"::metal::__mt::has_constructor<decltype({name})>"
    tokens.append(
        declarator.end, f" if constexpr ({condition}) {{ ::metal::__mt::construct({name}); {_BARRIER} }}"
    )


def _initialise_in_every_group(
    tokens: Tokens, place: Place, declarator: _Declarator, initialiser: int
) -> None:
    name = tokens.output[declarator.name]
    tokens.prepend(initialiser, f"; {{ ::metal::__mt::initial_value<decltype({name})> __mt_initial ")
    tokens.append(declarator.end, f" ::metal::__mt::initialise({name}, __mt_initial); }}")
    # Every thread stores the value, so a late one could undo an early one's work. A barrier is safe
    # only where all threads pass.
    if _is_kernel_body(tokens, place):
        tokens.append(declarator.end, f" {_BARRIER}")


def _is_kernel_body(tokens: Tokens, place: Place) -> bool:
    scope = place.scope
    at_top = scope.parent is not None and scope.parent.kind is Kind.NAMESPACE
    return at_top and "kernel" in tokens.texts[scope.statement : scope.brace]
