"""Reaction and diffusion on two textures that take turns, with a frame saved every so often."""

from dataclasses import dataclass

import numpy as np

RATES = np.array(((0.16, 0.08), 0.035, 0.06), [("diffusion", "f4", 2), ("feed", "f4"), ("kill", "f4")])


@dataclass(frozen=True)
class Reaction:
    n: int = 128
    frames: int = 20
    steps_per_frame: int = 50
    tolerance = 2e-3

    @property
    def name(self):
        return f"reaction-diffusion {self.n}^2"

    def start(self):
        """The seeds touch the sides, so that the wrapping matters."""
        n, c = self.n, np.float32([1, 0]) + np.zeros((self.n, self.n, 2), np.float32)
        c[: n // 8, n // 3 : n // 2] = c[n // 2 : n // 2 + 6, -5:] = 0.5, 0.25
        return c

    def job(self, host):
        lib, grid, frame, start = host.lib, (self.n, self.n), host.counter(), self.start()
        a, b = host.texture(start), host.texture(start)
        film = host.texture(np.zeros((self.frames, *grid, 1), np.float32), kind="2d_array")

        def pair():
            lib.react(a, b, RATES, threads=grid)
            lib.react(b, a, RATES, threads=grid)

        def shoot():
            host.repeat(self.steps_per_frame // 2, pair)
            lib.photograph(a, film, frame, threads=grid)
            frame.advance()

        def calls():
            a.write(start)
            host.repeat(self.frames, shoot)
            frame.advance(-self.frames)

        return calls, lambda: [a.numpy(), film.numpy()[..., 0]]

    def reference(self):
        c, film, feed, kill = self.start().astype(float), [], RATES["feed"], RATES["kill"]
        for _ in range(self.frames):
            for _ in range(self.steps_per_frame):
                around = sum(np.roll(c, shift, axis) for shift in (1, -1) for axis in (0, 1))
                u, v = c[..., 0], c[..., 1]
                change = np.stack([feed * (1 - u) - u * v * v, u * v * v - (feed + kill) * v], -1)
                c = c + RATES["diffusion"] * (around - 4 * c) + change
            film.append(c[..., 1])
        return [c, np.array(film)]
