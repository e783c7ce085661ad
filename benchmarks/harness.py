"""Registers benchmarks, and times contestants against each other."""

import gc
import random
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

KERNELS = Path(__file__).parent / "kernels"
ROUNDS = 7
TURN_SECONDS = 0.02
# Long enough for the previous contestant's worker threads to stop spinning.
CPU_PAUSE_SECONDS = 0.05


@dataclass(frozen=True)
class Settings:
    device: str
    unmerged: bool = False  # also time dev.record(optimize=False)


@dataclass(frozen=True)
class Row:
    """One line of the table. Less is better, so a ratio above 1 is in our favour."""

    name: str
    ours: float
    peer: str = ""
    theirs: float | None = None
    target: float | None = None  # the least ratio that passes
    unit: str = "s"
    others: dict[str, float] = field(default_factory=dict)

    @property
    def ratio(self) -> float | None:
        return None if self.theirs is None else self.theirs / self.ours

    @property
    def misses_target(self) -> bool:
        return self.target is not None and self.ratio < self.target


@dataclass(frozen=True)
class Benchmark:
    group: str
    name: str
    measure: Callable[[Settings], Iterator[Row]]


BENCHMARKS: list[Benchmark] = []


def benchmark(group: str, name: str):
    """Registers a function that takes Settings and yields Rows."""

    def register(measure):
        BENCHMARKS.append(Benchmark(group, name, measure))
        return measure

    return register


@dataclass(frozen=True)
class Contestant:
    name: str
    reset: Callable[[], object]  # restores the input and waits; never timed
    run: Callable[[], object]  # does the job and waits for it
    result: Callable[[], np.ndarray]
    expected: np.ndarray | None = None  # only for a yardstick that does another job, such as a copy


def _take_turn(contestant: Contestant, seconds: float) -> list[float]:
    """Times at least three runs, after one that warms the caches and wakes the workers."""
    samples = []
    deadline = time.perf_counter() + seconds
    gc.disable()
    try:
        while len(samples) < 4 or time.perf_counter() < deadline:
            contestant.reset()
            start = time.perf_counter()
            contestant.run()
            samples.append(time.perf_counter() - start)
    finally:
        gc.enable()
    return samples[1:]


def fastest(variants: Iterable[Contestant]) -> Contestant:
    """Tunes a peer: the best of its variants in a short trial."""
    return min(variants, key=lambda variant: statistics.median(_take_turn(variant, TURN_SECONDS)))


def _check(contestant: Contestant, expected: np.ndarray, tolerance: float) -> None:
    contestant.reset()
    contestant.run()
    result = contestant.result()
    if not np.array_equal(result, expected):
        np.testing.assert_allclose(result, expected, rtol=tolerance, err_msg=f"{contestant.name} is wrong")


def race(
    settings: Settings, contestants: Sequence[Contestant], expected: np.ndarray, tolerance: float = 0.0
) -> dict[str, float]:
    """Checks every result, then gives each contestant's median seconds over interleaved rounds."""
    for contestant in contestants:
        _check(contestant, expected if contestant.expected is None else contestant.expected, tolerance)
    return time_rounds(settings, contestants)


def time_rounds(settings: Settings, contestants: Sequence[Contestant]) -> dict[str, float]:
    samples: dict[str, list[float]] = {contestant.name: [] for contestant in contestants}
    order = random.Random(0)
    for _ in range(ROUNDS):
        # In a fixed order, one contestant would always inherit the same caches and the same idle threads.
        for contestant in order.sample(contestants, len(contestants)):
            if settings.device == "cpu":
                time.sleep(CPU_PAUSE_SECONDS)
            samples[contestant.name] += _take_turn(contestant, TURN_SECONDS)
    return {name: statistics.median(times) for name, times in samples.items()}


def against_best(name: str, times: dict[str, float], target: float | None, *, per: int = 1) -> Row:
    """Compares "metalloid" with the fastest of the rest. `per` is the number of operations in a run."""
    peers = {peer: seconds / per for peer, seconds in times.items()}
    ours = peers.pop("metalloid")
    best = min(peers, key=peers.__getitem__)
    theirs = peers.pop(best)
    return Row(name, ours, best, theirs, target, others=peers)
