"""Merged launches give NumPy's results, and whatever cannot be proved safe stays apart."""

import numpy as np
import pytest
from random_graphs import compare, library_source

import metalloid as mt

COUNT = 1 << 16  # more than any tile
SOURCE = """#include <metal_stdlib>
using namespace metal;
#define THREAD uint i [[thread_position_in_grid]]
namespace tools { enum class Mode : int { plus, minus }; struct Step { float by; Mode mode; }; }

kernel void add(device float* a, constant float& k, THREAD) { a[i] += k; }
kernel void step(device float* a, constant tools::Step& s, THREAD) {
    a[i] += s.mode == tools::Mode::plus ? s.by : -s.by;
}
kernel void flat(device float* a, ushort2 p [[thread_position_in_grid]], ushort2 n [[threads_per_grid]]) {
    a[p.y * n.x + p.x] *= 2;
}
kernel void tick(device uint* a, constant uint& time, THREAD) { a[i] = a[i] * 3 + time; }
kernel void guarded(device float* a, constant uint& n, THREAD) { if (i < n && a[i] > 2) a[i] -= 1; }
kernel void swap(device float* a, constant uint& stride, THREAD) {
    uint low = 2 * i - (i & (stride - 1));
    float held = a[low];
    a[low] = a[low + stride];
    a[low + stride] = held;
}
kernel void mirror(device float* to, const device float* from, constant uint& width, THREAD) {
    to[i] = from[i / width * width + width - 1 - i % width];
}
kernel void rarely(device float* to, const device float* from, constant uint& n, THREAD) {
    if (from[i] < -1) to[n - 1 - i] = 0;
}
kernel void gather(device float* to, const device float* from, THREAD) { to[i] = from[uint(to[i]) % 2]; }
kernel void either(device float* a, THREAD) {
    uint at = i;
    if (a[i] < -1) { at = i / 2; a[i] = 0; }
    a[at] += 1;
}
kernel void search(device float* a, THREAD) {
    uint at = i;
    while (at > 0 && at + 4 > i && a[at] < -1) at--;
    a[at] += 1;
}
kernel void halve(device float* a, THREAD) { while (a[i] > 1) a[i] /= 2; }
kernel void crawl(device float* a, constant uint& n, THREAD) { for (uint k = 0; k < n; k++) a[i] *= a[i]; }
kernel void table(device float* to, constant float* from, THREAD) { to[i] = from[i]; }
kernel void waits(device float* a, THREAD) { threadgroup_barrier(mem_flags::mem_none); a[i] += 1; }
kernel void votes(device float* a, THREAD) { a[i] = simd_max(a[i]); }
kernel void local(device float* a, THREAD, uint l [[thread_position_in_threadgroup]]) { a[i] += l; }
kernel void counts(device atomic_float* a, THREAD) { atomic_fetch_add_explicit(a + i, 1, memory_order_relaxed); }
kernel void set_x(device float* a, THREAD) { ((device float4*)a)[i].x = 1; }
kernel void set_y(device float* a, constant uint& n, THREAD) { ((device float4*)a)[n - 1 - i].y = 1; }
kernel void choose(device float2* a, device float2* b, constant uint& n, THREAD) {
    a[i] = a[i].x > b[i].x ? a[i] : b[i];
    (n == 1 ? b[n - i] : a[i].y > 0.5f ? a[i] : b[i * 3 / 3 % n]).y += 1;
}
kernel void choose_far(device float2* a, device float2* b, constant uint& n, THREAD) {
    b[i] = b[i].x >= 0 ? b[i] : a[n - 1 - i];
}
"""


def line_of(text):
    return next(number for number, line in enumerate(SOURCE.splitlines(), 1) if text in line)


@pytest.fixture(scope="module")
def lib(dev):
    if dev._backend.merging is None:
        pytest.skip("this device runs dispatches as they were recorded")
    return dev.compile(SOURCE)


