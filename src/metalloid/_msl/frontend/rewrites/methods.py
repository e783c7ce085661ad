"""Member functions qualified by an address space, which clang allows only of an explicit object parameter.

`float get() const device` becomes `float get(this const device S& self)`. clang then points out each member that
the body names without an object, and a repair adds it.
"""

from collections.abc import Iterator

from metalloid._msl.frontend import declarations
from metalloid._msl.frontend.diagnostics import Refusal
from metalloid._msl.frontend.scopes import CLASS_KEYS, Kind, Place, Scope, Structure
from metalloid._msl.frontend.tokens import Tokens, is_word

from . import classes

SELF = "__mt_self"
_CV = ("const", "volatile")
_OTHER_SPACES = ("device", "constant", "threadgroup")
_FOLLOWERS = frozenset({*_CV, "{", ";", ":", "=", "&", "&&", "->", "noexcept", "["})


def qualifies_method(tokens: Tokens, index: int, place: Place) -> bool:
    """Whether this address space follows a parameter list."""
    if place.in_parentheses or place.scope.kind is Kind.CODE or tokens[index + 1] not in _FOLLOWERS:
        return False
    opening = tokens.partners.get(_closing(tokens, index))
    if opening is None or tokens[opening] != "(":
        return False
    return tokens[opening - 1] not in ("decltype", "__attribute__", "alignas", "coherent")


def rewrite(tokens: Tokens, qualifiers: dict[int, Place]) -> None:
    """`qualifiers` are in the order of the source, and exclude `thread`, which needs nothing."""
    for index, place in qualifiers.items():
        start = declarations.first_token(tokens, place.statement)
        while tokens[start] in ("public", "protected", "private"):
            start += 2
        opening = tokens.partners[_closing(tokens, index)]
        owner = _owner(tokens, start, place.scope)
        if owner is None:
            raise Refusal(index, f"only a member function of a named class can be '{tokens[index]}'")
        if tokens[opening - 1] == owner and tokens[opening - 2] != "operator":
            _rewrite_constructor(tokens, start, index, place.scope, owner)
        elif tokens[index + 1] == "=" and tokens[index + 2] == "default":
            if tokens.texts[opening - 2 : opening] == ["operator", "="] and place.scope.kind is Kind.CLASS:
                _define_assignment(tokens, start, opening, index, owner)
            else:
                tokens.erase(start, _end(tokens, index))
        else:
            _take_object_explicitly(tokens, opening, index, owner)


def _closing(tokens: Tokens, qualifier: int) -> int:
    index = qualifier - 1
    while tokens[index] in _CV:
        index -= 1
    return index


def _end(tokens: Tokens, index: int) -> int:
    """The token after a member function, from a token that follows its parameters."""
    index = tokens.find(index, ("{", ";"))
    while tokens[index] == "{" and tokens[tokens.after(index)] in (",", "{"):  # a member's initialiser
        index = tokens.find(tokens.after(index), ("{", ";"))
    return tokens.after(index)


def _owner(tokens: Tokens, start: int, scope: Scope) -> str | None:
    if scope.kind is Kind.CLASS:
        return classes.ensure_name(tokens, scope)
    name = declarations.name_of(tokens, start)
    if name is None or tokens[name - 1] != "::":
        return None
    index, depth = name - 2, 0
    while index > start and (depth or not is_word(tokens[index])):
        depth += {">": 1, "<": -1}.get(tokens[index], 0)
        index -= 1
    return tokens[index]


def _take_object_explicitly(tokens: Tokens, opening: int, qualifier: int, owner: str) -> None:
    closing, stop = tokens.partners[opening], qualifier + 1
    while tokens[stop] in (*_CV, "&", "&&"):
        stop += 1
    qualifiers = tokens.spell(closing + 1, stop).replace("&", "")
    tokens.erase(closing + 1, stop)
    if tokens.texts[opening + 1 : closing] == ["void"]:
        tokens.erase(opening + 1, closing)
    comma = ", " if tokens.spell(opening + 1, closing) else ""
    tokens.append(opening, f"this {qualifiers} {owner}& {SELF}{comma}")
    for index in range(stop, _end(tokens, stop)):
        if tokens[index] == "this":
            tokens.output[index] = f"(&{SELF})"


def _define_assignment(tokens: Tokens, start: int, opening: int, qualifier: int, owner: str) -> None:
    """clang cannot default it, and the implicit one would tie with assignments from other types."""
    other = next((word for word in _OTHER_SPACES if word in tokens.texts[opening:qualifier]), None)
    # Without the last, a temporary would prefer the implicit move.
    sources = [f"const __mt_{other} {owner}&"] if other else [f"const {owner}&", f"{owner}&&"]
    is_move = "&&" in tokens.texts[opening:qualifier]
    this = f"this {tokens.spell(tokens.after(opening), qualifier + 1)} {owner}& {SELF}"
    body = f"{{ ({owner}&){SELF} = (const {owner}&)other; return {SELF}; }}"
    tokens.erase(start, _end(tokens, qualifier))
    for source in () if is_move else sources:  # as a template, it leaves the implicit one in place
        tokens.append(start, f"template <class = void> auto& operator=({this}, {source} other) {body} ")


