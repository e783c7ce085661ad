"""Puts arguments that were given by position and by name into the signature's order, and words any mistake."""

from collections.abc import Mapping
from typing import Any

from metalloid._errors import ArgumentError
from metalloid._msl.signature import Signature

from .grids import GRID_CHOICES
from .wording import ParameterSite, counted, describe, suggestion

_GRID_KEYWORDS = ("threads", "groups", "group_size")


def in_order(
    signature: Signature, names: tuple[str, ...], positional: tuple[Any, ...], named: dict[str, Any]
) -> tuple[Any, ...]:
    """`names` are those of the signature's parameters. `named` may hold more of them under "args"."""
    if "args" in named:
        named = _with_escaped(signature, names, named)
    if len(positional) + len(named) == len(names):
        try:
            return (*positional, *[named[name] for name in names[len(positional) :]])
        except KeyError:
            pass
    raise ArgumentError(f"{signature.name}(): {_mistake(signature, names, len(positional), named)}")


def _with_escaped(signature: Signature, names: tuple[str, ...], named: dict[str, Any]) -> dict[str, Any]:
    escaped = named["args"]
    # A parameter that is itself called `args` may be passed as any other, unless the dict names it.
    if "args" in names and not (isinstance(escaped, Mapping) and escaped and escaped.keys() <= set(names)):
        return named
    if not isinstance(escaped, Mapping):
        raise ArgumentError(
            f"{signature.name}(): args= is {describe(escaped)}. It takes a dict of arguments by name; "
            "pass the others by position."
        )
    others = {name: value for name, value in named.items() if name != "args"}
    if repeated := sorted(others.keys() & escaped.keys()):
        raise ArgumentError(
            f"{signature.name}(): '{repeated[0]}' is given twice, by name and in args=. Remove one."
        )
    return {**others, **escaped}


def _mistake(signature: Signature, names: tuple[str, ...], positional: int, named: dict[str, Any]) -> str:
    declared = ", ".join(f"{parameter.type} {parameter.name}" for parameter in signature.parameters)
    usage = f"{signature.file}:{signature.line} declares {signature.name}({declared}), built-ins aside."
    for name in named:
        if name == "grid" and name not in names:
            return f"grid= could mean threads or threadgroups.\n{GRID_CHOICES}"
        if name not in names:
            return f"there is no parameter '{name}'.\n{suggestion(name, names + _GRID_KEYWORDS)}{usage}"
        if name in names[:positional]:
            return f"'{name}' is given twice, by position and by name.\n{usage}"
    if positional > len(names):
        return f"{counted(positional, 'argument')} given, but it takes {len(names)}.\n{usage}"

    missing = next(
        parameter for parameter in signature.parameters[positional:] if parameter.name not in named
    )
    if missing.name in _GRID_KEYWORDS:
        usage = (
            f'{missing.name}= sets the grid: pass this one by position, or as args={{"{missing.name}": ...}}.'
        )
    elif missing.kind == "threadgroup":
        usage = f"Pass its number of elements. {usage}"
    return f"'{missing.name}' is missing; {ParameterSite(signature, missing).declaration}.\n{usage}"
