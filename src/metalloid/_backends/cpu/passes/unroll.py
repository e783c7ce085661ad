"""Unrolls a thread's short loops, such as a filter's taps: only a loop that holds no other can be vectorised."""

import re
from collections.abc import Iterator, Sequence

from metalloid._msl.ir.cfg import Cycle, has_loops, structure_of
from metalloid._msl.ir.module import Block, Instruction, Module
from metalloid._msl.passes.thread import THREAD, instruction_count, simplified_module
from metalloid._msl.toolchain import llvm

_MOST_BEFORE, _MOST_AFTER = 600, 2500  # instructions
_SHORT_COUNT = re.compile(r"= icmp [a-z ]+ i\d+ \S+, -?(\d|1[0-6])$")


def without_short_loops(module: Module, target: llvm.Machine) -> Module:
    """The module itself, unless all its loops can go."""
    if instruction_count(module) > _MOST_BEFORE or not has_loops(module.functions[THREAD]):
        return module
    copy = Module.parse(str(module))
    for latch in list(_latches(copy)):
        if not any(_SHORT_COUNT.search(each) for each in latch.instructions):
            return module
        number = max(map(int, filter(str.isdigit, copy.metadata)), default=0) + 1
        copy.add(f'!{number} = distinct !{{!{number}, !{{!"llvm.loop.unroll.full"}}}}')
        branch = latch.instructions[-1]
        latch.instructions[-1] = Instruction(
            f"{branch.removesuffix(branch.attachments)}, !llvm.loop !{number}"
        )
    copy = simplified_module(copy, target, {}, keep_lines=False)
    return module if has_loops(copy.functions[THREAD]) or instruction_count(copy) > _MOST_AFTER else copy


def _latches(module: Module) -> Iterator[Block]:
    function = module.functions[THREAD]
    blocks = {block.label: block for block in function.blocks}

    def within(parts: Sequence[str | Cycle]) -> Iterator[Block]:
        for loop in (part for part in parts if isinstance(part, Cycle)):
            yield from (blocks[label] for label in loop.labels() if loop.header in blocks[label].successors)
            yield from within(loop.body)

    return within(structure_of(function))
