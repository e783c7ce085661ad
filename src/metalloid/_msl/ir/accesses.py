"""The instructions that touch memory, and the source lines that they came from."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

from metalloid._util import ceil_div

from .layout import leading_type, measure
from .module import Block, Function, Instruction, Module, unescape

Kind: TypeAlias = Literal["read", "write", "atomic"]

_QUALIFIERS = re.compile(r"^(?:(?:atomic|volatile|weak) )*")
_ORDERING = re.compile(
    r'(?: syncscope\("[^"]*"\))?(?: (?:unordered|monotonic|acquire|release|acq_rel|seq_cst))+$'
)
_ATTRIBUTES = re.compile(
    r"^(?:(?:align \d+|noundef|nonnull|noalias|readonly|readnone|writeonly|writable|returned|signext|zeroext"
    r"|immarg|nofree|dead_on_\w+|(?:captures|dereferenceable\w*|range|nofpclass|sret|byval)\([^)]*\)) )*"
)
_ALIGNMENT = re.compile(r"\balign (\d+)")
_VECTOR = re.compile(r"<(\d+) x (\w+)>")
_LOCATION = re.compile(r"!dbg !(\d+)")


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
    operand: int  # where the pointer stands among the operands, or among a call's arguments
    size_type: str = "i64"

    @property
    def writes(self) -> bool:
        return self.kind != "read" and self.instruction.opcode != "load"


def accesses(function: Function, module: Module | None = None) -> Iterator[Access]:
    """In the order of the text. `module` gives the sizes of named structs, which few accesses have as their type."""
    module = module or Module()
    for block in function.blocks:
        for index, instruction in enumerate(block.instructions):
            opcode = instruction.opcode
            if opcode in ("load", "store", "atomicrmw", "cmpxchg"):
                yield _single(module, block, index, instruction)
            elif opcode == "call" and (instruction.callee or "").startswith("llvm.mem"):
                yield from _bulk(block, index, instruction)


def value_of(operand: str) -> str:
    """A typed operand or argument, without its type and attributes."""
    rest = operand[len(leading_type(operand)) :].lstrip()
    return _ORDERING.sub("", _ATTRIBUTES.sub("", rest))


def pointer_of(load_or_store: Instruction) -> str:
    return value_of(load_or_store.operands[1])


def stored_size(module: Module, type_: str) -> int:
    """The bytes that a load or store of the type touches, which for a vector leaves out its padding."""
    if vector := _VECTOR.fullmatch(type_):
        return (
            ceil_div(int(vector[1]), 8)
            if vector[2] == "i1"
            else int(vector[1]) * stored_size(module, vector[2])
        )
    if re.fullmatch(r"i\d+", type_):
        return ceil_div(int(type_[1:]), 8)
    return measure(module, type_)[0]


def source_position(module: Module, instruction: str) -> tuple[str, int]:
    """The file and line, or ("", 0). Where merging has left line 0, the call that was inlined stands in."""
    found = _LOCATION.search(instruction)
    while found:
        location = module.metadata[found[1]]
        line = re.search(r"\bline: (\d+)", location)
        scope = re.search(r"\bscope: !(\d+)", location)
        file = re.search(r"\bfile: !(\d+)", module.metadata[scope[1]]) if scope else None
        if line and int(line[1]) and file:
            return unescape(module.metadata[file[1]].split('"')[1]), int(line[1])
        found = re.search(r"\binlinedAt: !(\d+)", location)
    return "", 0


def _single(module: Module, block: Block, index: int, instruction: Instruction) -> Access:
    opcode, operands = instruction.opcode, instruction.operands
    is_atomic = opcode not in ("load", "store") or operands[0].startswith("atomic ")
    if opcode in ("load", "store"):
        place, pointer, typed = 1, operands[1], _QUALIFIERS.sub("", operands[0])
    else:
        place, pointer, typed = 0, operands[0][operands[0].index("ptr ") :], operands[1]
    kind: Kind = "atomic" if is_atomic else "read" if opcode == "load" else "write"
    size = stored_size(module, leading_type(typed))
    return Access(block, index, instruction, kind, value_of(pointer), size, _alignment(operands[-1]), place)


def _bulk(block: Block, index: int, call: Instruction) -> Iterator[Access]:
    arguments = call.arguments
    length = value_of(arguments[2])
    size = int(length) if length.isdigit() else length
    parts: list[tuple[int, Kind]] = [(1, "read"), (0, "write")]
    for place, kind in parts[1:] if (call.callee or "").startswith("llvm.memset") else parts:
        pointer = arguments[place]
        yield Access(
            block,
            index,
            call,
            kind,
            value_of(pointer),
            size,
            _alignment(pointer),
            place,
            leading_type(arguments[2]),
        )


def _alignment(text: str) -> int:
    found = _ALIGNMENT.search(text)
    return int(found[1]) if found else 1
