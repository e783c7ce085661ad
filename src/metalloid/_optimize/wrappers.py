"""A merged launch as a Metal kernel that calls the user's kernels, for devices that take only kernels.

The source depends on which kernels are called with which of the wrapper's buffers. Sizes, offsets and values
travel in a table, so that one wrapper serves many launches.
"""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from string import Template

from metalloid._backends.commands import (
    VALUE_ALIGNMENT,
    Advance,
    Binding,
    Command,
    Dispatch,
    Grid,
    Patch,
    Region,
    Tiled,
    Value,
)
from metalloid._msl.signature import Builtin
from metalloid._msl.types import Pointer, Type, Vector
from metalloid._util import align_up, ceil_div

from .analysis.tracers import float_spans

_NAME = "__mt_merged"
_SOURCE = Template(Path(__file__).with_name("wrapper.metal").read_text())
_MAX_STAGES = 128
# More would gain little from a loop, and the addresses that a compiler hoists out of it would use up the registers.
_MAX_LOOPED_STAGES = 16
_MAX_BUFFERS = 27  # Metal has 31, and the two tables may take two each
_MAX_TABLE_BYTES = 2048
_MAX_LIVE_BYTES = 16384
_MAX_LIVE_ROWS = 64


class Wrapper:
    """Takes commands for as long as they fit one kernel."""

    def __init__(self) -> None:
        self._calls: list[str] = []
        self._buffers: dict[tuple[int, str], tuple[int, Region]] = {}
        self._views: dict[int, set[Type]] = defaultdict(set)
        self._writable: set[int] = set()
        self._fields: list[str] = ["float"]  # the passes; as an integer, each count would be compiled for
        self._table = bytearray(4)
        self._places: dict[Hashable, str] = {}
        self._row = bytearray()
        self._patches: list[Patch] = []
        # Metal has no cast between address spaces, so a `const device` value needs its table bound a second time.
        self._device_tables: dict[str, None] = {}
        self._steps: dict[Hashable, int] = defaultdict(int)

    def has_room_for(self, command: Dispatch | Advance) -> bool:
        if isinstance(command, Advance) or not self._calls:
            return True
        regions = {
            self._buffer_key(region, type_) for region, type_ in _bound(command) if isinstance(region, Region)
        }
        new_bytes = sum(
            len(binding.data) + type_.target.alignment if isinstance(binding, Value) else 16
            for binding, type_ in _bound(command)
            if binding not in self._places
        )
        # CUDA takes the table among a launch's arguments, which must stay under 4 KB even if it is bound twice.
        is_doubled = self._device_tables or any(
            isinstance(binding, Value) and type_.space == "device" for binding, type_ in _bound(command)
        )
        table_bytes = len(self._table) + len(self._row) + new_bytes + 16
        return (
            len(self._calls) < _MAX_STAGES
            and len(self._buffers.keys() | regions) <= _MAX_BUFFERS
            and table_bytes * (2 if is_doubled else 1) <= _MAX_TABLE_BYTES
        )

    def add(self, command: Dispatch | Advance) -> None:
        if isinstance(command, Advance):
            self._steps[command.counter] += command.amount
            return
        entry, signature = command.entry, command.entry.signature
        arguments = {builtin.position: self._builtin(builtin, command.grid) for builtin in signature.builtins}
        for parameter, (binding, type_) in zip(signature.parameters, _bound(command), strict=True):
            arguments[parameter.position] = (
                f"({'*' if type_.reference else ''}({self._address(binding, type_)}))"
            )
        listed = ", ".join(
            f"(__mt_parameter<{position}, decltype({entry.spelling})>::type){arguments[position]}"
            for position in sorted(arguments)
        )
        self._calls.append(
            f"if (__mt_thread < {self._integer(command.grid.thread_count)}) {entry.spelling}({listed});"
        )

    @property
    def most_passes(self) -> int | None:
        """None for no limit. Where a counter moves, each pass needs a row of its own."""
        if len(self._calls) > _MAX_LOOPED_STAGES:
            return 1
        if not any(self._steps.get(patch.key) for patch in self._patches):
            return None
        return max(1, min(_MAX_LIVE_ROWS, _MAX_LIVE_BYTES // self._row_bytes))

    @property
    def _row_bytes(self) -> int:
        return align_up(len(self._row) or 1, VALUE_ALIGNMENT)

    def source(self, barriers: bool) -> str:
        # A compiler may take accesses of different types to be unrelated, unless a barrier stands between them.
        barriers |= any(len(self._views[address]) > 1 for address in self._writable)
        after = " metal::threadgroup_barrier(metal::mem_flags::mem_device);" if barriers else ""
        lines = []
        for call, repeats in groupby(self._calls):
            count = len(list(repeats))
            loop = f"for (uint __mt_turn = 0; __mt_turn < {count}; __mt_turn++) " if count > 1 else ""
            lines.append(f"        {loop}{{ {call}{after} }}")
        buffers = (
            f"{'' if space == 'constant' or address in self._writable else 'const '}{space} char* "
            f"__mt_buffer{number} [[buffer({number + 2})]],"
            for (address, space), (number, _) in self._buffers.items()
        )
        again = (
            f"const device __mt_{name.title()}& __mt_device_{name} [[buffer({number})]],"
            for number, name in enumerate(self._device_tables, len(self._buffers) + 2)
        )
        return _SOURCE.substitute(
            fields=" ".join(f"{type_} f{number};" for number, type_ in enumerate(self._fields)),
            passes=1 if self.most_passes == 1 else "uint(__mt_table.f0)",
            live_bytes=self._row_bytes * (self.most_passes or 1),
            row_step=self._row_bytes if self.most_passes else 0,
            buffers="\n    ".join([*buffers, *again]),
            stages="\n".join(lines),
        )

    def launch(self, tiled: Tiled) -> list[Command]:
        """`tiled` holds the commands that were added. Raises CompileError if the wrapper does not compile."""
        stages = tiled.stages
        threads = align_up(max(stage.grid.thread_count for stage in stages), tiled.tile)
        table = struct.pack("<f", tiled.count) + self._table[4:]
        rows = self.most_passes or 1
        patches = tuple(
            replace(
                patch,
                offset=patch.offset + row * self._row_bytes,
                ahead=patch.ahead + row * self._steps.get(patch.key, 0),
            )
            for row in range(min(rows, tiled.count))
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
        )
        first = stages[0].entry
        entry = first.compilation.generated_entry(
            first.home, self.source(tiled.barriers), _NAME, first.constants
        )
        dispatch = Dispatch(entry, Grid((threads, 1, 1), (tiled.tile, 1, 1)), bindings, merged=tiled)
        return [dispatch, *(Advance(key, step * tiled.count) for key, step in self._steps.items())]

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

    def _builtin(self, builtin: Builtin, grid: Grid) -> str:
        width, height, depth = grid.threads
        if builtin.attribute in ("threads_per_grid", "grid_size"):
            sides = [self._integer(side) for side in grid.threads]
        elif builtin.attribute != "thread_position_in_grid":
            sides = ["0"] * 3  # the origin, or one that the analysis has shown to be unused
        elif height * depth == 1:
            sides = ["__mt_thread", "0", "0"]
        else:
            row = f"__mt_thread / {self._integer(width)}"
            sides = [f"__mt_thread % {self._integer(width)}", row, "0"]
            if depth > 1:
                sides[1:] = f"{row} % {self._integer(height)}", f"{row} / {self._integer(height)}"
        if isinstance(builtin.type, Vector):
            # Of the parameter's own type: Metal's specification gives no meaning to a C cast between vectors.
            parts = (f"{builtin.type.element}({side})" for side in sides[: builtin.type.length])
            return f"{builtin.type}({', '.join(parts)})"
        return f"({sides[0]})"


def _bound(dispatch: Dispatch) -> Iterator[tuple[Binding, Pointer]]:
    for parameter, binding in zip(dispatch.entry.signature.parameters, dispatch.bindings, strict=True):
        assert isinstance(parameter.type, Pointer)
        yield binding, parameter.type
