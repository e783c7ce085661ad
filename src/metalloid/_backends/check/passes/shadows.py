"""Shadow values: beside a value goes a tag that tells where it went wrong, or 0, as in MemorySanitizer.

A wrong value does no harm until it is used, so it is reported only at a *sink*, and a tag is dropped with a value
that a select discards. Only the values on a way from a *source* to a sink get a shadow. This file carries tags through
phis, selects, memory and SIMD-group functions. Its subclasses say what arithmetic does to them.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from metalloid._backends.check.tables import SHADOWED_BYTES
from metalloid._msl.ir.accesses import Access
from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.layout import integer_bits
from metalloid._msl.passes.symbols import BALLOT, KIND_MASK, MATRIX, SIMD_CALL
from metalloid._util import ceil_div

from .flow import THREADGROUP, Flow, contents, reached
from .marks import INTERNAL, has_mark

_MAX_STACK_BYTES = 96 << 10  # of one kind of shadow, for all of a kernel's local memory
_WIDEST_STORE = 16  # cells


class Rule(NamedTuple):
    """How a value gets its tag: `write` gives instructions, the last of which is without its result."""

    inputs: Sequence[str]
    write: Callable[[], list[str]]
    is_source: bool = False


class Sink(NamedTuple):
    """`write` gives the instructions that go before `at`, if the values may have tags: any, or else all."""

    at: Instruction
    values: Sequence[str]
    write: Callable[[], list[str]]
    needs_all: bool = False


def simd_kind(instruction: Instruction) -> int | None:
    return int(instruction.operands[0].value) & KIND_MASK if instruction.callee == SIMD_CALL else None


class Shadows(ABC):
    suffix: str
    type = "i32"
    # Of the kinds of tag that pass between threads, as `Tagged` in values.h.
    shared_as: int | None = None

    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self._live: set[str] = set()
        self._unit = 4  # the bytes of memory that share a tag
        self._cell_bytes = int(integer_bits(self.type) or 0) // 8

    @abstractmethod
    def rule(self, instruction: Instruction) -> Rule | None:
        """None if its result has no tag."""

    @abstractmethod
    def sinks(self) -> Iterator[Sink]: ...

    def filled_with(self, fill: Instruction) -> int:
        """The tag that a memset leaves."""
        return 0

    def of(self, value: str) -> str:
        return f"{value}.{self.suffix}" if value in self._live else "0"

    def typed(self, value: str) -> str:
        return f"{self.type} {self.of(value)}"

    def same_as(self, value: str) -> Rule:
        return Rule([value], lambda: [f"or {self.typed(value)}, 0"])

    def any_of(self, values: Sequence[str], lines: list[str]) -> str:
        """The highest of their tags. It adds only instructions that hoist_shuffles.py can move."""
        highest, *others = [self.of(value) for value in values if value in self._live] or ["0"]
        for other in others:
            name = self.flow.new_name()
            lines.append(f"{name}.is = icmp ugt {self.type} {other}, {highest}")
            lines.append(f"{name} = select i1 {name}.is, {self.type} {other}, {self.type} {highest}")
            highest = name
        return highest

    def region(self, access: Access) -> str | None:
        region = self.flow.region(access)
        return None if region == THREADGROUP and self.shared_as is None else region

    def add(self) -> None:
        flow, sinks = self.flow, list(self.sinks())
        writes = [(each, region) for each in flow.accesses if each.writes and (region := self.region(each))]
        inputs: dict[str, list[str]] = defaultdict(list)
        sources: set[str] = set()
        for access, region in writes:
            inputs[contents(region)] += flow.stored(access) if access.kind == "write" else []
            sources |= {contents(region)} if self.filled_with(access.instruction) else set()
        rules: dict[str, Rule] = {}
        users = defaultdict(list)

        def look_behind(name: str) -> list[str]:
            if name in flow.definitions and (rule := self._rule(flow.definitions[name])):
                rules[name], inputs[name] = rule, list(rule.inputs)
                sources.update([name] * rule.is_source)
            for value in inputs[name]:
                users[value].append(name)
            return inputs[name]

        reached((value for sink in sinks for value in sink.values), look_behind)
        tagged = reached(sources, users.__getitem__)
        sinks = [each for each in sinks if (all if each.needs_all else any)(v in tagged for v in each.values)]
        wanted = (value for sink in sinks for value in sink.values if value in tagged)
        self._live = reached(wanted, lambda name: tagged.intersection(inputs[name]))
        self._make_room({region for _, region in writes if contents(region) in self._live})
        for name, instruction in flow.definitions.items():
            if name in self._live:
                *lines, last = rules[name].write()
                flow.after(instruction, *lines, f"{self.of(name)} = {last}")
        for access, region in writes:
            if contents(region) in self._live:
                flow.after(access.instruction, *self._write(access, region))
        for sink in sinks:
            flow.before(sink.at, *sink.write())

    def _rule(self, instruction: Instruction) -> Rule | None:
        if has_mark(instruction, INTERNAL):
            return None
        if instruction.opcode == "load":
            return self._load(self.flow.loads[id(instruction)])
        if instruction.opcode == "phi":

            def merge() -> list[str]:
                pairs = (f"[ {self.of(value)}, %{label} ]" for value, label in instruction.incoming)
                return [f"phi {self.type} {', '.join(pairs)}"]

            return Rule([value for value, _ in instruction.incoming], merge)
        if instruction.opcode == "extractvalue":
            return self.same_as(member) if (member := self.flow.member(instruction)) else None
        if self.shared_as is not None and simd_kind(instruction) not in (None, BALLOT, MATRIX):
            return self.exchange(instruction)
        return self.rule(instruction)

    def choice(self, select: Instruction) -> Rule:
        condition, first, second = select.operands
        return Rule(
            [first.value, second.value],
            lambda: [f"select {condition}, {self.typed(first.value)}, {self.typed(second.value)}"],
        )

    def exchange(self, call: Instruction) -> Rule:
        """A tag goes in a spare word, and comes back in the result's upper half, whose top bit tells its kind."""
        kind, value = int(self.shared_as or 0), call.operands[1].value

        def write() -> list[str]:
            self.flow.set_argument(call, 4 + kind, self.typed(value))
            name = self.flow.new_name()
            return [
                f"{name}.upper = lshr i64 {call.result}, 32",
                f"{name}.word = trunc i64 {name}.upper to i32",
                f"{name}.tag = and i32 {name}.word, {2**31 - 1}",
                f"{name}.is = icmp {'slt' if kind else 'sge'} i32 {name}.word, 0",
                f"select i1 {name}.is, i32 {name}.tag, i32 0",
            ]

        return Rule([value], write)

    def _make_room(self, regions: set[str]) -> None:
        """A region gets a cell for each unit, and spare ones for accesses that are out of bounds."""
        flow, left = self.flow, _MAX_STACK_BYTES
        for access in flow.accesses:
            if self.region(access) in regions:
                self._unit = min(
                    self._unit, flow.alignment(access), int(access.size) & -int(access.size) or 4
                )
        if THREADGROUP in regions:
            flow.tables.shadows_threadgroup = True
            start = SHADOWED_BYTES * (1 + 4 * int(self.shared_as or 0))
            flow.prologue.append(
                f"{self._cells(THREADGROUP)} = getelementptr i8, ptr {THREADGROUP}, i64 {start}"
            )
        for region in sorted(regions - {THREADGROUP}, key=lambda region: (flow.region_bytes(region), region)):
            size = (ceil_div(flow.region_bytes(region), self._unit) + _WIDEST_STORE) * self._cell_bytes
            if (left := left - size) < 0:
                self._live.remove(contents(region))
                continue
            flow.prologue += [
                f"{self._cells(region)} = alloca [{size} x i8], align 8",
                f"call void @llvm.memset.p0.i64(ptr {self._cells(region)}, i8 0, i64 {size}, i1 false)",
            ]

    def _cells(self, region: str) -> str:
        return f"{region}.{self.suffix}.cells"

    def cells_of(self, access: Access, lines: list[str]) -> tuple[str, str]:
        """The address of its first cell, and how many it has: none if it is out of bounds or has no tags."""
        region, name = self.region(access), self.flow.new_name()
        if region is None or contents(region) not in self._live:
            return "null", "0"
        size = SHADOWED_BYTES - _WIDEST_STORE if region == THREADGROUP else self.flow.region_bytes(region)
        lines += [
            f"{name}.at = ptrtoint ptr {self.flow.address(access)} to i64",
            f"{name}.base = ptrtoint ptr {region} to i64",
            f"{name}.offset = sub i64 {name}.at, {name}.base",
            f"{name}.inside = icmp ult i64 {name}.offset, {max(0, size + 1 - int(access.size))}",
            f"{name}.own = udiv i64 {name}.offset, {self._unit}",
            f"{name}.index = select i1 {name}.inside, i64 {name}.own, i64 {ceil_div(size, self._unit)}",
            f"{name}.count = select i1 {name}.inside, i64 {int(access.size) // self._unit}, i64 0",
            f"{name} = getelementptr {self.type}, ptr {self._cells(region)}, i64 {name}.index",
        ]
        return name, f"{name}.count"

    def _load(self, access: Access) -> Rule | None:
        def write() -> list[str]:
            lines: list[str] = []
            cell, count = self.cells_of(access, lines)
            if cell == "null":
                return [f"or {self.type} 0, 0"]
            lines += [f"{cell}.tag = load {self.type}, ptr {cell}", f"{cell}.is = icmp ne i64 {count}, 0"]
            return [*lines, f"select i1 {cell}.is, {self.type} {cell}.tag, {self.type} 0"]

        return Rule([contents(region)], write) if (region := self.region(access)) else None

    def _write(self, access: Access, region: str) -> list[str]:
        lines: list[str] = []
        cell, count = self.cells_of(access, lines)
        instruction, source = access.instruction, self.flow.source_of_copy(access)
        if instruction.opcode != "call" and int(access.size) // self._unit <= _WIDEST_STORE:
            tag = self.of(self.flow.stored(access)[0]) if access.kind == "write" else "0"
            for index in range(int(access.size) // self._unit):
                lines.append(f"{cell}.{index} = getelementptr {self.type}, ptr {cell}, i64 {index}")
                lines.append(f"store {self.type} {tag}, ptr {cell}.{index}")
            return lines
        if tag_number := self.filled_with(instruction):
            return [*lines, f"call void @__mt_check_fill(ptr {cell}, i64 {count}, i32 {tag_number})"]
        origin, available = self.cells_of(source, lines) if source else ("null", "0")
        lines.append(f"{cell}.bytes = mul i64 {count}, {self._cell_bytes}")
        if origin == "null":
            return [*lines, f"call void @llvm.memset.p0.i64(ptr {cell}, i8 0, i64 {cell}.bytes, i1 false)"]
        return [
            *lines,
            f"{cell}.has = icmp ne i64 {available}, 0",
            f"{cell}.moved = select i1 {cell}.has, i64 {cell}.bytes, i64 0",
            f"call void @llvm.memmove.p0.p0.i64(ptr {cell}, ptr {origin}, i64 {cell}.moved, i1 false)",
        ]

    def report(self, at: Instruction, tag: str, address: str = "null") -> str:
        """If the tag is not 0, and any address is in a buffer or a texture."""
        arguments = f"i32 {self.shared_as}, i32 {tag}, ptr {address}, i32 {self.flow.place(at)}"
        return f"call void @__mt_check_tag({arguments})"

    def sink_of_copy(self, write: Access, *, needs_all: bool) -> Sink:
        """For a memcpy to a buffer: if any of what it copies has a tag, or else all."""

        def scan(source: Access) -> list[str]:
            lines: list[str] = []
            cell, count = self.cells_of(source, lines)
            name = self.flow.new_name()
            lines.append(f"{name} = call i32 @__mt_check_scan(ptr {cell}, i64 {count}, i32 {int(needs_all)})")
            return [*lines, self.report(write.instruction, name, self.flow.address(write))]

        source = self.flow.source_of_copy(write)
        return Sink(write.instruction, self.flow.stored(write), partial(scan, source) if source else list)
