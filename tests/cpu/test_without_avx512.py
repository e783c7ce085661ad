"""The ways that make up for what AVX2 lacks: that each is taken, and is right up to an array's last byte."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from metalloid._backends.cpu import program
from metalloid._backends.cpu.codegen import listing, lower

from .differential import fenced
from .graphs import replayed
from .lowering import code_of, lowered
from .processors import ARM64, AVX2, AVX512, can_run

SOURCE = """#include <metal_stdlib>
using namespace metal;
#define MAP(name, type) \\
    kernel void name(device type* to, const device type* from, constant uint& n, uint i [[thread_position_in_grid]])
#define SWEEP(name, is_mine) \\
    kernel void name(device uint* u, constant uint& colour, uint2 p [[thread_position_in_grid]], \\
                     uint2 size [[threads_per_grid]]) { if (is_mine) u[p.y * size.x + p.x] += 1; }

struct Record { uint words[WORDS]; };
MAP(reverse, Record) {
    for (int k = 0; k < WORDS; k++) to[i].words[k] = from[i].words[WORDS - 1 - k] + k;
}
MAP(reverse_in_simd_groups, Record) {
    for (int k = 0; k < WORDS; k++) to[i].words[k] = simd_shuffle_xor(from[i].words[WORDS - 1 - k], 1);
}
MAP(last_to_first, Record) { to[i].words[0] = from[i].words[WORDS - 1]; }

SWEEP(by_remainder, (p.x + p.y) % 2 == colour)
SWEEP(by_signed_remainder, int(p.x + p.y + colour) % 2 == 0)
SWEEP(by_xor, !((p.x ^ p.y ^ colour) & 1))
SWEEP(by_thirds, (p.x + p.y) % 3 == colour)

#define FOUR_TIMES(step) step step step step
MAP(both_sides, float) {
    float sum = 0;
    for (int side = 0; side < 2; side++) {
        float value = from[i + (side == 0 ? 2 : 0)];
        FOUR_TIMES(FOUR_TIMES(FOUR_TIMES(value += sqrt(value + float(side == 1)) / (value + 1);)))
        sum += value;
    }
    to[i] = sum;
}

kernel void spread(device atomic_uint* cells, const device uint* places, constant uint& n,
                   uint i [[thread_position_in_grid]]) {
    uint own = min(places[i], n - 1);
    atomic_fetch_add_explicit(&cells[own == 0 ? n - 1 : own - 1], 1, memory_order_relaxed);
    atomic_fetch_add_explicit(&cells[own], 100, memory_order_relaxed);
    atomic_fetch_add_explicit(&cells[own == n - 1 ? 0 : own + 1], 10000, memory_order_relaxed);
}
"""


@pytest.fixture
def library(cpu, monkeypatch):
    """Its kernels run as built for AVX2, if this processor can."""
    if can_run(AVX2):
        monkeypatch.setattr(program, "this_processor", lambda: AVX2)
    return lambda words=4: cpu.compile(f"#define WORDS {words}\n{SOURCE}")


@pytest.mark.parametrize("words", [2, 4])
def test_structs_are_shuffled_within_half_a_register(cpu, library, built, words):
    replayed(cpu, library(words).reverse, *(cpu.zeros(64 * words, np.uint32) for _ in "ab"), 0, threads=64)
    fenced_for = [each for each in (AVX2, AVX512, ARM64) if "fence" in code_of(lower(*built[-1], each))]
    assert fenced_for == [AVX2]
    assert not re.search(r"vperm(ps|pd|d|q)\b", listing(*built[-1], AVX2))


@pytest.mark.parametrize("words", [2, 3, 4, 5, 8])
def test_structs_of_each_size_are_right(cpu, library, words):
    lib, data = library(words), np.random.default_rng(words).integers(0, 2**32, (96, words), np.uint32)

    def mapped(kernel):
        to, source = (fenced(cpu, each.ravel(), at_end=True) for each in (np.full_like(data, 9), data))
        replayed(cpu, kernel, to, source, 0, threads=len(data))
        return to.numpy().reshape(data.shape)

    assert_array_equal(mapped(lib.reverse), data[:, ::-1] + np.arange(words, dtype=np.uint32))
    assert_array_equal(mapped(lib.reverse_in_simd_groups), data[np.arange(96) ^ 1, ::-1])
    assert_array_equal(mapped(lib.last_to_first), np.c_[data[:, -1], np.full((96, words - 1), 9)])


def test_only_a_sweep_by_parity_asks_for_every_other_lane(library):
    lib = library()

    def asks(name, processor):
        return bool(re.search(r"icmp eq i\d+ \S+, (85|21845)\n", code_of(lowered(lib[name], processor))))

    assert all(asks(name, AVX2) for name in ("by_remainder", "by_signed_remainder", "by_xor"))
    assert not asks("by_thirds", AVX2) and not asks("by_remainder", AVX512)


@pytest.mark.parametrize("name", ["by_remainder", "by_signed_remainder", "by_xor"])
def test_a_sweep_by_parity_is_right(cpu, library, name):
    lib, (y, x) = library(), np.indices((9, 43))
    for colour in (0, 1):
        u = fenced(cpu, np.zeros(x.size, np.uint32), at_end=True)
        lib[name](u, colour, threads=(43, 9))
        replayed(cpu, lib[name], u, colour, threads=(43, 9))
        assert_array_equal(u.numpy().reshape(x.shape), 2 * ((x + y) % 2 == colour))


def test_a_loop_of_two_rounds_is_unrolled(cpu, library):
    kernel, values = library().both_sides, np.random.default_rng(1).random(63, np.float32) + 1
    assert code_of(lowered(kernel, AVX2)).count("= fdiv") == 2 * 64
    to, expected = cpu.zeros(61), 0
    kernel(to, values, 0, threads=61)
    for side, value in enumerate((values[2:].astype(float), values[:61].astype(float))):
        for _ in range(64):
            value += np.sqrt(value + side) / (value + 1)
        expected += value
    np.testing.assert_allclose(to.numpy(), expected, rtol=1e-4)


def test_wrapped_indices_of_private_adds_stay_narrow(cpu, library, built):
    places, cells = np.random.default_rng(2).integers(0, 400, 20_003, np.uint32), cpu.zeros(390, np.uint32)
    replayed(cpu, library().spread, cells, cpu.array(places), 390, threads=len(places))
    counts = np.bincount(np.minimum(places, 389))
    assert_array_equal(cells.numpy(), np.roll(counts, -1) + 100 * counts + 10000 * np.roll(counts, 1))
    code = code_of(lower(*built[-1], AVX2))
    assert "__mt_queue_adds(" in code
    assert not re.search(r"ptrtoint <8 x ptr> \S+ to <8 x i64>|select <8 x i1> [^,]+, <8 x i64>", code)
