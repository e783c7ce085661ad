"""Splits an access through a chosen pointer, as in `c ? a[i] : b[i]` on vectors, into one for each choice.

So too a read at an index that data chooses, as in `u[v > 0 ? i - 1 : i + 1]`.
Which is taken may depend on data, and yet each has an address that does not.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from metalloid._msl.ir.accesses import Access
from metalloid._msl.ir.cfg import edges_of, reverse
from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.module import Function
from metalloid._msl.ir.pointers import Pointers, derived_from

_MAX_NESTED = 3
_MAX_STEPS = 40  # in the sum that an address is
_STEPS = {"add", "sub", "mul", "shl", "or", "sext", "zext", "trunc", "getelementptr"}


@dataclass(frozen=True)
class Choice:
    """An access that is made if `guard` holds. With its `lines`, it stands before that instruction of that block."""

    label: str
    index: int
    pointer: str
    guard: str = "true"
    lines: tuple[str, ...] = ()


class Choices:
    def __init__(
        self, function: Function, pointers: Pointers, loads_data: Callable[[Instruction], bool]
    ) -> None:
        self._blocks = {block.label: block for block in function.blocks}
        self._definitions = pointers.definitions
        self._numbers, self._loads_data = itertools.count(), loads_data
        self._before = reverse(edges_of(function))

    def of(self, access: Access, pointer: str) -> Iterator[Choice]:
        whole = Choice(access.block.label, access.index, pointer)
        if not isinstance(access.size, int):
            return iter([whole])
        by_pointer = list(self._split(whole, [], _MAX_NESTED))
        return iter(by_pointer if len(by_pointer) > 1 or access.writes else self._by_index(whole))

    def _by_index(self, choice: Choice) -> list[Choice]:
        steps = self._steps_to(choice.pointer)
        leaves = (self._definitions.get(name) for step in steps for name in step.uses)
        for root in (each for each in leaves if each and each.type in ("i32", "i64")):
            if root.opcode == "select" and self._is_data(root.uses[:1]):
                return [
                    self._rebuilt(arm, steps, {str(root.result): value.value})
                    for arm, value in zip(self._guarded(choice, root), root.operands[1:], strict=True)
                ]
            if root.opcode == "phi" and (arms := self._moved_up(choice, root, steps)):
                return arms
        return [choice]

    def _steps_to(self, pointer: str) -> list[Instruction]:
        """The arithmetic that gives it, in order. Empty if there is much."""
        steps: dict[str, Instruction] = {}

        def visit(name: str, depth: int) -> bool:
            step = self._definitions.get(name)
            if step and step.opcode in _STEPS and name not in steps:
                if not (depth and all(visit(each, depth - 1) for each in step.uses)):
                    return False
                steps[name] = step
            return len(steps) <= _MAX_STEPS

        return list(steps.values()) if visit(pointer, _MAX_STEPS) else []

    def _is_data(self, names: Sequence[str]) -> bool:
        pending, seen = list(names), set[str]()
        while pending:
            if (name := pending.pop()) in self._definitions and name not in seen:
                if self._loads_data(self._definitions[name]):
                    return True
                seen.add(name)
                pending += self._definitions[name].uses
        return False

    def _moved_up(self, choice: Choice, phi: Instruction, steps: Sequence[Instruction]) -> list[Choice]:
        """One at the end of each way through a `?:` or an `if`, if data chooses between them."""
        block, labels = self._blocks[choice.label], [label for _, label in phi.incoming]
        phis, own = block.instructions[: block.phi_count], {each.result for each in block.instructions}
        arms = [label for label in labels if len(self._blocks[label].successors) == 1]
        forks = {*labels, *(fork for label in arms for fork in self._before[label])}.difference(arms)
        if not (
            phi in phis
            and len(forks) == 1
            and self._is_data(self._blocks[min(forks)].instructions[-1].uses)
            and {name for step in steps for name in step.uses} & own
            <= {each.result for each in (*phis, *steps)}
        ):
            return []
        return [
            self._rebuilt(
                Choice(label, len(self._blocks[label].instructions) - 1, choice.pointer),
                [step for step in steps if step.result in own],
                {
                    str(each.result): value
                    for each in phis
                    for value, source in each.incoming
                    if source == label
                },
            )
            for label in labels
        ]

    def _rebuilt(self, choice: Choice, steps: Sequence[Instruction], values: Mapping[str, str]) -> Choice:
        """With these values in place of others."""
        names = {str(step.result): self._name() for step in steps}
        lines = (step.with_values({**values, **names}).renamed(names[str(step.result)]) for step in steps)
        return replace(choice, pointer=names[choice.pointer], lines=(*choice.lines, *lines))

    def _guarded(self, choice: Choice, select: Instruction) -> Iterator[Choice]:
        for wanted in ("true", "false"):
            holds, guard = self._name(), self._name()
            lines = (
                f"{holds} = icmp eq i1 {select.operands[0].value}, {wanted}",
                f"{guard} = select i1 {choice.guard}, i1 {holds}, i1 false",
            )
            yield replace(choice, guard=guard, lines=choice.lines + lines)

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
            for arm, pointer in zip(self._guarded(choice, root), derived_from(root), strict=True):
                yield replace(arm, pointer=pointer)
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
