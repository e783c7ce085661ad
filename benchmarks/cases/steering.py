"""What it costs to let the device decide: a loop that stops, and a grid that follows a count."""

from dataclasses import replace
from math import prod

import numpy as np
from harness import Contestant, Row, benchmark, fastest, race, time_rounds
from solvers import ConjugateGradients, Particles
from solvers.hosts import Recorded, check, kernels_of

import metalloid as mt

CAPACITY, LIVE, GROUP = 1 << 20, 8192, 256
FALLING = """
kernel void pull(const device float2* position, device float2* velocity, uint i [[thread_position_in_grid]]) {
    velocity[i] -= 0.01f * position[i];
}
kernel void drift(device float2* position, const device float2* velocity, uint i [[thread_position_in_grid]]) {
    position[i] += 0.01f * velocity[i];
}
"""


class Untested(Recorded):
    """Its kernels never look at the flag."""

    def library(self, solver, dev):
        source = kernels_of(solver, ".metal").read_text()
        return dev.compile(source.replace("    if (s.done) return;\n", "").replace(" || s.done", ""))


class Stopping(Untested):
    def repeat(self, count, body, until=None):
        with self.dev.repeat(count, until=until) as self.passes:
            body()


def _contestant(name, solver, host):
    host.run()
    check(solver, host.results(), solver.reference(), name)
    return Contestant(name, lambda: None, host.run, host.results)


def loop_that_stops(settings):
    dev, solver = mt.device(settings.device), ConjugateGradients(iterations=100_000)
    stopping = Stopping(solver, dev)
    contestants = [_contestant("until", solver, stopping)]
    exact = replace(solver, iterations=stopping.passes.value)
    contestants.append(_contestant("exact replay", exact, Untested(exact, dev)))
    if dev.name == "cuda":
        from peers.solvers_on_cupy import BLOCKS, CapturedWhile

        loops = (CapturedWhile(solver, blocks, steps) for blocks in BLOCKS[:3] for steps in (1, 2, 4))
        contestants.append(fastest(_contestant("while node", solver, each) for each in loops))
    times, name = time_rounds(settings, contestants), f"CG until {exact.iterations} of 100,000"
    yield Row(name, times["until"], "exact replay", times["exact replay"], 1 / 1.15)
    if dev.name == "cuda":
        yield Row(name, times["until"], "CUDA while node", times["while node"], 1.5)


class Live(Recorded):
    """Gives the particles arrays with room for many more, and may take their number from an array."""

    def __init__(self, solver, dev, *, is_counted):
        self._grid = dev.array([LIVE // GROUP], np.uint32) if is_counted else LIVE // GROUP
        super().__init__(solver, dev)

    def library(self, solver, dev):
        self._kernels = super().library(solver, dev)
        return self

    def zeros(self, shape, dtype=np.float32):
        sides = shape if isinstance(shape, tuple) else (shape,)
        whole = self.dev.zeros((CAPACITY, *sides[1:]) if sides[0] == LIVE else sides, dtype)
        return whole.reshape(-1)[: prod(sides)].reshape(sides)

    def __getattr__(self, name):
        def call(*arguments, threads, group_size=None):
            grid = {"groups": self._grid, "group_size": GROUP}
            self._kernels[name](
                *arguments, **grid if threads == LIVE else {"threads": threads, "group_size": group_size}
            )

        return call


def _falling(dev, groups):
    lib, start = dev.compile(FALLING), dev.array(np.ones((LIVE, 2), np.float32))
    position, velocity = dev.zeros((CAPACITY, 2)), dev.zeros((CAPACITY, 2))
    with dev.record() as graph:
        position[:LIVE].copy_from(start)
        velocity[:LIVE].fill(0)
        with dev.repeat(200):
            lib.pull(position, velocity, groups=groups, group_size=GROUP)
            lib.drift(position, velocity, groups=groups, group_size=GROUP)
    return lambda: None, lambda: (graph.run(), dev.wait()), position[: LIVE + 1].numpy


def counted_grids(settings):
    dev, solver = mt.device(settings.device), Particles()
    hosts = {"counted": Live(solver, dev, is_counted=True), "fixed": Live(solver, dev, is_counted=False)}
    times = time_rounds(settings, [_contestant(name, solver, host) for name, host in hosts.items()])
    yield Row("8192 of 2^20, in cells", times["counted"], "fixed grid", times["fixed"], 1 / 1.3)

    expected = np.zeros((LIVE + 1, 2))
    expected[:LIVE] = (np.linalg.matrix_power([[1 - 1e-4, 0.01], [-0.01, 1]], 200) @ [1, 0])[0]
    grids = {"counted": dev.array([LIVE // GROUP], np.uint32), "fixed": LIVE // GROUP}
    times = race(
        settings, [Contestant(name, *_falling(dev, each)) for name, each in grids.items()], expected, 1e-4
    )
    yield Row("8192 of 2^20, on springs", times["counted"], "fixed grid", times["fixed"], 1 / 1.3)


for group in ("gpu", "cpu"):
    benchmark(group, "until")(loop_that_stops)
    benchmark(group, "counted")(counted_grids)