def test_a_chain_of_different_kernels_and_grids_is_one_launch(dev, lib):
    a = dev.array(np.arange(COUNT, dtype=np.float32))
    with dev.record() as graph:
        lib.add(a, 1.5, threads=COUNT)
        lib.flat(a, threads=(COUNT // 64, 64))
        lib.step(a, {"by": 4, "mode": 1}, threads=1000)
    graph.run(repeat=3)
    expected = np.arange(COUNT, dtype=np.float32)
    for _ in range(3):
        expected = (expected + 1.5) * 2
        expected[:1000] -= 4
    np.testing.assert_array_equal(a.numpy(), expected)
    assert (graph.dispatches, graph.launches) == (3, 1)
    assert "merged (add, flat, step)" in graph.explain()


def test_optimize_false_merges_nothing(dev, lib):
    a = dev.zeros(64)
    with dev.record(optimize=False) as graph:
        lib.add(a, 1, threads=64)
        lib.add(a, 1, threads=64)
    assert graph.launches == 2


@pytest.mark.parametrize("turns", [2, 700, 3001])
def test_long_loops_of_python_and_of_graphs(dev, lib, turns):
    a = dev.zeros(300)
    with dev.record() as once:
        lib.add(a, 1, threads=300)
    with dev.record() as graph:
        for _ in range(turns):
            lib.add(a, 1, threads=300)
        once.run(repeat=turns)
    graph.run(repeat=2)
    once.run(repeat=turns)
    np.testing.assert_array_equal(a.numpy(), 5 * turns)
    assert graph.launches <= 6


def test_many_passes_of_one_kernel_see_each_other(dev, lib):
    a = dev.array(np.arange(1001, dtype=np.uint32))
    with dev.record() as graph:
        lib.tick(a, 7, threads=1001)
    expected = np.arange(1001, dtype=np.uint32)
    for repeat in (40, 35, 17):
        graph.run(repeat=repeat)
        for _ in range(repeat):
            expected = expected * 3 + 7
    np.testing.assert_array_equal(a.numpy(), expected)


def test_a_counter_moves_inside_a_merged_launch(dev, lib):
    a, time = dev.zeros(100, np.uint32), mt.Counter(250)
    with dev.record() as graph:
        lib.tick(a, time, threads=100)
        time.advance(2)
        lib.tick(a, time, threads=100)
        time.advance()
    graph.run(repeat=150)
    graph.run()
    expected = 0
    for start in range(250, 250 + 3 * 151, 3):
        expected = ((expected * 3 + start) * 3 + start + 2) % 2**32
    np.testing.assert_array_equal(a.numpy(), expected)
    assert (graph.launches, time.value) == (1, 250 + 3 * 151)


def test_a_variable_may_guard_an_access(dev, lib):
    a, n = dev.zeros(1000), mt.Variable(10)
    with dev.record() as graph:
        lib.add(a, 3, threads=1000)
        lib.guarded(a, n, threads=4096)
    graph.run()
    n.value = 500
    graph.run()
    np.testing.assert_array_equal(a.numpy(), np.repeat([4, 5, 6], [10, 490, 500]))
    assert graph.launches == 1


def test_short_strides_merge_and_long_ones_do_not(dev, lib):
    strides = [1, 4, 256, COUNT // 2, 128, 2]
    a, expected = dev.array(np.arange(COUNT, dtype=np.float32)), np.arange(COUNT)
    with dev.record() as graph:
        for stride in strides:
            lib.swap(a, stride, threads=COUNT // 2)
            expected = expected[np.arange(COUNT) ^ stride]
    graph.run()
    np.testing.assert_array_equal(a.numpy(), expected)
    assert graph.launches == 3
    assert "swap shares elements of 'a'" in graph.explain()


def test_a_tile_need_not_be_a_power_of_two(dev, lib):
    start = np.arange(60_000, dtype=np.float32)
    a, b = dev.array(start), dev.zeros(60_000)
    with dev.record() as graph:
        lib.mirror(b, a, 100, threads=60_000)
        lib.mirror(a, b, 6, threads=60_000)
    graph.run()
    np.testing.assert_array_equal(a.numpy(), start.reshape(-1, 100)[:, ::-1].reshape(-1, 6)[:, ::-1].ravel())
    assert graph.launches == 1


def test_views_are_compared_by_address(dev, lib):
    a = dev.zeros(COUNT + 1)
    with dev.record() as graph:
        lib.add(a[1:], 1, threads=COUNT)
        lib.flat(a.view(np.uint32).view(np.float32), threads=(COUNT // 2, 2))
    graph.run()
    np.testing.assert_array_equal(a.numpy(), np.repeat([0, 2, 1], [1, COUNT - 1, 1]))
    assert graph.launches == 2


def test_data_may_choose_among_elements_whose_addresses_are_known(dev, lib):
    first, second = np.random.default_rng(0).random((2, COUNT, 2), np.float32)
    a, b = dev.array(first), dev.array(second)
    with dev.record() as graph:
        for _ in range(2):
            lib.choose(a, b, COUNT, threads=COUNT)
            first = np.where(first[:, :1] > second[:, :1], first, second)
            is_high = first[:, 1] > 0.5
            first[:, 1] += is_high
            second[:, 1] += ~is_high
        lib.choose_far(a, b, COUNT, threads=COUNT)
    graph.run()
    np.testing.assert_array_equal([a.numpy(), b.numpy()], [first, second])
    assert graph.launches == 2
    assert "choose_far shares elements of 'a'" in graph.explain()


@pytest.mark.parametrize(
    ("name", "more", "where", "reason"),
    [
        ("rarely", ("b", COUNT), "to[n - 1 - i]", "shares elements of 'to'"),
        ("gather", ("b",), "void gather", "depends on loaded data"),
        ("either", (), "a[at] += 1", "shares elements of 'a'"),
        ("search", (), "void search", "depends on loaded data"),
        ("crawl", (COUNT,), "void crawl", "has a loop"),
        ("mirror", ("b", mt.Variable(1)), "from[i / width", "a Variable or a Counter"),
        ("mirror", ("b", mt.Counter(1)), "from[i / width", "a Variable or a Counter"),
        ("counts", (), "void counts", "atomic"),
    ],
)
def test_explain_names_what_stands_in_the_way(dev, lib, name, more, where, reason):
    a, b = dev.zeros(COUNT), dev.zeros(COUNT)
    with dev.record() as graph:
        lib.add(a, 1, threads=COUNT)
        lib.add(b, 1, threads=COUNT)
        lib[name](a, *(b if each == "b" else each for each in more), threads=COUNT)
    assert graph.launches == 2
    line = line_of(where) + 3 * (name == "search")
    assert any(
        f"<source>:{line}: {name} " in note and reason in note for note in graph.explain().splitlines()
    ), graph.explain()


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("halve", lambda a: a / 2 ** np.ceil(np.log2(a))),
        ("waits", lambda a: a + 1),
        ("votes", lambda a: a.reshape(-1, 32).max(1).repeat(32)),
        ("local", lambda a: a + np.arange(COUNT) % 256),
    ],
)
def test_a_kernel_with_a_group_or_a_loop_on_its_own_data_merges(dev, lib, name, reference):
    start = np.random.default_rng(0).integers(0, 1000, COUNT).astype(np.float32)
    a = dev.array(start)
    with dev.record() as graph:
        lib.add(a, 1, threads=COUNT)
        lib[name](a, threads=COUNT)
    graph.run()
    np.testing.assert_array_equal(a.numpy(), reference(start + 1))
    assert graph.launches == 1


def test_a_constant_read_of_a_written_buffer_stays_apart_only_on_metal(dev, lib):
    a, b = dev.zeros(64), dev.zeros(64)
    with dev.record() as graph:
        lib.add(a, 1, threads=64)
        lib.table(b, a, threads=64)
    graph.run(repeat=2)
    np.testing.assert_array_equal(b.numpy(), 2)
    assert graph.launches == 1 + (dev.name == "metal")
    assert ("reads 'from' as constant" in graph.explain()) == (dev.name == "metal")


def test_writing_a_component_counts_as_writing_its_vector(dev, lib):
    a = dev.zeros(4 * COUNT)
    with dev.record() as graph:
        lib.set_x(a, threads=COUNT)
        lib.set_y(a, COUNT, threads=COUNT)
    assert graph.launches == 2


def test_kernels_of_two_libraries_stay_apart_only_on_metal(dev, lib):
    other = dev.compile("kernel void add(device float* a, uint i [[thread_position_in_grid]]) { a[i] += 2; }")
    a = dev.zeros(64)
    with dev.record() as graph:
        lib.add(a, 1, threads=64)
        other.add(a, threads=64)
    graph.run()
    np.testing.assert_array_equal(a.numpy(), 3)
    assert graph.launches == 1 + (dev.name == "metal")
    assert ("another library" in graph.explain()) == (dev.name == "metal")


def test_dispatches_run_unmerged_if_the_device_refuses(dev, lib, monkeypatch):
    replay = dev._backend.replay

    def refuse_merged(commands, *, optimize):
        if len(commands) == 1:
            raise mt.CompileError("too many registers")
        return replay(commands, optimize=optimize)

    monkeypatch.setattr(dev._backend, "replay", refuse_merged)
    a = dev.zeros(64)
    with dev.record() as graph:
        lib.add(a, 1, threads=64)
        lib.add(a, 1, threads=64)
    graph.run(repeat=3)
    np.testing.assert_array_equal(a.numpy(), 6)
    assert graph.launches == 2
    assert "too many registers" in graph.explain()


@pytest.mark.slow_when_simulated
def test_random_graphs_give_the_same_bits_merged_and_unmerged(dev, lib, merge_seed):
    generated = dev.compile(library_source(merge_seed))
    graphs = 24 if dev._backend.merging.form == "commands" else 3  # each wrapper takes a compilation
    assert sum(compare(dev, generated, 1000 * merge_seed + number) for number in range(graphs)) > 0
