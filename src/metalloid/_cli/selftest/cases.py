"""The self-test's jobs. They run in this order, so those likeliest to end the process come last.

Expected values come from NumPy. A case with floats takes its tolerance from `_demos/accuracy.py`, or uses numbers
that every rounding leaves exact.
"""

import re
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

import metalloid as mt
from metalloid._demos import accuracy

_DETAILS = (" ", "Merging stops", "Its plan")  # how those lines of explain() start
_TELLING = re.compile(r"merged \(|does not compile")
_COUNT = 4096
_NUMBERS = np.arange(_COUNT, dtype=np.uint32)
_REALS = np.arange(-_COUNT // 2, _COUNT // 2, dtype=np.float32) / 512  # whose sums are exact
# As its authors give it.
_PHILOX_OF_ZERO = np.array([0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8], np.uint32)


class Result(NamedTuple):
    got: ArrayLike
    expected: ArrayLike
    tolerance: ArrayLike = 0
    note: str = ""  # printed under the verdict


class Unavailable(Exception):
    """A case raises this where the device lacks what it needs, and is then skipped."""


Job: TypeAlias = Callable[[mt.Device, mt.Library], Result]


class Case(NamedTuple):
    name: str
    source: str
    run: Job
    only_on: str | None = None  # a device's name
    after_timings: bool = False


CASES: list[Case] = []


def case(
    name: str, source: str = "basics.metal", *, only_on: str | None = None, after_timings: bool = False
) -> Callable[[Job], Job]:
    """Apple's compiler takes a file whole or not at all, so a feature that it may lack gets a file of its own."""

    def add(job: Job) -> Job:
        CASES.append(Case(name, source, job, only_on, after_timings))
        return job

    return add


def record(dev: mt.Device, work: Callable[[], object], *, optimize: bool, indirect: bool) -> mt.Graph:
    was_indirect, dev.indirect_replay = dev.indirect_replay, indirect
    try:
        with dev.record(optimize=optimize) as graph:
            work()
    finally:
        dev.indirect_replay = was_indirect
    return graph


def summary(graph: mt.Graph) -> str:
    """How it is merged and replayed."""
    lines = graph.explain().splitlines()
    return "\n".join(line for line in lines if _TELLING.search(line) or not line.startswith(_DETAILS))


@case("fills and copies")
def _transfers(dev: mt.Device, lib: mt.Library) -> Result:
    expected = _NUMBERS.view(np.uint8).copy()
    array = dev.array(expected)
    array[3:1000].fill(7)
    array[2001:3001].copy_from(array[500:1500])
    array[4096:].write(_NUMBERS[:3072].view(np.uint8))
    expected[3:1000] = 7
    expected[2001:3001] = expected[500:1500]
    expected[4096:] = _NUMBERS[:3072].view(np.uint8)
    return Result(array.numpy(), expected)


@case("arithmetic and structs")
def _arithmetic(dev: mt.Device, lib: mt.Library) -> Result:
    out = dev.zeros((_COUNT, 4))
    lib.arithmetic(out, _REALS, {"gain": (1, 0.125, 2), "shift": 3, "bias": 0.5}, threads=_COUNT)
    x = _REALS.astype(np.float64) + 0.5
    expected = np.stack([np.sin(x), np.exp(x) / 8, 2 * np.sqrt(np.abs(x)), _NUMBERS >> 3], axis=1)
    return Result(out.numpy(), expected, accuracy.ulps((4, 4, 1, 0), expected))


@case("edge groups")
def _edge_groups(dev: mt.Device, lib: mt.Library) -> Result:
    out = dev.zeros((13, 21), np.uint32)
    lib.positions(out, threads=(21, 13), group_size=(8, 4))
    y, x = np.indices(out.shape)
    return Result(out.numpy(), x + 100 * y + 10000 * np.where(x < 16, 8, 5) * np.where(y < 12, 4, 1))


@case("barriers and SIMD groups")
def _groups(dev: mt.Device, lib: mt.Library) -> Result:
    out = dev.zeros(_COUNT, np.uint32)
    lib.sums(out, _NUMBERS, 8, groups=_COUNT // 256, group_size=256)
    return Result(out.numpy(), _NUMBERS.reshape(-1, 256).sum(axis=1).repeat(256))


@case("atomics, random numbers")
def _atomics(dev: mt.Device, lib: mt.Library) -> Result:
    bins, expected = dev.zeros(16, np.uint32), np.zeros(16, np.uint32)
    lib.histogram(bins, 0, threads=_COUNT)
    np.add.at(expected, _NUMBERS // 7 % 16, _PHILOX_OF_ZERO[_NUMBERS % 4])
    return Result(bins.numpy(), expected)


@case("function constants")
def _constants(dev: mt.Device, lib: mt.Library) -> Result:
    array = dev.array(_NUMBERS)
    lib.scale.specialize(factor=5)(array, threads=_COUNT)
    return Result(array.numpy(), 5 * _NUMBERS)


@case("the profiler's clock")
def _clock(dev: mt.Device, lib: mt.Library) -> Result:
    array = dev.array(_NUMBERS)
    for _ in range(4):  # until nothing is left to build
        lib.mix_in(array, 1, threads=_COUNT)
    dev.wait()
    start = perf_counter()
    with mt.profile() as profile:
        lib.mix_in(array, 1, threads=_COUNT)
        dev.wait()
    elapsed, seconds = perf_counter() - start, profile.kernels["mix_in"].gpu
    if seconds is None:
        raise Unavailable("The device gives no times.")
    return Result(
        0 < seconds < elapsed, True, note=f"{1e6 * seconds:.2f} us on the device, of {1e6 * elapsed:.0f} us"
    )


@case("groups that hand data on", "hand_over.metal")
def _hand_over(dev: mt.Device, lib: mt.Library) -> Result:
    if not lib.kernels:
        raise Unavailable("It needs Metal 3.2.")
    parts, ticket, totals = (dev.zeros(count, np.uint32) for count in (256, 1, 8))
    for turn in range(8):  # each leaves values that the next must not see
        ticket.fill(0)
        lib.last_adds_up(parts, ticket, totals, turn, groups=256, group_size=32)
    return Result(totals.numpy(), np.arange(256).sum() + 256 * np.arange(8))


@case("textures and samplers")
def _textures(dev: mt.Device, lib: mt.Library) -> Result:
    out, texels = dev.texture(shape=(16, 32), format="rgba32float"), (_NUMBERS[:512] * 37).astype(np.uint8)
    image = dev.texture(texels.reshape(8, 16, 4))
    lib.resample(image, dev.sampler(filter="linear", address="repeat"), out, threads=out)
    expected = texels.reshape(8, 16, 4) / 255
    for axis in (0, 1):  # each sample lies a quarter of the way to the next texel
        doubled = expected.repeat(2, axis)
        expected = (np.roll(doubled, 1, axis) + 2 * doubled + np.roll(doubled, -1, axis)) / 4
    # The specification does not bound a filter. GPUs have weights of 8 bits, so allow one step on each axis.
    return Result(out.numpy(), expected, accuracy.TEXEL_READ + 2 / 256)


@case("drawing")
def _draw(dev: mt.Device, lib: mt.Library) -> Result:
    target = dev.texture(shape=(16, 32), format="rgba32float")
    dev.draw(lib.cover, lib.shade, target=target, vertices=3, fragment_args=[0.25])
    y, x = np.indices((16, 32)) + 0.5
    expected = np.stack(np.broadcast_arrays(x / 32, 1 - y / 16, 0.25, 1), axis=-1)
    # Nor does it bound interpolation. A sixteenth of a pixel still tells its centre from its corner.
    return Result(target.numpy(), expected, (1 / 32 / 16, 1 / 16 / 16, 0, 0))


@case("layers and texture buffers", "rows.metal")
def _rows(dev: mt.Device, lib: mt.Library) -> Result:
    rows = _NUMBERS[:15].reshape(3, 5)
    out = dev.texture(shape=(15,), format="r32uint", kind="buffer")
    lib.flatten(dev.texture(rows, kind="1d_array"), out, threads=(5, 3))
    return Result(out.numpy(), rows.ravel())


@case("argument buffers")
def _argument_buffer(dev: mt.Device, lib: mt.Library) -> Result:
    sums, values = dev.zeros(_COUNT - 2), dev.array(_REALS)
    try:
        lib.gather({"values": values[1:], "sums": sums}, threads=sums.size)
    except mt.DeviceError as error:
        raise Unavailable(error) from None
    return Result(sums.numpy(), _REALS[1:-1] + _REALS[2:])


def _replay(dev: mt.Device, lib: mt.Library, *, optimize: bool, indirect: bool) -> Result:
    a, b = dev.array(_NUMBERS), dev.zeros(_COUNT, np.uint32)
    key, step = mt.Variable(1), mt.Counter()

    def one_pass() -> None:
        lib.mix_in(a, key, threads=_COUNT)
        lib.mix_in(a, step, threads=_COUNT)
        lib.reverse(b, a, threads=_COUNT)
        step.advance()

    graph = record(dev, one_pass, optimize=optimize, indirect=indirect)
    for value in (3, 5):
        key.value = value
        graph.run(repeat=50)
    mixed, expected = _NUMBERS, np.zeros_like(_NUMBERS)
    for number in range(100):
        mixed = (mixed * 31 + (3 if number < 50 else 5) + _NUMBERS) * 31 + number + _NUMBERS
        expected += mixed[::-1]
    return Result(b.numpy(), expected, note=summary(graph))


case("replay, not indirect")(partial(_replay, optimize=False, indirect=False))
case("replay")(partial(_replay, optimize=False, indirect=True))
case("replay, merged")(partial(_replay, optimize=True, indirect=True))
