"""Replays a plan. Where the whole graph is one merged launch, that launch takes many passes at a time."""

from collections.abc import Hashable, Iterator, Mapping, MutableMapping, Sequence

from metalloid._backends.base import Backend, Replay
from metalloid._backends.chunks import usual_size
from metalloid._backends.commands import Command
from metalloid._errors import CompileError
from metalloid._observers import compiling

from .obstacles import survived
from .plan import Merged, Plan


class PlannedReplay(Replay):
    def __init__(self, recorded: Sequence[Command], backend: Backend) -> None:
        self._backend = backend
        self._refusal: str | None = None  # why merging was given up
        self.plan, self._single = self._best_plan(recorded)
        self.commands = self.plan.commands
        self._by_passes = {1: self._single}

    def _best_plan(self, recorded: Sequence[Command]) -> tuple[Plan, Replay]:
        """Neither a device's refusal nor a fault of ours may keep the graph from running."""

        backend = self._backend

        def prepared(*, merge: bool, privatize: bool) -> tuple[Plan, Replay]:
            plan = Plan(
                recorded, backend.merging if merge else None, backend.privatization if privatize else None
            )
            return plan, self._backend.replay(plan.commands, optimize=True)

        for merge in (True, False):
            try:
                return prepared(merge=merge, privatize=True)
            except Exception as error:
                self._give_up(error)
        return prepared(merge=False, privatize=False)

    def _give_up(self, error: Exception) -> None:
        is_refusal = isinstance(error, CompileError)
        self._refusal = (
            f"the device refused a kernel: {error}" if is_refusal else f"planning failed: {survived(error)}"
        )

    def _repeatable(self) -> Merged | None:
        try:
            return None if self._refusal else self.plan.repeatable
        except Exception as error:
            self._give_up(error)
            return None

    def run(
        self, repeat: int, variables: Mapping[Hashable, bytes], counters: MutableMapping[Hashable, int]
    ) -> None:
        if repeat == 1:
            return self._single.run(1, variables, counters)
        for replay, times in self.parts(repeat):
            replay.run(times, variables, counters)

    def parts(self, repeat: int) -> Iterator[tuple[Replay, int]]:
        while repeat > 1 and (merged := self._repeatable()):
            passes = usual_size(repeat, merged.most_passes // merged.tiled.count, self._by_passes)
            if passes not in self._by_passes:
                try:
                    with compiling(f"a launch for {passes} passes of a graph"):
                        self._by_passes[passes] = self._backend.replay(merged.commands(passes), optimize=True)
                except Exception as error:
                    self._give_up(error)
                    break
            launches, repeat = divmod(repeat, passes)
            yield self._by_passes[passes], launches
        if repeat:
            yield self._by_passes[1], repeat

    def notes(self) -> list[str]:
        notes, merged = [], self._repeatable()
        if self._refusal:
            notes.append(f"Not merged, since {self._refusal}")
        elif merged:
            notes.append(
                f"run(repeat=) merges up to {merged.most_passes // merged.tiled.count} passes into a launch."
            )
        for (reason, (file, line)), times in self.plan.obstacles.items():
            notes.append(f"Merging stops{f' {times} times' if times > 1 else ''} at {file}:{line}: {reason}.")
        return notes + self._single.notes()
