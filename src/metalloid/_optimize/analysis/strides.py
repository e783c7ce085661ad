"""The addresses of a kernel in one dimension as linear functions of the group and of the thread in it.

A trace lists the accesses of one grid. These hold for any number of groups, and so serve `groups=array`.
"""

from __future__ import annotations

from functools import cache as memoised
from typing import NamedTuple

from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.layout import measure, member_at, struct_members
from metalloid._msl.ir.module import Module
from metalloid._msl.ir.syntax import Operand
from metalloid._msl.passes.symbols import BUFFER, BUILTIN_PREFIX, THREAD
from metalloid._msl.toolchain import cache

from .footprint import Footprint
from .marks import ACCESS


class Linear(NamedTuple):
    per_group: int = 0
    per_thread: int = 0
    start: int = 0

    def plus(self, other: Linear) -> Linear:
        return Linear(*(ours + theirs for ours, theirs in zip(self, other, strict=True)))

    def times(self, factor: int) -> Linear:
        return Linear(*(each * factor for each in self))

    @property
    def is_constant(self) -> bool:
        return not (self.per_group or self.per_thread)


def strides_of(footprint: Footprint, group_size: int) -> list[Linear | None]:
    """For each site, in bytes from the start of its buffer. None where that is not known."""

    def find() -> list[Linear | None]:
        reader = _Reader(Module.parse(footprint.ir), group_size)
        marks = (call for call in reader.function if call.callee == ACCESS)
        return [reader.form(call.operands[2]) for call in marks]

    found = cache.cached_json("strides", [footprint.key, str(group_size)], find)
    return [Linear(*each) if each else None for each in found]


class _Reader:
    def __init__(self, module: Module, group_size: int) -> None:
        self._module, self.function = module, module.functions[THREAD]
        self._definitions, self.form = self.function.definitions(), memoised(self._form)
        self._builtins = {
            "thread_position_in_grid": Linear(group_size, 1),
            "threadgroup_position_in_grid": Linear(1),
            "thread_position_in_threadgroup": Linear(0, 1),
            "thread_index_in_threadgroup": Linear(0, 1),
            "threads_per_threadgroup": Linear(start=group_size),
        }

    def _form(self, operand: Operand) -> Linear | None:
        """Narrow integers are left out, since they wrap within a grid of a usual size."""
        if operand.integer is not None:
            return Linear(start=operand.integer)
        if operand.type not in ("ptr", "i32", "i64") or not (made := self._definitions.get(operand.value)):
            return None
        if made.opcode == "call":
            is_along_x = made.calls(BUILTIN_PREFIX) and made.operands[-1].integer == 0
            builtin = self._builtins.get(str(made.callee).removeprefix(BUILTIN_PREFIX))
            return Linear() if made.callee == BUFFER else builtin if is_along_x else None
        if made.gep:
            return self._element(made)
        if made.opcode in ("zext", "sext", "trunc", "freeze"):
            return self.form(made.operands[0])
        if made.opcode not in ("add", "or", "sub", "mul", "shl"):
            return None
        left, right = map(self.form, made.operands)
        if left is None or right is None:
            return None
        match made.opcode:
            case "add" | "or" if made.opcode == "add" or "disjoint" in made.flags:
                return left.plus(right)
            case "sub":
                return left.plus(right.times(-1))
            case "mul" if left.is_constant or right.is_constant:
                return left.times(right.start) if right.is_constant else right.times(left.start)
            case "shl" if right.is_constant and 0 <= right.start < 32:
                return left.times(1 << right.start)
        return None

    def _element(self, made: Instruction) -> Linear | None:
        assert made.gep
        address, type_ = self.form(made.gep.base), made.gep.type
        for depth, operand in enumerate(made.gep.indices):
            if address is None or (index := self.form(operand)) is None:
                return None
            if depth and struct_members(self._module, type_) is not None:
                type_, offset = member_at(self._module, type_, index.start)
                address = address.plus(Linear(start=offset))
            else:
                type_ = member_at(self._module, type_, 0)[0] if depth else type_
                address = address.plus(index.times(measure(self._module, type_)[0]))
        return address
