"""Flow past a cylinder by the lattice Boltzmann method."""

from dataclasses import dataclass

import numpy as np

CX = np.array([0, 1, 0, -1, 0, 1, -1, -1, 1])
CY = np.array([0, 0, 1, 0, -1, 1, 1, -1, -1])
OPPOSITE = [0, 3, 4, 1, 2, 7, 8, 5, 6]
WEIGHTS = np.array([16, 4, 4, 4, 4, 1, 1, 1, 1]) / 36


@dataclass(frozen=True)
class Boltzmann:
    width: int = 200
    height: int = 80
    steps: int = 500
    omega = np.float32(1.6)
    force = np.float32(1e-4)
    tolerance = 1e-4

    @property
    def name(self):
        return f"lattice Boltzmann {self.width}x{self.height}"

    def inputs(self):
        y, x = np.mgrid[: self.height, : self.width]
        solid = np.hypot(x - self.width / 4, y - self.height / 2.1) < self.height / 8
        return np.float32(WEIGHTS[:, None, None] + 0 * x), np.uint8(solid)

    def job(self, host):
        at_rest, solid = map(host.array, self.inputs())
        f, after = (host.zeros((9, self.height, self.width)) for _ in range(2))

        def advance():
            host.lib.collide(f, after, solid, self.omega, self.force, threads=(self.width, self.height))
            host.lib.stream(after, f, threads=(self.width, self.height))

        def calls():
            f.copy_from(at_rest)
            host.repeat(self.steps, advance)

        return calls, lambda: [f.numpy()]

    def reference(self):
        f, solid = self.inputs()
        cx, cy, weights = (each[:, None, None] for each in (CX, CY, WEIGHTS))
        for _ in range(self.steps):
            density = f.sum(axis=0, dtype=float)
            ux, uy = (cx * f).sum(axis=0) / density + self.force, (cy * f).sum(axis=0) / density
            along = 3 * (cx * ux + cy * uy)
            settled = weights * density * (1 + along + along**2 / 2 - 1.5 * (ux**2 + uy**2))
            after = np.where(solid, f[OPPOSITE], f + self.omega * (settled - f))
            f = np.array([np.roll(after[k], (CY[k], CX[k]), (0, 1)) for k in range(9)])
        return [f]
