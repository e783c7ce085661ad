"""The pack and unpack functions against the specification's conversion rules."""

import numpy as np
import pytest

pytestmark = pytest.mark.slow_when_simulated

# The name in pack_float_to_*: the name in unpack_*_to_float, and each field's width from the lowest bit up.
FORMATS = {
    "unorm4x8": ("unorm4x8", (8, 8, 8, 8)),
    "snorm4x8": ("snorm4x8", (8, 8, 8, 8)),
    "srgb_unorm4x8": ("unorm4x8_srgb", (8, 8, 8, 8)),
    "unorm2x16": ("unorm2x16", (16, 16)),
    "snorm2x16": ("snorm2x16", (16, 16)),
    "unorm10a2": ("unorm10a2", (10, 10, 10, 2)),
    "unorm565": ("unorm565", (5, 6, 5)),
}

CONVERT = """
#include <metal_stdlib>
using namespace metal;

#define JOIN(a, b, c, d) a##b##c##d
#define NAME(a, b, c, d) JOIN(a, b, c, d)
#define CONVERT(row, format, unpack_format, components)                                \\
    packed[row * n + i] = NAME(pack_, T, _to_, format)(values[i].components);          \\
    unpacked[row * n + i].components = NAME(unpack_, unpack_format, _to_, T)(words[i]);

kernel void convert(const device vec<T, 4>* values, const device uint* words, device uint* packed,
                    device vec<T, 4>* unpacked, uint i [[thread_position_in_grid]],
                    uint n [[threads_per_grid]]) {
    STATEMENTS
}
"""


def fields_of(words, widths, signed):
    widths = np.array(widths)
    fields = (words[:, None].astype(np.int64) >> (np.cumsum(widths) - widths)) % 2**widths
    return np.where(signed & (fields >= 2 ** (widths - 1)), fields - 2**widths, fields)


@pytest.fixture(scope="module", params=[("float", np.float32), ("half", np.float16)], ids=["float", "half"])
def converted(dev, request):
    scalar, dtype = request.param
    rng = np.random.default_rng(1)
    special = np.repeat([0, 1, -1, 0.5, -0.5, 1e-3, np.nan, np.inf, -np.inf], 4).reshape(-1, 4)
    values = np.concatenate([special, rng.uniform(-1.2, 1.2, (1000, 4))]).astype(dtype)
    words = rng.integers(0, 2**32, len(values), np.uint32)
    words[:256] = np.arange(256) * 0x01010101
    words[256] = 0x80008000
    statements = "\n".join(
        f"CONVERT({row}, {name}, {unpack_name}, {'xyzw'[: len(widths)]})"
        for row, (name, (unpack_name, widths)) in enumerate(FORMATS.items())
    )
    lib = dev.compile(CONVERT.replace("STATEMENTS", statements), defines={"T": scalar})
    packed = dev.zeros((len(FORMATS), len(values)), np.uint32)
    unpacked = dev.zeros((len(FORMATS), len(values), 4), dtype)
    lib.convert(dev.array(values), dev.array(words), packed, unpacked, threads=len(values))
    return {
        name: (values, packed_row, words, unpacked_row)
        for name, packed_row, unpacked_row in zip(FORMATS, packed.numpy(), unpacked.numpy(), strict=True)
    }


@pytest.mark.parametrize("name", FORMATS)
def test_pack_clamps_and_rounds_to_nearest(converted, name):
    values, packed, _, _ = converted[name]
    widths = FORMATS[name][1]
    signed = name.startswith("snorm")
    exact = np.clip(np.nan_to_num(values[:, : len(widths)].astype(np.float64)), -1 if signed else 0, 1)
    if name.startswith("srgb"):
        colour = exact[:, :3]
        exact[:, :3] = np.where(colour < 0.0031308, 12.92 * colour, 1.055 * colour ** (1 / 2.4) - 0.055)
    exact *= 2 ** (np.array(widths) - signed) - 1
    got = fields_of(packed, widths, signed)
    # The product is rounded to a float first, which may tip a near tie.
    np.testing.assert_allclose(got, exact, rtol=2**-22, atol=0.5)
    ties = exact % 1 == 0.5
    np.testing.assert_array_equal(got[ties], np.rint(exact[ties]))


@pytest.mark.parametrize("name", FORMATS)
def test_unpack_scales_to_the_unit_range(converted, name):
    _, _, words, unpacked = converted[name]
    widths = FORMATS[name][1]
    signed = name.startswith("snorm")
    expected = np.maximum(fields_of(words, widths, signed) / (2 ** (np.array(widths) - signed) - 1), -1)
    info = np.finfo(unpacked.dtype)
    tolerance = 1.5 * float(info.eps)
    if name.startswith("srgb"):
        colour = expected[:, :3]
        expected[:, :3] = np.where(colour <= 0.04045, colour / 12.92, ((colour + 0.055) / 1.055) ** 2.4)
        tolerance = max(tolerance, 1e-5)
    got = unpacked[:, : len(widths)].astype(np.float64)
    np.testing.assert_allclose(got, expected, rtol=tolerance, atol=float(info.smallest_subnormal))
    ends = np.isin(expected, [-1, 0, 1])
    np.testing.assert_array_equal(got[ends], expected[ends])
