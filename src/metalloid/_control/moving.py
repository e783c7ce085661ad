"""Lowers what is recorded of `a[counter]` and of `fill(Variable)` to kernels that take those as arguments.

A frozen launch cannot be given another address. So a call works on a copy of the view, made before it and put back
after it, which merges like any other dispatch.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from itertools import combinations, compress
from math import gcd
from pathlib import Path

import numpy as np

from metalloid._arguments.indexing import is_written
from metalloid._arguments.staging import upload
from metalloid._backends.base import Backend
from metalloid._backends.commands import (
    Copy,
    Dispatch,
    Draw,
    Fill,
    Grid,
    Operation,
    Patch,
    Region,
    Value,
    bindings_of,
    resources_of,
    with_bindings,
)
from metalloid._errors import ArgumentError
from metalloid._msl.compiler import Compilation, Entry
from metalloid._msl.ir.debuginfo import Position
from metalloid._msl.source import Options, Source

MOST_MOVES, LARGEST_PATTERN = 2, 256  # as in moving.metal
_PLACE, _COUNTS_AT = struct.Struct("<2Q2I"), 16
_GROUP, _MAX_THREADS = 256, 2**32 - 1
# From here on a thread takes 16 bytes. Below it 4, so as to merge with a kernel on floats.
_WIDE_BYTES = 1 << 16


def moving_regions(operation: Operation) -> list[Region]:
    regions: list[object] = list(bindings_of(operation))
    if isinstance(operation, Fill | Copy):
        regions = [operation.target, operation.source if isinstance(operation, Copy) else None]
    return [each for each in regions if isinstance(each, Region) and each.moves]


def may_alias(operation: Operation) -> bool:
    """Whether a view may meet another argument while one of them is written. A copy of it would then not do."""
    reached = [
        (each, each is not binding or writes)
        for binding, writes in zip(bindings_of(operation), _writes(operation), strict=True)
        for each in resources_of(binding)
        if isinstance(each, Region)
    ]
    return any(
        (one.moves or other.moves) and one != other and (writes or also_writes) and one.may_overlap(other)
        for (one, writes), (other, also_writes) in combinations(reached, 2)
    )


def _writes(operation: Operation) -> list[bool]:
    """For each binding, whether it may be written."""
    if isinstance(operation, Draw):
        stages = operation.pipeline.vertex, operation.pipeline.fragment
        return [
            getattr(each.type, "writable", False) for stage in stages for each in stage.signature.parameters
        ]
    if not isinstance(operation, Dispatch):
        return []
    return [
        getattr(each.type, "writable", False) and is_written(operation.entry, each.position)
        for each in operation.entry.signature.parameters
    ]


class Mover:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._spare: Callable[[Region], Region] = cache(lambda like: backend.spare(like.nbytes))

    def lowered(self, operation: Operation) -> Iterator[Operation]:
        if isinstance(operation, Fill | Copy):
            yield from self._transfer(operation)
            return
        views = dict.fromkeys(moving_regions(operation))
        for view in views:
            yield from self._transfer(Copy(self._spare(view), view))
        bindings = bindings_of(operation)
        yield with_bindings(operation, (self._spare(each) if each in views else each for each in bindings))
        written = list(compress(bindings, _writes(operation)))
        for view in views:
            if view in written:
                yield from self._transfer(Copy(view, self._spare(view)))

    def _transfer(self, transfer: Fill | Copy) -> Iterator[Operation]:
        target = transfer.target
        if not target.nbytes:
            return
        if isinstance(transfer, Copy) and not (target.memory.is_linear and transfer.source.memory.is_linear):
            spare = self._spare(target)
            for half in (replace(transfer, target=spare), replace(transfer, source=spare)):
                yield from self._transfer(half) if moving_regions(half) else [half]
            return
        if isinstance(transfer, Copy):
            kernel = _kernel(target, transfer.source, transfer.origin)
        elif len(transfer.pattern) <= LARGEST_PATTERN:
            kernel = _kernel(target, Value(transfer.pattern), transfer.origin)
        else:
            kernel = _kernel(
                target, upload(self._backend, np.frombuffer(transfer.pattern, np.uint8)), transfer.origin
            )
        yield replace(kernel, forbids=transfer.forbids)


def live_fill(backend: Backend, target: Region, pattern: Value, origin: Position) -> Iterator[Operation]:
    """With a pattern that has a patch in it."""
    if target.memory.is_linear:
        yield _kernel(target, pattern, origin)
    else:
        spare = backend.spare(target.nbytes)
        yield from (_kernel(spare, pattern, origin), Copy(target, spare, origin))


def _kernel(target: Region, source: Region | Value, origin: Position | None) -> Dispatch:
    regions = [target, source] if isinstance(source, Region) else [target]
    period = source.nbytes if isinstance(source, Region) else len(source.data)
    steps = (move.step for region in regions for move in region.moves)
    divisor = gcd(period, *(region.address for region in regions), *steps)
    unit = 16 if divisor % 16 == 0 and target.nbytes >= _WIDE_BYTES else gcd(divisor, 4)
    if (threads := target.nbytes // unit) > _MAX_THREADS:
        raise ArgumentError(
            f"A recorded fill or copy with a Variable or a Counter covers {target.nbytes:,} bytes, which is more than "
            "one dispatch can.\nDo it in parts."
        )
    given = (
        source.extent
        if isinstance(source, Region)
        else replace(source, data=source.data.ljust(LARGEST_PATTERN))
    )
    places = (_place(region, unit) for region in regions)
    bindings = target.extent, given, *places, Value((period // unit).to_bytes(4, "little"))
    entry = _entry("copy" if isinstance(source, Region) else "fill", unit)
    return Dispatch(entry, Grid((threads, 1, 1), (min(threads, _GROUP), 1, 1)), bindings, origin=origin)


def _place(region: Region, unit: int) -> Value:
    steps = [*(move.step // unit for move in region.moves), 0, 0][:MOST_MOVES]
    patches = (
        Patch(_COUNTS_AT + 4 * at, 4, move.counter, is_counter=True) for at, move in enumerate(region.moves)
    )
    return Value(_PLACE.pack(*steps, 0, 0), tuple(patches))


@cache
def _kernels() -> Compilation:
    return Compilation([Source("<moving>", Path(__file__).with_suffix(".metal").read_text())], Options())


@cache
def _entry(name: str, unit: int) -> Entry:
    entry = _kernels().entry(f"{name}{unit}").specialised(())
    entry.signature = replace(entry.signature, name=name)
    return entry
