"""Reduces a kernel to the question of which bytes of its buffers a thread may touch.

Each access to a buffer gets a call of `__mt_access(site, writes, pointer, size, is_made)`, before the optimiser can
move or combine it, and each block tells `__mt_work` how long it is. trace.py keeps only these calls, and the
arithmetic that leads to them.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from metalloid._msl.ir.accesses import Access, accesses, source_position, value_of
from metalloid._msl.ir.cfg import has_side_entrance
from metalloid._msl.ir.layout import leading_type, measure
from metalloid._msl.ir.module import Instruction, Module, instructions, mentioned_globals, split_list
from metalloid._msl.ir.pointers import Pointers, derived_from
from metalloid._msl.ir.slots import Slot
from metalloid._msl.passes.thread import ASSERT_FAILED, BUILTIN_PREFIX, GRID_BUILTINS, THREAD, inlined_module
from metalloid._msl.toolchain import llvm
from metalloid._optimize.obstacles import Obstacle, Site

from .split_selects import Choices

if TYPE_CHECKING:
    from metalloid._msl.compiler import Entry

ACCESS, WORK = "__mt_access", "__mt_work"
_MOST_INSTRUCTIONS = 20_000
_FREE = {"getelementptr", "br", "ret", "phi", "alloca", "zext", "sext", "trunc", "bitcast"}
_FREE |= {"insertvalue", "extractvalue"}
_USES = {
    "__mt_barrier": "has a barrier",
    "__mt_simd_barrier": "has a barrier",
    "__mt_simd": "calls a SIMD-group function",
    "__mt_lane": "calls a SIMD-group function",
    ASSERT_FAILED: "has an assert",
}


@dataclass(frozen=True)
class Footprint:
    module: Module
    sites: list[Site]  # by the first argument of `__mt_access`


def find_footprint(entry: Entry, target: llvm.Machine, slots: Sequence[Slot]) -> Footprint | Obstacle:
    """An Obstacle if the kernel does more than plain accesses by its position in the grid."""
    start = Site(entry.signature.file, entry.signature.line)
    inlined = llvm.link(target, str(inlined_module(entry, target, slots, entry.ir(), "sccp")))
    module = Module.parse(
        str(llvm.run_passes(inlined, target, "sroa", "dead_code_elimination", "simplify_cfg"))
    )
    if sum(1 for _ in module.functions[THREAD]) > _MOST_INSTRUCTIONS:
        return Obstacle("is too long to gain from it", start)
    sites = _mark(module)
    module = Module.parse(str(llvm.simplify(llvm.link(target, str(module)), target)))
    for reason, instruction in _obstacles(module):
        site = Site(*source_position(module, instruction))
        return Obstacle(reason, site if site.line else start)
    if entry.threadgroup_bytes:
        return Obstacle("uses threadgroup memory", start)
    if entry.builtin_variables:
        return Obstacle("declares a built-in at program scope", start)
    if has_side_entrance(module.functions[THREAD]):
        return Obstacle("jumps into the middle of a loop", start)
    closed = llvm.run_passes(llvm.link(target, str(module)), target, "lower_switch", "lcssa")
    return Footprint(Module.parse(str(closed)), sites)


def _obstacles(module: Module) -> Iterator[tuple[str, Instruction]]:
    """The most telling come first."""
    thread = list(module.functions[THREAD])
    yield from ((_USES[call.callee], call) for call in thread if call.callee in _USES)
    for instruction in thread:
        if instruction.opcode in ("atomicrmw", "cmpxchg", "fence") or instruction.body.startswith("atomic "):
            yield "uses atomics", instruction
        elif instruction.body.startswith("volatile "):
            yield "has a volatile access", instruction
        elif instruction.opcode == "call":
            callee = instruction.callee or "a pointer"
            builtin = callee.removeprefix(BUILTIN_PREFIX)
            if builtin != callee and builtin not in GRID_BUILTINS:
                yield f"uses [[{builtin}]]", instruction
            elif builtin == callee and callee not in (ACCESS, WORK) and not callee.startswith("llvm."):
                yield "calls a function that cannot be followed", instruction


def _mark(module: Module) -> list[Site]:
    function = module.functions[THREAD]
    pointers = Pointers(function)
    choices = Choices(function, pointers)
    sites: list[Site] = []
    marks: dict[tuple[str, int], list[str]] = defaultdict(list)
    marked: set[tuple[str, str, int | str, bool]] = set()
    for access in accesses(function, module):
        if all(_is_private(pointers, origin) for origin in pointers.origins(access.pointer)):
            continue
        sites.append(Site(*source_position(module, access.instruction)))
        for pointer, size in _extents(module, pointers, access):
            # A read needs its call in any case, which keeps LLVM from taking two loads for one.
            if access.writes and (access.block.label, pointer, size, True) in marked:
                continue
            marked.add((access.block.label, pointer, size, access.writes))
            length = f"{access.size_type if isinstance(size, str) else 'i64'} {size}"
            for choice in choices.of(access, pointer):
                marks[choice.label, choice.index] += [
                    *choice.lines,
                    f"call void (i32, i1, ptr, ...) @{ACCESS}(i32 {len(sites) - 1}, i1 {int(access.writes)}, "
                    f"ptr {choice.pointer}, {length}, i1 {choice.guard}){_location(access.instruction)}",
                ]

    for block in function.blocks:
        work = 1 + sum(
            each.opcode not in _FREE and "@llvm.lifetime" not in each for each in block.instructions
        )
        lines = []
        for index, instruction in enumerate(block.instructions):
            lines += [*marks.get((block.label, index), ()), instruction]
        lines.insert(-1, f"call void @{WORK}(i32 {work}){_location(block.instructions[-1])}")
        block.instructions = instructions(*lines)
    module.add(f"declare void @{ACCESS}(i32, i1, ptr, ...) nomerge nounwind willreturn")
    module.add(f"declare void @{WORK}(i32) nounwind willreturn memory(inaccessiblemem: readwrite)")
    return sites


def _location(instruction: Instruction) -> str:
    return "".join(re.findall(r", !dbg !\d+", instruction.attachments))


def _is_private(pointers: Pointers, origin: str) -> bool:
    return origin == "%arguments" or pointers.is_local(origin) or bool(mentioned_globals(origin))


def _extents(module: Module, pointers: Pointers, access: Access) -> Iterator[tuple[str, int | str]]:
    """Writing one component of a vector may rewrite the others, so that counts as writing the vector too."""
    yield access.pointer, access.size
    if not access.writes or isinstance(access.size, str):
        return
    if access.size < access.alignment:  # a first component, whose offset of 0 has left no other trace
        yield access.pointer, access.alignment
    pointer = access.pointer
    while (step := pointers.definitions.get(pointer)) and step.opcode == "getelementptr":
        type_ = leading_type(re.sub(r"^(?:(?:inbounds|nuw|nusw) )*", "", step.operands[0]))
        (base,), indices = derived_from(step), [value_of(index) for index in step.operands[2:]]
        if _is_vector(module, type_) and access.size < (size := measure(module, type_)[0]):
            yield (base if len(indices) > 1 else pointer), size
            return
        pointer = base


def _is_vector(module: Module, type_: str) -> bool:
    """A struct of two to four equal scalars. Taking a user's struct for one only costs a chance to merge."""
    members = _members(module, type_)
    return 2 <= len(members) <= 4 and len(set(members)) == 1 and members[0].isalnum()


def _members(module: Module, type_: str) -> list[str]:
    if type_.startswith("%"):
        return _members(module, module.body_of(type_))
    if type_.startswith(("{", "<{")):
        inner = split_list(type_[type_.index("{") + 1 :])
        return [
            leaf for member in inner if not member.endswith(" x i8]") for leaf in _members(module, member)
        ]
    return [type_]
