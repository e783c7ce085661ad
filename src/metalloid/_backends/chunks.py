"""GPUs run frozen lists of launches, so loops become a few unrolled chunks. chunked_replay.py sends them.

A frozen launch cannot be given new arguments, so values with a Variable or a Counter in them lie in a buffer of
the chunk's own, one for each step of the counter. The host rewrites it in queue order before launching the chunk.
Conditions and loops that stop are kept by gates: see gates.py.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import TypeAlias

import numpy as np

from metalloid._util import align_up

from .base import Backend, Memory
from .commands import (
    VALUE_ALIGNMENT,
    Advance,
    Command,
    Dispatch,
    Loop,
    Operation,
    Region,
    Stop,
    Tiled,
    Value,
    Wavefront,
    When,
    bindings_of,
    unknown,
    walk,
    with_bindings,
)
from .gates import Gate

MAX_UNROLLED = 1024  # operations in a chunk, unless one pass has more
_MAX_ODD_SIZES = 4  # chunks of any length; further ones are powers of two
# At most a few such spans are ever queued, so that Ctrl-C ends a long run soon.
SPAN_SECONDS = 0.04

Flat: TypeAlias = Operation | Advance | When  # a When of one operation


class Chunk:
    """Passes of a straight line of commands, with every live value moved to the device."""

    def __init__(
        self, backend: Backend, body: Sequence[Flat], passes: int, gate: Region | None = None
    ) -> None:
        """With the gate of a loop that stops, each pass waits for its turn."""
        self._backend = backend
        self.advances: dict[Hashable, int] = defaultdict(int)
        self._image = bytearray()
        self._offsets: dict[tuple[Value, tuple[int, ...]], int] = {}
        self._variables: list[tuple[Hashable, slice]] = []
        counters: dict[tuple[Hashable, int], list[tuple[int, int]]] = defaultdict(list)
        steps: list[tuple[Operation, dict[int, int]]] = []
        self.gates: list[Gate | None] = []  # of each operation
        for turn, command in product(range(passes), body):
            if isinstance(command, Advance):
                self.advances[command.counter] += command.amount
                continue
            self.gates.append(
                Gate(command.flag, 0)
                if isinstance(command, When)
                else Gate(gate, turn, only_opens=True)
                if gate
                else None
            )
            operation = operation_of(command)
            bindings = enumerate(bindings_of(operation))
            live = {
                i: self._place(value, counters)
                for i, value in bindings
                if isinstance(value, Value) and value.patches
            }
            steps.append((operation, live))
        self._counters = [
            (key, size, np.array(fields, np.uint64)) for (key, size), fields in counters.items()
        ]
        self._written: list[bytes | int] | None = None
        self._values = (
            Region(backend.allocate(len(self._image), zeroed=False), 0, len(self._image))
            if self._image
            else None
        )
        self.operations = [self._bound(operation, live) for operation, live in steps]

    def _place(self, value: Value, counters: dict[tuple[Hashable, int], list[tuple[int, int]]]) -> int:
        identity = value, tuple(self.advances.get(patch.key, 0) for patch in value.patches)
        if identity not in self._offsets:
            start = self._offsets[identity] = len(self._image)
            self._image += value.data.ljust(align_up(len(value.data), VALUE_ALIGNMENT), b"\0")
            for patch, ahead in zip(value.patches, identity[1], strict=True):
                offset = start + patch.offset
                if patch.is_counter:
                    counters[patch.key, patch.size].append((offset, (ahead + patch.ahead) % 2**64))
                else:
                    self._variables.append((patch.key, slice(offset, offset + patch.size)))
        return self._offsets[identity]

    def _bound(self, operation: Operation, live: Mapping[int, int]) -> Operation:
        if not (live and self._values):
            return operation
        bindings = tuple(
            Region(self._values.memory, live[i], len(binding.data), binding.held)
            if i in live and isinstance(binding, Value)
            else binding
            for i, binding in enumerate(bindings_of(operation))
        )
        return with_bindings(operation, bindings)

    def forget_values(self) -> None:
        self._written = None

    def refresh(self, variables: Mapping[Hashable, bytes], counters: Mapping[Hashable, int]) -> None:
        if self._values is None:
            return
        wanted: list[bytes | int] = [*variables.values(), *(counters[key] for key, *_ in self._counters)]
        if wanted == self._written:
            return
        for key, place in self._variables:
            self._image[place] = variables[key]
        image = np.frombuffer(self._image, np.uint8)
        for key, size, fields in self._counters:
            offsets, ahead = fields.T
            values = (ahead + np.uint64(counters[key] % 2**64)).view(np.uint8).reshape(-1, 8)
            image[offsets.astype(np.intp)[:, None] + np.arange(size)] = values[:, :size]
        self._written = None
        self._backend.write(self._values, image)
        self._written = wanted


def operation_of(command: Operation | When) -> Operation:
    operation = command.body[0] if isinstance(command, When) else command
    return operation if isinstance(operation, Operation) else unknown(operation)


@dataclass
class StraightLine:
    """Commands with no loop among them."""

    body: list[Flat]
    chunks: dict[int, tuple[Chunk, Callable[[], None]]] = field(default_factory=dict)
    pass_seconds: float | None = None
    measured_with: Mapping[Hashable, bytes] = field(default_factory=dict)

    def passes_to_launch(self, wanted: int) -> int:
        if self.pass_seconds is None:
            return 1
        affordable = int(SPAN_SECONDS / self.pass_seconds)
        most = max(1, min(MAX_UNROLLED // len(self.body), 1 << affordable.bit_length() >> 1))
        return usual_size(wanted, most, self.chunks)


def usual_size(wanted: int, most: int, prepared: Collection[int]) -> int:
    """How many of `wanted` passes to take at once, so that only a few sizes are ever prepared."""
    if wanted >= most:
        return most
    odd_sizes = sum(size.bit_count() > 1 for size in prepared)
    return wanted if wanted in prepared or odd_sizes < _MAX_ODD_SIZES else 1 << wanted.bit_length() >> 1


@dataclass
class Schedule:
    parts: list[tuple[StraightLine | Schedule, int]]


def schedule_of(commands: Sequence[Command]) -> StraightLine | Schedule:
    """Unrolls short loops in place. A long one becomes a part of its own."""
    parts: list[tuple[StraightLine | Schedule, int]] = []
    body: list[Flat] = []
    for command in commands:
        if not isinstance(command, Loop | Tiled | Wavefront):
            body += unrolled([command])
            continue
        inner = schedule_of(command.body)
        if isinstance(inner, StraightLine) and len(body) + len(inner.body) * command.count <= MAX_UNROLLED:
            body += inner.body * command.count
        else:
            parts += [(StraightLine(body), 1)] if body else []
            parts.append((inner, command.count))
            body = []
    return Schedule([*parts, (StraightLine(body), 1)] if body else parts) if parts else StraightLine(body)


def unrolled(commands: Sequence[Command]) -> list[Flat]:
    flat: list[Flat] = []
    for command in commands:
        if isinstance(command, Loop | Tiled | Wavefront):
            flat += unrolled(command.body) * command.count
        elif isinstance(command, When):  # an inner gate is open only while the outer one is
            inner = unrolled(command.body)
            flat += (each if isinstance(each, When) else When(command.flag, (each,)) for each in inner)
        elif not isinstance(command, Stop):
            flat.append(command)
    return flat


def as_replayed(commands: Sequence[Command]) -> list[Dispatch]:
    """The dispatches, with live values shown as the regions that chunks will make of them."""
    nowhere = Region(Memory(0, 0), 0, 0)
    return [
        replace(
            command,
            bindings=tuple(nowhere if isinstance(b, Value) and b.patches else b for b in command.bindings),
        )
        for command, _ in walk(commands)
        if isinstance(command, Dispatch)
    ]
