"""Unrolls a thread's short loops, such as a filter's taps, where LLVM by itself would not.

Their indices are then constants, so local arrays become registers and neighbours lie at known offsets.
"""

from collections.abc import Callable, Iterator

from metalloid._msl.ir.cfg import loops_in, structure_of
from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.module import Block, Function
from metalloid._msl.toolchain import llvm

from .symbols import THREAD
from .thread import ThreadBuild

_MAX_BEFORE, _MAX_AFTER = 600, 2500  # instructions
_MAX_ROUNDS = 16


def unroll_short_loops(build: ThreadBuild) -> None:
    _unroll(build, _has_small_bound)


def unroll_for_vectors(build: ThreadBuild) -> None:
    """Also loops of two rounds, whose counter LLVM has made a flag. Left as they are, their neighbours are gathered."""
    _unroll(build, lambda test: _has_small_bound(test) or _is_first_round(test))


def _has_small_bound(test: Instruction) -> bool:
    bound = test.operands[1].integer if test.opcode == "icmp" else None
    return bound is not None and abs(bound) <= _MAX_ROUNDS


def _is_first_round(test: Instruction) -> bool:
    return test.opcode == "phi" and all(value in ("true", "false") for value, _ in test.incoming)


def _unroll(build: ThreadBuild, is_short: Callable[[Instruction], bool]) -> None:
    thread = build.module.functions[THREAD]
    if build.is_hurried or len(thread) > _MAX_BEFORE or not any(_latches(thread, is_short)):
        return
    copy = build.module.copy()
    for latch in list(_latches(copy.functions[THREAD], is_short)):
        hint = copy.add_metadata('distinct !{!self, !{!"llvm.loop.unroll.full"}}')
        latch.instructions[-1] = Instruction(f"{latch.instructions[-1].bare}, !llvm.loop {hint}")
    copy = llvm.simplified(copy, build.target)
    if len(copy.functions[THREAD]) <= _MAX_AFTER:
        build.module = copy


def _latches(function: Function, is_short: Callable[[Instruction], bool]) -> Iterator[Block]:
    """Of the loops whose last test says that they are short."""
    blocks, definitions = {block.label: block for block in function.blocks}, function.definitions()
    for loop in loops_in(structure_of(function)):
        for latch in (blocks[label] for label in loop.labels() if loop.header in blocks[label].successors):
            tests = (definitions.get(condition.value) for condition in latch.instructions[-1].operands)
            if any(test and is_short(test) for test in tests):
                yield latch
