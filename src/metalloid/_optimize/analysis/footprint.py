"""Reduces a kernel to the question of which bytes of its buffers a thread may touch: its footprint.

Each access to a buffer gets a call of `__mt_access(site, writes, pointer, size, is_made)`, before the optimiser can
move or combine it, and each block tells `__mt_work` how long it is. address_slice.py keeps only these calls, and
the arithmetic that leads to them.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from metalloid._msl.ir.accesses import Access, accesses
from metalloid._msl.ir.cfg import is_irreducible
from metalloid._msl.ir.debuginfo import Position
from metalloid._msl.ir.instruction import Instruction, instructions
from metalloid._msl.ir.layout import array_shape, measure, struct_members
from metalloid._msl.ir.lines import source_position
from metalloid._msl.ir.module import Module
from metalloid._msl.ir.pointers import Pointers
from metalloid._msl.ir.syntax import mentioned_globals
from metalloid._msl.passes import symbols
from metalloid._msl.passes.symbols import BUILTIN_PREFIX, THREAD
from metalloid._msl.passes.thread import GRID_BUILTINS, ThreadBuild

from .split_selects import Choices

ACCESS, WORK = "__mt_access", "__mt_work"
_MAX_INSTRUCTIONS = 20_000
_FREE = {"getelementptr", "br", "ret", "phi", "alloca", "zext", "sext", "trunc", "bitcast"}
_FREE |= {"insertvalue", "extractvalue"}
_USES = {
    symbols.BARRIER_CALL: "has a barrier",
    symbols.SIMD_BARRIER_CALL: "has a barrier",
    symbols.SIMD_CALL: "calls a SIMD-group function",
    symbols.LANE: "calls a SIMD-group function",
    symbols.ASSERT_FAILED: "has an assert",
}


@dataclass(kw_only=True)
class TraceBuild(ThreadBuild):
    block_bytes: int
    exact: bool = False  # whether an access after a tainted branch is tainted too, since it may not be made
    sites: list[Position] = field(default_factory=list)  # by the first argument of `__mt_access`
    address_inputs: list[tuple[int, int]] | None = None  # see address_inputs.py


class Untraceable(Exception):
    """The kernel does more than plain accesses by its position in the grid."""

    def __init__(self, build: TraceBuild, reason: str, instruction: str = "") -> None:
        site, signature = source_position(build.module, instruction), build.entry.signature
        super().__init__(reason, site if site.line else Position(signature.file, signature.line))


def refuse_untraceable(build: TraceBuild) -> None:
    for reason, instruction in _obstacles(build.module):
        raise Untraceable(build, reason, instruction)
    if build.entry.threadgroup_bytes:
        raise Untraceable(build, "uses threadgroup memory")
    if build.entry.builtin_variables:
        raise Untraceable(build, "declares a built-in at program scope")
    if is_irreducible(build.module.functions[THREAD]):
        raise Untraceable(build, "jumps into the middle of a loop")


def _obstacles(module: Module) -> Iterator[tuple[str, Instruction]]:
    """The most telling come first."""
    thread = list(module.functions[THREAD])
    yield from ((_USES[call.callee], call) for call in thread if call.callee in _USES)
    for instruction in thread:
        if instruction.is_atomic:
            yield "uses atomics", instruction
        elif "volatile" in instruction.flags:
            yield "has a volatile access", instruction
        elif instruction.opcode == "call":
            callee = instruction.callee or "a pointer"
            builtin = callee.removeprefix(BUILTIN_PREFIX)
            if builtin != callee and builtin not in GRID_BUILTINS:
                yield f"uses [[{builtin}]]", instruction
            elif builtin == callee and callee not in (ACCESS, WORK) and not callee.startswith("llvm."):
                yield "calls a function that cannot be followed", instruction


def mark_accesses(build: TraceBuild) -> None:
    module, sites, function = build.module, build.sites, build.module.functions[THREAD]
    if len(function) > _MAX_INSTRUCTIONS:
        raise Untraceable(build, "is too long to gain from it")
    pointers = Pointers(function)
    choices = Choices(function, pointers)
    marks: dict[tuple[str, int], list[str]] = defaultdict(list)
    marked: set[tuple[str, str, int | str, bool]] = set()
    for access in accesses(function, module):
        if all(_is_private(pointers, origin) for origin in pointers.origins(access.pointer)):
            continue
        sites.append(source_position(module, access.instruction))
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
                    f"ptr {choice.pointer}, {length}, i1 {choice.guard}){access.instruction.location}",
                ]

    for block in function.blocks:
        work = 1 + sum(
            each.opcode not in _FREE and not each.calls("llvm.lifetime") for each in block.instructions
        )
        lines = []
        for index, instruction in enumerate(block.instructions):
            lines += [*marks.get((block.label, index), ()), instruction]
        lines.insert(-1, f"call void @{WORK}(i32 {work}){block.instructions[-1].location}")
        block.instructions = instructions(*lines)
    module.add(f"declare void @{ACCESS}(i32, i1, ptr, ...) nomerge nounwind willreturn")
    module.add(f"declare void @{WORK}(i32) nounwind willreturn memory(inaccessiblemem: readwrite)")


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
    while pointer in pointers.definitions and (gep := pointers.definitions[pointer].gep):
        if _is_vector(module, gep.type) and access.size < (size := measure(module, gep.type)[0]):
            yield (gep.base.value if len(gep.indices) > 1 else pointer), size
            return
        pointer = gep.base.value


def _is_vector(module: Module, type_: str) -> bool:
    """A struct of two to four equal scalars. Taking a user's struct for one only costs a chance to merge."""
    members = _members(module, type_)
    return 2 <= len(members) <= 4 and len(set(members)) == 1 and members[0].isalnum()


def _members(module: Module, type_: str) -> list[str]:
    """The scalars in it, without padding."""
    if (members := struct_members(module, type_)) is None:
        return [] if (array_shape(type_) or (0, ""))[1] == "i8" else [type_]
    return [leaf for member in members for leaf in _members(module, member)]
