"""Numbers the places where threads meet: barriers and SIMD-group functions.

Each becomes `i64 __mt_rendezvous(thread, number, operation, six words)`. The numbers tell a back end who is
"active" under divergence, in the same way everywhere: of a SIMD group's lanes, those that wait at the lowest
number go first, together. So numbers follow program order, a loop that lanes could lap each other in starts
with a meeting that is numbered after its body, and barriers come last. Number 0 is the kernel's start.
"""

from collections.abc import Iterator, Sequence

from metalloid._errors import CompileError
from metalloid._msl.ir.cfg import Cycle, edges_of, nested_order, postorder
from metalloid._msl.ir.module import Block, Instruction, Module

from .hoist_shuffles import hoist_shuffles
from .loop_convergence import release_rounds
from .thread import THREAD

RENDEZVOUS = "__mt_rendezvous"
BARRIER, JOIN, SHUFFLE, BALLOT, REDUCE = range(5)  # these and the mask as in include/rendezvous.h
MEETING_MASK = 0xF
_WORDS = 6
_BARRIER_CALL, _JOIN_CALL, _SIMD_CALL = "__mt_barrier", "__mt_simd_barrier", "__mt_simd"


def count_meetings(module: Module) -> int:
    """The calls of SIMD-group functions, before they are numbered."""
    return sum(instruction.callee in (_JOIN_CALL, _SIMD_CALL) for instruction in module.functions[THREAD])


def keep_meetings_rolled(module: Module) -> None:
    """Stops LLVM from unrolling the loops that call SIMD-group functions. They must be inlined already."""
    for name in module.declarations.keys() & {_JOIN_CALL, _SIMD_CALL}:
        module.declarations[name] += " noduplicate"


def number_rendezvous(module: Module, *, watched: bool = False) -> list[int]:
    """Gives the operation of each number, from 1 on."""
    calls = {_BARRIER_CALL, _JOIN_CALL, _SIMD_CALL}
    for name, function in module.functions.items():
        if name != THREAD and any(instruction.callee in calls for instruction in function):
            raise CompileError(
                "error: a barrier or SIMD-group function in a recursive function is not supported.\n"
                "Write the recursion as a loop."
            )
    if not calls & module.declarations.keys():
        release_rounds(module)
        return []
    hoist_shuffles(module.functions[THREAD], leave_copy=watched)
    numbering = _Numbering(module)
    release_rounds(module)
    for name in calls:
        module.declarations.pop(name, None)
    module.add(f"declare i64 @{RENDEZVOUS}(ptr, i32, i32{', i32' * _WORDS}) convergent nounwind")
    return numbering.operations


class _Numbering:
    def __init__(self, module: Module) -> None:
        function = module.functions[THREAD]
        self.operations: list[int] = []
        self._blocks = {block.label: block for block in function.blocks}
        self._edges = edges_of(function)
        self._meeting = {
            block.label for block in function.blocks if any(self._find(block, _JOIN_CALL, _SIMD_CALL))
        }
        self._visit(nested_order(self._edges, function.blocks[0].label))
        for block in function.blocks:
            for index, call in self._find(block, _BARRIER_CALL):
                block.instructions[index] = self._meet(None, BARRIER, call.arguments, call.attachments)

    @staticmethod
    def _find(block: Block, *callees: str) -> Iterator[tuple[int, Instruction]]:
        return ((index, call) for index, call in enumerate(block.instructions) if call.callee in callees)

    def _meet(
        self, result: str | None, operation: int, words: Sequence[str], attachments: str
    ) -> Instruction:
        self.operations.append(operation)
        operands = ", ".join([*words, *["i32 0"] * (_WORDS - len(words))])
        call = f"call i64 @{RENDEZVOUS}(ptr %thread, i32 {len(self.operations)}, i32 {operation}, {operands})"
        return Instruction(f"{result or f'%met.{len(self.operations)}'} = {call}{attachments}")

    def _visit(self, parts: Sequence[str | Cycle]) -> None:
        for part in parts:
            if isinstance(part, Cycle):
                self._visit(part.body)
                if self._lanes_can_lap(part):
                    header = self._blocks[part.header]
                    header.instructions.insert(header.phi_count, self._meet(None, JOIN, [], ""))
                continue
            block = self._blocks[part]
            for index, call in self._find(block, _JOIN_CALL, _SIMD_CALL):
                words = call.arguments
                operation = int(words.pop(0).split()[-1]) if call.callee == _SIMD_CALL else JOIN
                block.instructions[index] = self._meet(call.result, operation, words, call.attachments)

    def _lanes_can_lap(self, loop: Cycle) -> bool:
        """Whether a lane can get round the loop without passing each of its meetings exactly once."""
        labels = set(loop.labels())
        inside = {label: [s for s in self._edges[label] if s in labels] for label in labels}
        for label in (labels & self._meeting) - {loop.header}:
            around = postorder(inside, loop.header, avoiding=[label])
            if label not in loop.body or any(loop.header in inside[other] for other in around):
                return True
        return False
