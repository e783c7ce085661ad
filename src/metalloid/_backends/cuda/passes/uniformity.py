"""Whether the lanes of a full SIMD group always reach a rendezvous all together, so that none need ask who is there."""

from collections import defaultdict

from metalloid._msl.ir.accesses import pointer_of, value_of
from metalloid._msl.ir.cfg import edges_of, postorder, reverse
from metalloid._msl.ir.module import LOCAL, Instruction, Module
from metalloid._msl.ir.pointers import Pointers
from metalloid._msl.passes.rendezvous import BALLOT, MEETING_MASK, REDUCE, RENDEZVOUS
from metalloid._msl.passes.thread import BUILTIN_PREFIX, THREAD

_END = ""  # a block after every return
_SAME_FOR_ALL_LANES = (BALLOT, REDUCE)
_PER_LANE_BUILTINS = ("thread_position_in_", "thread_index_in_", "quadgroup_index_in_")


def lanes_stay_together(module: Module) -> bool:
    """The module has had its rendezvous numbered."""
    function = module.functions[THREAD]
    pointers, blocks = Pointers(function), {block.label: block for block in function.blocks}
    edges = {label: successors or [_END] for label, successors in edges_of(function).items()}
    edges[_END] = []
    rejoins = _nearest_post_dominators(edges)
    users = defaultdict(list)
    for block in function.blocks:
        for instruction in block.instructions:
            for name in LOCAL.findall(instruction.body):
                users[name].append((block.label, instruction))

    varying = {name for name, instruction in pointers.definitions.items() if _differs(instruction, pointers)}
    pending, parted = list(varying), set()
    while pending:
        for label, user in users[pending.pop()]:
            affected = [] if user.callee == RENDEZVOUS else [user]
            if user.opcode in ("br", "switch") and label not in parted:
                parted.add(label)
                rejoin = rejoins.get(label, _END)
                sides = (postorder(edges, side, {rejoin, _END}) for side in edges[label] if side != rejoin)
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
        return pointers.origins(pointer_of(instruction)) != {"%arguments"}
    if instruction.opcode != "call":
        return instruction.opcode in ("alloca", "atomicrmw", "cmpxchg")
    callee = instruction.callee or ""
    if callee == RENDEZVOUS:
        return int(value_of(instruction.arguments[2])) & MEETING_MASK not in _SAME_FOR_ALL_LANES
    if callee.startswith(BUILTIN_PREFIX):
        return callee.removeprefix(BUILTIN_PREFIX).startswith(_PER_LANE_BUILTINS)
    return not callee.startswith("llvm.")


def _nearest_post_dominators(edges: dict[str, list[str]]) -> dict[str, str]:
    """By Cooper, Harvey and Kennedy's algorithm. A block that never leads to a return has none."""
    order = postorder(reverse(edges), _END)
    rank, nearest = {label: number for number, label in enumerate(order)}, {_END: _END}
    changed = True
    while changed:
        changed = False
        for label in reversed(order[:-1]):
            common, *others = (successor for successor in edges[label] if successor in nearest)
            for other in others:
                while other != common:
                    other, common = (
                        (nearest[other], common) if rank[other] < rank[common] else (other, nearest[common])
                    )
            changed |= nearest.get(label) != common
            nearest[label] = common
    return nearest
