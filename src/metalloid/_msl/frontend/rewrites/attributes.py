"""Rewrites attributes such as `[[buffer(0)]]` as annotations, whose arguments clang evaluates and leaves in the IR."""

from typing import NamedTuple
from zlib import crc32

from metalloid._msl.frontend.diagnostics import Refusal
from metalloid._msl.frontend.scopes import Kind, Place, is_attribute, leading_words, skip_attributes
from metalloid._msl.frontend.tokens import Tokens, is_word

from . import classes
from .constants import GETTER_PREFIX, FunctionConstants

_STANDARD = frozenset(
    {"carries_dependency", "deprecated", "fallthrough", "likely", "maybe_unused"}
    | {"no_unique_address", "nodiscard", "noreturn", "unlikely"}
)
_TAKES_INTEGER = frozenset(
    {"attribute", "buffer", "color", "function_constant", "id", "index", "max_total_threads_per_threadgroup"}
    | {"raster_order_group", "sampler", "texture", "threadgroup"}
)
_BINDINGS = frozenset({"buffer", "sampler", "texture", "threadgroup"})
_TAKES_EXPRESSIONS = frozenset({"host_name", "required_threads_per_threadgroup"})
_NOT_FOR_BUILT_INS = frozenset({"const", "constant", "constexpr", "extern", "static"})


class _Attribute(NamedTuple):
    start: int  # its name
    stop: int

    @property
    def arguments(self) -> tuple[int, int] | None:
        return (self.start + 2, self.stop - 1) if self.stop - self.start > 3 else None


def annotation(name: str) -> str:
    return f'__attribute__((annotate("mt.{name}")))'


def declares_function_constant(tokens: Tokens, start: int, place: Place) -> bool:
    at_program_scope = place.scope.kind is Kind.NAMESPACE and not place.in_parentheses
    return at_program_scope and "function_constant" in tokens.texts[start : tokens.after(start)]


def rewrite(tokens: Tokens, start: int, place: Place, constants: FunctionConstants) -> None:
    """Rewrite the `[[...]]` that opens at `start`."""
    attributes = _metal_attributes(tokens, start)
    if not attributes or place.scope.kind in (Kind.CODE, Kind.ENUM):
        return
    for attribute in attributes:
        name = tokens[attribute.start]
        if name in _TAKES_INTEGER and attribute.arguments is None:
            raise Refusal(attribute.start, f"'{name}' needs an integer, as in [[{name}(1)]]")
        if name in _BINDINGS and place.scope.kind is Kind.NAMESPACE and not place.in_parentheses:
            raise Refusal(
                attribute.start, f"[[{name}]] at program scope is not supported: make it a parameter"
            )
        if name in _TAKES_INTEGER and attribute.arguments and constants.are_needed(*attribute.arguments):
            _defer(tokens, attribute, place, constants)
    if place.scope.kind is Kind.CLASS and not place.in_parentheses:
        _describe_field(tokens, start, attributes, place)
        return
    _annotate(tokens, start, attributes)
    _move_out_of_declarator(tokens, start)
    if not place.in_parentheses and not declares_function_constant(tokens, start, place):
        _define_built_in(tokens, place)


def _defer(tokens: Tokens, attribute: _Attribute, place: Place, constants: FunctionConstants) -> None:
    """An argument that depends on function constants becomes a function, which is run once they have values."""
    first, stop = attribute.start + 2, attribute.stop - 1
    if place.scope.kind is Kind.NAMESPACE:
        replacement = constants.getter(tokens.spell(first, stop), place)
    elif tokens[attribute.start] == "function_constant":  # a member is always present
        replacement = "1"
    else:
        raise Refusal(first, "a member's attribute cannot take its index from a function constant")
    tokens.erase(first, stop)
    tokens.output[first] = replacement


