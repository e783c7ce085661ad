"""The benchmarks' whole solvers at small sizes, against NumPy."""

import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
import solvers
from solvers.hosts import Recorded, check

pytestmark = pytest.mark.slow

SMALL = (
    solvers.Waves(n=37, steps=40),
    solvers.Elastic(n=18, steps=12),
    solvers.ConjugateGradients(n=32, iterations=120),
    solvers.Multigrid(n=17),
    solvers.Boltzmann(width=37, height=20, steps=20),
    solvers.Reaction(n=40, frames=2, steps_per_frame=4),
    solvers.Particles(side=16, steps=4),
    solvers.ShallowWater(width=37, height=20, steps=20),
    solvers.Heat(n=37, steps=20),
)


@pytest.mark.parametrize("solver", SMALL, ids=lambda solver: type(solver).__name__)
def test_a_recorded_job_matches_its_reference(dev, solver):
    host = Recorded(solver, dev)
    host.run()
    check(solver, host.results(), solver.reference(), solver.name)
