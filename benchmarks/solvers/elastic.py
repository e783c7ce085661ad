"""An explosion in a block of two rocks, with sensors, and the squared pressure summed at every point."""

from dataclasses import dataclass

import numpy as np

from .waves import ricker, sponge

BLOCK = np.dtype([("nx", "u4"), ("ny", "u4"), ("nz", "u4"), ("dt", "f4")])


@dataclass(frozen=True)
class Elastic:
    n: int = 48
    steps: int = 200
    dt = 0.25
    tolerance = 1e-4

    @property
    def name(self):
        return f"elastic waves {self.n}^3"

    def inputs(self):
        n, edge = self.n, sponge(self.n, self.n // 6)
        is_deep = np.arange(n)[:, None, None] + np.zeros((n, n, n)) > 0.6 * n
        half, near, far = n // 2, n // 4, 3 * n // 4
        points = [
            (half, half, half),
            (near, half, half),
            (half, near, half),
            (half, half, far),
            (far, near, near),
        ]
        cells = np.uint32(np.ravel_multi_index(np.transpose(points), (n, n, n)))
        return {
            "lightness": np.float32(np.where(is_deep, 0.6, 1.0)),
            "lambda": np.float32(np.where(is_deep, 2.0, 1.0)),
            "mu": np.float32(np.where(is_deep, 1.0, 0.3)),
            "damping": np.float32(edge[:, None, None] * edge[:, None] * edge),
            "pulse": ricker(self.steps, self.steps // 5),
            "sources": cells[:1],
            "sensors": cells[1:],
        }

    def job(self, host):
        lib, grid, step = host.lib, (self.n,) * 3, host.counter()
        lightness, lambda_, mu, damping, pulse, sources, sensors = map(host.array, self.inputs().values())
        fields, dose, traces = (
            host.zeros((9, *grid)),
            host.zeros(grid),
            host.zeros((self.steps, len(sensors))),
        )
        each, block = [fields[i] for i in range(9)], np.array((*grid, self.dt), BLOCK)

        def advance():
            lib.move(*each, lightness, damping, block, threads=grid)
            lib.strain(*each, lambda_, mu, damping, block, threads=grid)
            lib.explode(*each[3:6], sources, pulse, step, threads=len(sources))
            lib.listen(*each[3:6], sensors, traces, step, threads=len(sensors))
            lib.expose(*each[3:6], dose, threads=self.n**3)
            step.advance()

        def calls():
            fields.fill(0)
            dose.fill(0)
            host.repeat(self.steps, advance)
            step.advance(-self.steps)

        return calls, lambda: [traces.numpy(), dose.numpy()]

    def reference(self):
        lightness, lambda_, mu, damping, pulse, sources, sensors = self.inputs().values()
        velocity, normal, (xy, xz, yz) = np.zeros((3, 3, self.n, self.n, self.n))
        shear = {(0, 1): xy, (1, 0): xy, (0, 2): xz, (2, 0): xz, (1, 2): yz, (2, 1): yz}
        inside, traces, dose = (slice(1, -1),) * 3, [], 0

        def ahead(field, axis):
            return np.roll(field, -1, 2 - axis) - field

        def behind(field, axis):
            return field - np.roll(field, 1, 2 - axis)

        def add(field, change):
            field[inside] = (damping * (field + self.dt * change))[inside]

        for step in range(self.steps):
            for a in range(3):
                force = ahead(normal[a], a) + sum(behind(shear[a, b], b) for b in range(3) if b != a)
                add(velocity[a], lightness * force)
            stretch = [behind(velocity[a], a) for a in range(3)]
            for a in range(3):
                add(normal[a], lambda_ * sum(stretch) + 2 * mu * stretch[a])
                normal[a].flat[sources] += pulse[step]
            for a, b in ((0, 1), (0, 2), (1, 2)):
                add(shear[a, b], mu * (ahead(velocity[a], b) + ahead(velocity[b], a)))
            pressure = -normal.mean(axis=0)
            traces.append(pressure.flat[sensors])
            dose = dose + pressure**2
        return [np.array(traces), dose]
