"""SIMD-group and quad-group functions, with all lanes active and without."""

import numpy as np
import pytest

import metalloid as mt

PREAMBLE = """
#include <metal_stdlib>
using namespace metal;
#define IDS uint i [[thread_position_in_grid]], uint lane [[thread_index_in_simdgroup]]
"""

COMBINING = {
    "sum": lambda v: np.full_like(v, v.sum()),
    "product": lambda v: np.full_like(v, v.prod(dtype=v.dtype)),
    "min": lambda v: np.full_like(v, v.min()),
    "max": lambda v: np.full_like(v, v.max()),
    "and": lambda v: np.full_like(v, np.bitwise_and.reduce(v)),
    "or": lambda v: np.full_like(v, np.bitwise_or.reduce(v)),
    "xor": lambda v: np.full_like(v, np.bitwise_xor.reduce(v)),
    "prefix_inclusive_sum": lambda v: v.cumsum(),
    "prefix_exclusive_sum": lambda v: v.cumsum() - v,
    "prefix_inclusive_product": lambda v: v.cumprod(dtype=v.dtype),
    "prefix_exclusive_product": lambda v: np.append(1, v.cumprod(dtype=v.dtype)[:-1]),
    "broadcast_first": lambda v: np.full_like(v, v[0]),
}


def over_active(function, values, active, width=32):
    """Applies `function` to the active values of each group. The other lanes keep 0."""
    out = np.zeros_like(values)
    for start in range(0, len(values), width):
        lanes = start + np.flatnonzero(active[start : start + width])
        if len(lanes):
            out[lanes] = function(values[lanes])
    return out


def some_active(count):
    active = np.random.default_rng(5).random(count) < 0.6
    active[:32], active[32:64] = True, False
    return active


@pytest.mark.parametrize(("group", "width"), [("simd", 32), ("quad", 4)])
def test_integer_reductions_and_votes_cover_the_active_lanes(dev, group, width):
    calls = [f"{group}_{name}(x)" for name in COMBINING]
    calls += [f"{group}_any(x > 80)", f"{group}_all(x > -80)", f"{group}_is_first()"]
    calls += [f"({group}_vote::vote_t){group}_ballot(x > 0)"]
    body = "".join(f"out[{k} * n + i] = {call};\n" for k, call in enumerate(calls))
    lib = dev.compile(f"""{PREAMBLE}
        kernel void k(const device int* in, const device bool* active, device int* out, constant uint& n, IDS) {{
            int x = in[i];
            if (active[i]) {{ {body} }}
        }}""")
    count = 64 * 3 + 21
    x, active = np.random.default_rng(0).integers(-99, 99, count, dtype=np.int32) | 1, some_active(count)
    out = np.zeros((len(calls), count), np.int32)
    lib.k(x, active, out, count, threads=count, group_size=64)
    votes = [lambda v: (v > 80).any(), lambda v: (v > -80).all(), lambda v: np.arange(len(v)) == 0]
    for row, name, function in zip(out, calls, [*COMBINING.values(), *votes], strict=False):
        np.testing.assert_array_equal(row, over_active(function, x, active, width), name)
    bits = (x > 0).astype(np.int64) << np.arange(count) % width
    np.testing.assert_array_equal(out[-1], over_active(np.sum, bits, active, width).astype(np.int32))


def test_reductions_of_other_types(dev):
    lib = dev.compile(f"""{PREAMBLE}
        kernel void k(const device float* in, device float* out, IDS) {{
            float x = in[i];
            out += 8 * i;
            float2 pair = simd_sum(float2(x, -2 * x));
            out[0] = pair.x, out[1] = pair.y, out[2] = simd_max(half(x)), out[3] = simd_min(x);
            out[4] = simd_prefix_exclusive_sum(x), out[5] = simd_max(uint(int(x))) > 1u << 31;
            out[6] = simd_min(short(x)), out[7] = simd_sum(uchar(lane * 3));
        }}""")
    x = np.random.default_rng(1).integers(-64, 64, 50).astype(np.float32)
    out, everyone = np.zeros((50, 8), np.float32), np.ones(50, bool)
    lib.k(x, out, threads=50)
    references = [np.sum, lambda v: -2 * v.sum(), np.max, np.min, COMBINING["prefix_exclusive_sum"]]
    references += [lambda v: (v < 0).any(), np.min, lambda v: 3 * np.arange(len(v)).sum() % 256]
    np.testing.assert_array_equal(out.T, [over_active(f, x, everyone) for f in references])


