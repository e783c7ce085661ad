"""A fused kernel as it is being written, and the `Entry` that it ends as.

Sizes, offsets and values travel in a table, so that one kernel serves many launches. A back end compiles in those
that turn out to be the same in all of them, as it does for any kernel.
"""

from __future__ import annotations

import weakref
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

from metalloid._backends.base import Memory
from metalloid._backends.block import general_variant
from metalloid._backends.commands import (
    VALUE_ALIGNMENT,
    Advance,
    Binding,
    Dispatch,
    Grid,
    Merged,
    Patch,
    Region,
    Scratch,
)
from metalloid._backends.commands import Value as ByValue
from metalloid._msl.compiler import Entry
from metalloid._msl.ir.module import Module
from metalloid._msl.ir.slots import DESCRIPTOR_BYTES, GRID_WORDS, SAMPLER_BYTES
from metalloid._msl.passes.extract import Extract
from metalloid._msl.passes.symbols import KERNEL
from metalloid._msl.signature import Builtin, Parameter, Signature
from metalloid._msl.toolchain import cache, llvm
from metalloid._msl.toolchain.jit import this_processor
from metalloid._msl.types import SCALARS, Field, Pointer, Struct, Type
from metalloid._optimize.analysis.stages import regions_of
from metalloid._optimize.places import Place, Places
from metalloid._optimize.tasks import Task
from metalloid._util import align_up

from .addresses import Addresses
from .code import Code, Int, Value
from .members import Member, define

_BYTE, _WORD, _LOOSE_WORD = SCALARS["uchar"], SCALARS["uint"], SCALARS["float"]  # a back end pins no float


class Call(NamedTuple):
    """A task, with how far the tasks before it in its pass have moved each counter, and how far a whole pass does."""

    task: Task
    ahead: Mapping[Hashable, int]
    per_pass: Mapping[Hashable, int]


def calls_of(tasks: Sequence[Task]) -> list[Call]:
    moved, calls = Counter[Hashable](), []
    for task in tasks:
        for step in task.body:
            if isinstance(step, Advance):
                moved[step.counter] += step.amount
            else:
                calls.append(Call(task, {key: moved[key] for key in task.uses & moved.keys()}, moved))
    return calls


class FusedEntry(Entry):
    is_fused = True

    def __init__(self, text: str, members: Mapping[Member, str], signature: Signature, key: str) -> None:
        self.name, self.signature, self.key, self.constants = signature.name, signature, key, ()
        self._text, self._members = text, members
        self.compilation = next(iter(members)).entry.compilation  # for the checker, which quotes its source
        self.threadgroup_variables, self.builtin_variables = [], []

    @cached_property
    def _ir(self) -> str:
        by_kernel: dict[Hashable, dict[Member, str]] = defaultdict(dict)
        for member, name in self._members.items():
            by_kernel[member.key, member.addresses is None][member] = name
        modules = self._text, *map(define, by_kernel.values())
        linked = str(llvm.link(this_processor().machine(), *modules, exports=[KERNEL]))
        # Internal, so that it goes once it is inlined.
        return linked.replace(f"define void @{KERNEL}(", f"define internal void @{KERNEL}(")

    @cached_property
    def extract(self) -> Extract:
        return Extract(Module.parse(self._ir))


_entries: weakref.WeakValueDictionary[str, FusedEntry] = weakref.WeakValueDictionary()


