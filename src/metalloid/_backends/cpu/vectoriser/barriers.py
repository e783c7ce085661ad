"""Keeps a barrier's meaning when only some of a vector's lanes reach it.

A vector waits as a whole. But the threads that pass a barrier by must have done all their work before any goes on from
it, as in `if (i >= n) { tile[lane] = 0; return; }`. So their blocks are put first, and where that cannot be done the
kernel stays scalar.
"""

from collections.abc import Callable, Iterable

from metalloid._msl.ir.accesses import SINGLE_ACCESSES
from metalloid._msl.ir.cfg import edges_of, nested_order, postorder, reverse
from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.module import Function
from metalloid._msl.passes.symbols import BARRIER, BUILTIN_PREFIX, RENDEZVOUS

from .operations import HINTS, is_elementwise
from .values import Unvectorisable


class Barriers:
    def __init__(self, function: Function) -> None:
        self._function, self._edges = function, edges_of(function)
        self._before_work = self._leading_to(_is_seen_by_others)
        waiting = self._leading_to(
            lambda call: call.callee == RENDEZVOUS and call.operands[2].integer == BARRIER
        )
        # The successor that is searched first comes last.
        edges = {label: sorted(to, key=lambda each: each not in waiting) for label, to in self._edges.items()}
        self.order = nested_order(edges, function.blocks[0].label)

    def _leading_to(self, test: Callable[[Instruction], bool]) -> set[str]:
        found = [block.label for block in self._function.blocks if any(map(test, block.instructions))]
        return set(postorder({**reverse(self._edges), "": found}, "")) - {""}

    def leave_behind(self, labels: Iterable[str]) -> None:
        """Lanes that are bound for these blocks would get there only after the others have passed a barrier."""
        if self._before_work.intersection(labels):
            raise Unvectorisable("a barrier that the threads of a SIMD group may reach apart")

    def part_in(self, loop: set[str]) -> None:
        """The same for the lanes that leave a loop early."""
        self.leave_behind({to for label in loop for to in self._edges[label]} - loop)


def _is_seen_by_others(instruction: Instruction) -> bool:
    if instruction.opcode == "call":
        return not is_elementwise(instruction) and not instruction.calls(BUILTIN_PREFIX, *HINTS)
    return instruction.opcode in SINGLE_ACCESSES
