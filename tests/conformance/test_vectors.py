import numpy as np
import pytest
from expression_table import INTEGERS, check_expressions

import metalloid as mt

pytestmark = pytest.mark.slow_when_simulated

HEADER = "#include <metal_stdlib>\nusing namespace metal;\n"
SETUP = "float4 v(1, 2, 3, 4);"


def test_constructors(dev):
    cases = {
        "float4()": [0, 0, 0, 0],
        "float3(7)": [7, 7, 7],
        "float4 a = 0; a": [0, 0, 0, 0],
        "float4 a = {0}; a": [0, 0, 0, 0],
        "float3 a = {1, 2, 3}; a": [1, 2, 3],
        "v = {4, 3, 2, 1}; v": [4, 3, 2, 1],
        "float2(1, 2.5f)": [1, 2.5],
        "float3(v.zw, 9)": [3, 4, 9],
        "float3(9, v.zw)": [9, 3, 4],
        "float4(v.zw, v.xy)": [3, 4, 1, 2],
        "float4(v.xy, 8, 9)": [1, 2, 8, 9],
        "float4(8, v.xy, 9)": [8, 1, 2, 9],
        "float4(8, 9, v.xy)": [8, 9, 1, 2],
        "float4(v.rgb, 1)": [1, 2, 3, 1],
        "float4(0, v.rgb)": [0, 1, 2, 3],
        "int4(v * -1.5f)": [-1, -3, -4, -6],
        "(float2)int2(3, -4)": [3, -4],
        "static_cast<uchar2>(int2(257, -1))": [1, 255],
        "bool3(float3(0, 0.25f, -2))": [0, 1, 1],
        "half4(bfloat4(v))": [1, 2, 3, 4],
        "vec<short, 3>(second)": [1, 1, 1],
        "float2(Convertible{5})": [5, 5],
        "table[1]": [4, 5, 6],
        "folded": [4, 2, 6, 8],
    }
    declarations = """
        enum { first, second };
        struct Convertible { float value; operator float() const { return value; } };
        constant float3 table[2] = {{1, 2, 3}, float3(4, 5, 6)};
        constexpr constant float4 folded = float4(float2(1, 2).yx, 3, 4) * 2;
    """
    check_expressions(dev, cases, declarations=declarations, setup=SETUP)


def test_swizzles_and_indexing(dev):
    cases = {
        "v.wzyx": [4, 3, 2, 1],
        "v.xxy": [1, 1, 2],
        "v.bgra": [3, 2, 1, 4],
        "v.a": 4,
        "v.xy.xyxy": [1, 2, 1, 2],
        "v.wzyx.xyz.zy": [2, 3],
        "v.zw.y": 4,
        "v.zw[0]": 3,
        "twice(v).rgb": [2, 4, 6],
        "(v + 1).g": 3,
        "v.xy = v.yx; v": [2, 1, 3, 4],
        "v.wzyx = v; v": [4, 3, 2, 1],
        "v.zx = 9; v": [9, 2, 9, 4],
        "v.xw = {7, 8}; v": [7, 2, 3, 8],
        "v.rgb *= 2; v": [2, 4, 6, 4],
        "v.xy += v.zw; v": [4, 6, 3, 4],
        "v.g = 0; v.b -= 1; v": [1, 0, 2, 4],
        "float old = v.r++; float2(old, v.x)": [1, 2],
        "v.xy = v.zw = float2(5, 6); v": [5, 6, 5, 6],
        "auto copy = v.xy; copy.x = 9; float4(copy, v.xy)": [9, 2, 1, 2],
        "v[int(v.y)] = 0; v": [1, 2, 0, 4],
        "twice(v)[uint(v.z)]": 8,
        "thread float* p = &v[0]; p[3] = 9; v": [1, 2, 3, 9],
        "v.x > 0 ? v.xy : v.zw": [1, 2],
    }
    check_expressions(dev, cases, declarations="float4 twice(float4 v) { return v * 2; }", setup=SETUP)


def test_operators(dev):
    cases = {
        "12 / v": [12, 6, 4, 3],
        "1 - v": [0, -1, -2, -3],
        "-v": [-1, -2, -3, -4],
        "+v": [1, 2, 3, 4],
        "is_same_v<decltype(half4(1) * 2.0f), half4>": True,
        "half2(2048, 1) + 1.0f": [2048, 2],
        "v > 2": [0, 0, 1, 1],
        "int4(v == v.xzyw)": [1, 0, 0, 1],
        "v > 1 && v < 4": [0, 1, 1, 0],
        "v < 2 || !(v < 4)": [1, 0, 0, 1],
        "(v > 1) ^ (v > 3)": [0, 1, 1, 0],
        "~(v > 2)": [1, 1, 0, 0],
        "float2(NAN) != float2(NAN, 1)": [1, 1],
        "float2(NAN) <= float2(NAN, 1)": [0, 0],
        "int2 a(1, 2); int2 old = a++; int4(old, a)": [1, 2, 2, 3],
        "int2 a(1, 2); --a": [0, 1],
        "~uchar2(0, 15)": [255, 240],
        "1 << uint3(0, 4, 33)": [1, 16, 2],
        "uint2(8) >> int2(1, 2)": [4, 2],
        "uchar2(1, 2) << 9": [2, 4],
        "(v += 1) *= 2; v": [4, 6, 8, 10],
    }
    check_expressions(dev, cases, setup=SETUP)


