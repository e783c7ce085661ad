"""A kernel's trace as machine code for this processor, whichever device will run the kernel."""

import ctypes
import json
import re
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path

from metalloid._backends.block import Layout
from metalloid._msl.compiler import Entry
from metalloid._msl.ir.debuginfo import Position
from metalloid._msl.toolchain import cache
from metalloid._msl.toolchain.jit import LoadedCode, this_processor
from metalloid._msl.types import Atomic, FixedArray, Matrix, Pointer, Scalar, Struct, Type, Vector
from metalloid._optimize.obstacles import Obstacle, survived

_GLUE = Path(__file__).with_name("trace.cpp")
_EXPORTS = ("__mt_walk", "__mt_rule_out_tiles")


class Tracer:
    def __init__(self, entry: Entry, layout: Layout, facts: bytes, code: bytes) -> None:
        sites, relevant = json.loads(facts)
        self.layout, self.sites = layout, [Position(*site) for site in sites]
        self.tainted_spans = list(_tainted_spans(entry, layout, relevant))
        self._code = LoadedCode(code, _EXPORTS)
        pointer, count = ctypes.c_void_p, ctypes.c_uint32
        self.walk = self._code.function("__mt_walk", None, ctypes.c_char_p, pointer, count, count)
        self.rule_out_tiles = self._code.function(
            "__mt_rule_out_tiles", None, pointer, count, pointer, pointer
        )


def _tainted_spans(entry: Entry, layout: Layout, relevant: list[list[int]] | None) -> Iterator[slice]:
    """The values that the trace has no use for, and floats, which may round differently on the device."""
    tainted = bytearray(layout.size)
    for slot, parameter in zip(layout.slots, entry.signature.parameters, strict=True):
        if slot.holds == "value" and isinstance(parameter.type, Pointer):
            target = parameter.type.target
            floats = {offset for span in float_spans(target, slot.offset) for offset in span}
            for offset in range(slot.offset, slot.offset + target.size):
                is_used = relevant is None or any(start <= offset < end for start, end in relevant)
                tainted[offset] = offset in floats or not is_used
    return (slice(*run.span()) for run in re.finditer(b"\1+", tainted))


_built: weakref.WeakKeyDictionary[Entry, dict[tuple[bool, ...], Tracer | Obstacle]] = (
    weakref.WeakKeyDictionary()
)


def tracer_of(entry: Entry, inline: tuple[bool, ...]) -> Tracer | Obstacle:
    variants = _built.setdefault(entry, {})
    if inline not in variants:
        try:
            variants[inline] = _load(entry, inline)
        except Exception as error:  # a fault of ours must cost no more than this kernel's merging
            variants[inline] = Obstacle(f"could not be analysed ({survived(error)})", Position("", 0))
    return variants[inline]


def _load(entry: Entry, inline: tuple[bool, ...]) -> Tracer | Obstacle:
    layout = Layout(entry, inline)
    key = [entry.key, repr(inline), repr(this_processor())]
    facts, _, code = cache.cached("trace", key, lambda: build_trace(entry, layout)).partition(b"\n")
    if code:
        return Tracer(entry, layout, facts, code)
    reason, site = json.loads(facts)
    return Obstacle(reason, Position(*site))


def build_trace(
    entry: Entry,
    layout: Layout,
    glue: Path = _GLUE,
    exports: Sequence[str] = _EXPORTS,
    *,
    exact: bool = False,
) -> bytes:
    """A line of JSON, then the code if there is any."""
    from metalloid._msl.toolchain.glue import load_glue

    from .footprint import Untraceable
    from .pipeline import trace_of

    try:
        build = trace_of(entry, layout, exact=exact)
    except Untraceable as obstacle:
        return json.dumps(obstacle.args).encode()
    code = this_processor().object_code(str(build.module), load_glue(glue), exports=exports)
    return json.dumps([build.sites, build.address_inputs]).encode() + b"\n" + code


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
