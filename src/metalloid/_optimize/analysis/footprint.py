"""What the planner knows of a kernel without running anything: its footprint.

That is the kernel as one function with its accesses marked (marks.py), and the facts that can be read off it.
"""

from __future__ import annotations

import json
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from metalloid._backends.block import Layout, Variant
from metalloid._msl.compiler import Entry
from metalloid._msl.ir.debuginfo import Position
from metalloid._msl.toolchain import cache
from metalloid._msl.types import Atomic, FixedArray, Matrix, Pointer, Scalar, Struct, Type, Vector
from metalloid._optimize.obstacles import Obstacle, survived

from .marks import Site


class Facts(NamedTuple):
    builtins: list[tuple[str, int]]  # the attribute and the axis of each that it uses
    knows_group: bool  # by a built-in at least
    needs_group: bool  # its threads meet, or share memory
    has_barriers: bool
    has_even_barriers: bool  # all the threads of a group are sure to reach the same ones
    has_shuffles: bool
    has_loops: bool
    has_local_memory: bool
    instructions: int
    arithmetic: int  # those of them that are left where addresses and guards cost nothing
    address_inputs: list[tuple[int, int]] | None  # see static_taint.py
    float_inputs: list[tuple[int, int]]


@dataclass(frozen=True, eq=False)
class Footprint:
    key: str
    layout: Layout
    sites: list[Site]
    facts: Facts
    ir: str
    tainted_bytes: bytes  # for each byte of the argument block, whether the trace must not rely on it

    @property
    def reads_grid(self) -> bool:
        """From the argument block, where a texture as large as the grid finds its sizes."""
        return any(slot.holds == "texture" for slot in self.layout.slots)


_found: weakref.WeakKeyDictionary[Entry, dict[Variant, Footprint | Obstacle]] = weakref.WeakKeyDictionary()


def footprint_of(entry: Entry, variant: Variant) -> Footprint | Obstacle:
    variants = _found.setdefault(entry, {})
    if variant not in variants:
        try:
            variants[variant] = _load(entry, variant)
        except Exception as error:  # a fault of ours must cost no more than this kernel's merging
            variants[variant] = Obstacle(f"could not be analysed ({survived(error)})", Position("", 0))
    return variants[variant]


def _load(entry: Entry, variant: Variant) -> Footprint | Obstacle:
    def build() -> bytes:
        from .pipeline import Untraceable, mark

        try:
            sites, facts, ir = mark(entry, variant)
        except Untraceable as obstacle:
            return json.dumps(obstacle.args).encode()
        return f"{json.dumps([sites, facts])}\n{ir}".encode()

    key, layout = f"{entry.key} {variant.inline} {variant.known}", Layout(entry, variant.inline)
    head, _, ir = cache.cached("footprint", [key], build).decode().partition("\n")
    if not ir:
        reason, position = json.loads(head)
        return Obstacle(reason, Position(*position))
    listed, (builtins, *others) = json.loads(head)
    sites = [Site(*each) for each in listed]
    sites = [
        each._replace(position=Position(*each.position), parameters=tuple(each.parameters)) for each in sites
    ]
    facts = Facts([(name, axis) for name, axis in builtins], *others)
    return Footprint(key, layout, sites, facts, ir, _tainted_bytes(entry, layout, facts))


def _tainted_bytes(entry: Entry, layout: Layout, facts: Facts) -> bytes:
    """The values that the trace has no use for. Dispatches that differ only in these are analysed once."""

    def within(spans: list[tuple[int, int]] | None, offset: int) -> bool:
        return spans is None or any(start <= offset < end for start, end in spans)

    tainted = bytearray(layout.size)
    for slot, parameter in zip(layout.slots, entry.signature.parameters, strict=True):
        if slot.holds == "value" and isinstance(parameter.type, Pointer):
            target = parameter.type.target
            floats = {offset for span in float_spans(target, slot.offset) for offset in span}
            for offset in range(slot.offset, slot.offset + target.size):
                tainted[offset] = not within(
                    facts.float_inputs if offset in floats else facts.address_inputs, offset
                )
    return bytes(tainted)


def float_spans(type_: Type, start: int = 0) -> Iterator[range]:
    match type_:
        case (
            Scalar(kind="float")
            | Vector(element=Scalar(kind="float"))
            | Atomic(Scalar(kind="float"))
            | Matrix()
        ):
            yield range(start, start + type_.size)
        case FixedArray(element, length):
            for index in range(length):
                yield from float_spans(element, start + index * element.size)
        case Struct():
            for field in type_.fields:
                yield from float_spans(field.type, start + field.offset)
