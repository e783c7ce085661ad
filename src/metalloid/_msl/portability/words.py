"""Words that Apple's compiler refuses, anywhere or in some places: specification 1.5.4, 2.1, 4.2, 4.4, 5.1 and 6.16."""

import re
from collections.abc import Iterator
from typing import TypeAlias

from metalloid._msl.frontend import declarations
from metalloid._msl.frontend.library_subset import is_library_function
from metalloid._msl.frontend.scopes import CLASS_KEYS, Kind, Place, Scope, Structure, is_attribute
from metalloid._msl.frontend.tokens import Tokens, is_word

Found: TypeAlias = Iterator[tuple[int, str]]  # a token, and what is wrong there

SPACES = frozenset({"device", "constant", "threadgroup", "thread"})
SPACES |= {"threadgroup_imageblock", "ray_data", "object_data"}
_KEYWORDS = SPACES | declarations.STAGES

_RELAXED = "Use memory_order_relaxed, and order memory with a barrier or atomic_thread_fence"
_ABSENT = {
    "goto": "Use a loop, break or return",
    "dynamic_cast": "Use static_cast",
    "typeid": "Use a template or a tag",
    "new": "Declare a variable, or assign through a pointer",
    "register": "Remove it",
    "thread_local": "Use a local variable",
    "virtual": "Use a template, or a switch on a tag",
    "try": "Return a status",
    "throw": "Return a status",
    "memory_order_acquire": _RELAXED,
    "memory_order_release": _RELAXED,
    "memory_order_acq_rel": _RELAXED,
}
_BEFORE_SPECIFIER = frozenset({")", "const", "volatile", "&", *SPACES})  # Apple takes `void f() noexcept`
_ATOMIC_ACCESS = re.compile(r"atomic_\w+_explicit")
# These take one of the library's classes, through which C++ finds them.
_FOUND_BY_ARGUMENT = re.compile(r"(make_filled_)?simdgroup_\w+|simd_(all|any)|quad_(all|any)|as_type|_\w+")


def problems(tokens: Tokens) -> Found:
    yield from _absent(tokens)
    yield from _orders(tokens)
    yield from _unqualified(tokens)
    wanted = {*_KEYWORDS, "static", "main", "max_total_threads_per_threadgroup"}
    structure = Structure(tokens, set(tokens.positions(wanted)))
    derived = {tokens[scope.name] for scope in structure.classes if scope.name and _has_base(tokens, scope)}
    named = set()
    for index, place in structure.places.items():
        if tokens[index] in _KEYWORDS and _is_a_name(tokens, index, place):
            if tokens[index] not in named or _is_declared(tokens, index):  # not again at each use
                yield (
                    index,
                    f"'{tokens[index]}' is a keyword in Metal, so nothing can have that name.\nRename it.",
                )
            named.add(tokens[index])
        elif message := _misplaced(tokens, index, place):
            yield index, message
        elif derived and tokens[index] in declarations.STAGES:
            yield from _derived_arguments(tokens, index, derived)


def _absent(tokens: Tokens) -> Found:
    for index in tokens.positions({*_ABSENT, "delete", "long", "noexcept"}):
        word, before = tokens[index], tokens[index - 1]
        if word in _ABSENT:
            yield index, f"Metal 3.2 has no '{word}'.\n{_ABSENT[word]}."
        elif word == "delete" and before != "=":
            yield index, "Metal has no 'delete'.\nRemove it."
        elif word == "noexcept" and before not in _BEFORE_SPECIFIER:
            yield index, "Metal has no operator 'noexcept'.\nNothing throws, so write 'true'."
        elif word == before == "long":
            yield index, "Metal has no 'long long'.\nWrite 'long' or 'ulong', which have 64 bits."


def _orders(tokens: Tokens) -> Found:
    if "memory_order_seq_cst" not in tokens.texts:
        return
    for call in tokens.positions(set(filter(_ATOMIC_ACCESS.fullmatch, set(tokens.texts)))):
        if tokens[call + 1] == "(" and "memory_order_seq_cst" in tokens.texts[call : tokens.after(call + 1)]:
            yield call, f"In Metal 3.2 only a fence can be memory_order_seq_cst.\n{_RELAXED}."


