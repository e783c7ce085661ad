"""Replays a plan. Where the passes of a whole graph gain by being planned together, it takes many at a time."""

from collections.abc import Hashable, Iterator, Mapping, MutableMapping, Sequence
from functools import partial

from metalloid._backends import gates
from metalloid._backends.base import Backend, Replay
from metalloid._backends.chunks import usual_size
from metalloid._backends.commands import Command, Dispatch, Merged, launches_in
from metalloid._errors import CompileError
from metalloid._observers import compiling

from .choices import Choices
from .mirrors import NoRoom
from .obstacles import survived
from .plan import Plan

_UNTUNED = Choices(), Choices(merge=False)
_MIRRORS_SHARE = 4  # they may take at most one part in so many of the device's memory


class PlannedReplay(Replay):
    def __init__(self, recorded: Sequence[Command], backend: Backend, choices: Choices) -> None:
        self._recorded, self._backend = recorded, backend
        self._refusals: list[str] = []  # what was given up, and why
        self._adopt(choices)

    def _adopt(self, choices: Choices) -> None:
        """Neither a device's refusal nor a fault of ours may keep the graph from running."""
        backend = self._backend
        allocate, most_bytes = (
            partial(backend.allocate, zeroed=True),
            backend.limits.max_buffer_bytes // _MIRRORS_SHARE,
        )
        while True:
            try:
                plan = Plan(
                    self._recorded, backend.merging, backend.privatization, choices, allocate, most_bytes
                )
                self._by_passes = {1: backend.replay(plan.commands, optimize=True)}
                self.plan, self.commands, self.choices = plan, plan.commands, choices
                return
            except Exception as error:
                if not (choices.merge or choices.spread or choices.tile):
                    raise
                choices = self._without(error, choices)

    def _without(self, error: Exception, choices: Choices) -> Choices:
        if isinstance(error, NoRoom):
            self._refusals.append(f"Not tiled in time, since {error}.")
            return choices._replace(stencils=False)
        cause = (
            f"the device refused a kernel: {error}"
            if isinstance(error, CompileError)
            else f"planning failed: {survived(error)}"
        )
        self._refusals.append(f"Not merged, since {cause}")
        return choices._replace(merge=False, spread=choices.merge and choices.spread, tile=0)

    def _for_passes(self, wanted: int) -> int:
        """Prepares a replay of at most so many, and gives how many."""
        while wanted > 1:
            try:
                passes = usual_size(wanted, max(self.plan.repeated.most_turns, 1), self._by_passes)
                if passes not in self._by_passes:
                    with compiling(f"a launch for {passes} passes of a graph"):
                        self._by_passes[passes] = self._backend.replay(
                            self.plan.passes(passes), optimize=True
                        )
                return passes
            except Exception as error:
                if not self.choices.merge:
                    raise
                self._adopt(self._without(error, self.choices))
        return 1

    def run(
        self, repeat: int, variables: Mapping[Hashable, bytes], counters: MutableMapping[Hashable, int]
    ) -> None:
        if repeat == 1:
            return self._by_passes[1].run(1, variables, counters)
        for replay, times in self.parts(repeat):
            replay.run(times, variables, counters)

    def parts(self, repeat: int) -> Iterator[tuple[Replay, int]]:
        while repeat:
            passes = self._for_passes(repeat)
            launches, repeat = divmod(repeat, passes)
            yield self._by_passes[passes], launches

    def notes(self) -> list[str]:
        notes, obstacles = (
            ["Its plan was chosen by tune()."] * (self.choices not in _UNTUNED and not self._refusals),
            self.plan.obstacles,
        )
        try:
            repeated = self.plan.repeated
            if repeated.most_turns > 1:
                launches = [each for each, _ in launches_in(self.plan.passes(repeated.most_turns))]
                merged = (each.merged if isinstance(each, Dispatch) else each for each in launches)
                ways = "; ".join(dict.fromkeys(each.how for each in merged if isinstance(each, Merged)))
                count = sum(times for _, times in launches_in(self.plan.passes(repeated.most_turns)))
                into = "a launch" if count == 1 else f"{count} launches"
                notes.append(f"run(repeat=) merges up to {repeated.most_turns} passes into {into}, {ways}.")
            obstacles |= repeated.obstacles if repeated.most_turns < 2 else {}
        except Exception as error:
            self._adopt(self._without(error, self.choices))
        if nbytes := self.plan.mirrors.nbytes:
            notes.append(f"Overlapping tiles keep {nbytes:,} bytes of mirrors on the device.")
        for (reason, (file, line)), times in obstacles.items():
            if file == gates.FILE:  # which the user can do nothing about
                continue
            notes.append(f"Merging stops{f' {times} times' if times > 1 else ''} at {file}:{line}: {reason}.")
        return [*dict.fromkeys(self._refusals), *notes, *self._by_passes[1].notes()]
