"""Follows the values of local variables that were never set, to a branch, an address, a buffer or a texture.

A tag is the variable's number, and above that 1 more than the place of the first arithmetic on it: the line to blame.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from metalloid._msl.ir.accesses import Access
from metalloid._msl.ir.instruction import CASTS, FLOAT_ARITHMETIC, INTEGER_ARITHMETIC, Instruction
from metalloid._msl.passes.symbols import MATRIX

from .flow import THREADGROUP
from .marks import ASSIGNED, MAX_VARIABLES, OWN, RESULT, UNSET, has_mark, unset_variable
from .shadows import Rule, Shadows, Sink, simd_kind

_ARITHMETIC = INTEGER_ARITHMETIC | FLOAT_ARITHMETIC | {"fneg", "icmp", "fcmp"}


class UnsetValues(Shadows):
    suffix = "unset"
    shared_as = 0

    def filled_with(self, fill: Instruction) -> int:
        return unset_variable(self.flow.build.module, fill) or 0

    def rule(self, instruction: Instruction) -> Rule | None:
        opcode, values = instruction.opcode, [operand.value for operand in instruction.operands]
        if opcode == "freeze" and (variable := self.filled_with(instruction)):
            return Rule([], lambda: [f"or i32 {variable}, 0"], is_source=True)
        # SROA packs and unpacks the members of a union, of which only some need be set.
        is_packing = ".sroa." in str(instruction.result) and opcode in ("trunc", "lshr", "and")
        if is_packing or self._makes_room_for_bits(instruction):
            return None
        if opcode in CASTS or opcode == "freeze":
            return self.same_as(values[0])
        if opcode == "select":
            return Rule(values, partial(self._chosen, instruction))
        if opcode in ("and", "or") and self._is_logical(instruction):
            return Rule(values, partial(self._logical, instruction))
        is_call = instruction.calls(RESULT, "llvm.") or simd_kind(instruction) == MATRIX
        if opcode in _ARITHMETIC or opcode == "getelementptr" or is_call:
            values = values[2:] if instruction.calls(RESULT) else values
            return Rule(values, partial(self._used, instruction, values))
        return None

    def _makes_room_for_bits(self, instruction: Instruction) -> bool:
        """As the assignment of a bit field does, one field after another."""
        users = self.flow.users[str(instruction.result)] if instruction.opcode == "and" else []
        return (
            bool(users)
            and all(user.opcode in ("or", "store") for user in users)
            and any(user.opcode == "or" or instruction.operands[1].integer is not None for user in users)
        )

    def _is_logical(self, instruction: Instruction) -> bool:
        sources = (self.flow.definitions.get(operand.value) for operand in instruction.operands)
        is_widened = all(each and each.opcode == "zext" and each.operands[0].type == "i1" for each in sources)
        return instruction.type == "i1" or is_widened

    def _used(self, instruction: Instruction, values: Sequence[str]) -> list[str]:
        lines: list[str] = []
        tag, name = self.any_of(values, lines), self.flow.new_name()
        return [
            *lines,
            f"{name}.less = sub i32 {tag}, 1",
            f"{name}.is = icmp ult i32 {name}.less, {MAX_VARIABLES}",
            f"{name} = or i32 {tag}, {(self.flow.place(instruction) + 1) * (MAX_VARIABLES + 1)}",
            f"select i1 {name}.is, i32 {name}, i32 {tag}",
        ]

    def _chosen(self, select: Instruction) -> list[str]:
        name, condition = self.flow.new_name(), self.typed(select.operands[0].value)
        return [
            f"{name} = {self.choice(select).write()[0]}",
            f"{name}.is = icmp ne {condition}, 0",
            f"select i1 {name}.is, {condition}, i32 {name}",
        ]

    def _logical(self, instruction: Instruction) -> list[str]:
        """`false & x` is false, whatever x is."""
        name, operands = self.flow.new_name(), instruction.operands
        *lines, tag = self._used(instruction, [operand.value for operand in operands])
        for i, operand in enumerate(operands):
            lines += [
                f"{name}.{i}.set = icmp eq {self.typed(operand.value)}, 0",
                f"{name}.{i}.alone = icmp {'eq' if instruction.opcode == 'and' else 'ne'} {operand}, 0",
                f"{name}.{i} = and i1 {name}.{i}.set, {name}.{i}.alone",
            ]
        lines += [f"{name} = or i1 {name}.0, {name}.1", f"{name}.tag = {tag}"]
        return [*lines, f"select i1 {name}, i32 0, i32 {name}.tag"]

    def sinks(self) -> Iterator[Sink]:
        flow = self.flow
        if not any(UNSET in instruction for instruction in flow.function):
            return
        for instruction in flow.function:
            if instruction.opcode in ("br", "switch") and instruction.operands and has_mark(instruction, OWN):
                yield from (
                    []
                    if flow.is_ours(instruction)
                    else [self._sink(instruction, instruction.operands[0].value)]
                )
        for call in flow.watched("index"):
            yield self._sink(call, call.operands[0].value)
        for call in flow.watched("channel"):
            yield self._sink(call, call.operands[1].value, call.operands[0].value)
        copies: dict[tuple[str, str], list[Access]] = defaultdict(list)
        for access in flow.accesses:
            instruction, address = access.instruction, flow.address(access)
            if flow.is_ours(instruction) or any(root.kind == "texels" for root in flow.roots(access)):
                continue
            yield self._sink(instruction, address)
            if not access.writes or not flow.may_reach(access, "buffer") or instruction.opcode == "cmpxchg":
                continue
            if access.kind == "atomic" or has_mark(instruction, ASSIGNED):
                yield self._sink(instruction, flow.stored(access)[0], address)
            else:
                copies[access.block.label, instruction.location].append(access)
        for parts in copies.values():
            yield from self._sinks_of_struct(parts)

    def _sink(self, at: Instruction, value: str, address: str = "null") -> Sink:
        return Sink(at, [value], lambda: [self.report(at, self.of(value), address)])

    def _sinks_of_struct(self, parts: list[Access]) -> Iterator[Sink]:
        """A copy takes padding along, and members that do not apply. So it counts if all of it is unset."""
        flow, last = self.flow, parts[-1]
        source = flow.source_of_copy(last) if len(parts) == 1 else None
        # Without a name, it may be only the padding that SROA has left of a variable.
        if source and (flow.region(source) == THREADGROUP or any(root.name for root in flow.roots(source))):
            yield self.sink_of_copy(last, needs_all=True)
        values = [flow.stored(part)[0] for part in parts if part.instruction.opcode == "store"]
        for part in parts:
            if part.instruction.opcode == "store":
                yield self._sink_if_computed(part)

        def write() -> list[str]:
            lines, name, tag = [], flow.new_name(), self.of(values[0])
            for i, value in enumerate(values[1:]):
                lines.append(f"{name}.{i}.is = icmp ne {self.typed(value)}, 0")
                lines.append(f"{name}.{i} = select i1 {name}.{i}.is, i32 {tag}, i32 0")
                tag = f"{name}.{i}"
            return [*lines, self.report(last.instruction, tag, flow.address(last))]

        if len(values) == len(parts):
            yield Sink(last.instruction, values, write, needs_all=True)

    def _sink_if_computed(self, part: Access) -> Sink:
        """A member that came of arithmetic on an unset value is no padding."""
        value, name = self.flow.stored(part)[0], self.flow.new_name()
        return Sink(
            part.instruction,
            [value],
            lambda: [
                f"{name}.is = icmp ugt {self.typed(value)}, {MAX_VARIABLES}",
                f"{name} = select i1 {name}.is, {self.typed(value)}, i32 0",
                self.report(part.instruction, name, self.flow.address(part)),
            ],
        )