def _unqualified(tokens: Tokens) -> Found:
    """Our vectors are classes in `metal`, so C++ finds the library through them. Apple's are built in."""
    if any(tokens[index - 1] == "namespace" for index in tokens.positions({"metal", "simd"})):
        return
    names = {text for text in set(tokens.texts) if is_library_function(text)}
    names = {name for name in names if not _FOUND_BY_ARGUMENT.fullmatch(name)}
    places = Structure(tokens, set(tokens.positions(names))).places
    calls = {}
    for index, place in places.items():
        before = tokens[index - 1]
        if before in (".", "->") or (before == "::" and tokens[index + 1] != ";"):
            continue
        if place.scope.kind is Kind.CODE and tokens[index + 1] == "(" and not _is_declared(tokens, index):
            calls[index] = tokens[index]
        else:  # the user's own, or named by a using-declaration
            names.discard(tokens[index])
    for index, name in calls.items():
        if name in names:
            yield (
                index,
                f"'{name}' is in the namespace metal.\nWrite 'metal::{name}', or add 'using namespace metal;'.",
            )


def _is_declared(tokens: Tokens, name: int) -> bool:
    return is_word(tokens[name - 1]) and tokens[name - 1] not in ("return", "else")


def _misplaced(tokens: Tokens, index: int, place: Place) -> str | None:
    word, is_in_code = tokens[index], place.scope.kind is Kind.CODE
    if word == "static":
        fix = "Remove 'static'. A table belongs at program scope, as 'constant'"
        return f"A variable in a function cannot be static.\n{fix}." if is_in_code else None
    if word == "main":
        is_function = place.scope.parent is None and not place.in_parentheses and tokens[index + 1] == "("
        return "No Metal function can be called 'main'.\nRename it." if is_function else None
    if word == "max_total_threads_per_threadgroup":
        if not _follows_parameters(tokens, index, place):
            return None
        return f"[[{word}]] cannot follow the parameters.\nPut it before 'kernel'."
    if word == "constant" and is_in_code and _declares_variable(tokens, index, place):
        return "A variable in a function cannot be 'constant'.\nWrite 'const', or move it to program scope."
    if word == "threadgroup" and is_in_code and _declares_variable(tokens, index, place):
        body = _function_body(place.scope)
        if "kernel" not in tokens.texts[body.statement : body.brace] and not _is_other_stage(tokens, body):
            return (
                "Only a kernel can declare a threadgroup variable.\n"
                "Declare it in the kernel, and pass this function a 'threadgroup' pointer."
            )
    return None


def _follows_parameters(tokens: Tokens, index: int, place: Place) -> bool:
    name = declarations.name_of(tokens, declarations.first_token(tokens, place.statement))
    opening = name and declarations.parameter_list(tokens, name)
    return bool(opening and index > tokens.after(opening))


def _is_a_name(tokens: Tokens, index: int, place: Place) -> bool:
    word, before, after = tokens[index], tokens[index - 1], tokens[index + 1]
    if before in (".", "namespace", "enum", *CLASS_KEYS) or place.scope.kind is Kind.ENUM:
        return True
    if word not in declarations.STAGES:
        return False
    start = next((at for at in range(index - 1, place.statement - 1, -1) if is_attribute(tokens, at)), None)
    if start is not None and index < tokens.after(start):
        return False
    is_at_program_scope = place.scope.kind is Kind.NAMESPACE and not place.in_parentheses
    return not (is_at_program_scope and (is_word(after) or after == "::" or is_attribute(tokens, index + 1)))


def _declares_variable(tokens: Tokens, space: int, place: Place) -> bool:
    """Whether the address space is that of a variable, and not of what a pointer points to or a type names."""
    head = tokens.texts[place.statement : space]
    if place.in_parentheses or not {"typedef", "using", "=", "return"}.isdisjoint(head):
        return False
    if head.count("<") > head.count(">"):
        return False
    index = space
    while is_word(tokens[index]) or tokens[index] == "::":
        index = tokens.after_name(index)
    return tokens[index] in ("[", ";", "=", ",", "{")


def _function_body(scope: Scope) -> Scope:
    while scope.parent is not None and scope.parent.kind is Kind.CODE:
        scope = scope.parent
    return scope


def _is_other_stage(tokens: Tokens, body: Scope) -> bool:
    head = tokens.texts[body.statement : tokens.find(body.statement, ("(",))]
    return not {"mesh", "object"}.isdisjoint(head)


def _has_base(tokens: Tokens, scope: Scope) -> bool:
    return ":" in tokens.texts[scope.keyword : scope.brace]


def _derived_arguments(tokens: Tokens, stage: int, derived: set[str]) -> Found:
    opening = tokens.find(stage, ("(", ";", "{"))
    for index in range(opening, tokens.after(opening)) if tokens[opening] == "(" else ():
        if tokens[index] in derived and tokens[tokens.after_name(index)] not in ("::", ">", ",", ")", "["):
            yield (
                index,
                f"An argument of a {tokens[stage]} function cannot be of a derived class, as '{tokens[index]}' is.\n"
                "Make its base a member.",
            )
