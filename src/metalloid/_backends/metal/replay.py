"""Replays a graph in chunks. Each is an indirect command buffer if it can be, and otherwise is encoded at each run."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Hashable, Iterable, Mapping, MutableMapping, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter
from time import perf_counter
from typing import NamedTuple, TypeAlias

from metalloid._backends.base import Backend
from metalloid._backends.chunked_replay import ChunkedReplay, Mailbox, Timed
from metalloid._backends.commands import Command, Operation
from metalloid._backends.gates import Gate

from . import interrupts
from .driver import Gpu
from .indirect import Indirect, Unfit
from .memory import Allocator, bytes_of
from .queue import Queue
from .steps import Launch, Preparer, Step


class MetalReplay(ChunkedReplay):
    def __init__(
        self,
        backend: Backend,
        gpu: Gpu,
        queue: Queue,
        allocator: Allocator,
        preparer: Preparer,
        commands: Sequence[Command],
    ) -> None:
        self._gpu, self._queue, self._allocator, self._preparer = gpu, queue, allocator, preparer
        self._never_indirect: str | None = None
        if not backend.indirect_replay:
            self._never_indirect = "dev.indirect_replay is False"
        elif gpu.is_virtual:
            self._never_indirect = f"'{gpu.name}' is virtual, where indirect command buffers can crash"
        elif gpu.is_before_m3 and gpu.is_validated:
            self._never_indirect = (
                f"Metal's validation is on, and forbids the empty dispatch that '{gpu.name}' needs"
            )
        self._failures_seen = queue.failures
        self._obstacles: dict[str, None] = {}
        self._has_indirect = self._reads_gates = False
        super().__init__(backend, commands)

    def freeze(self, operations: Sequence[Operation], gates: Sequence[Gate | None]) -> Callable[[], None]:
        prepared: dict[int, list[Step]] = {}
        for operation in operations:
            if id(operation) not in prepared:  # unrolling repeats the same objects
                prepared[id(operation)] = list(self._preparer.steps(operation))
        parts: list[Part] = []
        for gate, run in groupby(zip(operations, gates, strict=True), itemgetter(1)):
            parts += self._parts([step for operation, _ in run for step in prepared[id(operation)]], gate)
        return partial(_encode, self._queue, parts) if parts else lambda: None

    def _parts(self, steps: Sequence[Step], gate: Gate | None) -> Iterable[Part]:
        if not steps:
            return ()
        try:
            if self._never_indirect:
                raise Unfit(self._never_indirect)
            indirect = Indirect(self._gpu, self._allocator, steps)
            self._has_indirect = True
            return indirect.behind(gate, self._preparer) if gate else [indirect]
        except Unfit as obstacle:
            self._obstacles[str(obstacle)] = None
        launches = [each for each in steps if isinstance(each, Launch) and each.has_whole_groups]
        if gate and len(launches) == len(steps):
            return [step for launch in launches for step in self._preparer.counted(launch, gate)]
        ready = list(self._preparer.with_counts(steps))
        self._reads_gates |= bool(gate)
        return [_IfOpen(gate, ready)] if gate else ready

    def mailbox(self) -> Mailbox:
        region = self._allocator.region(4)
        return Mailbox(region, ctypes.c_uint32.from_address(region.address))

    def timed(self, launch: Callable[[], None]) -> Timed:
        return _Span(self._queue, launch)

    def run(
        self, repeat: int, variables: Mapping[Hashable, bytes], counters: MutableMapping[Hashable, int]
    ) -> None:
        self._queue.check_process()
        if self._failures_seen != (failures := self._queue.failures):
            self.forget_values()  # their writes may have been in a command buffer that failed
            self._failures_seen = failures
        with interrupts.held_back():
            try:
                super().run(repeat, variables, counters)
            finally:
                with self._queue.submitting():
                    self._queue.commit()

    def notes(self) -> list[str]:
        if not self._obstacles:
            return ["Replayed from indirect command buffers."]
        part = "Partly re-encoded" if self._has_indirect else "Re-encoded"
        notes = [f"{part} at each run, since {obstacle}." for obstacle in self._obstacles]
        waits = "The host waits to read a flag, since Metal cannot skip a draw, a blit or a grid with edge groups."
        return notes + [waits] * self._reads_gates


class _IfOpen(NamedTuple):
    gate: Gate
    steps: Sequence[Step]

    def encode(self, queue: Queue) -> None:
        queue.drain()
        if int(bytes_of(self.gate.word).view("i4")[0]) > self.gate.turn:
            _encode(queue, self.steps)


Part: TypeAlias = Step | Indirect | _IfOpen


def _encode(queue: Queue, parts: Sequence[Part]) -> None:
    with queue.submitting():
        for part in parts:
            part.encode(queue)
            queue.commit_if_long()


class _Span:
    """Ends a command buffer too, so that none holds more than a span's worth of passes."""

    def __init__(self, queue: Queue, launch: Callable[[], None]) -> None:
        self._queue, self._began = queue, perf_counter()
        with queue.watching() as self._batches:
            launch()

    def wait(self) -> float:
        interrupts.let_through()
        if self._batches:
            self._queue.finish(self._batches[-1], between_polls=interrupts.let_through)
        self._queue.raise_failure()
        times = [batch.times for batch in self._batches if batch.times]
        if len(times) < len(self._batches):  # too long an estimate only makes command buffers shorter
            return perf_counter() - self._began
        return sum(end - start for start, end in times)