def _rewrite_constructor(tokens: Tokens, start: int, qualifier: int, scope: Scope, owner: str) -> None:
    """A constructor has no object parameter, so of those that differ only in their space one must stay."""
    space, stop = tokens[qualifier], _end(tokens, qualifier)
    tokens.erase(qualifier, qualifier + 1)
    twin = _twin(tokens, start, qualifier, scope)
    if twin is None:
        return
    differs = tokens.texts[qualifier + 1 : stop] != tokens.texts[twin : _end(tokens, twin)]
    is_default = tokens[qualifier - 2] == "(" and tokens[qualifier - 4] != "~"
    is_kept = differs and space == "threadgroup" and is_default and tokens[qualifier + 1] != "="
    for variable, is_part in _variables(tokens, space, owner) if differs else ():
        if is_part or (not is_kept and _calls_constructor(tokens, variable, owner, is_default)):
            raise Refusal(
                variable,
                f"'{tokens[variable]}' may need the '{space}' constructor of '{owner}', which differs from its "
                "'thread' one. That is not supported: give both the same body",
            )
    if is_kept:
        tokens.append(qualifier - 2, "::metal::__mt::in_threadgroup")
        if scope.kind is Kind.CLASS:
            tokens.prepend(start, "using __mt_has_threadgroup_constructor = void; ")
        return
    tokens.erase(start, stop)


def _twin(tokens: Tokens, start: int, qualifier: int, scope: Scope) -> int | None:
    """Where the definition starts of another constructor that has the same parameters, and is kept."""
    opening = tokens.partners[qualifier - 1]
    head = _without_names(tokens, opening)
    is_template = tokens[start] == "template"
    stop = tokens.after(scope.brace) if scope.kind is Kind.CLASS else tokens.last
    for index in range(scope.brace + 1, stop):
        if tokens[index] != "(" or tokens[index - 1] != tokens[opening - 1] or index == opening:
            continue
        after = tokens.after(index)
        is_kept = tokens[after] in ("thread", "{", ":", ";", "=") or (
            index < opening and tokens[after] in _OTHER_SPACES
        )
        same_head = tokens.texts[index - (opening - start) : index] == tokens.texts[start:opening]
        if not is_kept or tokens.output[index] != "(" or (is_template and not same_head):
            continue
        if tokens[index - 2] not in ("return", "=", ":") and _without_names(tokens, index) == head:
            return after + is_word(tokens[after])
    return None


def _without_names(tokens: Tokens, opening: int) -> list[str]:
    """The tokens of a parameter list, less the parameters' names."""
    return [
        tokens[index]
        for index in range(opening, tokens.after(opening))
        if not (
            is_word(tokens[index])
            and tokens[index + 1] in (",", ")")
            and tokens[index - 1] not in ("(", ",", "<", "::", "unsigned", *_CV)
        )
    ]


def _variables(tokens: Tokens, space: str, owner: str) -> Iterator[tuple[int, bool]]:
    """The names of those in a space that are of a class, or (with True) have it as a member or a base."""
    types, pending = {owner}, [(owner, False)]
    while pending:
        type_, is_part = pending.pop()
        for index, place in Structure(tokens, set(tokens.positions({type_}))).places.items():
            name = tokens.after_name(index)
            while tokens[name] in (*_CV, space):
                name += 1
            if place.in_parentheses or tokens[name] in ("*", "&", "&&", "(", "::"):
                continue
            head, holder = tokens.texts[place.statement : name], None
            if "typedef" in head or "using" in head:
                holder = declarations.name_of(tokens, place.statement), is_part
            elif space in head and is_word(tokens[name]):
                yield name, is_part
            elif ":" in head and not CLASS_KEYS.isdisjoint(head):
                holder = declarations.name_of(tokens, place.statement), True
            elif place.scope.kind is Kind.CLASS and tokens[name + 1] in (";", ",", "[", "=", "{"):
                holder = place.scope.name or tokens.after(place.scope.brace), True
            if holder and holder[0] is not None and tokens[holder[0]] not in types:
                types.add(tokens[holder[0]])
                pending.append((tokens[holder[0]], holder[1]))


def _calls_constructor(tokens: Tokens, variable: int, owner: str, is_default: bool) -> bool:
    """Whether its initialiser may call the default constructor, or else another. A copy of `Owner(...)` does not."""
    start = tokens.find(variable, ("=", "(", "{", ",", ";"))
    start += tokens[start] == "="
    if tokens[start] == owner:
        return False
    has_arguments = tokens[start] not in (",", ";") and tokens[start + 1] != "}"
    return has_arguments != is_default or tokens[variable + 1] == "["
