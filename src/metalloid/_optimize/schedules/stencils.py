"""Finds the longest run of tasks that make a stencil, and whether it pays to tile that in time."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache as memoised
from functools import partial
from itertools import islice, takewhile
from typing import NamedTuple

from metalloid._backends.base import MergeLimits
from metalloid._backends.commands import Advance, Value
from metalloid._msl.ir.debuginfo import Position
from metalloid._msl.toolchain import cache
from metalloid._optimize.analysis.guesses import Guesser
from metalloid._optimize.analysis.residuals import Surveyor
from metalloid._optimize.analysis.stages import Stage
from metalloid._optimize.analysis.stencils import MIN_CELLS, Stencil
from metalloid._optimize.choices import Choices
from metalloid._optimize.obstacles import Blocked, Obstacle
from metalloid._optimize.room import Room
from metalloid._optimize.tasks import Task, periods

from . import overlapped, wavefront
from .overlapped import LAUNCH, Overlapped
from .tiles import count_linkable
from .wavefront import Waves

_LOOKS = (32, 1024)  # distinct stages: the second only if the first all belong
_MAX_ODD_TASKS = 16  # in a launch that is not made of equal steps
_GAIN = 0.85  # the most of the plain launches' time that tiles may be expected to take


class Found(NamedTuple):
    length: int = 0
    count: int = 1  # type: ignore[assignment]  # of the passes in that many tasks
    schedule: Overlapped | Waves | None = None
    most_passes: int = 1
    saving: float = 0.0  # in microseconds
    obstacles: list[Obstacle] = []  # noqa: RUF012


class StencilFinder:
    def __init__(self, surveyor: Surveyor, merging: MergeLimits, choices: Choices) -> None:
        self._surveyor, self._merging, self._choices = surveyor, merging, choices
        self._guesser = Guesser(surveyor.walk)
        self._stencils: dict[tuple[Stage, ...], Stencil | tuple[Obstacle, int]] = {}

    def find(
        self, tasks: Sequence[Task], start: int, turns: int, digest: Callable[[Sequence[Task]], str]
    ) -> Found:
        """A search that finds nothing is not made again in a later process. `digest` covers the tasks' stages."""
        if not self._is_worth_a_look(tasks[start : start + _LOOKS[0]]):
            return Found()
        search = memoised(partial(self._search, tasks, start, turns))
        ahead = tasks[start : start + _LOOKS[1]]
        steps = [[step.amount for step in task.steps if isinstance(step, Advance)] for task in ahead]
        key = [digest(tasks), repr((start, turns, self._choices, periods(ahead), steps))]
        is_found, obstacles = cache.cached_json(
            "stencils", key, lambda: (bool(search().length), search().obstacles)
        )
        return (
            search()
            if is_found
            else Found(obstacles=[Obstacle(text, Position(*at)) for text, at in obstacles])
        )

    def _search(self, tasks: Sequence[Task], start: int, turns: int) -> Found:
        length, obstacle = self._longest(tasks, start)
        own, obstacles = tasks[start : start + length], [obstacle] if obstacle else []
        best, first = (
            Found(),
            self._stencil(tuple(dict.fromkeys(task.stage for task in own))) if length else None,
        )
        is_stencil = isinstance(first, Stencil) and any(
            any(each) for stage in first.dense for each in first.offsets(stage)
        )
        if (
            not is_stencil and len(set(tasks[start : start + _LOOKS[0]])) > 2
        ):  # nobody would expect it to be tiled
            obstacles = []
        refusals: list[Obstacle] = []  # of the most promising reading
        for period, count, is_unrolled in (
            self._readings(own, is_all=turns > 1 and length == len(tasks)) if length else ()
        ):
            if period * count <= best.length:
                continue
            taken, total = own[: period * count], count * (turns if period * count == len(tasks) else 1)
            stencil = self._stencil(tuple(dict.fromkeys(task.stage for task in taken)))
            if (
                not isinstance(stencil, Stencil)
                or not stencil.shared
                or total * sum(task.stage in stencil.dense for task in own[:period]) < 2
            ):
                continue
            if total == 1 and any(stage.threads > self._merging.max_tile for stage in stencil.sparse):
                continue  # every tile would run all of it, and it may well be dense in the next launch
            try:
                found = (self._overlapped if self._merging.form == "ir" else self._waves)(
                    stencil, taken, period, total, is_unrolled
                )
            except Blocked as blocked:
                found, refusals = None, refusals or [blocked.obstacle] * is_stencil
            best = found if found and found.saving > best.saving else best
        obstacles += [] if best.length else refusals
        return best._replace(obstacles=_worded(obstacles) if best.length in (0, length) else [])

    def _is_worth_a_look(self, tasks: Sequence[Task]) -> bool:
        stages = [task.stage for task in _stages_ahead(tasks)]
        if self._choices.stencils is False or all(stage.threads < MIN_CELLS for stage in stages[:4]):
            return False
        if self._choices.stencils or self._merging.form == "ir":
            return True
        # Nobody has timed a wavefront on Apple's GPUs, so there only tuning asks for one.
        return (
            self._merging.form == "commands" and 2 * wavefront.used_bytes(stages) > self._merging.cache_bytes
        )

    def _stencil(self, stages: tuple[Stage, ...]) -> Stencil | tuple[Obstacle, int]:
        if stages not in self._stencils:
            try:
                self._stencils[stages] = Stencil(stages, self._surveyor, self._guesser)
            except Blocked as blocked:
                self._stencils[stages] = blocked.obstacle, blocked.culprit
        return self._stencils[stages]

    def _longest(self, tasks: Sequence[Task], start: int) -> tuple[int, Obstacle | None]:
        obstacle, length = None, 0
        for look in _LOOKS:
            firsts: dict[Stage, int] = {}
            ahead = _stages_ahead(tasks[start : start + 2 * look if look == _LOOKS[0] else None])
            length, obstacle = count_linkable(ahead, self._merging)
            for at, task in enumerate(tasks[start : start + length]):
                if task.stage not in firsts and len(firsts) == look:
                    length, obstacle = at, None
                    break
                firsts.setdefault(task.stage, at)
            stages = tuple(firsts)
            while stages and not isinstance(found := self._stencil(stages), Stencil):
                obstacle, culprit = found
                length, stages = firsts[stages[culprit]], stages[:culprit]
            if obstacle or length < look:
                break
        return length, obstacle

    @staticmethod
    def _readings(tasks: Sequence[Task], *, is_all: bool) -> Iterator[tuple[int, int, bool]]:
        """As a period and its count, the most promising first. The flag says that its passes differ in their values."""
        exact = periods(tasks)
        if is_all:
            period = exact[-1] if len(tasks) % exact[-1] == 0 else len(tasks)
            yield period, len(tasks) // period, False
        readings = [
            (*_repeated_start(each), each is not exact) for each in (exact, periods(map(_outline, tasks)))
        ]
        for period, count, is_unrolled in sorted(
            readings, key=lambda each: -each[0] * each[1] / (1 + each[2])
        ):
            if count > 1:
                yield period, count, is_unrolled
        for length in range(min(len(tasks), _MAX_ODD_TASKS), 1, -1):
            yield length, 1, False

    def _most_passes(self, stencil: Stencil, body: Sequence[Task], *, is_unrolled: bool) -> int:
        steps = sum(abs(step.amount) for task in body for step in task.steps if isinstance(step, Advance))
        if stencil.further and stencil.most_steps < steps:
            raise stencil.further
        return (
            min(stencil.most_steps // steps if steps else 2**62, 2**62)
            if is_unrolled or Room(self._merging).count_fitting(body) == len(body)
            else 0
        )

    def _overlapped(
        self, stencil: Stencil, tasks: Sequence[Task], period: int, total: int, is_unrolled: bool
    ) -> Found | None:
        body, merging = [task.stage for task in tasks[:period]], self._merging
        most = self._most_passes(stencil, tasks[:period], is_unrolled=is_unrolled)
        if is_unrolled:
            most, total = min(most, Room(merging).count_fitting(tasks) // period - 1), len(tasks) // period
        ranked = (
            overlapped.shapes(stencil, body, total, merging, most_passes=most, is_unrolled=is_unrolled)
            if most > 0
            else ()
        )
        if not (shapes := list(islice(ranked, self._choices.shape + 1))):
            raise Blocked(body[0].obstacle("starts steps that are too large for any tile on the chip"))
        plain, shape = total * overlapped.plain_time(body, merging), shapes[-1]
        if shapes[0].time > _GAIN * plain and not self._choices.stencils:
            raise Blocked(body[0].obstacle("is expected to gain nothing. graph.tune() would try it"))
        saving = plain - shapes[0].time * (not self._choices.stencils)
        if not is_unrolled:
            return Found(
                len(tasks),
                len(tasks) // period,
                Overlapped(stencil, shape, period, loops=True),
                2 * shape.passes,
                saving,
            )
        piece = period * shape.passes
        return Found(
            len(tasks) // piece * piece, 1, Overlapped(stencil, shape, piece, loops=False), 1, saving
        )

    def _waves(
        self, stencil: Stencil, tasks: Sequence[Task], period: int, total: int, is_unrolled: bool
    ) -> Found | None:
        stages, merging, depth = [task.stage for task in tasks], self._merging, self._choices.depth
        if 2 * wavefront.used_bytes(stages[:period]) <= merging.cache_bytes and not self._choices.stencils:
            return None
        waves = wavefront.schedule(stencil, stages[:period], merging, depth)
        passes = min(waves.passes, self._most_passes(stencil, tasks[:period], is_unrolled=False))
        if is_unrolled and passes:
            tasks = tasks[: min(period * passes, Room(merging).count_fitting(tasks))]
            waves, period, passes = (
                wavefront.schedule(stencil, stages[: len(tasks)], merging, depth),
                len(tasks),
                1,
            )
        return (
            Found(len(tasks), len(tasks) // period, waves, passes, LAUNCH * period * total)
            if passes
            else None
        )


def _stages_ahead(tasks: Sequence[Task]) -> Iterator[Task]:
    return takewhile(lambda task: isinstance(task.found, Stage), tasks)


def _outline(task: Task) -> Hashable:
    """Equal for tasks that differ only in their values."""
    dispatch = task.merged_dispatch
    return (
        dispatch.entry,
        dispatch.grid,
        len(task.steps),
        *(each for each in dispatch.bindings if not isinstance(each, Value)),
    )


def _repeated_start(periods_of_starts: Sequence[int]) -> tuple[int, int]:
    """The period and the count of the longest start that is two or more whole turns."""
    starts = (
        (period, length // period)
        for length, period in enumerate(periods_of_starts, 1)
        if length % period == 0 and length > period
    )
    return max(starts, key=lambda each: each[0] * each[1], default=(1, 1))


def _worded(obstacles: list[Obstacle]) -> list[Obstacle]:
    return [Obstacle(f"for tiling in time, {reason}", site) for reason, site in obstacles]
