"""Reads a compiled file's return types and call graph, for draws and for finding which files must be linked."""

import re
from collections.abc import Sequence

from metalloid._msl.ir.syntax import mentioned_globals
from metalloid._msl.types import Type

from .annotations import Unit


def return_type(unit: Unit, symbol: str) -> Type:
    subprogram = unit.debug.node(str(unit.module.functions[symbol].debug_node))
    types = unit.module.metadata[unit.debug.node(subprogram["type"])["types"][1:]]
    return unit.debug.type(re.findall(r"!\{(null|!\d+)", types)[0])


def takes_from(unit: Unit, other: Unit) -> bool:
    """Whether the file uses a function or a variable that the other defines."""
    functions, variables = other.module.functions, other.module.variables
    external = (name for name, line in unit.module.variables.items() if line.is_external)
    return not functions.keys().isdisjoint(unit.module.declarations) or any(
        name in variables and not variables[name].is_external and name not in other.function_constants
        for name in external
    )


def reachable_symbols(units: Sequence[Unit], home: Unit, symbol: str) -> set[str]:
    """All that a function mentions, directly or through the functions that it calls in any of the files."""
    seen = {(home, symbol)}
    pending = [(home, symbol)]
    while pending:
        unit, name = pending.pop()
        if name in unit.module.functions:
            found = {(unit, other) for other in mentioned_globals(unit.module.functions[name].source)}
        else:
            found = {(other, name) for other in units if name in other.module.functions}
        pending += found - seen
        seen |= found
    return {name for _, name in seen}
