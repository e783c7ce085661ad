"""A pulse of sound crosses two layers, and a line of sensors records it."""

from dataclasses import dataclass

import numpy as np


def sponge(n, width):
    """Along one axis: 1 inside, and less towards each end, so that waves die there."""
    depth = np.maximum(0, width - np.minimum(np.arange(n), np.arange(n)[::-1]))
    return np.exp(-((0.25 * depth / width) ** 2))


def ricker(steps, period):
    t = (np.arange(steps) - period) * np.pi / period
    return np.float32((1 - 2 * t * t) * np.exp(-t * t))


@dataclass(frozen=True)
class Waves:
    n: int = 256
    steps: int = 500
    dt = np.float32(0.4)
    tolerance = 1e-4

    @property
    def name(self):
        return f"waves {self.n}^2"

    def inputs(self):
        n, edge = self.n, sponge(self.n, self.n // 10)
        return {
            "stiffness": np.float32(np.where(np.arange(n)[:, None] > n // 2, 2.0, 1.0) + np.zeros(n)),
            "damping": np.float32(edge[:, None] * edge),
            "pulse": ricker(self.steps, min(40, self.steps // 4)),
            "sources": np.uint32([n * (n // 3) + n // 2]),
            "sensors": np.uint32(n * (n // 4) + np.linspace(n // 8, n - n // 8, 16).astype(int)),
        }

    def job(self, host):
        lib, grid, step = host.lib, (self.n, self.n), host.counter()
        stiffness, damping, pulse, sources, sensors = map(host.array, self.inputs().values())
        pressure, vx, vy = (host.zeros(grid) for _ in range(3))
        traces = host.zeros((self.steps, len(sensors)))

        def advance():
            lib.accelerate(vx, vy, pressure, damping, self.dt, threads=grid)
            lib.compress(pressure, vx, vy, stiffness, damping, self.dt, threads=grid)
            lib.emit(pressure, sources, pulse, step, threads=len(sources))
            lib.listen(pressure, sensors, traces, step, threads=len(sensors))
            step.advance()

        def calls():
            for field in (pressure, vx, vy):
                field.fill(0)
            host.repeat(self.steps, advance)
            step.advance(-self.steps)

        return calls, lambda: [traces.numpy(), pressure.numpy()]

    def reference(self):
        stiffness, damping, pulse, sources, sensors = self.inputs().values()
        (p, vx, vy), traces, dt = np.zeros((3, self.n, self.n)), [], float(self.dt)
        for step in range(self.steps):
            vx[:, :-1] = damping[:, :-1] * (vx[:, :-1] - dt * np.diff(p, axis=1))
            vy[:-1] = damping[:-1] * (vy[:-1] - dt * np.diff(p, axis=0))
            outflow = np.diff(vx, axis=1)[1:] + np.diff(vy, axis=0)[:, 1:]
            p[1:, 1:] = damping[1:, 1:] * (p[1:, 1:] - dt * stiffness[1:, 1:] * outflow)
            p.flat[sources] += pulse[step]
            traces.append(p.flat[sensors])
        return [np.array(traces), p]
