"""The argument block: the bytes that tell a kernel of ours its grid and its arguments.

It starts with the `Grid` of grid.h. Small read-only arguments lie in the block itself, which on a GPU saves a
trip to memory. So a kernel is built once for each way in which it is called: each `Variant`.

The formats of textures and the states of samplers are always pinned, so that only their own code is left.
So is whether a texture is as large as the grid, which lets bounds checks go.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Container, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from metalloid._formats import FORMATS
from metalloid._msl.compiler import Entry
from metalloid._msl.ir.slots import (
    DESCRIPTOR_BYTES,
    FORMAT_BYTES,
    GRID_WORDS,
    SAMPLER_BYTES,
    SIZE_BYTES,
    Holds,
    Privatized,
    Slot,
)
from metalloid._msl.types import Pointer, Scalar, Struct, TextureType, Type, Vector, as_array
from metalloid._util import align_up

from . import linear
from .commands import Binding, Dispatch, Grid, Image, Region, ResourceArray, Sampling, Scratch, Value, held_by

GRID = struct.Struct(f"<{GRID_WORDS}I")
_PINNABLE_GRID_BYTES = 36  # all but first_group
_COUNTED_BYTES = (*range(12), *range(24, 36))  # its threads and its groups
_USUAL_FORMATS = {"float": "rgba8unorm", "unsigned": "rgba8uint", "signed": "rgba8sint"}


@dataclass(frozen=True)
class Variant:
    inline: tuple[bool, ...]  # for each parameter, whether its value lies in the block
    known: tuple[tuple[int, int], ...] = ()  # offsets in the block, each with the byte that is always there
    held_formats: tuple[tuple[int, int], ...] = ()  # of the textures in argument buffers, by their sort
    is_specialised: bool = False  # whether more is known than formats and samplers
    privatized: tuple[Privatized, ...] = ()
    passes: int = 1  # of a merged launch, which each thread makes at once
    are_buffers_apart: bool = False
    shape: Hashable = None  # whatever else a back end's code assumes


def usual_variant(entry: Entry) -> Variant:
    """The variant for a call that passes `constant` references by value, arrays for other buffers, and rgba8."""
    types = [parameter.type for parameter in entry.signature.parameters]
    inline = tuple(
        isinstance(t, Pointer) and t.reference and not t.writable and t.target.size <= 128 for t in types
    )
    known: list[tuple[int, int]] = []
    for slot, type_ in zip(Layout(entry, inline).slots, types, strict=True):
        texture = as_array(type_).element
        if isinstance(texture, TextureType):
            format_ = linear.format_bytes(FORMATS[_USUAL_FORMATS[texture.element.kind]], slot.count == 1)
            known += zip(_in_descriptors(slot, FORMAT_BYTES), format_ * slot.count, strict=True)
        elif slot.holds == "sampler":
            known += enumerate(linear.sampler_state(Sampling()) * slot.count, slot.offset)
    return Variant(inline, tuple(known))


def general_variant(dispatch: Dispatch) -> Variant:
    """The variant that serves dispatches like this one, whatever their values and sizes."""
    inline = tuple([isinstance(binding, Value) for binding in dispatch.bindings])
    images = [each.resource for binding in dispatch.bindings for each in held_by(binding)]
    held = linear.shared_formats(each for each in images if isinstance(each, Image)) if images else ()
    if not any(isinstance(binding, Image | Sampling | ResourceArray) for binding in dispatch.bindings):
        return Variant(inline, held_formats=held, privatized=dispatch.privatized)
    known: list[tuple[int, int]] = []
    for slot, binding in zip(Layout(dispatch.entry, inline).slots, dispatch.bindings, strict=True):
        if slot.holds == "texture":
            data = _described(binding, dispatch.grid)
            known += ((at, data[at - slot.offset]) for at in _in_descriptors(slot, FORMAT_BYTES))
        elif slot.holds == "sampler":
            known += enumerate(_described(binding, dispatch.grid), slot.offset)
    return Variant(inline, tuple(known), held, privatized=dispatch.privatized)


def are_apart(dispatch: Dispatch) -> bool:
    """Whether nothing that the kernel may write lies in one allocation with another of its arguments."""
    spans = []
    for parameter, binding in zip(dispatch.entry.signature.parameters, dispatch.bindings, strict=True):
        if isinstance(binding, ResourceArray) or any(held_by(binding)):
            return False
        if isinstance(binding, Region | Image) and isinstance(parameter.type, Pointer | TextureType):
            spans.append(
                (
                    binding.memory.address,
                    binding.memory.address + binding.memory.nbytes,
                    parameter.type.writable,
                )
            )
    pairs = itertools.combinations(spans, 2)
    return not any((one[2] or other[2]) and one[0] < other[1] and other[0] < one[1] for one, other in pairs)


def _described(binding: Binding, grid: Grid | None = None) -> bytes:
    if isinstance(binding, ResourceArray):
        return b"".join(map(_described, binding.items))
    if isinstance(binding, Sampling):
        return linear.sampler_state(binding)
    assert isinstance(binding, Image)
    return linear.descriptor(binding, grid is not None and not grid.counts and grid.threads == binding.size)


def _in_descriptors(slot: Slot, part: range) -> list[int]:
    """The offsets in the block of that part of each of the slot's descriptors."""
    return [slot.offset + i * DESCRIPTOR_BYTES + offset for i in range(slot.count) for offset in part]


