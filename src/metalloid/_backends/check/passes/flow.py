"""An instrumented function as a graph of values, which also leads through its local and threadgroup memory.

The passes that follow values all read one such picture, and their edits are made together at the end.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property

from metalloid._backends.check.tables import GENERATED_FILES, Root
from metalloid._msl.ir.accesses import Access, accesses
from metalloid._msl.ir.instruction import Instruction, instructions
from metalloid._msl.ir.lines import source_position
from metalloid._msl.ir.module import Function
from metalloid._msl.passes.symbols import THREAD

from .build import CheckBuild
from .marks import INTERNAL, RESULT, WATCHED, has_mark
from .provenance import UNKNOWN

THREADGROUP = "%threadgroup"  # all of the group's memory is one region. Each local variable is another
_SHARED_KINDS = ("threadgroup", "scratch")


def reached(seeds: Iterable[str], onward: Callable[[str], Iterable[str]]) -> set[str]:
    found = set(seeds)
    pending = list(found)
    while pending:
        new = set(onward(pending.pop())) - found
        found |= new
        pending += new
    return found


def contents(region: str) -> str:
    """Stands, among the values, for what a region holds."""
    return f"contents of {region}"


class Flow:
    def __init__(self, build: CheckBuild, function: Function) -> None:
        self.build, self.function, self.tables = build, function, build.check_tables
        self._guarded = build.guarded[function.name]
        self.definitions = function.definitions()
        self.accesses = list(accesses(function, build.module))
        self.loads = {
            id(each.instruction): each for each in self.accesses if each.instruction.opcode == "load"
        }
        self._places: dict[str, int] = {}
        self._before: dict[int, list[str]] = defaultdict(list)
        self._after: dict[int, list[str]] = defaultdict(list)
        self._arguments: dict[int, dict[int, str]] = defaultdict(dict)
        self.prologue: list[str] = []

    @cached_property
    def users(self) -> dict[str, list[Instruction]]:
        users = defaultdict(list)
        for instruction in self.function:
            for name in instruction.uses:
                users[name].append(instruction)
        return users

    def new_name(self) -> str:
        return f"%followed.{next(self.build.numbers)}"

    def place(self, instruction: Instruction) -> int:
        if (location := instruction.location) not in self._places:
            self._places[location] = self.tables.place(source_position(self.build.module, instruction))
        return self._places[location]

    def is_ours(self, instruction: Instruction) -> bool:
        """Whether it is how we draw or unpack a texel, and so nothing that the user could mend."""
        return (
            has_mark(instruction, INTERNAL)
            or self.tables.places[self.place(instruction)][0] in GENERATED_FILES
        )

    def function_name(self, instruction: Instruction) -> str | None:
        """Of the library's function, if the instruction stands for its result."""
        return (
            self.build.function_names[int(instruction.operands[1].value)]
            if instruction.calls(RESULT)
            else None
        )

    def watched(self, name: str) -> list[Instruction]:
        return [call for call in self.function if call.calls(f"{WATCHED}{name}.")]

    def member(self, extract: Instruction) -> str | None:
        """The value that was put where an `extractvalue` looks."""
        path, whole = extract.member_path, self.definitions.get(extract.operands[0].value)
        while whole and whole.opcode in ("insertvalue", "extractvalue"):
            own = whole.member_path
            if whole.opcode == "extractvalue":
                path, source = own + path, whole.operands[0].value
            elif own == path[: len(own)]:
                path, source = path[len(own) :], whole.operands[1].value
            else:
                source = whole.operands[0].value
            if not path:
                return source
            whole = self.definitions.get(source)
        return None

    def address(self, access: Access) -> str:
        """As the kernel computed it, before a hook made it safe."""
        return self._guarded.addresses.get(access.pointer, access.pointer)

    def alignment(self, access: Access) -> int:
        return self._guarded.alignments.get(access.pointer, access.alignment)

    def _root_numbers(self, access: Access) -> frozenset[int]:
        return self._guarded.provenance.roots_of(self.address(access))

    def roots(self, access: Access) -> list[Root]:
        """Those that are known."""
        return [self.tables.roots[number] for number in self._root_numbers(access) if number >= 0]

    def may_reach(self, access: Access, *kinds: str) -> bool:
        return UNKNOWN in self._root_numbers(access) or any(root.kind in kinds for root in self.roots(access))

    def may_be_shared(self, access: Access) -> bool:
        return any(root.kind in _SHARED_KINDS for root in self.roots(access))

    def region(self, access: Access) -> str | None:
        """Where it is, if every write there is known."""
        region = self._region(access)
        return None if region in self._unfollowed else region

    def _region(self, access: Access) -> str | None:
        numbers = self._root_numbers(access)
        if self.function.name != THREAD or not numbers or min(numbers) < 0:
            return None
        if all(root.kind in _SHARED_KINDS for root in self.roots(access)):
            return THREADGROUP
        return self._guarded.locals.get(min(numbers)) if len(numbers) == 1 else None

    @cached_property
    def _unfollowed(self) -> set[str | None]:
        guarded, roots = self._guarded, self.tables.roots
        found: set[str | None] = {guarded.locals.get(number) for number in guarded.escaped}
        has_escaped = any(roots[number].kind in _SHARED_KINDS for number in guarded.escaped if number >= 0)
        if has_escaped and len(self.build.guarded) > 1:
            found.add(THREADGROUP)
        for access in self.accesses:
            if isinstance(access.size, str):
                found.add(self._region(access))
            is_astray = self.may_be_shared(access) or (has_escaped and UNKNOWN in self._root_numbers(access))
            if access.writes and is_astray and not self._region(access):
                found.add(THREADGROUP)
        return found

    def region_bytes(self, region: str) -> int:
        return next(self.tables.roots[n].size for n, base in self._guarded.locals.items() if base == region)

    @cached_property
    def _sources_of_copies(self) -> dict[int, Access]:
        reads = (access for access in self.accesses if access.kind == "read")
        return {id(access.instruction): access for access in reads if access.instruction.opcode == "call"}

    def source_of_copy(self, write: Access) -> Access | None:
        return self._sources_of_copies.get(id(write.instruction))

    def stored(self, write: Access) -> list[str]:
        """The value that it writes, or the contents that it copies, if either is followed."""
        instruction = write.instruction
        if instruction.opcode != "call":
            return [instruction.operands[0 if instruction.opcode == "store" else -1].value]
        source = self.source_of_copy(write)
        return [contents(region)] if source and (region := self.region(source)) else []

    def before(self, instruction: Instruction, *lines: str) -> None:
        self._before[id(instruction)] += lines

    def after(self, instruction: Instruction, *lines: str) -> None:
        self._after[id(instruction)] += lines

    def set_argument(self, call: Instruction, index: int, argument: str) -> None:
        self._arguments[id(call)][index] = argument

    def finish(self) -> None:
        """Makes the edits, and takes out the calls that marks.py put in."""

        def edit(instruction: Instruction) -> list[str]:
            key, own = id(instruction), [str(instruction)]
            if instruction.calls(RESULT):
                own = [f"{instruction.result} = bitcast {instruction.operands[0]} to {instruction.type}"]
            elif instruction.calls(WATCHED):
                own = []
            elif changed := self._arguments.get(key):
                listed = ", ".join((dict(enumerate(instruction.arguments)) | changed).values())
                call = f"call {instruction.type} @{instruction.callee}({listed}){instruction.attachments}"
                own = [f"{instruction.result} = {call}"]
            elif key not in self._before and key not in self._after:
                return [instruction]
            return [*self._before.get(key, ()), *own, *self._after.get(key, ())]

        self.function.rewrite(edit)
        self.function.blocks[0].instructions[:0] = instructions(*self.prologue)