def _metal_attributes(tokens: Tokens, start: int) -> list[_Attribute]:
    attributes = []
    index, end = start + 2, tokens.partners[start + 1]
    while index < end:
        stop = tokens.find(index, (",",))
        if is_word(tokens[index]) and tokens[index] not in _STANDARD and tokens[index + 1] != "::":
            if stop != (tokens.after(index + 1) if tokens[index + 1] == "(" else index + 1):
                raise Refusal(index + 1, f"expected '(', ',' or ']]' after attribute '{tokens[index]}'")
            attributes.append(_Attribute(index, stop))
        index = stop + 1
    return attributes


def _annotate(tokens: Tokens, start: int, attributes: list[_Attribute]) -> None:
    """Arguments stay in their own tokens, so that an error in one points at it."""
    edited = tokens.output[start : tokens.after(start)]
    tokens.erase(start, tokens.after(start))
    for attribute in attributes:
        name = tokens[attribute.start]
        if attribute.arguments is None:
            tokens.output[attribute.start] = annotation(name)
            continue
        first, stop = attribute.arguments
        tokens.output[attribute.start] = f'__attribute__((annotate("mt.{name}",'
        tokens.output[stop] = ")))"
        if name in _TAKES_INTEGER or name in _TAKES_EXPRESSIONS:
            tokens.output[first:stop] = edited[first - start : stop - start]
        else:  # bare words, as in [[user(normal)]]
            tokens.output[first] = '"{}"'.format("".join(tokens.texts[first:stop]).replace('"', ""))
        if name in _TAKES_INTEGER and not tokens.output[first].startswith(GETTER_PREFIX):
            tokens.output[first - 1] = "static_cast<int>("
            tokens.prepend(stop, ")")


def _move_out_of_declarator(tokens: Tokens, start: int) -> None:
    """A GNU attribute cannot stand between a name and its `[4]` or `(...)`, but it can before the name."""
    stop = tokens.after(start)
    following = skip_attributes(tokens, stop)
    closes_declarator = tokens[following] == ")" and tokens[following + 1] == "["
    if tokens[following] not in ("[", "(") and not closes_declarator:
        return
    name = _name_before(tokens, start)
    if name is not None:
        tokens.prepend(name, tokens.spell(start, stop) + " ")
        tokens.erase(start, stop)


def _name_before(tokens: Tokens, start: int) -> int | None:
    """The word before an attribute, looking past array bounds and other attributes."""
    index = start - 1
    while tokens[index] == "]" and index in tokens.partners:
        index = tokens.partners[index] - 1
    return index if is_word(tokens[index]) else None


def _describe_field(tokens: Tokens, start: int, attributes: list[_Attribute], place: Place) -> None:
    values = {}
    for attribute in attributes:
        name, arguments = tokens[attribute.start], attribute.arguments
        values[name] = tokens.spell(*arguments) if arguments and name in _TAKES_INTEGER else "0"
        if name == "user" and arguments:  # stages only compare these names, so a checksum will do
            values[name] = str(crc32("".join(tokens.texts[slice(*arguments)]).encode()) >> 1)
    tokens.erase(start, tokens.after(start))
    index = skip_attributes(tokens, start)
    field = _name_before(tokens, start)
    if field is None or is_word(tokens[index]):  # the attribute comes before the name
        while tokens[index] not in ("", ";", "[", "=", "{", "(", "}") or is_attribute(tokens, index):
            field = index if is_word(tokens[index]) else field
            index = tokens.after(index)
    end = tokens.find(index, (";", "("))
    if field is not None and tokens[end] == ";":
        classes.describe_field(tokens, place.scope, tokens[field], values, end)


def _define_built_in(tokens: Tokens, place: Place) -> None:
    """A built-in at program scope becomes a plain variable: clang would fold a constant one to zero."""
    words, end = leading_words(tokens, place.statement)
    if (
        tokens[end] not in (";", ",")
        or len(words) < 2
        or tokens[words[0]] in ("template", "struct", "typedef")
    ):
        return
    if "static " in tokens.output[words[0]]:  # by an earlier attribute
        return
    for word in words:
        if tokens[word] in _NOT_FOR_BUILT_INS:
            tokens.erase(word, word + 1)
    tokens.prepend(words[0], "static ")
