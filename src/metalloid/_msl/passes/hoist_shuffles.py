"""Lets a shuffle read lanes that are outside its branch.

    if (lane >= offset) sum += simd_shuffle_up(sum, offset);

The specification does not allow this, but published scans do it, since on Apple's GPUs a shuffle reads the
register of any lane. Made before the branch, the shuffle gives just that, and to lanes that keep the rules it
gives the same as before.
"""

from collections.abc import Iterator, Sequence

from metalloid._msl.ir.cfg import Cycle, edges_of, nested_order, reverse
from metalloid._msl.ir.instruction import POISON_FLAGS, SPECULATABLE, Instruction
from metalloid._msl.ir.module import Block
from metalloid._msl.toolchain import llvm

from .symbols import BUILTIN_PREFIX, SHUFFLE, SIMD_CALL, THREAD
from .thread import ThreadBuild

_COPY = ".copy"


def _is_shuffle(instruction: Instruction) -> bool:
    return instruction.callee == SIMD_CALL and instruction.operands[0].integer == SHUFFLE


def _has_shuffles(build: ThreadBuild) -> bool:
    return SIMD_CALL in build.module.declarations and any(map(_is_shuffle, build.module.functions[THREAD]))


def flatten_branches_around_shuffles(build: ThreadBuild) -> None:
    """Inlining leaves chains of blocks, and a shuffle moves only from one block to the one before."""
    if _has_shuffles(build):
        build.module = llvm.transform(build.module, build.target, "simplify_cfg")


def hoist_shuffles(build: ThreadBuild) -> None:
    """For the checker the original stays too, unused, and only it has a line."""
    if not _has_shuffles(build):
        return
    function, leave_copy = build.module.functions[THREAD], build.is_checked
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
        pure = instruction.opcode in SPECULATABLE or instruction.calls(BUILTIN_PREFIX)
        inputs = [name for name in instruction.uses if name in defined]
        if (
            (pure or _is_shuffle(instruction))
            and instruction.result
            and all(name in needs for name in inputs)
        ):
            needs[instruction.result] = {instruction}.union(*(needs[name] for name in inputs))
            if not pure and not instruction.result.endswith(_COPY):
                moving |= needs[instruction.result]
    kept = []
    for instruction in block.instructions:
        if instruction not in moving:
            kept.append(instruction)
            continue
        if leave_copy and _is_shuffle(instruction) and instruction.attachments:
            kept.append(instruction.renamed(f"{instruction.result}{_COPY}"))
        before.instructions.insert(-1, instruction.bare.without_flags(POISON_FLAGS))
    block.instructions = kept
