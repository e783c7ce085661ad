"""The geometric functions against their definitions in float64."""

import numpy as np
import pytest

pytestmark = pytest.mark.slow_when_simulated

ETA = 1.25

EVALUATE = """
#include <metal_stdlib>
using namespace metal;

typedef vec<T, N> V;

kernel void evaluate(const device INPUT* as, const device INPUT* bs, device V* out,
                     uint i [[thread_position_in_grid]], uint n [[threads_per_grid]]) {
    V a = as[i], b = bs[i];
    STATEMENTS
}
"""


def dot(a, b):
    return np.sum(a * b, axis=1, keepdims=True)


def references(a, b):
    cosine = dot(a, b)
    k = 1 - ETA**2 * (1 - cosine**2)
    expected = {
        "dot(a, b)": cosine,
        "length(a + a)": 2 * np.sqrt(dot(a, a)),
        "length_squared(a + a)": 4 * dot(a, a),
        "distance(a, b)": np.sqrt(dot(a - b, a - b)),
        "distance_squared(a, b)": dot(a - b, a - b),
        "normalize(a + a)": a / np.sqrt(dot(a, a)),
        "faceforward(a, b, a)": np.where(cosine < 0, a, -a),
        "reflect(a, b)": a - 2 * cosine * b,
        f"refract(a, b, T({ETA}))": np.where(k < 0, 0, ETA * a - (ETA * cosine + np.sqrt(np.abs(k))) * b),
    }
    if a.shape[1] == 3:
        expected["cross(a, b)"] = np.cross(a, b)
    return expected


def direction_pairs(length, dtype):
    """Unit vectors, away from the angles at which faceforward and refract jump."""
    pairs = np.random.default_rng(1).normal(size=(2, 300, length))
    a, b = (pairs / np.linalg.norm(pairs, axis=2, keepdims=True)).astype(dtype)
    cosine = np.abs(dot(a, b))[:, 0]
    keep = (cosine > 0.05) & (np.abs(cosine - np.sqrt(1 - ETA**-2)) > 0.05)
    return a[keep], b[keep]


@pytest.mark.parametrize(
    ("scalar", "length", "stored"),
    [
        ("float", 2, "float2"),
        ("float", 3, "packed_float3"),
        ("float", 4, "float4"),
        ("half", 3, "packed_half3"),
    ],
)
def test_geometric_functions(dev, scalar, length, stored):
    dtype = {"float": np.float32, "half": np.float16}[scalar]
    a, b = direction_pairs(length, dtype)
    expected = references(a.astype(np.float64), b.astype(np.float64))
    statements = "\n".join(f"out[{row} * n + i] = V({text});" for row, text in enumerate(expected))
    defines = {"T": scalar, "N": length, "INPUT": stored}
    lib = dev.compile(EVALUATE.replace("STATEMENTS", statements), defines=defines)
    out = dev.zeros((len(expected), len(a), 2 if length == 2 else 4), dtype)
    lib.evaluate(dev.array(a), dev.array(b), out, threads=len(a))
    tolerance = 8 * float(np.finfo(dtype).eps)
    for got, (text, values) in zip(out.numpy()[..., :length], expected.items(), strict=True):
        np.testing.assert_allclose(
            got, np.broadcast_to(values, got.shape), rtol=0, atol=tolerance, err_msg=text
        )