@pytest.mark.parametrize(("group", "width"), [("simd", 32), ("quad", 4)])
def test_shuffles(dev, group, width):
    own = np.arange(96) % width
    first = np.arange(96) - own
    sources = {
        "shuffle(x, (5 * lane + 1) % WIDTH)": (5 * own + 1) % width,
        "broadcast(x, 2)": 2,
        "shuffle_xor(x, 3)": own ^ 3,
        "shuffle_up(x, 3)": np.where(own >= 3, own - 3, own),
        "shuffle_down(x, 3)": np.where(own + 3 < width, own + 3, own),
        "shuffle_rotate_up(x, 1)": (own - 1) % width,
        "shuffle_rotate_down(x, 1)": (own + 1) % width,
        "shuffle_and_fill_down(x, x + 1000, 1)": (own + 1) % width + 1000 * (own == width - 1),
        "shuffle_and_fill_up(x, x + 1000, 1, 2)": (own ^ 1) + 1000 * (own % 2 == 0),
        "shuffle_xor(half3(0, 0, x), 1).z": own ^ 1,
    }
    if dev.name != "metal":  # Apple's takes no 64-bit integer
        sources["shuffle_xor(ulong(x) << 30, 2) >> 30"] = own ^ 2
    body = "".join(f"out[{k} * 96 + i] = {group}_{call};\n" for k, call in enumerate(sources))
    source = f"{PREAMBLE} kernel void k(device int* out, IDS) {{ int x = i; {body} }}"
    out = np.zeros((len(sources), 96), np.int32)
    dev.compile(source, defines={"WIDTH": width}).k(out, threads=96)
    for row, (call, lanes) in zip(out, sources.items(), strict=True):
        np.testing.assert_array_equal(row, first + lanes, call)


DIVERGENT = f"""{PREAMBLE}
kernel void both_arms(const device int* in, device int* out, IDS) {{
    int x = in[i], y;
    if (x & 1) y = simd_sum(x); else y = simd_sum(x) + 10000;
    out[i] = y + 1000000 * simd_sum(1);
}}

kernel void uneven_loop(const device int* in, device int* out, IDS) {{
    int total = 0;
    for (int k = 0; k < in[i] % 7; k++) {{
        total += simd_sum(1);
        if ((in[i] + k) % 3 == 0) total += 100 * simd_sum(1);
    }}
    out[i] = total + 100000 * simd_sum(1);
}}

kernel void after_a_contended_loop(device atomic_int* counter, device int* out, IDS) {{
    int seen = atomic_load_explicit(counter, memory_order_relaxed);
    while (!atomic_compare_exchange_weak_explicit(counter, &seen, seen + 1, memory_order_relaxed,
                                                  memory_order_relaxed)) {{}}
    out[i] = simd_sum(1);
}}

kernel void two_levels(const device int* in, device int* out, constant uint& n, IDS,
                       uint simd [[simdgroup_index_in_threadgroup]], uint g [[threadgroup_position_in_grid]]) {{
    threadgroup int partial[8];
    if (i >= n) return;
    int sum = simd_sum(in[i]);
    if (simd_is_first()) partial[simd] = sum;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (simd == 0 && lane < (min(256u, n - 256 * g) + 31) / 32) sum = simd_sum(partial[lane]);
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (i % 256 == 0) out[g] = sum;
}}

kernel void scan_inside_a_branch(device int* data, constant uint& width, IDS) {{
    int sum = data[i];
    for (uint offset = 1; offset < width; offset *= 2) {{
        if (lane >= offset) sum += simd_shuffle_up(sum, offset);
    }}
    data[i] = sum;
}}

kernel void shrunken(device int* out, uint2 p [[thread_position_in_grid]], uint2 n [[threads_per_grid]]) {{
    out[p.y * n.x + p.x] = simd_sum(1);
}}

kernel void through_memory(device int* data, IDS) {{
    threadgroup int tile[64];
    tile[i] = data[i];
    simdgroup_barrier(mem_flags::mem_threadgroup);
    data[i] = tile[i ^ 31];
}}
"""


@pytest.fixture(scope="module")
def divergent(dev):
    return dev.compile(DIVERGENT)


def numbers(count):
    return np.random.default_rng(2).integers(0, 100, count, dtype=np.int32)


def test_each_arm_of_a_branch_has_its_own_lanes(divergent):
    x, out = numbers(96), np.zeros(96, np.int32)
    divergent.both_arms(x, out, threads=96)
    odd = x % 2 == 1
    expected = over_active(np.sum, x, odd) + over_active(lambda v: v.sum() + 10000, x, ~odd)
    np.testing.assert_array_equal(out, expected + 32_000_000)


