"""Sizes of LLVM types and of the variables that have them. All our targets agree on these."""

import re

from metalloid._util import align_up

from .module import NAME, Module, split_list

_PRIMITIVES = {"half": 2, "bfloat": 2, "float": 4, "double": 8, "ptr": 8}
_SEQUENCE = re.compile(r"[\[<](\d+) x (.*)[\]>]")
_SIMPLE_TYPE = re.compile(rf"ptr addrspace\(\d\)|%?{NAME}")
_STORAGE = re.compile(r" (?:global|constant) ")
_ALIGNMENT = re.compile(r", align (\d+)")


def leading_type(text: str) -> str:
    """The type that `text` starts with."""
    if simple := _SIMPLE_TYPE.match(text):
        return simple[0]
    depth = 0
    for mark in re.finditer(r'"[^"]*"|[][{}<>]', text):
        depth += (mark[0] in "[{<") - (mark[0] in "]}>")
        if depth == 0:
            return text[: mark.end()]
    raise AssertionError(text)


def measure(module: Module, type_: str) -> tuple[int, int]:
    """The size and alignment of a type, in bytes."""
    if type_.startswith("%"):
        return measure(module, module.body_of(type_))
    if type_.startswith(("{", "<{")):
        size, alignment = 0, 1
        for member in split_list(type_[type_.index("{") + 1 :]):
            member_size, member_alignment = measure(module, member)
            member_alignment = 1 if type_.startswith("<") else member_alignment
            size = align_up(size, member_alignment) + member_size
            alignment = max(alignment, member_alignment)
        return align_up(size, alignment), alignment
    if sequence := _SEQUENCE.fullmatch(type_):
        size, alignment = measure(module, sequence[2])
        size *= int(sequence[1])
        if type_.startswith("<"):
            size = alignment = 1 << (size - 1).bit_length()
        return size, alignment
    size = _PRIMITIVES.get(type_.partition(" ")[0]) or 1 << ((int(type_[1:]) - 1) // 8).bit_length()
    return size, size


def variable_type(definition: str) -> str:
    storage = _STORAGE.search(definition)
    assert storage, definition
    return leading_type(definition[storage.end() :])


def byte_string(data: bytes) -> str:
    """A typed IR constant."""
    return f'[{len(data)} x i8] c"' + "".join(f"\\{byte:02X}" for byte in data) + '"'


def stated_alignment(line: str) -> int:
    found = _ALIGNMENT.findall(line)
    return int(found[-1]) if found else 1
