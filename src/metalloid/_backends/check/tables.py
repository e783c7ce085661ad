"""The side tables of an instrumented kernel. Its hooks get only numbers, which these map to lines and variables."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from typing import Literal, TypeAlias

from metalloid._backends.assertions import REPORT_SYMBOL
from metalloid._backends.log import LOG_SYMBOL

CONSTANTS = "__mt_check_constants"  # the addresses of the "constant" roots, in order
STEP, HOOKS = "__mt_step", "__mt_hooks"
EXPORTS = (STEP, HOOKS, CONSTANTS, REPORT_SYMBOL, LOG_SYMBOL)

# The scalar functions of include/math/ whose arguments are checked, numbered as in check/hazards.h.
FAST_FUNCTIONS = ("tanh", "pow", "powr", "atan2", "sin", "cos", "tan")

RootKind: TypeAlias = Literal[
    "buffer", "value", "scratch", "descriptor", "texels", "threadgroup", "constant", "local"
]

GENERATED_FILES = ("<draw>", "<generated>")
# Threadgroup memory. Its two kinds of tag follow it, in up to four times as much each.
SHADOWED_BYTES = 40960

_MAX_PLACES = 1 << 14


@dataclass
class Operation:
    """Arithmetic, or a function of the library, that may be blamed for a value."""

    place: int
    name: str
    type: str  # LLVM's, of its result
    arity: int


@dataclass
class Root:
    """Memory that pointers are derived from: an argument, a texture's descriptor, or a variable."""

    kind: RootKind
    name: str  # "" where the source gives none
    parameter: int = -1
    item: int = 0  # in an array of textures
    size: int = 0  # of one element, where only the dispatch tells how many there are
    element: int = 1  # of a variable, in bytes
    offset: int = -1  # in the argument block, the group's memory or the thread's frame
    is_fixed: bool = False  # a store to it would fault
    uses: list[str] = field(default_factory=list)  # see `Instrumenter._note_uses`


@dataclass
class CheckTables:
    places: list[tuple[str, int]]  # files and lines. The first, the kernel's, stands in for unknown ones
    roots: list[Root] = field(default_factory=list)
    unknown_uses: list[str] = field(default_factory=list)  # through pointers that could not be traced
    frame_bytes: int = 0  # for locals that must be found by address, or are too large for a stack
    # The run time counts the first two from 1.
    variables: list[str] = field(default_factory=list)  # the names of the locals that start without a value
    operations: list[Operation] = field(default_factory=list)
    reductions: list[Operation] = field(default_factory=list)
    shadows_threadgroup: bool = False

    def place(self, position: tuple[str, int]) -> int:
        if position[1] and position not in self.places and len(self.places) < _MAX_PLACES:
            self.places.append(position)
        return self.places.index(position) if position in self.places else 0


@dataclass(frozen=True)
class Facts:
    tables: CheckTables
    sync_kinds: list[int]  # of each rendezvous
    saved_bytes: int  # for what lives across them

    def encode(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def decode(cls, data: bytes) -> Facts:
        fields = json.loads(data)
        tables = fields.pop("tables")
        for name, kind in (("roots", Root), ("operations", Operation), ("reductions", Operation)):
            tables[name] = [kind(**each) for each in tables[name]]
        return cls(CheckTables(**tables), **fields)
