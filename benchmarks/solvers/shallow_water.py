"""A column of dyed water collapses in a basin, and its waves come back from the walls."""

from dataclasses import dataclass

import numpy as np

BASIN = np.dtype([("size", "i4", 2), ("gravity", "f4"), ("rate", "f4")])


@dataclass(frozen=True)
class ShallowWater:
    width: int = 320
    height: int = 200
    steps: int = 400  # even
    gravity = np.float32(9.81)
    rate = np.float32(0.05)
    tolerance = 1e-4

    @property
    def name(self):
        return f"shallow water {self.width}x{self.height}"

    def start(self):
        y, x = np.mgrid[: self.height, : self.width]
        column = np.hypot(x - self.width / 3, y - self.height / 2.5) < self.height / 6
        return np.float32(np.stack([1 + column, 0 * x, 0 * y, 2 * column], -1))

    def job(self, host):
        lib, grid = host.lib, (self.width, self.height)
        start, water, spare = (host.array(self.start()) for _ in range(3))
        basin = np.array((grid, self.gravity, self.rate), BASIN)

        def two_steps():
            lib.flow(spare, water, basin, threads=grid)
            lib.flow(water, spare, basin, threads=grid)

        def calls():
            water.copy_from(start)
            host.repeat(self.steps // 2, two_steps)

        return calls, lambda: [water.numpy()]

    def reference(self):
        water, gravity = np.float64(self.start()), float(self.gravity)

        def outflow(cells, momentum):
            """Along their first axis."""
            cells = np.concatenate([cells[:1], cells, cells[-1:]])
            cells[[0, -1], :, momentum] *= -1
            depth, across = cells[..., :1], cells[..., momentum, None] / cells[..., :1]
            flux = cells * across + 0.5 * gravity * depth**2 * np.eye(4)[momentum]
            speed = np.abs(across) + np.sqrt(gravity * depth)
            faces = flux[:-1] + flux[1:] - np.maximum(speed[:-1], speed[1:]) * np.diff(cells, axis=0)
            return 0.5 * np.diff(faces, axis=0)

        for _ in range(self.steps):
            water -= float(self.rate) * (outflow(water.swapaxes(0, 1), 1).swapaxes(0, 1) + outflow(water, 2))
        return [water]
