"""Each way of sharing a launch is taken where it should be, and gives NumPy's result.

The checker is given CUDA's plans, so their kernels are run and watched without a GPU.
"""

from pathlib import Path

import numpy as np
import pytest
from forcing import planned_as

import metalloid as mt

WIDTH, HEIGHT = 40, 136
GRID = WIDTH, HEIGHT


@pytest.fixture(scope="module")
def lib(dev):
    return dev.load(Path(__file__).with_name("schedules.metal"))


@pytest.fixture
def form(dev):
    return dev._backend.merging.form if dev._backend.merging else "ir"


@pytest.fixture
def record(dev):
    """With the planner's own choices."""
    with planned_as(dev, None if dev._backend.merging else "ir") as record:
        yield record


@pytest.fixture
def record_tiled(dev):
    form = None if dev._backend.merging else "ir"
    with planned_as(dev, form, stencils=True, units=2, slab_threads=100, rows=(4,)) as record:
        yield record


def only_for(form, *forms):
    if form not in forms:
        pytest.skip("this device has no such plan")


def numbers(*shape):
    return np.random.default_rng(0).integers(0, 2**32, shape, np.uint32)


def spread(u):
    return 3 * np.concatenate([u[:, 1:], u[:, -1:]], 1) + np.roll(u, -1, 0) + 5 * np.roll(u, 1, 0)


def tiling(form):
    return "overlapping tiles" if form == "ir" else "as a wavefront"


def test_sources_and_sensors_do_not_end_the_tiling_and_may_move(dev, lib, form, record_tiled):
    only_for(form, "ir", "commands")
    expected, logged, step = numbers(HEIGHT, WIDTH), [], mt.Counter()
    u, v, log, places = (
        dev.array(expected),
        dev.zeros(GRID[::-1], np.uint32),
        dev.zeros(48, np.uint32),
        dev.zeros(2, np.uint32),
    )
    with record_tiled() as graph:
        lib.spread(v, u, threads=GRID)
        lib.source(v, places, step, threads=2)
        lib.spread(u, v, threads=GRID)
        lib.sensor(log, u, places, step, threads=2)
        step.advance()
    for cells in ([0, 2741], [WIDTH * HEIGHT - 1, 77]):
        places.write(np.uint32(cells))
        graph.run(repeat=11)
        for _ in range(11):
            between = spread(expected)
            between.flat[cells] += len(logged)
            logged.append((expected := spread(between)).flat[cells])
    np.testing.assert_equal([u.numpy(), v.numpy(), log.numpy()[:44]], [expected, between, np.ravel(logged)])
    assert tiling(form) in graph.explain()
    assert "for tiling in time" not in graph.explain()
    assert ("keep 21,760 bytes of mirrors" in graph.explain()) == (form == "ir")  # none for v


def test_a_flag_is_read_from_where_the_tiles_have_left_it(dev, lib, form, record_tiled):
    expected = numbers(HEIGHT, WIDTH)
    expected[5, 5] = 0
    u, v, after = dev.array(expected), dev.zeros(GRID[::-1], np.uint32), dev.zeros(1, np.uint32)
    with record_tiled() as graph:
        with dev.repeat(3):
            lib.spread(v, u, threads=GRID)
            lib.spread(u, v, threads=GRID)
        with dev.when(u[5, 5]):
            after.copy_from(u[5, 5])
    graph.run()
    for _ in range(6):
        expected = spread(expected)
    assert after.item() == expected[5, 5] != 0
    assert tiling(form) in graph.explain() and ":0:" not in graph.explain()


