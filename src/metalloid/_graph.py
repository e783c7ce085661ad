"""Recorded work, ready to be replayed."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import numpy as np

from ._arguments.wording import Mismatch, counted, describe
from ._backends.base import AbandonedError, Replay
from ._backends.commands import Command, Forbidden, Region
from ._compat.joining import joined
from ._control.program import Program, is_set
from ._control.recorded import count_dispatches
from ._errors import ArgumentError
from ._observers import OBSERVERS, compiling
from ._recording import OPEN, Recording, recording_on
from ._steering import MAX_PASSES, checked_passes, until_region
from ._tuning import Tuning
from ._util import BoundedDict, after_fork

if TYPE_CHECKING:
    from ._array import Array
    from ._device import Device
    from ._optimize.choices import Choices

_GRAPHS: WeakSet[Graph] = WeakSet()
_MAX_EAGER_DEPTH = 8
_MAX_FLAGS = 8  # that a graph keeps a program for


class Graph:
    """Work recorded by `with dev.record() as graph`. It keeps alive the arrays that it uses."""

    __module__ = "metalloid"

    def __init__(self, recording: Recording, forbidden: Forbidden) -> None:
        self._recording, self._forbidden = recording, forbidden
        self._program: Program | None = None
        self._replay: Replay | None = None  # if it can run without the program
        self._programs_until = BoundedDict[Hashable, Program](_MAX_FLAGS)
        self._choices: Choices | None = None
        self._why_unusable = "its recording is still open. Use it after the `with` block."
        # Its repeat, its flag, and where its Counters began.
        self._last_run: tuple[int, Region | None, dict[Hashable, int]] | None = None
        self._lock = Lock()
        _GRAPHS.add(self)

    @property
    def dispatches(self) -> int:
        """The dispatches in one pass as they were recorded, counting every turn that a recorded loop may make."""
        return count_dispatches(self._recording.commands)

    @property
    def launches(self) -> int:
        """The kernel launches in one pass, if no flag stops or skips any."""
        return self._ready("graph.launches").count_launches()

    def run(self, repeat: int = 1, *, until: Array | None = None) -> None:
        """Submits `repeat` passes, and does not wait for them. Inside a recording, records them as a loop.

        With `until`, one integer or bool on the device, it stops before any pass for which that is not 0.
        """
        if self._why_unusable:
            self._ready("graph.run()")
        recording = self._recording
        flag = None if until is None else until_region(recording.device, until, "graph.run()")
        if type(repeat) is not int or not 0 < repeat <= MAX_PASSES:
            repeat = checked_passes(repeat, "graph.run(): repeat")
            if repeat == 0:
                return
        if not recording.commands:
            return
        if OPEN and (outer := recording_on(recording.device)):
            outer.include(recording, repeat, flag, forbidden=self._forbidden)
            return

        variables = self._packed_variables() if recording.variables else {}
        try:
            if self._replay and not (flag or OBSERVERS):
                with self._lock:
                    self._last_run = repeat, None, {}
                    self._replay.run(repeat, variables, {})
            else:
                self._run_program(repeat, flag, variables)
        except AbandonedError:  # by the checker, whose findings say why
            pass

    def _run_program(self, repeat: int, flag: Region | None, variables: dict[Hashable, bytes]) -> None:
        program = self._program_until(flag) if flag else self._program or self._ready("graph.run()")
        if OBSERVERS:
            self._recording.device._backend.queue.note_graph(program, self.explain)
        with self._lock:
            counters: dict[Any, int] = _present_values(program)
            before = dict(counters)
            self._last_run = repeat, flag, before
            try:
                program.run(repeat, variables, counters)
            finally:
                for counter, value in counters.items():  # which another thread may have advanced meanwhile
                    counter._value += value - before[counter]

    def tune(self, seconds: float = 10, *, repeat: int | None = None) -> Tuning:
        """Times other plans for about so long, and keeps the fastest, for later processes too.

        Arrays, textures and Counters are left as they were. `repeat` is how the graph will be run: by default, as
        it last was.
        """
        if isinstance(seconds, bool) or not isinstance(seconds, int | float | np.number) or not seconds > 0:
            raise ArgumentError(f"graph.tune(): seconds is {describe(seconds)}. Pass a number above 0.")
        repeat = None if repeat is None else max(checked_passes(repeat, "graph.tune(): repeat"), 1)
        program, backend = self._ready("graph.tune()"), self._recording.device._backend
        if recording_on(self._recording.device):
            raise ArgumentError("graph.tune(): it cannot be recorded. Call it outside the `with` block.")
        if not program.commands:
            return Tuning([], "it is empty")
        if not backend.merging:
            return Tuning([], "this device runs what was recorded")
        if self._forbidden:
            return Tuning([], f"it was recorded with {self._forbidden}=False")
        from ._optimize.tuning import safe_repeat, tune

        # A log may be full by now, so each trial starts where the last run did.
        last_repeat, flag, counters = self._last_run or (safe_repeat(program.commands), None, {})
        if flag and is_set(backend, flag):
            return Tuning([], "the flag that it last ran until is set, so no pass would run. Clear it first")
        counters = counters if counters and not repeat else _present_values(program)
        variables = self._packed_variables()
        with self._lock:
            self._choices, trials = tune(
                program.commands,
                backend,
                lambda choices: self._build(flag, choices),
                lambda replay, times: replay.run(times, variables, dict(counters)),
                repeat or last_repeat,
                seconds,
            )
            self._programs_until.clear()
            self._adopt(self._build(None, self._choices))
        return Tuning(trials)

    def explain(self) -> str:
        """What one pass does, and how the device replays it."""
        program = self._ready("graph.explain()")
        heading = (
            f"{counted(self.dispatches, 'dispatch')} in {counted(self.launches, 'launch')} "
            f"on {self._recording.device.name}"
        )
        return "\n".join([heading, *program.listing("  "), *program.notes()])

    def export(self, folder: str | PathLike[str], name: str, **named: object) -> list[Path]:
        """Writes `name.metal`, `name.h` and `name.m` for an app, which supplies what the keywords name."""
        from ._export import export

        if self._why_unusable:
            self._ready("graph.export()")
        return export(self._recording, folder, name, named, forbidden=self._forbidden)

    def __repr__(self) -> str:
        return f"<Graph of {counted(self.dispatches, 'dispatch')} on {self._recording.device.name}>"

    def _build(self, until: Region | None, choices: Choices | None) -> Program:
        device, backend, forbidden = self._recording.device, self._recording.device._backend, self._forbidden
        if forbidden == "optimize":
            program = Program(self._recording.commands, backend, until)
            return program.prepared(lambda commands: backend.replay(commands, optimize=False))
        from ._optimize.choices import Choices, tuned_choices
        from ._optimize.replay import PlannedReplay

        program = Program(self._recording.commands, backend, until)
        chosen = Choices(merge=False) if forbidden else choices or tuned_choices(program.commands, backend)

        def plan(commands: Sequence[Command]) -> Replay:
            return PlannedReplay(joined(tuple(commands), device, backend.merging), backend, chosen)

        return program.prepared(plan)

    def _adopt(self, program: Program) -> None:
        self._replay, self._program = program.only_replay, program

    def _ready(self, caller: str) -> Program:
        if self._why_unusable:
            raise ArgumentError(f"{caller}: {self._why_unusable}")
        if self._program is None:
            with compiling(f"a graph of {counted(self.dispatches, 'dispatch')}"), self._lock:
                self._adopt(self._program or self._build(None, self._choices))
        assert self._program
        return self._program

    def _program_until(self, flag: Region) -> Program:
        key = flag.address, flag.nbytes  # since another library's flag is borrowed anew for each run
        if not (program := self._programs_until.get(key)):
            with compiling(f"a graph of {counted(self.dispatches, 'dispatch')}"):
                program = self._programs_until[key] = self._build(flag, self._choices)
        return program

    def _packed_variables(self) -> dict[Hashable, bytes]:
        packed: dict[Any, bytes] = {}
        for key, use in self._recording.variables.items():
            variable, packer = key
            try:
                packed[key] = packer.pack_variable(variable)
            except Mismatch as mismatch:
                assert use
                raise use.site.refusal(mismatch, use.path) from None
        return packed


def _present_values(program: Program) -> dict[Any, int]:
    counters: Sequence[Any] = program.counters
    return {counter: counter._value for counter in counters}


@contextmanager
def record(device: Device, optimize: bool, merge: bool) -> Iterator[Graph]:
    recording = Recording(device)
    graph = Graph(recording, "optimize" if not optimize else "" if merge else "merge")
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


def _renew_locks() -> None:
    """The thread that held a lock does not exist in the child of a fork."""
    for graph in _GRAPHS:
        graph._lock = Lock()


after_fork(_renew_locks)
