"""Finds calls in which clang chose an overload by address space that Metal would not.

These are the calls that frontend/rewrites/overloads.py could not steer, and extraction refuses them.
"""

import re

from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.module import Function
from metalloid._msl.ir.syntax import read_operand

from .annotations import Unit

FOR_THREAD = "thread_overload"

# Not from space 1, where clang also keeps literals and variables that have no address space.
_VARIABLE_TO_GENERIC = re.compile(r"addrspacecast \(ptr addrspace\([34]\)")


def is_misdirected(unit: Unit, caller: Function, call: Instruction) -> bool:
    """Whether this passes memory of another space to a `thread` overload."""
    if FOR_THREAD not in unit.attributes.get(call.callee or "", ()):
        return False
    converted = {each.result for each in caller if each.opcode == "addrspacecast" and each.type == "ptr"}
    pointers = (each for each in call.arguments if each.startswith("ptr ") and "byval" not in each)
    return any(
        read_operand(each).value in converted or _VARIABLE_TO_GENERIC.search(each) for each in pointers
    )