class Kernel:
    def __init__(self) -> None:
        self.code = code = Code()
        self.group, self.local, self.chip = (Value(code, name) for name in ("%group", "%local", "%chip"))
        self.rounds: object = "null"  # see members.py
        self.flags: object = "null"
        self._table, self._fields = bytearray(), list[Field]()
        self._live, self._patches = bytearray(), list[Patch]()
        self._places: dict[Hashable, int] = {}
        self._buffers: dict[int, tuple[str, Memory]] = {}  # by address
        self._members: dict[Member, str] = {}

    def _field(self, data: bytes, type_: Type, key: Hashable) -> Value:
        if key not in self._places:
            self._places[key] = start = align_up(len(self._table), type_.alignment)
            self._table += bytes(start - len(self._table)) + data
            self._fields.append(Field(f"f{len(self._fields)}", type_, start))
        return self.code.at("%table", self._places[key])

    def word(self, number: int) -> Int:
        if number < 2:
            return number
        return self.code.emit(f"load i32, ptr {self._field(number.to_bytes(4, 'little'), _WORD, number)}")

    def loose_word(self, number: int, name: str) -> Value:
        """One that is never compiled in."""
        return self.code.emit(f"load i32, ptr {self._field(number.to_bytes(4, 'little'), _LOOSE_WORD, name)}")

    def buffer(self, memory: Memory) -> Value:
        return Value(
            self.code, self._buffers.setdefault(memory.address, (f"%buffer{len(self._buffers)}", memory))[0]
        )

    def arguments(self, call: Call, turn: Int, moved: Mapping[int, Value] | None = None) -> Value:
        """The member's argument block for that pass. `moved` has other places for some allocations, by address."""
        code, dispatch, layout = self.code, call.task.merged_dispatch, call.task.stage.footprint.layout
        block, packed = code.slot(f"[{layout.size} x i8]", layout.alignment), layout.pack(dispatch)[0]

        def copy_words(start: int, end: int) -> None:
            for at in range(start, end, 4):
                word = int.from_bytes(packed[at : at + 4], "little")
                code.do(
                    f"store i32 {self.word(word) if at < 4 * GRID_WORDS else word}, ptr {code.at(block, at)}"
                )

        copy_words(0, 4 * GRID_WORDS if call.task.stage.footprint.reads_grid else 0)
        for number, region in regions_of(dispatch):
            start = (moved or {}).get(region.memory.address) or self.buffer(region.memory)
            high, low = divmod(region.offset, 1 << 30)
            address = code.at(code.at(start, high << 30), self.word(low))
            code.do(f"store ptr {address}, ptr {code.at(block, layout.slots[number].offset)}")
        for slot, binding, parameter in zip(
            layout.slots, dispatch.bindings, dispatch.entry.signature.parameters, strict=True
        ):
            if isinstance(binding, ByValue) and isinstance(parameter.type, Pointer):
                self._copy_value(code.at(block, slot.offset), binding, parameter.type.target, call, turn)
            elif slot.holds != "address":
                size = {"texture": DESCRIPTOR_BYTES, "sampler": SAMPLER_BYTES}.get(slot.holds, 4)
                copy_words(slot.offset + 8 * (slot.holds == "texture"), slot.offset + size)
        return block

    def _copy_value(self, target: Value, value: ByValue, type_: Type, call: Call, turn: Int) -> None:
        code, aheads = self.code, tuple(call.ahead.get(patch.key, 0) for patch in value.patches)
        if not value.patches:
            source = self._field(value.data, type_, (value, type_))
        else:
            if (value, aheads) not in self._places:
                self._places[value, aheads] = start = align_up(len(self._live), max(type_.alignment, 4))
                self._live += bytes(start - len(self._live)) + value.data
                moved = zip(value.patches, aheads, strict=True)
                self._patches += (
                    replace(patch, offset=start + patch.offset, ahead=ahead) for patch, ahead in moved
                )
            source = code.at("%live", self._places[value, aheads])
        pointers = f"ptr align {type_.alignment} {target}, ptr align {type_.alignment} {source}"
        code.do(f"call void @llvm.memcpy.p0.p0.i64({pointers}, i64 {len(value.data)}, i1 false)")
        for patch in (each for each in value.patches if call.per_pass.get(each.key) and turn != 0):
            bits, place = f"i{8 * patch.size}", code.at(target, patch.offset)
            moved_by = code.emit(
                f"mul i64 {code.emit(f'zext i32 {turn} to i64')}, {call.per_pass[patch.key]}"
            )
            step = moved_by if patch.size == 8 else code.emit(f"trunc i64 {moved_by} to {bits}")
            first = code.emit(f"load {bits}, ptr {place}, align 1")
            code.do(f"store {bits} {code.emit(f'add {bits} {first}, {step}')}, ptr {place}, align 1")

    def call(
        self,
        task: Task,
        arguments: Value,
        place: Place,
        *,
        stamps_barriers: bool = False,
        addresses: Addresses | None = None,
        context: Sequence[object] = (),
    ) -> None:
        footprint, dispatch = task.stage.footprint, task.merged_dispatch
        member = Member(
            footprint.key, dispatch.entry, general_variant(dispatch), footprint, stamps_barriers, addresses
        )
        name = self._members.setdefault(member, f"__mt_member{len(self._members)}")
        builtins = [
            self.places(task).builtin(attribute, axis, place) for attribute, axis in footprint.facts.builtins
        ]
        given = [arguments, self.chip, self.rounds, self.flags, *builtins, *context]
        listed = (
            f"{parameter.partition(' ')[0]} {value}"
            for parameter, value in zip(member.parameters, given, strict=True)
        )
        self.code.do(f"call void @{name}({', '.join(listed)})")

    def places(self, task: Task) -> Places:
        return Places(task.merged_dispatch.grid, self.word, partial(self.code.extreme, "umin"))

    def dispatch(
        self, merged: Merged, groups: int, tile: int, chip_bytes: int, *, most_threads: int = 0
    ) -> Dispatch:
        """`most_threads` tells the assembler how many must fit a unit at once."""
        table = bytes(self._table).ljust(align_up(len(self._table) or 1, VALUE_ALIGNMENT), b"\0")
        live = bytes(self._live).ljust(align_up(len(self._live) or 1, VALUE_ALIGNMENT), b"\0")
        inputs: dict[str, tuple[Pointer, Binding]] = {
            "table": (
                Pointer(
                    Struct("Table", len(table), VALUE_ALIGNMENT, tuple(self._fields)),
                    "constant",
                    reference=True,
                ),
                ByValue(table),
            ),
            "live": (
                Pointer(Struct("Live", len(live), VALUE_ALIGNMENT, ()), "constant", reference=True),
                ByValue(live, tuple(self._patches)),
            ),
        }
        for name, memory in self._buffers.values():
            inputs[name[1:]] = Pointer(_BYTE, "device"), Region(memory, 0, memory.nbytes)
        if chip_bytes:
            inputs["chip"] = Pointer(_BYTE, "threadgroup"), Scratch(chip_bytes)
        else:
            self.code.allocations.append("%chip = getelementptr i8, ptr null, i64 0")
        parameters = tuple(
            Parameter(name, "threadgroup" if name == "chip" else "buffer", type_, number, 0, number)
            for number, (name, (type_, _)) in enumerate(inputs.items())
        )
        attributes = ("threadgroup_position_in_grid", "thread_position_in_threadgroup")
        builtins = tuple(Builtin(name, _WORD, number) for number, name in enumerate(attributes, len(inputs)))
        listed = ", ".join([*(f"ptr %{name}" for name in inputs), "i32 %group", "i32 %local"])
        text = self.code.function(f"define void @{KERNEL}({listed}) convergent nounwind alwaysinline")
        text += "".join(
            f"declare void @{name}({', '.join(each.parameters)}) convergent\n"
            for each, name in self._members.items()
        )
        first = merged.stages[0].entry.signature
        name = first.name if len(merged.stages) == 1 else "merged"
        signature = Signature(name, first.file, first.line, parameters, builtins, max(most_threads, tile))
        key = cache.digest([text, repr(list(self._members)), repr(signature)])
        entry = _entries.get(key) or _entries.setdefault(key, FusedEntry(text, self._members, signature, key))
        return Dispatch(
            entry,
            Grid((groups * tile, 1, 1), (tile, 1, 1)),
            tuple(binding for _, binding in inputs.values()),
            merged,
        )
