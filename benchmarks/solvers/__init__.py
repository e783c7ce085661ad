"""Whole solvers, with the plain kernels that a Metal developer would write. Each is checked against NumPy or SciPy.

A solver's `job(host)` allocates its arrays and gives two functions: one makes every call of the job from its first
state, and one reads the results. `host` is Metalloid (hosts.py) or a CUDA graph (peers/solvers_on_cupy.py), so both
run the same calls. NAME.cu has the kernels of NAME.metal for that peer: change them together.
"""

from .boltzmann import Boltzmann
from .conjugate_gradients import ConjugateGradients
from .elastic import Elastic
from .heat import Heat
from .multigrid import Multigrid
from .particles import Particles
from .reaction import Reaction
from .shallow_water import ShallowWater
from .waves import Waves

SUITE = (Waves(), Elastic(), ConjugateGradients(), Multigrid(), Boltzmann(), Reaction(), Particles())

__all__ = [
    "SUITE",
    "Boltzmann",
    "ConjugateGradients",
    "Elastic",
    "Heat",
    "Multigrid",
    "Particles",
    "Reaction",
    "ShallowWater",
    "Waves",
]
