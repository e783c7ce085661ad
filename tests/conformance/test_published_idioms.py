"""Ways of writing that published kernels use, some of which the specification does not promise."""

import numpy as np
import pytest
from expression_table import check_expressions

import metalloid as mt

pytestmark = pytest.mark.slow_when_simulated

SOURCE = """
#include <metal_stdlib>
using namespace metal;

kernel void unrolled_scan(device float* data, uint i [[thread_position_in_grid]],
                          uint lane [[thread_index_in_simdgroup]]) {
    float sum = data[i];
    if (lane > 0) sum += simd_shuffle_up(sum, 1);
    if (lane > 1) sum += simd_shuffle_up(sum, 2);
    if (lane > 3) sum += simd_shuffle_up(sum, 4);
    if (lane > 7) sum += simd_shuffle_up(sum, 8);
    if (lane > 15) sum += simd_shuffle_up(sum, 16);
    data[i] = sum;
}

kernel void counted_scan(device float* data, uint i [[thread_position_in_grid]],
                         uint lane [[thread_index_in_simdgroup]]) {
    float sum = data[i];
    for (ushort offset = 1; offset < 32; offset <<= 1) {
        if (lane >= offset) sum += simd_shuffle_up(sum, offset);
    }
    data[i] = sum;
}

kernel void brightest(device float4* pixels, device float4& result, constant ushort2& size) {
    float4 best = pixels[0];
    for (ushort i = 1; i < size.x * size.y; i++) best = max(best, pixels[i]);
    result = best;
}

kernel void reverse(device vec<ushort, 8>* rows, uint i [[thread_position_in_grid]]) {
    const vec<ushort, 8> row = rows[i];
    for (int column = 0; column < 8; column++) rows[i][column] = row[7 - column];
}

kernel void plan(device MTLDispatchThreadgroupsIndirectArguments& next) {
    for (uint axis = 0; axis < 3; axis++) next.threadgroupsPerGrid[axis] = 5 + axis;
}
"""


@pytest.fixture(scope="module")
def lib(dev):
    return dev.compile(SOURCE)


@pytest.mark.parametrize("name", ["unrolled_scan", "counted_scan"])
def test_a_scan_whose_conditions_imply_each_other(lib, name):
    x = np.random.default_rng(0).integers(-99, 99, 64).astype(np.float32)
    expected = x.reshape(2, 32).cumsum(axis=1).ravel()
    lib[name](x, threads=64)
    np.testing.assert_array_equal(x, expected)


def test_a_buffer_of_wide_vectors(lib):
    rows = np.arange(24, dtype=np.uint16).reshape(3, 8)
    expected = rows[:, ::-1].copy()
    lib.reverse(rows, threads=3)
    np.testing.assert_array_equal(rows, expected)


def test_a_reduction_with_a_short_counter(lib):
    """The vectoriser's two cost models disagree on this, which ends a process whose LLVM has assertions."""
    image = np.random.default_rng(0).random((8, 12, 4), np.float32)
    result = np.zeros(4, np.float32)
    lib.brightest(image, result, (12, 8), threads=1)
    np.testing.assert_array_equal(result, image.max(axis=(0, 1)))


def test_a_kernel_may_fill_in_indirect_arguments(lib):
    arguments = np.zeros(1, [("threadgroupsPerGrid", np.uint32, 3)])
    lib.plan(arguments, threads=1)
    assert arguments["threadgroupsPerGrid"].tolist() == [[5, 6, 7]]


