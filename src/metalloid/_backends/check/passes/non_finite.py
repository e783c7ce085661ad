"""Follows each NaN and each overflow from the operation that made it to a buffer or a texture.

A tag names that operation and its thread (values.h). A NaN that was loaded or written as a constant has none.
"""

from collections.abc import Iterator, Sequence
from functools import partial

from metalloid._backends.check.tables import Operation
from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.syntax import Operand
from metalloid._msl.passes.symbols import MATRIX, REDUCE, SHUFFLE

from .marks import NARROWING
from .shadows import Rule, Shadows, Sink, simd_kind

_REALS = ("half", "float")
_SIGNS = {"fadd": "+", "fsub": "-", "fmul": "*", "fdiv": "/", "frem": "%"}
# These keep a number's bits, or take them to and from the integers that a bfloat, a shuffle or a copy holds them in.
_MOVES = ("bitcast", "freeze", "fneg", "fpext", "zext", "trunc")
_WITH_POLES = ("atanh", "tanpi")  # their only infinities. The other functions have theirs at 0
_SIMD_FLOAT, _SIMD_PRODUCT, _SIMD_COMBINER = 0x200, 0x10, 0xF0


class NonFiniteValues(Shadows):
    suffix = "origin"
    shared_as = 1

    def rule(self, instruction: Instruction) -> Rule | None:
        opcode, operands = instruction.opcode, instruction.operands
        if opcode == "select":
            return self.choice(instruction)
        if opcode in _MOVES or (opcode in ("shl", "lshr") and self._moves_half(instruction)):
            return self.same_as(operands[0].value)
        if (function := self.flow.function_name(instruction)) == "bfloat_bits":
            return self.same_as(operands[2].value)
        if simd_kind(instruction) == MATRIX:
            return Rule(
                [each.value for each in operands], partial(self._product, instruction), is_source=True
            )
        if instruction.type not in _REALS:
            return None
        if function:
            return self._operation(instruction, function.removeprefix("fast_"), operands[2:])
        if opcode in _SIGNS:
            return self._operation(instruction, _SIGNS[opcode], operands)
        if opcode == "fptrunc" or (opcode in ("sitofp", "uitofp") and instruction.type == "half"):
            return self._operation(instruction, NARROWING, operands) if operands[0].type != "double" else None
        if instruction.calls("llvm."):
            return self._operation(instruction, str(instruction.callee).split(".")[1], operands)
        return None

    def _moves_half(self, shift: Instruction) -> bool:
        """By half of its width. The count has been masked."""
        count, mask = shift.operands[1], self.flow.definitions.get(shift.operands[1].value)
        count = mask.operands[0] if mask and mask.opcode == "and" else count
        return f"i{2 * (count.integer or 0)}" == shift.type

    def _number(self, instruction: Instruction, name: str, arity: int) -> int:
        operations = self.flow.tables.operations
        operations.append(Operation(self.flow.place(instruction), name, instruction.type, arity))
        return len(operations)

    def _operation(self, instruction: Instruction, name: str, operands: Sequence[Operand]) -> Rule | None:
        def write() -> list[str]:
            lines: list[str] = []
            result, *given = (
                self._as_float(each, lines, is_signed=instruction.opcode != "uitofp")
                for each in (Operand(instruction.type, str(instruction.result)), *operands)
            )
            spare = 3 - len(operands)
            site = 2 * self._number(instruction, name, len(operands)) + (name in _WITH_POLES)
            tags = [self.typed(each.value) for each in operands] + ["i32 0"] * spare
            arguments = ", ".join([f"i32 {site}", result, *given, *["float 1.0"] * spare, *tags])
            return [*lines, f"call i32 @__mt_check_real({arguments})"]

        if self.flow.is_ours(instruction) or len(operands) > 3:
            return None
        return Rule([each.value for each in operands], write, is_source=True)

    def _as_float(self, operand: Operand, lines: list[str], *, is_signed: bool = True) -> str:
        if operand.type == "float":
            return str(operand)
        cast = "fpext" if operand.type == "half" else "sitofp" if is_signed else "uitofp"
        lines.append(f"{(name := self.flow.new_name())} = {cast} {operand} to float")
        return f"float {name}"

    def exchange(self, call: Instruction) -> Rule:
        """A sum or a product over the lanes can itself overflow."""
        rule, operation = super().exchange(call), int(call.operands[0].value)
        if simd_kind(call) == SHUFFLE or not operation & _SIMD_FLOAT:
            return rule

        def write() -> list[str]:
            noun = "product" if operation & _SIMD_COMBINER == _SIMD_PRODUCT else "sum"
            name = f"simd_{noun}" if simd_kind(call) == REDUCE else f"a prefix {noun}"
            self.flow.set_argument(call, 6, f"i32 {self._number(call, name, 0)}")
            return rule.write()

        return Rule(rule.inputs, write, is_source=True)

    def _product(self, call: Instruction) -> list[str]:
        """Matrices leave no word to spare, so their tags go by calls of their own."""
        lines: list[str] = []
        tag = self.any_of([each.value for each in call.operands], lines)
        number = self._number(call, "simdgroup_multiply", 0)
        self.flow.before(call, *lines, f"call void @__mt_check_offer_tag(i32 {tag}, i32 {number})")
        return ["call i32 @__mt_check_take_tag()"]

    def sinks(self) -> Iterator[Sink]:
        flow = self.flow
        for call in flow.watched("channel"):
            yield self._sink(call, call.operands[1], call.operands[0].value)
        for access in flow.accesses:
            instruction = access.instruction
            if access.writes and flow.may_reach(access, "buffer") and not flow.is_ours(instruction):
                if instruction.opcode == "call":
                    yield self.sink_of_copy(access, needs_all=False)
                else:
                    stored = instruction.operands[0 if instruction.opcode == "store" else -1]
                    yield self._sink(instruction, stored, flow.address(access))

    def _sink(self, at: Instruction, stored: Operand, address: str) -> Sink:
        def write() -> list[str]:
            if stored.type not in _REALS:
                return [self.report(at, self.of(stored.value), address)]
            name = self.flow.new_name()  # two numbers that were moved together share a tag
            return [
                f"{name}.zero = fsub {stored}, {stored.value}",
                f"{name}.is = fcmp uno {stored.type} {name}.zero, {name}.zero",
                f"{name} = select i1 {name}.is, {self.typed(stored.value)}, i32 0",
                self.report(at, name, address),
            ]

        return Sink(at, [stored.value], write)
