import numpy as np
import pytest
from expression_table import check_expressions

import metalloid as mt

pytestmark = pytest.mark.slow_when_simulated

HEADER = "#include <metal_stdlib>\nusing namespace metal;\n"
INDEX = "uint i [[thread_position_in_grid]]"
SIZES = {"bool": 1, "char": 1, "uchar": 1, "short": 2, "ushort": 2, "half": 2, "bfloat": 2}
SIZES |= {"int": 4, "uint": 4, "float": 4, "long": 8, "ulong": 8}


def test_layouts(dev):
    layouts = dict.fromkeys(["size_t", "ptrdiff_t", "int64_t", "uint64_t"], (8, 8))
    for name, size in SIZES.items():
        layouts[name] = (size, size)
        for length, padded in [(2, 2), (3, 4), (4, 4)]:
            layouts[f"{name}{length}"] = (padded * size, padded * size)
            if name != "bool":
                layouts[f"packed_{name}{length}"] = (length * size, size)
            if name in ("half", "float"):
                for columns in (2, 3, 4):
                    layouts[f"{name}{columns}x{length}"] = (columns * padded * size, padded * size)
    layouts |= {"Padded": (32, 16), "Tight": (16, 4), "Nested": (48, 16), "atomic_uint": (4, 4)}
    declarations = """
        struct Padded { float3 position; float mass; };
        struct Tight { packed_float3 position; float mass; };
        struct Nested { Padded first; bool flag; };
    """
    cases = {f"int2(sizeof({name}), alignof({name}))": layout for name, layout in layouts.items()}
    check_expressions(dev, cases, declarations=declarations)


def test_float_to_integer_truncates_and_saturates(dev):
    targets = {"char": np.int8, "uchar": np.uint8, "short": np.int16, "ushort": np.uint16}
    targets |= {"int": np.int32, "uint": np.uint32, "long": np.int64}
    stores = "".join(f"*out++ = {name}(x[i]); *out++ = {name}2(float2(x[i])).y;" for name in targets)
    source = (
        f"kernel void convert(device const float* x, device long* out, {INDEX}) {{ out += 14 * i; {stores} }}"
    )
    values = [0, 0.9, -0.9, 1.5, -1.5, 127.9, 128, 300, -300, 7e4, -7e4, 3e9, -3e9, 1e30, -1e30]
    x = np.array([*values, np.inf, -np.inf, np.nan], np.float32)
    out = np.zeros((len(x), len(targets), 2), np.int64)
    dev.compile(HEADER + source).convert(x, out, threads=len(x))

    whole = [int(value) for value in np.nan_to_num(x)]
    limits = [np.iinfo(dtype) for dtype in targets.values()]
    assert out.tolist() == [[[min(max(value, to.min), to.max)] * 2 for to in limits] for value in whole]


def test_shift_counts_are_masked(dev):
    source = f"""
        kernel void shift(device const uint* counts, device long* out, {INDEX}) {{
            uint n = counts[i];
            out[4 * i] = 5u << n;
            out[4 * i + 1] = 0xf0000000u >> n;
            out[4 * i + 2] = -1000000 >> n;
            out[4 * i + 3] = (1ul << 62) >> n;
        }}
    """
    counts = [0, 1, 31, 32, 33, 63, 64, 65, 2**32 - 1]
    out = np.zeros((len(counts), 4), np.int64)
    dev.compile(HEADER + source).shift(np.array(counts, np.uint32), out, threads=len(counts))
    expected = [
        [(5 << n % 32) % 2**32, 0xF0000000 >> n % 32, -1000000 >> n % 32, 2**62 >> n % 64] for n in counts
    ]
    assert out.tolist() == expected


def test_literal_shift_counts_are_masked(dev):
    cases = {
        "1u << 33": 2,
        "8 >> 34": 2,
        "1ul << 65": 2,
        "uint x = 3; x << 32": 3,
        "uint x = 3; x <<= 34; x": 12,
        "int2(1, 2) << 33": [2, 4],
    }
    check_expressions(dev, cases)


def test_integer_division_never_traps(dev):
    source = f"""
        kernel void divide(device const int* a, device const int* b, device int* out, {INDEX}) {{
            out[4 * i] = a[i] / b[i];
            out[4 * i + 1] = a[i] % b[i];
            out[4 * i + 2] = (int2(a[i]) / b[i]).y;
            out[4 * i + 3] = ulong(a[i]) / ulong(b[i]);
        }}
    """
    a = np.array([7, -(2**31), 0, 17], np.int32)
    b = np.array([0, -1, 0, 5], np.int32)
    out = np.zeros((4, 4), np.int32)
    dev.compile(HEADER + source).divide(a, b, out, threads=4)
    # The other threads' values are unspecified.
    assert out[3].tolist() == [3, 2, 3, 3]


