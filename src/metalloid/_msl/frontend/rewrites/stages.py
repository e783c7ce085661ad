"""Lets a draw's generated source name the type of a vertex or fragment function, whose helpers may share its name."""

from collections.abc import Iterable

from metalloid._msl.frontend import declarations
from metalloid._msl.frontend.scopes import Place
from metalloid._msl.frontend.tokens import Tokens

TWIN_PREFIX = "__mt_twin_of_"


def declare_twins(tokens: Tokens, places: Iterable[Place]) -> None:
    """Declares each such function again under the twin's name, if the source spells that."""
    wanted = {text for text in set(tokens.texts) if text.startswith(TWIN_PREFIX)}
    for statement in {place.statement for place in places} if wanted else ():
        start = declarations.first_token(tokens, statement)
        name = declarations.name_of(tokens, start)
        if name is None or TWIN_PREFIX + tokens[name] not in wanted or tokens[name - 1] == "::":
            continue
        is_instantiation = tokens[start] == "template" and tokens[start + 1] != "<"
        if declarations.stage_of(tokens, start) in ("vertex", "fragment") and not is_instantiation:
            before, after = tokens.spell(start, name), tokens.spell(name + 1, tokens.find(name, ("{", ";")))
            twin = f" {before} {TWIN_PREFIX}{tokens[name]} {after};"
            tokens.append(declarations.last_token(tokens, start), twin)
