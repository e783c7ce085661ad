"""Large graphs that merging or spreading might slow down, against `optimize=False`."""

from functools import partial

import numpy as np
from harness import Row, benchmark, race
from jobs import Call, Job
from ours import replay

COUNT = 2**24


def _whole_numbers(arrays):
    return tuple(np.random.default_rng(9).integers(1, 1000, (arrays, COUNT), np.int32).astype(np.float32))


def _axpys(name, *pairs):
    arrays = _whole_numbers(4)
    calls = tuple(Call("axpy", pair, (np.float32(2),), (COUNT,)) for pair in pairs)
    return Job(name, arrays, calls, arrays[0] + 2 * sum(arrays[x] for y, x in pairs if y == 0))


def _rare_adds():
    (values,) = _whole_numbers(1)
    values[::100_000] = 5000
    calls = (Call("count_above", (0, 1), (np.float32(2000),), (COUNT,)),) * 4
    return Job(
        "rare atomic adds 2^24, tuned", (np.zeros(1, np.float32), values), calls, [4 * (values > 2000).sum()]
    )


def against_unmerged(make_job, settings, *, tune=False):
    job = make_job()
    contestants = [replay(job, settings.device, tune=tune), replay(job, settings.device, optimize=False)]
    times = race(settings, contestants, job.expected)
    yield Row(job.name, times["metalloid"], "optimize=False", times["unmerged"], target=0.97)


JOBS = {
    "unrelated": partial(_axpys, "unrelated axpys 2^24", (0, 1), (2, 3)),
    "new-inputs": partial(_axpys, "axpys into one 2^24", (0, 1), (0, 2), (0, 3)),
}
for group in ("gpu", "cpu"):
    for name, make_job in JOBS.items():
        benchmark(group, f"little-to-gain-{name}")(partial(against_unmerged, make_job))
    # Only timing can tell that an add under a branch is too rare to be worth spreading.
    benchmark(group, "little-to-gain-rare-adds")(partial(against_unmerged, _rare_adds, tune=True))
