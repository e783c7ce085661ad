"""`mt.compare()`: times functions in shuffled rounds, and names a winner only if its lead is beyond the noise."""

from __future__ import annotations

import gc
import math
from collections.abc import Callable, Iterator, Mapping
from numbers import Integral, Real
from time import perf_counter
from typing import NamedTuple, TypeAlias

import numpy as np

from metalloid._arguments.wording import counted, describe, quoted
from metalloid._device import opened_devices
from metalloid._errors import ArgumentError
from metalloid._recording import open_recordings

from .sample import median_and_spread
from .units import columns, duration, printable

Job: TypeAlias = Callable[[], object]

_WARM_UPS = 2  # a kernel's second call fills its call cache, and a graph's builds a longer launch
_WARM_UP_SHARE = 0.1
_MIN_ROUNDS, _MAX_ROUNDS = 8, 10_000  # with fewer than 8, chance explains too much
_ROUNDS_IN_DOUBT = 20  # of few rounds, one that is disturbed hides even a large difference
_LEAST_DEVIATIONS = 2.81  # by chance, one time in 200
_LEAST_DIFFERENCE, _LARGE_RATIO = 0.03, 1.15


class Timing(NamedTuple):
    """The seconds of one alternative, from its call until the devices were done."""

    median: float
    spread: float  # the width of the middle half of the samples
    samples: tuple[float, ...]  # one for each round


class Comparison(Mapping[str, Timing]):
    """The timing of each alternative, by name."""

    __module__ = "metalloid"

    def __init__(self, samples: Mapping[str, list[float]]) -> None:
        self._timings = {
            name: Timing(*median_and_spread(each), tuple(each)) for name, each in samples.items()
        }
        self._ranking = sorted(self._timings, key=lambda name: self._timings[name].median)
        best = self[self._ranking[0]]
        self._round_count = len(best.samples)
        self._leaders = [name for name in self._ranking if not _is_clearly_quicker(best, self[name])]

    @property
    def fastest(self) -> str | None:
        """None if there is no clear difference between the best and another."""
        return self._leaders[0] if len(self._leaders) == 1 else None

    @property
    def verdict(self) -> str:
        if len(self) == 1:
            return f"{_shown(self._ranking)} takes {duration(self[self._ranking[0]].median)}"
        if self._round_count < _MIN_ROUNDS:
            return f"too few rounds to tell {_shown(self._ranking)} apart, which takes {_MIN_ROUNDS}"
        if self.fastest is None:
            doubt = ", but the times are noisy enough to hide one" if self._is_in_doubt() else ""
            return f"no clear difference between {_shown(self._leaders)}{doubt}"
        best, second = self._ranking[:2]
        return f"{_shown([best])} is {self._ratio(second):.2f}x as fast as {_shown([second])}"

    def __getitem__(self, name: str) -> Timing:
        return self._timings[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._timings)

    def __len__(self) -> int:
        return len(self._timings)

    def __repr__(self) -> str:
        rows = [["", "median", "spread", "relative time"]]
        for name in self._ranking:
            median, spread, _ = self[name]
            times = map(duration, (median, spread if self._round_count > 1 else None))
            rows.append([printable(name), *times, f"{self._ratio(name):.2f}x"])
        return "\n".join([*columns(rows), f"After {counted(self._round_count, 'round')}: {self.verdict}."])

    def _is_in_doubt(self) -> bool:
        return self._ratio(self._leaders[-1]) > _LARGE_RATIO

    def _ratio(self, name: str) -> float:
        return self[name].median / max(self[self._ranking[0]].median, 1e-12)


