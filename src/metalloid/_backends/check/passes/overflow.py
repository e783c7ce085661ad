"""Follows the exact values of integers that have wrapped or been narrowed, to an index or a loop's bound.

A tag holds the operation and the exact value (integers.h), so a wrap that a later one undoes is no mistake. Taking bits
out of a value ends its tag: whoever masks, shifts far or takes a remainder has counted on the wrap.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, partial

from metalloid._backends.check.tables import Operation
from metalloid._msl.ir.cfg import loops_in, structure_of
from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.layout import integer_bits
from metalloid._msl.ir.syntax import Operand

from .flow import reached
from .marks import NARROWING, OWN, RESULT, SIGNED, has_mark
from .shadows import Rule, Shadows, Sink

# As `Arithmetic` in integers.h.
_OPERATIONS = {"add": "+", "sub": "-", "mul": "*", "shl": "<<", "trunc": NARROWING, "udiv": "/", "urem": "%"}
_COMPARISONS = ("lt", "le", "gt", "ge")
_SAME = ("zext", "sext", "bitcast", "freeze")
_CARRYING = ("add", "sub", "mul", "shl", "trunc", "phi", "select", *_SAME)
_LEAST_HASH_FACTOR = 1 << 20
_LARGEST_DIVISOR = 64  # a larger one takes a hash's top bits
_LARGEST_STEP_BACK = 256
_MAX_OPERATIONS = (1 << 16) - 1


class WrappedIntegers(Shadows):
    suffix = "exact"
    type = "i64"

    def _constant(self, operand: Operand) -> int | None:
        """Through the casts and the mask of a shift's count, which nothing has folded yet."""
        source = self.flow.definitions.get(operand.value)
        if source is None or source.opcode not in ("trunc", "and", *_SAME):
            return operand.integer
        if (value := self._constant(source.operands[0])) is None:
            return None
        if source.opcode == "and":
            return None if (mask := source.operands[1].integer) is None else value & mask
        return (
            value % (1 << (integer_bits(source.operands[0].type) or 0)) if source.opcode == "zext" else value
        )

    def _carried_to(self, name: str) -> Iterator[str]:
        for user in self.flow.users[name]:
            is_count = user.opcode == "shl" and user.operands[0].value != name
            if (user.opcode in _CARRYING and not is_count) or user.calls(RESULT):
                yield str(user.result)

    def _results(self, test: Callable[[Instruction], bool]) -> set[str]:
        """Those that pass the test, and all that is computed from them."""
        return reached((name for name, each in self.flow.definitions.items() if test(each)), self._carried_to)

    @cached_property
    def _mixed(self) -> set[str]:
        """What a hash or a generator gives."""

        def mixes(each: Instruction) -> bool:
            if each.opcode != "mul":
                return each.opcode == "xor"
            factors = [abs(factor) for factor in map(self._constant, each.operands) if factor is not None]
            if any(factor % 2 and factor >= _LEAST_HASH_FACTOR for factor in factors):
                return True
            is_doubling = any(factor.bit_count() == 1 for factor in factors)
            return not is_doubling and each.result in reached(
                self._carried_to(str(each.result)), self._carried_to
            )

        return self._results(mixes)

    @cached_property
    def _loaded(self) -> dict[str, set[int]]:
        """Each thread's own data, with the buffers that it comes from."""
        flow = self.flow
        reads = ((access, flow.roots(access)) for access in flow.accesses if access.instruction.result)
        return {
            str(access.instruction.result): set(map(id, roots))
            for access, roots in reads
            if not any(root.kind == "value" for root in roots)
        }

    @cached_property
    def _from_data(self) -> set[str]:
        return self._results(lambda each: each.result in self._loaded or each.opcode in ("lshr", "and", "or"))

    @cached_property
    def _packed(self) -> set[str]:
        """Fields of bits, of which a narrowing is meant to take the lowest."""
        shifts = (each for each in self.flow.function if each.opcode in ("lshr", "ashr"))
        shifted = {root for shift in shifts for root in self._loaded.get(shift.operands[0].value, ())}
        return self._results(
            lambda each: (
                each.opcode in ("lshr", "ashr", "shl", "and", "or")
                or not shifted.isdisjoint(self._loaded.get(str(each.result), ()))
            )
        )

    def rule(self, instruction: Instruction) -> Rule | None:
        opcode, operands = instruction.opcode, instruction.operands
        if opcode == "select":
            return self.choice(instruction)
        if opcode in _SAME or (instruction.calls(RESULT) and integer_bits(instruction.type)):
            return self.same_as(operands[0].value)
        if opcode == "getelementptr":
            return Rule([each.value for each in operands], partial(self._pointer, instruction))
        bits = integer_bits(instruction.type) or 0
        if bits < 8 or bits > 64 or bits.bit_count() != 1 or instruction.result in self._mixed:
            return None
        if opcode in ("add", "sub", "mul", "shl"):
            return self._operation(instruction, opcode, *operands, is_source=bits < 64)
        if opcode == "trunc" and not self._takes_a_field(instruction):
            return self._operation(
                instruction, opcode, operands[0], Operand(operands[0].type, "0"), is_source=True
            )
        if opcode == "urem" and operands[0].value not in self._from_data:
            return self._operation(instruction, opcode, *operands)
        if opcode in ("udiv", "sdiv", "lshr", "ashr") and (right := self._constant(operands[1])) is not None:
            divisor = right if "div" in opcode else 1 << right % 64
            if 0 < divisor <= _LARGEST_DIVISOR:
                return self._operation(instruction, "udiv", operands[0], Operand("i64", str(divisor)))
        return None

    def _takes_a_field(self, trunc: Instruction) -> bool:
        source = trunc.operands[0].value
        if source in self._packed or (trunc.type == "i8" and source in self._from_data) or ".sroa." in trunc:
            return True
        # `x + ushort(-1)`, where the constant has been widened to 65535.
        total, limit = self.flow.definitions.get(source), 1 << (integer_bits(trunc.type) or 0)
        terms = map(self._constant, total.operands) if total and total.opcode == "add" else ()
        return any(limit - min(_LARGEST_STEP_BACK, limit // 16) <= term < limit for term in terms if term)

    def _operation(
        self, instruction: Instruction, opcode: str, left: Operand, right: Operand, *, is_source: bool = False
    ) -> Rule | None:
        def write() -> list[str]:
            is_signed, operations = has_mark(instruction, SIGNED), self.flow.tables.operations
            if len(operations) >= _MAX_OPERATIONS:
                return ["or i64 0, 0"]
            operations.append(
                Operation(self.flow.place(instruction), _OPERATIONS[opcode], instruction.type, 2)
            )
            bits = integer_bits(instruction.type) or 0
            site = len(operations) | list(_OPERATIONS).index(opcode) << 16 | is_signed << 19 | bits << 20
            site |= (self._constant(right) is not None) << 27
            lines: list[str] = []
            numbers = (self._widened(each, "sext", lines) for each in (left, right))
            arguments = ", ".join([f"i32 {site}", *numbers, self.typed(left.value), self.typed(right.value)])
            return [*lines, f"call i64 @__mt_check_integer({arguments})"]

        return None if self.flow.is_ours(instruction) else Rule([left.value, right.value], write, is_source)

    def _widened(self, operand: Operand, cast: str, lines: list[str]) -> str:
        if operand.type == "i64":
            return str(operand)
        lines.append(f"{(name := self.flow.new_name())} = {cast} {operand} to i64")
        return f"i64 {name}"

    def _if_wrong(self, index: Operand, cast: str, lines: list[str]) -> str:
        """The index's tag, if it is not its exact value."""
        if self.of(index.value) == "0":
            return "0"
        value, name = self._widened(index, cast, lines), self.flow.new_name()
        lines.append(f"{name} = call i64 @__mt_check_index({value}, {self.typed(index.value)})")
        return name

    def _pointer(self, gep: Instruction) -> list[str]:
        lines: list[str] = []
        tag = self.of(gep.operands[0].value)
        for index in gep.operands[1:]:
            if (own := self._if_wrong(index, "sext", lines)) != "0":
                lines.append(f"{own}.is = icmp ne i64 {own}, 0")
                lines.append(f"{own}.first = select i1 {own}.is, i64 {own}, i64 {tag}")
                tag = f"{own}.first"
        return [*lines, f"or i64 {tag}, 0"]

    def sinks(self) -> Iterator[Sink]:
        flow = self.flow
        for access in flow.accesses:
            roots, address = flow.roots(access), flow.address(access)
            if not any(root.kind == "texels" or not root.name for root in roots):
                number = flow.tables.roots.index(roots[0]) if len(roots) == 1 else -1
                yield Sink(
                    access.instruction, [address], partial(self._access, access.instruction, address, number)
                )
        for call in flow.watched("index"):
            yield Sink(call, [call.operands[0].value], partial(self._coordinate, call))
        blocks = {block.label: block for block in flow.function.blocks}
        comparisons: dict[str, tuple[Instruction, bool]] = {}
        for loop in loops_in(structure_of(flow.function)):
            inside = set(loop.labels())
            for branch in (blocks[label].instructions[-1] for label in loop.labels()):
                stays = [target in inside for target in branch.targets]
                if branch.opcode == "br" and has_mark(branch, OWN) and len(set(stays)) == 2:
                    comparisons |= self._comparisons(branch.operands[0].value, stays[0], set())
        for comparison, goes_on_if in comparisons.values():
            values = [operand.value for operand in comparison.operands]
            yield Sink(comparison, values, partial(self._bound, comparison, goes_on_if))

    def _report(self, at: Instruction, tag: str, root: int) -> str:
        return f"call void @__mt_check_wrapped(i64 {tag}, i32 {root}, i32 {self.flow.place(at)})"

    def _access(self, at: Instruction, address: str, root: int) -> list[str]:
        return [self._report(at, self.of(address), root)]

    def _coordinate(self, call: Instruction) -> list[str]:
        lines: list[str] = []
        tag = self._if_wrong(call.operands[0], "zext", lines)
        return [*lines, self._report(call, tag, -1)]

    def _comparisons(
        self, condition: str, goes_on_if: bool, seen: set[str]
    ) -> dict[str, tuple[Instruction, bool]]:
        """Those of integers behind a loop's condition, each with the outcome that keeps the loop going."""
        source = self.flow.definitions.get(condition)
        if source is None or condition in seen:
            return {}
        seen.add(condition)
        if source.opcode == "icmp":
            is_ordering = str(source.predicate)[1:] in _COMPARISONS and integer_bits(source.operands[0].type)
            return {condition: (source, goes_on_if)} if is_ordering else {}
        values = [operand.value for operand in source.operands] if source.opcode in ("phi", "xor") else []
        if source.opcode == "phi":  # `a && b`, whose first half is a branch
            ends = (block.instructions[-1] for block in self.flow.function.blocks)
            labels = {label for value, label in source.incoming if value in ("true", "false")}
            early = (
                end
                for block, end in zip(self.flow.function.blocks, ends, strict=True)
                if block.label in labels
            )
            values += (end.operands[0].value for end in early if end.opcode == "br" and end.operands)
        outcome = goes_on_if != (source.opcode == "xor")
        return {
            name: each for value in values for name, each in self._comparisons(value, outcome, seen).items()
        }

    def _bound(self, comparison: Instruction, goes_on_if: bool) -> list[str]:
        predicate, operands = str(comparison.predicate), comparison.operands
        # Counting down past 0, or `uint(x - 1) < n`, ends a loop by a wrap on purpose. Counting up from one does not.
        counts_up = any(map(self._counts_up, operands))
        site = (
            _COMPARISONS.index(predicate[1:]) | (predicate[0] == "u") << 2 | goes_on_if << 3 | counts_up << 4
        )
        lines: list[str] = []
        numbers = [self._widened(each, "zext" if predicate[0] == "u" else "sext", lines) for each in operands]
        arguments = ", ".join([f"i32 {site}", *numbers, *(self.typed(each.value) for each in operands)])
        return [*lines, f"call void @__mt_check_bound({arguments}, i32 {self.flow.place(comparison)})"]

    def _counts_up(self, counter: Operand) -> bool:
        phi = self.flow.definitions.get(counter.value)
        steps = (
            (self.flow.definitions.get(value) for value, _ in phi.incoming)
            if phi and phi.opcode == "phi"
            else ()
        )
        return any(
            step.opcode == "add"
            and step.operands[0].value == counter.value
            and (step.operands[1].integer or 0) > 0
            for step in steps
            if step
        )
