"""A thread's function that reports all it does to hooks, which _backends/check/hooks.h declares.

The hooks go in before the optimiser runs, since that would delete, merge or move the very accesses that are
wrong. A hook for a read counts as pure until then, so a read whose value nothing uses goes with its hook.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from metalloid._backends.check.tables import FAST_FUNCTIONS, Watched
from metalloid._errors import CompileError
from metalloid._msl.ir.accesses import source_position, value_of
from metalloid._msl.ir.cfg import Cycle, structure_of
from metalloid._msl.ir.layout import leading_type, measure, stated_alignment
from metalloid._msl.ir.module import Function, Instruction, Module, instructions
from metalloid._msl.ir.slots import Slot
from metalloid._msl.passes.rendezvous import RENDEZVOUS, SHUFFLE
from metalloid._msl.passes.thread import THREAD, inlined_module, simplified_module
from metalloid._msl.toolchain import llvm

from .instrument import KEEP, Instrumenter

if TYPE_CHECKING:
    from metalloid._msl.compiler import Entry

_FAST_CALL = re.compile(r"5metal4__mt4math\d+fast_(" + "|".join(FAST_FUNCTIONS) + ")Ef")
_PROMISES = re.compile(r" (?:inbounds|nusw|nuw|nsw|nonnull|dereferenceable(?:_or_null)?\(\d+\))(?= )")
_WRAPPED_ARRAY = re.compile(r"\{ (\[(\d+) x (.*)\]) \}")
_MEMBER = re.compile(r"(\S+) = getelementptr [\w ]*%[\w.]+, ptr \S+, i32 0, i32 \d+")
_ELEMENT = re.compile(r"(\S+) = getelementptr [\w ]*\[(\d+) x [^\[\]]*\], ptr (\S+), i64 0, i64 ([^,\s]+)")
_MARKS = f"""
declare void @{KEEP}(ptr, i32)
declare void @__mt_check_fast(i32, float, float, i32)
declare void @__mt_check_member(i64, i64, i32)
"""
_BY_VALUE = re.compile(r" byval\(([^)]*)\)")
_TRAPS = ("llvm.trap", "llvm.debugtrap", "llvm.ubsantrap", "llvm.assume")


def watched_module(
    entry: Entry, target: llvm.Machine, slots: Sequence[Slot], known: Mapping[int, int]
) -> tuple[Module, Watched]:
    source = Module.parse(entry.ir())
    constants = _hide_constants(source)
    local_names: list[str] = []
    for function in source.functions.values():
        _prepare(entry, source, function, local_names)
    source.add(_MARKS)

    module = inlined_module(entry, target, slots, str(source), "dead_code_elimination")
    for function in module.functions.values():
        _copy_by_value_parameters(module, function)
    for name in constants & module.variables.keys():
        module.variables[name] = module.variables[name].replace(" global ", " constant ", 1)
    watched = Instrumenter(entry, module, slots, local_names).run()

    combined = llvm.run_passes(llvm.link(target, str(module)), target, "instruction_combine")
    module = simplified_module(Module.parse(str(combined)), target, known, keep_lines=True)
    for function in module.functions.values():
        _end_safely(function)
        _watch_loops(module, function, watched)
    for name, line in module.declarations.items():
        if name.startswith("__mt_check_"):
            module.declarations[name] = line[: line.rindex(")") + 1]
    module.add("declare void @__mt_check_loop(i32, i32)\ndeclare void @__mt_check_call(i32, i32)")
    return module, watched


def _hide_constants(module: Module) -> set[str]:
    """While they are variables, the inliner cannot fold a read past the end of one into nothing."""
    hidden = set()
    for name, line in module.variables.items():
        module.variables[name], changed = re.subn(r"^(\S+ = (?:\w+ )*?)constant ", r"\1global ", line)
        if changed:
            hidden.add(name)
    return hidden


def _prepare(entry: Entry, module: Module, function: Function, local_names: list[str]) -> None:
    """Takes back the promises that a wrong kernel breaks, and marks what inlining would dissolve."""
    declared: dict[str, str] = {}
    if function.name in entry.extract.origins and "= alloca " in function.source:
        unit, symbol = entry.extract.origins[function.name]
        declared = unit.local_names(symbol)
    keeps = []
    is_fast = _FAST_CALL.search(function.name)

    def edit(instruction: Instruction) -> list[str]:
        if " = alloca " in instruction:
            if re.search(r", i\d+ %", instruction):
                raise CompileError(
                    f"{entry.signature.file}:{entry.signature.line}: error: '{entry.signature.name}' has a "
                    "local array whose length is not a constant, which Metal does not allow.\nGive it a fixed length."
                )
            name = declared.get(re.sub(r"v\d+\.", "", str(instruction.result)))
            if name and _is_array(module, leading_type(instruction.body)):
                keeps.append(f"call void @{KEEP}(ptr {instruction.result}, i32 {len(local_names)})")
                local_names.append(name)
            return [instruction]
        callee = instruction.callee or ""
        if callee in _TRAPS:
            return []
        lines = [_PROMISES.sub("", instruction)]
        if not is_fast and (fast := _FAST_CALL.search(callee)):
            x, y, *_ = *map(value_of, instruction.arguments), "0.0"
            arguments = f"i32 {FAST_FUNCTIONS.index(fast[1])}, float {x}, float {y}, i32 0"
            lines.insert(0, f"call void @__mt_check_fast({arguments}){instruction.attachments}")
        return lines

    if declared:  # the user's own code
        _watch_members(function)
    function.rewrite(edit)
    function.header = _PROMISES.sub("", function.header)
    first = function.blocks[0].instructions
    start = next(i for i, each in enumerate(first) if each.opcode != "alloca")
    # SROA would drop an access at a constant index past the end. It leaves an array alone that a call is given.
    first[start:start] = instructions(*keeps)


def _watch_members(function: Function) -> None:
    """An index past an array in a struct may still be inside the variable. One of length 1 stands for any length."""
    members: set[str] = set()
    elements: dict[str, str] = {}

    def edit(instruction: Instruction) -> list[str] | None:
        if member := _MEMBER.match(instruction):
            members.add(member[1])
        elif element := _ELEMENT.match(instruction):
            if element[3] in members and int(element[2]) > 1:
                elements[element[1]] = f"i64 {element[4]}, i64 {element[2]}"
        elif elements and instruction.opcode in ("load", "store"):
            pointer = value_of(instruction.operands[1])
            if pointer in elements:
                check = f"call void @__mt_check_member({elements[pointer]}, i32 0){instruction.attachments}"
                return [check, instruction]
        return None

    function.rewrite(edit)


def _is_array(module: Module, type_: str) -> bool:
    """`T[n]` or `array<T, n>`, but not a matrix."""
    definition = module.body_of(type_) if type_.startswith("%") else ""
    if wrapped := _WRAPPED_ARRAY.fullmatch(definition):
        return leading_type(definition[2:]) == wrapped[1] and (int(wrapped[2]) > 4 or "%" not in wrapped[3])
    return type_.startswith("[")


def _copy_by_value_parameters(module: Module, function: Function) -> None:
    """In a function that was not inlined. Left to the calling convention, the copy would be in no known place."""
    function.rewrite(lambda call: [_BY_VALUE.sub("", call)] if " byval(" in call else None)
    for parameter in function.parameters:
        if by_value := _BY_VALUE.search(parameter):
            name, size = parameter.split()[-1], measure(module, by_value[1])[0]
            function.header = function.header.replace(parameter, f"ptr {name}.given")
            function.blocks[0].instructions[:0] = instructions(
                f"{name} = alloca {by_value[1]}, align {max(32, stated_alignment(parameter))}",
                f"call void @llvm.memcpy.p0.p0.i64(ptr {name}, ptr {name}.given, i64 {size}, i1 false)",
            )


def _watch_loops(module: Module, function: Function, watched: Watched) -> None:
    """Only those that the optimiser has left can be endless."""
    blocks = {block.label: block for block in function.blocks}
    pending = [(part, 0) for part in structure_of(function)]
    while pending:
        loop, depth = pending.pop()
        if isinstance(loop, Cycle):
            header, members = blocks[loop.header], [blocks[label] for label in loop.labels()]
            back = (block.instructions[-1] for block in members if loop.header in block.successors)
            inside = itertools.chain(back, *(block.instructions for block in members))
            place = next(filter(None, (watched.place(source_position(module, each)) for each in inside)), 0)
            call = Instruction(f"call void @__mt_check_loop(i32 {place}, i32 {depth})")
            header.instructions.insert(header.phi_count, call)
            pending += ((part, depth + 1) for part in loop.body)


def _end_safely(function: Function) -> None:
    """Machine code runs on past an `unreachable`, which undefined behaviour may have left."""
    ending = (
        ["ret void"]
        if function.name == THREAD
        else ["call void @__mt_check_call(i32 0, i32 0)", "unreachable"]
    )
    function.rewrite(lambda instruction: ending if instruction.startswith("unreachable") else None)


def place_shuffles(module: Module, watched: Watched) -> None:
    """Once rendezvous are numbered, gives each shuffle that has a line its place plus 1, as a third word."""

    def edit(call: Instruction) -> list[str] | None:
        if call.callee != RENDEZVOUS or call.arguments[2] != f"i32 {SHUFFLE}" or not call.attachments:
            return None
        arguments = call.arguments
        arguments[5] = f"i32 {watched.place(source_position(module, call)) + 1}"
        return [f"{call.result} = call i64 @{RENDEZVOUS}({', '.join(arguments)})"]

    module.functions[THREAD].rewrite(edit)
