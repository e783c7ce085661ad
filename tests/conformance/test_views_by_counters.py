"""`a[counter]`, fields, fills with live values, and copies of textures."""

import numpy as np
import pytest

import metalloid as mt

SOURCE = """
#define THREAD uint i [[thread_position_in_grid]]
kernel void add(device int* a, constant int& k, THREAD) { a[i] += k; }
kernel void next(const device int* before, device int* after, THREAD) { after[i] = 2 * before[i] + 1; }
vertex float4 cover(uint v [[vertex_id]]) { return float4(v == 1 ? 3 : -1, v == 2 ? 3 : -1, 0, 1); }
fragment float4 mark(device int* log) { return *log = 7; }
"""


@pytest.fixture(scope="module")
def lib(dev):
    return dev.compile(SOURCE)


@pytest.mark.parametrize("optimize", [True, False])
def test_a_film_a_log_and_a_table(dev, lib, optimize):
    x, film, log = dev.zeros(6, np.int32), dev.zeros((9, 6), np.int32), dev.zeros(9, np.int64)
    table, frame = dev.array(np.arange(9, dtype=np.int32)), mt.Counter(1)
    with dev.record(optimize=optimize) as graph:
        lib.add(x, table[frame], threads=6)
        film[frame].copy_from(x)
        lib.add(film[frame], 100, threads=3)
        log[frame] = frame
        frame.advance()
    graph.run(repeat=7)
    rows = [[n * (n + 1) // 2 + 100 * (i < 3) for i in range(6)] for n in range(1, 8)]
    assert film.numpy().tolist() == [[0] * 6, *rows, [0] * 6]
    assert (log.numpy().tolist(), graph.dispatches) == ([0, 1, 2, 3, 4, 5, 6, 7, 0], 2)
    frame.value = 2
    assert film[frame].numpy().tolist() == rows[1]


def test_two_views_of_one_array_and_two_counters_in_one_view(dev, lib):
    rows, grid = dev.zeros((6, 4), np.int32), dev.zeros((3, 5), np.int32)
    with dev.record() as graph:
        with dev.repeat(5) as k:
            lib.next(rows[k], rows[1:][k], threads=4)
        with dev.repeat(3) as y, dev.repeat(5) as x:
            lib.add(grid[y, x], x, threads=1)
            lib.add(grid[y][x], y, threads=1)
    graph.run()
    assert rows.numpy().tolist() == [[2**n - 1] * 4 for n in range(6)]
    np.testing.assert_array_equal(grid.numpy(), np.add.outer(range(3), range(5)))


def test_running_past_the_end_is_an_error_and_writes_nothing_outside(dev):
    whole, row, never = dev.zeros(8, np.int32), mt.Counter(), dev.zeros(1, np.uint32)
    with dev.record() as graph:
        whole[:4][row].fill(7)
        row.advance()
    with pytest.raises(IndexError, match=r"would reach 4 .* axis of length 4"):
        graph.run(repeat=5)
    assert (row.value, whole.numpy().any()) == (0, False)
    with pytest.raises(mt.ArgumentError, match="axis of length 4"):
        graph.run(repeat=100, until=never)
    assert (row.value, whole.numpy().tolist()) == (4, [7] * 4 + [0] * 4)
    with pytest.raises(mt.ArgumentError, match="is 4"):
        whole[:4][row].fill(1)


def test_the_error_names_the_run_that_was_asked_for(dev):
    log, frame, never = dev.zeros(3), mt.Counter(), dev.zeros(1, bool)
    with dev.record() as graph:
        log[frame].fill(1)
        frame.advance()
    with pytest.raises(IndexError, match=r"would reach 3 in graph.run\(repeat=50\)"):
        graph.run(repeat=50, until=never)


def test_a_draw_writes_through_a_view(dev, lib):
    log, target = dev.zeros(4, np.int32), dev.texture(shape=(1, 1), format="rgba32float")
    with dev.record() as graph, dev.repeat(3) as k:
        dev.draw(lib.cover, lib.mark, target=target, vertices=3, fragment_args=[log[k]])
    graph.run()
    assert log.numpy().tolist() == [7, 7, 7, 0]


def test_a_fill_with_a_variable_keeps_within_its_axis(dev):
    whole, row, level = dev.zeros(4), mt.Counter(1), mt.Variable(7)
    with dev.record() as graph:
        whole[:2][row].fill(level)
    graph.run()
    row.value = 2
    with pytest.raises(IndexError, match="axis of length 2"):
        graph.run()
    assert whole.numpy().tolist() == [0, 7, 0, 0]


def test_a_view_that_a_flag_skips_may_be_past_the_end(dev):
    log, row, wanted = dev.zeros(2, np.int32), mt.Counter(), dev.zeros(1, np.uint32)
    with dev.record() as graph:
        with dev.when(wanted):
            log[row].fill(1)
        row.advance()
    graph.run(repeat=5)
    assert (row.value, log.numpy().tolist()) == (5, [0, 0])


def test_a_fill_follows_its_variable(dev):
    a, rows, level, row = dev.zeros(5), dev.zeros((4, 3), np.int16), mt.Variable(1.5), mt.Variable([1, 2, 3])
    with dev.record() as graph:
        a.fill(level)
        rows.fill(row)
    level.value, row.value = -2, (4, 5, 6)
    graph.run()
    assert (set(a.numpy()), rows.numpy().tolist()) == ({-2}, [[4, 5, 6]] * 4)


def test_item_and_fields(dev):
    state = dev.zeros(1, [("steps", np.uint8), ("residual", np.float32), ("at", np.int16, 2)])
    state["residual"], state["at"] = 0.5, [3, 4]
    assert (state["residual"].item(), state["at"].numpy().tolist(), state["steps"].item()) == (
        0.5,
        [[3, 4]],
        0,
    )
    with pytest.raises(mt.ArgumentError, match="Did you mean 'residual'"):
        state["residul"]
    with pytest.raises(mt.ArgumentError, match="not contiguous"):
        dev.zeros(2, state.dtype)["steps"]
    with pytest.raises(mt.ArgumentError, match="Index one element"):
        state["at"].item()


@pytest.mark.parametrize(
    ("format_", "channels", "dtype"), [("rgba8unorm", 4, np.uint8), ("r16float", 1, np.float16)]
)
def test_textures_are_filled_and_copied(dev, format_, channels, dtype):
    one, other = (dev.texture(shape=(3, 5), format=format_) for _ in range(2))
    film, level, flag = dev.zeros((3, 3, 5, channels), dtype), mt.Variable(9), dev.array([1], np.uint32)
    one.fill(2)
    other.copy_from(one)
    assert set(other.numpy().flat) == {2}
    with dev.record() as graph:
        one.fill(level)
        with dev.repeat(3) as frame:
            film[frame].copy_from(other)
            with dev.when(flag):
                other.copy_from(one)
    level.value = 7
    graph.run()
    assert [set(each.flat) for each in film.numpy()] == [{2}, {7}, {7}]
    texels = np.arange(film[1].size).astype(dtype).reshape(film[1].shape)
    film[1] = texels
    one.copy_from(film[1])
    np.testing.assert_array_equal(one.numpy().reshape(texels.shape), texels)
    with pytest.raises(mt.ArgumentError, match="stores"):
        one.copy_from(dev.zeros((5, 3, channels), dtype))
