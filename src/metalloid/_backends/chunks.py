"""Replay for GPUs, which run frozen lists of launches: loops become a few launches of unrolled chunks.

A frozen launch cannot be given new arguments, so values with a Variable or a Counter in them lie in a buffer of
the chunk's own, one for each step of the counter. The host rewrites it in queue order before launching the chunk.
Conditions and loops that stop are kept by gates: see gates.py.
"""

from __future__ import annotations

import ctypes
from abc import abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Mapping, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from time import perf_counter
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from metalloid._errors import Error
from metalloid._util import align_up

from .base import Backend, Memory, Replay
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
from .gates import Gate, reporting, starting

_MAX_UNROLLED = 1024  # operations in a chunk, unless one pass has more
_MAX_ODD_SIZES = 4  # chunks of any length; further ones are powers of two
# At most a few such spans are ever queued, so that Ctrl-C ends a long run soon.
_SPAN_SECONDS = 0.04
_SPANS_IN_FLIGHT = 4
_MIN_STOPPING = (
    32  # operations in a chunk of a loop that stops, to keep the device busy while the host sends the next
)

Flat: TypeAlias = Operation | Advance | When  # a When of one operation


class Timed(Protocol):
    def wait(self) -> float:
        """Waits for the work, and gives the seconds that it took the device."""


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
        affordable = int(_SPAN_SECONDS / self.pass_seconds)
        most = max(1, min(_MAX_UNROLLED // len(self.body), 1 << affordable.bit_length() >> 1))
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


def _schedule(commands: Sequence[Command]) -> StraightLine | Schedule:
    """Unrolls short loops in place. A long one becomes a part of its own."""
    parts: list[tuple[StraightLine | Schedule, int]] = []
    body: list[Flat] = []
    for command in commands:
        if not isinstance(command, Loop | Tiled | Wavefront):
            body += _unrolled([command])
            continue
        inner = _schedule(command.body)
        if isinstance(inner, StraightLine) and len(body) + len(inner.body) * command.count <= _MAX_UNROLLED:
            body += inner.body * command.count
        else:
            parts += [(StraightLine(body), 1)] if body else []
            parts.append((inner, command.count))
            body = []
    return Schedule([*parts, (StraightLine(body), 1)] if body else parts) if parts else StraightLine(body)


def _unrolled(commands: Sequence[Command]) -> list[Flat]:
    flat: list[Flat] = []
    for command in commands:
        if isinstance(command, Loop | Tiled | Wavefront):
            flat += _unrolled(command.body) * command.count
        elif isinstance(command, When):  # an inner gate is open only while the outer one is
            inner = _unrolled(command.body)
            flat += (each if isinstance(each, When) else When(command.flag, (each,)) for each in inner)
        elif not isinstance(command, Stop):
            flat.append(command)
    return flat


class Mailbox(NamedTuple):
    """A word that a kernel writes and the host reads."""

    region: Region
    word: ctypes.c_uint32


class ChunkedReplay(Replay):
    def __init__(self, backend: Backend, commands: Sequence[Command]) -> None:
        self._backend, self.commands = backend, commands
        self._stop = commands[0] if commands and isinstance(commands[0], Stop) else None
        self._root = StraightLine(_unrolled(commands)) if self._stop else _schedule(commands)
        self._spans: deque[tuple[Timed, StraightLine, int]] = deque()
        self._seconds_since_span = 0.0
        self._chunks: list[Chunk] = []
        if self._stop:
            self._mailbox, self._start = self.mailbox(), self.freeze([starting(self._stop)], [None])
            self._lately_made, self._is_settled = deque[int](maxlen=2), True
        self._prepare(self._root)

    @abstractmethod
    def freeze(self, operations: Sequence[Operation], gates: Sequence[Gate | None]) -> Callable[[], None]:
        """Gives a function that submits the operations. It must keep whatever they use alive, except memory."""

    @abstractmethod
    def timed(self, launch: Callable[[], None]) -> Timed:
        """Calls `launch` between two readings of the device's clock."""

    @abstractmethod
    def mailbox(self) -> Mailbox: ...

    def watched(self, launch: Callable[[], None], has_reported: Callable[[], bool]) -> Callable[[], object]:
        """Calls `launch`, and gives what waits until its last kernel has written the mailbox."""
        return self.timed(launch).wait

    def forget_values(self) -> None:
        """Has the next run write every live value again, changed or not."""
        for chunk in self._chunks:
            chunk.forget_values()

    def _prepare(self, part: StraightLine | Schedule) -> None:
        if isinstance(part, Schedule):
            for inner, _ in part.parts:
                self._prepare(inner)
        elif part.body:
            self._chunk(part, 1)

    def _chunk(self, line: StraightLine, passes: int) -> tuple[Chunk, Callable[[], None]]:
        if passes not in line.chunks:
            gate = self._stop.gate if self._stop else None
            chunk = Chunk(self._backend, line.body, passes, gate)
            report = [reporting(gate, self._mailbox.region, passes)] if gate else []
            line.chunks[passes] = (
                chunk,
                self.freeze(chunk.operations + report, chunk.gates + [None] * len(report)),
            )
            self._chunks.append(chunk)
        return line.chunks[passes]

    def run(
        self, repeat: int, variables: Mapping[Hashable, bytes], counters: MutableMapping[Hashable, int]
    ) -> None:
        if self._stop and isinstance(self._root, StraightLine):
            self._run_until_stopped(self._root, repeat, variables, counters)
        else:
            self._run(self._root, repeat, variables, counters)

    def _run_until_stopped(
        self,
        line: StraightLine,
        repeat: int,
        variables: Mapping[Hashable, bytes],
        counters: MutableMapping[Hashable, int],
    ) -> None:
        """Keeps one chunk ahead of the device's reports, so that the device never waits for the host."""
        if not self._is_settled:  # a second Ctrl-C came before the last report
            self._backend.wait()
        word, before, sent = self._mailbox.word, dict(counters), 0
        waits: deque[tuple[Callable[[], object], int]] = deque()

        def unreported() -> int:
            return (sent - (word.value >> 1)) % 2**31

        def has_reported(end: int) -> bool:
            return bool(word.value & 1) or unreported() <= sent - end

        word.value, self._is_settled, line.pass_seconds = (
            0,
            False,
            line.pass_seconds if variables == line.measured_with else None,
        )
        self._start()
        line.measured_with, since = variables, perf_counter()
        try:
            while sent < repeat and not word.value & 1:
                passes = line.passes_to_launch(min(repeat - sent, self._passes_ahead(line, sent)))
                chunk, launch = self._chunk(line, passes)
                chunk.refresh(variables, counters)
                counters.update({key: counters[key] + amount for key, amount in chunk.advances.items()})
                sent += passes
                waits.append((self.watched(launch, partial(has_reported, sent)), passes))
                if len(waits) > 1:
                    wait, passes = waits.popleft()
                    wait()
                    if self._backend.has_failure():  # after which the flag may never be set
                        self._backend.wait()
                    if not word.value & 1:
                        line.pass_seconds, since = (perf_counter() - since) / passes, perf_counter()
            while waits and not word.value & 1:
                waits.popleft()[0]()
        except BaseException:
            with suppress(Error):  # a fault lasts, or is the one that is being raised
                self._backend.wait()
            raise
        finally:
            self._lately_made.append(made := sent - unreported())
            steps = line.chunks[1][0].advances
            counters.update({key: before[key] + made * amount for key, amount in steps.items()})
        self._is_settled = True

    def _passes_ahead(self, line: StraightLine, sent: int) -> int:
        """Passes beyond the stop are wasted, so chunks are shortest where the last runs stopped."""
        expected = min(self._lately_made, default=0)
        least = max(_MIN_STOPPING // len(line.chunks[1][0].operations), 1)
        wanted = max(least, (expected - sent) * 3 // 4, (sent - expected) // 8)
        return 1 << wanted.bit_length() >> 1

    def _run(
        self,
        part: StraightLine | Schedule,
        repeat: int,
        variables: Mapping[Hashable, bytes],
        counters: MutableMapping[Hashable, int],
    ) -> None:
        if isinstance(part, Schedule):
            for _ in range(repeat):
                for inner, times in part.parts:
                    self._run(inner, times, variables, counters)
            return
        if variables != part.measured_with and repeat * (part.pass_seconds or 0) > _SPAN_SECONDS / 4:
            # A Variable may have made the passes far longer. In a run of this length, a new look costs little.
            part.pass_seconds, part.measured_with = None, variables
            self._spans.clear()
        while repeat and part.body:
            while self._spans and (
                len(self._spans) > _SPANS_IN_FLIGHT or (part.pass_seconds is None and repeat > 1)
            ):
                span, measured, measured_passes = self._spans[0]
                measured.pass_seconds = max(span.wait() / measured_passes, 1e-9)
                self._spans.popleft()
            passes = 1 if repeat == 1 else part.passes_to_launch(repeat)
            chunk, launch = self._chunk(part, passes)
            chunk.refresh(variables, counters)
            if chunk.advances:
                launch = _advancing(launch, chunk.advances, counters)
            self._seconds_since_span += passes * (part.pass_seconds or _SPAN_SECONDS)
            if self._seconds_since_span < _SPAN_SECONDS:
                launch()
            else:
                self._seconds_since_span = 0.0
                self._spans.append((self.timed(launch), part, passes))
            repeat -= passes


def _advancing(
    launch: Callable[[], None], advances: Mapping[Hashable, int], counters: MutableMapping[Hashable, int]
) -> Callable[[], None]:
    advanced = {key: counters[key] + amount for key, amount in advances.items()}

    def launch_and_advance() -> None:
        try:
            launch()
        finally:  # Ctrl-C surfaces as the driver's call returns, when the work is already queued
            counters.update(advanced)

    return launch_and_advance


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
