"""Unrolls a thread's short loops, such as a filter's taps, where LLVM by itself would not.

Their indices are then constants, so local arrays become registers and neighbours lie at known offsets.
"""

from collections.abc import Iterator

from metalloid._msl.ir.cfg import loops_in, structure_of
from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.module import Block, Function
from metalloid._msl.toolchain import llvm

from .symbols import THREAD
from .thread import ThreadBuild

_MAX_BEFORE, _MAX_AFTER = 600, 2500  # instructions
_MAX_ROUNDS = 16


def unroll_short_loops(build: ThreadBuild) -> None:
    thread = build.module.functions[THREAD]
    if build.is_hurried or len(thread) > _MAX_BEFORE or not any(_short_latches(thread)):
        return
    copy = build.module.copy()
    for latch in list(_short_latches(copy.functions[THREAD])):
        hint = copy.add_metadata('distinct !{!self, !{!"llvm.loop.unroll.full"}}')
        latch.instructions[-1] = Instruction(f"{latch.instructions[-1].bare}, !llvm.loop {hint}")
    copy = llvm.simplified(copy, build.target)
    if len(copy.functions[THREAD]) <= _MAX_AFTER:
        build.module = copy


def _short_latches(function: Function) -> Iterator[Block]:
    """Of the loops whose last test compares with a small constant."""
    blocks, definitions = {block.label: block for block in function.blocks}, function.definitions()
    for loop in loops_in(structure_of(function)):
        for latch in (blocks[label] for label in loop.labels() if loop.header in blocks[label].successors):
            for test in (definitions.get(condition.value) for condition in latch.instructions[-1].operands):
                bound = test.operands[1].integer if test and test.opcode == "icmp" else None
                if bound is not None and abs(bound) <= _MAX_ROUNDS:
                    yield latch
