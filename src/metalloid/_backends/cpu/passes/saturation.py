"""Spells out float-to-int saturation, which x86 would otherwise do one lane at a time."""

import struct

from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.layout import integer_bits

from .build import CpuBuild


def expand_saturation(build: CpuBuild) -> None:
    for function in build.module.functions.values() if build.processor.is_x86 else ():
        function.rewrite(_expand)


def _expand(call: Instruction) -> list[str] | None:
    if not call.calls("llvm.fptosi.sat.", "llvm.fptoui.sat.") or call.operands[0].type != "float":
        return None
    signed, bits = call.calls("llvm.fptosi."), integer_bits(call.type)
    if bits not in (8, 16, 32):
        return None
    r, x, type_ = call.result, call.operands[0], call.type
    low, beyond = (-(1 << bits - 1), 1 << bits - 1) if signed else (0, 1 << bits)
    return [
        f"{r}.inside = {'fptosi' if signed else 'fptoui'} {x} to {type_}",
        f"{r}.over = fcmp oge {x}, {_float_literal(beyond)}",
        f"{r}.under = fcmp ole {x}, {_float_literal(low)}",
        f"{r}.nan = fcmp uno {x}, 0.0",
        f"{r}.top = select i1 {r}.over, {type_} {beyond - 1 if signed else -1}, {type_} {r}.inside",
        f"{r}.bounded = select i1 {r}.under, {type_} {low}, {type_} {r}.top",
        f"{r} = select i1 {r}.nan, {type_} 0, {type_} {r}.bounded",
    ]


def _float_literal(value: float) -> str:
    return "0x" + struct.pack(">d", value).hex().upper()
