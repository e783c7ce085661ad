"""Runs a solver's job on a Metalloid device."""

import copy
import inspect
import time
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
        self.dev, self.lib = dev, self.library(solver, dev)
        self.array, self.texture, self.counter = dev.array, dev.texture, mt.Counter
        self.calls, self.results = solver.job(self)

    def zeros(self, shape, dtype=np.float32):
        return self.dev.zeros(shape, dtype)

    def library(self, solver, dev):
        return dev.load(kernels_of(solver, ".metal"))

    def repeat(self, count, body, until=None):
        """`until` is a flag that the kernels also test, so a host may pass over it."""
        for _ in range(count):
            body()

    def run(self):
        self.calls()
        self.dev.wait()


class Recorded(Direct):
    """Records the whole job as one graph."""

    def __init__(self, solver, dev, *, optimize=True):
        super().__init__(solver, dev)
        start = time.perf_counter()
        with dev.record(optimize=optimize) as self.graph:
            self.calls()
        self.recording_seconds = time.perf_counter() - start

    def unmerged(self):
        """On the same arrays, since where they lie in memory can change a time by a third."""
        twin = copy.copy(self)
        with self.dev.record(optimize=False) as twin.graph:
            self.calls()
        return twin

    def repeat(self, count, body, until=None):
        with self.dev.repeat(count):
            body()

    def run(self):
        self.graph.run()
        self.dev.wait()
