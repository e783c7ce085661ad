"""Arithmetic on vectors of threads.

An operation on uniform values stays scalar. One on regular values (a base plus a constant for each lane) is done on
the base where the result is regular too, since an address of that kind needs no gather.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from dataclasses import replace

from metalloid._msl.ir.instruction import (
    CASTS,
    FAST_MATH_FLAGS,
    FLOAT_ARITHMETIC,
    INTEGER_ARITHMETIC,
    Instruction,
)
from metalloid._msl.ir.layout import integer_bits

from .values import Code, Mask, Value, Widened, constant, trailing_zeros, wrapped

DIVISIONS = ("udiv", "sdiv", "urem", "srem")
OPERATIONS = {*INTEGER_ARITHMETIC, *FLOAT_ARITHMETIC, *CASTS, "icmp", "fcmp", "select", "fneg", "freeze"}
_INTRINSICS = (
    "abs smin smax umin umax ctpop ctlz cttz bitreverse bswap fshl fshr uadd.sat usub.sat sadd.sat ssub.sat scmp ucmp "
    "fabs sqrt fma fmuladd floor ceil trunc rint nearbyint round roundeven copysign minnum maxnum minimum maximum "
    "minimumnum maximumnum canonicalize is.fpclass fptosi.sat fptoui.sat"
)
_ELEMENTWISE = tuple(f"llvm.{name}." for name in _INTRINSICS.split())
_WITH_IMMEDIATE = ("llvm.abs.", "llvm.ctlz.", "llvm.cttz.", "llvm.is.fpclass.")
_SUFFIXES = {"half": "f16", "float": "f32", "double": "f64", "ptr": "p0", "bfloat": "bf16"}
_BITWISE = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
HINTS = ("llvm.lifetime.", "llvm.assume", "llvm.experimental.noalias.")  # which are dropped
MAX_OFFSET = 1 << 22  # a larger constant goes into the base
_MAX_PATTERNS = 6


def is_elementwise(instruction: Instruction) -> bool:
    return instruction.opcode in OPERATIONS or instruction.calls(*_ELEMENTWISE)


def is_harmless(instruction: Instruction) -> bool:
    """Whether it can neither fault nor be seen, whatever its operands."""
    if instruction.opcode in DIVISIONS:
        return (instruction.operands[1].integer or 0) > 0
    return is_elementwise(instruction) or instruction.opcode in ("getelementptr", "phi", "br")


def _takes_parity(instruction: Instruction) -> bool:
    if instruction.opcode == "trunc":
        return instruction.type == "i1"
    return (instruction.opcode, instruction.operands[-1].integer) in (("and", 1), ("srem", 2))


def suffix(type_: str, length: int) -> str:
    """How an intrinsic's name spells a vector."""
    return f"v{length}{_SUFFIXES.get(type_, type_)}"


def expression(instruction: Instruction, operands: Sequence[str], width: int | None = None) -> str:
    """The instruction with other operands, which are vectors if there is a `width`. It promises nothing."""

    def shaped(type_: str) -> str:
        return f"<{width} x {type_}>" if width else type_

    opcode, types = instruction.opcode, [shaped(operand.type) for operand in instruction.operands]
    typed = [f"{type_} {operand}" for type_, operand in zip(types, operands, strict=True)]
    head = " ".join(
        [opcode, *(flag for flag in instruction.flags if flag in FAST_MATH_FLAGS - {"nnan", "ninf"})]
    )
    if opcode == "call":
        name = str(instruction.callee)
        if instruction.calls(*_WITH_IMMEDIATE):
            typed[1] = str(instruction.operands[1]) if "fpclass" in name else "i1 false"
        if width:
            stem = next(stem for stem in _ELEMENTWISE if name.startswith(stem))
            name = stem + ".".join(f"v{width}{part}" for part in name.removeprefix(stem).split("."))
        return f"{head} {shaped(instruction.type)} @{name}({', '.join(typed)})"
    if opcode in CASTS:
        return f"{head} {typed[0]} to {shaped(instruction.type)}"
    if opcode == "select" or len(typed) == 1:
        return f"{head} {', '.join(typed)}"
    return " ".join(filter(None, (head, instruction.predicate, f"{typed[0]}, {operands[1]}")))


