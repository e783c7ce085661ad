"""Tells whether a graph may read what an array or a texture holds before its first pass. If not, that is not exported.

The answer is no for memory that nothing reads, and for memory that is first overwritten whole: by a fill, by a copy, or
by a kernel whose every thread stores the element at its own position.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from metalloid._backends.base import Memory
from metalloid._backends.commands import Command, Copy, Dispatch, Fill, Image, Region, resources_of, walk
from metalloid._msl.ir.accesses import accesses
from metalloid._msl.ir.layout import measure
from metalloid._msl.ir.module import Module
from metalloid._msl.passes.parameter_uses import inlined
from metalloid._msl.passes.symbols import KERNEL
from metalloid._msl.signature import Signature
from metalloid._msl.types import TextureType, Vector, as_array

if TYPE_CHECKING:
    from metalloid._msl.compiler import Entry


class _Address(NamedTuple):
    """`stride` times the thread's x, plus `offset`, into a parameter."""

    position: int
    stride: int = 0
    offset: int | None = 0  # None for any other place in it


def read_before_written(commands: Sequence[Command], wanted: set[Memory]) -> set[Memory]:
    read: set[Memory] = set()
    written: dict[Memory, list[Region]] = defaultdict(list)
    for command, _ in walk(commands):
        uses = list(_uses(command, wanted - read))
        for region, is_read in uses:
            if is_read and not any(_holds(each, region) for each in written[region.memory]):
                read.add(region.memory)
        for region, is_read in uses:
            if not is_read and region not in written[region.memory]:
                written[region.memory].append(region)
    return read


def _holds(outer: Region, inner: Region) -> bool:
    return outer.offset <= inner.offset and inner.offset + inner.nbytes <= outer.offset + outer.nbytes


def _uses(command: object, wanted: set[Memory]) -> Iterator[tuple[Region, bool]]:
    """The regions that it may read, with True, and those that it surely overwrites."""
    if isinstance(command, Fill | Copy):
        yield command.target, False
    if isinstance(command, Copy):
        yield command.source, True
    if not isinstance(command, Dispatch):
        return
    for parameter, binding in zip(command.entry.signature.parameters, command.bindings, strict=True):
        type_ = as_array(parameter.type).element
        for each in resources_of(binding):
            if isinstance(each, Image) and isinstance(type_, TextureType) and type_.readable:
                yield each.region, True
            elif isinstance(each, Region) and each.memory in wanted:
                stride = _write_only(command.entry).get(parameter.position)
                if stride is None:
                    yield each, True
                else:
                    yield Region(each.memory, each.offset, stride * command.grid.threads[0]), False


@lru_cache(maxsize=256)
def _write_only(entry: Entry) -> dict[int, int]:
    """The parameters that are only stored through, each with the bytes that every thread surely stores at its x."""
    module = inlined(entry.ir())
    kernel, signature = module.functions[KERNEL], entry.signature
    addresses = _addresses(module, signature)
    read = {
        addresses[name].position
        for instruction in kernel
        for name in instruction.uses
        if name in addresses
        and instruction.result not in addresses
        and not (instruction.opcode == "store" and instruction.operands[0].value != name)
    }
    exits = [block for block in kernel.blocks if block.instructions[-1].opcode == "ret"]
    always = {kernel.blocks[0].label, exits[0].label} if len(exits) == 1 else set()
    stored: dict[tuple[int, int], set[int]] = defaultdict(set)
    for access in accesses(kernel, module):
        if access.block.label in always and access.pointer in addresses and isinstance(access.size, int):
            position, stride, offset = addresses[access.pointer]
            if offset is not None:
                stored[position, stride].update(range(offset, offset + access.size))
    strides = {position: stride for (position, stride), each in stored.items() if each >= {0, *range(stride)}}
    positions = (each.position for each in signature.parameters if each.position not in read)
    return {position: strides.get(position, 0) for position in positions}


def _addresses(module: Module, signature: Signature) -> dict[str, _Address]:
    """Of the values that point into a parameter. One that is missed counts as a read of its parameter."""
    kernel = module.functions[KERNEL]
    names = [parameter.rpartition(" ")[2] for parameter in kernel.parameters]
    addresses = {names[each.position]: _Address(each.position) for each in signature.parameters}
    # A vector comes as a pointer, whose first element is x for as long as the kernel does nothing else with it.
    given = [each for each in signature.builtins if each.attribute == "thread_position_in_grid"]
    xs = {names[each.position] for each in given}
    vectors = {names[each.position] for each in given if isinstance(each.type, Vector)}
    for instruction in kernel:
        is_other_lane = instruction.gep and all(each.integer for each in instruction.gep.indices)
        if instruction.opcode != "load" and not is_other_lane:
            xs -= vectors.intersection(instruction.uses)
    for instruction in kernel:
        if not (result := instruction.result):
            continue
        is_load = instruction.opcode == "load" and instruction.type == "i32"
        if (is_load or instruction.opcode == "zext") and instruction.operands[0].value in xs:
            xs.add(result)
        elif (gep := instruction.gep) and (base := addresses.get(gep.base.value)):
            index, size = gep.indices[0], measure(module, gep.type)[0]
            if len(gep.indices) > 1 or base.offset is None:
                addresses[result] = base._replace(offset=None)
            elif index.value in xs:
                addresses[result] = base._replace(stride=base.stride + size)
            else:
                offset = None if index.integer is None else base.offset + size * index.integer
                addresses[result] = base._replace(offset=offset)
    return addresses