DECLARATIONS = """
#include <simd/simd.h>
#define NS_ENUM(type, name) enum name : type name; enum name : type
typedef NS_ENUM(metal::int32_t, Slot) { SlotFirst = 4, SlotSecond };

struct Tint { float3 rgb; };

template <typename T> struct Mean {
    uint count;
    T sum;
    constexpr Mean<T>() = default;
    constexpr Mean<T>() threadgroup = default;
};
struct Span {
    int from, to;
    Span() = default;
    Span(int length) : from(0), to(length) {}
    Span(const constant Span&) = default;
};
constant Span spans[] = {Span(5), Span(6)};

struct Ranked { int place; float score; };
namespace metal {
template <> struct _numeric_limits_impl<Ranked> {
    static constexpr Ranked lowest() { return {7, -8.0f}; }
};
}

float total(array_ref<float> values) {
    float sum = 0;
    for (size_t i = 0; i < values.size(); i++) sum += values[i];
    return sum;
}

int whole(bfloat value) { return value; }
struct Always { operator bool() const { return true; } };
constant bfloat some[] = {2.5bf};
template <class T, class U> U first(constant T* values) { U result; result = values[0]; return result; }

template <typename T, size_t N> T last(vec<T, N> v) { return v[N - 1]; }
template <typename T, uint N> bool wraps(thread const vec<T, N>&) { return N - 9 > 0; }
template <typename T> struct width { static constexpr constant int value = 1; };
template <typename T, ushort N> struct width<vec<T, N>> { static constexpr constant int value = N; };
template <uint N> struct Row : width<vec<float, N>> {};
template <uint N> uint columns(Row<N>) { return N; }

int letter(constant char* text, int at) { return text[at]; }
constant char* constant greeting = "hey";
"""


def test_idioms(dev):
    check_expressions(
        dev,
        {
            "int(SlotSecond)": 5,
            "Mean<float> m = {2, v.z}; float2(m.count, m.sum)": (2, 3),
            "Span s; s = Span(3); Span t = spans[one]; int2(s.to, t.to)": (3, 6),
            "float4(v.zw, 8).xyz": (3, 4, 8),
            "float2x2 m(1); m += {v.xy, v.zw}; m[1]": (3, 5),
            "vec<uchar, 8> w = {250, 2}; w += 10; w[7] <<= 1; int4(w[0], w[1], w[7], sizeof(w))": (
                4,
                12,
                20,
                8,
            ),
            "auto w = vec<float, 16>(as_type<vec<uchar, 16>>(uint4(v))) * 2; float2(w[4], w[12])": (4, 8),
            "columns(Row<3>())": 3,
            "v.zw.x = 9; v": (1, 2, 9, 4),
            "v.wzy.xz += 10; v": (1, 12, 3, 14),
            "v.bgr[one + 1] = 7; v": (7, 2, 3, 4),
            "Tint t = {v.xyz}; t.rgb.g = 5; t.rgb": (1, 5, 3),
            "packed_float3 p = v.wzy; float3(one ? p : float3(0))": (4, 3, 2),
            "select(v.xy, {8, 9}, bool2(false, true))": (1, 9),
            "numeric_limits<Ranked>::lowest().place": 7,
            "bool3(__is_valid_simdgroup_type<half2>::value, __is_valid_simdgroup_type<Tint>::value,"
            " __is_valid_simdgroup_type<bfloat>::value)": (1, 0, 0),
            "array<float, 3> a = {1, 2, 4}; float2(total(a), total(make_array_ref(a.data(), 2)))": (7, 3),
            "uniform<int> n = make_uniform(one); n + 1": 2,
            "int n; n = bfloat(2.5f); int2(n, whole(bfloat(-3.5f)))": (2, -3),
            "float2(bfloat(Always()), first<bfloat, bool>(some))": (1, 1),
            "matrix<bfloat, 2, 2> m(float2x2(1, 2, 3, 4)); float2(m[1])": (3, 4),
            "simd::packed::float3 p; simd_int1 size = sizeof(p); size": 12,
            "float3(last(v), last(v.xy), wraps(v))": (4, 2, 1),
            "int2(width<half3>::value, width<half>::value)": (3, 1),
            'constant char* word = "ab"; int3(word[one], letter("xyz", 2), greeting[one])': list(b"bze"),
        },
        declarations=DECLARATIONS,
        setup="float4 v = float4(1, 2, 3, 4); int one = 1;",
    )


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            "kernel void k(device float* x) { *x = min(*x, 1.0f); }",
            "'min': it needs 'using namespace metal;'",
        ),
        ("kernel void k(device float* x) { metal::sampler s(metal::filter::bicubic); }", "bicubic filtering"),
        (
            "void f(metal::texture2d<uint> t) { t.atomic_load(uint2(0)); } kernel void k(device float* x) { f({}); }",
            "atomics on textures",
        ),
    ],
)
def test_a_missing_name_is_explained(dev, source, message):
    with pytest.raises(mt.CompileError, match=message):
        dev.compile(f"#include <metal_stdlib>\n{source}").k(np.zeros(1, np.float32), threads=1)
