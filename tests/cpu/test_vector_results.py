"""Where what holds for one thread does not hold for a vector of them. The fast paths are tested beside it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from .differential import fenced
from .graphs import replayed

COUNT = 203
THREADS = np.arange(COUNT, dtype=np.uint32)
SOURCE = """#include <metal_stdlib>
using namespace metal;
#define THREAD uint i [[thread_position_in_grid]]
struct Flagged { bool is_on; uchar level; };
kernel void beside_a_bool(device uint* out, const device Flagged* in, THREAD) {
    const bool is_on = in[i].is_on;
    out[i] = is_on + in[i].level / 2;
}
kernel void reload(device uint2* pairs, device uint* other, device uint* out, THREAD) {
    pairs[i].y = i;
    other[i] = 1;
    const uint x = pairs[i].x;
    out[i] = x + pairs[i].y;
}
kernel void top_bit(device uint* out, THREAD, uint lane [[thread_index_in_simdgroup]]) {
    out[i] = ((lane | 0x80000000) + 100 * lane) >> 8 & 0xfffff6;
}
kernel void from_far(device uint* out, const device uint* ids, const device uint* in, constant long& start, THREAD) {
    out[i] = in[start + long(ids[i])];
}
kernel void odd_lanes(device uint* out, const device uint* in, THREAD) {
    if (in[i] % 2) out[i] = in[i + uint(1000000000000 / (i / 16 * 1000000001l + 20000000001 + i % 16))];
}
kernel void roomy(device uint* out, const device uint* in, THREAD) {
    uint kept[1 << 18];
    for (uint k = 0; k < 1 << 18; k += 1024) kept[k] = k + i;
    out[i] = kept[in[i] * 1024];
}
kernel void leave_first(device uint* out, constant uint& n, THREAD) {
    threadgroup uint tile[64];
    if (i >= n) { tile[63 - i] = 1000; return; }
    tile[63 - i] = i + n;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    out[i] = tile[i];
}
kernel void leave_a_loop(device uint* out, constant uint& n, THREAD) {
    threadgroup uint tile[64];
    tile[i] = 0;
    uint sum = 0;
    for (uint round = 0; round < n; round++) {
        if (i % 4 == round) { tile[i] = i + 1; return; }
        threadgroup_barrier(mem_flags::mem_threadgroup);
        sum += tile[i ^ 1];
        threadgroup_barrier(mem_flags::mem_threadgroup);
    }
    out[i] = sum;
}
"""
RESAMPLING = """#include <metal_stdlib>
using namespace metal;
kernel void resample(device float* out, const device float* in, uint i [[thread_position_in_grid]]) {
    float at = (i + 1.5f) / 1000 * 1000;
    at -= 0.5f;
    out[i] = mix(in[int(at)], in[int(at) + 1], at - floor(at));
}
"""


@pytest.fixture(scope="module")
def lib(cpu):
    return cpu.compile(SOURCE)


def test_the_neighbour_of_a_bool_is_no_bool(cpu, lib):
    out, pairs = cpu.zeros(COUNT, np.uint32), np.uint8(np.stack([THREADS % 2, THREADS], 1))
    replayed(
        cpu,
        lib.beside_a_bool,
        out,
        fenced(cpu, pairs.view(lib.dtype("Flagged")).ravel(), at_end=True),
        threads=COUNT,
    )
    assert_array_equal(out.numpy(), THREADS % 2 + THREADS // 2)


def test_a_member_is_not_loaded_before_it_is_stored(cpu, lib):
    pairs, other, out = cpu.array(np.full((COUNT, 2), 7, np.uint32)), cpu.array(THREADS), cpu.array(THREADS)
    replayed(cpu, lib.reload, pairs, other, out, threads=COUNT)
    assert_array_equal(out.numpy(), 7 + THREADS)


def test_the_top_bit_survives_arithmetic_on_a_lanes_number(cpu, lib):
    out = cpu.zeros(COUNT, np.uint32)
    lib.top_bit(out, threads=COUNT)
    assert_array_equal(out.numpy(), (0x80000000 + 101 * (THREADS % 32)) >> 8 & 0xFFFFF6)


def test_an_index_of_32_bits_less_a_start(cpu, lib):
    out, order = cpu.zeros(COUNT, np.uint32), THREADS * 5 % COUNT
    lib.from_far(out, order + np.uint32(3_000_000_000), THREADS + 9, -3_000_000_000, threads=COUNT)
    assert_array_equal(out.numpy(), order + 9)


def test_a_division_where_the_first_lane_is_off(cpu, lib):
    out = cpu.zeros(COUNT, np.uint32)
    replayed(cpu, lib.odd_lanes, out, cpu.array(np.arange(300, dtype=np.uint32)), threads=COUNT)
    assert_array_equal(
        out.numpy(),
        THREADS
        % 2
        * (THREADS + 10**12 // (np.int64(THREADS) // 16 * (10**9 + 1) + 20 * 10**9 + 1 + THREADS % 16)),
    )


def test_a_megabyte_of_local_memory(cpu, lib):
    out = cpu.zeros(COUNT, np.uint32)
    lib.roomy(out, THREADS, threads=COUNT)
    assert_array_equal(out.numpy(), THREADS * 1025)


def test_threads_that_return_have_written_before_the_barrier_opens(cpu, lib):
    out, i = cpu.zeros(64, np.uint32), np.arange(64)
    lib.leave_first(out, 41, threads=64)
    assert_array_equal(out.numpy(), np.where(i < 41, np.where(i < 41, i + 41, 1000)[::-1], 0))
    out.fill(0)
    lib.leave_a_loop(
        out, 3, threads=64
    )  # only every fourth thread stays, and sees its neighbour in the last round
    assert_array_equal(out.numpy(), np.where(i % 4 == 3, i, 0))


def test_fast_math_keeps_a_weight_with_its_index(cpu):
    out, ramp = cpu.zeros(1000), cpu.array(np.arange(1002), np.float32)
    replayed(cpu, cpu.compile(RESAMPLING, math="fast").resample, out, ramp, threads=1000)
    assert_allclose(out.numpy(), np.arange(1000) + 1, atol=1e-3)
