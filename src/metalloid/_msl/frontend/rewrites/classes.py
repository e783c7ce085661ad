"""Edits a user's structs so that reflection can see them, and so that they keep the rules that they have in Metal.

Each goes into the debug info with the attributes of its fields. MSL is C++14, but we compile it as C++23.
"""

from collections.abc import Iterator

from metalloid._msl.frontend.declarations import first_token
from metalloid._msl.frontend.scopes import Kind, Scope, leading_words, skip_attributes
from metalloid._msl.frontend.tokens import Tokens, is_word

_OTHER_SPACES = frozenset({"device", "constant", "threadgroup"})


def describe_field(tokens: Tokens, scope: Scope, field: str, attributes: dict[str, str], end: int) -> None:
    """Add a static member for each attribute after the `;` at `end`, where C++ allows one."""
    owner: Scope | None = scope
    while owner is not None and owner.kind is not Kind.NAMESPACE:
        if owner.kind is not Kind.CLASS or not ensure_name(tokens, owner):
            return
        owner = owner.parent
    for attribute, value in attributes.items():
        tokens.append(
            end, f" static constexpr int __mt_field_{attribute}__{field} = static_cast<int>({value});"
        )


def keep_in_debug_info(tokens: Tokens, scope: Scope) -> None:
    """Declare a pointer to the struct, since clang describes only the types that something uses."""
    words, end = leading_words(tokens, scope.statement)
    if tokens[end] != ";" or scope.keyword not in words or tokens[words[0]] == "template":
        return
    alias = _typedef_name(tokens, scope)
    name = scope.name if alias is None else alias
    if name is None or tokens[name - 1] == "::" or (namespace := _namespace_path(tokens, scope)) is None:
        return
    key = tokens[scope.keyword] if alias is None else ""
    # Weak, so that files which share the struct still link.
    pointer = f"__attribute__((weak)) {key} {namespace}{tokens.output[name]}* __mt_type_{scope.brace};"
    tokens.append(end, f" {pointer}")


def pack_vectors_too(tokens: Tokens, scope: Scope) -> None:
    """`__attribute__((packed))` passes over members that have constructors, as our vectors do. The pragma does not."""
    closed = tokens.after(scope.brace)
    around = (*range(scope.keyword, scope.brace), *range(closed, skip_attributes(tokens, closed)))
    is_packed = any(
        tokens[i] in ("packed", "__packed__") and tokens[i - 1] in ("(", ",", "::") for i in around
    )
    if is_packed and tokens[end := tokens.find(closed, (";",))] == ";":
        tokens.prepend(first_token(tokens, scope.statement), ' _Pragma("pack(push, 1)") ')
        tokens.append(end, ' _Pragma("pack(pop)") ')


def drop_defaulted_constructors(tokens: Tokens, scope: Scope) -> None:
    """Since C++20 they keep a struct from being an aggregate. The implicit ones do the same work."""
    if scope.name is None:
        return
    constructors = list(_constructors(tokens, scope.brace, tokens[scope.name]))
    defaulted = [
        (start, end) for start, end in constructors if tokens.texts[end - 2 : end] == ["=", "default"]
    ]
    for start, end in defaulted:
        # clang cannot default a copy from another address space, and copies from there without it.
        parameters = tokens.find(start, ("(",))
        copies_across = not _OTHER_SPACES.isdisjoint(tokens.texts[parameters : tokens.after(parameters)])
        if copies_across or len(defaulted) == len(constructors):
            tokens.erase(start, end)


def _constructors(tokens: Tokens, brace: int, name: str) -> Iterator[tuple[int, int]]:
    """The first token of each, and the `;` or `{` that ends its declaration."""
    start = index = brace + 1
    while index < tokens.after(brace) - 1:
        if tokens[index] == name and tokens[index - 1] not in ("~", "=", "operator"):
            opening = tokens.after_name(index)
            if tokens[opening] == "(":
                yield start, tokens.find(opening, (";", "{"))
        if tokens[index] in (";", "{", ":"):
            start = tokens.after(index)
        index = tokens.after(index)


def _namespace_path(tokens: Tokens, scope: Scope) -> str | None:
    """Such as `::physics::`. None inside a class, a function or an unnamed namespace."""
    path = "::"
    owner = scope.parent
    while owner is not None and owner.parent is not None:
        if owner.kind is not Kind.NAMESPACE or owner.name is None:
            return None
        if tokens[owner.keyword] == "namespace":
            path = f"::{tokens.spell(owner.keyword + 1, owner.name + 1)}{path}"
        owner = owner.parent
    return path


def ensure_name(tokens: Tokens, scope: Scope) -> str | None:
    """Only a named class may have static members, so `typedef struct {...} T` becomes `struct T`."""
    if scope.name is not None:
        return tokens.output[scope.name]
    alias = _typedef_name(tokens, scope)
    if alias is not None:
        tokens.output[scope.brace] = f" {tokens.output[alias]} {{"
    return None if alias is None else tokens.output[alias]


def _typedef_name(tokens: Tokens, scope: Scope) -> int | None:
    words, end = leading_words(tokens, scope.statement)
    if len(words) != 3 or tokens[words[0]] != "typedef" or tokens[end] not in (";", ","):
        return None
    return words[2] if is_word(tokens[words[2]]) else None
