"""Finite differences as a real code has them: a pulse crosses two layers, and a line of sensors records its echo.

Each kernel does one plain thing, and the time step is just their calls. Recorded in `dev.repeat`, several steps
share a launch where that pays, source and sensors included. `graph.explain()` says how.
"""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

import metalloid as mt

from .accuracy import ROUNDING
from .common import Demo, Outcome, Size, race, results_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SOURCE = Path(__file__).with_suffix(".metal")
DT = np.float32(0.4)  # stable while the fastest wave crosses under 0.7 of a cell in a step
SENSORS = 32
ROUNDINGS = 12  # of a cell in one step


class Model(NamedTuple):
    stiffness: NDArray[np.float32]  # the square of the speed of sound
    damping: NDArray[np.float32]
    pulse: NDArray[np.float32]
    sources: NDArray[np.uint32]  # cells, counted row after row
    sensors: NDArray[np.uint32]


def two_layers(side: int, steps: int) -> Model:
    cells, border = np.arange(side), side // 8
    depth = np.maximum(0, border - np.minimum(cells, cells[::-1]))
    sponge = np.exp(-((0.25 * depth / border) ** 2))  # so that the walls give no echo
    period = min(40, steps // 2)
    time = (np.arange(steps) - period) * np.pi / period
    return Model(
        stiffness=np.where(cells[:, None] > side // 2, 2, np.ones(side)).astype(np.float32),
        damping=np.outer(sponge, sponge).astype(np.float32),
        pulse=((1 - 2 * time**2) * np.exp(-(time**2))).astype(np.float32),  # Ricker's wavelet
        sources=np.array([side * (side // 3) + side // 2], np.uint32),
        sensors=(side * (side // 4) + np.linspace(border, side - border, SENSORS)).astype(np.uint32),
    )


def run(dev: mt.Device, *, side: int, steps: int) -> Outcome:
    lib, model, grid = dev.load(SOURCE), two_layers(side, steps), (side, side)
    stiffness, damping, pulse, sources, sensors = map(dev.array, model)
    pressure, vx, vy = (dev.zeros(grid) for _ in range(3))
    traces = dev.zeros((steps, SENSORS))

    def restart() -> None:
        for field in (pressure, vx, vy, traces):
            field.fill(0)

    def advance(step: int | mt.Counter) -> None:
        lib.accelerate(vx, vy, pressure, damping, DT, threads=grid)
        lib.compress(pressure, vx, vy, stiffness, damping, DT, threads=grid)
        lib.emit(pressure, sources, pulse, step, threads=len(sources))
        lib.listen(pressure, sensors, traces, step, threads=len(sensors))

    def call_directly() -> None:
        for step in range(steps):
            advance(step)

    with dev.record() as graph, dev.repeat(steps) as step:
        advance(step)

    ways = {"direct": call_directly, "replayed": graph.run}
    results = results_of(ways, restart, lambda: (pressure.numpy(), traces.numpy()))
    expected = with_numpy(model, side)
    error = max(
        float(np.abs(ours - theirs).max())
        for each in results
        for ours, theirs in zip(each, expected, strict=True)
    )
    return Outcome(
        job=f"{side} x {side} cells, {steps:,} steps",
        times=race(dev, ways, restart),
        # The scheme magnifies no error, and no pressure is above the pulse's height of 1.
        correct=error <= min(steps * ROUNDINGS * ROUNDING, 0.01),
        evidence=f"within {error:.1e} of NumPy, with {graph.dispatches:,} dispatches in {graph.launches:,} launches",
        draw=partial(draw, model, *results[-1]),
    )


def with_numpy(model: Model, side: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The last pressure, and the traces."""
    stiffness, damping, pulse, sources, sensors = model
    (p, vx, vy), traces = np.zeros((3, side, side)), []
    for height in pulse:
        vx[:, :-1] = damping[:, :-1] * (vx[:, :-1] - DT * np.diff(p, axis=1))
        vy[:-1] = damping[:-1] * (vy[:-1] - DT * np.diff(p, axis=0))
        outflow = np.diff(vx, axis=1)[1:] + np.diff(vy, axis=0)[:, 1:]
        p[1:, 1:] = damping[1:, 1:] * (p[1:, 1:] - DT * outflow * stiffness[1:, 1:])
        p.flat[sources] += height
        traces.append(p.flat[sensors])
    return p, np.array(traces)


def draw(model: Model, pressure: NDArray[np.float32], traces: NDArray[np.float32], figure: Figure) -> None:
    field, record = figure.subplots(1, 2)
    side, peak, loud = len(pressure), float(np.abs(pressure).max()), float(np.abs(traces).max()) / 4
    figure.colorbar(field.imshow(pressure, cmap="RdBu_r", vmin=-peak, vmax=peak), ax=field)
    field.axhline(side // 2, color="gray", linewidth=0.5)
    field.plot(model.sensors % side, model.sensors // side, "kv", markersize=2, label="sensors")
    field.plot(model.sources % side, model.sources // side, "k*", label="source")
    field.set_title("Pressure at the end")
    field.legend(loc="lower right")
    record.imshow(traces, cmap="RdBu_r", vmin=-loud, vmax=loud, aspect="auto")
    record.set(title="The pulse and its echo", xlabel="sensor", ylabel="step")


DEMO = Demo(
    "waves",
    "finite differences with a source and sensors",
    run,
    sizes=(
        Size("side", "cells along each side", cpu=256, gpu=256, least=16, most=65535, check=48),
        Size("steps", "time steps", cpu=400, gpu=400, least=2, check=60),
    ),
    draws=True,
)
