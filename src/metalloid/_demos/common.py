"""How a demo describes itself, times its work and reports."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import metalloid as mt
from metalloid._profiling.units import duration

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Job: TypeAlias = Callable[[], object]
Result = TypeVar("Result")


@dataclass(frozen=True)
class Size:
    """A keyword argument of a demo's `run`, with its default for each kind of device."""

    name: str
    meaning: str
    cpu: int
    gpu: int
    least: int
    most: int = 2**31 - 1
    check: int | None = None  # where the CPU's default would keep the checker busy for long


@dataclass(frozen=True)
class Outcome:
    job: str
    times: mt.Comparison | None  # of "direct" and "replayed"
    correct: bool  # true of both the direct and the replayed result
    evidence: str
    notes: tuple[str, ...] = ()
    draw: Callable[[Figure], None] | None = None


@dataclass(frozen=True)
class Demo:
    name: str
    summary: str
    run: Callable[..., Outcome]
    sizes: tuple[Size, ...]
    draws: bool = False
    takes_image: bool = False  # `run` takes the path of a picture as `image`

    def default_sizes(self, dev: mt.Device) -> dict[str, int]:
        if dev.name == "check":
            return {size.name: size.check or size.cpu for size in self.sizes}
        on_gpu = dev.name.startswith(("metal", "cuda"))
        return {size.name: size.gpu if on_gpu else size.cpu for size in self.sizes}


def race(
    dev: mt.Device, ways: Mapping[str, Job], setup: Job | Mapping[str, Job] | None = None
) -> mt.Comparison | None:
    """None on the checker, whose times say nothing of any real device."""
    return None if dev.name == "check" else mt.compare(ways, setup=setup, seconds=0.1)


def results_of(ways: Mapping[str, Job], setup: Job, read: Callable[[], Result]) -> list[Result]:
    """What each way leaves behind, from the same start."""
    results = []
    for way in ways.values():
        setup()
        way()
        results.append(read())
    return results


def medians(subject: str, times: mt.Comparison, passes: int) -> str:
    """Divided by the passes in a run."""
    listed = ", ".join(f"{name} {duration(timing.median / passes)}" for name, timing in times.items())
    return f"{subject}: {listed}"