def compare(
    alternatives: Mapping[str, Job],
    *,
    setup: Job | Mapping[str, Job] | None = None,
    seconds: float = 0.5,
    rounds: int | None = None,
) -> Comparison:
    """Times functions against each other: warmed up, taking turns, and each with a wait for every device.

    `setup` is called, untimed, before every call; a dict gives one for each name. Rounds go on for about
    `seconds`, and number at least 8, unless `rounds` is given.
    """
    _check(alternatives, setup, seconds, rounds)
    setups = setup if isinstance(setup, Mapping) else dict.fromkeys(alternatives, setup) if setup else {}
    samples: dict[str, list[float]] = {name: [] for name in alternatives}

    def once(name: str) -> float:
        try:
            if name in setups:
                setups[name]()
            return _time(alternatives[name])
        except Exception as error:
            error.add_note(f"compare() was timing {name!r}.")
            raise

    for name in alternatives:
        once(name)  # compiles, which must not use up the time for warming
    for _ in _rounds(_WARM_UPS - 1, _MAX_ROUNDS, _WARM_UP_SHARE * seconds):
        for name in alternatives:
            once(name)

    import random

    order, shuffle = list(alternatives), random.Random(0).shuffle

    def measure(fewest: int, most: int) -> Comparison:
        for _ in _rounds(fewest, most, seconds):
            shuffle(order)  # so that none always finds the caches as a certain other left them
            for name in order:
                samples[name].append(once(name))
        return Comparison(samples)

    if rounds is not None:
        return measure(rounds, rounds)
    comparison = measure(_MIN_ROUNDS, _MAX_ROUNDS)
    if comparison._is_in_doubt():
        return measure(_ROUNDS_IN_DOUBT - comparison._round_count, _MAX_ROUNDS)
    return comparison


def _rounds(fewest: int, most: int, seconds: float) -> Iterator[int]:
    deadline = perf_counter() + seconds
    for number in range(most):
        if number >= fewest and perf_counter() > deadline:
            return
        yield number


def _time(job: Job) -> float:
    devices, collects = opened_devices(), gc.isenabled()
    for device in devices:
        device.wait()
    gc.disable()  # or one would pay for another's garbage
    try:
        start = perf_counter()
        job()
        for device in devices:
            device.wait()
        return perf_counter() - start
    finally:
        if collects:
            gc.enable()


def _is_clearly_quicker(one: Timing, other: Timing) -> bool:
    """By more than the noise, and in more pairs of samples than chance would give: the Mann-Whitney test.

    The noise is the smaller spread: a busy machine interrupts the longer job more often, and widens its spread.
    """
    gap, rounds = other.median - one.median, len(one.samples)
    if rounds < _MIN_ROUNDS or gap <= max(_LEAST_DIFFERENCE * other.median, min(one.spread, other.spread)):
        return False
    wins = int(np.searchsorted(np.sort(one.samples), other.samples).sum())
    return wins - rounds**2 / 2 > _LEAST_DEVIATIONS * rounds * math.sqrt((2 * rounds + 1) / 12)


def _shown(names: list[str]) -> str:
    return quoted([printable(name) for name in names])


def _check(alternatives: object, setup: object, seconds: object, rounds: object) -> None:
    example = 'Pass a dict of functions by name, such as {"direct": f, "replayed": graph.run}.'
    if not isinstance(alternatives, Mapping) or not alternatives:
        problem = (
            "there are no alternatives"
            if isinstance(alternatives, Mapping)
            else f"it was given {describe(alternatives)}"
        )
        raise ArgumentError(f"compare(): {problem}. {example}")
    for name, job in alternatives.items():
        if not isinstance(name, str):
            raise ArgumentError(f"compare(): a name is {describe(name)}, not a string. {example}")
        if not callable(job):
            raise ArgumentError(
                f"compare(): {name!r} is {describe(job)}. Pass the function, or a lambda, without calling it."
            )
    setups = (
        setup if isinstance(setup, Mapping) else {} if setup is None else {next(iter(alternatives)): setup}
    )
    for name, job in setups.items():
        if name not in alternatives:
            raise ArgumentError(
                f"compare(): setup= names {name!r}, but there are only {_shown([*alternatives])}."
            )
        if not callable(job):
            raise ArgumentError(f"compare(): setup= has {describe(job)}. Pass a function, or a dict of them.")
    if isinstance(seconds, bool) or not isinstance(seconds, Real) or not 0 <= float(seconds) < math.inf:
        raise ArgumentError(f"compare(): seconds is {describe(seconds)}. Pass a finite number from 0 up.")
    if rounds is not None and (
        isinstance(rounds, bool) or not isinstance(rounds, Integral) or int(rounds) < 1
    ):
        raise ArgumentError(f"compare(): rounds is {describe(rounds)}. Pass an int from 1 up.")
    if open_recordings():
        raise ArgumentError("compare(): nothing runs inside a recording. Call it after the `with` block.")