def pack_grid(grid: Grid, first_group: Sequence[int] = (0, 0, 0)) -> bytes:
    return GRID.pack(*grid.threads, *grid.group, *grid.groups, *first_group)


class Layout:
    def __init__(self, entry: Entry, inline: Sequence[bool]) -> None:
        self.slots: list[Slot] = []
        self._targets: list[Type] = []
        self.size, self.alignment = GRID.size, 16
        for parameter, is_inline in zip(entry.signature.parameters, inline, strict=True):
            target = parameter.type.target if isinstance(parameter.type, Pointer) else parameter.type
            self._targets.append(target)
            if is_inline:
                self._add("value", target.size, target.alignment)
            elif parameter.kind == "threadgroup":
                self._add("threadgroup offset", 4, 4)
            elif parameter.kind == "texture":
                self._add("texture", DESCRIPTOR_BYTES, 8, as_array(target).length)
            elif parameter.kind == "sampler":
                self._add("sampler", SAMPLER_BYTES, 8, as_array(target).length)
            else:
                self._add("address", 8, 8)

    def _add(self, holds: Holds, size: int, alignment: int, count: int = 1) -> None:
        self.slots.append(Slot(align_up(self.size, alignment), holds, count))
        self.size = self.slots[-1].offset + size * count
        self.alignment = max(self.alignment, alignment)

    def pack(self, dispatch: Dispatch) -> tuple[bytearray, int]:
        """The block, and the bytes of threadgroup memory that the dispatch needs."""
        block = bytearray(self.size)
        block[: GRID.size] = pack_grid(dispatch.grid)
        threadgroup_bytes = dispatch.entry.threadgroup_bytes
        for slot, binding in zip(self.slots, dispatch.bindings, strict=True):
            if isinstance(binding, Region):
                data = binding.address.to_bytes(8, "little")
            elif isinstance(binding, Scratch):
                threadgroup_bytes = align_up(threadgroup_bytes, 32)
                data = threadgroup_bytes.to_bytes(4, "little")
                threadgroup_bytes += binding.nbytes
            elif isinstance(binding, Value):
                data = binding.data
            else:
                data = _described(binding, dispatch.grid)
            block[slot.offset : slot.offset + len(data)] = data
        return block, threadgroup_bytes

    @cached_property
    def _integer_bytes(self) -> list[int]:
        offsets = list(range(_PINNABLE_GRID_BYTES))
        for slot, target in zip(self.slots, self._targets, strict=True):
            if slot.holds == "value":
                offsets += (slot.offset + offset for offset in _integer_offsets(target))
            elif slot.holds == "texture":
                offsets += _in_descriptors(slot, range(SIZE_BYTES.start, FORMAT_BYTES.stop))
            elif slot.holds == "sampler":
                offsets += range(slot.offset, slot.offset + slot.count * SAMPLER_BYTES)
        return offsets

    def known_bytes(self, dispatches: Sequence[Dispatch]) -> tuple[tuple[int, int], ...]:
        """The sizes, formats and integers that are the same in all of `dispatches`. Floats gain nothing by it."""
        blocks = {bytes(self.pack(dispatch)[0]) for dispatch in dispatches}
        live = {
            slot.offset + patch.offset + i
            for dispatch in dispatches
            for slot, binding in zip(self.slots, dispatch.bindings, strict=True)
            if isinstance(binding, Value)
            for patch in binding.patches
            for i in range(patch.size)
        }
        live.update(_COUNTED_BYTES if any(each.grid.counts for each in dispatches) else ())
        first = next(iter(blocks))
        changed = {at for at in self._integer_bytes if any(block[at] != first[at] for block in blocks)}
        return self.unchanged_bytes(first, live | changed)

    def unchanged_bytes(self, block: bytes, changed: Container[int]) -> tuple[tuple[int, int], ...]:
        return tuple((at, block[at]) for at in self._integer_bytes if at not in changed)


def _integer_offsets(type_: Type) -> Iterable[int]:
    if isinstance(type_, Scalar) and type_.kind != "float":
        return range(type_.size)
    if isinstance(type_, Vector) and type_.element.kind != "float":
        return range(type_.element.size * type_.length)
    if isinstance(type_, Struct):
        return sorted(
            {field.offset + offset for field in type_.fields for offset in _integer_offsets(field.type)}
        )
    return ()
