"""Functions overloaded by address space. To clang, `thread` is the generic space, to which all the others convert.

So a `thread` overload could take a `device` argument from the overload that Metal would call. A template is
constrained not to, a tie goes to the other overload, and extraction refuses any such call that is left.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from metalloid._msl.frontend import declarations
from metalloid._msl.frontend.scopes import Kind, Place, Structure, leading_words
from metalloid._msl.frontend.tokens import Tokens
from metalloid._msl.reflect.overloads import FOR_THREAD

from .attributes import annotation
from .methods import qualifies_method

_SPACES = frozenset({"thread", "device", "constant", "threadgroup"})
_QUALIFIERS = ("thread", "const", "volatile")
_WINS_TIES = ' __attribute__((enable_if(true, ""))) '


class _Declaration(NamedTuple):
    """A function's, or a partial specialisation's, with an address space after its name."""

    name: int
    template: range  # the parameters of its innermost template, if it is one
    start: int  # what follows them
    in_thread: list[int]
    elsewhere: list[int]


def rewrite(tokens: Tokens, places: Mapping[int, Place]) -> None:
    """`places` has at least those of the address spaces."""
    if "thread" not in tokens.texts:
        return
    for overloads in _by_name(tokens, places).values():
        spaces = {tuple(tokens[i] for i in sorted(each.in_thread + each.elsewhere)) for each in overloads}
        is_overloaded = len(spaces) > 1 and any(each.elsewhere for each in overloads)
        for each in (each for each in overloads if each.in_thread):
            is_function = declarations.parameter_list(tokens, each.name) or tokens[each.name] == "operator"
            if is_function and is_overloaded:
                tokens.prepend(each.start, f" {annotation(FOR_THREAD)} ")
            if is_overloaded or not is_function:
                _constrain(tokens, each)


def break_tie(tokens: Tokens, candidate: int) -> bool:
    """Among the overloads of the function named here, prefers those with more of the other spaces."""
    places = Structure(tokens, set(tokens.positions(_SPACES))).places
    overloads = _by_name(tokens, places).get(_spelled(tokens, candidate), [])
    if any(qualifies_method(tokens, index, places[index]) for each in overloads for index in each.elsewhere):
        return False  # with the attribute, clang never calls a method that takes its object explicitly
    kept = (each for each in overloads if each.elsewhere and tokens.output[each.name].strip())
    untouched = [each for each in kept if _WINS_TIES not in tokens.output[each.start]]
    for each in untouched:
        tokens.prepend(each.start, _WINS_TIES * len(each.elsewhere))
    return bool(untouched)


def _by_name(tokens: Tokens, places: Mapping[int, Place]) -> dict[str, list[_Declaration]]:
    spaces = defaultdict(list)
    for index, place in places.items():
        if tokens[index] in _SPACES and place.scope.kind in (Kind.NAMESPACE, Kind.CLASS):
            spaces[place.statement].append(index)
    found = defaultdict(list)
    for statement, indices in spaces.items():
        if declaration := _declaration(tokens, statement, indices):
            found[_spelled(tokens, declaration.name)].append(declaration)
    return found


def _spelled(tokens: Tokens, name: int) -> str:
    return tokens[name] + (tokens[name + 1] if tokens[name] == "operator" else "")


def _declaration(tokens: Tokens, statement: int, spaces: list[int]) -> _Declaration | None:
    start, template = declarations.first_token(tokens, statement), range(0)
    while tokens[start] in ("public", "protected", "private"):
        start += 2
    while tokens[start] == "template":
        end = tokens.after_angles(start + 1) if tokens[start + 1] == "<" else None
        # An instantiation or a specialisation follows its template.
        if end is None or end == start + 3:
            return None
        start, template = end, range(start + 2, end - 1)
    name = declarations.name_of(tokens, start)
    if (
        name is None
        or tokens[start] in ("typedef", "using", "static_assert")
        or "kernel" in tokens.texts[start:name]
    ):
        return None
    if tokens[name] != "operator" and tokens[name + 1] not in ("(", "<"):
        return None
    if tokens.texts[name - 2 : name] == [">", "::"]:
        heads = tokens.texts[statement:start].count("template")
        template = template if heads > 1 else range(0)  # the only template is the class's
    in_thread = [index for index in spaces if index > name and tokens[index] == "thread"]
    elsewhere = [index for index in spaces if index > name and tokens[index] != "thread"]
    return _Declaration(name, template, start, in_thread, elsewhere)


def _constrain(tokens: Tokens, declaration: _Declaration) -> None:
    types = {tokens[i + 1] for i in declaration.template if tokens[i] in ("class", "typename")}
    deduced = sorted(types.intersection(_pointees(tokens, declaration)))
    if deduced:
        condition = " && ".join(f"::metal::__mt::in_thread<{name}>" for name in deduced)
        tokens.append(declaration.start - 1, f" requires({condition}) ")


def _pointees(tokens: Tokens, declaration: _Declaration) -> Iterator[str]:
    for index in declaration.in_thread:
        words = leading_words(tokens, index)[0]
        named = next((word for word in words if tokens[word] not in _QUALIFIERS), None)
        if named is None:  # as in `T thread*`
            yield tokens[index - 1 - (tokens[index - 1] in _QUALIFIERS)]
        elif tokens[named + 1] != "::":
            yield tokens[named]