def test_lanes_keep_in_step_through_an_uneven_loop(divergent):
    x, out = numbers(128), np.zeros(128, np.int32)
    divergent.uneven_loop(x, out, threads=128, group_size=64)
    expected = np.full(128, 3_200_000)
    for k in range(7):
        looping = k < x % 7
        expected += over_active(len, x, looping) + 100 * over_active(len, x, looping & ((x + k) % 3 == 0))
    np.testing.assert_array_equal(out, expected)


def test_lanes_come_together_after_a_loop_on_an_atomic(divergent):
    counter, out = np.zeros(1, np.int32), np.zeros(256, np.int32)
    divergent.after_a_contended_loop(counter, out, threads=256)
    assert counter[0] == 256
    np.testing.assert_array_equal(out, 32)


def test_a_reduction_with_returned_lanes_and_barriers(divergent):
    x, out = numbers(1000), np.zeros(4, np.int32)
    divergent.two_levels(x, out, 1000, groups=4, group_size=256)
    np.testing.assert_array_equal(out, np.add.reduceat(x, [0, 256, 512, 768]))


def test_a_scan_may_shuffle_from_outside_its_branch(divergent):
    x = numbers(64)
    expected = x.reshape(2, 32).cumsum(axis=1).ravel()
    divergent.scan_inside_a_branch(x, 32, threads=64)
    np.testing.assert_array_equal(x, expected)


def test_simd_groups_of_a_shrunken_group_have_no_holes(divergent):
    out = np.zeros((8, 21), np.int32)
    divergent.shrunken(out, threads=(21, 8), group_size=(16, 8))
    np.testing.assert_array_equal(out[:, :16], 32)
    np.testing.assert_array_equal(out[:, 16:].ravel(), [32] * 32 + [8] * 8)


def test_a_simdgroup_barrier_orders_memory(divergent):
    x = numbers(64)
    expected = x[np.arange(64) ^ 31]
    divergent.through_memory(x, threads=64)
    np.testing.assert_array_equal(x, expected)


def test_simdgroup_matrices(dev):
    lib = dev.compile(f"""{PREAMBLE}
        kernel void k(const device half* a, const device float* b, device float* c, device float* own, IDS) {{
            uint top = i / 32 * 8;
            simdgroup_float8x8 sum(3.0f), right;
            simdgroup_half8x8 left;
            for (uint k = 0; k < 24; k += 8) {{
                simdgroup_load(left, a, 24, ulong2(k, top));
                simdgroup_load(right, b + k, 24, ulong2(0), true);
                simdgroup_multiply_accumulate(sum, left, right, sum);
            }}
            simdgroup_multiply(sum, sum, make_filled_simdgroup_matrix<float, 8>(1) * simdgroup_float8x8(2));
            sum.thread_elements()[1] += 0.5;
            simdgroup_store(sum, c + 8 * top);
            simdgroup_load(right, b, 24);
            own[i] = right.thread_elements()[0];
        }}""")
    rng = np.random.default_rng(3)
    a, b = rng.integers(-5, 5, (16, 24)).astype(np.float16), rng.integers(-5, 5, (8, 24)).astype(np.float32)
    c, own = np.zeros((16, 8), np.float32), np.zeros(64, np.float32)
    lib.k(a, b, c, own, threads=64)
    product = a.astype(np.float32) @ b.T + 3 * np.tile(np.eye(8), (2, 1))
    np.testing.assert_array_equal(c, product @ np.full((8, 8), 2) + [0, 0.5] * 4)
    lane = np.arange(64) % 32
    np.testing.assert_array_equal(own, b[lane // 16 * 4 + lane // 2 % 4, lane // 8 % 2 * 4 + lane % 2 * 2])


def test_a_failed_assert_stops_its_thread_and_is_raised_once(dev):
    if dev.name.startswith("metal"):
        pytest.skip("Apple's compiler does not check asserts")
    lib = dev.compile(f"""{PREAMBLE}
        kernel void guarded(device int* out, constant uint& n, IDS) {{
            assert(i < n);
            out[i] = 1;
        }}""")
    out = dev.zeros(100, np.int32)
    with pytest.raises(mt.KernelError, match=r"guarded\(\): an assert failed at line 7 "):
        lib.guarded(out, 60, threads=100)
        dev.wait()
    np.testing.assert_array_equal(out.numpy(), np.arange(100) < 60)
