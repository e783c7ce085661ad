"""Conjugate gradients to a tolerance: a loop that the device ends by itself.

Called directly, Python must wait for the flag after every iteration. Recorded with `until=`, it never does.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import metalloid as mt

from .accuracy import ROUNDING
from .common import Demo, Outcome, Size, race, results_of

SOURCE = Path(__file__).with_suffix(".metal")
TOLERANCE = 1e-5  # of the residual, as a part of the right side
MOST_ITERATIONS = 100_000
GROUP, SIMD_WIDTH = 256, 32
ROUNDINGS = 16  # that reach the residual in one iteration


def run(dev: mt.Device, *, side: int) -> Outcome:
    lib, grid, count = dev.load(SOURCE), (side, side), side**2
    right_side = poisson(np.random.default_rng(0).standard_normal(grid)).astype(np.float32)
    b, (x, r, p, q) = dev.array(right_side), (dev.zeros(grid) for _ in range(4))
    parts, state = dev.zeros(-(-count // GROUP)), dev.zeros(1, lib.dtype("State"))

    def dot(first: mt.Array, second: mt.Array, finish: mt.Kernel, *more: float) -> None:
        lib.multiply(first, second, parts, count, GROUP // SIMD_WIDTH, groups=len(parts), group_size=GROUP)
        finish(parts, len(parts), state, *more, groups=1, group_size=SIMD_WIDTH)

    def start() -> None:
        x.fill(0)
        r.copy_from(b)
        p.copy_from(b)
        dot(r, r, lib.start, TOLERANCE)

    def iterate() -> None:
        lib.apply(p, q, threads=grid)
        dot(p, q, lib.find_alpha)
        lib.descend(x, r, p, q, state, threads=count)
        dot(r, r, lib.find_beta)
        lib.turn(p, r, state, threads=count)

    def call_directly() -> None:
        start()
        for _ in range(MOST_ITERATIONS):
            if state["done"].item():
                break
            iterate()

    with dev.record() as graph:
        start()
        with dev.repeat(MOST_ITERATIONS, until=state["done"]) as iterations:
            iterate()

    ways = {"direct": call_directly, "replayed": graph.run}
    solutions = results_of(ways, lambda: x.fill(0), x.numpy)
    left = max(np.linalg.norm(right_side - poisson(each.astype(np.float64))) for each in solutions)
    residual, expected = left / np.linalg.norm(right_side), iterations_of_numpy(right_side.astype(np.float64))
    is_small = residual <= TOLERANCE + iterations.value * ROUNDINGS * ROUNDING
    return Outcome(
        job=f"{side} x {side} unknowns, to {TOLERANCE:.0e}",
        times=race(dev, ways),
        correct=bool(is_small) and iterations.value <= 2 * expected,
        evidence=f"a residual of {residual:.1e} after {iterations.value} iterations; NumPy takes {expected}",
    )


def poisson(u: NDArray[np.float64]) -> NDArray[np.float64]:
    around = np.pad(u, 1)
    return 4 * u - around[1:-1, :-2] - around[1:-1, 2:] - around[:-2, 1:-1] - around[2:, 1:-1]


def iterations_of_numpy(b: NDArray[np.float64]) -> int:
    r, p, residual, iterations = b, b, np.vdot(b, b), 0
    while residual > TOLERANCE**2 * np.vdot(b, b):
        q = poisson(p)
        r = r - residual / np.vdot(p, q) * q
        p, residual, iterations = r + np.vdot(r, r) / residual * p, np.vdot(r, r), iterations + 1
    return iterations


DEMO = Demo(
    "solve",
    "conjugate gradients in a loop that the device ends",
    run,
    sizes=(Size("side", "unknowns along each side", cpu=128, gpu=128, least=2, most=16384, check=24),),
)
