"""A merged launch as a Metal kernel that calls the user's kernels, since Apple's compiler takes only source.

The source depends on which kernels are called with which of the wrapper's buffers. Sizes, offsets and values
travel in a table, so that one wrapper serves many launches.
"""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from math import prod
from pathlib import Path
from string import Template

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
    Value,
)
from metalloid._msl.signature import Builtin
from metalloid._msl.types import Pointer, Type, Vector
from metalloid._util import align_up, ceil_div

from .analysis.footprint import float_spans
from .launches import Part
from .places import Place, Places
from .schedules.one_group import OneGroup, threadgroup_bytes
from .schedules.wavefront import Waves
from .tasks import Task

_NAME = "__mt_merged"
_SOURCE = Template(Path(__file__).with_name("wrapper.metal").read_text())
_BARRIER = "metal::threadgroup_barrier(metal::mem_flags::mem_device | metal::mem_flags::mem_threadgroup);"
_MAX_LIVE_BYTES = 16384
_MAX_LIVE_ROWS = 64
_BAND_THREADS = 512


@dataclass(frozen=True)
class _Text:
    """An expression of type `uint`."""

    text: str

    def __str__(self) -> str:
        return self.text

    @staticmethod
    def _operator(form: str) -> Callable[[_Text, object], _Text]:
        return lambda self, other: _Text(form.format(self, other))

    __add__, __sub__, __mul__ = _operator("({} + {})"), _operator("({} - {})"), _operator("({} * {})")
    __floordiv__, __mod__ = _operator("({} / {})"), _operator("({} % {})")
    __radd__, __rsub__, __rmul__ = __add__, _operator("({1} - {0})"), __mul__
    __rfloordiv__, __rmod__ = _operator("({1} / {0})"), _operator("({1} % {0})")


