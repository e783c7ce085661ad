"""Marks each access to a buffer or a texture, before the optimiser can move or combine it.

    %same = call ptr @__mt_access(site, writes, pointer, size, is_made)      the access is then made through %same
    call void @__mt_work(instructions)                                       at the end of each block

address_slice.py keeps only these calls and the arithmetic that leads to them. fusion/members.py puts other addresses
in their place.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from metalloid._msl.ir.accesses import Access, accesses
from metalloid._msl.ir.debuginfo import Position
from metalloid._msl.ir.instruction import Instruction, instructions
from metalloid._msl.ir.layout import array_shape, measure, struct_members
from metalloid._msl.ir.lines import source_position
from metalloid._msl.ir.module import Module
from metalloid._msl.ir.pointers import Pointers
from metalloid._msl.ir.syntax import mentioned_globals
from metalloid._msl.passes.symbols import BUFFER, THREAD, UNCHANGING
from metalloid._msl.passes.thread import ThreadBuild

from .split_selects import Choice, Choices

ACCESS, ACCESSED, WORK = "__mt_access", "__mt_accessed", "__mt_work"
_FREE = {"getelementptr", "br", "ret", "phi", "alloca", "zext", "sext", "trunc", "bitcast"}
_FREE |= {"insertvalue", "extractvalue"}


class Role(IntEnum):
    MADE = 0  # through the mark's result
    IMPLIED = 1  # the rest of a vector, which Apple's GPUs may rewrite
    # One of the addresses that a choice of pointers may give. That access's own mark lists nothing.
    CHOSEN = 2
    LOST = 3  # made, through a pointer that may be to several buffers


class Site(NamedTuple):
    position: Position
    writes: bool
    size: int  # 0 if it is not a constant
    role: int = Role.MADE
    atomic: str = ""  # "used", or else the operation, whose result is then ignored
    parameters: tuple[int, ...] = ()  # that its address may come from
    is_wild: bool = False  # its address always depends on data


@dataclass(kw_only=True)
class MarkedBuild(ThreadBuild):
    sites: list[Site] = field(default_factory=list)  # by the first argument of `__mt_access`


def drop_address_hints(build: ThreadBuild) -> None:
    """What does not change during one dispatch may change during a merged launch."""
    build.module.functions[THREAD].rewrite(
        lambda call: [same_pointer(call, call.operands[0].value)] if call.callee == UNCHANGING else None
    )


def same_pointer(call: Instruction, pointer: str) -> str:
    return f"{call.result} = getelementptr i8, ptr {pointer}, i64 0"


def mark_accesses(build: MarkedBuild) -> None:
    module, function = build.module, build.module.functions[THREAD]
    pointers, used = Pointers(function), {name for each in function for name in each.uses}

    def is_shared(pointer: str) -> bool:
        return not all(_is_private(pointers, origin) for origin in pointers.origins(pointer))

    choices = Choices(function, pointers, lambda each: each.opcode == "load" and is_shared(each.pointer))
    marks: dict[tuple[str, int], list[str]] = defaultdict(list)
    replaced: dict[tuple[str, int], Instruction] = {}
    for access in accesses(function, module):
        if not is_shared(access.pointer):
            continue
        instruction, place = access.instruction, (access.block.label, access.index)
        atomic = "" if access.kind != "atomic" else instruction.result not in used and instruction.predicate
        for role, pointer, size in _extents(module, pointers, access):
            listed = list(choices.of(access, pointer))
            roles = [Role.CHOSEN if len(listed) > 1 and role == Role.MADE else role] * len(listed)
            if Role.CHOSEN in roles:
                listed, roles = [*listed, Choice(*place, pointer, "false")], [*roles, role]
            for choice, own_role in zip(listed, roles, strict=True):
                number, length = (
                    len(build.sites),
                    f"{access.size_type if isinstance(size, str) else 'i64'} {size}",
                )
                position, known_size = (
                    source_position(module, instruction),
                    0 if isinstance(size, str) else size,
                )
                kind = "used" if access.kind == "atomic" and not atomic else str(atomic)
                build.sites.append(Site(position, access.writes, known_size, own_role, kind))
                marks[choice.label, choice.index] += [
                    *choice.lines,
                    f"%site.{number} = call ptr (i32, i1, ptr, ...) @{ACCESS}(i32 {number}, i1 {int(access.writes)}, "
                    f"ptr {choice.pointer}, {length}, i1 {choice.guard}){instruction.location}",
                ]
            if role == Role.MADE:
                replaced[place] = _through(replaced.get(place, instruction), access, f"%site.{number}")

    for block in function.blocks:
        lines: list[str] = []
        for index, instruction in enumerate(block.instructions):
            lines += [*marks.get((block.label, index), ()), replaced.get((block.label, index), instruction)]
            # This keeps LLVM from making one access of those at the ends of two branches.
            lines += [f"call void @{ACCESSED}()"] * ((block.label, index) in replaced)
        block.instructions = instructions(*lines)
    module.add(f"declare ptr @{ACCESS}(i32, i1, ptr, ...) nomerge nounwind willreturn")
    module.add(f"declare void @{ACCESSED}() nomerge nounwind willreturn")


def _through(instruction: Instruction, access: Access, pointer: str) -> Instruction:
    if instruction.opcode == "call":
        given = instruction.arguments
        given[access.field] = f"ptr align {access.alignment} {pointer}"
        return Instruction(f"call void @{instruction.callee}({', '.join(given)}){instruction.attachments}")
    fields = instruction.fields
    fields[access.field] = fields[access.field].replace(access.pointer, pointer, 1)
    return Instruction(instruction.with_fields(fields) + instruction.attachments)


def number_sites(build: MarkedBuild) -> None:
    """Afresh, since simplifying has copied some marks and deleted others. Finds each one's parameters too."""
    function, marked = build.module.functions[THREAD], build.sites
    pointers, build.sites = Pointers(function), []
    everywhere = {number for number, slot in enumerate(build.slots) if slot.holds in ("address", "texture")}

    def parameter_at(origin: str) -> int | None:
        call = pointers.definitions.get(origin)
        load = pointers.definitions.get(call.operands[0].value) if call and call.callee == BUFFER else None
        offset = pointers.argument_offset(load) if load else None
        return next((number for number in everywhere if build.slots[number].offset == offset), None)

    def renumber(mark: Instruction) -> list[str] | None:
        if mark.callee != ACCESS:
            return None
        site, origins = marked[int(mark.operands[0].value)], pointers.origins(mark.operands[2].value)
        found = [parameter_at(origin) for origin in origins if not _is_private(pointers, origin)]
        parameters = everywhere if None in found else {number for number in found if number is not None}
        is_plain = len(origins) == len(found) == len(parameters) == 1 and None not in found
        role = Role.LOST if site.role == Role.MADE and not is_plain else site.role
        build.sites.append(site._replace(role=role, parameters=tuple(sorted(parameters))))
        arguments = ", ".join([f"i32 {len(build.sites) - 1}", *mark.arguments[1:]])
        return [f"{mark.result} = call ptr (i32, i1, ptr, ...) @{ACCESS}({arguments}){mark.attachments}"]

    function.rewrite(renumber)


