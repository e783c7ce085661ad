"""The fused kernel for a stencil in overlapping tiles (schedules/overlapped.py), and a wavefront's sparse stages.

Each thread has a short column of cells. Only those that are still right are run, so the kernels never see values
that the direct calls would not give them. A large grid has a second body for the tiles that touch no edge: there a
thread runs its whole column without tests, where that is harmless, and its cells can share their loads.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from math import gcd, prod

import numpy as np

from metalloid._backends.base import Memory
from metalloid._backends.commands import Dispatch, Merged
from metalloid._optimize.analysis.fields import Box, Field, Reach, Vector
from metalloid._optimize.analysis.flow import flow_of
from metalloid._optimize.analysis.marks import Role
from metalloid._optimize.analysis.residuals import as_size
from metalloid._optimize.analysis.stages import Stage
from metalloid._optimize.analysis.stencils import Dense, Stencil
from metalloid._optimize.places import Place, unfolded
from metalloid._optimize.schedules.overlapped import Overlapped, margins, shrinkage
from metalloid._optimize.tasks import Task
from metalloid._util import align_up, ceil_div

from .addresses import Addresses, Frame, Located, Near, Owned, Placed, Target
from .code import Int, Value
from .kernel import Call, Kernel, calls_of

_WORDS_IN_FLIGHT = 32  # of one thread
_MIN_INNER_SHARE = 0.5  # of the tiles, for a body of their own
_UNIT_TYPES = {1: "i8", 2: "i16", 4: "i32", 8: "i64", 16: "<4 x i32>"}


class TileWriter:
    def __init__(self, schedule: Overlapped, tasks: Sequence[Task], overwritten: Mapping[Field, Box]) -> None:
        self._schedule, self._stencil, self._overwritten = schedule, schedule.stencil, overwritten
        stencil, shape, self._calls = schedule.stencil, schedule.shape, calls_of(tasks)
        self._tile, self._along = shape.tile, stencil.dimensions - 1
        self._step = (
            schedule.tile if stencil.dimensions == 1 else 1
        )  # between a thread's cells, along that axis
        self._is_cut = np.less(shape.tile, stencil.sides)
        self._per_pass = shrinkage(stencil, [task.stage for task in tasks]) * self._is_cut
        self._passes = shape.passes if schedule.loops else 1
        self._halo = self._per_pass * self._passes
        self.core = as_size(shape.tile - self._halo.sum(0))
        self._counts = as_size(map(ceil_div, stencil.sides, self.core))
        wraps = tuple(map(bool, self._is_cut & stencil.is_periodic))
        cores = tuple(
            range(low, low + size) for low, size in zip(self._halo[0].tolist(), self.core, strict=True)
        )
        self._frame = Frame(stencil.sides, shape.tile, wraps, cores)
        self._offsets, self._chip_bytes = dict[Field, int](), 0
        for field in stencil.shared:
            self._offsets[field] = self._chip_bytes
            self._chip_bytes += align_up(prod(shape.tile) * field.element, 16)

    def dispatch(self, merged: Merged, mirrors: Mapping[int, Memory]) -> Dispatch:
        """`mirrors` are by their allocations' addresses."""
        self._kernel = kernel = Kernel()
        self._code = code = kernel.code
        self._mirrors, tile, rows = mirrors, self._tile, self._schedule.shape.rows
        passes = kernel.loose_word(merged.count, "passes")
        numbers = unfolded(kernel.group, self._counts)
        self._origin = [
            number * size - core.start
            for number, size, core in zip(numbers, self.core, self._frame.core, strict=True)
        ]
        first = unfolded(
            kernel.local, [side // rows if axis == self._along else side for axis, side in enumerate(tile)]
        )
        first[self._along] *= rows if self._step == 1 else 1
        self._locals = [
            [each + row * self._step * (axis == self._along) for axis, each in enumerate(first)]
            for row in range(rows)
        ]
        self._cells = [(z * tile[1] + y) * tile[0] + x for x, y, z in self._locals]
        inner = self._inner_tiles()
        is_inner = (
            code.all(
                *(
                    code.within(number, each.start, each.stop)
                    for number, each in zip(numbers, inner, strict=True)
                )
            )
            if inner
            else 0
        )
        for self._is_inner in (True, False) if inner else (False,):
            with code.when(is_inner if self._is_inner else code.negated(is_inner)):
                self._positions = [
                    [self._position(axis, each) for axis, each in enumerate(local)] for local in self._locals
                ]
                self._write_body(passes)
        most_threads = min(1024, align_up(self._schedule.tile, 32) * self._schedule.shape.resident)
        return kernel.dispatch(
            merged, prod(self._counts), self._schedule.tile, self._chip_bytes, most_threads=most_threads
        )

    def _inner_tiles(self) -> list[range] | None:
        """The numbers, along each axis, of those in which every thread has work and each site its usual offset."""
        stencil = self._stencil
        boxes = [
            *(each.box for each in stencil.dense.values()),
            *self._overwritten.values(),
            *(each.box for each in stencil.shared if each.box),
        ]
        boxes += (
            each.box
            for dense in stencil.dense.values()
            for each in dense.all_reaches()
            if 2 * each.box.volume > dense.box.volume
        )
        low, high = np.max([box.lowest for box in boxes], 0), np.min([box.highest for box in boxes], 0)
        found = [
            range(
                max(ceil_div(int(low[axis]) + core.start, len(core)), 0),
                (int(high[axis]) + 1 - self._tile[axis] + core.start) // len(core) + 1,
            )
            for axis, core in enumerate(self._frame.core)
        ]
        self._inner_box = Box(as_size(low), as_size(high))
        return found if prod(map(len, found)) > max(_MIN_INNER_SHARE * prod(self._counts), 32) else None

    def _position(self, axis: int, local: Int) -> Int:
        position: Int = self._origin[axis] + local
        side = self._stencil.sides[axis]
        if self._is_inner or not self._frame.wraps[axis]:
            return position
        return self._code.extreme(
            "umin", self._code.extreme("umin", position, position + side), position - side
        )

    def _holds(self, box: Box, row: int) -> Int:
        if self._is_inner:
            return 1
        bounds = zip(
            self._positions[row], box.lowest, box.highest, self._stencil.sides, self._frame.wraps, strict=True
        )
        return self._code.all(
            *(
                self._code.within(each, low, high + 1)
                for each, low, high, side, wraps in bounds
                if not (wraps and high - low + 1 == side)
            )
        )

    def _owns(self, row: int) -> Int:
        code, flags = self._code, []
        for local, origin, core, side in zip(
            self._locals[row], self._origin, self._frame.core, self._stencil.sides, strict=True
        ):
            flags += [
                code.within(local, core.start, core.stop),
                1 if self._is_inner else code.below(origin + local, side),
            ]
        return code.all(*flags)

    def _write_body(self, passes: Value) -> None:
        code = self._code
        self._load()
        code.barrier()
        with code.loop(passes) as turn:
            shrunk, pending = np.zeros((2, 3), np.int64), set[tuple[object, bool, bool]]()
            for call in self._calls:
                stage = call.task.stage
                touches = set(self._touches(stage))
                if any(
                    ours == theirs and (a or b) and (c or d)
                    for ours, a, c in touches
                    for theirs, b, d in pending
                ):
                    code.barrier()
                    pending.clear()
                pending |= touches
                before, after = (each * self._is_cut for each in margins(self._stencil, stage))
                arguments = self._kernel.arguments(call, turn)
                if stage in self._stencil.dense:
                    self._run_dense(call, arguments, turn, shrunk + before, before)
                else:
                    self._run_sparse(call, arguments)
                shrunk += before + after
            code.barrier()
        with code.when(code.below(0, passes) if self._overwritten else 1):
            self._store([each for each in self._stencil.shared if each in self._overwritten])
        self._store([each for each in self._stencil.shared if each not in self._overwritten])

    def _touches(self, stage: Stage) -> Iterator[tuple[object, bool, bool]]:
        """Each field or log, with whether the stage writes it, and whether in other cells than its threads' own."""
        sites = stage.footprint.sites
        if sparse := self._stencil.sparse.get(stage):
            yield from (
                (field, sites[site].writes, True)
                for site, fields in sparse.fields.items()
                for field in fields
            )
            yield from ((stage.windows_at(site)[0], True, True) for site in sparse.anchors)
            return
        for site, reaches in self._stencil.dense[stage].reaches.items():
            yield from ((each.field, sites[site].writes, any(each.offset)) for each in reaches)

    def _pieces(
        self, fields: Sequence[Field], memories: Mapping[int, Memory]
    ) -> Iterator[tuple[Field, int, str, list[tuple[Value, Value]]]]:
        """For each field and row: the type of a unit, and each unit's address in device memory and on the chip."""
        code = self._code
        for field in fields:
            memory, start = field.window.memory, field.start - field.window.first
            unit, (width, height, _) = gcd(field.element, memory.address + start, 16), field.sides
            first = code.at(self._kernel.buffer(memories.get(memory.address, memory)), start)
            for row, (x, y, z) in enumerate(self._positions):
                far = code.at(first, (z * height + y) * width + x, field.element)
                near = code.at(
                    code.at(self._kernel.chip, self._cells[row], field.element), self._offsets[field]
                )
                yield (
                    field,
                    row,
                    f"{_UNIT_TYPES[unit]}",
                    [(code.at(far, at), code.at(near, at)) for at in range(0, field.element, unit)],
                )

    def _load(self) -> None:
        code, stores = self._code, list[str]()
        wanted = [
            each
            for each in self._stencil.shared
            if each not in self._overwritten or not (self._is_inner or self._overwritten[each] == each.box)
        ]
        for field, row, type_, places in self._pieces(wanted, {}):
            assert field.box
            is_new = self._holds(self._overwritten[field], row) if field in self._overwritten else 0
            slots = [code.slot(type_, 16) for _ in places]
            code.do(*(f"store {type_} zeroinitializer, ptr {slot}" for slot in slots))
            with code.when(code.all(self._holds(field.box, row), code.negated(is_new))):
                for slot, (far, _) in zip(slots, places, strict=True):
                    code.do(f"store {type_} {code.emit(f'load {type_}, ptr {far}')}, ptr {slot}")
            stores += (
                f"store {type_} {code.emit(f'load {type_}, ptr {slot}')}, ptr {near}"
                for slot, (_, near) in zip(slots, places, strict=True)
            )
            if len(stores) * field.element >= 4 * _WORDS_IN_FLIGHT * len(places):
                code.do(*stores)
                stores.clear()
        code.do(*stores)

    def _store(self, fields: Sequence[Field]) -> None:
        code = self._code
        for field, row, type_, places in self._pieces(fields, self._mirrors):
            box = self._overwritten.get(field, field.box)
            assert box
            with code.when(code.all(self._owns(row), self._holds(box, row))):
                for far, near in places:
                    code.do(f"store {type_} {code.emit(f'load {type_}, ptr {near}')}, ptr {far}")

    def _run_dense(self, call: Call, arguments: Value, turn: Int, shrunk: Vector, reach: Vector) -> None:
        code, stage, along = self._code, call.task.stage, self._along
        dense, addresses = self._stencil.dense[stage], self._addresses(stage)
        lows, highs = (
            [turn * int(step) + int(own) for step, own in zip(*pair, strict=True)]
            for pair in zip(self._per_pass, shrunk, strict=True)
        )

        def is_right(axis: int, local: Int, slack: int = 0) -> Int:
            return (
                code.within(local + slack, lows[axis], self._tile[axis] + slack - highs[axis])
                if self._is_cut[axis]
                else 1
            )

        is_eager = self._is_inner and self._step == 1 and self._is_harmless(dense)
        column = [is_right(axis, each) for axis, each in enumerate(self._locals[0]) if axis != along]
        rows = len(self._locals)
        with code.when(
            code.all(*column, is_right(along, self._locals[0][along], rows - 1) if is_eager else 1)
        ):
            for row, local in enumerate(self._locals):
                low, high = map(int, reach[:, along])
                is_run = is_right(along, local[along])
                if is_eager:
                    is_run = (
                        1
                        if low <= row < rows - high
                        else code.within(local[along], low, self._tile[along] - high)
                    )
                with code.when(code.all(is_run, self._holds(dense.box, row))):
                    self._run_cell(call, dense, arguments, addresses, row)

    def _run_cell(self, call: Call, dense: Dense, arguments: Value, addresses: Addresses, row: int) -> None:
        code, box = self._code, self._inner_box if self._is_inner else dense.box
        position: list[Int] = [0, 0, 0]
        for axis, each in enumerate(self._positions[row]):
            position[dense.axes[axis]] = own = each - dense.shift[axis]
            if isinstance(own, Value):  # so that the kernel's own guards go
                code.assume(code.below(own, box.highest[axis] + 1 - dense.shift[axis]))
                code.assume(code.negated(code.below(own, box.lowest[axis] - dense.shift[axis])))
        is_thread: Int = 1
        if dense.sides != dense.stage.dispatch.grid.threads:
            number = (position[2] * dense.sides[1] + position[1]) * dense.sides[0] + position[0]
            position, is_thread = (
                [number, 0, 0],
                1 if prod(dense.sides) == dense.stage.threads else code.below(number, dense.stage.threads),
            )
        context = self._kernel.chip, self._cells[row], *self._origin, self._owns(row)
        with code.when(is_thread):
            self._kernel.call(call.task, arguments, Place(position), addresses=addresses, context=context)

    def _is_harmless(self, dense: Dense) -> bool:
        """Whether it may be run on cells that are no longer right: it then spoils only its own, and cannot fault."""
        footprint, shared = dense.stage.footprint, self._stencil.shared
        written = [each for each in dense.all_reaches(writes=True) if each.field in shared]
        far = {each.field for each in dense.all_reaches() if any(each.offset)}
        steers = flow_of(footprint).steering & dense.reaches.keys()
        return not (steers or footprint.facts.has_local_memory or far & {each.field for each in written})

    def _run_sparse(self, call: Call, arguments: Value) -> None:
        code, kernel, stage, block = self._code, self._kernel, call.task.stage, self._schedule.tile
        with code.loop(ceil_div(stage.threads, block)) as round_:
            number = round_ * block + kernel.local
            with code.when(code.below(number, stage.threads)):
                place, context = (
                    Place(unfolded(number, stage.dispatch.grid.threads)),
                    (kernel.chip, 0, *self._origin, code.is_zero(kernel.group)),
                )
                kernel.call(call.task, arguments, place, addresses=self._addresses(stage), context=context)

    def _addresses(self, stage: Stage) -> Addresses:
        if stage in self._stencil.sparse:
            return Addresses(_sparse_targets(self._stencil, stage, self._offsets), self._frame)
        dense, targets = self._stencil.dense[stage], list[tuple[int, Target]]()
        for number, site in enumerate(stage.footprint.sites):
            window = stage.windows_at(number)[0] if site.parameters else None
            fields = [each for each in self._stencil.shared if each.window is window]
            if site.role == Role.MADE and fields:
                reaches = dense.reaches.get(number, [])
                near = {
                    self._near(each)
                    for each in reaches
                    if not self._is_inner or _overlap(each.box, self._inner_box)
                }
                used = list(dict.fromkeys(each.field for each in reaches)) or fields
                targets.append(
                    (
                        number,
                        near.pop()
                        if len(near) == 1
                        else _located(stage, number, used, self._offsets, may_miss=False),
                    )
                )
            elif site.role == Role.MADE and site.writes:
                targets.append((number, Owned()))
        return Addresses(tuple(targets), self._frame)

    def _near(self, reach: Reach) -> Near:
        x, y, z = map(int, np.where(self._is_cut, self._stencil.wrapped(reach.offset), reach.offset))
        cells, field = (z * self._tile[1] + y) * self._tile[0] + x, reach.field
        return Near(field.element, self._offsets[field] + cells * field.element + reach.inner)


def _overlap(first: Box, second: Box) -> bool:
    return bool((np.maximum(first.lowest, second.lowest) <= np.minimum(first.highest, second.highest)).all())


def _located(
    stage: Stage, site: int, fields: Sequence[Field], offsets: Mapping[Field, int], *, may_miss: bool
) -> Located:
    view, slot = stage.view_at(site), stage.footprint.layout.slots[stage.footprint.sites[site].parameters[0]]
    placed = (
        Placed(each.start - view.start, each.end - each.start, each.strides, offsets.get(each, 0))
        for each in fields
    )
    return Located(slot.offset, tuple(placed), may_miss)


def _sparse_targets(
    stencil: Stencil, stage: Stage, offsets: Mapping[Field, int]
) -> tuple[tuple[int, Target], ...]:
    sparse = stencil.sparse[stage]
    located = {
        site: _located(stage, site, fields, offsets, may_miss=True)
        for site, fields in sparse.fields.items()
        if fields
    }
    return (
        *located.items(),
        *((site, Owned(anchor if anchor in located else None)) for site, anchor in sparse.anchors.items()),
    )


def by_slabs(stencil: Stencil, task: Task) -> Dispatch:
    """A sparse stage that makes only the writes of certain slabs. The first two words of its table say which."""
    kernel, stage = Kernel(), task.stage
    first, end = kernel.loose_word(0, "first"), kernel.loose_word(0, "end")
    place = Place(unfolded(kernel.local, stage.dispatch.grid.threads))
    addresses, context = (
        Addresses(_sparse_targets(stencil, stage, {}), None),
        ("null", 0, 0, first, end, kernel.code.is_zero(first)),
    )
    kernel.call(task, kernel.arguments(Call(task, {}, {}), 0), place, addresses=addresses, context=context)
    return kernel.dispatch(Merged((task.merged_dispatch,), 1, ""), 1, stage.threads, 0)
