"""Pointers, references and program-scope variables that lack their address space: specification 4 and 4.2.

clang cannot tell us, since to it `thread` is no address space at all. From tokens alone, `a * b` declares a pointer
only if `a` is known to name a type, so a name that is also a variable's is left alone.
"""

import re

from metalloid._msl.frontend import declarations
from metalloid._msl.frontend.scopes import CLASS_KEYS, Kind, Place, Structure, is_attribute
from metalloid._msl.frontend.tokens import Tokens, is_word

from .words import SPACES, Found

_BUILT_IN = re.compile(
    r"(packed_|atomic_|simdgroup_)?(bool|u?char|u?short|u?int|u?long|half|bfloat|float)(\d+(x\d)?)?"
    r"|void|auto|(un)?signed|size_t|ptrdiff_t|u?int\d+_t|sampler"
)
_TEMPLATE = re.compile(
    r"(packed_)?vec|(simdgroup_)?matrix|array(_ref)?|atomic|(texture|depth)(\dd|cube|_buffer)\w*"
)
_POINTERS = ("*", "&", "&&")
_QUALIFIERS = frozenset({"const", "volatile", *SPACES})
_NO_VARIABLE = frozenset(
    {"typedef", "using", "static_assert", "namespace", "friend", "enum", "template", *CLASS_KEYS}
)


def problems(tokens: Tokens) -> Found:
    types = _Types(tokens)
    for index in tokens.positions(types.names | types.templates):
        if types.is_type(index) and (pointer := _bare_pointer(tokens, index)):
            what = "pointer" if tokens[pointer] == "*" else "reference"
            written = " ".join(tokens.spell(index, pointer + 1).replace("(", "").split())
            yield (
                pointer,
                f"The {what} '{written}' has no address space.\n"
                "Write 'thread' before its type, or 'device', 'constant' or 'threadgroup' if that is where it points.",
            )
    for end, place in Structure(tokens, set(tokens.positions({";"}))).places.items():
        if name := _variable_outside_constant(tokens, place, end, types):
            where = "after the *" if "*" in tokens.texts[place.statement : name] else "before its type"
            yield (
                name,
                f"'{tokens[name]}' is at program scope, but not in the constant address space.\n"
                f"Write 'constant' {where}. What must change belongs in a buffer, or inside the kernel.",
            )


class _Types:
    """The words that name a type with no address space of its own."""

    def __init__(self, tokens: Tokens) -> None:
        self._tokens, words = tokens, set(tokens.texts)
        built_in = set(filter(_BUILT_IN.fullmatch, words))
        self.templates = set(filter(_TEMPLATE.fullmatch, words))
        self.may_have_space: set[str] = set()  # aliases such as that of `typedef device float T`
        self._namespaces = {"metal", *(tokens[index + 1] for index in tokens.positions({"namespace"}))}
        declared = {*self._classes(), *self._aliases()}
        self.names = built_in | {tokens[index] for index in declared} - self.may_have_space
        variables = (index for index in tokens.positions(self.names - built_in) if index not in declared)
        self.names -= {tokens[index] for index in variables if self._is_variable(index)}

    def _classes(self) -> list[int]:
        """With the parameters of templates."""
        tokens, found = self._tokens, []
        for index in tokens.positions({*CLASS_KEYS, "enum", "typename"}):
            name = index + (4 if tokens[index + 1] == "." else 1)
            is_qualifier = tokens[index] == "typename" and tokens[name + 1] in ("::", "<")
            if is_word(tokens[name]) and tokens[name] not in (*CLASS_KEYS, "alignas") and not is_qualifier:
                found.append(name)
        return found

    def _aliases(self) -> list[int]:
        tokens, found = self._tokens, []
        for index in tokens.positions({"typedef", "using"}):
            end = tokens.find(index, (";",))
            if tokens[index] == "using" and tokens[index + 2] != "=":
                continue
            name = index + 1 if tokens[index] == "using" else declarations.name_of(tokens, index)
            if name is None or _BUILT_IN.fullmatch(tokens[name]):
                continue
            body = tokens.find(index, ("{", ";"))
            spelled = tokens.texts[index:body] + tokens.texts[tokens.after(body) : end]
            if {*SPACES, "decltype", "typename", *self.may_have_space} & set(spelled):
                self.may_have_space.add(tokens[name])
            found.append(name)
        return found

    def _is_variable(self, index: int) -> bool:
        before, after = self._tokens[index - 1], self._tokens[index + 1]
        is_after_type = before in self.names or before in (">", *_POINTERS)
        return (is_after_type and after in ("=", ";", ",", ")", "[", "{", ">")) or after == "="

    def is_type(self, index: int) -> bool:
        tokens = self._tokens
        if tokens[index - 1] in (".", "->") or (tokens[index] not in self.names and tokens[index + 1] != "<"):
            return False
        return tokens[index - 1] != "::" or tokens[index - 2] in self._namespaces


