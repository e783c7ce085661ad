"""Recording and replay."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import metalloid as mt

SOURCE = """
#include <metal_stdlib>
using namespace metal;

struct Step { float gain; short2 offsets; uchar tick; long far; };

// Order matters: no two different sequences of these give the same result by accident.
kernel void mix_in(device uint* state, constant uint& k, uint i [[thread_position_in_grid]]) {
    state[i] = state[i] * 31 + k + i;
}
kernel void add(device uint* out, const device uint* in, uint i [[thread_position_in_grid]]) {
    out[i] += in[i];
}
kernel void note(device long* log, constant uint& row, constant Step& step) {
    device long* entry = log + 5 * row;
    entry[0] = long(step.gain); entry[1] = step.offsets.x; entry[2] = step.offsets.y;
    entry[3] = step.tick; entry[4] = step.far;
}
"""


@pytest.fixture(scope="module")
def lib(dev):
    return dev.compile(SOURCE)


def mixed(keys, size=4):
    state = np.zeros(size, np.uint32)
    for key in keys:
        state = state * np.uint32(31) + np.uint32(key) + np.arange(size, dtype=np.uint32)
    return state


@pytest.mark.parametrize("optimize", [True, False])
def test_nothing_runs_until_run(dev, lib, optimize):
    state = dev.zeros(1000, np.uint32)
    for key in (1, 2, 3):  # a kernel that has been called directly is still recorded
        lib.mix_in(state, key, threads=1000)
    with dev.record(optimize=optimize) as graph:
        lib.mix_in(state, 4, threads=1000)
        lib.mix_in(state, 99, threads=0)
        lib.mix_in(state, 5, threads=1000)
    graph.run(repeat=0)
    assert_array_equal(state.numpy(), mixed([1, 2, 3], 1000))
    graph.run()
    lib.mix_in(state, 6, threads=1000)
    graph.run(repeat=np.int64(70))
    assert_array_equal(state.numpy(), mixed([1, 2, 3, 4, 5, 6] + [4, 5] * 70, 1000))
    assert graph.dispatches == 2
    assert graph.launches == (1 if optimize and dev._backend.merging else 2)


def test_writes_fills_and_copies_are_replayed_from_copies_of_host_data(dev, lib):
    total, work = dev.zeros(4, np.uint32), dev.zeros(5, np.uint32)
    host = np.uint32([1, 2, 3, 4, 5])
    with dev.record() as graph:
        made_at_once = dev.array(np.uint32([1000] * 4))
        work.write(host)
        work[1:].copy_from(work[:4])
        work[3:].fill(10)
        lib.add(total, work, threads=4)
        lib.add(total, host * 100, threads=4)
        lib.add(total, host, threads=4)
        lib.add(total, made_at_once, threads=4)
    host[:] = 0
    assert not work.numpy().any()
    graph.run(repeat=3)
    assert_array_equal(total.numpy(), 3 * np.array([1102, 1203, 1305, 1414]))


def test_variables_are_read_at_each_run(dev, lib):
    log = dev.zeros((4, 5), np.int64)
    row, both = mt.Variable(0), mt.Variable(2)
    offsets = mt.Variable([3, 4])
    with dev.record() as graph:
        lib.note(log, row, {"gain": both, "offsets": offsets, "tick": both, "far": -1}, threads=1)
    graph.run()
    row.value, both.value = 1, 200
    graph.run()
    row.value += 1
    offsets.value[1] = -7
    graph.run()

    whole = mt.Variable({"gain": 0, "offsets": (0, 0), "tick": 0, "far": 0})
    with dev.record() as graph:
        lib.note(log, 3, whole, threads=1)
    graph.run()
    whole.value["far"] = 2**40
    graph.run()
    expected = [[2, 3, 4, 2, -1], [200, 3, 4, 200, -1], [200, 3, -7, 200, -1], [0, 0, 0, 0, 2**40]]
    assert_array_equal(log.numpy(), expected)


def test_counters_go_on_across_repeats_and_runs(dev, lib):
    log = dev.zeros((100, 5), np.int64)
    row, down, far = mt.Counter(), mt.Counter(10), mt.Counter(2**32 - 50)
    with dev.record() as graph:
        down.advance(-3)
        lib.note(log, row, (1, (0, down), row, far), threads=1)
        row.advance()
        far.advance(by=2)
    assert (row.value, down.value) == (0, 10)
    graph.run(repeat=37)
    assert (row.value, down.value) == (37, 10 - 3 * 37)
    graph.run(repeat=63)
    assert_array_equal(log.numpy(), [[1, 0, 7 - 3 * k, k, 2**32 - 50 + 2 * k] for k in range(100)])

    row.value = 4
    row.advance()
    graph.run()
    assert log.numpy()[5, 2] == 7 - 3 * 100


def test_loops_nest_and_carry_their_variables_and_counters(dev, lib):
    state = dev.zeros(4, np.uint32)
    step, key = mt.Counter(), mt.Variable(0)
    with dev.record() as outer:
        lib.mix_in(state, step, threads=4)
        with dev.record() as inner:
            step.advance()
            lib.mix_in(state, step, threads=4)
            lib.mix_in(state, key, threads=4)
        inner.run(repeat=3)
        step.advance(10)
    with dev.record() as outermost:
        outer.run(repeat=2)
        inner.run()
    key.value = 77
    outermost.run(repeat=2)

    keys, count = [], 0
    for part in ["outer", "outer", "inner"] * 2:
        keys += [count] if part == "outer" else []
        for _ in range(3 if part == "outer" else 1):
            count += 1
            keys += [count, 77]
        count += 10 if part == "outer" else 0
    assert_array_equal(state.numpy(), mixed(keys))
    assert step.value == count
    assert (inner.dispatches, outer.dispatches, outermost.dispatches) == (2, 7, 16)


def test_a_counter_may_reach_the_end_of_its_field_but_not_pass_it(dev, lib):
    log = dev.zeros(5, np.int64)
    tick = mt.Counter()
    with dev.record() as inner:
        lib.note(log, 0, (0, (0, 0), tick, 0), threads=1)
        tick.advance()
    with dev.record() as outer:
        inner.run(repeat=16)
    with pytest.raises(mt.ArgumentError, match=r"'step.tick' is a Counter that would reach 271"):
        outer.run(repeat=17)
    assert tick.value == 0
    outer.run(repeat=16)
    assert (log.numpy()[3], tick.value) == (255, 256)
    tick.value = -1
    with pytest.raises(mt.ArgumentError, match="would reach -1"):
        inner.run(repeat=5)


def test_graphs_without_dispatches(dev):
    step = mt.Counter()
    with dev.record() as nothing:
        pass
    with dev.record() as counting:
        nothing.run(repeat=3)
        step.advance(2)
    nothing.run()
    counting.run(repeat=1000)
    assert (nothing.dispatches, counting.launches, step.value) == (0, 0, 2000)


@pytest.mark.slow_when_simulated
def test_a_long_graph(dev, lib):
    state = dev.zeros(4, np.uint32)
    with dev.record(optimize=False) as graph:
        for key in range(10_000):
            lib.mix_in(state, key, threads=4)
    graph.run()
    assert_array_equal(state.numpy(), mixed(range(10_000)))


def test_explain_folds_runs(dev, lib):
    state = dev.zeros(4, np.uint32)
    with dev.record(optimize=False) as inner:
        for key in range(50):
            lib.mix_in(state, key, threads=4)
    with dev.record(optimize=False) as graph:
        state.fill(0)
        inner.run(repeat=2)
    assert graph.explain().splitlines()[:4] == [
        f"100 dispatches in 100 launches on {dev.name}",
        "  fill 16 bytes",
        "  repeat 2:",
        "    50 × mix_in, threads=4, group_size=4",
    ]


def test_an_exception_spoils_the_graph_but_not_the_device(dev, lib):
    state, step = dev.zeros(4, np.uint32), mt.Counter()
    with pytest.raises(ZeroDivisionError), dev.record() as graph:
        lib.mix_in(state, 1, threads=4)
        raise ZeroDivisionError
    with pytest.raises(mt.ArgumentError, match="ended with ZeroDivisionError"):
        graph.run()
    step.advance(2)
    lib.mix_in(state, step, threads=4)
    assert_array_equal(state.numpy(), mixed([2]))


def test_what_could_not_be_replayed_is_refused(dev, lib):
    state, key, step = dev.zeros(4, np.uint32), mt.Variable(1), mt.Counter()
    with dev.record() as graph:
        key.value = 2  # not used yet
        lib.mix_in(state, key, threads=4)
        step.advance()
        for mistake, cause in [
            (state.numpy, "read inside a recording"),
            (lambda: lib.mix_in(np.zeros(4, np.uint32), 1, threads=4), "NumPy array in a recording"),
            (lambda: setattr(key, "value", 3), "already uses it"),
            (lambda: lib.add(state, [key, 1], threads=2), "several elements with a Variable"),
            (graph.run, "still open"),
        ]:
            with pytest.raises(mt.ArgumentError, match=cause):
                mistake()
    graph.run()
    assert_array_equal(state.numpy(), mixed([2]))


def test_a_back_end_refuses_a_command_that_it_does_not_know(dev):
    class Novelty:
        pass

    with pytest.raises(NotImplementedError, match="cannot run a Novelty"):
        dev._backend.submit(Novelty())
    with pytest.raises(NotImplementedError, match="cannot run a Novelty"):
        dev._backend.replay([Novelty()], optimize=False).run(1, {}, {})


def test_a_guard_keeps_threads_from_addresses_far_outside(dev):
    """CUDA starts such loads before the guard."""
    spread = dev.compile("""
    kernel void spread(device uint* a, const device uint* count, uint i [[thread_position_in_grid]]) {
        if (i < *count) a[ulong(i) << 32] += 1;
    }""").spread
    a, count = dev.zeros(1, np.uint32), dev.array([1], np.uint32)
    with dev.record() as graph:
        spread(a, count, threads=4096)
    graph.run(repeat=3)
    assert a.item() == 3
