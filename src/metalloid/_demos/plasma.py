"""The two-stream instability, by particle-in-cell, with every part of the time step on the device.

Two electron beams pass through each other, and a faint ripple in their density grows exponentially until it
traps them. An `mt.Counter` tells each step which row of the history to write, so the whole run is one
replay and the host reads nothing until the end.
"""

from __future__ import annotations

import math
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

import metalloid as mt

from .common import Demo, Job, Outcome, Size, race, results_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SOURCE = Path(__file__).with_suffix(".metal")
SOLVER_THREADS = 256
TIMED_STEPS = 20  # a fair timing takes many runs, so it is of the first steps only

# The line is one wavelength of the fastest-growing wave of cold beams. Every shorter wave is stable.
WAVENUMBER = math.sqrt(3 / 8)
LENGTH = 2 * math.pi / WAVENUMBER
THERMAL_SPEED = 0.1
RIPPLE = 2e-5
DT = 0.2

# The field amplitudes between which growth is exponential: after the start's ringing, before trapping.
LINEAR_RANGE = (1e-3, 3e-2)
# This is the method's error, from the time step and the noise of few particles. A GPU's rounding only changes the
# ripple from which the wave starts, and not the rate at which it grows.
TOLERANCE = 0.05


class Simulation:
    def __init__(self, dev: mt.Device, particles: int, cells: int, steps: int) -> None:
        self.lib = dev.load(SOURCE, defines={"SOLVER_THREADS": SOLVER_THREADS})
        self.particles = particles
        self.cells = cells
        # A dict fills a struct, field by field.
        self.plasma = {"particles": particles, "cells": cells, "dx": LENGTH / cells, "dt": DT}
        self.position = dev.empty(particles, np.float32)
        self.velocity = dev.empty(particles, np.float32)
        self.electrons = dev.empty(cells, np.float32)
        self.field = dev.empty(cells, np.float32)
        self.history = dev.empty((steps, 2), np.float32)
        self.time_step = mt.Counter()

    def restart(self, seed: int = 1) -> None:
        self.lib.seed_beams(
            self.position, self.velocity, self.plasma, THERMAL_SPEED, RIPPLE, seed, threads=self.particles
        )
        self.history.fill(0)
        self.time_step.value = 0

    def step(self) -> None:
        lib, plasma = self.lib, self.plasma
        self.electrons.fill(0)
        lib.deposit(self.position, self.electrons, plasma, threads=self.particles)
        lib.solve(self.electrons, self.field, plasma, groups=1, group_size=SOLVER_THREADS)
        lib.push(self.position, self.velocity, self.field, plasma, threads=self.particles)
        lib.measure(self.field, self.history, plasma, self.time_step, threads=self.cells)
        self.time_step.advance()

    def amplitudes(self) -> NDArray[np.float64]:
        """The height of the field's longest wave at each step."""
        cosine, sine = self.history.numpy().T
        return np.asarray(np.hypot(cosine, sine), np.float64)


def theoretical_growth_rate(thermal_speed: float = THERMAL_SPEED) -> float:
    """Solves the dispersion relation, mean(1 / (ω - kv)²) = 1 over all electrons, for an imaginary ω."""
    # One Maxwellian beam will do: the other gives the complex conjugate.
    deviations, weights = np.polynomial.hermite_e.hermegauss(64)
    velocities = 1 + thermal_speed * deviations
    low, high = 0.1, 1.0
    while high - low > 1e-9:
        rate = (low + high) / 2
        response = np.average((1j * rate - WAVENUMBER * velocities) ** -2, weights=weights)
        low, high = (rate, high) if response.real > 1 else (low, rate)
    return low


def measured_growth_rate(amplitudes: NDArray[np.float64]) -> float:
    """The slope of the logarithm on the way through LINEAR_RANGE; NaN if the wave did not cross it."""
    first, end = (int(np.argmax(amplitudes > level)) for level in LINEAR_RANGE)
    linear = amplitudes[first:end]
    if len(linear) < 2 or not np.all(linear > 0):
        return math.nan
    return float(np.polyfit(DT * np.arange(len(linear)), np.log(linear), 1)[0])


def run(dev: mt.Device, *, particles: int, cells: int, steps: int) -> Outcome:
    particles += -particles % 4  # twins in each of two beams
    simulation = Simulation(dev, particles, cells, steps)

    def call_directly(count: int) -> None:
        for _ in range(count):
            simulation.step()

    with dev.record() as graph:
        simulation.step()

    def ways(count: int) -> dict[str, Job]:
        return {"direct": partial(call_directly, count), "replayed": partial(graph.run, repeat=count)}

    times = race(dev, ways(TIMED_STEPS), simulation.restart)
    histories = results_of(ways(steps), simulation.restart, simulation.amplitudes)
    direct, replayed = map(measured_growth_rate, histories)
    theory = theoretical_growth_rate()
    error = float(np.abs(np.array([direct, replayed]) / theory - 1).max())
    return Outcome(
        job=f"{particles:,} particles, {TIMED_STEPS} steps",
        times=times,
        correct=error < TOLERANCE,
        evidence=f"over {steps:,} steps the growth rate is {replayed:.4f}, {error:.1%} from theory's {theory:.4f}",
        draw=partial(draw, simulation),
    )


def draw(simulation: Simulation, figure: Figure) -> None:
    phase_space, growth = figure.subplots(1, 2)
    x = simulation.position.numpy() * (LENGTH / simulation.cells)
    phase_space.hist2d(x, simulation.velocity.numpy(), bins=160, cmap="magma")
    phase_space.set(title="Electrons at the end", xlabel="position", ylabel="velocity")

    amplitudes = simulation.amplitudes()
    times = DT * np.arange(len(amplitudes))
    growth.semilogy(times, amplitudes, label="computed")
    anchor = np.argmax(amplitudes > LINEAR_RANGE[0])
    decades = np.array([-2.0, 3.0])
    delays = decades * math.log(10) / theoretical_growth_rate()
    growth.semilogy(times[anchor] + delays, amplitudes[anchor] * 10**decades, "k:", label="linear theory")
    growth.set(title="The field's longest wave", xlabel="time", ylabel="amplitude")
    growth.legend(loc="lower right")


DEMO = Demo(
    "plasma",
    "the two-stream instability by particle-in-cell, with float atomics",
    run,
    sizes=(
        Size(
            "particles",
            "electrons, rounded up to fours",
            cpu=20_000,
            gpu=3_000_000,
            least=20_000,
        ),
        Size("cells", "cells of the grid", cpu=1000, gpu=1000, least=32, most=100_000),
        Size("steps", "time steps; the wave needs 150 to grow", cpu=200, gpu=200, least=150),
    ),
    draws=True,
)
