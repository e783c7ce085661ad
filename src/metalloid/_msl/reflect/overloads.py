"""Finds calls in which clang chose an overload by address space that Metal would not. See rewrite_overloads.py."""

import re

from metalloid._msl.ir.accesses import value_of
from metalloid._msl.ir.module import Function, Instruction

from .annotations import Unit

FOR_THREAD = "thread_overload"

_TO_GENERIC = re.compile(r"(\S+) = addrspacecast ptr addrspace\(\d\) \S+ to ptr(?:,|$)")
# Not from space 1, where clang also keeps literals and variables that have no address space.
_VARIABLE_TO_GENERIC = re.compile(r"addrspacecast \(ptr addrspace\([34]\)")


def is_misdirected(unit: Unit, caller: Function, call: Instruction) -> bool:
    """Whether this passes memory of another space to a `thread` overload."""
    if FOR_THREAD not in unit.attributes.get(call.callee or "", ()):
        return False
    converted = {cast[1] for instruction in caller if (cast := _TO_GENERIC.match(instruction))}
    pointers = (each for each in call.arguments if each.startswith("ptr ") and "byval" not in each)
    return any(value_of(each) in converted or _VARIABLE_TO_GENERIC.search(each) for each in pointers)
