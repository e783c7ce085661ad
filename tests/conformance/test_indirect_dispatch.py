"""`groups=array`: a grid that the device counts."""

from math import prod

import numpy as np
import pytest

import metalloid as mt

SOURCE = """
#include <metal_stdlib>
using namespace metal;

kernel void tell(device uint* out, uint3 at [[thread_position_in_grid]], uint3 size [[threads_per_grid]],
                 uint3 group [[threadgroup_position_in_grid]], uint3 groups [[threadgroups_per_grid]]) {
    out[(at.z * size.y + at.y) * size.x + at.x] += 1 + (group.z * groups.y + group.y) * groups.x + group.x;
}
kernel void bump(device uint* a, uint i [[thread_position_in_grid]]) { a[i]++; }
kernel void triple(device uint* a, uint i [[thread_position_in_grid]]) { a[i] *= 3; }
kernel void grow(device uint* count) { *count += 1; }
kernel void bump_and_forget(device uint* a, device uint* count, uint i [[thread_position_in_grid]]) {
    a[i]++;
    if (i == 0) *count = 0;
}

struct Particle { float3 position; uint age; };
kernel void age(device Particle* p, constant uint& k, uint g [[threadgroup_position_in_grid]],
                uint local [[thread_position_in_threadgroup]], uint size [[threads_per_threadgroup]]) {
    p[g * size + local].age += k;
}
kernel void reverse(device uint* a, const device Particle* p, uint g [[threadgroup_position_in_grid]],
                    uint local [[thread_position_in_threadgroup]]) {
    a[32 * g + 31 - local] += p[32 * g + local].age + local;
}
kernel void look_far(const device uint* a, device uint* b, uint i [[thread_position_in_grid]]) {
    b[i] += i < 4000 ? a[i] : a[i - 4000];
}
kernel void look_near(const device uint* a, device uint* b, uint i [[thread_position_in_grid]]) { b[i] += a[i + 1]; }
kernel void look_narrow(const device uint* a, device uint* b, uint i [[thread_position_in_grid]]) {
    b[i] += a[uchar(i)];
}

// The second SIMD group leaves early, in every other group.
kernel void sums(device uint* out, uint local [[thread_index_in_threadgroup]],
                 uint g [[threadgroup_position_in_grid]]) {
    threadgroup uint parts[2];
    const uint sum = simd_sum(local + g);
    if (local % 32 == 0) parts[local / 32] = sum;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (local >= 32 && g % 2) return;
    if (local < 5) out[5 * g + local] = simd_max(parts[0] + parts[1] + local);
}
"""


@pytest.fixture(scope="module")
def lib(dev):
    return dev.compile(SOURCE)


def group_numbers(groups, size):
    numbers = 1 + np.arange(prod(groups), dtype=np.uint32).reshape(groups[::-1])
    return np.kron(numbers, np.ones(size[::-1], np.uint32)).reshape(-1)


@pytest.mark.parametrize("is_recorded", [False, True])
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_the_built_ins_follow_the_counts(dev, lib, axes, is_recorded):
    out, counts, size = dev.zeros(6000, np.uint32), dev.zeros(axes, np.uint32), (4, 3, 2)
    with dev.record() as graph:
        lib.tell(out, groups=counts, group_size=size)
    for groups in ((3, 2, 4), (0, 5, 5), (1, 1, 1), (70, 3, 1), (2, 2, 0)):
        out.fill(0)
        counts.write(groups[:axes])
        graph.run() if is_recorded else lib.tell(out, groups=counts, group_size=size)
        expected = group_numbers((*groups[:axes], 1, 1)[:3], size)
        np.testing.assert_array_equal(out.numpy(), np.pad(expected, (0, out.size - expected.size)))