def test_steps_with_a_copy_and_a_row_of_receivers_are_tiled(dev, lib, form, record_tiled):
    expected, logged, step = numbers(HEIGHT, WIDTH), [], mt.Counter()
    u, v, log = dev.array(expected), dev.array(expected), dev.zeros((13, WIDTH), np.uint32)
    sums = dev.zeros(85, np.uint32)
    with record_tiled() as graph:
        for _ in range(13):
            lib.spread(v, u, threads=GRID)
            lib.receivers(log, v, step, threads=GRID)
            u.copy_from(v)
            step.advance()
            logged.append((expected := spread(expected))[7])
        lib.sum(sums, u, 2, threads=GRID, group_size=(8, 8))  # whose groups the others are given
    graph.run()
    expected_sums = expected.reshape(-1, 8, WIDTH // 8, 8).sum((1, 3), np.uint32).ravel()
    np.testing.assert_equal(
        [u.numpy(), log.numpy(), sums.numpy()], [expected, np.array(logged), expected_sums]
    )
    assert any(
        all(each in line for each in ("receivers", "copy", tiling(form)))
        for line in graph.explain().splitlines()
    )


def test_fills_and_copies_merge_with_kernels(dev, lib, record):
    a, b = dev.array(numbers(5000)), dev.array(numbers(5000))
    with record() as graph:
        a.fill(7)
        lib.add(a, 2, threads=5000)
        b.copy_from(a)
        lib.add(b, 1, threads=5000)
    graph.run()
    np.testing.assert_equal([a.numpy(), b.numpy()], [np.full(5000, 9), np.full(5000, 10)])
    assert "merged (fill, 2 × add, copy)" in graph.explain()


def test_a_small_run_is_one_group_whatever_it_touches(dev, lib, form, record):
    only_for(form, "ir", "source")
    expected = numbers(300)
    a, b = dev.array(expected), dev.zeros(300, np.uint32)
    with record() as graph:
        lib.gather(b, a, 300, threads=300)
        lib.gather(a, b, 300, threads=300)
    graph.run(repeat=5)
    for _ in range(10):
        expected = expected[expected % 300] + np.arange(300, dtype=np.uint32)
    np.testing.assert_array_equal(a.numpy(), expected)
    assert graph.launches == 1
    assert "in one group" in graph.explain()


def test_the_end_of_a_sum_is_run_by_the_last_group(dev, lib, form, record):
    only_for(form, "ir")
    a, sums, total = dev.array(start := numbers(4096)), dev.zeros(64, np.uint32), dev.zeros(1, np.uint32)
    with record() as graph:
        lib.add(a, 1, threads=4096)
        lib.sum(sums, a, 2, threads=4096, group_size=64)
        lib.sum(total, sums, 2, threads=64, group_size=64)
    for runs in (1, 2):  # the tickets must be back for the second
        graph.run()
        assert total.numpy()[0] == (start + runs).sum(dtype=np.uint32)
    assert graph.launches == 1
    assert "sum in the last to finish" in graph.explain()


def test_unrelated_dispatches_run_side_by_side(dev, lib, form, record):
    only_for(form, "ir")
    start = numbers(2, 6000)
    (a, b), (c, d) = ([dev.array(each) for each in start] for _ in range(2))
    with record() as graph:
        for target, source in ((c, a), (d, b), (a, c), (b, d)):
            lib.gather(target, source, 6000, threads=6000)
    graph.run()
    for _ in range(2):
        start = np.take_along_axis(start, start % 6000, 1) + np.arange(6000, dtype=np.uint32)
    np.testing.assert_array_equal([a.numpy(), b.numpy()], start)
    assert graph.launches == 2
    assert "side by side" in graph.explain()


def test_only_groups_that_are_open_and_unseen_take_another_size(dev, lib, form):
    only_for(form, "ir", "source")
    a, b, c = (dev.zeros(1000, np.uint32) for _ in range(3))
    with (
        planned_as(dev, None if dev._backend.merging else form, merge=False, tile=64) as record,
        record() as graph,
    ):
        lib.add(a, 1, threads=1000)
        lib.place(b, threads=1000)
        lib.add(c, 1, threads=1000, group_size=128)
    graph.run()
    np.testing.assert_equal(
        [a.numpy(), b.numpy(), c.numpy()], [np.ones(1000), np.arange(1000) % 256, np.ones(1000)]
    )
    assert [line.rpartition("=")[2] for line in graph.explain().splitlines()[1:4]] == ["64", "256", "128"]
