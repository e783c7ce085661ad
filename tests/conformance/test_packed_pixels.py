"""Numbers that are stored as pixel formats store them."""

import numpy as np
import pytest

pytestmark = pytest.mark.slow_when_simulated

SOURCE = """
#include <metal_stdlib>
using namespace metal;

struct Pixels {
    rgba8unorm<float4> bytes;
    srgba8unorm<float4> gamma;
    rg16snorm<float2> pair;
    rgb10a2<float4> tens;
    rg11b10f<float3> small;
    rgb9e5<float3> shared;
};
static_assert(sizeof(rgba16unorm<half4>) == 8 && alignof(rgba16unorm<half4>) == 2, "");
static_assert(sizeof(r8snorm<half>) == 1 && alignof(rgba8unorm<half4>) == 1, "");

kernel void there_and_back(const device float4* in, device uint* words, device float4* out,
                           uint i [[thread_position_in_grid]]) {
    device Pixels& p = ((device Pixels*)words)[i];
    const float4 v = in[i];
    p.bytes = v;
    p.gamma = v;
    p.pair = v.xy;
    p.tens = v;
    p.small = v.xyz * 100;
    p.shared = v.xyz * 100;
    out += 6 * i;
    out[0] = p.bytes;
    out[1] = p.gamma;
    out[2].xy = float2(p.pair);
    out[3] = p.tens;
    out[4].xyz = float3(p.small);
    out[5].xyz = float3(p.shared);
}
"""


def test_packed_pixels_round_to_their_nearest_value(dev):
    given = np.random.default_rng(0).uniform(-0.2, 1.2, (200, 4)).astype(np.float32)
    words, out = np.zeros((200, 6), np.uint32), np.zeros((200, 6, 4), np.float32)
    dev.compile(SOURCE).there_and_back(given, words, out, threads=200)

    unit = given.clip(0, 1).astype(np.float64)
    np.testing.assert_array_equal(words.view(np.uint8)[:, :4], np.rint(unit * 255))
    np.testing.assert_allclose(out[:, 0], np.rint(unit * 255) / 255, rtol=1e-6)

    encoded = np.where(unit < 0.0031308, 12.92 * unit, 1.055 * unit ** (1 / 2.4) - 0.055)
    encoded[:, 3] = unit[:, 3]
    np.testing.assert_allclose(words.view(np.uint8)[:, 4:8], encoded * 255, atol=0.501)
    np.testing.assert_allclose(out[:, 1], unit, atol=0.005)

    np.testing.assert_allclose(words.view(np.int16)[:, 4:6], given[:, :2].clip(-1, 1) * 32767, atol=0.51)
    np.testing.assert_allclose(out[:, 2, :2], given[:, :2].clip(-1, 1), atol=2e-5)

    levels = np.array([1023, 1023, 1023, 3])
    np.testing.assert_allclose(out[:, 3], np.rint(unit * levels) / levels, rtol=1e-6)

    bright = (given[:, :3] * np.float32(100)).clip(0).astype(np.float64)
    step = np.ldexp(1.0, np.frexp(bright)[1] - [7, 7, 6])
    np.testing.assert_array_equal(out[:, 4, :3], np.rint(bright / step) * step)
    red_as_half = (words[:, 4] % 2048 << 4).astype(np.uint16).view(np.float16)
    np.testing.assert_array_equal(red_as_half, out[:, 4, 0])

    step = np.ldexp(1.0, (words[:, 5:] >> 27).astype(int) - 24)
    integers = words[:, 5:] >> [0, 9, 18] & 511
    np.testing.assert_array_equal(out[:, 5, :3], integers * step)
    np.testing.assert_array_equal(integers, np.floor(bright / step + 0.5))
    assert (integers.max(axis=1)[bright.any(axis=1)] >= 256).all()
