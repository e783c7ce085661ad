"""Whether the threads of a group, or of a full SIMD group, are sure to reach certain calls all together."""

from collections import defaultdict

from metalloid._msl.ir.cfg import END, edges_of, immediate_post_dominators, postorder
from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.module import Module
from metalloid._msl.ir.pointers import Pointers

from .symbols import BALLOT, BUILTIN_PREFIX, KIND_MASK, REDUCE, RENDEZVOUS, THREAD

_SAME_FOR_ALL_LANES = (BALLOT, REDUCE)
_PER_LANE_BUILTINS = ("thread_position_in_", "thread_index_in_", "quadgroup_index_in_")


def reach_together(module: Module, callee: str, *, in_simd_group: bool) -> bool:
    function = module.functions[THREAD]
    pointers, blocks = Pointers(function), {block.label: block for block in function.blocks}
    edges = edges_of(function)
    rejoins = immediate_post_dominators(edges)
    users = defaultdict(list)
    for block in function.blocks:
        for instruction in block.instructions:
            for name in instruction.uses:
                users[name].append((block.label, instruction))

    varying = {
        name
        for name, instruction in pointers.definitions.items()
        if _differs(instruction, pointers, in_simd_group)
    }
    pending, parted = list(varying), set()
    while pending:
        for label, user in users[pending.pop()]:
            affected = [] if user.callee == RENDEZVOUS else [user]
            if user.opcode in ("br", "switch") and label not in parted:
                parted.add(label)
                rejoin = rejoins.get(label, END)
                sides = (postorder(edges, side, {rejoin, END}) for side in edges[label] if side != rejoin)
                affected = [each for side in sides for inner in side for each in blocks[inner].instructions]
                if any(each.callee == callee for each in affected):
                    return False
                affected += blocks[rejoin].instructions[: blocks[rejoin].phi_count] if rejoin else []
            new = {each.result for each in affected if each.result} - varying
            varying |= new
            pending += new
    return True


def _differs(instruction: Instruction, pointers: Pointers, in_simd_group: bool) -> bool:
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
        name = callee.removeprefix(BUILTIN_PREFIX)
        return name.startswith(_PER_LANE_BUILTINS) or (
            name.startswith("simdgroup_index") and not in_simd_group
        )
    return not callee.startswith("llvm.")
