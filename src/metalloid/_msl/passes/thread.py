"""Wraps a kernel as the one function that the back ends' glue calls, with everything inlined into it:

    void __mt_thread(const char* arguments, const Thread* thread, char* threadgroup_memory)

`arguments` is a block of bytes whose layout the back end chooses. Built-ins come from calls to
`__mt_builtin_<attribute>(thread, axis)`, which the glue defines. So one function serves every way of launching.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from metalloid._msl.ir.instruction import Instruction, instructions
from metalloid._msl.ir.module import Module
from metalloid._msl.ir.pointers import Pointers
from metalloid._msl.ir.slots import GRID_WORDS, Privatized, Slot, load_handles
from metalloid._msl.ir.syntax import leading_type
from metalloid._msl.toolchain import llvm
from metalloid._msl.types import Scalar, Type, Vector

from .pipeline import Build, Pass
from .symbols import (
    ASSERT_FAILED,
    BUFFER,
    BUILTIN_PREFIX,
    KERNEL,
    LANE,
    POSITION,
    READ_GRID,
    THREAD,
    UNCHANGING,
)

if TYPE_CHECKING:
    from metalloid._msl.compiler import Entry

# What a kernel may ask of the glue and still know nothing of groups. The first two only pass an address on.
GRID_BUILTINS = {
    "buffer",
    "unchanging",
    "thread_position_in_grid",
    "threads_per_grid",
    "grid_origin",
    "grid_size",
}
_PURE = "nounwind willreturn nosync speculatable memory"


@dataclass(kw_only=True)
class ThreadBuild(Build):
    """What the passes that all targets share need to know, and what they find."""

    entry: Entry
    target: llvm.Machine
    slots: Sequence[Slot]
    fused_types: Sequence[str] = ("float", "half")  # for which the target has a fused multiply-add
    known: dict[int, int] = field(default_factory=dict)  # bytes of the block that every launch shares
    held_formats: dict[int, int] = field(default_factory=dict)  # see held_formats.py
    privatized: Sequence[Privatized] = ()  # the buffers whose atomic adds go to private copies
    are_buffers_apart: bool = False  # no buffer that the kernel may write overlaps another
    lanes: int = 1  # the threads that `__mt_thread` runs at once
    is_checked: bool = False
    is_hurried: bool = False  # the usual settings took too long
    keeps_lines: bool = False  # for counting instructions by line
    operations: list[int] = field(default_factory=list)  # of each rendezvous, from number 1 on
    frame_bytes: int = 0  # for a group's values that live across them
    tables: str = ""  # IR that defines constants for the glue

    def known_word(self, number: int) -> int | None:
        """Of the argument block, whose first words are the grid's sides, its group's and its count of groups."""
        span = range(4 * number, 4 * number + 4)
        return (
            int.from_bytes(bytes(self.known[i] for i in span), "little")
            if self.known.keys() >= set(span)
            else None
        )

    def distinct_buffers(self, pointers: Pointers) -> set[str]:
        """The results that stand for the buffers and textures, if no write to one is seen through another."""
        calls = (
            call for call in pointers.definitions.values() if self.are_buffers_apart and call.callee == BUFFER
        )
        loads = {str(call.result): pointers.definitions.get(call.operands[0].value) for call in calls}
        offsets = {name: pointers.argument_offset(load) for name, load in loads.items() if load}
        return set(offsets) if len(set(offsets.values()) - {None}) == len(loads) else set()


def llvm_passes(*names: str) -> Pass[ThreadBuild]:
    """Some of LLVM's own passes, as one of ours."""

    def run(build: ThreadBuild) -> None:
        build.module = llvm.transform(build.module, build.target, *names)

    run.__name__ = f"llvm_{names[0]}"
    return run


def simplify(build: ThreadBuild) -> None:
    before, build.module = build.module, llvm.simplified(build.module, build.target)
    if build.keeps_lines:
        from .kept_lines import restore_lines

        restore_lines(before, build.module)


def wrap_as_thread(build: ThreadBuild) -> None:
    build.module.add(_wrapper(build.entry, build.slots) + _grid_reader())
    build.module.declarations.setdefault(BUFFER, f"declare ptr @{BUFFER}(ptr) {_PURE}(none)")


def answer_library_calls(build: ThreadBuild) -> None:
    """The library asks for the lane without knowing the thread, and a failed assert names its thread and ends it."""
    module, thread = build.module, build.module.functions[THREAD]
    if LANE in module.declarations:
        builtin = f"@{BUILTIN_PREFIX}thread_index_in_simdgroup"
        module.add(f"declare i32 {builtin}(ptr, i32) {_PURE}(argmem: read)")
        asked = f"call i32 {builtin}(ptr %thread, i32 0)"
        thread.rewrite(
            lambda call: [f"{call.result} = {asked}{call.attachments}"] if call.callee == LANE else None
        )
    for name in module.declarations.keys() & {BUFFER, UNCHANGING}:
        module.add(f"declare ptr @{name}(ptr) {_PURE}(none)")
    for number, block in enumerate(thread.blocks if ASSERT_FAILED in module.declarations else ()):
        for index, instruction in enumerate(block.instructions):
            if instruction.callee == ASSERT_FAILED:
                thread.end_at(block, index + 1, f"unreached.{number}")
                block.instructions[index : index + 1] = _with_position(
                    module, instruction, f"%failed.{number}"
                )
                break


