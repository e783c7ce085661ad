"""Decides which of a thread's loops are unrolled, where LLVM's own choice does not suit a loop over threads."""

from collections.abc import Iterator

from metalloid._msl.ir.cfg import has_loops, loops_in, structure_of
from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.module import Block, Function, Module
from metalloid._msl.passes.rendezvous import count_simd_syncs
from metalloid._msl.passes.symbols import SIMD_SYNC_CALLS, THREAD
from metalloid._msl.passes.thread import uses_groups
from metalloid._msl.toolchain import llvm

from .build import CpuBuild

_MAX_BEFORE, _MAX_AFTER = 600, 2500  # instructions
_MAX_ROUNDS = 16
_MAX_UNROLLED_SYNCS = 32


def remember_rolled_loops(build: CpuBuild) -> None:
    if build.module.declarations.keys() & SIMD_SYNC_CALLS:
        build.unsimplified = str(build.module)


def reroll_simd_loops(build: CpuBuild) -> None:
    """Each SIMD-group function becomes a loop of its own, which is slow to compile. So many copies are too many."""
    if count_simd_syncs(build.module) > _MAX_UNROLLED_SYNCS:
        module = Module.parse(build.unsimplified)
        for name in module.declarations.keys() & SIMD_SYNC_CALLS:
            module.declarations[name] += " noduplicate"
        build.module = llvm.simplified(module, build.target)


def unroll_short_loops(build: CpuBuild) -> None:
    """Such as a filter's taps, since only a loop that holds no other can be vectorised. It unrolls all or none."""
    thread = build.module.functions[THREAD]
    if uses_groups(build.module) or count_simd_syncs(build.module):
        return
    if len(thread) > _MAX_BEFORE or not has_loops(thread):
        return
    copy = build.module.copy()
    for latch in list(_latches(copy.functions[THREAD])):
        if not any(map(_tests_a_short_count, latch.instructions)):
            return
        hint = copy.add_metadata('distinct !{!self, !{!"llvm.loop.unroll.full"}}')
        latch.instructions[-1] = Instruction(f"{latch.instructions[-1].bare}, !llvm.loop {hint}")
    copy = llvm.simplified(copy, build.target)
    if not has_loops(copy.functions[THREAD]) and len(copy.functions[THREAD]) <= _MAX_AFTER:
        build.module = copy


def _tests_a_short_count(instruction: Instruction) -> bool:
    bound = instruction.operands[1].integer if instruction.opcode == "icmp" else None
    return bound is not None and abs(bound) <= _MAX_ROUNDS


def _latches(function: Function) -> Iterator[Block]:
    blocks = {block.label: block for block in function.blocks}
    for loop in loops_in(structure_of(function)):
        yield from (blocks[label] for label in loop.labels() if loop.header in blocks[label].successors)
