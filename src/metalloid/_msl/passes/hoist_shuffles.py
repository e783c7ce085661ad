"""Lets a shuffle read lanes that are outside its branch.

    if (lane >= offset) sum += simd_shuffle_up(sum, offset);

The specification does not allow this, but published scans do it, since on Apple's GPUs a shuffle reads the
register of any lane. Made before the branch, the shuffle gives just that, and to lanes that keep the rules it
gives the same as before.
"""

from collections.abc import Iterator, Sequence

from metalloid._msl.ir.cfg import Cycle, edges_of, nested_order, reverse
from metalloid._msl.ir.module import LOCAL, SPECULATABLE, Block, Function, Instruction

_SHUFFLE = "@__mt_simd(i32 2,"  # as in include/rendezvous.h


def has_shuffles(function: Function) -> bool:
    return any(_SHUFFLE in instruction for instruction in function)


def hoist_shuffles(function: Function, *, leave_copy: bool = False) -> None:
    """With `leave_copy`, the original stays too, unused, and only it has a line, for the checker to watch."""
    if not has_shuffles(function):
        return
    edges = edges_of(function)
    blocks, predecessors = {block.label: block for block in function.blocks}, reverse(edges)
    for labels in _loop_levels(nested_order(edges, function.blocks[0].label)):
        for label in reversed(labels):
            if len(predecessors[label]) == 1 and predecessors[label][0] in labels:
                _hoist(blocks[label], blocks[predecessors[label][0]], leave_copy)


def _loop_levels(parts: Sequence[str | Cycle]) -> Iterator[list[str]]:
    yield [part for part in parts if isinstance(part, str)]
    for part in parts:
        if isinstance(part, Cycle):
            yield from _loop_levels(part.body)


def _hoist(block: Block, before: Block, leave_copy: bool) -> None:
    defined = {instruction.result: instruction for instruction in block.instructions}
    needs: dict[str | None, set[Instruction]] = {}  # of each value that can be moved, what must go with it
    moving: set[Instruction] = set()
    for instruction in block.instructions:
        pure = instruction.opcode in SPECULATABLE or (instruction.callee or "").startswith("__mt_builtin_")
        inputs = [name for name in LOCAL.findall(instruction.body) if name in defined]
        if (pure or _SHUFFLE in instruction) and instruction.result and all(name in needs for name in inputs):
            needs[instruction.result] = {instruction}.union(*(needs[name] for name in inputs))
            if not pure and ".copy = " not in instruction:
                moving |= needs[instruction.result]
    kept = []
    for instruction in block.instructions:
        if instruction not in moving:
            kept.append(instruction)
            continue
        if leave_copy and _SHUFFLE in instruction and instruction.attachments:
            kept.append(Instruction(instruction.replace(" = ", ".copy = ", 1)))
        # Flags such as nuw may have been inferred from the branch.
        bare = instruction.removesuffix(instruction.attachments)
        for flag in (" nuw", " nsw", " nneg", " disjoint", " samesign", " exact"):
            bare = bare.replace(flag, "")
        before.instructions.insert(-1, Instruction(bare))
    block.instructions = kept
