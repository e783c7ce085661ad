"""Finds the extent and the name of declarations at program scope, from tokens alone, since we have no C++ parser."""

from .scopes import CLASS_KEYS, is_attribute, skip_attributes
from .tokens import Tokens, is_word

STAGES = frozenset({"kernel", "vertex", "fragment"})
_ALL_STAGES = STAGES | {"mesh", "object", "intersection"}
_TAKES_PARENTHESES = ("alignas", "__attribute__", "__declspec", "decltype")


def first_token(tokens: Tokens, statement: int) -> int:
    while tokens[statement].startswith("#"):
        statement += 1
    return statement


def last_token(tokens: Tokens, start: int) -> int:
    """The closing brace of a function, or else the semicolon."""
    index = tokens.find(start, ("{", ";"))
    if tokens[index] == "{" and is_function_body(tokens, start, index):
        return tokens.after(index) - 1
    return tokens.find(index, (";",))


def is_function_body(tokens: Tokens, start: int, brace: int) -> bool:
    name = name_of(tokens, start)
    if name is None or tokens[brace - 1] == "=":
        return False
    return tokens[name] == "operator" or parameter_list(tokens, name) is not None


def parameter_list(tokens: Tokens, name: int) -> int | None:
    """The parenthesis that follows a function's name."""
    index = skip_attributes(tokens, tokens.after_name(name))
    return index if tokens[index] == "(" else None


def name_of(tokens: Tokens, start: int) -> int | None:
    """The first name that a declaration declares."""
    name, index = None, start
    while tokens[index := skip_attributes(tokens, index)] not in ("", "(", "[", "=", ";", ",", ":", "}"):
        if tokens[index] == "operator":
            return index
        if tokens[index] == "{" and tokens[start] != "typedef":
            break
        if tokens[index] in _TAKES_PARENTHESES:
            index = tokens.after(index + 1)
        elif tokens[index] == "<":
            index = tokens.after_angles(index) or index + 1
        else:
            name = index if is_word(tokens[index]) and tokens[index] not in CLASS_KEYS else name
            index = tokens.after(index)
    return name


def stage_of(tokens: Tokens, start: int) -> str | None:
    """Such as "kernel", if this declares an entry point. The tokens must have been rewritten."""
    head = range(start, name_of(tokens, start) or start)
    stages = (index for index in head if tokens[index] in _ALL_STAGES and '"mt.' in tokens.output[index])
    return next((tokens[index] for index in stages), None)


def host_name(tokens: Tokens, start: int) -> str | None:
    """The argument of [[host_name]], if it is made of plain string literals."""
    index = start
    while tokens[index] not in ("", "{", ";"):
        stop = tokens.after(index)
        if is_attribute(tokens, index) and "host_name" in tokens.texts[index:stop]:
            opening = tokens.texts.index("host_name", index) + 1
            pieces = tokens.texts[opening + 1 : tokens.after(opening) - 1]
            is_plain = all(piece.startswith('"') and "\\" not in piece for piece in pieces)
            return "".join(piece[1:-1] for piece in pieces) if pieces and is_plain else None
        index = stop
    return None