def mark_work(build: ThreadBuild) -> None:
    for block in build.module.functions[THREAD].blocks:
        block.instructions.insert(
            -1, Instruction(f"call void @{WORK}(i32 {1 + sum(map(is_work, block.instructions))})")
        )
    build.module.add(f"declare void @{WORK}(i32) nounwind")


def is_work(instruction: Instruction) -> bool:
    return instruction.opcode not in _FREE and not instruction.calls("llvm.lifetime", "llvm.assume", "__mt_")


def _is_private(pointers: Pointers, origin: str) -> bool:
    is_own = origin in ("%arguments", "%threadgroup") or pointers.is_local(origin)
    return is_own or bool(mentioned_globals(origin))


def _extents(module: Module, pointers: Pointers, access: Access) -> Iterator[tuple[Role, str, int | str]]:
    """Writing one component of a vector may rewrite the others, so that counts as writing the vector too."""
    if access.kind == "write" and not isinstance(access.size, str):
        if access.size < access.alignment:  # a first component, whose offset of 0 has left no other trace
            yield Role.IMPLIED, access.pointer, access.alignment
        pointer = access.pointer
        while pointer in pointers.definitions and (gep := pointers.definitions[pointer].gep):
            if _is_vector(module, gep.type) and access.size < (size := measure(module, gep.type)[0]):
                yield Role.IMPLIED, (gep.base.value if len(gep.indices) > 1 else pointer), size
                break
            pointer = gep.base.value
    yield Role.MADE, access.pointer, access.size


def _is_vector(module: Module, type_: str) -> bool:
    """A struct of two to four equal scalars. Taking a user's struct for one only costs a chance to merge."""
    members = _members(module, type_)
    return 2 <= len(members) <= 4 and len(set(members)) == 1 and members[0].isalnum()


def _members(module: Module, type_: str) -> list[str]:
    """The scalars in it, without padding."""
    if (members := struct_members(module, type_)) is None:
        return [] if (array_shape(type_) or (0, ""))[1] == "i8" else [type_]
    return [leaf for member in members for leaf in _members(module, member)]
