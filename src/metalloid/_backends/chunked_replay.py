"""Replay for GPUs: sends chunks fast enough to keep the device busy, and few enough that Ctrl-C is obeyed.

A loop that stops reports its progress in a mailbox, which the host reads without waiting for the device.
"""

from __future__ import annotations

import ctypes
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Hashable, Mapping, MutableMapping, Sequence
from contextlib import suppress
from functools import partial
from time import perf_counter
from typing import NamedTuple, Protocol

from metalloid._errors import Error

from .base import Backend, Replay
from .chunks import SPAN_SECONDS, Chunk, Schedule, StraightLine, schedule_of, unrolled
from .commands import (
    Command,
    Operation,
    Region,
    Stop,
)
from .gates import Gate, reporting, starting

_SPANS_IN_FLIGHT = 4
# Operations in a chunk of a loop that stops, to keep the device busy while the host sends the next.
_MIN_STOPPING = 32


class Timed(Protocol):
    def wait(self) -> float:
        """Waits for the work, and gives the seconds that it took the device."""


class Mailbox(NamedTuple):
    """A word that a kernel writes and the host reads."""

    region: Region
    word: ctypes.c_uint32


class ChunkedReplay(Replay):
    def __init__(self, backend: Backend, commands: Sequence[Command]) -> None:
        self._backend, self.commands = backend, commands
        self._stop = commands[0] if commands and isinstance(commands[0], Stop) else None
        self._root = StraightLine(unrolled(commands)) if self._stop else schedule_of(commands)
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

        word.value, self._is_settled = 0, False
        if variables != line.measured_with:
            line.pass_seconds = None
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
        if variables != part.measured_with and repeat * (part.pass_seconds or 0) > SPAN_SECONDS / 4:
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
            self._seconds_since_span += passes * (part.pass_seconds or SPAN_SECONDS)
            if self._seconds_since_span < SPAN_SECONDS:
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
