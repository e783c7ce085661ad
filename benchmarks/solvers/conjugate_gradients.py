"""Poisson's equation by conjugate gradients. Once the residual is small, a flag turns the later iterations off."""

from dataclasses import dataclass

import numpy as np

SCALARS = np.dtype(
    [*((name, "f4") for name in ("residual", "alpha", "beta", "limit")), ("iterations", "u4"), ("done", "u4")]
)
TO_START, FOR_ALPHA, FOR_BETA = map(np.uint32, range(3))
GROUP = 256


def solve_poisson(b):
    """Exactly, in the basis of sines that makes the matrix diagonal."""
    k, n = np.arange(1, len(b) + 1), len(b) + 1
    sines = np.sqrt(2 / n) * np.sin(np.pi * np.outer(k, k) / n)
    values = 2 - 2 * np.cos(np.pi * k / n)
    return sines @ (sines @ b @ sines / (values[:, None] + values)) @ sines


@dataclass(frozen=True)
class ConjugateGradients:
    n: int = 128
    iterations: int = 320  # the default size needs nearly all of them
    accuracy = np.float32(1e-5)
    tolerance = 1e-3

    @property
    def name(self):
        return f"conjugate gradients {self.n}^2"

    def right_side(self):
        return np.random.default_rng(2).standard_normal((self.n, self.n), np.float32)

    def job(self, host):
        lib, grid, count = host.lib, (self.n, self.n), self.n**2
        b, (x, r, p, q) = host.array(self.right_side()), (host.zeros(grid) for _ in range(4))
        parts, scalars = host.zeros(count // GROUP), host.zeros(1, SCALARS)

        def dot(first, second, use):
            lib.multiply(first, second, parts, scalars, threads=count, group_size=GROUP)
            lib.finish(parts, scalars, use, self.accuracy, threads=len(parts), group_size=len(parts))

        def iterate():
            lib.apply(p, q, scalars, threads=grid)
            dot(p, q, FOR_ALPHA)
            lib.descend(x, r, p, q, scalars, threads=count)
            dot(r, r, FOR_BETA)
            lib.turn(p, r, scalars, threads=count)

        def calls():
            scalars.view(np.uint32).fill(0)
            x.fill(0)
            r.copy_from(b)
            p.copy_from(b)
            dot(r, r, TO_START)
            host.repeat(self.iterations, iterate, until=scalars["done"])

        return calls, lambda: [x.numpy()]

    def reference(self):
        return [solve_poisson(self.right_side())]
