"""Whole solvers: against Numba on the CPU, and against a CUDA graph of the same kernels on the GPU."""

import statistics
from dataclasses import replace
from functools import partial

from harness import Contestant, Row, against_best, benchmark, fastest, time_rounds
from solvers import SUITE, Heat, ShallowWater
from solvers.hosts import Recorded, check

import metalloid as mt

LARGE_HEAT = Heat(4096, 48)
WATERS = ShallowWater(), ShallowWater(1536, 1024, 40)
ON_GPU = {
    Heat(256, 1000): 2.3,
    Heat(1024, 1000): 1.5,
    LARGE_HEAT: 2.3,
    **dict(zip(SUITE, (2.0, 1.4, 1.5, 2.5, 2.0, 2.0, 1.4), strict=True)),
    **dict.fromkeys(WATERS),  # bound by arithmetic, which no schedule saves
}


def _checked(solver, expected, name, run, results):
    run()
    check(solver, results(), expected, name)
    return Contestant(name, lambda: None, run, results)


def _race(settings, solver, make_peers, target):
    expected, dev = solver.reference(), mt.device(settings.device)
    host = Recorded(solver, dev)
    ours = [_checked(solver, expected, "metalloid", host.run, host.results)]
    if settings.unmerged:
        fresh = Recorded(solver, dev, optimize=False)  # since not every job starts again from its first state
        ours.append(
            replace(_checked(solver, expected, "unmerged", fresh.run, fresh.results), run=host.unmerged().run)
        )
    times = time_rounds(settings, [*ours, *make_peers(solver, expected)])
    unmerged = times.pop("unmerged", None)
    yield against_best(solver.name, times, target)
    if unmerged is not None:
        yield Row(solver.name, times["metalloid"], "optimize=False", unmerged, target=0.97)


def _numba(solver, expected):
    from peers import solvers_on_numba

    for name, parallel in (("Numba, serial", False), ("Numba, parallel", True)):
        run = solvers_on_numba.compiled(solver, parallel=parallel)
        check(solver, run(), expected, name)
        yield Contestant(name, lambda: None, run, run)


def _cupy(solver, expected):
    from peers.solvers_on_cupy import BLOCKS, Captured

    graphs = (Captured(solver, blocks) for blocks in BLOCKS)
    return [fastest(_checked(solver, expected, "CuPy graph", each.run, each.results) for each in graphs)]


@benchmark("cpu", "solvers")
def suite_against_numba(settings):
    ratios = []
    for solver in SUITE:
        rows = list(_race(settings, solver, _numba, 0.7))
        ratios.append(rows[0].ratio)
        yield from rows
    yield Row("solvers, geometric mean", 1.0, "Numba", statistics.geometric_mean(ratios), 1.1, unit="")


benchmark("cpu", "large-heat")(partial(_race, solver=LARGE_HEAT, make_peers=_numba, target=1.6))
for solver in WATERS:
    name = f"numba-{solver.name.replace(' ', '-')}"
    benchmark("cpu", name)(partial(_race, solver=solver, make_peers=_numba, target=0.7))
for solver, target in ON_GPU.items():
    name = f"solver-{solver.name.replace(' ', '-')}"
    benchmark("gpu", name)(partial(_race, solver=solver, make_peers=_cupy, target=target))
