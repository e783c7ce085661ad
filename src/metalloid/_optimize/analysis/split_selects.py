"""Splits an access through a chosen pointer, as in `c ? a[i] : b[i]` on vectors, into one for each choice.

Which is taken may depend on data, and yet each has an address that does not.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from metalloid._msl.ir.accesses import Access
from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.module import Function
from metalloid._msl.ir.pointers import Pointers, derived_from

_MAX_NESTED = 3


@dataclass(frozen=True)
class Choice:
    """An access that is made if `guard` holds. With its `lines`, it stands before that instruction of that block."""

    label: str
    index: int
    pointer: str
    guard: str = "true"
    lines: tuple[str, ...] = ()


class Choices:
    def __init__(self, function: Function, pointers: Pointers) -> None:
        self._blocks = {block.label: block for block in function.blocks}
        self._definitions = pointers.definitions
        self._numbers = itertools.count()

    def of(self, access: Access, pointer: str) -> Iterator[Choice]:
        whole = Choice(access.block.label, access.index, pointer)
        return self._split(whole, [], _MAX_NESTED if isinstance(access.size, int) else 0)

    def _split(self, choice: Choice, steps: Sequence[Instruction], depth: int) -> Iterator[Choice]:
        """`steps` are the offsets that are still to be added to the pointer, the first of them first."""
        offsets, root = list(steps), self._definitions.get(choice.pointer)
        while root and root.opcode == "getelementptr":
            offsets.insert(0, root)
            root = self._definitions.get(derived_from(root)[0])
        arms = list(self._arms(choice, root, offsets)) if root and depth else []
        for arm in arms:
            yield from self._split(arm, offsets, depth - 1)
        if not arms:
            yield self._offset(choice, steps)

    def _arms(self, choice: Choice, root: Instruction, offsets: Sequence[Instruction]) -> Iterator[Choice]:
        if root.opcode == "select":
            condition = root.operands[0].value
            for wanted, pointer in zip(("true", "false"), derived_from(root), strict=True):
                holds, guard = self._name(), self._name()
                lines = (
                    f"{holds} = icmp eq i1 {condition}, {wanted}",
                    f"{guard} = select i1 {choice.guard}, i1 {holds}, i1 false",
                )
                yield replace(choice, pointer=pointer, guard=guard, lines=choice.lines + lines)
        elif root.opcode == "phi" and self._can_move_up(choice, root, offsets):
            for pointer, label in root.incoming:
                yield Choice(label, len(self._blocks[label].instructions) - 1, pointer)

    def _can_move_up(self, choice: Choice, phi: Instruction, offsets: Sequence[Instruction]) -> bool:
        """Whether the access may as well stand at the end of each block that leads to its own."""
        indices = (index.value for offset in offsets for index in offset.operands[1:])
        return (
            not choice.lines
            and phi in self._blocks[choice.label].instructions
            and not any(index in self._definitions for index in indices)
            and all(len(self._blocks[label].successors) == 1 for _, label in phi.incoming)
        )

    def _offset(self, choice: Choice, steps: Sequence[Instruction]) -> Choice:
        for step in steps:
            name, (type_, _, *indices) = self._name(), step.fields
            line = f"{name} = getelementptr {', '.join([type_, f'ptr {choice.pointer}', *indices])}"
            choice = replace(choice, pointer=name, lines=(*choice.lines, line))
        return choice

    def _name(self) -> str:
        return f"%choice.{next(self._numbers)}"