@pytest.mark.slow
def test_integer_vectors_keep_their_element_type(dev):
    body = """
        template <typename V> void apply(device const V* a, device const V* b, device V* out, uint i) {
            V x = a[i], y = b[i];
            V results[] = {x + y, x - y, x * y, x / y, x % y, x & y, x | y, x ^ y, x << y, x >> y};
            for (int k = 0; k < 10; k++) out[10 * i + k] = results[k];
        }
    """
    kernels = "".join(
        f"""kernel void on_{name}(device const {name}4* a, device const {name}4* b, device {name}4* out,
                uint i [[thread_position_in_grid]]) {{ apply(a, b, out, i); }}"""
        for name in INTEGERS
    )
    lib = dev.compile(HEADER + body + kernels)
    rng = np.random.default_rng(0)
    for name, dtype in INTEGERS.items():
        limits = np.iinfo(dtype)
        # Signed overflow is undefined in Metal, and so is the remainder of a negative number.
        largest = int(limits.max**0.5) if limits.min else limits.max
        a, b = rng.integers(1, largest, (2, 32, 4), dtype, endpoint=True)
        out = np.zeros((32, 10, 4), dtype)
        lib[f"on_{name}"](a, b, out, threads=32)
        count = b % dtype(limits.bits)
        expected = [a + b, a - b, a * b, a // b, a % b, a & b, a | b, a ^ b, a << count, a >> count]
        np.testing.assert_array_equal(out, np.stack(expected, axis=1), err_msg=name)


def test_packed_vectors(dev):
    cases = {
        "float3 f = p; f": [1, 2, 3],
        "p = v.wzy; float3(p)": [4, 3, 2],
        "float3(p.x, p[1], p.b)": [1, 2, 3],
        "p + v.xyz": [2, 4, 6],
        "p * p - 1": [0, 3, 8],
        "-p": [-1, -2, -3],
        "p += p; p[0] = 9; p.zy = p.yz; p.xyz": [9, 6, 4],
        "float4(p, 0)": [1, 2, 3, 0],
        "int3(p)": [1, 2, 3],
        "p > 1": [0, 1, 1],
        "threadgroup packed_float3 t; t = p; v.x > 0 ? t : float3(0)": [1, 2, 3],
        "packed_uchar4 bytes = uchar4(v); uchar4(bytes)": [1, 2, 3, 4],
    }
    check_expressions(dev, cases, setup=SETUP + "packed_float3 p = {1, 2, 3};")


def test_a_packed_store_leaves_its_neighbours_alone(dev):
    source = """
        kernel void scale(device float* data, uint i [[thread_position_in_grid]]) {
            ((device packed_float3*)data)[2 * i] *= 2;
        }
    """
    data = np.arange(48, dtype=np.float32)
    expected = data.reshape(8, 2, 3) * [[2], [1]]
    dev.compile(HEADER + source).scale(data, threads=8)
    np.testing.assert_array_equal(data, expected.ravel())


def test_vectors_work_in_every_address_space(dev):
    source = """
        float4 reversed(float4 v) { return v.wzyx; }

        kernel void mingle(device float4* out, device const float4* a, constant float4* b,
                           volatile device float4* scratch, uint i [[thread_position_in_grid]]) {
            threadgroup float4 tile[8];
            tile[i] = a[i];
            tile[i].xy += b[i].zw;
            scratch[i] = tile[i];
            scratch[i] *= 2;
            scratch[i].w = b[i][i % 4];
            out[i] = scratch[i];
            out[i] += reversed(b[i]) + reversed(a[i]);
            out[i] -= i % 2 ? a[i] : float4(0);
            out[i].r++;
        }
    """
    a, b = np.random.default_rng(1).integers(-99, 99, (2, 8, 4)).astype(np.float32)
    out, scratch = np.zeros((2, 8, 4), np.float32)
    dev.compile(HEADER + source).mingle(out, a, b, scratch, threads=8)

    index = np.arange(8)
    expected = a.copy()
    expected[:, :2] += b[:, 2:]
    expected *= 2
    expected[:, 3] = b[index, index % 4]
    np.testing.assert_array_equal(scratch, expected)
    expected += (a + b)[:, ::-1] - a * (index % 2)[:, None] + [1, 0, 0, 0]
    np.testing.assert_array_equal(out, expected)


def test_arrays(dev):
    cases = {
        "array<int, 3> a = {4, 5, 6}; int4(a[1], a.size(), a.front(), a.back())": [5, 3, 4, 6],
        "array<int, 2> a = {1, 2}, b = a; b[0] = 9; int2(a[0], b[0])": [1, 9],
        "float2 sum = 0; for (float2 corner : corners) sum += corner; sum": [4, 6],
        "sizeof(array<float3, 3>)": 48,
    }
    check_expressions(
        dev, cases, declarations="constant array<float2, 2> corners = {float2(1, 2), float2(3, 4)};"
    )


@pytest.mark.parametrize(
    "statement",
    [
        "uint4 u = int4(1);",
        "uint2(1) < ushort2(1);",
        "v + v.xyz;",
        "float f = v;",
        "float4(v.x, 1, 2);",
        "float2(1).xyz;",
        "v.xx = float2(1, 2);",
        "v % v;",
    ],
)
def test_what_metal_forbids_does_not_compile(dev, statement):
    with pytest.raises(mt.CompileError):
        dev.compile(HEADER + f"kernel void k() {{ {SETUP} {statement} }}")
