"""The self-test's graphs, one for each way in which the planner rewrites them. All are of integers, and so exact."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

import metalloid as mt
from metalloid._optimize.choices import Choices, imposed

from .cases import Result, case, summary
from .speed import Race, timing

COUNT = 4096
NUMBERS = np.arange(COUNT, dtype=np.uint32)
_SOURCE = "plans.metal"
_GROUP = 256
_SHAPE = (384, 512)  # of a stencil with enough rows for each of a GPU's cores


def _planned(graph: mt.Graph, got: ArrayLike, expected: ArrayLike) -> Result:
    return Result(got, expected, note=summary(graph))


@case("merged groups and copies", _SOURCE)
def _groups(dev: mt.Device, lib: mt.Library) -> Result:
    a, copy, sums = dev.array(NUMBERS), dev.zeros(COUNT, np.uint32), dev.zeros(COUNT // _GROUP, np.uint32)
    with dev.record() as graph:
        copy.fill(7)
        lib.step(copy, threads=COUNT)
        lib.group_sums(sums, copy, 8, threads=COUNT, group_size=_GROUP)
        lib.step(a, threads=COUNT)
        copy.copy_from(a)
        lib.group_sums(sums, copy, 8, threads=COUNT, group_size=_GROUP)
    graph.run(repeat=2)
    added = 2 * (21 + NUMBERS) + 4 * NUMBERS + 13 * NUMBERS
    return _planned(graph, sums.numpy(), added.reshape(-1, _GROUP).sum(axis=1))


@case("merged into one group", _SOURCE)
def _one_group(dev: mt.Device, lib: mt.Library) -> Result:
    expected = NUMBERS[:100] * 37
    a, b = dev.array(expected), dev.zeros(100, np.uint32)
    with dev.record() as graph:
        lib.chase(b, a, threads=100)
        lib.chase(a, b, threads=100)
    graph.run(repeat=3)
    for _ in range(6):
        expected = expected[expected % 100] + NUMBERS[:100]
    return _planned(graph, a.numpy(), expected)


@case("dispatches side by side", _SOURCE)
def _side_by_side(dev: mt.Device, lib: mt.Library) -> Result:
    start = NUMBERS * 37
    a, b, c, d = (dev.array(start + each) for each in range(4))
    with dev.record() as graph:
        for target, source in ((b, a), (d, c), (a, d), (c, b)):  # two pairs, with a barrier between them
            lib.chase(target, source, threads=COUNT)
    graph.run()
    expected = [start + 2, start]
    for _ in range(2):
        expected = [each[each % COUNT] + NUMBERS for each in expected]
    return _planned(graph, [a.numpy(), c.numpy()], expected)


def _stencil(dev: mt.Device, lib: mt.Library, start: NDArray[np.uint32]) -> tuple[mt.Graph, mt.Array]:
    """Two steps."""
    u, spare = dev.array(start), dev.array(start)
    with dev.record() as graph:
        lib.spread(spare, u, threads=start.shape[::-1])
        lib.spread(u, spare, threads=start.shape[::-1])
    return graph, u


def _start(shape: tuple[int, int]) -> NDArray[np.uint32]:
    return np.random.default_rng(0).integers(1 << 32, size=shape, dtype=np.uint32)


def _spread(u: NDArray[np.uint32], steps: int) -> NDArray[np.uint32]:
    for _ in range(steps):
        u[1:-1, 1:-1] += 2 * u[1:-1, :-2] + 3 * u[1:-1, 2:] + 5 * u[:-2, 1:-1] + 7 * u[2:, 1:-1]
    return u


@case("stencils tiled in time", _SOURCE)
def _tiled(dev: mt.Device, lib: mt.Library) -> Result:
    with imposed(Choices(stencils=True)):  # on Metal only tuning would choose that, and only if it is faster
        graph, u = _stencil(dev, lib, _start(_SHAPE))
    graph.run(repeat=5)
    return _planned(graph, u.numpy(), _spread(_start(_SHAPE), 10))


@case("tuning", _SOURCE)
def _tuning(dev: mt.Device, lib: mt.Library) -> Result:
    with imposed(Choices()):  # and not what the last self-test chose
        graph, u = _stencil(dev, lib, _start((40, 32)))
    graph.tune(seconds=0.2, repeat=2)
    graph.run(repeat=2)
    return _planned(graph, u.numpy(), _spread(_start((40, 32)), 4))


@timing("a stencil on 1,024 x 1,024 numbers", _SOURCE)
def _stencil_times(dev: mt.Device, lib: mt.Library) -> Race:
    graphs = {}
    for name, stencils in (("step by step", False), ("tiled in time", True)):
        with imposed(Choices(stencils=stencils)):
            graphs[name], _ = _stencil(dev, lib, _start((1024, 1024)))
    ways = {name: partial(graph.run, repeat=32) for name, graph in graphs.items()}
    return Race(ways, 64, {name: summary(graph) for name, graph in graphs.items()})