def _bare_pointer(tokens: Tokens, type_: int) -> int | None:
    """The `*` or `&` after a type that has no address space. Apple asks for none at a second, as in `device T*&`."""
    index = tokens.after_name(type_)
    while tokens[index] in _QUALIFIERS:
        index += 1
    if tokens[index] not in _POINTERS and not _points_to_array(tokens, index, type_):
        return None
    if _has_space_before(tokens, type_) or not SPACES.isdisjoint(
        tokens.texts[tokens.after_name(type_) : index]
    ):
        return None
    return index + (tokens[index] == "(")


def _has_space_before(tokens: Tokens, index: int) -> bool:
    while tokens[index := index - 1] not in SPACES:
        opening = min(index, tokens.partners.get(index, index))
        if tokens[opening - 1] in ("coherent", "alignas", "__attribute__") or is_attribute(tokens, opening):
            index = opening
        elif not is_word(tokens[index]) and tokens[index] != "::":
            return False
    return True


def _points_to_array(tokens: Tokens, opening: int, type_: int) -> bool:
    """As `float (&a)[4]` does. `float4(*p)[0]` may be an expression."""
    if tokens[opening] != "(" or tokens[opening + 1] not in _POINTERS or tokens[opening + 3] != ")":
        return False
    index = opening + 4
    while tokens[index] == "[":
        index = tokens.after(index)
    is_declared = tokens[opening + 1] != "*" or tokens[index] == "=" or tokens[type_ - 1] == "const"
    return index > opening + 4 and is_declared


def _variable_outside_constant(tokens: Tokens, place: Place, end: int, types: _Types) -> int | None:
    """Its name, if that is what the statement declares."""
    if place.in_parentheses or place.scope.kind not in (Kind.NAMESPACE, Kind.CLASS):
        return None
    start = declarations.first_token(tokens, place.statement)
    while tokens[start] in ("public", "protected", "private"):
        start += 2
    while tokens[start] == "template" and tokens[start + 1] == "<":
        start = tokens.after_angles(start + 1) or end
    head: list[str] = []
    brace = tokens.find(start, ("{", "(", "=", ";"))
    if tokens[brace] == "{" and not CLASS_KEYS.isdisjoint(tokens.texts[start:brace]):  # `struct {...} name`
        head = [word for word in tokens.texts[start:brace] if word not in CLASS_KEYS]
        start = tokens.after(brace) - 1
    name = declarations.name_of(tokens, start + (tokens[start] == "}"))
    if name is None or not start < name < end or tokens[name] == "operator" or tokens[name - 1] == "~":
        return None
    head, following = head + tokens.texts[start:name], tokens.after_name(name)
    if not _NO_VARIABLE.isdisjoint(head) or "sampler" in head or "&" in head:
        return None
    if place.scope.kind is Kind.CLASS and "static" not in head:
        return None
    if tokens[following] == "(" and not re.match(r"[\d.-]", tokens[following + 1] + " "):
        return None  # a function
    if tokens.texts[following + 1 : following + 3] == [".", "."]:
        return None
    attributes = [at for at in range(start, end) if is_attribute(tokens, at)]
    if attributes and "function_constant" not in tokens.texts[start:end]:
        return None  # a built-in
    own = head[len(head) - head[::-1].index("*") :] if "*" in head else head
    return None if {"constant", "decltype", *types.may_have_space} & set(own) else name
