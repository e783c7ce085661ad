"""Runs a job of random_stencils.py as direct calls and as a graph, and compares the two."""

import random

import numpy as np
from random_stencils import FORMATS, NUMPY, PRELUDE

import metalloid as mt


class Run:
    """One job's data on a device, and its work: recorded, or as direct calls."""

    def __init__(self, dev, lib, job, record):
        self._dev, self._lib, self._job, self._record = dev, lib, job, record
        self._chooser, self._rng = random.Random(job.seed), np.random.default_rng(job.seed)
        self.graphs, self._whole = [], []
        self._values = {"n": (*job.sides, 0.37), "dial": mt.Variable(5), "step": mt.Counter(2)}
        self._values |= {name: dev.zeros(words, np.uint32) for name, words in job.outputs.items()}
        self._values |= {
            name: dev.array(np.int32(make(self._rng)).ravel()) for name, make in job.inputs.items()
        }
        for number in range(len(job.kinds)):
            self._values[number, 0], self._values[number, 1] = self._pair(number)

    def _pair(self, number):
        dev, job, kind = self._dev, self._job, self._job.kinds[number]
        width, height, depth = job.extents((number, 0))
        if kind.is_texture:
            dtype, channels = FORMATS[kind.element]
            data = self._rng.integers(0, 200, (2, depth, height, width, channels)).astype(dtype)
            data = data if job.dimensions == 3 else data[:, 0]
            pair = [dev.texture(each, format=kind.element, kind=f"{job.dimensions}d") for each in data]
            self._whole += pair
            return pair
        dtype, channels = NUMPY.get(kind.element) or (self._lib.dtype("Cell"), 1)
        count, before = (
            kind.planes * depth * height * (width + kind.padding),
            self._chooser.choice([0, 0, 0, 7]),
        )
        data = self._rng.integers(0, 200, (2, before + count, channels)).astype(dtype)
        if self._chooser.random() < 0.25:  # both are views of one allocation
            self._whole += [whole := dev.array(data)]
            return whole[0][before:], whole[1][before:]
        self._whole += (pair := [dev.array(each) for each in data])
        return [each[before:] for each in pair]

    def _do(self, what, turn, **given):
        def value(name):
            return (
                given[name]
                if name in given
                else self._values[name if isinstance(name, str) else (name[0], name[1] ^ turn)]
            )

        match what:
            case "call", kernel, names, threads:
                for given["colour"] in range(1 + ("colour" in names)):
                    self._lib[kernel](*map(value, names), threads=threads)
            case "copy", target, source:
                value(target).copy_from(value(source))
            case "fill", target, _:
                value(target).view(np.uint8).fill(1)
            case "ghosts", target, _:
                row = self._job.extents(target)[0] if self._job.dimensions > 1 else 1
                value(target)[:row].copy_from(value(target)[row : 2 * row])

    def _steps(self, first=None):
        """As many as bring the fields back to their roles. With `first`, they are told their numbers as literals."""
        for turn in range(1 + self._job.takes_turns):
            for what in self._job.step:
                self._do(what, turn, **({} if first is None else {"step": first + turn}))
            if first is None:
                self._values["step"].advance()

    def _repeatable(self, calls):
        if not self._record:
            return lambda repeat: [calls() for _ in range(repeat)]
        with self._record() as graph:
            calls()
        self.graphs.append(graph)
        return graph.run

    def _change_inputs(self):
        self._values["dial"].value += 2
        for name, make in self._job.inputs.items():
            array, data = self._values[name], np.int32(make(self._rng)).ravel()
            if self._dev.name == "cpu":  # behind our back
                np.from_dlpack(array)[:] = data
            else:
                array.write(data)

    def results(self):
        chooser, form = (
            self._chooser,
            self._chooser.choice(["repeat", "repeat", "nested", "unrolled", "literal"]),
        )
        count, repeats = chooser.choice([2, 3, 5, 6, 7]), [1, chooser.choice([1, 2, 3, 5])]
        if form == "repeat":
            run, repeats = (
                self._repeatable(self._steps),
                [chooser.choice([1, 2, 7]), chooser.choice([9, 16, 37])],
            )
        elif form == "nested":
            inner = self._repeatable(self._steps)
            run = self._repeatable(lambda: (inner(count), self._do(self._job.seldom, 0)))
        else:
            firsts = range(0, 2 * count, 2) if form == "literal" else [None] * count
            run = self._repeatable(lambda: (*map(self._steps, firsts), self._do(self._job.seldom, 0)))
        for repeat in repeats:
            run(repeat)
            self._change_inputs()
        arrays = [each.numpy() for each in (*self._whole, *map(self._values.get, self._job.outputs))]
        members = [
            [each[name] for name in each.dtype.names] if each.dtype.names else [each] for each in arrays
        ]
        return [each.ravel().view(np.uint8) for own in members for each in own] + [self._values["step"].value]


def compare(dev, job, record):
    """Gives the graph's explanation."""
    lib = dev.compile(job.source)
    direct, recorded = (Run(dev, lib, job, each) for each in (None, record))
    expected, found = direct.results(), recorded.results()
    explanation = recorded.graphs[-1].explain()
    np.testing.assert_equal(
        found, expected, err_msg=f"seed {job.seed}\n{explanation}\n{job.source[len(PRELUDE) :]}"
    )
    return explanation
