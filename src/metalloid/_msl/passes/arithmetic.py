"""Where Metal defines what LLVM leaves undefined, and where a target needs help to be quick about it."""

import re
import struct

from metalloid._msl.ir.module import Instruction, Module

_BINARY = re.compile(r"(\S+) = (shl|lshr|ashr|[su]div|[su]rem) ((?:\w+ )*)i(\d+) (\S+), (\S+)")
_SATURATE = re.compile(r"llvm\.fpto([su])i\.sat\.i(8|16|32)\.f32")


def follow_metal_rules(instruction: Instruction) -> list[str]:
    """Masks a shift count, and keeps a division from trapping."""
    if "poison" in instruction and instruction.opcode not in (
        "insertvalue",
        "insertelement",
        "shufflevector",
    ):
        # What clang makes of a constant such as INT_MIN / -1. Metal gives some value, and LLVM would delete code.
        instruction = Instruction(re.sub(r"(?<= )poison\b", "zeroinitializer", instruction))
    binary = _BINARY.fullmatch(instruction)
    if not binary:
        return [instruction]
    result, opcode, flags, width, left, right = binary.groups()
    type_, bits = f"i{width}", int(width)
    safe = f"{result} = {opcode} {flags}{type_} {left}, {result}.safe"
    if opcode in ("shl", "lshr", "ashr"):
        # The optimiser also makes integers of widths such as 24 and 33, for which no mask will do.
        wrapped = (
            f"and {type_} {right}, {bits - 1}" if bits.bit_count() == 1 else f"urem {type_} {right}, {bits}"
        )
        return [f"{result}.safe = {wrapped}", safe]
    if right.isdigit() and int(right):
        return [instruction]
    if opcode.startswith("u"):
        return [f"{result}.safe = call {type_} @llvm.umax.{type_}({type_} {right}, {type_} 1)", safe]
    return [
        f"{result}.zero = icmp eq {type_} {right}, 0",
        f"{result}.lowest = icmp eq {type_} {left}, {-(1 << bits - 1)}",
        f"{result}.negate = icmp eq {type_} {right}, -1",
        f"{result}.overflow = and i1 {result}.lowest, {result}.negate",
        f"{result}.trap = or i1 {result}.zero, {result}.overflow",
        f"{result}.safe = select i1 {result}.trap, {type_} 1, {type_} {right}",
        safe,
    ]


def _float_literal(value: float) -> str:
    return "0x" + struct.pack(">d", value).hex().upper()


def expand_saturation(module: Module) -> None:
    """Spells out float-to-int saturation, which x86 would otherwise do one lane at a time."""

    def expand(instruction: Instruction) -> list[str] | None:
        conversion = _SATURATE.fullmatch(instruction.callee or "")
        if not conversion:
            return None
        signed, bits = conversion[1] == "s", int(conversion[2])
        r, x, type_ = instruction.result, instruction.arguments[0].split()[-1], f"i{bits}"
        low, beyond = (-(1 << bits - 1), 1 << bits - 1) if signed else (0, 1 << bits)
        return [
            f"{r}.inside = fpto{conversion[1]}i float {x} to {type_}",
            f"{r}.over = fcmp oge float {x}, {_float_literal(beyond)}",
            f"{r}.under = fcmp ole float {x}, {_float_literal(low)}",
            f"{r}.nan = fcmp uno float {x}, 0.0",
            f"{r}.top = select i1 {r}.over, {type_} {beyond - 1 if signed else -1}, {type_} {r}.inside",
            f"{r}.bounded = select i1 {r}.under, {type_} {low}, {type_} {r}.top",
            f"{r} = select i1 {r}.nan, {type_} 0, {type_} {r}.bounded",
        ]

    for function in module.functions.values():
        function.rewrite(expand)
