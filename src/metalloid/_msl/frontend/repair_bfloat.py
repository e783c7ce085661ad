"""Finds where a bfloat must convert as a built-in number does, which our class cannot do by itself.

With an implicit conversion to every number, `c ? b : 0` would be ambiguous, since 0 also converts to bfloat.
"""

import re

from .diagnostics import Diagnostic
from .tokens import Rendering, Tokens

AS_NUMBER = "::metal::__mt::as_number"

_BFLOAT = r"'(?:[^']*' \(aka ')?(?:const |volatile |__\S+ )*(?:metal::)?bfloat(?: const| volatile)*'\)?"
_INTEGER = r"'(?:[^']*' \(aka ')?(?:const |volatile |__\S+ )*(?:(?:un)?signed )?(?:bool|char|short|int|long)'"
_CONVERSION = re.compile(
    rf"no viable conversion from (?:returned value of type )?{_BFLOAT} to (?:function return type )?{_INTEGER}"
    rf"|assigning to {_INTEGER}\)? from incompatible type {_BFLOAT}"
)
_ARGUMENT = re.compile(rf"no known conversion from {_BFLOAT} to {_INTEGER}")
_AMBIGUOUS_CALL = re.compile(r"call to (?:member function )?'\w+' is ambiguous")


def operands(diagnostic: Diagnostic, tokens: Tokens, rendering: Rendering) -> list[tuple[int, int]]:
    """The first and last token of each expression to pass through `AS_NUMBER`."""
    if _CONVERSION.match(diagnostic.message):
        return [
            (rendering.token_at(line, column), rendering.token_at(end_line, end_column - 1))
            for line, column, end_line, end_column in diagnostic.spans[-1:]
        ]
    # The message for an ambiguous call does not name the arguments' types.
    may_be_bfloat = _AMBIGUOUS_CALL.match(diagnostic.message) and "bfloat" in rendering.text
    if may_be_bfloat or any(map(_ARGUMENT.match, diagnostic.reasons)):
        return _arguments(tokens, rendering.token_at(diagnostic.line, diagnostic.column) + 1)
    return []


def _arguments(tokens: Tokens, opening: int) -> list[tuple[int, int]]:
    if tokens[opening] != "(" or opening not in tokens.partners:
        return []
    found, start = [], opening + 1
    while start < tokens.partners[opening]:
        end = tokens.find(start, (",", "<"))
        if tokens[end] == "<":  # the commas that follow may belong to a template
            break
        if start < end and tokens[start] != "{" and tokens[end - 1] != ".":
            found.append((start, end - 1))
        start = end + 1
    return found
