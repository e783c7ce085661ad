"""Atomic adds that a graph sends to private copies."""

import numpy as np
import pytest

COUNT = 300_000
SOURCE = """#include <metal_stdlib>
using namespace metal;
#define THREAD uint i [[thread_position_in_grid]]
constant auto relaxed = memory_order_relaxed;

kernel void tally(const device uint* bin, device atomic_int* counts, device float* weights,
                  uint2 p [[thread_position_in_grid]], uint2 group [[threadgroup_position_in_grid]]) {
    uint at = bin[p.y * 1000 + p.x];
    atomic_fetch_sub_explicit(&counts[at], group.y + 1, relaxed);
    atomic_fetch_add_explicit((device atomic_float*)weights + at, 0.5f, relaxed);
}
kernel void some(const device uint* bin, device atomic_int* counts, device atomic_float* weights, THREAD) {
    atomic_fetch_sub_explicit(&counts[bin[i]], 2, relaxed);
    if (i % 1000 < 3) atomic_fetch_add_explicit(&weights[bin[i]], 0.5f, relaxed);
}
kernel void ticket(device uint* tickets, device atomic_uint* next, THREAD) {
    tickets[i] = atomic_fetch_add_explicit(next, 1, relaxed);
}
kernel void peek(device uint* seen, device atomic_uint* total, THREAD) {
    atomic_fetch_add_explicit(total, 1, relaxed);
    seen[i] = atomic_load_explicit(total, relaxed);
}
kernel void by_group(device atomic_uint* total, THREAD) {
    uint sum = simd_sum(i % 3);
    if (simd_is_first()) atomic_fetch_add_explicit(total, sum, relaxed);
}
"""


@pytest.fixture(scope="module")
def lib(dev):
    return dev.compile(SOURCE)


@pytest.mark.parametrize("spread_over", [1, 200])
def test_a_histogram_adds_to_what_was_there(dev, lib, spread_over):
    bins = np.random.default_rng(0).integers(0, spread_over, COUNT, dtype=np.uint32)
    on_device, counts, weights = dev.array(bins), dev.array(np.full(203, 7, np.int32)), dev.zeros(200)
    with dev.record() as graph:
        lib.tally(on_device, counts[3:], weights, threads=(1000, 300), group_size=(24, 7))
    graph.run(repeat=2)
    rows = np.arange(COUNT) // 1000
    np.testing.assert_array_equal(counts.numpy(), 7 - 2 * np.bincount(bins + 3, rows // 7 + 1, 203))
    np.testing.assert_array_equal(weights.numpy(), np.bincount(bins, minlength=200))
    assert ("'counts'" in graph.explain() and "'weights'" in graph.explain()) == bool(
        dev._backend.privatization
    )


def test_adds_that_only_some_threads_make(dev, lib):
    bins = np.random.default_rng(1).integers(0, 50, COUNT + 7, dtype=np.uint32)
    on_device, counts, weights = dev.array(bins), dev.zeros(50, np.int32), dev.zeros(50)
    with dev.record() as graph:
        lib.some(on_device, counts, weights, threads=COUNT + 7)
    graph.run()
    np.testing.assert_array_equal(counts.numpy(), -2 * np.bincount(bins))
    np.testing.assert_array_equal(
        weights.numpy(), np.bincount(bins[np.arange(COUNT + 7) % 1000 < 3], minlength=50) / 2
    )
    assert ("'counts', 'weights' spread" in graph.explain()) == bool(dev._backend.privatization)


def test_an_add_whose_old_value_is_used_is_left_alone(dev, lib):
    tickets, next_ticket = dev.zeros(COUNT, np.uint32), dev.zeros(1, np.uint32)
    with dev.record() as graph:
        lib.ticket(tickets, next_ticket, threads=COUNT)
    graph.run()
    np.testing.assert_array_equal(np.sort(tickets.numpy()), np.arange(COUNT))
    assert "private copies" not in graph.explain()


def test_a_buffer_that_is_also_read_is_left_alone(dev, lib):
    seen, total = dev.zeros(COUNT, np.uint32), dev.zeros(1, np.uint32)
    with dev.record() as graph:
        lib.peek(seen, total, threads=COUNT)
    graph.run()
    assert seen.numpy().min() >= 1
    assert seen.numpy().max() == COUNT
    assert "private copies" not in graph.explain()


def test_adds_after_a_simd_group_function(dev, lib):
    total = dev.zeros(1, np.uint32)
    with dev.record() as graph:
        lib.by_group(total, threads=COUNT)
    graph.run()
    assert total.numpy()[0] == (np.arange(COUNT) % 3).sum()
    limits = dev._backend.privatization
    assert ("'total' spread" in graph.explain()) == bool(limits and not limits.only_light_kernels)
