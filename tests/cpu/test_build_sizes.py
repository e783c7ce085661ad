"""Kernels of the kinds that once stalled the compiler. Their code grows no faster than their source."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from metalloid._backends.block import usual_variant
from metalloid._backends.cpu import codegen
from metalloid._backends.cpu.vectoriser.control import Lineariser
from metalloid._msl.toolchain import cache, clang

from .processors import AVX512, SSE

SOURCE = """#include <metal_stdlib>
using namespace metal;
#define THREAD uint i [[thread_position_in_grid]]
#define SIZES(name, small, large) \\
    template [[host_name(#name "_small")]] kernel decltype(name<small>) name<small>; \\
    template [[host_name(#name "_large")]] kernel decltype(name<large>) name<large>;
template <int N, class Step> void times(Step step) { if constexpr (N) { step(N); times<N - 1>(step); } }

template <int Rows>
kernel void tallest(device float* peaks, const device float* table, uint g [[threadgroup_position_in_grid]]) {
    float peak = -INFINITY;
    for (int row = 0; row < Rows; row++) peak = peak < table[row * 65 + g] ? table[row * 65 + g] : peak;
    peaks[g] = peak;
}
template <int N> kernel void stir(device uint2* a, THREAD) {
    uint2 v = a[i];
    times<N>([&](int n) { v += simd_sum(v) + quad_max(v); v ^= simd_shuffle_xor(simd_prefix_inclusive_sum(v), n); });
    a[i] = v;
}
template <int N> kernel void searches(device uint* a, THREAD) {
    uint found = a[i];
    times<N>([&](int n) { uint root = 0; do root++; while (root * root < found * n); found = root; });
    a[i] = found;
}
template <int N> kernel void delay(device uint* a, constant uint& rounds, THREAD) {
    uint line[N] = {};
    for (uint round = 0; round < rounds; round++) {
        times<N - 1>([&](int n) { line[n] = line[n - 1] + 1; });
        line[0] = a[i];
    }
    a[i] = line[N - 1];
}
SIZES(tallest, 15, 45) SIZES(stir, 4, 12) SIZES(searches, 4, 12) SIZES(delay, 8, 24)
kernel void bytes_apart(device uint* a, const device uchar* table, constant uint& step, THREAD) {
    times<100>([&](int n) { a[i] = a[i] * 3 + table[i * step + n * n]; });
}
kernel void twice(device uint* a, THREAD) { for (int n = 0; n < 2; n++) a[i] += i; }
"""


@pytest.fixture(scope="module")
def lib(cpu):
    return cpu.compile(SOURCE)


def instructions_of(kernel, processor=AVX512):
    return len(re.findall(r"^\t[a-z]", codegen.listing(kernel._entry, processor=processor), re.MULTILINE))


@pytest.mark.parametrize("name", ["tallest", "stir"])
def test_three_times_the_work_is_at_most_three_times_the_code(lib, name):
    assert instructions_of(lib[f"{name}_large"]) <= 3 * instructions_of(lib[f"{name}_small"]) < 6000


def test_a_running_maximum_of_45_rows(cpu, lib):
    table, peaks = np.random.default_rng(0).random((45, 65), np.float32), cpu.zeros(65)
    lib.tallest_large(peaks, table, groups=65, group_size=1)
    assert_array_equal(peaks.numpy(), table.max(0))


@pytest.mark.parametrize("name", ["searches", "delay"])
def test_a_chain_of_loops_or_of_variables_is_not_rewritten_for_each_link(lib, name, monkeypatch):
    writings, write, entry = [], Lineariser.run, lib[f"{name}_large"]._entry
    monkeypatch.setattr(Lineariser, "run", lambda *arguments: writings.append(write(*arguments)))
    assert codegen.lower(entry, usual_variant(entry), AVX512).lanes == 16
    assert len(writings) <= 3


def test_gathers_that_the_processor_lacks_share_their_code(cpu, lib):
    entry = lib.bytes_apart._entry
    code = str(codegen.lower(entry, usual_variant(entry), SSE).module)
    assert code.count("@llvm.masked.gather.") + code.count("@llvm.masked.load.") < 70
    assert code.count("@masked.gather.v8i8") > 30
    table, a, expected = (
        np.random.default_rng(0).integers(0, 256, 11000, np.uint8),
        cpu.zeros(21, np.uint32),
        0,
    )
    lib.bytes_apart(a, table, 5, threads=21)
    for n in range(100, 0, -1):
        expected = expected * 3 + np.uint32(table[n * n :: 5][:21])
    assert_array_equal(a.numpy(), expected)


def test_a_build_that_overruns_is_made_again_in_a_hurry(cpu, lib, monkeypatch):
    efforts, compile_ir = [], clang.compile_ir

    def overrun_if_capped(ir, triple, name, features, options, effort=None):
        efforts.append((effort, "-O1" in options))
        if effort:
            raise clang.OverrunError("it ran for too long")
        return compile_ir(ir, triple, name, features, options)

    twice, a = lib.twice, cpu.zeros(37, np.uint32)
    monkeypatch.setattr(cache, "directory", lambda: None)
    monkeypatch.setattr(clang, "compile_ir", overrun_if_capped)
    twice(a, threads=37)
    assert efforts == [(codegen.PATIENCE_SECONDS, False), (None, True)]
    assert_array_equal(a.numpy(), 2 * np.arange(37))
