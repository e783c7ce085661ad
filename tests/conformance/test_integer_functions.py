"""The integer functions in every width, against Python's unbounded integers."""

import itertools

import numpy as np
import pytest
from expression_table import INTEGERS

pytestmark = pytest.mark.slow_when_simulated


def references(info, x, y, z):
    """The value of each expression, before it wraps to the type."""
    width = info.bits
    digits = format(x % 2**width, f"0{width}b")
    turn = y % width
    offset = y % width
    count = z % width + 1 if offset + z % width < width else 0
    field = (x >> offset) % 2**count
    negative_field = info.min < 0 and count > 0 and field >> (count - 1)
    mask = (2**count - 1) << offset

    def saturated(value):
        return min(max(value, info.min), info.max)

    return {
        "abs(x)": abs(x),
        "absdiff(x, y)": abs(x - y),
        "addsat(x, y)": saturated(x + y),
        "subsat(x, y)": saturated(x - y),
        "madsat(x, y, z)": saturated(x * y + z),
        "hadd(x, y)": (x + y) >> 1,
        "rhadd(x, y)": (x + y + 1) >> 1,
        "mulhi(x, y)": x * y >> width,
        "madhi(x, y, z)": (x * y >> width) + z,
        "min(x, y)": min(x, y),
        "max(x, y)": max(x, y),
        "min3(x, y, z)": min(x, y, z),
        "max3(x, y, z)": max(x, y, z),
        "median3(x, y, z)": sorted([x, y, z])[1],
        "clamp(x, min(y, z), max(y, z))": sorted([x, y, z])[1],
        "select(x, y, x < z)": y if x < z else x,
        "clz(x)": width - len(digits.lstrip("0")),
        "ctz(x)": width - len(digits.rstrip("0")),
        "popcount(x)": digits.count("1"),
        "reverse_bits(x)": int(digits[::-1], 2),
        "rotate(x, y)": int(digits[turn:] + digits[:turn], 2),
        "extract_bits(x, offset, count)": field - 2**count if negative_field else field,
        "insert_bits(x, z, offset, count)": x & ~mask | z << offset & mask,
    }


EVALUATE = """
#include <metal_stdlib>
using namespace metal;

template <class V> void evaluate(V x, V y, V z, uint offset, uint count, device V* out, uint n) {
    STATEMENTS
}

// The pair's second component holds the case, and its first holds the arguments in another order.
kernel void both(const device T* in, device T* scalars, device vec<T, 2>* pairs,
                 uint i [[thread_position_in_grid]], uint n [[threads_per_grid]]) {
    T x = in[i], y = in[n + i], z = in[2 * n + i];
    uint width = 8 * sizeof(T);
    uint offset = uint(y) % width;
    uint count = offset + uint(z) % width < width ? uint(z) % width + 1 : 0;
    evaluate(x, y, z, offset, count, scalars + i, n);
    evaluate(vec<T, 2>(z, x), vec<T, 2>(x, y), vec<T, 2>(y, z), offset, count, pairs + i, n);
}
"""


@pytest.mark.parametrize("name", INTEGERS)
def test_functions_of_scalars_and_vectors(dev, name):
    dtype = INTEGERS[name]
    info = np.iinfo(dtype)
    edges = [0, 1, 5, info.max // 2 + 1, info.max, info.min, info.min + 1, -1 if info.min else info.max - 1]
    rng = np.random.default_rng(1)
    random = rng.integers(info.min, info.max, (300, 3), dtype, endpoint=True)
    smaller = random >> rng.integers(0, info.bits, random.shape, dtype)
    cases = np.concatenate([np.array(list(itertools.product(edges, repeat=3)), dtype), random, smaller])
    expected = [references(info, *case) for case in cases.tolist()]
    texts = list(expected[0])

    statements = "\n".join(f"out[{row} * n] = V({text});" for row, text in enumerate(texts))
    lib = dev.compile(EVALUATE.replace("STATEMENTS", statements), defines={"T": name})
    scalars = dev.zeros((len(texts), len(cases)), dtype)
    pairs = dev.zeros((len(texts), len(cases), 2), dtype)
    lib.both(dev.array(cases.T.copy()), scalars, pairs, threads=len(cases))

    for got in (scalars.numpy(), pairs.numpy()[..., 1]):
        for row, text in enumerate(texts):
            wrapped = [(case[text] - info.min) % 2**info.bits + info.min for case in expected]
            np.testing.assert_array_equal(got[row], np.array(wrapped, dtype), err_msg=text)


def test_24_bit_products_keep_the_low_32_bits(dev):
    lib = dev.compile("""
        #include <metal_stdlib>
        using namespace metal;
        kernel void products(const device int* in, device int4* out, uint i [[thread_position_in_grid]]) {
            int x = in[3 * i], y = in[3 * i + 1], z = in[3 * i + 2];
            uint u = uint(abs(x)), v = uint(abs(y));
            out[i] = int4(mul24(x, y), mad24(x, y, z), int(mul24(u, v)), int(mad24(u, v, uint(z))));
        }""")
    cases = np.random.default_rng(2).integers(-(2**23), 2**23, (200, 3))
    out = dev.zeros((len(cases), 4), np.int32)
    lib.products(dev.array(cases, np.int32), out, threads=len(cases))
    x, y, z = cases.T
    expected = np.stack([x * y, x * y + z, abs(x * y), abs(x * y) + z], axis=1)
    np.testing.assert_array_equal(out.numpy(), expected.astype(np.int32))
