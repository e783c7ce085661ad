"""Sizes, members and offsets of LLVM types. All our targets agree on these."""

import re

from metalloid._util import align_up, ceil_div

from .instruction import Instruction, vector_shape
from .module import Module
from .syntax import split_list

_PRIMITIVES = {"half": 2, "bfloat": 2, "float": 4, "double": 8, "ptr": 8}
_ARRAY = re.compile(r"\[(\d+) x (.*)\]")


def array_shape(type_: str) -> tuple[int, str] | None:
    """The length and the element type, if it is an array."""
    found = _ARRAY.fullmatch(type_)
    return (int(found[1]), found[2]) if found else None


def struct_members(module: Module, type_: str) -> list[str] | None:
    """None if it is no struct."""
    type_ = module.body_of(type_) if type_.startswith("%") else type_
    return split_list(type_[type_.index("{") + 1 :]) if type_.startswith(("{", "<{")) else None


def integer_bits(type_: str) -> int | None:
    return int(type_[1:]) if type_[0] == "i" and type_[1:].isdigit() else None


def measure(module: Module, type_: str) -> tuple[int, int]:
    """The size and alignment of a type, in bytes."""
    if (members := struct_members(module, type_)) is not None:
        offsets, alignment = _struct_layout(module, type_, members)
        return align_up(offsets[-1], alignment), alignment
    if shape := array_shape(type_) or vector_shape(type_):
        size, alignment = measure(module, shape[1])
        size *= shape[0]
        if type_.startswith("<"):
            size = alignment = 1 << (size - 1).bit_length()
        return size, alignment
    size = _PRIMITIVES.get(type_.partition(" ")[0]) or 1 << ((int(type_[1:]) - 1) // 8).bit_length()
    return size, size


def _struct_layout(module: Module, type_: str, members: list[str]) -> tuple[list[int], int]:
    """The offset of each member and then of the end, and the alignment."""
    is_packed = (module.body_of(type_) if type_.startswith("%") else type_).startswith("<")
    offsets, end, alignment = [], 0, 1
    for member in members:
        size, member_alignment = measure(module, member)
        member_alignment = 1 if is_packed else member_alignment
        offsets.append(align_up(end, member_alignment))
        end, alignment = offsets[-1] + size, max(alignment, member_alignment)
    return [*offsets, end], alignment


def stored_size(module: Module, type_: str) -> int:
    """The bytes that a load or store of the type touches, which for a vector leaves out its padding."""
    if shape := vector_shape(type_):
        return ceil_div(shape[0], 8) if shape[1] == "i1" else shape[0] * stored_size(module, shape[1])
    bits = integer_bits(type_)
    return ceil_div(bits, 8) if bits else measure(module, type_)[0]


def member_at(module: Module, type_: str, index: int) -> tuple[str, int]:
    """The type and the offset of a struct's member, or of an array's or a vector's element."""
    if (members := struct_members(module, type_)) is not None:
        return members[index], _struct_layout(module, type_, members)[0][index]
    shape = array_shape(type_) or vector_shape(type_)
    assert shape, type_
    return shape[1], index * measure(module, shape[1])[0]


def result_type(module: Module, instruction: Instruction) -> str:
    type_ = instruction.type
    for index in instruction.member_path if instruction.opcode == "extractvalue" else ():
        type_ = member_at(module, type_, index)[0]
    return type_