class Operations:
    def __init__(self, code: Code) -> None:
        self._code = code

    def apply(self, instruction: Instruction, values: list[Value], mask: Mask) -> Value:
        if all(value.is_uniform for value in values):
            return self._uniform(instruction, values)
        self._code.knows_parity |= _takes_parity(instruction) and not values[0].is_data
        return self._regular(instruction, values) or self.varying(instruction, values, mask)

    def _uniform(self, instruction: Instruction, values: list[Value]) -> Value:
        opcode, type_, known = instruction.opcode, instruction.type, [value.integer for value in values]
        if opcode == "select" and known[0] is not None:
            return values[2 - known[0]]
        if type_ == "i1" and (folded := self._folded_flag(instruction, values)):
            return folded
        zeros = 0
        if opcode in ("add", "sub", "or", "xor", "zext", "sext", "trunc"):
            zeros = min(value.zeros for value in values)
        elif opcode in ("mul", "shl"):
            zeros = values[0].zeros + (values[1].zeros if opcode == "mul" else known[1] or 0)
        return Value(
            type_, self._code.pure(expression(instruction, [str(each.base) for each in values])), zeros=zeros
        )

    def _folded_flag(self, instruction: Instruction, values: list[Value]) -> Value | None:
        """For `and`, `or` and their logical forms, where one operand is known."""
        opcode = instruction.opcode
        if opcode == "select" and values[2].integer == 0:
            opcode, values = "and", values[:2]
        elif opcode == "select" and values[1].integer == 1:
            opcode, values = "or", values[::2]
        for known, other in itertools.permutations(values) if opcode in _BITWISE else ():
            if known.integer is not None and opcode != "xor":
                return known if bool(known.integer) == (opcode == "or") else other
        return None

    def _regular(self, instruction: Instruction, values: list[Value]) -> Value | None:
        opcode, type_, code = instruction.opcode, instruction.type, self._code
        if opcode == "select":
            return self._chosen(instruction, *values)
        if type_ == "i1":
            return self._folded_flag(instruction, values)
        if not all(value.is_regular for value in values):
            return None
        first, second = values[0], values[-1]
        if opcode in ("add", "sub") or "disjoint" in instruction.flags:
            return self.sum(first, self.scaled(second, -1) if opcode == "sub" else second)
        if opcode in ("mul", "shl") and second.integer is not None:
            return self.scaled(first, second.integer if opcode == "mul" else 1 << second.integer % 64)
        if opcode == "freeze" or (
            opcode in ("trunc", "ptrtoint", "inttoptr", "bitcast") and "f" not in type_ and type_ != "double"
        ):
            if opcode == "inttoptr" and first.type != "i64":
                return None
            base = (
                code.pure(expression(instruction, [str(first.base)]))
                if first.base != "0" or type_ == "ptr"
                else "0"
            )
            return code.regular(type_, base, code.offsets(first), first.zeros)
        return self._without_carries(instruction, first, second.integer)

    def _without_carries(self, instruction: Instruction, value: Value, number: int | None) -> Value | None:
        """Where the offsets fill only bits that are 0 in the base, each bit belongs to one of the two."""
        opcode, type_, code = instruction.opcode, instruction.type, self._code
        offsets, bits = code.offsets(value), integer_bits(value.type) or 1
        zeros = min(value.zeros, bits - 1)  # the sign belongs to the base
        low = (1 << zeros) - 1
        if min(offsets) < 0 or max(offsets) > low:
            return None

        def on_base(operand: int | None) -> str:
            if value.base == "0" and opcode not in ("or", "xor"):
                return "0"
            return code.pure(
                expression(instruction, [str(value.base), str(operand)][: len(instruction.operands)])
            )

        if opcode in ("zext", "sext"):
            return code.regular(type_, on_base(None), offsets, zeros)
        if number is None:
            return None
        if opcode in _BITWISE:
            base = "0" if opcode == "and" and not number & ~low else on_base(number & ~low)
            return code.regular(
                type_, base, (_BITWISE[opcode](each, number & low) for each in offsets), zeros
            )
        if opcode in ("lshr", "ashr") and 0 <= number < bits:
            return code.regular(
                type_, on_base(number), (each >> number for each in offsets), max(zeros - number, 0)
            )
        return None

    def sum(self, first: Value, second: Value) -> Value:
        """Of regular integers."""
        code, type_ = self._code, first.type
        offsets = list(map(operator.add, code.offsets(first), code.offsets(second)))
        for value, other in ((first, second), (second, first)):
            if other.base == "0" or abs(other.integer or MAX_OFFSET) < MAX_OFFSET:
                return code.regular(
                    type_, str(value.base), (each + (other.integer or 0) for each in offsets), value.zeros
                )
        return code.regular(
            type_, code.pure(f"add {first.scalar}, {second.base}"), offsets, min(first.zeros, second.zeros)
        )

    def scaled(self, value: Value, factor: int) -> Value:
        """Of a regular integer."""
        code, factor = self._code, wrapped(factor, value.type)
        if value.integer is not None:
            return constant(value.type, value.integer * factor)
        base = (
            str(value.base)
            if factor == 1 or value.base == "0"
            else code.pure(f"mul {value.scalar}, {factor}")
        )
        offsets = (each * factor for each in code.offsets(value))
        return code.regular(value.type, base, offsets, value.zeros + trailing_zeros(factor))

    def _chosen(
        self, instruction: Instruction, condition: Value, first: Value, second: Value
    ) -> Value | None:
        code, type_ = self._code, instruction.type
        if condition.integer is not None:
            return first if condition.integer else second
        if type_ == "i1":
            return self._folded_flag(instruction, [condition, first, second])
        if not first.is_regular or not second.is_regular:
            return None
        if condition.is_uniform and (other := code.rebased(second, first.offsets)):
            return Value(
                type_, code.pure(f"select {condition.scalar}, {first.scalar}, {type_} {other}"), first.offsets
            )
        if (
            first.base == second.base
            and condition.patterns
            and len(condition.patterns) == 1
            and (first.offsets or second.offsets)
        ):
            (bits,) = condition.patterns
            offsets = (
                code.offsets(first if bits >> lane & 1 else second)[lane] for lane in range(code.width)
            )
            return code.regular(type_, str(first.base), offsets, first.zeros)
        return None

    def varying(self, instruction: Instruction, values: list[Value], mask: Mask) -> Value:
        code, opcode, type_ = self._code, instruction.opcode, instruction.type
        patterns = self._patterns(instruction, values)
        if patterns and any(value.is_uniform and value.integer is None for value in values):
            vector = self._on_bits(opcode, values)
        elif opcode == "ptrtoint":
            vector = code.as_integers(values[0], type_)
        elif opcode in DIVISIONS and not is_harmless(instruction):
            vector = self._divided(instruction, values[0], values[1], mask)
        elif (
            instruction.calls("llvm.fptosi.sat.", "llvm.fptoui.sat.")
            and values[0].type == "float"
            and type_ != "i64"
        ):
            vector = self._saturated(code.typed(values[0]), type_, instruction.calls("llvm.fptosi."))
        else:
            vector = code.pure(expression(instruction, [code.vector(value) for value in values], code.width))
        return Value(
            type_,
            vector=vector,
            widened=self._widened(instruction, values),
            patterns=patterns,
            in_any_lane=self._is_any_below(*values) if instruction.predicate == "ult" else None,
            is_data=any(value.is_data for value in values),
        )

    def _is_any_below(self, run: Value, bound: Value) -> str | None:
        """For a guard on consecutive numbers. A branch on a scalar is settled long before one on a vector."""
        code, last = self._code, self._code.width - 1
        if run.type != "i32" or not (run.is_regular and bound.is_uniform and run.offsets):
            return None
        if run.offsets != tuple(range(run.offsets[0], run.offsets[0] + code.width)):
            return None
        # In 32 bits, the last number is also small if the run has wrapped through 0.
        end = code.pure(f"zext i32 {code.moved('i32', str(run.base), run.offsets[last])} to i64")
        limit = code.pure(f"add i64 {code.pure(f'zext {bound.scalar} to i64')}, {last}")
        limit = code.pure(f"select i1 {code.pure(f'icmp eq {bound.scalar}, 0')}, i64 0, i64 {limit}")
        return code.pure(f"icmp ult i64 {end}, {limit}")

    def _on_bits(self, opcode: str, flags: list[Value]) -> str:
        """Given a vector, LLVM would put a uniform flag into a pattern one lane at a time."""
        code, type_ = self._code, f"i{self._code.width}"
        first, *_, last = bits = [
            code.pure(f"sext i1 {code.pure(f'freeze {each.scalar}')} to {type_}")
            if each.is_uniform
            else code.bits(code.pure(f"freeze {code.typed(each)}"))  # or one lane's poison would spoil all
            for each in flags
        ]
        if opcode == "select":
            changed = code.pure(f"and {type_} {first}, {code.pure(f'xor {type_} {bits[1]}, {last}')}")
            opcode, first = "xor", changed
        return code.pure(
            f"bitcast {type_} {code.pure(f'{opcode} {type_} {first}, {last}')} to {code.of('i1')}"
        )

    def _widened(self, instruction: Instruction, values: list[Value]) -> Widened | None:
        opcode, first, second = instruction.opcode, values[0], values[-1]
        if instruction.type != "i64":
            return None
        if opcode in ("zext", "sext") and first.type == "i32":
            return Widened(first, "sext" if "nneg" in instruction.flags else opcode)
        if opcode == "add" and first.is_uniform:
            first, second = second, first
        if not (widened := first.widened) or not second.is_uniform:
            return None
        if opcode == "add" or "disjoint" in instruction.flags:
            is_first = widened.addend == "0"
            return widened._replace(
                addend=str(second.base)
                if is_first
                else self._code.pure(f"add {second.scalar}, {widened.addend}")
            )
        if opcode in ("mul", "shl") and 0 < (second.integer or 0) < (32 if opcode == "shl" else MAX_OFFSET):
            factor = int(str(second.base)) if opcode == "mul" else 1 << int(str(second.base))
            addend = "0" if widened.addend == "0" else self._code.pure(f"mul i64 {widened.addend}, {factor}")
            return widened._replace(scale=widened.scale * factor, addend=addend)
        return None

    def _patterns(self, instruction: Instruction, values: list[Value]) -> frozenset[int] | None:
        opcode, everywhere = instruction.opcode, self._code.all_lanes
        if any(value.type != "i1" for value in values) or instruction.type != "i1":
            return None
        each = [
            value.patterns
            or (
                ()
                if not value.is_uniform
                else (0, everywhere)
                if value.integer is None
                else (everywhere * value.integer,)
            )
            for value in values
        ]
        if opcode == "select":
            found = {flags & first | ~flags & second for flags, first, second in itertools.product(*each)}
        elif opcode in _BITWISE:
            found = set(itertools.starmap(_BITWISE[opcode], itertools.product(*each)))
        else:
            found = set(each[0]) if opcode == "freeze" else set()
        return frozenset(found) if 0 < len(found) <= _MAX_PATTERNS else None

    def _divided(self, instruction: Instruction, dividend: Value, divisor: Value, mask: Mask) -> str:
        """No processor of ours divides vectors of integers, but doubles hold a 32-bit quotient exactly."""
        code, opcode, type_ = self._code, instruction.opcode, instruction.type
        vector, top = code.of(type_), code.vector(dividend)
        if (integer_bits(type_) or 64) > 32:
            tops = code.select(type_, mask.vector, top, "zeroinitializer")
            safe = code.select(type_, mask.vector, code.vector(divisor), f"splat ({type_} 1)")
            return code.emit(f"{opcode} {vector} {tops}, {safe}")
        bottom, result, sign, wide = code.vector(divisor), code.slot(vector), opcode[0], code.of("double")
        with code.alternatives() as done:
            if opcode.endswith("rem"):  # which usually wraps an index, and then seldom more than once
                less = code.pure(f"sub {vector} {top}, {bottom}")
                near = code.pure(
                    f"call {vector} @llvm.umin.{suffix(type_, code.width)}({vector} {top}, {vector} {less})"
                )
                fits = code.pure(f"icmp ult {vector} {near}, {bottom}")
                if sign == "s":
                    signs = code.pure(f"or {vector} {top}, {bottom}")
                    fits = code.select(
                        "i1",
                        code.pure(f"icmp sge {vector} {signs}, zeroinitializer"),
                        fits,
                        "zeroinitializer",
                    )
                with code.when(code.all_within(mask, fits), then=done):
                    code.do(f"store {vector} {near}, ptr {result}")
            as_doubles = (code.pure(f"{sign}itofp {vector} {each} to {wide}") for each in (top, bottom))
            quotient = code.pure(f"fdiv {wide} {', '.join(as_doubles)}")
            answer = code.pure(f"fpto{sign}i {wide} {quotient} to {vector}")
            if opcode.endswith("rem"):
                answer = code.pure(f"sub {vector} {top}, {code.pure(f'mul {vector} {answer}, {bottom}')}")
            code.do(f"store {vector} {answer}, ptr {result}")
        return code.emit(f"load {vector}, ptr {result}")

    def _saturated(self, floats: str, type_: str, is_signed: bool) -> str:
        """Spelt out, since x86 would convert one lane at a time."""
        code, bits = self._code, integer_bits(type_) or 0
        low, beyond = (-(1 << bits - 1), 1 << bits - 1) if is_signed else (0, 1 << bits)
        result = code.pure(f"fpto{'s' if is_signed else 'u'}i {floats} to {code.of(type_)}")
        for test, limit, answer in (("oge", beyond, beyond - 1), ("ole", low, low), ("uno", 0, 0)):
            holds = code.pure(f"fcmp {test} {floats}, splat (float {limit}.0)")
            result = code.select(type_, holds, f"splat ({type_} {wrapped(answer, type_)})", result)
        return result


def with_pattern(code: Code, bits: int, lanes: int) -> Value:
    """A flag whose value in each lane is known. Only `lanes` matter."""
    if bits & lanes in (0, lanes):
        return constant("i1", bool(bits & lanes))
    return replace(Value("i1", vector=code.flags(bits)), patterns=frozenset([bits]))
