import itertools

import numpy as np
import pytest
from expression_table import check_expressions

pytestmark = pytest.mark.slow_when_simulated

HEADER = "#include <metal_stdlib>\nusing namespace metal;\n"
SHAPES = list(itertools.product([2, 3, 4], repeat=2))

# Each shape reads the top left corner of two 4x4 inputs and writes its results into 4x4 slots.
ALGEBRA = """
    template <int C, int R> matrix<T, C, R> load(device const float* from) {
        matrix<T, C, R> m;
        for (int c = 0; c < C; c++) for (int r = 0; r < R; r++) m[c][r] = from[4 * r + c];
        return m;
    }
    template <int C, int R> void store(device float* to, matrix<T, C, R> m) {
        for (int c = 0; c < C; c++) for (int r = 0; r < R; r++) to[4 * r + c] = m[c][r];
    }
    template <int N> void store(device float* to, vec<T, N> v) {
        for (int i = 0; i < N; i++) to[i] = v[i];
    }
    template <int C, int R>
    device float* apply(device const float* x, device const float* y, device float* out) {
        matrix<T, C, R> a = load<C, R>(x), b = load<C, R>(y);
        store(out, a + b);
        store(out + 16, 2 * a - b * 3);
        store(out + 32, transpose(a));
        store(out + 48, a * load<3, C>(y));
        store(out + 64, a * load<2, C>(y)[0]);
        store(out + 80, b[0] * a);
        store(out + 96, matrix<T, C, R>(5));
        return out + 112;
    }
    kernel void algebra(device const float* x, device const float* y, device float* out) {
        CALLS
    }
"""


def in_slot(value):
    value = np.atleast_2d(value)
    return np.pad(value, [(0, 4 - size) for size in value.shape])


@pytest.mark.parametrize(
    "element", ["float", pytest.param("half", marks=pytest.mark.unchecked("the same accesses as float"))]
)
@pytest.mark.slow
def test_algebra_of_every_shape(dev, element):
    calls = "".join(f"out = apply<{columns}, {rows}>(x, y, out);" for columns, rows in SHAPES)
    lib = dev.compile(HEADER + ALGEBRA, defines={"T": element, "CALLS": calls})
    x, y = np.random.default_rng(0).integers(-9, 10, (2, 4, 4)).astype(np.float32)
    out = np.zeros((len(SHAPES), 7, 4, 4), np.float32)
    lib.algebra(x, y, out, threads=1)

    for (columns, rows), found in zip(SHAPES, out, strict=True):
        a, b = x[:rows, :columns], y[:rows, :columns]
        diagonal = 5 * np.eye(rows, columns)
        expected = [a + b, 2 * a - 3 * b, a.T, a @ y[:columns, :3], a @ y[:columns, 0], b[:, 0] @ a, diagonal]
        np.testing.assert_array_equal(found, [in_slot(e) for e in expected], err_msg=f"{columns}x{rows}")


def test_determinants(dev):
    source = """
        kernel void determinants(device const float4* columns, device float* out,
                                 uint i [[thread_position_in_grid]]) {
            float4x4 m = ((device const float4x4*)columns)[i];
            out[3 * i] = determinant(float2x2(m[0].xy, m[1].xy));
            out[3 * i + 1] = determinant(float3x3(m[0].xyz, m[1].xyz, m[2].xyz));
            out[3 * i + 2] = determinant(m);
        }
    """
    matrices = np.random.default_rng(1).integers(-9, 10, (20, 4, 4)).astype(np.float32)
    out = np.zeros((20, 3), np.float32)
    dev.compile(HEADER + source).determinants(matrices, out, threads=20)
    expected = [np.linalg.det(matrices[:, :n, :n].astype(np.float64)) for n in (2, 3, 4)]
    np.testing.assert_array_equal(out.T, np.rint(expected))


def test_constructors_and_assignment(dev):
    cases = {
        "m[1]": [3, 4],
        "m.columns[0]": [1, 2],
        "float2x3(1, 2, 3, 4, 5, 6)[1]": [4, 5, 6],
        "float2x2({1, 2}, {3, 4})[0]": [1, 2],
        "float3x2 a = {{1, 2}, {3, 4}, {5, 6}}; a[2]": [5, 6],
        "float3x3()[1]": [0, 0, 0],
        "half2x2(m)[1]": [3, 4],
        "shear[1]": [2, 1, 0],
        "shear * packed_float3(1, 1, 1)": [3, 1, 1],
        "m[0].yx = m[1]; m[0]": [4, 3],
        "m *= m; float4(m[0], m[1])": [7, 10, 15, 22],
        "m += m; m *= 2; m -= float2x2(1); m[0]": [3, 8],
        "float2 v(1, 10); v *= m; v": [21, 43],
        "float4 v(1, 10, 0, 0); v.xy = m * v.xy; v.xy *= m; v": [115, 261, 0, 0],
    }
    declarations = "constant float3x3 shear = float3x3(1, 0, 0, 2, 1, 0, 0, 0, 1);"
    check_expressions(dev, cases, declarations=declarations, setup="float2x2 m(1, 2, 3, 4);")


def test_matrices_work_in_every_address_space(dev):
    source = """
        void negate(device float4& column) { column = -column; }

        kernel void mingle(device float4* data, constant float4* factor) {
            device float4x4& m = *(device float4x4*)data;
            constant float4x4& f = *(constant float4x4*)factor;
            threadgroup float4x4 shared;
            shared = f * m;
            m += shared;
            negate(m[2]);
        }
    """
    columns, factor = np.random.default_rng(2).integers(-9, 10, (2, 4, 4)).astype(np.float32)
    expected = (columns.T + factor.T @ columns.T) * [1, 1, -1, 1]
    dev.compile(HEADER + source).mingle(columns, factor, threads=1)
    np.testing.assert_array_equal(columns.T, expected)
