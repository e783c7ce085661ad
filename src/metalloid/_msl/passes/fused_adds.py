"""Decides once whether `a * b + c` is rounded once or twice, before LLVM knows any of its operands.

Left to itself, LLVM rounds a product of two constants even where the processor would not. Which operands are
constants depends on what a variant pins, so a graph would give other bits than a direct call.
"""

from metalloid._msl.ir.instruction import Instruction

from .thread import ThreadBuild

_EITHER = {"llvm.fmuladd.f32": "llvm.fma.f32", "llvm.fmuladd.f16": "llvm.fma.f16"}


def settle_fused_adds(build: ThreadBuild) -> None:
    def settle(call: Instruction) -> list[str] | None:
        if call.callee not in _EITHER:
            return None
        (a, b, c), name, type_ = call.operands, call.result, call.type
        flags = "".join(f" {flag}" for flag in call.flags)
        if type_ in build.fused_types:
            return [f"{name} = call{flags} {type_} @{_EITHER[call.callee]}({a}, {b}, {c}){call.location}"]
        return [
            f"{name}.product = fmul{flags} {a}, {b.value}{call.location}",
            f"{name} = fadd{flags} {type_} {name}.product, {c.value}{call.location}",
        ]

    for function in build.module.functions.values():
        function.rewrite(settle)
