"""Sends the marked accesses of a stencil's stage to where its fields lie in a tile, or drops those of others' cells."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from metalloid._backends.commands import Size
from metalloid._msl.ir.accesses import accesses
from metalloid._msl.ir.instruction import Instruction, instructions
from metalloid._msl.ir.module import Block, Function, Module
from metalloid._msl.ir.pointers import Pointers
from metalloid._optimize.analysis.marks import ACCESS, ACCESSED, WORK, same_pointer

from .code import Code, Int, Value


class Frame(NamedTuple):
    """How a tile lies in the domain."""

    sides: Size  # of the domain
    tile: Size
    wraps: tuple[bool, ...]  # whether it may go round each axis
    core: tuple[range, ...]  # of the tile


class Placed(NamedTuple):
    """A field."""

    start: int  # bytes from the buffer that the kernel is given
    nbytes: int
    strides: Size
    chip_offset: int


class Near(NamedTuple):
    """At a constant distance from the thread's own cell."""

    element: int
    offset: int  # on the chip, if that cell were the tile's first


class Located(NamedTuple):
    """In whichever cell its address names."""

    slot: int  # of its buffer in the argument block
    fields: tuple[Placed, ...]
    may_miss: bool  # the tile, in which case it is not made


class Owned(NamedTuple):
    """A write to device memory, which only the owner of the anchor's cell makes; else the owner of the thread's."""

    anchor: int | None = None


Target: TypeAlias = Near | Located | Owned


class Addresses(NamedTuple):
    targets: tuple[tuple[int, Target], ...]  # by site
    # None for a wavefront, whose fields stay in place. Its tile is the slabs from y up to z.
    frame: Frame | None
    parameters: Sequence[str] = (
        "ptr %chip",
        "i32 %cell",  # the first of the thread's column
        "i32 %step",  # from there to its own
        "i32 %origin.0",
        "i32 %origin.1",
        "i32 %origin.2",
        "i1 %is_owner",
    )

    def apply(self, module: Module, function: Function) -> None:
        targets, code = dict(self.targets), Code("a")
        guards: dict[str, Int] = {}  # by the result of a mark
        owners: dict[int | None, Int] = {None: Value(code, "%is_owner")}
        marks = {str(each.result): int(each.operands[0].value) for each in function if each.callee == ACCESS}
        pointers = Pointers(function)
        made = [
            (each.instruction, pointers.origins(each.pointer) & marks.keys())
            for each in accesses(function, module)
        ]

        def redirect(call: Instruction) -> list[str] | None:
            if call.callee != ACCESS:
                return [] if call.callee in (ACCESSED, WORK) else None
            code.lines, site, pointer = [], marks[str(call.result)], call.operands[2].value
            match targets.get(site):
                case Near(element, offset):
                    first = code.at("%chip", Value(code, "%cell"), element)
                    pointer = str(code.at(code.at(first, Value(code, "%step"), element), offset))
                case Located(may_miss=may_miss) as located:
                    pointer, is_inside, owners[site] = self._locate(code, located, pointer)
                    if may_miss and (self.frame or call.operands[1].integer):
                        guards[str(call.result)] = is_inside
            return [*code.lines, same_pointer(call, pointer)]

        function.rewrite(redirect)
        guards |= {
            name: owners[own.anchor]
            for name, site in marks.items()
            if isinstance(own := targets.get(site), Owned)
        }
        flags: dict[int, list[Int]] = {}
        for instruction, origins in made:
            flags.setdefault(id(instruction), []).extend(
                guards[origin] for origin in origins if origin in guards
            )
        _guard(function, code, {key: own for key, own in flags.items() if own})

    def _locate(self, code: Code, site: Located, pointer: str) -> tuple[str, Int, Int]:
        """Its address, whether it is in the tile, and whether in the core."""
        base = code.emit(f"load ptr, ptr {code.at('%arguments', site.slot)}")
        wide = code.emit(
            f"sub i64 {code.emit(f'ptrtoint ptr {pointer} to i64')}, {code.emit(f'ptrtoint ptr {base} to i64')}"
        )
        distance, (first, *others) = code.emit(f"trunc i64 {wide} to i32"), site.fields
        start: Int = first.start
        offset: Int = first.chip_offset
        for field in others:
            is_own = code.below(distance - field.start, field.nbytes)
            start, offset = (
                code.choose(is_own, field.start, start),
                code.choose(is_own, field.chip_offset, offset),
            )
        rest, cell = distance - start, list[Int]()
        for stride in reversed(first.strides):
            cell, rest = [rest // stride if stride else 0, *cell], rest % stride if stride else rest
        if not (frame := self.frame):
            slab = cell[sum(map(bool, first.strides)) - 1]
            is_own = code.within(slab, Value(code, "%origin.1"), Value(code, "%origin.2"))
            return pointer, is_own, is_own
        local = [
            cell[axis] - Value(code, f"%origin.{axis}") if frame.sides[axis] > 1 else 0 for axis in range(3)
        ]
        is_owner = code.all(
            *(code.within(each, core.start, core.stop) for each, core in zip(local, frame.core, strict=True))
        )
        for axis in (axis for axis in range(3) if frame.wraps[axis]):
            side = frame.sides[axis]
            local[axis] = code.extreme(
                "umin", code.extreme("umin", local[axis], local[axis] + side), local[axis] - side
            )
        index = (local[2] * frame.tile[1] + local[1]) * frame.tile[0] + local[0]
        is_inside = code.all(*map(code.below, local, frame.tile)) if site.may_miss else 1
        return str(code.at("%chip", index * first.strides[0] + offset + rest)), is_inside, is_owner


def _guard(function: Function, code: Code, flags: dict[int, list[Int]]) -> None:
    """Makes each of these instructions, given by its `id`, only if its flags are set. Otherwise a load gives 0."""
    for block in function.blocks:  # which grows
        index = next((i for i, each in enumerate(block.instructions) if id(each) in flags), None)
        if index is None:
            continue
        access, label, code.lines = block.instructions[index], f"guard.{len(flags)}", []
        is_made, after = code.all(*flags.pop(id(access))), function.split(block, index + 1, label)
        block.instructions[index:] = instructions(
            *code.lines, f"br i1 {is_made}, label %{label}.then, label %{label}"
        )
        if access.opcode == "load":
            incoming = f"[ %{label}.value, %{label}.then ], [ zeroinitializer, %{block.label} ]"
            after.instructions.insert(0, Instruction(f"{access.result} = phi {access.type} {incoming}"))
            access = access.renamed(f"%{label}.value")
        function.blocks.append(Block(f"{label}.then", instructions(access, f"br label %{label}")))
