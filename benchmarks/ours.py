"""Metalloid as a contestant, used as the guide shows: default options and the default group size."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from harness import KERNELS, Contestant, Row, Settings, against_best, race
from jobs import Job

import metalloid as mt

_arrays = {}


@cache
def library(device: str, source: Path = KERNELS / "kernels.metal"):
    return mt.device(device).load(source)


def replay(job: Job, device: str, *, optimize: bool = True, tune: bool = False) -> Contestant:
    dev = mt.device(device)
    # A job's contestants share its arrays, since where those lie in memory can change a time by a third.
    if _arrays.get("job") is not job:
        _arrays.update(job=job, both=[[dev.array(array) for array in job.arrays] for _ in range(2)])
    originals, arrays = _arrays["both"]
    with dev.record(optimize=optimize) as graph:
        for call in job.calls:
            kernel = library(device, job.source)[call.kernel]
            kernel(*call.arguments(arrays), threads=call.threads, group_size=call.group_size)

    if tune:
        graph.tune(repeat=job.repeat)

    def reset():
        for array, original in zip(arrays, originals, strict=True):
            array.copy_from(original)
        dev.wait()

    def run():
        graph.run(repeat=job.repeat)
        dev.wait()

    return Contestant("metalloid" if optimize else "unmerged", reset, run, arrays[0].numpy)


def race_replay(
    settings: Settings,
    job: Job,
    peers: Sequence[Contestant],
    target: float,
    libraries: Sequence[Contestant] = (),
) -> Iterator[Row]:
    """`peers` run the same kernels. `libraries` do the job in their own way, and need only be beaten."""
    contestants = [replay(job, settings.device), *peers, *libraries]
    if settings.unmerged:
        contestants.append(replay(job, settings.device, optimize=False))
    times = race(settings, contestants, job.expected, job.tolerance)
    unmerged = times.pop("unmerged", None)
    library_times = {each.name: times.pop(each.name) for each in libraries}
    yield against_best(job.name, times, target)
    if libraries:
        yield against_best(job.name, {"metalloid": times["metalloid"], **library_times}, target=1.0)
    if unmerged is not None:
        yield Row(job.name, times["metalloid"], "optimize=False", unmerged, target=0.97)
