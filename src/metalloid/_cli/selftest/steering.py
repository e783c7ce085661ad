"""The self-test's graphs that the device steers: one for each way in which Metal is made to skip or count work."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

import metalloid as mt

from .cases import Result, case, record, summary
from .speed import Race, timing

_SOURCE = "steering.metal"
_GROUP, _PASSES, _LIMIT = 64, 25, 100_000
_NUMBERS = np.arange(_GROUP * _PASSES, dtype=np.uint32)


def _stepped(times: NDArray[np.uint32] | int) -> NDArray[np.uint32]:
    a = _NUMBERS
    for turn in range(np.max(times)):
        a = np.where(turn < times, a * 3 + _NUMBERS, a)
    return a


def _loop(dev: mt.Device, lib: mt.Library, *, indirect: bool) -> Result:
    a, ticks, flags = dev.array(_NUMBERS), dev.zeros(1, np.uint32), dev.zeros(2, np.uint32)

    def work() -> None:
        with dev.repeat(_LIMIT, until=flags[0]):
            lib.tick(ticks, flags, _PASSES, threads=1)
            lib.step(a, threads=a.size, group_size=_GROUP)
            with dev.when(flags[1]):
                lib.step(a, threads=a.size, group_size=_GROUP)

    graph = record(dev, work, optimize=indirect, indirect=indirect)
    graph.run()
    return Result(a.numpy(), _stepped(_PASSES + _PASSES // 3), note=summary(graph))


case("a loop that stops, not indirect", _SOURCE)(partial(_loop, indirect=False))
case("a loop that stops", _SOURCE)(partial(_loop, indirect=True))


@case("groups from an array", _SOURCE)
def _counted(dev: mt.Device, lib: mt.Library) -> Result:
    a, ticks, flags = dev.array(_NUMBERS), dev.zeros(1, np.uint32), dev.zeros(2, np.uint32)
    with dev.record() as graph:
        lib.step(a, groups=ticks, group_size=_GROUP)  # of no groups at first
        lib.step(a, groups=ticks, group_size=_GROUP)
        lib.tick(ticks, flags, 0, threads=1)
    graph.run(repeat=_PASSES)
    return Result(a.numpy(), _stepped(2 * (_PASSES - 1 - _NUMBERS // _GROUP)), note=summary(graph))


@case("a film of a texture", _SOURCE)
def _film(dev: mt.Device, lib: mt.Library) -> Result:
    image, film = dev.texture(shape=(5, 7), format="r32uint"), dev.zeros((6, 5, 7), np.uint32)
    ticks, flags = dev.zeros(1, np.uint32), dev.zeros(2, np.uint32)
    with dev.record() as graph:
        image.fill(10)
        with dev.repeat(len(film), until=flags[0]) as frame:
            lib.brighten(image, threads=image)
            film[frame].copy_from(image)
            lib.tick(ticks, flags, 4, threads=1)
    graph.run()
    return Result(
        film.numpy(), np.multiply.outer([11, 12, 13, 14, 0, 0], np.ones((5, 7))), note=summary(graph)
    )


@timing("a loop that stops, for each pass", _SOURCE)
def _stopping(dev: mt.Device, lib: mt.Library) -> Race:
    a, ticks, flags, passes = dev.array(_NUMBERS), dev.zeros(1, np.uint32), dev.zeros(2, np.uint32), 200

    def graph_of(count: int, until: mt.Array | None) -> mt.Graph:
        with dev.record(merge=False) as graph:
            ticks.fill(0)
            flags.fill(0)
            with dev.repeat(count, until=until):
                lib.step(a, threads=a.size)
                lib.tick(ticks, flags, passes, threads=1)
        return graph

    graphs = {"a fixed count": graph_of(passes, None), "until a flag": graph_of(_LIMIT, flags[0])}
    return Race({name: graph.run for name, graph in graphs.items()}, passes, {})
