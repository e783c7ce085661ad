"""The fused kernel for a stencil in overlapping tiles (schedules/overlapped.py), and a wavefront's sparse stages.

Each thread has a short column of cells. Only those that are still right are run, so the kernels never see values
that the direct calls would not give them. A long column that touches no edge has code of its own, without guards.
Where that is harmless it runs whole, so that its cells can share their loads.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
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

_BYTES_IN_FLIGHT = 128  # of one thread
_LONG_COLUMN = 3
_UNIT_TYPES = {1: "i8", 2: "i16", 4: "i32", 8: "i64", 16: "<4 x i32>"}


class TileWriter:
    def __init__(self, schedule: Overlapped, tasks: Sequence[Task], overwritten: Mapping[Field, Box]) -> None:
        self._schedule, self._stencil, self._overwritten = schedule, schedule.stencil, overwritten
        stencil, shape, self._calls = schedule.stencil, schedule.shape, calls_of(tasks)
        self._tile, self._along = shape.tile, stencil.dimensions - 1
        # Between a thread's cells, along that axis.
        self._step = schedule.tile if stencil.dimensions == 1 else 1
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
        self._code = kernel.code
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
        self._local, self._rows = first, rows
        self._cell = (first[2] * tile[1] + first[1]) * tile[0] + first[0]
        self._cell_step = self._step * prod(tile[: self._along])
        self._write_body(passes)
        most_threads = min(1024, align_up(self._schedule.tile, 32) * self._schedule.shape.resident)
        return kernel.dispatch(
            merged, prod(self._counts), self._schedule.tile, self._chip_bytes, most_threads=most_threads
        )

    def _moved(self, place: Sequence[Int], row: Int) -> list[Int]:
        return [each + row * self._step if axis == self._along else each for axis, each in enumerate(place)]

    def _position(self, row: Int) -> list[Int]:
        """In the domain."""
        least, position = partial(self._code.extreme, "umin"), list[Int]()
        for origin, local, side, wraps in zip(
            self._origin, self._moved(self._local, row), self._stencil.sides, self._frame.wraps, strict=True
        ):
            own = origin + local
            position.append(least(least(own, own + side), own - side) if wraps else own)
        return position

    def _holds(self, box: Box, position: Sequence[Int]) -> Int:
        bounds = zip(position, box.lowest, box.highest, self._stencil.sides, self._frame.wraps, strict=True)
        return self._code.all(
            *(
                self._code.within(each, low, max(high + 1, low))
                for each, low, high, side, wraps in bounds
                if not (wraps and high - low + 1 == side)
            )
        )

    def _holds_column(self, box: Box) -> Int:
        highest = as_size(self._moved(box.highest, 1 - self._rows))
        return self._holds(Box(box.lowest, highest), self._position(0))

    def _owns(self, row: Int) -> Int:
        code, flags = self._code, []
        for local, origin, core, side in zip(
            self._moved(self._local, row), self._origin, self._frame.core, self._stencil.sides, strict=True
        ):
            flags += [code.within(local, core.start, core.stop), code.below(origin + local, side)]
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

    def _units(
        self, field: Field, memories: Mapping[int, Memory]
    ) -> tuple[str, list[list[tuple[Value, Value]]]]:
        """The type that it is copied in. For each row, each unit's address in device memory and on the chip."""
        code, memory, start = self._code, field.window.memory, field.start - field.window.first
        unit, (width, height, _) = gcd(field.element, memory.address + start, 16), field.sides
        first = code.at(self._kernel.buffer(memories.get(memory.address, memory)), start)

        def address(row: int) -> Value:
            x, y, z = self._position(row)
            return code.at(first, (z * height + y) * width + x, field.element)

        top, chip = (
            address(0),
            code.at(code.at(self._kernel.chip, self._cell, field.element), self._offsets[field]),
        )
        rows = []
        for row in range(self._rows):
            far = (
                address(row)
                if self._frame.wraps[self._along]
                else code.at(top, row * self._step * field.slab_bytes)
            )
            near = code.at(chip, row * self._cell_step * field.element)
            rows.append([(code.at(far, at), code.at(near, at)) for at in range(0, field.element, unit)])
        return _UNIT_TYPES[unit], rows

    def _load(self) -> None:
        code, kept = self._code, self._overwritten
        # A sparse stage also reads cells that are no longer right, or not yet, so there they must hold something.
        sampled = {
            each
            for sparse in self._stencil.sparse.values()
            for fields in sparse.fields.values()
            for each in fields
        }
        rims = [each for each in kept if each not in sampled]
        in_full = [each for each in self._stencil.shared if each not in rims]
        if self._rows < _LONG_COLUMN:
            return self._load_fields(in_full + [each for each in rims if kept[each] != each.box])
        self._load_fields(in_full)
        # So does a column that runs whole, near the tile's ends.
        (low, high), span = self._per_pass[:, self._along].tolist(), (self._rows - 1) * self._step
        end = max(self._tile[self._along] - high - span, low)
        is_written = [self._holds_column(kept[each]) for each in rims if kept[each] != each.box]
        with code.when(code.negated(code.all(code.within(self._local[self._along], low, end), *is_written))):
            self._load_fields(rims)

    def _load_fields(self, fields: Sequence[Field]) -> None:
        """The loads come first, so that they are in flight together. A cell that needs none becomes 0."""
        code, stores, nbytes = self._code, list[str](), 0
        for field in fields:
            assert field.box
            type_, rows = self._units(field, {})
            for row, places in enumerate(rows):
                position, slots = self._position(row), [code.slot(type_, 16) for _ in places]
                is_new = self._holds(self._overwritten[field], position) if field in self._overwritten else 0
                code.do(*(f"store {type_} zeroinitializer, ptr {slot}" for slot in slots))
                with code.when(code.all(self._holds(field.box, position), code.negated(is_new))):
                    for slot, (far, _) in zip(slots, places, strict=True):
                        code.do(f"store {type_} {code.emit(f'load {type_}, ptr {far}')}, ptr {slot}")
                for slot, (_, near) in zip(slots, places, strict=True):
                    stores.append(f"store {type_} {code.emit(f'load {type_}, ptr {slot}')}, ptr {near}")
                if (nbytes := nbytes + max(field.element, 4)) >= _BYTES_IN_FLIGHT:
                    code.do(*stores)
                    stores, nbytes = [], 0
        code.do(*stores)

    def _store(self, fields: Sequence[Field]) -> None:
        code = self._code
        for field in fields:
            box, (type_, rows) = self._overwritten.get(field, field.box), self._units(field, self._mirrors)
            assert box
            for row, places in enumerate(rows):
                with code.when(code.all(self._owns(row), self._holds(box, self._position(row)))):
                    for far, near in places:
                        code.do(f"store {type_} {code.emit(f'load {type_}, ptr {near}')}, ptr {far}")

    def _run_dense(self, call: Call, arguments: Value, turn: Int, shrunk: Vector, reach: Vector) -> None:
        code, along, rows, dense = self._code, self._along, self._rows, self._stencil.dense[call.task.stage]
        lows, highs = (
            [turn * int(step) + int(own) for step, own in zip(*pair, strict=True)]
            for pair in zip(self._per_pass, shrunk, strict=True)
        )

        def is_right(axis: int, row: Int = 0, slack: int = 0) -> Int:
            local = self._moved(self._local, row)[axis] + slack
            return (
                code.within(local, lows[axis], self._tile[axis] + slack - highs[axis])
                if self._is_cut[axis]
                else 1
            )

        def run_with_care(row: Int) -> None:
            position = self._position(row)
            with code.when(code.all(is_right(along, row), self._holds(dense.box, position))):
                self._run_cell(call, arguments, dense.box, position, row)

        span, (low, high) = (rows - 1) * self._step, map(int, reach[:, along])
        if rows < _LONG_COLUMN:
            with code.when(code.all(*map(is_right, range(along)))):
                for row in range(rows):
                    run_with_care(row)
            return
        inner, is_harmless, top = self._inner_box(dense), self._is_harmless(dense), self._position(0)
        is_across = self._holds(dense.box, [*top[:along], *dense.box.lowest[along:]])
        with code.when(code.all(*map(is_right, range(along)), is_right(along, 0, span), is_across)):
            is_inner = self._holds_column(inner)
            with code.when(is_inner):
                for row in range(rows):
                    is_run = is_right(along, row)
                    if is_harmless:
                        is_inside = low <= row * self._step <= span - high
                        is_run = (
                            1
                            if is_inside
                            else code.within(
                                self._moved(self._local, row)[along], low, self._tile[along] - high
                            )
                        )
                    with code.when(is_run):
                        self._run_cell(call, arguments, inner, self._moved(top, row), row)
            with code.when(code.negated(is_inner)), code.loop(rows) as each_row:
                run_with_care(each_row)

    def _inner_box(self, dense: Dense) -> Box:
        """Where each site has its usual offset."""
        boxes = [dense.box]
        for reaches in dense.reaches.values():
            on_chip = [each for each in reaches if each.field in self._offsets]
            if len(set(map(self._near, on_chip))) > 1:
                boxes += (each.box for each in on_chip if 2 * each.box.volume > dense.box.volume)
        return Box(
            as_size(np.max([box.lowest for box in boxes], 0)),
            as_size(np.min([box.highest for box in boxes], 0)),
        )

    def _run_cell(self, call: Call, arguments: Value, box: Box, cell: Sequence[Int], row: Int) -> None:
        """The cell is known to lie in the box."""
        code, dense = self._code, self._stencil.dense[call.task.stage]
        position: list[Int] = [0, 0, 0]
        for axis, each in enumerate(cell):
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
        context = self._kernel.chip, self._cell, row * self._cell_step, *self._origin, self._owns(row)
        with code.when(is_thread):
            self._kernel.call(
                call.task, arguments, Place(position), addresses=self._addresses(dense, box), context=context
            )

    def _is_harmless(self, dense: Dense) -> bool:
        """Whether it may be run on cells that are no longer right: it then spoils only its own, and cannot fault."""
        footprint, shared = dense.stage.footprint, self._stencil.shared
        written = [each for each in dense.all_reaches(writes=True) if each.field in shared]
        far = {each.field for each in dense.all_reaches() if any(each.offset)}
        windows, sites = {each.window for each in shared}, range(len(footprint.sites))
        loaded = {site for site in sites if windows.intersection(dense.stage.windows_at(site))}
        steers = flow_of(footprint).steering & loaded
        return not (steers or footprint.facts.has_local_memory or far & {each.field for each in written})

    def _run_sparse(self, call: Call, arguments: Value) -> None:
        code, kernel, stage, block = self._code, self._kernel, call.task.stage, self._schedule.tile
        addresses = Addresses(_sparse_targets(self._stencil, stage, self._offsets), self._frame)
        with code.loop(ceil_div(stage.threads, block)) as round_:
            number = round_ * block + kernel.local
            with code.when(code.below(number, stage.threads)):
                place, context = (
                    Place(unfolded(number, stage.dispatch.grid.threads)),
                    (kernel.chip, 0, 0, *self._origin, code.is_zero(kernel.group)),
                )
                kernel.call(call.task, arguments, place, addresses=addresses, context=context)

    def _addresses(self, dense: Dense, box: Box) -> Addresses:
        stage, targets = dense.stage, list[tuple[int, Target]]()
        for number, site in enumerate(stage.footprint.sites):
            window = stage.windows_at(number)[0] if site.parameters else None
            fields = [each for each in self._stencil.shared if each.window is window]
            if site.role == Role.MADE and fields:
                reaches = dense.reaches.get(number, [])
                near = {self._near(each) for each in reaches if _overlap(each.box, box)}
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
        ("null", 0, 0, 0, first, end, kernel.code.is_zero(first)),
    )
    kernel.call(task, kernel.arguments(Call(task, {}, {}), 0), place, addresses=addresses, context=context)
    return kernel.dispatch(Merged((task.merged_dispatch,), 1, ""), 1, stage.threads, 0)
