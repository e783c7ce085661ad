"""Lanes that leave a loop in different rounds do not meet in the branch by which they leave."""

import numpy as np
import pytest

LOOPS = {
    "by_test": "bool mine; do { mine = simd_broadcast_first(key) == key; if (mine) n = count(); } while (!mine);",
    "after_continue": "for (;;) { if (key != simd_min(key)) continue; n = count(); break; }",
    "by_lambda": "while (![&] { if (key != simd_min(key)) return false; n = count(); return true; }()) {}",
    "by_break": "while (true) { int k = simd_broadcast_first(key); if (key == k) { n = simd_sum(1); break; } }",
    "by_flag": "for (bool done = false; !done;) if (key == simd_min(key)) { n = count(); done = true; }",
    "by_return": "n = search(key);",
    "counted": "for (int k = 0; k < 5; k++) if (key == k) { n = count(); if (n > 40) out[i] = 0; break; }",
    "without_variables": "do { if (key == n) { n = count(); break; } } while (++n < 99);",
}
SOURCE = """#include <metal_stdlib>
using namespace metal;
static int count() { return simd_sum(1); }
static int search(int key) { for (int k = 0;; k++) if (key == k) return simd_sum(1); }
""" + "".join(
    f"""kernel void {name}(device int* out, const device int* keys, uint i [[thread_position_in_grid]]) {{
        int key = keys[i], n = 0;
        {loop}
        out[i] = 100 * simd_sum(1) + n;
    }}"""
    for name, loop in LOOPS.items()
)


@pytest.fixture(scope="module")
def lib(dev):
    return dev.compile(SOURCE)


@pytest.mark.parametrize("name", LOOPS)
def test_each_lane_counts_those_with_its_own_key(dev, lib, name):
    keys, out = np.random.default_rng(0).integers(0, 5, (4, 32), dtype=np.int32), dev.zeros((4, 32), np.int32)
    lib[name](out, keys, threads=128, group_size=64)
    alike = (keys[:, :, None] == keys[:, None, :]).sum(axis=2)
    np.testing.assert_array_equal(out.numpy(), 3200 + alike)
