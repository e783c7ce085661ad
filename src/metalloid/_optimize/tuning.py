"""Times the plans that a graph could have, one choice after another, and leaves its data as it was."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from metalloid._backends.base import Backend, Replay
from metalloid._backends.commands import (
    Command,
    Copy,
    Dispatch,
    Draw,
    Fill,
    Image,
    Merged,
    Region,
    held_by,
    launches_in,
    resources_of,
    walk,
)
from metalloid._msl.types import resources_in

from .analysis.stages import Stage, Stages
from .choices import Choices, keep_choices

_TRIAL_SECONDS, _LEAST_TIMINGS = 0.03, 3
_LONGEST_RUN_SECONDS = 0.02  # beyond which fewer passes tell as much
_SAFE_REPEAT = 240
_WORTH_A_CHANGE = 0.98
_SHAPES = 8


class Trial(NamedTuple):
    change: str  # from the best plan before it
    seconds: float  # of one pass
    is_kept: bool


class Snapshot:
    """Of all that the commands may write."""

    def __init__(self, commands: Sequence[Command], backend: Backend) -> None:
        self._backend, self._copies, self._images = backend, list[Copy](), {}
        for each in dict.fromkeys(target for command, _ in walk(commands) for target in _written(command)):
            region = each.region if isinstance(each, Image) else each.extent
            if isinstance(each, Image) and not each.memory.is_linear:
                backend.read_image(each, data := np.empty(region.nbytes, np.uint8))
                self._images[each] = data
            elif region.nbytes:
                kept = Region(backend.allocate(region.nbytes, zeroed=False), 0, region.nbytes)
                backend.submit(Copy(kept, region))
                self._copies.append(Copy(region, kept))

    def restore(self) -> None:
        for copy in self._copies:
            self._backend.submit(copy)
        for image, data in self._images.items():
            self._backend.write_image(image, data)
        self._backend.wait()


def _written(command: Command) -> Iterator[Region | Image]:
    bound = []
    if isinstance(command, Fill | Copy | Draw):
        yield command.target
    if isinstance(command, Dispatch):
        bound = [(command.entry.signature, command.bindings)]
    elif isinstance(command, Draw):
        bound = [
            (command.pipeline.vertex.signature, command.vertex_bindings),
            (command.pipeline.fragment.signature, command.fragment_bindings),
        ]
    for parameter, binding in (
        pair for signature, bindings in bound for pair in zip(signature.parameters, bindings, strict=True)
    ):
        is_writable = any(getattr(each, "writable", False) for each in resources_in(parameter.type))
        reached = (
            resources_of(binding)
            if is_writable
            else (each.resource for each in held_by(binding) if each.writable)
        )
        yield from (each for each in reached if isinstance(each, Region | Image))


def safe_repeat(commands: Sequence[Command]) -> int:
    """How often a graph that has never run can be repeated with no fear that an index walks out of its array."""
    steps = [command for command, _ in walk(commands)]
    stages = Stages([each for each in steps if isinstance(each, Dispatch)]).in_order
    is_fixed = all(
        isinstance(each, Stage) and not any(site.is_wild for site in each.footprint.sites) for each in stages
    )
    return _SAFE_REPEAT if is_fixed and all(isinstance(each, Dispatch | Fill | Copy) for each in steps) else 1


def tune(
    commands: Sequence[Command],
    backend: Backend,
    build: Callable[[Choices], Replay],
    run: Callable[[Replay, int], None],
    repeat: int,
    seconds: float,
) -> tuple[Choices, list[Trial]]:
    """`run` submits so many passes, from the same counts each time."""
    deadline, snapshot = perf_counter() + seconds, Snapshot(commands, backend)

    def timed(replay: Replay) -> float:
        times: list[float] = []
        while len(times) <= _LEAST_TIMINGS or (sum(times[1:]) < _TRIAL_SECONDS and len(times) < 100):
            snapshot.restore()
            began = perf_counter()
            run(replay, repeat)
            backend.wait()
            times.append(perf_counter() - began)
            if len(times) > 1 and perf_counter() > deadline:
                break
        return float(np.quantile(times[1:], 0.25)) / repeat  # the first may compile

    try:
        best = build(chosen := Choices())
        most, repeat = repeat, min(repeat, _SAFE_REPEAT)
        repeat = min(most, max(repeat, int(_LONGEST_RUN_SECONDS / timed(best))))
        trials, seen = (
            [Trial("the planner's own choices", quickest := timed(best), is_kept=True)],
            {_outline(best, repeat)},
        )
        for change, changed in _changes():
            if perf_counter() > deadline:
                break
            replay = build(choices := chosen._replace(**changed))
            if (outline := _outline(replay, repeat)) not in seen:
                seen.add(outline)
                is_kept = (
                    taken := timed(replay)
                ) < _WORTH_A_CHANGE * quickest and taken < _WORTH_A_CHANGE * timed(best)
                trials.append(Trial(change.format(ways=_ways(replay, repeat)), taken, is_kept))
                if is_kept:
                    best, chosen, quickest = replay, choices, taken
    finally:
        while True:
            with contextlib.suppress(KeyboardInterrupt):
                snapshot.restore()
                break
    keep_choices(commands, backend, chosen)
    return chosen, trials


def _changes() -> Iterator[tuple[str, dict[str, Any]]]:
    """The likeliest to matter come first."""
    yield "atomic adds not spread", {"spread": False}
    yield "nothing merged", {"merge": False, "stencils": False}
    yield "stencils tiled in time: {ways}", {"stencils": True, "merge": True}
    yield "no stencil tiled in time", {"stencils": False, "merge": True}
    for shape in range(1, _SHAPES):
        yield "{ways}", {"shape": shape}
        if shape == _SHAPES // 2:
            yield from (
                (f"groups and tiles of {tile} threads", {"tile": tile}) for tile in (128, 64, 512, 1024)
            )
    yield from ((f"wavefronts {depth} times as deep", {"depth": depth}) for depth in (2, 0.5))
    yield "no tiny dispatch run by the last group of another", {"tails": False}
    yield "no run of small dispatches in one group", {"one_group": False}
    yield "nothing side by side", {"side_by_side": False}
    # Where the first tiles lost, the shapes above changed nothing.
    yield from (("{ways}", {"stencils": True, "merge": True, "shape": shape}) for shape in range(1, _SHAPES))


def _launches(replay: Replay, repeat: int) -> Iterator[tuple[Command, Merged | None, int]]:
    for part, times in replay.parts(repeat):
        for launch, count in launches_in(part.commands, times):
            yield (
                launch,
                launch.merged
                if isinstance(launch, Dispatch)
                else launch
                if isinstance(launch, Merged)
                else None,
                count,
            )


def _outline(replay: Replay, repeat: int) -> str:
    """Equal for two plans that do the same."""
    launches = _launches(replay, repeat)
    return repr(
        [
            (
                isinstance(each, Dispatch) and (each.entry.key, each.grid, each.privatized),
                merged and (merged.title, merged.how),
                count,
            )
            for each, merged, count in launches
        ]
    )


def _ways(replay: Replay, repeat: int) -> str:
    stencils = (
        merged
        for _, merged, _ in _launches(replay, repeat)
        if merged and ("overlapping" in merged.how or "wavefront" in merged.how)
    )
    return "; ".join(dict.fromkeys(each.how for each in stencils))