def test_the_counts_are_read_as_each_dispatch_starts(dev, lib):
    a, count = dev.zeros((12, 32), np.uint32), dev.zeros(1, np.uint32)
    with dev.record() as graph:
        lib.bump(a, groups=count, group_size=32)
        lib.triple(a, groups=count, group_size=32)
        lib.grow(count, threads=1)
    graph.run(repeat=10)
    assert a.numpy().tolist() == [[(3 ** max(10 - row, 1) - 3) // 2] * 32 for row in range(12)]
    assert "groups from an array" in graph.explain()


def test_dispatches_with_the_same_counts_merge_if_each_group_keeps_to_itself(dev, lib):
    a, count = dev.zeros((200, 32), np.uint32), dev.zeros(1, np.uint32)
    particles, grid = dev.zeros(a.shape, lib.dtype("Particle")), {"groups": count, "group_size": 32}
    with dev.record() as graph, dev.repeat(20) as k:
        lib.age(particles, k, **grid)
        lib.reverse(a, particles, **grid)
        lib.triple(a, **grid)
    expected, ages = a.numpy(), a.numpy()
    for groups in (3, 0, 200, 77):
        count.fill(groups)
        graph.run()
        for turn in range(20):
            ages[:groups] += turn
            expected[:groups] = 3 * (expected + (ages + np.arange(32, dtype=np.uint32))[:, ::-1])[:groups]
    np.testing.assert_array_equal(a.numpy(), expected)
    assert graph.launches == (60 if dev.name == "check" else 1)


@pytest.mark.parametrize(
    ("name", "index"),
    [("look_far", lambda i: i % 4000), ("look_near", lambda i: i + 1), ("look_narrow", lambda i: i % 256)],
)
def test_they_stay_apart_if_any_count_would_make_groups_share(dev, lib, name, index):
    a, b, count = dev.zeros(4097, np.uint32), dev.zeros(4096, np.uint32), dev.array([1], np.uint32)
    with dev.record() as graph:
        lib.bump(a, groups=count, group_size=64)
        lib[name](a, b, groups=count, group_size=64)
    count.fill(64)
    graph.run(repeat=3)
    np.testing.assert_array_equal(b.numpy(), np.where(index(np.arange(4096)) < 4096, 6, 0))
    assert graph.launches == 2
    assert dev.name == "check" or "they may share elements of 'a'" in graph.explain()


def test_a_kernel_may_change_its_own_counts(dev, lib):
    a, count = dev.zeros(3000 * 8, np.uint32), dev.array([3000], np.uint32)
    lib.bump_and_forget(a, count, groups=count, group_size=8)
    lib.bump_and_forget(a, count, groups=count, group_size=8)
    assert set(a.numpy()) == {1}


def test_groups_that_meet_and_leave_early(dev, lib):
    groups = 5000 if dev.name == "cuda" else 9  # more than a GPU has blocks
    out = dev.zeros((groups, 5), np.uint32)
    lib.sums(out, groups=dev.array([groups], np.uint32), group_size=64)
    assert out.numpy().tolist() == [[2016 + 64 * g + 4] * 5 for g in range(groups)]


def test_counts_behind_a_flag(dev, lib):
    a, count, flag = dev.zeros(64, np.uint32), dev.array([2**32 - 1], np.uint32), dev.zeros(1, np.uint32)
    with dev.record() as graph, dev.when(flag):
        lib.bump(a, groups=count, group_size=32)
    graph.run()
    count.fill(1)
    flag.fill(1)
    graph.run()
    flag.fill(0)
    graph.run()
    assert a.numpy().tolist() == [1] * 32 + [0] * 32


@pytest.mark.parametrize("is_recorded", [False, True])
def test_a_count_that_went_below_zero_is_named(dev, lib, is_recorded):
    a, count = dev.zeros(64, np.uint32), dev.array([2**32 - 1], np.uint32)
    with dev.record() as graph:
        lib.bump(a, groups=count, group_size=32)
    with pytest.raises(mt.KernelError, match=r"bump\(\): its groups= array holds \[4294967295\]"):
        graph.run() if is_recorded else lib.bump(a, groups=count, group_size=32)
        dev.wait()
    count.fill(2)
    graph.run()
    assert set(a.numpy()) == {1}


def test_a_count_below_zero_ends_a_loop_whose_flag_is_never_set(dev, lib):
    a, count = dev.zeros(64, np.uint32), dev.array([2**32 - 1], np.uint32)
    with dev.record() as graph:
        lib.bump(a, groups=count, group_size=32)
    with pytest.raises(mt.KernelError, match="its groups= array holds"):
        graph.run(repeat=2**40, until=a[0])


def test_mistakes_are_named(dev, lib):
    a = dev.zeros(64, np.uint32)
    for grid, message in (
        ({"groups": dev.zeros(4, np.uint32), "group_size": 8}, "one to three uint32"),
        ({"groups": dev.zeros(1, np.int32), "group_size": 8}, "int32"),
        ({"groups": a[:1]}, "group_size"),
        ({"groups": a[:1], "threads": 8, "group_size": 8}, "threads"),
    ):
        with pytest.raises(mt.ArgumentError, match=message):
            lib.bump(a, **grid)
