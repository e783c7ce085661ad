"""Instruments a simplified kernel: hooks for endless loops and unreachable code, and source lines for shuffles."""

import itertools

from metalloid._msl.ir.cfg import Cycle, structure_of
from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.lines import source_position
from metalloid._msl.passes.symbols import RENDEZVOUS, SHUFFLE, THREAD

from .build import CheckBuild


def end_safely(build: CheckBuild) -> None:
    """Machine code runs on past an `unreachable`, which undefined behaviour may have left."""
    for function in build.module.functions.values():
        ending = (
            ["ret void"]
            if function.name == THREAD
            else ["call void @__mt_check_call(i32 0, i32 0)", "unreachable"]
        )
        function.rewrite({each: ending for each in function if each.opcode == "unreachable"}.get)
    build.module.add("declare void @__mt_check_call(i32, i32)")


def watch_loops(build: CheckBuild) -> None:
    module = build.module
    for function in module.functions.values():
        blocks = {block.label: block for block in function.blocks}
        pending = [(part, 0) for part in structure_of(function)]
        while pending:
            loop, depth = pending.pop()
            if not isinstance(loop, Cycle):
                continue
            header, members = blocks[loop.header], [blocks[label] for label in loop.labels()]
            back = (block.instructions[-1] for block in members if loop.header in block.successors)
            inside = itertools.chain(back, *(block.instructions for block in members))
            place = next(
                filter(None, (build.check_tables.place(source_position(module, each)) for each in inside)), 0
            )
            call = Instruction(f"call void @__mt_check_loop(i32 {place}, i32 {depth})")
            header.instructions.insert(header.phi_count, call)
            pending += ((part, depth + 1) for part in loop.body)
    module.add("declare void @__mt_check_loop(i32, i32)")


def place_shuffles(build: CheckBuild) -> None:
    """Once rendezvous are numbered, gives each shuffle that has a line its place plus 1, as a third word."""

    def edit(call: Instruction) -> list[str] | None:
        if call.callee != RENDEZVOUS or call.operands[2].integer != SHUFFLE or not call.attachments:
            return None
        arguments = call.arguments
        arguments[5] = f"i32 {build.check_tables.place(source_position(build.module, call)) + 1}"
        return [f"{call.result} = call i64 @{RENDEZVOUS}({', '.join(arguments)})"]

    build.module.functions[THREAD].rewrite(edit)
