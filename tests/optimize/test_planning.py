"""Plans keep the device busy, stay cheap, and never keep a graph from running."""

from dataclasses import replace

import numpy as np
import pytest
from conformance.forcing import planned_as

import metalloid as mt
from metalloid._backends.base import MergeLimits
from metalloid._optimize import lowering, plan, privatization
from metalloid._optimize.analysis import footprint
from metalloid._optimize.schedules.balance import Load

SIXTEEN_CORES = MergeLimits(
    form="commands", max_tile=16384, preferred_tile=2048, units=16, launch_work=40_000
)
SOURCE = """#include <metal_stdlib>
using namespace metal;
#define THREAD uint i [[thread_position_in_grid]]
kernel void add(device float* a, THREAD) { a[i] += 1; }
kernel void heavy(device float* a, THREAD) { for (int k = 0; k < 200; k++) a[i] += 1; }
kernel void idle() {}
kernel void spill(device float* a, THREAD) {
    if (a[i] < 0) a[i + 1] = 0;
}
kernel void count(device atomic_uint* bins, THREAD) {
    atomic_fetch_add_explicit(bins + i % 4, 1, memory_order_relaxed);
}
kernel void bounded(device atomic_uint* bins, const device uint* keys, constant uint& n, THREAD) {
    if (i < n) atomic_fetch_add_explicit(bins + keys[i], 1, memory_order_relaxed);
}
kernel void seldom(device atomic_uint* bins, const device uint* keys, constant uint& n, THREAD) {
    if (i < n && keys[i] > 99) atomic_fetch_add_explicit(bins + keys[i], 1, memory_order_relaxed);
}
kernel void aligned(device float* a, constant uint& n, THREAD) { a[ulong(a) % 16 ? n - 1 - i : i] += 1; }
kernel void order(device float* a, constant uint& stride, constant uint& block, THREAD) {
    uint low = 2 * i - (i & (stride - 1));
    float left = a[low], right = a[low + stride];
    if ((left > right) == !(low & block)) a[low] = right, a[low + stride] = left;
}
kernel void twin(device float* a, THREAD) { a[i] += 1; }
void twin(int) {}
"""


@pytest.fixture
def cpu(monkeypatch):
    dev = mt.device("cpu")
    monkeypatch.setattr(dev._backend, "merging", SIXTEEN_CORES)
    return dev


@pytest.fixture(scope="module")
def lib():
    return mt.device("cpu").compile(SOURCE)


@pytest.fixture
def as_for_users(monkeypatch):
    monkeypatch.delenv("METALLOID_RAISE_PLANNER_FAULTS")


def fail(*_, **__):
    raise KeyError("a fault")


