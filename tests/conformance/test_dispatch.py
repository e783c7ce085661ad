"""Grids, groups and the built-ins that describe them."""

import numpy as np
import pytest

SOURCE = """
#include <metal_stdlib>
using namespace metal;

kernel void where(device uint* out,
                  uint3 position [[thread_position_in_grid]],
                  uint3 threads [[threads_per_grid]],
                  uint3 group [[threadgroup_position_in_grid]],
                  ushort3 local [[thread_position_in_threadgroup]],
                  uint3 groups [[threadgroups_per_grid]],
                  ushort3 size [[threads_per_threadgroup]],
                  uint3 asked [[dispatch_threads_per_threadgroup]],
                  uint index [[thread_index_in_threadgroup]],
                  ushort lane [[thread_index_in_simdgroup]],
                  uint simd [[simdgroup_index_in_threadgroup]],
                  uint simds [[simdgroups_per_threadgroup]],
                  uint asked_simds [[dispatch_simdgroups_per_threadgroup]],
                  uint width [[threads_per_simdgroup]],
                  uint quad_lane [[thread_index_in_quadgroup]],
                  uint quad [[quadgroup_index_in_threadgroup]]) {
    out += 26 * ((position.z * threads.y + position.y) * threads.x + position.x);
    for (int i = 0; i < 3; i++) {
        out[i] = position[i];
        out[3 + i] = group[i];
        out[6 + i] = local[i];
        out[9 + i] = groups[i];
        out[12 + i] = size[i];
        out[15 + i] = asked[i];
    }
    uint rest[] = {index, lane, simd, simds, asked_simds, width, quad_lane, quad};
    for (int i = 0; i < 8; i++) out[18 + i] = rest[i];
}

kernel void count(device uint* out, uint3 p [[thread_position_in_grid]], uint3 n [[threads_per_grid]]) {
    uint i = (p.z * n.y + p.y) * n.x + p.x;
    out[i] += i + 1;
}

kernel void smooth(const device int* u, device int* v, constant uint2& n, uint2 p [[thread_position_in_grid]]) {
    if (p.x == 0 || p.y == 0 || p.y >= n.y - 1) return;
    uint i = p.y * n.x + p.x;
    v[i] = u[i - 1] + u[p.y * n.x + min(p.x + 2, n.x - 1)] + u[(p.y - 1) * n.x + (p.x + 9) % n.x];
}

kernel void own_array(device int* out, uint i [[thread_position_in_grid]]) {
    int table[4];
    for (int k = 0; k < 4; k++) table[k] = 10 * i + k;
    out[i] = table[out[i] & 3];
}
"""


@pytest.fixture(scope="module")
def lib(dev):
    return dev.compile(SOURCE)


def expected_builtins(threads, group_size):
    threads, asked = np.array(threads), np.array(group_size)
    position = np.indices(threads[::-1]).reshape(3, -1)[::-1].T
    group, local = np.divmod(position, asked)
    size = np.minimum(asked, threads - group * asked)
    index = (local[:, 2] * size[:, 1] + local[:, 1]) * size[:, 0] + local[:, 0]
    same = np.ones_like(index)
    scalars = [index, index % 32, index // 32, -(-size.prod(axis=1) // 32), same * -(-asked.prod() // 32)]
    scalars += [same * 32, index % 4, index // 4]
    return np.column_stack(
        [position, group, local, np.outer(same, -(-threads // asked)), size, np.outer(same, asked), *scalars]
    )


@pytest.mark.parametrize(
    ("threads", "group_size"),
    [
        ((1, 1, 1), (1, 1, 1)),
        ((1000, 1, 1), (96, 1, 1)),
        ((37, 21, 1), (16, 8, 1)),
        ((9, 10, 11), (4, 3, 5)),
        ((2, 3, 300), (1, 2, 128)),
    ],
)
def test_builtins_follow_the_specification_and_edge_groups_shrink(dev, lib, threads, group_size):
    out = dev.zeros((np.prod(threads) + 1, 26), np.uint32)
    lib.where(out, threads=threads, group_size=group_size)
    np.testing.assert_array_equal(out.numpy()[:-1], expected_builtins(threads, group_size))
    assert not out.numpy()[-1].any()


def test_groups_count_groups(dev, lib):
    out = dev.zeros((12 * 10, 26), np.uint32)
    lib.where(out, groups=(3, 2), group_size=(4, 5))
    np.testing.assert_array_equal(out.numpy(), expected_builtins((12, 10, 1), (4, 5, 1)))


@pytest.mark.parametrize(
    ("threads", "group_size"),
    [
        ((3_000_001, 1, 1), None),
        ((333, 777, 3), None),
        ((2, 70_001, 1), (2, 1, 1)),
        ((1, 2, 140_001), (1, 1, 2)),
    ],
)
@pytest.mark.slow
def test_every_thread_of_a_large_grid_runs_once(dev, lib, threads, group_size):
    count = int(np.prod(threads))
    out = dev.zeros(count + 1, np.uint32)
    lib.count(out, threads=threads, group_size=group_size)
    with dev.record() as graph:
        lib.count(out, threads=threads, group_size=group_size)
    graph.run(repeat=2)
    np.testing.assert_array_equal(out.numpy(), np.append(3 * np.arange(1, count + 1), 0))


@pytest.mark.parametrize(("width", "height"), [(33, 5), (250, 300), (100_003, 3)])
def test_a_recorded_stencil_minds_its_edges(dev, lib, width, height):
    u = np.random.default_rng(0).integers(0, 1000, (height, width), dtype=np.int32)
    v = dev.zeros(u.shape, np.int32)
    with dev.record() as graph:
        lib.smooth(dev.array(u), v, (width, height), threads=(width, height))
    graph.run(repeat=3)
    x, expected = np.arange(1, width), np.zeros_like(u)
    expected[1:-1, 1:] = u[1:-1, x - 1] + u[1:-1, np.minimum(x + 2, width - 1)] + u[:-2, (x + 9) % width]
    np.testing.assert_array_equal(v.numpy(), expected)


def test_each_thread_has_its_own_local_array(dev, lib):
    choice = np.random.default_rng(1).integers(0, 4, 1000, dtype=np.int32)
    out = dev.array(choice)
    lib.own_array(out, threads=1000)
    np.testing.assert_array_equal(out.numpy(), 10 * np.arange(1000) + choice)
