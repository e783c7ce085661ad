"""Just enough structure for the rewrites: a token's kind of scope, and where its statement starts."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from .tokens import Tokens, is_word

CLASS_KEYS = frozenset({"struct", "class", "union"})
_STRUCTURE = frozenset("{}();") | CLASS_KEYS | {"namespace", "enum", "extern"}
_TAKES_PARENTHESES = ("alignas", "__attribute__", "__declspec", "decltype", "coherent")


class Kind(Enum):
    NAMESPACE = auto()
    CLASS = auto()
    ENUM = auto()
    CODE = auto()  # a function body, a block or an initialiser


@dataclass(eq=False)
class Scope:
    kind: Kind
    parent: "Scope | None" = None
    statement: int = 0  # the first token of the declaration that the braces belong to
    keyword: int = -1  # `struct`, `namespace`...
    brace: int = -1
    name: int | None = None


class Place(NamedTuple):
    scope: Scope
    statement: int
    in_parentheses: bool


class Structure:
    """`places` has an entry for each token asked for."""

    def __init__(self, tokens: Tokens, wanted: set[int]) -> None:
        self.places: dict[int, Place] = {}
        self.classes: list[Scope] = []
        scope, statement, depth = Scope(Kind.NAMESPACE), 0, 0
        outer: list[Place] = []
        depths: list[int] = []
        announced: dict[int, Scope] = {}
        for index in sorted(wanted.union(tokens.positions(_STRUCTURE))):
            text = tokens.texts[index]
            if index in wanted:
                self.places[index] = Place(scope, statement, depth > 0)
            if text == "(":
                depth += 1
            elif text == ")":
                depth = max(depth - 1, 0)
            elif text == ";":
                statement = statement if depth else index + 1
            elif text == "{":
                outer.append(Place(scope, statement, depth > 0))
                depths.append(depth)
                inner = announced.pop(index, None) or Scope(Kind.CODE)
                inner.parent, inner.statement, inner.brace = scope, statement, index
                if inner.kind is Kind.CLASS:
                    self.classes.append(inner)
                scope, statement, depth = inner, index + 1, 0
            elif text == "}" and outer:
                goes_on = scope.kind in (Kind.CLASS, Kind.ENUM) or tokens[index + 1] in (",", ";", ")")
                (scope, statement, _), depth = outer.pop(), depths.pop()
                statement = statement if goes_on or depth else index + 1
            elif text in _STRUCTURE and text != "}" and (opened := _definition(tokens, index)):
                announced.setdefault(opened.brace, opened)


def _definition(tokens: Tokens, keyword: int) -> Scope | None:
    """The scope that a keyword such as `struct` opens, unless it only mentions a type."""
    text = tokens[keyword]
    if text == "extern":
        is_block = tokens[keyword + 1].startswith('"') and tokens[keyword + 2] == "{"
        return (
            Scope(Kind.NAMESPACE, keyword=keyword, brace=keyword + 2, name=keyword + 1) if is_block else None
        )
    kind = {"namespace": Kind.NAMESPACE, "enum": Kind.ENUM}.get(text, Kind.CLASS)
    index = skip_attributes(tokens, keyword + 1 + (tokens[keyword + 1] in CLASS_KEYS))
    name = None
    while is_word(tokens[index]):
        name, index = index, index + 1
        if tokens[index] == "<":
            index = tokens.after_angles(index) or index
        if tokens[index] != "::":
            break
        index += 1
    index = skip_attributes(tokens, index + (tokens[index] == "final"))
    if tokens[index] == ":":
        index = tokens.find(index, ("{", ";"))
    return Scope(kind, keyword=keyword, brace=index, name=name) if tokens[index] == "{" else None


def is_attribute(tokens: Tokens, index: int) -> bool:
    """Whether a complete `[[...]]` starts here."""
    if tokens[index] != "[" or tokens[index + 1] != "[" or index not in tokens.partners:
        return False
    return tokens.partners.get(index + 1) == tokens.partners[index] - 1


def skip_attributes(tokens: Tokens, index: int) -> int:
    while True:
        if is_attribute(tokens, index) or tokens[index].startswith("#"):
            index = tokens.after(index)
        elif tokens[index] in ("alignas", "__attribute__", "__declspec") and tokens[index + 1] == "(":
            index = tokens.after(index + 1)
        else:
            return index


def leading_words(tokens: Tokens, start: int) -> tuple[list[int], int]:
    """The words that open a declaration (its name too, unless `*` or `&` comes first) and their end."""
    words: list[int] = []
    index = skip_attributes(tokens, start)
    while is_word(tokens[index]) or tokens[index] == "::":
        if tokens[index] in CLASS_KEYS and (body := _definition(tokens, index)):
            following = tokens.after(body.brace)
        elif tokens[index] in _TAKES_PARENTHESES and tokens[index + 1] == "(":
            following = tokens.after(index + 1)
        else:
            following = tokens.after_name(index)
        words.append(index)
        index = skip_attributes(tokens, following)
    return words, index