@pytest.mark.parametrize("threads", [4000, 10_000, 34_816, 100_000, 1 << 20])
def test_heavy_work_is_shared_evenly(threads):
    tile = Load(SIXTEEN_CORES).with_stage(threads, 1000).best_tile(None)
    assert -(-threads // (16 * tile)) * tile <= 1.05 * threads / 16


def test_seventeen_heavy_rows_are_not_given_to_sixteen_cores():
    rows = np.array([2048], np.uint16)
    assert not len(Load(SIXTEEN_CORES).with_stage(17 * 2048, 1000).affordable(rows))
    assert len(Load(SIXTEEN_CORES).with_stage(32 * 2048, 1000).affordable(rows))
    assert len(Load(SIXTEEN_CORES).with_stage(17 * 2048, 10).affordable(rows))


@pytest.mark.parametrize("side", [128, 160, 208, 300])
def test_tiles_of_whole_groups_give_each_core_about_its_share(side):
    tile = Load(SIXTEEN_CORES).with_stage(side**2, 20).best_tile(np.arange(256, 16385, 256, np.uint16))
    longest_part = -(-(side**2) // (16 * tile)) * tile
    assert longest_part <= 1.15 * side**2 / 16


@pytest.mark.parametrize(("threads", "tile"), [(16384, 1024), (9216, 576), (6144, 768)])
def test_light_stages_keep_to_the_parts_that_cores_get_of_a_plain_launch(threads, tile):
    assert Load(SIXTEEN_CORES).with_stage(threads, 10).best_tile(None) == tile


def test_a_small_heavy_grid_stays_apart_from_a_large_one(cpu, lib):
    a = cpu.zeros(1 << 17)
    with cpu.record() as graph:
        lib.heavy(a, threads=1024)
        lib.add(a, threads=1 << 17)
    assert graph.launches == 2
    assert "leave the device idle" in graph.explain()


def test_a_large_grid_is_blamed_for_its_own_dependences(cpu, lib):
    a = cpu.zeros((1 << 19) + 1)
    with cpu.record() as graph:
        lib.spill(a, threads=1 << 19)
        lib.idle(threads=1 << 19)
    assert "<source>:8: spill shares elements of 'a'" in graph.explain()


@pytest.mark.parametrize(
    ("name", "cells", "is_spread"), [("bounded", 4096, True), ("seldom", 4096, False), ("seldom", 128, True)]
)
def test_adds_that_may_be_rare_are_spread_only_if_the_copies_are_small(
    cpu, lib, monkeypatch, name, cells, is_spread
):
    monkeypatch.setattr(
        cpu._backend, "privatization", replace(cpu._backend.privatization, threads_per_cell=4)
    )
    bins, keys = cpu.zeros(cells, np.uint32), cpu.zeros(1 << 16, np.uint32)
    with cpu.record() as graph:
        lib[name](bins, keys, 60_000, threads=1 << 16)
    assert ("private copies" in graph.explain()) == is_spread


def test_a_kernel_sees_the_alignment_of_lent_memory(cpu, lib):
    count, memory = 1 << 16, bytearray((4 << 16) + 32)
    start = (4 - np.frombuffer(memory, np.uint8).ctypes.data) % 16
    a = cpu.from_dlpack(np.frombuffer(memory, np.float32, count, start))
    with cpu.record() as graph:
        lib.add(a, threads=count)
        lib.aligned(a, count, threads=count)
    assert graph.launches == 2


def test_a_stretch_that_recurs_is_analysed_once(cpu, lib, monkeypatch):
    budget = plan.Budget
    monkeypatch.setattr(plan, "Budget", lambda *_: replace(budget(), work=200_000))
    a, unused = cpu.zeros(4096), cpu.zeros(4)
    with cpu.record() as graph:
        for _ in range(20):
            unused.fill(0)  # which ends each run
            lib.add(a, threads=4096)
            lib.add(a, threads=4096)
    assert graph.launches == 20


def test_values_that_no_address_rests_on_are_not_analysed_twice(cpu, lib, monkeypatch):
    budget = plan.Budget
    monkeypatch.setattr(plan, "Budget", lambda *_: replace(budget(), work=1_500_000))
    keys = np.random.default_rng(0).random(2048, np.float32)
    a = cpu.array(keys)
    with cpu.record() as graph:
        for block in range(1, 12):
            for stride in reversed(range(block)):
                lib.order(a, 1 << stride, 1 << block, threads=1024)
    graph.run()
    np.testing.assert_array_equal(a.numpy(), np.sort(keys))
    assert (graph.dispatches, graph.launches) == (66, 1)


def test_loops_may_have_more_turns_together_than_fit_64_bits(cpu, lib):
    a = cpu.zeros(64)
    with cpu.record() as graph:
        lib.add(a, threads=64)
    for _ in range(3):
        inner = graph
        with cpu.record() as graph:
            inner.run(repeat=2**60)
    assert graph.launches == 2**170


@pytest.mark.usefixtures("as_for_users")
def test_a_kernel_that_cannot_be_analysed_costs_only_its_own_merging(cpu, monkeypatch):
    load = footprint._load
    monkeypatch.setattr(
        footprint, "_load", lambda entry, variant: (fail if entry.name == "twin" else load)(entry, variant)
    )
    lib, a = cpu.compile(SOURCE + "// with entries of its own"), cpu.zeros(64)
    with cpu.record() as graph:
        for kernel in (lib.add, lib.add, lib.twin):
            kernel(a, threads=64)
    graph.run()
    np.testing.assert_array_equal(a.numpy(), 3)
    assert graph.launches == 2
    assert "twin could not be analysed (KeyError: 'a fault')" in graph.explain()


@pytest.mark.parametrize("dispatches", [1, 2])
@pytest.mark.usefixtures("as_for_users")
def test_a_graph_runs_if_planning_fails(cpu, lib, monkeypatch, dispatches):
    monkeypatch.setattr(plan, "Line", fail)
    a = cpu.zeros(64)
    with cpu.record() as graph:
        for _ in range(dispatches):
            lib.add(a, threads=64)
    graph.run(repeat=3)
    np.testing.assert_array_equal(a.numpy(), 3 * dispatches)
    assert "planning failed: KeyError" in graph.explain()


@pytest.mark.usefixtures("as_for_users")
def test_a_graph_runs_if_spreading_fails(cpu, lib, monkeypatch):
    monkeypatch.setattr(privatization, "_sums", fail)
    bins = cpu.zeros(4, np.uint32)
    with cpu.record() as graph:
        lib.count(bins, threads=1 << 16)
    graph.run()
    np.testing.assert_array_equal(bins.numpy(), 1 << 14)


def test_a_wrapper_that_does_not_compile_is_tried_once(cpu, lib, monkeypatch):
    monkeypatch.setattr(cpu._backend, "merging", replace(SIXTEEN_CORES, form="source", max_tile=1024))
    launch, tries = lowering.Wrapper.in_groups, []
    monkeypatch.setattr(lowering.Wrapper, "in_groups", lambda *given: tries.append(1) or launch(*given))
    a = cpu.zeros(64)
    with cpu.record() as graph:
        for _ in range(3):
            a.fill(0)
            lib.twin(a, threads=64)
            lib.twin(a, threads=64)
    graph.run()
    np.testing.assert_array_equal(a.numpy(), 2)
    assert len(tries) == 1
    assert "twin starts a merged kernel that does not compile" in graph.explain()


def test_under_the_tests_a_fault_of_the_planner_is_raised(cpu, monkeypatch):
    lib, a = cpu.compile(SOURCE), cpu.zeros(64)
    monkeypatch.setattr(footprint, "_load", fail)
    with pytest.raises(KeyError, match="a fault"), cpu.record():
        lib.add(a, threads=64)
        lib.add(a, threads=64)


def test_a_tuned_size_of_group_that_the_device_refuses_is_given_up(cpu, lib, monkeypatch):
    replay, a = cpu._backend.replay, cpu.zeros(4096)

    def refuse_large_groups(commands, *, optimize):
        if commands[0].grid.group[0] > 256:
            raise mt.CompileError("too many registers")
        return replay(commands, optimize=optimize)

    monkeypatch.setattr(cpu._backend, "replay", refuse_large_groups)
    with planned_as(cpu, "source", tile=1024) as record, record() as graph:
        lib.add(a, threads=4096)
    graph.run()
    np.testing.assert_array_equal(a.numpy(), 1)
    assert "too many registers" in graph.explain()
