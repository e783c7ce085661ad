"""Whether the lanes of a full SIMD group always reach a rendezvous all together, so that none need ask who is there."""

from collections import defaultdict

from metalloid._backends.cuda.shapes import Form
from metalloid._msl.ir.cfg import END, edges_of, immediate_post_dominators, postorder
from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.module import Module
from metalloid._msl.ir.pointers import Pointers
from metalloid._msl.passes.symbols import (
    BALLOT,
    BARRIER,
    BUILTIN_PREFIX,
    KIND_MASK,
    REDUCE,
    RENDEZVOUS,
    THREAD,
)

from .build import CudaBuild

_SAME_FOR_ALL_LANES = (BALLOT, REDUCE)
_PER_LANE_BUILTINS = ("thread_position_in_", "thread_index_in_", "quadgroup_index_in_")


def find_uniformity(build: CudaBuild) -> None:
    if build.form == Form.FULL_BLOCKS and set(build.operations) - {BARRIER}:
        build.lanes_together = _lanes_stay_together(build.module)


def _lanes_stay_together(module: Module) -> bool:
    function = module.functions[THREAD]
    pointers, blocks = Pointers(function), {block.label: block for block in function.blocks}
    edges = edges_of(function)
    rejoins = immediate_post_dominators(edges)
    users = defaultdict(list)
    for block in function.blocks:
        for instruction in block.instructions:
            for name in instruction.uses:
                users[name].append((block.label, instruction))

    varying = {name for name, instruction in pointers.definitions.items() if _differs(instruction, pointers)}
    pending, parted = list(varying), set()
    while pending:
        for label, user in users[pending.pop()]:
            affected = [] if user.callee == RENDEZVOUS else [user]
            if user.opcode in ("br", "switch") and label not in parted:
                parted.add(label)
                rejoin = rejoins.get(label, END)
                sides = (postorder(edges, side, {rejoin, END}) for side in edges[label] if side != rejoin)
                affected = [each for side in sides for inner in side for each in blocks[inner].instructions]
                if any(each.callee == RENDEZVOUS for each in affected):
                    return False
                affected += blocks[rejoin].instructions[: blocks[rejoin].phi_count] if rejoin else []
            new = {each.result for each in affected if each.result} - varying
            varying |= new
            pending += new
    return True


def _differs(instruction: Instruction, pointers: Pointers) -> bool:
    """Whether lanes may get different results from equal operands."""
    if instruction.opcode == "load":
        # Lanes need not load at the same moment, so only what nothing writes is sure to look the same to all.
        return pointers.origins(instruction.pointer) != {"%arguments"}
    if instruction.opcode != "call":
        return instruction.opcode in ("alloca", "atomicrmw", "cmpxchg")
    callee = instruction.callee or ""
    if callee == RENDEZVOUS:
        return int(instruction.operands[2].value) & KIND_MASK not in _SAME_FOR_ALL_LANES
    if callee.startswith(BUILTIN_PREFIX):
        return callee.removeprefix(BUILTIN_PREFIX).startswith(_PER_LANE_BUILTINS)
    return not callee.startswith("llvm.")
