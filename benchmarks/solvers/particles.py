"""Particles that repel their neighbours, found by a counting sort into cells at every step."""

from dataclasses import dataclass

import numpy as np

BOX = np.dtype([("side", "u4"), ("stiffness", "f4"), ("dt", "f4")])


@dataclass(frozen=True)
class Particles:
    side: int = 64  # in cells, each with two particles on average
    steps: int = 80
    stiffness, dt = 2.0, 0.01
    tolerance = 1e-3

    @property
    def name(self):
        return f"particles in cells {2 * self.side**2}"

    def start(self):
        return self.side * np.random.default_rng(4).random((2 * self.side**2, 2), np.float32)

    def job(self, host):
        lib, start, cells = host.lib, host.array(self.start()), self.side**2
        n, box, scanners = len(start), np.array((self.side, self.stiffness, self.dt), BOX), min(cells, 1024)
        position, velocity, force, in_order = (host.zeros((n, 2)) for _ in range(4))
        counts, starts, rank = (host.zeros(size, np.uint32) for size in (cells, cells, n))

        def advance():
            counts.fill(0)
            lib.count(position, counts, rank, box, threads=n)
            lib.scan(counts, starts, box, threads=scanners, group_size=scanners)
            lib.place(position, starts, rank, in_order, box, threads=n)
            lib.repel(position, in_order, starts, counts, force, box, threads=n)
            lib.move(position, velocity, force, box, threads=n)

        def calls():
            position.copy_from(start)
            velocity.fill(0)
            host.repeat(self.steps, advance)

        return calls, lambda: [velocity.numpy()]

    def reference(self):
        from scipy.spatial import cKDTree

        position = self.start().astype(float)
        velocity = np.zeros_like(position)
        for _ in range(self.steps):
            i, j = cKDTree(position, boxsize=self.side).query_pairs(1.0, output_type="ndarray").T
            apart = position[i] - position[j]
            apart -= self.side * np.rint(apart / self.side)
            push = self.dt * self.stiffness * apart * (1 - (apart**2).sum(axis=1, keepdims=True))
            np.add.at(velocity, i, push)
            np.subtract.at(velocity, j, push)
            position = (position + self.dt * velocity) % self.side
        return [velocity]
