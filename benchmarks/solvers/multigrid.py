"""Poisson's equation by V-cycles, down to a level of 3 x 3 points. Most of its dispatches are tiny."""

from dataclasses import dataclass

import numpy as np

from .conjugate_gradients import solve_poisson

SWEEPS = 2


@dataclass(frozen=True)
class Multigrid:
    n: int = 257
    cycles: int = 10
    tolerance = 1e-3

    @property
    def name(self):
        return f"multigrid {self.n}^2"

    @property
    def sides(self):
        return [(1 << level) + 1 for level in range(self.n.bit_length() - 1, 0, -1)]

    def right_side(self):
        return np.pad(np.random.default_rng(3).standard_normal((self.n - 2, self.n - 2), np.float32), 1)

    def job(self, host):
        lib, sides = host.lib, self.sides
        u, f, r = ([host.zeros((n, n)) for n in sides] for _ in range(3))
        f[0] = host.array(self.right_side())

        def smooth(level):
            n = sides[level]
            for colour in (0, 1) * SWEEPS:
                lib.relax(u[level], f[level], np.uint32(n), np.uint32(colour), threads=(n, n))

        def cycle(level=0):
            smooth(level)
            if level + 1 < len(sides):
                n, m = sides[level : level + 2]
                lib.residual(u[level], f[level], r[level], np.uint32(n), threads=(n, n))
                lib.coarsen(r[level], f[level + 1], np.uint32(m), threads=(m, m))
                u[level + 1].fill(0)
                cycle(level + 1)
                lib.correct(u[level + 1], u[level], np.uint32(n), threads=(n, n))
                smooth(level)

        def calls():
            u[0].fill(0)
            host.repeat(self.cycles, cycle)

        return calls, lambda: [u[0].numpy()]

    def reference(self):
        return [np.pad(solve_poisson(self.right_side()[1:-1, 1:-1]), 1)]
