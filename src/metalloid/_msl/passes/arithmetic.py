"""Defines what Metal defines and LLVM does not: shift counts wrap, and a division never traps.

LLVM would otherwise delete the code around such an operation, or the CPU would stop at it.
"""

from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.layout import integer_bits

from .pipeline import Build

_SHIFTS, _DIVISIONS = ("shl", "lshr", "ashr"), ("sdiv", "udiv", "srem", "urem")
_START_FROM_POISON = ("insertvalue", "insertelement", "shufflevector")


def define_integer_arithmetic(build: Build) -> None:
    def define(instruction: Instruction) -> list[str] | None:
        if instruction.opcode not in _START_FROM_POISON:
            # What clang makes of a constant such as INT_MIN / -1. Metal gives some value.
            instruction = instruction.with_values({"poison": "zeroinitializer"})
        if instruction.opcode not in (*_SHIFTS, *_DIVISIONS):
            return [instruction]
        return [line + instruction.attachments for line in by_metal_rules(instruction.bare)]

    for function in build.module.functions.values():
        function.rewrite(define)


def by_metal_rules(operation: Instruction) -> list[str]:
    """Instructions that give the operation's result for any operands."""
    result, opcode, type_ = operation.result, operation.opcode, operation.type
    if opcode not in (*_SHIFTS, *_DIVISIONS) or not (bits := integer_bits(type_)):
        return [operation]
    left, right = operation.operands
    safe = operation.with_fields([str(left), f"{result}.safe"])
    if opcode in _SHIFTS:
        # The optimiser also makes integers of widths such as 24 and 33, for which no mask will do.
        wrapped = f"and {right}, {bits - 1}" if bits.bit_count() == 1 else f"urem {right}, {bits}"
        return [f"{result}.safe = {wrapped}", safe]
    if (right.integer or 0) > 0:
        return [operation]
    if opcode.startswith("u"):
        return [f"{result}.safe = call {type_} @llvm.umax.{type_}({right}, {type_} 1)", safe]
    return [
        f"{result}.zero = icmp eq {right}, 0",
        f"{result}.lowest = icmp eq {left}, {-(1 << bits - 1)}",
        f"{result}.negate = icmp eq {right}, -1",
        f"{result}.overflow = and i1 {result}.lowest, {result}.negate",
        f"{result}.trap = or i1 {result}.zero, {result}.overflow",
        f"{result}.safe = select i1 {result}.trap, {type_} 1, {right}",
        safe,
    ]
