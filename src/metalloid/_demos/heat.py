"""The heat equation by finite differences, on two arrays that take turns as input and output.

A recording holds dispatches, not Python, so a swap of two names would not be replayed. Record two steps,
there and back, and repeat those.
"""

from __future__ import annotations

import math
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

import metalloid as mt

from .accuracy import ROUNDING
from .common import Demo, Outcome, Size, race, results_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SOURCE = Path(__file__).with_suffix(".metal")
RATE = 0.2  # diffusivity * dt / dx²; the scheme is stable up to 0.25


def tolerance(steps: int) -> float:
    """The most that rounding can add up to. A stable scheme never magnifies an error, and no value is above 1."""
    each_step = RATE * (2 + 3 + 4) + 1  # the partial sums of the neighbours, and the new value
    in_all = 4  # the start, and three roundings of each change, whose sum over the run is at most 1
    return min((steps * each_step + in_all) * ROUNDING, 0.1)  # beyond which nothing would be checked


def standing_wave(n: int, steps: int) -> tuple[NDArray[np.float32], float]:
    """A product of sines, which keeps its shape, and the exact factor by which the scheme shrinks it."""
    # A wavelength that loses about half its height in the run, so that doing nothing cannot pass for right.
    halving_phase = math.sqrt(math.log(2) / (2 * RATE * steps))
    half_waves = max(1, round(halving_phase * (n - 1) / math.pi))
    phase = math.pi * half_waves / (n - 1)
    line = np.sin(phase * np.arange(n))
    decay = (1 - 8 * RATE * math.sin(phase / 2) ** 2) ** steps
    return np.outer(line, line).astype(np.float32), decay


def run(dev: mt.Device, *, side: int, steps: int) -> Outcome:
    lib = dev.load(SOURCE)
    start, decay = standing_wave(side, steps)
    u = dev.array(start)
    v = dev.array(start)
    last = v if steps % 2 else u

    def restart() -> None:
        u.write(start)
        v.write(start)

    def step(source: mt.Array, target: mt.Array) -> None:
        lib.heat_step(source, target, side, RATE, threads=(side, side))

    def call_directly() -> None:
        source, target = u, v
        for _ in range(steps):
            step(source, target)
            source, target = target, source

    with dev.record() as graph:
        step(u, v)
        step(v, u)

    def replay() -> None:
        graph.run(repeat=steps // 2)  # one call, and no Python between the dispatches
        if steps % 2:
            step(u, v)

    ways = {"direct": call_directly, "replayed": replay}
    direct, replayed = results_of(ways, restart, last.numpy)
    error = float(np.abs(np.stack([direct, replayed]) - decay * start.astype(np.float64)).max())
    return Outcome(
        job=f"{side} x {side} cells, {steps:,} steps",
        times=race(dev, ways, restart),
        correct=error <= tolerance(steps),
        evidence=f"within {error:.1e} of the analytic decay to {decay:.3f}",
        draw=partial(draw, start, replayed, decay),
    )


def draw(start: NDArray[np.float32], end: NDArray[np.float32], decay: float, figure: Figure) -> None:
    plate, section = figure.subplots(1, 2)
    figure.colorbar(plate.imshow(end, cmap="RdBu_r", vmin=-1, vmax=1), ax=plate)
    plate.set_title("Temperature at the end")
    row = int(np.abs(start).sum(axis=1).argmax())
    section.plot(start[row], color="lightgray", label="start")
    section.plot(end[row], label="computed")
    section.plot(decay * start[row], "k:", label="analytic")
    section.set(title=f"Row {row}", xlabel="cell")
    section.legend(loc="lower right")


DEMO = Demo(
    "heat",
    "finite differences on two arrays that take turns",
    run,
    sizes=(
        Size("side", "cells along each side", cpu=256, gpu=256, least=3, most=65535),
        Size("steps", "time steps", cpu=200, gpu=1000, least=2, check=100),
    ),
    draws=True,
)
