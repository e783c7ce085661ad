"""Heat on a square plate: the simplest stencil, at sizes from a few tiles to far more than any cache."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Heat:
    n: int = 256
    steps: int = 1000
    rate = np.float32(0.2)
    tolerance = 1e-4

    @property
    def name(self):
        return f"heat {self.n}^2"

    def start(self):
        return np.random.default_rng(1).random((self.n, self.n), np.float32)

    def job(self, host):
        """It goes on from where it stopped, since resetting a large plate would take as long as several steps."""
        u, v, n = host.array(self.start()), host.array(self.start()), np.uint32(self.n)

        def pair():
            host.lib.diffuse(u, v, n, self.rate, threads=(self.n, self.n))
            host.lib.diffuse(v, u, n, self.rate, threads=(self.n, self.n))

        return lambda: host.repeat(self.steps // 2, pair), lambda: [u.numpy()]

    def reference(self):
        u = self.start()
        for _ in range(self.steps):
            u[1:-1, 1:-1] += self.rate * (
                u[1:-1, :-2] + u[1:-1, 2:] + u[:-2, 1:-1] + u[2:, 1:-1] - 4 * u[1:-1, 1:-1]
            )
        return [u]
