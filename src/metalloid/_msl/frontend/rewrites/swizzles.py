"""Declares the swizzles that a source uses, and rewrites nested ones so that they can be assigned to.

Our vectors have swizzles as properties: a getter gives a copy, and a setter takes the whole value.
"""

import re

from metalloid._msl.frontend.scopes import Kind, Structure
from metalloid._msl.frontend.tokens import Tokens

_SELECTOR = re.compile(r"[xyzw]{1,4}|[rgba]{1,4}")
_MEMBER_ACCESS = frozenset({".", "->"})
_PLAIN_MEMBERS = frozenset("xyzw")


def declarations(tokens: Tokens) -> str:
    """The value of __MT_SWIZZLES: vectors get only the swizzles that the rewritten source spells."""
    members = {tokens.output[index + 1] for index in tokens.positions(_MEMBER_ACCESS)} - _PLAIN_MEMBERS
    return " ".join(
        f"__MT_SWIZZLE({name}, {_listed(name)})" for name in sorted(filter(_SELECTOR.fullmatch, members))
    )


def rewrite(tokens: Tokens) -> None:
    """Make `v.zw.x` into `v.z`, and `v.zw[i]` into an index of `v`, so that they can be written."""
    chains = [index + 1 for index in tokens.positions(_MEMBER_ACCESS) if _starts_chain(tokens, index + 1)]
    if not chains:
        return
    fields = _field_names(tokens, {tokens[index] for index in chains})
    for index in chains:
        if tokens[index] in fields:
            continue
        if tokens[index + 1] == "[":
            _index_directly(tokens, index)
        else:
            _compose(tokens, index)


def _starts_chain(tokens: Tokens, index: int) -> bool:
    if len(tokens[index]) < 2 or not _SELECTOR.fullmatch(tokens[index]):
        return False
    if tokens[index + 1] == "[":
        return index + 1 in tokens.partners
    return tokens[index + 1] == "." and bool(_SELECTOR.fullmatch(tokens[index + 2]))


def _field_names(tokens: Tokens, names: set[str]) -> set[str]:
    """Those that a struct declares: without types, `s.rgb` could then be either."""
    mentions = {index for index in tokens.positions(names) if tokens[index - 1] not in _MEMBER_ACCESS}
    places = Structure(tokens, mentions).places if mentions else {}
    return {
        tokens[index]
        for index, place in places.items()
        if place.scope.kind is Kind.CLASS and not place.in_parentheses
    }


def _compose(tokens: Tokens, first: int) -> None:
    outer, inner = tokens.output[first], tokens[first + 2]
    if max(_components(inner)) < len(outer):
        tokens.output[first + 2] = "".join(outer[component] for component in _components(inner))
        tokens.erase(first, first + 2)


def _index_directly(tokens: Tokens, swizzle: int) -> None:
    tokens.output[swizzle] = f"template __mt_swizzle_at<{_listed(tokens.output[swizzle])}>"
    tokens.output[swizzle + 1] = "(("
    tokens.output[tokens.partners[swizzle + 1]] = "))"


def _components(name: str) -> list[int]:
    return ["xyzwrgba".index(letter) % 4 for letter in name]


def _listed(name: str) -> str:
    return ", ".join(map(str, _components(name)))
