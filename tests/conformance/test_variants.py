"""What a variant pins changes a kernel's code, and never its results."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

SOURCE = """#include <metal_stdlib>
using namespace metal;
#define THREAD uint i [[thread_position_in_grid]]
kernel void offset(device float* to, const device float* from, constant uint& n, THREAD) { to[i] = n * 0.3f + from[i]; }

struct Held { array<texture2d<float>, 2> pair; texture2d<uint> counts; };
kernel void pick(device float4* to, constant Held& held, texture2d<float> own, THREAD) {
    texture2d<float> chosen = own;
    if (i != 2) chosen = held.pair[i % 2];
    to[i] = chosen.read(uint2(0));
    to[i + 4] = held.pair[i % 2].read(uint2(0)) + float4(held.counts.read(uint2(0)));
}
"""


@pytest.fixture(scope="module")
def lib(dev):
    return dev.compile(SOURCE)


def test_a_pinned_factor_is_rounded_as_in_a_direct_call(dev, lib):
    values, direct, replayed = (
        dev.array(np.linspace(-300, -290, 64), np.float32),
        dev.zeros(64),
        dev.zeros(64),
    )
    lib.offset(direct, values, 987, threads=64)
    with dev.record() as graph:
        lib.offset(replayed, values, 987, threads=64)
    graph.run()
    assert_allclose(direct.numpy(), 987 * 0.3 + values.numpy(), atol=1e-4)
    assert_array_equal(replayed.numpy(), direct.numpy())


def test_held_textures_keep_their_own_formats(dev, lib):
    def texel(numbers, format_):
        return dev.texture(np.array([[numbers]], "f4" if "float" in format_ else "u1"), format=format_)

    first, own = texel([255, 0, 51, 0], "rgba8unorm"), texel([5, 6, 7, 8], "rgba32float")
    counts, to = texel([10, 20, 30, 40], "rgba8uint"), dev.zeros((8, 4))
    for format_, second in (("rgba8unorm", [0, 1, 0.4, 1]), ("bgra8unorm", [0.4, 1, 0, 1])):
        lib.pick(to, ([first, texel([0, 255, 102, 255], format_)], counts), own, threads=4)
        held = np.array([[1, 0, 0.2, 0], second] * 2)
        expected = [held[0], held[1], [5, 6, 7, 8], held[3], *(held + np.array([10, 20, 30, 40]))]
        assert_allclose(to.numpy(), expected, rtol=1e-6)
