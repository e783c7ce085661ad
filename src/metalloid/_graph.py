"""Recorded work, ready to be replayed."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING
from weakref import WeakSet

import numpy as np

from ._arguments.wording import Mismatch, counted, describe
from ._compat.joining import joined
from ._errors import ArgumentError
from ._listing import count_dispatches, count_launches, listing
from ._observers import OBSERVERS, compiling
from ._recording import OPEN, Bound, Recording, recording_on
from ._tuning import Tuning
from ._util import after_fork

if TYPE_CHECKING:
    from ._backends.base import Replay
    from ._device import Device

_GRAPHS: WeakSet[Graph] = WeakSet()
_MAX_EAGER_DEPTH = 8
_MAX_REPEATS = 2**63 - 1


class Graph:
    """Work recorded by `with dev.record() as graph`. It keeps alive the arrays that it uses."""

    __module__ = "metalloid"

    def __init__(self, recording: Recording, optimize: bool, merge: bool = True) -> None:
        self._recording, self._optimize, self._merge = recording, optimize, merge
        self._replay: Replay | None = None
        self._why_unusable = "its recording is still open. Use it after the `with` block."
        self._last_run: tuple[int, dict[Hashable, int]] | None = (
            None  # its repeat, and where the Counters began
        )
        self._lock = Lock()
        _GRAPHS.add(self)

    @property
    def dispatches(self) -> int:
        """The dispatches in one pass as they were recorded, counting every turn of a recorded loop."""
        return count_dispatches(self._recording.commands)

    @property
    def launches(self) -> int:
        """The kernel launches in one pass."""
        return count_launches(self._ready("graph.launches").commands)

    def run(self, repeat: int = 1) -> None:
        """Submits `repeat` passes, and does not wait for them. Inside a recording, records them as a loop."""
        if self._why_unusable:
            self._ready("graph.run()")
        if type(repeat) is not int or not 0 < repeat <= _MAX_REPEATS:
            repeat = _checked_repeat(repeat)
            if repeat == 0:
                return
        recording = self._recording
        if not recording.commands:
            return
        if OPEN and (outer := recording_on(recording.device)):
            outer.loop(recording, repeat)
            return

        replay = self._replay or self._ready("graph.run()")
        if OBSERVERS:
            replay = recording.device._backend.queue.replaying(replay, self.explain)
        variables = self._packed_variables() if recording.variables else {}
        with self._lock:
            if not recording.counters:
                self._last_run = repeat, {}
                replay.run(repeat, variables, {})
                return
            counters = self._checked_counters(repeat)
            self._last_run = _, before = repeat, dict(counters)
            try:
                replay.run(repeat, variables, counters)
            finally:
                for counter in recording.counters:  # which another thread may have advanced meanwhile
                    counter._value += counters[counter] - before[counter]

    def tune(self, seconds: float = 10, *, repeat: int | None = None) -> Tuning:
        """Times other plans for about so long, and keeps the fastest, for later processes too.

        Arrays, textures and Counters are left as they were. `repeat` is how the graph will be run: by default, as
        it last was.
        """
        if isinstance(seconds, bool) or not isinstance(seconds, int | float | np.number) or not seconds > 0:
            raise ArgumentError(f"graph.tune(): seconds is {describe(seconds)}. Pass a number above 0.")
        repeat = None if repeat is None else max(_checked_repeat(repeat, "graph.tune()"), 1)
        self._ready("graph.tune()")
        recording, backend = self._recording, self._recording.device._backend
        if recording_on(recording.device):
            raise ArgumentError("graph.tune(): it cannot be recorded. Call it outside the `with` block.")
        if not (self._optimize and self._merge and backend.merging and recording.commands):
            why = (
                f"it was recorded with {'merge' if self._optimize else 'optimize'}=False"
                if backend.merging
                else "this device runs what was recorded"
            )
            return Tuning([], why if recording.commands else "it is empty")
        from ._optimize.tuning import safe_repeat, tune

        commands = joined(tuple(recording.commands), recording.device, backend.merging)
        variables = self._packed_variables()
        # A log may be full by now, so each trial starts where the last run did.
        last_repeat, counters = self._last_run or (safe_repeat(commands), {})
        counters = counters if counters and not repeat else self._checked_counters(repeat or 1)
        with self._lock:
            self._replay, trials = tune(
                commands,
                backend,
                lambda replay, times: replay.run(times, variables, dict(counters)),
                repeat or last_repeat,
                seconds,
            )
        return Tuning(trials)

    def explain(self) -> str:
        """What one pass does, and how the device replays it."""
        replay = self._ready("graph.explain()")
        heading = (
            f"{counted(self.dispatches, 'dispatch')} in {counted(self.launches, 'launch')} "
            f"on {self._recording.device.name}"
        )
        return "\n".join([heading, *listing(replay.commands, "  "), *replay.notes()])

    def export(self, folder: str | PathLike[str], name: str, **named: object) -> list[Path]:
        """Writes `name.metal`, `name.h` and `name.m` for an app, which supplies what the keywords name."""
        from ._export import export

        if self._why_unusable:
            self._ready("graph.export()")
        return export(self._recording, folder, name, named, optimize=self._optimize)

    def __repr__(self) -> str:
        return f"<Graph of {counted(self.dispatches, 'dispatch')} on {self._recording.device.name}>"

    def _build(self) -> Replay:
        recorded, backend = tuple(self._recording.commands), self._recording.device._backend
        if not self._optimize:
            return backend.replay(recorded, optimize=False)
        from ._optimize.choices import Choices
        from ._optimize.replay import PlannedReplay

        recorded = joined(recorded, self._recording.device, backend.merging)
        return PlannedReplay(recorded, backend, None if self._merge else Choices(merge=False))

    def _ready(self, caller: str) -> Replay:
        if self._why_unusable:
            raise ArgumentError(f"{caller}: {self._why_unusable}")
        if self._replay is None:
            with compiling(f"a graph of {counted(self.dispatches, 'dispatch')}"), self._lock:
                self._replay = self._replay or self._build()
        return self._replay

    def _packed_variables(self) -> dict[Hashable, bytes]:
        packed: dict[Hashable, bytes] = {}
        for key, use in self._recording.variables.items():
            variable, packer = key
            try:
                packed[key] = packer.pack_variable(variable)
            except Mismatch as mismatch:
                raise use.site.refusal(mismatch, use.path) from None
        return packed

    def _checked_counters(self, repeat: int) -> dict[Hashable, int]:
        counters: dict[Hashable, int] = {}
        for counter, counting in self._recording.counters.items():
            first = counters[counter] = counter._value
            for start in (first, first + (repeat - 1) * counting.steps):
                if start < counting.lowest.start:
                    raise _overflow(counting.lowest, start, repeat)
                if start > counting.highest.start:
                    raise _overflow(counting.highest, start, repeat)
        return counters


@contextmanager
def record(device: Device, optimize: bool, merge: bool) -> Iterator[Graph]:
    recording = Recording(device)
    graph = Graph(recording, optimize, merge)
    try:
        recording.open()
        yield graph
        if recording.close():
            graph._why_unusable = ""
            # A graph that is likely to be only a part of another is built if it is ever run by itself.
            if not recording_on(device) and recording.depth < _MAX_EAGER_DEPTH:
                graph._ready("dev.record()")
        else:
            graph._why_unusable = "the process forked while it was being recorded. Record it again."
    except BaseException as error:
        recording.close()
        recording.commands.clear()
        graph._why_unusable = f"its recording ended with {type(error).__name__}. Record it again."
        raise


def _checked_repeat(repeat: object, caller: str = "graph.run()") -> int:
    if isinstance(repeat, bool) or not isinstance(repeat, int | np.integer):
        raise ArgumentError(f"{caller}: repeat is {describe(repeat)}. Pass an int.")
    if not 0 <= int(repeat) <= _MAX_REPEATS:
        raise ArgumentError(f"{caller}: repeat is {describe(repeat)}. Pass a count from 0 to 2**63 - 1.")
    return int(repeat)


def _overflow(bound: Bound, start: int, repeat: int) -> ArgumentError:
    problem = f"would reach {start + bound.limit - bound.start} in graph.run(repeat={repeat})"
    if bound.use is None:
        return ArgumentError(f"A Counter {problem}, which is beyond 64 bits. Set its .value back.")
    fix = f"That is out of range: the type stops at {bound.limit}. Set .value back, or declare a wider type."
    return bound.use.site.refusal(Mismatch(f"is a Counter that {problem}", fix), bound.use.path)


def _renew_locks() -> None:
    """The thread that held a lock does not exist in the child of a fork."""
    for graph in _GRAPHS:
        graph._lock = Lock()


after_fork(_renew_locks)