def test_64_bit_integers(dev):
    source = f"""
        kernel void wide(device const ulong* a, device const ulong* b, device ulong* out, {INDEX}) {{
            out[4 * i] = a[i] * b[i] + 0x123456789abcdef0ul;
            out[4 * i + 1] = a[i] / b[i];
            out[4 * i + 2] = a[i] % b[i];
            out[4 * i + 3] = long(a[i]) >> 40;
        }}
    """
    rng = np.random.default_rng(0)
    a = rng.integers(0, 2**64, 64, np.uint64)
    b = rng.integers(1, 2**40, 64, np.uint64)
    out = np.zeros((64, 4), np.uint64)
    dev.compile(HEADER + source).wide(a, b, out, threads=64)
    signed_shift = (a.view(np.int64) >> 40).view(np.uint64)
    np.testing.assert_array_equal(out.T, [a * b + np.uint64(0x123456789ABCDEF0), a // b, a % b, signed_shift])


@pytest.mark.parametrize("name", ["half", "bfloat"])
def test_16_bit_floats_round_to_nearest_even(dev, name):
    dtype = np.float16 if name == "half" else pytest.importorskip("ml_dtypes").bfloat16
    source = f"""
        kernel void narrow(device const float* x, device const float* y, device float* out, {INDEX}) {{
            T a = T(x[i]), b = T(y[i]);
            T results[] = {{a, -a, a + b, a - b, a * b, a / b, (vec<T, 2>(a) * b).y, T(a < b)}};
            for (int k = 0; k < 8; k++) out[8 * i + k] = results[k];
        }}
    """
    x, y = np.random.default_rng(1).normal(0, 30, (2, 500)).astype(np.float32)
    ties = [1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11, 1 + 3 * 2**-11]
    x[:9] = [*ties, 65520, np.finfo(np.float32).max, np.inf, np.nan, 0]
    x.view(np.uint32)[9] = 0x7FFFFFFF
    out = np.zeros((500, 8), np.float32)
    dev.compile(HEADER + source, defines={"T": name}).narrow(x, y, out, threads=500)

    with np.errstate(all="ignore"):
        a, b = x.astype(dtype), y.astype(dtype)
        expected = [a, -a, a + b, a - b, a * b, a / b, a * b, a < b]
    np.testing.assert_array_equal(out.T, [e.astype(np.float32) for e in expected])


def test_types_of_mixed_arithmetic(dev):
    cases = {
        "is_same_v<decltype(1.0), float>": True,
        "is_same_v<decltype(h * h), half>": True,
        "is_same_v<decltype(h * 2), half>": True,
        "is_same_v<decltype(h * 2.0), float>": True,
        "is_same_v<decltype(b * b), bfloat>": True,
        "is_same_v<decltype(2 * b), bfloat>": True,
        "is_same_v<decltype(b * 2.0f), float>": True,
        "float wide = b; wide += b; wide": 3,
        "b += 1; b *= b; b++; b": 7.25,
        "bfloat zero = 0; b > zero ? b : zero": 1.5,
        "int2(half(b) * 2, int(b))": [3, 1],
        "char(200) < 0": True,
    }
    check_expressions(dev, cases, setup="half h = 1.5h; bfloat b = 1.5bf;")


def test_as_type_keeps_the_bits(dev):
    cases = {
        "as_type<uint>(1.0f) == 0x3f800000": True,
        "as_type<float>(0xc0200000)": -2.5,
        "as_type<ushort>(1.0h)": 0x3C00,
        "as_type<ushort>(1.0bf)": 0x3F80,
        "as_type<uchar4>(0x04030201)": [1, 2, 3, 4],
        "as_type<half2>(0x40003c00)": [1, 2],
        "as_type<uint2>(0x200000001ul)": [1, 2],
        "as_type<float3>(float4(1, 2, 3, 4))": [1, 2, 3],
        "as_type<int2>(float4(0, 0, -0.0f, 0).zy)": [-(2**31), 0],
    }
    check_expressions(dev, cases)


@pytest.mark.parametrize("statement", ["as_type<short>(x);", "bfloat b = x;", "bfloat(x) + half(x);"])
def test_conversions_that_metal_forbids_do_not_compile(dev, statement):
    with pytest.raises(mt.CompileError):
        dev.compile(HEADER + f"kernel void k(constant float& x) {{ {statement} }}")


def test_a_narrow_store_takes_the_low_bits_of_a_float(dev):
    lib = dev.compile("""
        kernel void low(device uchar* bytes, device ushort* shorts, device uchar2* pairs, const device float* x,
                        uint i [[thread_position_in_grid]]) {
            uint bits = as_type<uint>(x[i] * 3);
            bytes[i] = bits;
            shorts[i] = as_type<uint>(x[i] * 5);
            pairs[i] = uchar2(as_type<ushort>(half(x[i])), bits);
        }""")
    x = np.random.default_rng(0).random(64, dtype=np.float32)
    low, shorts, pairs = dev.zeros(64, np.uint8), dev.zeros(64, np.uint16), dev.zeros((64, 2), np.uint8)
    lib.low(low, shorts, pairs, x, threads=64)
    expected = (x * np.float32(3)).view(np.uint8)[::4]
    np.testing.assert_array_equal(low.numpy(), expected)
    np.testing.assert_array_equal(shorts.numpy(), (x * np.float32(5)).view(np.uint16)[::2])
    np.testing.assert_array_equal(pairs.numpy().T, [x.astype(np.float16).view(np.uint8)[::2], expected])


def test_bit_fields_that_share_three_bytes(dev):
    lib = dev.compile("""
    struct Fields { uint low : 12, high : 12; uchar rest; };
    kernel void unpack(device uint* a) {
        Fields fields{a[0], a[1], 0};
        a[2] = fields.low;
        a[3] = fields.high;
    }""")
    a = dev.array(np.array([7, 45, 0, 0], np.uint32))
    lib.unpack(a, threads=1)
    assert a.numpy().tolist() == [7, 45, 7, 45]
