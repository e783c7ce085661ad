"""Sends atomic adds to the worker's own copy of their buffer, in its scratch memory, where they need not be atomic.

runtime.cpp clears the copies before the dispatch and combines them afterwards.
"""

from metalloid._backends.cpu.pool import THREADGROUP_CAPACITY
from metalloid._msl.ir.instruction import Instruction, instructions
from metalloid._msl.ir.module import Block
from metalloid._msl.passes.privatize_atomics import privatized_adds
from metalloid._msl.passes.symbols import BUFFER, THREAD

from .build import CpuBuild

_PRIVATE = 'syncscope("singlethread")'


def redirect_adds(build: CpuBuild) -> None:
    """An add past the end of a view, and so not in the copy, stays as it was."""
    function, rows = build.module.functions[THREAD], {add: row for row, add in privatized_adds(build)}
    for block in function.blocks if rows else ():  # which grows
        index, add = next(((i, each) for i, each in enumerate(block.instructions) if each in rows), (0, None))
        if add is None:
            continue
        row, name, (pointer, amount) = rows.pop(add), f"add.{len(rows)}", add.operands
        buffer, start = (
            build.privatized[row],
            THREADGROUP_CAPACITY + sum(each.nbytes for each in build.privatized[:row]),
        )
        function.split(block, index + 1, f"{name}.done")
        block.instructions[index:] = instructions(
            f"%{name}.slot = getelementptr inbounds i8, ptr %arguments, i64 {build.slots[buffer.parameter].offset}",
            f"%{name}.address = load ptr, ptr %{name}.slot, align 8",
            f"%{name}.buffer = call ptr @{BUFFER}(ptr %{name}.address)",
            f"%{name}.first = ptrtoint ptr %{name}.buffer to i64",
            f"%{name}.at = ptrtoint {pointer} to i64",
            f"%{name}.offset = sub i64 %{name}.at, %{name}.first",
            f"%{name}.fits = icmp ult i64 %{name}.offset, {buffer.nbytes}",
            f"br i1 %{name}.fits, label %{name}.inside, label %{name}.outside",
        )
        private = instructions(
            f"%{name}.copy = getelementptr inbounds i8, ptr %threadgroup, i64 {start}",
            f"%{name}.place = getelementptr inbounds i8, ptr %{name}.copy, i64 %{name}.offset",
            f"%{name} = atomicrmw {add.predicate} ptr %{name}.place, {amount} {_PRIVATE} monotonic, align 4",
            f"br label %{name}.done",
        )
        function.blocks += [
            Block(f"{name}.inside", private),
            Block(f"{name}.outside", instructions(add, f"br label %{name}.done")),
        ]


def is_private_add(instruction: Instruction) -> bool:
    return instruction.opcode == "atomicrmw" and instruction.scope == "singlethread"


def make_adds_plain(build: CpuBuild) -> None:
    """Until now they were atomics, so that neither LLVM nor the vectoriser took two lanes' adds for independent."""

    def plain(add: Instruction) -> list[str] | None:
        if not is_private_add(add):
            return None
        pointer, amount = add.operands
        return [
            f"{add.result} = load {amount.type}, {pointer}, align 4",
            f"{add.result}.sum = {add.predicate} {amount.type} {add.result}, {amount.value}",
            f"store {amount.type} {add.result}.sum, {pointer}, align 4",
        ]

    for function in build.module.functions.values() if build.privatized else ():
        function.rewrite(plain)
