"""Lets a template deduce the length of `vec<T, N>` as any integer type.

Apple's vectors are built in, so `template <size_t N>` matches them. Ours is a class, whose length is an int.
"""

from metalloid._msl.frontend import declarations
from metalloid._msl.frontend.scopes import CLASS_KEYS
from metalloid._msl.frontend.tokens import Tokens

_OTHER_INTEGERS = frozenset(
    {
        "size_t",
        "uint",
        "unsigned",
        "short",
        "ushort",
        "uchar",
        "long",
        "ulong",
        "uint8_t",
        "uint16_t",
        "uint32_t",
    }
)


def rewrite(tokens: Tokens) -> None:
    if "vec" not in tokens.texts:
        return
    for start in tokens.positions({"template"}):
        head = tokens.after_angles(start + 1) if tokens[start + 1] == "<" else None
        if head is None or _is_new_type(tokens, head):
            continue
        for name in range(start + 3, head - 1):
            is_parameter = tokens[name - 2] in ("<", ",") and tokens[name + 1] in (",", ">")
            if is_parameter and tokens[name - 1] in _OTHER_INTEGERS:
                _make_int(tokens, start, head, name)


def _is_new_type(tokens: Tokens, head: int) -> bool:
    """Its arguments are given, not deduced, and other templates count on their types."""
    return tokens[head] == "using" or (tokens[head] in CLASS_KEYS and tokens[head + 2] != "<")


def _make_int(tokens: Tokens, start: int, head: int, name: int) -> None:
    """Only a parameter that the declaration deduces from vectors alone. In the body it keeps its type."""
    body = tokens.find(head, ("{", ";"))
    mentions = [index for index in range(head, body) if tokens[index] == tokens[name]]
    if not mentions or not all(_is_length(tokens, index) for index in mentions):
        return
    tokens.output[name - 1] = "int"
    for index in range(body, declarations.last_token(tokens, start)):
        if tokens[index] == tokens[name] and tokens[index - 1] not in (".", "->", "::"):
            tokens.output[index] = f"static_cast<{tokens[name - 1]}>({tokens[name]})"


def _is_length(tokens: Tokens, index: int) -> bool:
    return tokens[index - 4] == "vec" and tokens[index - 1] == "," and tokens[index + 1] == ">"
