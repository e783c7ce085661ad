"""Numbers the places where threads meet: barriers and SIMD-group functions.

Each becomes `i64 __mt_rendezvous(thread, number, operation, six words)`. The numbers tell a back end who is
"active" under divergence, in the same way everywhere: of a SIMD group's lanes, those that wait at the lowest
number go first, together. So numbers follow program order, a loop that lanes could lap each other in starts
with a join that is numbered after its body, and barriers come last. Number 0 is the kernel's start.
"""

from collections.abc import Iterator, Sequence

from metalloid._errors import CompileError
from metalloid._msl.ir.cfg import Cycle, edges_of, nested_order, postorder
from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.module import Block, Module

from .symbols import BARRIER, BARRIER_CALL, JOIN, RENDEZVOUS, SIMD_CALL, SIMD_SYNC_CALLS, THREAD
from .thread import ThreadBuild

_WORDS = 6


def number_rendezvous(build: ThreadBuild) -> None:
    module, calls = build.module, {BARRIER_CALL, *SIMD_SYNC_CALLS}
    for name, function in module.functions.items():
        if name != THREAD and any(instruction.callee in calls for instruction in function):
            raise CompileError(
                "error: a barrier or SIMD-group function in a recursive function is not supported.\n"
                "Write the recursion as a loop."
            )
    if not calls & module.declarations.keys():
        return
    build.operations = _Numbering(module).operations
    for name in calls:
        module.declarations.pop(name, None)
    module.add(f"declare i64 @{RENDEZVOUS}(ptr, i32, i32{', i32' * _WORDS}) convergent nounwind")


class _Numbering:
    def __init__(self, module: Module) -> None:
        function = module.functions[THREAD]
        self.operations: list[int] = []
        self._blocks = {block.label: block for block in function.blocks}
        self._edges = edges_of(function)
        self._syncing = {block.label for block in function.blocks if any(self._find(block, *SIMD_SYNC_CALLS))}
        self._visit(nested_order(self._edges, function.blocks[0].label))
        for block in function.blocks:
            for index, call in self._find(block, BARRIER_CALL):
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
            for index, call in self._find(block, *SIMD_SYNC_CALLS):
                words = call.arguments
                operation = JOIN
                if call.callee == SIMD_CALL:
                    operation, words = int(call.operands[0].value), words[1:]
                block.instructions[index] = self._meet(call.result, operation, words, call.attachments)

    def _lanes_can_lap(self, loop: Cycle) -> bool:
        """Whether a lane can get round the loop without passing each of its SIMD-group functions exactly once."""
        labels = set(loop.labels())
        inside = {label: [s for s in self._edges[label] if s in labels] for label in labels}
        for label in (labels & self._syncing) - {loop.header}:
            around = postorder(inside, loop.header, avoiding=[label])
            if label not in loop.body or any(loop.header in inside[other] for other in around):
                return True
        return False