def _with_position(module: Module, failure: Instruction, name: str) -> list[Instruction]:
    module.add(f"declare i32 @{POSITION}(ptr, i32) {_PURE}(argmem: read)")
    arguments = [*failure.arguments[:2], *(f"i32 {name}.{axis}" for axis in range(3))]
    return instructions(
        *(f"{name}.{axis} = call i32 @{POSITION}(ptr %thread, i32 {axis})" for axis in range(3)),
        f"call void @{ASSERT_FAILED}({', '.join(arguments)}){failure.attachments}",
    )


def used_builtins(module: Module) -> set[str]:
    calls = (call for call in module.functions[THREAD] if call.calls(BUILTIN_PREFIX))
    return {str(call.callee).removeprefix(BUILTIN_PREFIX) for call in calls}


def uses_threadgroup_memory(module: Module) -> bool:
    return any("%threadgroup" in instruction.uses for instruction in module.functions[THREAD])


def uses_groups(module: Module) -> bool:
    return uses_threadgroup_memory(module) or not used_builtins(module) <= GRID_BUILTINS


def has_local_memory(module: Module) -> bool:
    return any(instruction.opcode == "alloca" for instruction in module.functions[THREAD])


def _wrapper(entry: Entry, slots: Sequence[Slot]) -> str:
    lines, arguments = [], {}
    for parameter, slot in zip(entry.signature.parameters, slots, strict=True):
        name = f"%argument{parameter.position}"
        place = f"getelementptr inbounds i8, ptr %arguments, i64 {slot.offset}"
        if slot.holds == "value":
            lines += [f"{name} = {place}"]
        elif slot.holds in ("texture", "sampler"):
            lines += load_handles(name, slot)
        elif slot.holds == "address":
            lines += [
                f"{name}.slot = {place}",
                f"{name}.address = load ptr, ptr {name}.slot, align 8",
                f"{name} = call ptr @{BUFFER}(ptr {name}.address)",
            ]
        else:
            lines += [
                f"{name}.slot = {place}",
                f"{name}.offset = load i32, ptr {name}.slot, align 4",
                f"{name} = getelementptr inbounds i8, ptr %threadgroup, i32 {name}.offset",
            ]
        arguments[parameter.position] = f"ptr {name}"
    declared = entry.extract.module.functions[KERNEL].parameters
    for builtin in entry.signature.builtins:
        name = f"%argument{builtin.position}"
        lines += [
            f"{name} = alloca [4 x i32], align 16",
            *_store_builtin(builtin.attribute, builtin.type, name),
        ]
        type_ = declared[builtin.position].rpartition(" ")[0]
        if isinstance(builtin.type, Scalar):
            lines.append(f"{name}.value = load {leading_type(type_)}, ptr {name}")
            name += ".value"
        arguments[builtin.position] = f"{type_} {name}"
    attributes = {builtin.attribute for builtin in entry.signature.builtins}
    for variable, attribute, type_of_variable in entry.builtin_variables:
        lines += _store_builtin(attribute, type_of_variable, f"@{variable.symbol}")
        attributes.add(attribute)
    for position in set(range(len(declared))) - arguments.keys():  # removed by a function constant
        type_ = declared[position].rpartition(" ")[0]
        if "byval" in type_:
            lines.append(f"%absent{position} = alloca [256 x i8], align 32")
        arguments[position] = (
            f"{type_} %absent{position}" if "byval" in type_ else f"{leading_type(type_)} zeroinitializer"
        )
    lines.append(f"call void @{KERNEL}({', '.join(arguments[i] for i in sorted(arguments))})")
    return "\n".join(
        [
            *(f"declare i32 @{BUILTIN_PREFIX}{name}(ptr, i32) {_PURE}(argmem: read)" for name in attributes),
            f"define void @{THREAD}(ptr noalias readonly %arguments, ptr noalias %thread, ptr %threadgroup)"
            " convergent nounwind alwaysinline {",
            *(f"  {line}" for line in lines),
            "  ret void\n}\n",
        ]
    )


def _store_builtin(attribute: str, type_: Type, destination: str) -> list[str]:
    element, length = (type_.element, type_.length) if isinstance(type_, Vector) else (type_, 1)
    integer, lines = f"i{8 * element.size}", []
    for axis in range(length):
        name = f"%{destination[1:]}.{axis}"
        lines += [
            f"{name}.wide = call i32 @{BUILTIN_PREFIX}{attribute}(ptr %thread, i32 {axis})",
            f"{name} = {'bitcast' if element.size == 4 else 'trunc'} i32 {name}.wide to {integer}",
            f"{name}.place = getelementptr inbounds {integer}, ptr {destination}, i32 {axis}",
            f"store {integer} {name}, ptr {name}.place",
        ]
    return lines


def _grid_reader() -> str:
    """The glue reads the grid through this, so that its sizes can be pinned like any argument."""
    words = "".join(
        f"  %from{i} = getelementptr inbounds i32, ptr %arguments, i32 {i}\n"
        f"  %word{i} = load i32, ptr %from{i}, align 4\n"
        f"  %to{i} = getelementptr inbounds i32, ptr %grid, i32 {i}\n"
        f"  store i32 %word{i}, ptr %to{i}, align 4\n"
        for i in range(GRID_WORDS)
    )
    return f"define void @{READ_GRID}(ptr %arguments, ptr %grid) alwaysinline {{\n{words}  ret void\n}}\n"
