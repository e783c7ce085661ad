"""The loads, stores, atomics and copies of a function, in one form for the passes that follow memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

from .instruction import Instruction
from .layout import stored_size
from .module import Block, Function, Module
from .syntax import stated_alignment

Kind: TypeAlias = Literal["read", "write", "atomic"]

SINGLE_ACCESSES = ("load", "store", "atomicrmw", "cmpxchg")
BULK_ACCESSES = ("llvm.memcpy", "llvm.memmove", "llvm.memset")


@dataclass(frozen=True)
class Access:
    """A copy makes two, with the same instruction: first its read, then its write."""

    block: Block
    index: int
    instruction: Instruction
    kind: Kind  # atomic loads and stores are "atomic" too
    pointer: str  # an SSA name or a constant, without its type
    size: int | str  # in bytes; or the SSA name of an integer of type `size_type`
    alignment: int
    field: int  # where the pointer stands among the instruction's fields, or among a call's arguments
    size_type: str = "i64"

    @property
    def writes(self) -> bool:
        return self.kind != "read" and self.instruction.opcode != "load"


def accesses(function: Function, module: Module) -> Iterator[Access]:
    """In the order of the text."""
    for block in function.blocks:
        for index, instruction in enumerate(block.instructions):
            if instruction.opcode in SINGLE_ACCESSES:
                yield _single(module, block, index, instruction)
            elif instruction.calls(*BULK_ACCESSES):
                yield from _bulk(block, index, instruction)


def accessed_type(access: Instruction) -> str:
    """Of a load, a store or an atomic update."""
    return access.type if access.opcode == "load" else access.operands[access.opcode != "store"].type


def _single(module: Module, block: Block, index: int, access: Instruction) -> Access:
    kind: Kind = "atomic" if access.is_atomic else "read" if access.opcode == "load" else "write"
    size, field = stored_size(module, accessed_type(access)), int(access.opcode in ("load", "store"))
    return Access(block, index, access, kind, access.pointer, size, access.alignment, field)


def _bulk(block: Block, index: int, call: Instruction) -> Iterator[Access]:
    length = call.operands[2]
    size = length.value if length.integer is None else length.integer
    parts: list[tuple[int, Kind]] = [(1, "read"), (0, "write")]
    for field, kind in parts[1:] if call.calls("llvm.memset") else parts:
        alignment = stated_alignment(call.arguments[field])
        yield Access(
            block, index, call, kind, call.operands[field].value, size, alignment, field, length.type
        )
