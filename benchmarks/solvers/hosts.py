"""Runs a solver's job on a Metalloid device."""

import inspect
from pathlib import Path

import numpy as np

import metalloid as mt


def kernels_of(solver, suffix):
    return Path(inspect.getfile(type(solver))).with_suffix(suffix)


def check(solver, results, expected, who):
    """Each result may be off by the solver's tolerance, as a part of its largest value."""
    for result, wanted in zip(results, expected, strict=True):
        allowed = solver.tolerance * np.abs(wanted).max()
        np.testing.assert_allclose(result, wanted, rtol=0, atol=allowed, err_msg=f"{who} is wrong")


class Direct:
    """Makes every call from Python."""

    def __init__(self, solver, dev):
        self.dev, self.lib = dev, dev.load(kernels_of(solver, ".metal"))
        self.array, self.zeros, self.texture, self.counter = dev.array, dev.zeros, dev.texture, mt.Counter
        self.calls, self.results = solver.job(self)

    def repeat(self, count, body):
        for _ in range(count):
            body()

    def run(self):
        self.calls()
        self.dev.wait()


class Recorded(Direct):
    """Records the whole job as one graph."""

    def __init__(self, solver, dev, *, optimize=True):
        super().__init__(solver, dev)
        self._optimize = optimize
        with dev.record(optimize=optimize) as self.graph:
            self.calls()

    def repeat(self, count, body):
        with self.dev.record(optimize=self._optimize) as inner:
            body()
        inner.run(repeat=count)

    def run(self):
        self.graph.run()
        self.dev.wait()