class Wrapper:
    def __init__(self, tasks: Sequence[Task], *, along_x: bool = False) -> None:
        """With `along_x`, no stage's threads are numbered group by group."""
        self._tasks, self._along_x = tasks, along_x
        self._buffers: dict[tuple[int, str], tuple[int, Region]] = {}
        self._views: dict[int, set[Type]] = defaultdict(set)
        self._writable: set[int] = set()
        self._fields = ["float", "float"]  # the passes and the phase; as integers, each would be compiled for
        self._table = bytearray(8)
        self._places: dict[Hashable, str] = {}
        self._row = bytearray()
        self._patches: list[Patch] = []
        # Metal has no cast between address spaces, so a `const device` value needs its table bound a second time.
        self._device_tables: dict[str, None] = {}
        self._steps: dict[Hashable, int] = defaultdict(int)
        self._calls: list[tuple[Task, str]] = []  # each makes the call for the number `__mt_thread`
        for task in tasks:
            for step in task.body:
                if isinstance(step, Advance):
                    self._steps[step.counter] += step.amount
                else:
                    self._calls.append((task, self._call(task, step)))

    def _call(self, task: Task, dispatch: Dispatch) -> str:
        entry, signature, number = dispatch.entry, dispatch.entry.signature, _Text("__mt_thread")
        places = Places(dispatch.grid, self._word, lambda a, b: _Text(f"metal::min(uint({a}), uint({b}))"))
        place, guard = places.along_x(number), ""
        if task.stage.by_group and not self._along_x:
            volume = self._word(prod(dispatch.grid.group))
            place, count = places.in_group(number // volume, number % volume)
            guard = f"if ({place.number} < {count}) " if task.stage.numbers > task.stage.threads else ""
        arguments, scratch = {each.position: _builtin(each, places, place) for each in signature.builtins}, 0
        for parameter, (binding, type_) in zip(signature.parameters, _bound(dispatch), strict=True):
            if isinstance(binding, Scratch):
                address, scratch = f"__mt_chip + {scratch}", scratch + align_up(binding.nbytes, 32)
            else:
                address = self._address(binding, type_)
            arguments[parameter.position] = (
                f"(({type_.space} {type_.target}*)({address}))"
                if task.is_transfer
                else f"({'*' * type_.reference}({address}))"
            )
        if task.is_transfer:  # whose kernel is in no file of the user's
            index = place.position[0] if isinstance(dispatch.bindings[1], Region) else 0
            source = arguments[1].replace("((device", "((const device")
            return f"{guard}{arguments[0]}[{place.position[0]}] = {source}[{index}];"
        listed = ", ".join(
            f"(__mt_parameter<{at}, decltype({entry.spelling})>::type){arguments[at]}"
            for at in sorted(arguments)
        )
        return f"{guard}{entry.spelling}({listed});"

    @property
    def most_passes(self) -> int | None:
        """None for no limit. Where a counter moves, each pass needs a row of its own."""
        if not any(self._steps.get(patch.key) for patch in self._patches):
            return None
        return max(1, min(_MAX_LIVE_ROWS, _MAX_LIVE_BYTES // self._row_bytes))

    @property
    def _row_bytes(self) -> int:
        return align_up(len(self._row) or 1, VALUE_ALIGNMENT)

    def in_groups(self, part: Part, merged: Merged) -> Dispatch:
        """In tiles, or in one group. Raises CompileError if the wrapper does not compile."""
        is_one, tile = isinstance(part.schedule, OneGroup), self._word(part.schedule.tile)
        # A compiler may take accesses of different types to be unrelated, unless a barrier stands between them.
        is_mixed = any(len(self._views[address]) > 1 for address in self._writable)
        after = _BARRIER if isinstance(part.schedule, OneGroup) or part.schedule.barriers or is_mixed else ""
        lines = []
        for (task, call), repeats in groupby(self._calls):
            count, numbers = len(list(repeats)), self._word(task.stage.numbers)
            loop = f"for (uint __mt_turn = 0; __mt_turn < {count}; __mt_turn++) " if count > 1 else ""
            if not is_one:
                lines.append(
                    f"{loop}{{ uint __mt_thread = __mt_own; if (__mt_thread < {numbers}) {call} {after} }}"
                )
                continue
            each = f"for (uint __mt_thread = __mt_own; __mt_thread < {numbers}; __mt_thread += {tile})"
            inside, outside = (after, "") if task.stage.footprint.facts.needs_group else ("", after)
            lines.append(f"{loop}{{ {each} {{ {call} {inside} }} {outside} }}")
        return self._dispatch(
            "", lines, "uint(__mt_table.f0)" if part.loops else "1", merged, part.groups, part.schedule.tile
        )

    def in_bands(self, waves: Waves, merged: Merged, bands: int) -> list[Dispatch]:
        """A group for each band, and then one for each gap. See cpu/wavefront.h."""
        slabs, lag, stride, count = (
            f"int({self._word(each)})" for each in (waves.slabs, waves.lag, waves.stride, bands)
        )
        tile, ring = (
            min(_BAND_THREADS, align_up(waves.stride * waves.places[0].threads, 32)),
            str(waves.is_ring).lower(),
        )
        before = (
            f"const __mt_Band __mt_band(int(__mt_own / {tile}), {count}, {slabs}, {ring}, __mt_table.f1 != 0);\n"
            f"    const int __mt_end = __mt_band.end(int(__mt_table.f0 + 1) * {lag});\n"
            f"    for (int __mt_front = __mt_band.low; __mt_front < __mt_end; __mt_front += {stride})"
        )
        lines = []
        for (task, call), place in zip(self._calls, waves.places, strict=True):
            each = self._word(place.threads)
            lines += [
                f"{{ const int __mt_lag = int(__mt_pass) * {lag} + {place.lag};",
                f"  const metal::int2 __mt_slabs = __mt_band.at(__mt_front, {stride}, __mt_lag);",
                f"  for (uint __mt_at = __mt_own % {tile}; __mt_at < __mt_slabs.y * {each}; __mt_at += {tile}) {{",
                f"    int __mt_slab = (__mt_slabs.x + int(__mt_at / {each}) + {slabs}) % {slabs};",
                f"    __mt_slab -= {place.first};",
                f"    uint __mt_thread = uint(__mt_slab) * {each} + __mt_at % {each};",
                f"    if (__mt_slab >= 0 && __mt_thread < {self._word(task.stage.threads)}) {call}",
                f"  }} {_BARRIER} }}",
            ]
        first = self._dispatch(before, lines, "uint(__mt_table.f0)", merged, bands, tile)
        self._table[4:8] = struct.pack("<f", 1)
        gaps = replace(
            self._dispatch(before, lines, "uint(__mt_table.f0)", merged, bands, tile),
            merged=replace(merged, count=0, how="which fills the gaps between the bands"),
        )
        return [first, gaps]

    def _dispatch(
        self, before: str, lines: Sequence[str], passes: str, merged: Merged, groups: int, tile: int
    ) -> Dispatch:
        rows, chip_bytes = self.most_passes or 1, threadgroup_bytes(self._tasks)
        parameters = [
            f"{'' if space == 'constant' or address in self._writable else 'const '}{space} char* "
            f"__mt_buffer{number} [[buffer({number + 2})]],"
            for (address, space), (number, _) in self._buffers.items()
        ]
        parameters += (
            f"const device __mt_{name.title()}& __mt_device_{name} [[buffer({number})]],"
            for number, name in enumerate(self._device_tables, len(self._buffers) + 2)
        )
        parameters += ["threadgroup char* __mt_chip [[threadgroup(0)]],"] * bool(chip_bytes)
        source = _SOURCE.substitute(
            fields=" ".join(f"{type_} f{number};" for number, type_ in enumerate(self._fields)),
            before=before,
            passes=passes,
            live_bytes=self._row_bytes * rows,
            row_step=self._row_bytes if self.most_passes else 0,
            buffers="\n    ".join(parameters),
            stages="\n".join(f"        {line}" for line in lines),
        )
        table = struct.pack("<f", merged.count) + self._table[4:]
        patches = tuple(
            replace(
                patch,
                offset=patch.offset + row * self._row_bytes,
                ahead=patch.ahead + row * self._steps.get(patch.key, 0),
            )
            for row in range(min(rows, merged.count))
            for patch in self._patches
        )
        tables = {
            "table": Value(table.ljust(align_up(len(table), VALUE_ALIGNMENT), b"\0")),
            "live": Value(bytes(self._row).ljust(self._row_bytes, b"\0") * rows, patches),
        }
        bindings: tuple[Binding, ...] = (
            *tables.values(),
            *(region for _, region in self._buffers.values()),
            *(tables[name] for name in self._device_tables),
            *[Scratch(chip_bytes)] * bool(chip_bytes),
        )
        home = min(self._tasks, key=lambda task: task.is_transfer).merged_dispatch.entry
        entry = home.compilation.generated_entry(home.home, source, _NAME, home.constants)
        return Dispatch(entry, Grid((groups * tile, 1, 1), (tile, 1, 1)), bindings, merged)

    @staticmethod
    def _buffer_key(region: Region, type_: Pointer) -> tuple[int, str]:
        return region.memory.address, type_.space

    def _address(self, binding: Binding, type_: Pointer) -> str:
        if isinstance(binding, Region):
            whole = Region(binding.memory, 0, binding.memory.nbytes)
            number, _ = self._buffers.setdefault(
                self._buffer_key(binding, type_), (len(self._buffers), whole)
            )
            self._views[binding.memory.address].add(type_.target)
            if type_.writable:
                self._writable.add(binding.memory.address)
            offset = f" + {self._integer(binding.offset)}" if binding.offset else ""
            return f"__mt_buffer{number}{offset}"
        assert isinstance(binding, Value)
        name = "live" if binding.patches else "table"
        place = (self._live_value if binding.patches else self._fixed_value)(binding, type_.target)
        if type_.space == "constant":
            return place
        self._device_tables[name] = None
        return place.replace("constant", "const device").replace(f"__mt_{name}", f"__mt_device_{name}")

    def _live_value(self, value: Value, type_: Type) -> str:
        aheads = tuple(self._steps.get(patch.key, 0) for patch in value.patches)
        if (value, aheads, type_) not in self._places:
            start = align_up(len(self._row), type_.alignment)
            self._row += bytes(start - len(self._row)) + value.data
            for patch, ahead in zip(value.patches, aheads, strict=True):
                self._patches.append(replace(patch, offset=start + patch.offset, ahead=ahead))
            self._places[value, aheads, type_] = f"__mt_live.bytes + __mt_row + {start}"
        return self._places[value, aheads, type_]

    def _fixed_value(self, value: Value, type_: Type) -> str:
        if (value, type_) not in self._places:
            floats = {offset // 4 for span in float_spans(type_) for offset in span}
            words = ["float" if word in floats else "uint" for word in range(ceil_div(len(value.data), 4))]
            name = self._field(value.data, words, type_.alignment)
            self._places[value] = self._places[value, type_] = f"(constant char*)&{name}"
        return self._places[value, type_]

    def _integer(self, number: int) -> str:
        if number not in self._places:
            size, type_ = (4, "uint") if number < 1 << 32 else (8, "ulong")
            self._places[number] = self._field(number.to_bytes(size, "little"), [type_], size)
        return self._places[number]

    def _field(self, data: bytes, types: Sequence[str], alignment: int) -> str:
        while len(self._table) % alignment:
            self._table += bytes(4)
            self._fields.append("uint")
        name = f"__mt_table.f{len(self._fields)}"
        self._table += data.ljust(align_up(len(data), 4), b"\0")
        self._fields += types
        return name

    def _word(self, number: int) -> _Text | int:
        return number if number < 2 else _Text(self._integer(number))


def _builtin(builtin: Builtin, places: Places, place: Place) -> str:
    if not isinstance(builtin.type, Vector):
        return f"({places.builtin(builtin.attribute, 0, place)})"
    # Of the parameter's own type: Metal's specification gives no meaning to a C cast between vectors.
    parts = (
        f"{builtin.type.element}({places.builtin(builtin.attribute, axis, place)})"
        for axis in range(builtin.type.length)
    )
    return f"{builtin.type}({', '.join(parts)})"


def _bound(dispatch: Dispatch) -> Iterator[tuple[Binding, Pointer]]:
    for parameter, binding in zip(dispatch.entry.signature.parameters, dispatch.bindings, strict=True):
        assert isinstance(parameter.type, Pointer)
        yield binding, parameter.type
