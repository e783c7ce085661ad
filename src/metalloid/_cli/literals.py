"""Parses values as people type them: 3, 0.5f, true, 1,2,3, [[1,0],[0,1]] and {gain:2,bias:[0,1]}."""

import ast
import math
import re

_WORDS = {"true": True, "false": False, "inf": math.inf, "infinity": math.inf, "nan": math.nan}
_SUFFIX = re.compile(r"(?<![\w.])((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)[fFhHuU]\b")  # as in Metal source


def parse(text: str) -> object:
    """Any other word stays a string. Raises ValueError."""
    try:
        return _value(ast.parse(_SUFFIX.sub(r"\1", text.strip()), mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError(text) from None


def _value(node: ast.expr | None) -> object:
    match node:
        case ast.Constant(value=int() | float() | str() as value):
            return value
        case ast.Name(id=word):
            return _WORDS.get(word.lower(), word)
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign) if isinstance(
            number := _value(node.operand), int | float
        ):
            return -number if isinstance(sign, ast.USub) else number
        case ast.Tuple(elts=items) | ast.List(elts=items):
            return [_value(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            fields = {str(_value(key)): _value(value) for key, value in zip(keys, values, strict=True)}
            if len(fields) == len(keys):
                return fields
    raise ValueError


def parse_sides(text: str) -> tuple[int, ...] | None:
    """640,480 or 640x480, also in Python's parentheses. None for anything else."""
    if enclosed := re.fullmatch(r"\( *(.*?),? *\)", text):
        text = enclosed[1]
    # A side with a leading zero is a thousands separator's work, as in 1,000.
    if not re.fullmatch(r"(0|[1-9][0-9_]{0,25})( *[,x×] *[1-9][0-9_]{0,25})*", text):
        return None
    return tuple(int(side.replace("_", "")) for side in re.split("[,x×]", text))
