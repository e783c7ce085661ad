"""Keeps our library out of the calls of a user's function that has the name of one of the library's.

Vectors and bfloat are built into Apple's compiler. Here they are classes in `metal`, so an unqualified call would
also find that namespace's functions by argument-dependent lookup. Parentheses round the name switch that off. They
go in at once where it could find nothing else, and otherwise where clang finds the call ambiguous. If the file
then does not compile, they come out again.
"""

from collections import defaultdict

from metalloid._msl.frontend.diagnostics import Diagnostic
from metalloid._msl.frontend.library_subset import is_library_function
from metalloid._msl.frontend.scopes import Kind, Place, Scope, Structure
from metalloid._msl.frontend.tokens import Tokens, is_word


def rewrite(tokens: Tokens) -> None:
    mentions = _mentions(tokens)
    by_name: dict[str, dict[int, Place]] = defaultdict(dict)
    for index, place in Structure(tokens, mentions).places.items() if mentions else ():
        by_name[tokens[index]][index] = place
    for places in by_name.values():
        declared = [index for index, place in places.items() if _declares(tokens, index, place)]
        homes = {_namespace(tokens, places[index].scope) for index in declared}
        if len(homes) == 1 and None not in homes:
            for index in (index for index in places if index > declared[-1]):
                if places[index].scope.kind is Kind.CODE:
                    _toggle(tokens, index)


def break_tie(tokens: Tokens, name: int, ambiguity: Diagnostic) -> bool:
    """Says whether it changed the call."""
    sources = {note.is_in_input for note in ambiguity.notes if note.message.startswith("candidate")}
    is_open = (
        is_library_function(tokens[name]) and _is_called(tokens, name) and not _is_enclosed(tokens, name)
    )
    if helps := is_open and sources == {True, False}:
        _toggle(tokens, name)
    return helps


def undo(tokens: Tokens) -> bool:
    """For source that counts on that lookup. Says whether anything changed."""
    enclosed = [index for index in _mentions(tokens) if _is_enclosed(tokens, index)]
    for index in enclosed:
        _toggle(tokens, index)
    return bool(enclosed)


def _mentions(tokens: Tokens) -> set[int]:
    names = {text for text in set(tokens.texts) if is_library_function(text)}
    return {index for index in tokens.positions(names) if _is_called(tokens, index)}


def _is_called(tokens: Tokens, name: int) -> bool:
    """Or declared. A member, or a name with a qualifier, has no such lookup."""
    return tokens[tokens.after_name(name)] == "(" and tokens[name - 1] not in (".", "->", "::", "template")


def _declares(tokens: Tokens, name: int, place: Place) -> bool:
    is_after_type = is_word(tokens[name - 1]) or tokens[name - 1] in (">", "*", "&", "]", ")")
    is_in_initialiser = "=" in tokens.texts[place.statement : name] and tokens[place.statement] != "template"
    return (
        place.scope.kind is not Kind.CODE
        and not place.in_parentheses
        and is_after_type
        and not is_in_initialiser
    )


def _namespace(tokens: Tokens, scope: Scope | None) -> tuple[str, ...] | None:
    """None inside a class."""
    names = []
    while scope is not None:
        if scope.kind is not Kind.NAMESPACE:
            return None
        names.append("" if scope.name is None else tokens[scope.name])
        scope = scope.parent
    return tuple(names)


def _is_enclosed(tokens: Tokens, name: int) -> bool:
    return tokens.output[tokens.after_name(name)].startswith(")") and tokens.output[name].endswith(
        f"({tokens[name]}"
    )


def _toggle(tokens: Tokens, name: int) -> None:
    """Repairs may have put text before the name."""
    text, opening = tokens[name], tokens.after_name(name)
    before = tokens.output[name].removesuffix(text)
    if _is_enclosed(tokens, name):
        tokens.output[name], tokens.output[opening] = before[:-1] + text, tokens.output[opening][1:]
    else:
        tokens.output[name] = f"{before}({text}"
        tokens.prepend(opening, ")")
