"""Bounds on time are one-sided, or wide enough for a busy machine."""

import ctypes
import gc
import os
import threading
import time
import weakref

import numpy as np
import pytest

import metalloid as mt
from metalloid._backends.timing import Stopwatch
from metalloid._profiling import devices, ledger

STAGES = ("encode", "submit", "queue", "gpu", "wake")


def splits_replays(dev):
    return devices.stopwatch_of(dev._backend).times_laps


def test_every_kind_of_submission_has_its_five_times(dev, job):
    other = dev.zeros(64)
    with dev.record(optimize=False) as graph:
        job.add()
    with mt.profile() as p:
        job.a.write(np.ones(64, np.float32))
        job.add()
        graph.run(repeat=3)
        other.fill(2)
        other.copy_from(job.a)
        result = other.numpy()
    np.testing.assert_array_equal(result, 5)
    assert [each.kind for each in p.submissions] == ["write", "call", "replay", "fill", "copy", "read"]
    for each in p.submissions:
        assert each.device == dev.name
        assert all(0 <= getattr(each, stage) <= p.seconds for stage in STAGES[:4]), each
        assert 0 < each.clock_error <= p.clock_error < 0.05
    assert [each.wake is not None for each in p.submissions] == [False] * 4 + [True] * 2
    assert p.kernels["add"].count == 4
    assert f"spread={p.kernels['add'].spread!r}" in repr(p.kernels["add"])
    assert {name: usage.bytes for name, usage in p.copies.items()} == {
        "write": 256, "fill": 256, "copy": 512, "read": 256
    }  # fmt: skip


def test_the_five_times_fit_in_the_round_trip(dev, job):
    with mt.profile() as p:
        job.add()
        dev.wait()
        start = time.perf_counter()
        job.spin(job.long)
        dev.wait()
        round_trip = time.perf_counter() - start
    call = p.submissions[1]
    assert round_trip / 20 < call.gpu
    assert sum(getattr(call, stage) for stage in STAGES) <= round_trip + 2 * p.clock_error


def test_a_late_wait_is_not_billed_to_wake(dev, job):
    with mt.profile() as p:
        job.add()
        time.sleep(0.1)
        start = time.perf_counter()
        dev.wait()
        waited = time.perf_counter() - start
    assert 0 <= p.submissions[0].wake <= waited


def test_a_short_kernel_behind_a_long_one_keeps_its_own_time(dev, job):
    def pair():
        with mt.profile() as p:
            job.spin(job.long)
            job.spin(job.long // 100)
        return p.submissions

    long, short = min((pair() for _ in range(3)), key=lambda found: found[1].gpu)
    assert short.gpu < long.gpu / 10
    assert short.wake is None
    if dev.name.startswith("cuda"):
        assert short.queue > long.gpu / 2


def test_waiting_for_another_threads_kernel_is_queue_time(dev, job):
    with mt.profile() as p:
        job.add()
        long = threading.Thread(target=job.spin, args=[job.long * 20])
        long.start()
        while long.is_alive() and len(p._ledger._pending) < 3000:
            job.add()
            dev.wait() if dev.name.startswith("cuda") else time.sleep(0.001)
        long.join()
    (slow,) = (each for each in p.submissions if each.name == "spin")
    assert p.kernels["add"].median < slow.gpu / 20
    if dev.name in ("cpu", "check"):
        assert max(each.queue for each in p.submissions if each.name == "add") > slow.gpu / 4


def test_kernels_in_a_replay_are_timed_one_by_one(dev, lib, job):
    with dev.record(optimize=False) as graph:
        job.spin(job.long // 4)
        lib.add(job.a, 1.0, threads=1)  # more might wake a worker, which is slow on a busy machine
    with mt.profile() as p:
        graph.run(repeat=5)
    spin, add, (replay,) = p.kernels["spin"], p.kernels["add"], p.submissions
    assert (spin.count, add.count, replay.kind) == (5, 5, "replay")
    if splits_replays(dev):
        assert add.median < spin.median / 5
        assert spin.gpu + add.gpu == pytest.approx(replay.gpu)
    else:
        assert (spin.gpu, add.gpu, add.median, add.spread) == (None,) * 4


def test_a_profiled_replay_follows_variables_counters_and_loops(dev, lib):
    a, state = dev.zeros(4), dev.zeros(1, np.uint32)
    amount, turns = mt.Variable(1.0), mt.Counter()
    with dev.record(optimize=False) as inner:
        lib.add(a, amount, threads=4)
    with dev.record(optimize=False) as graph:
        inner.run(repeat=3)
        lib.spin(state, turns, threads=1)
        turns.advance()
    graph.run(repeat=2)
    with mt.profile() as p:
        amount.value = 10.0
        graph.run(repeat=3)
    graph.run()
    expected = 0
    for turn in (turn for count in range(6) for turn in range(count)):
        expected = ((expected ^ expected >> 7) * 1664525 + turn) % 2**32
    assert (a.numpy()[0], state.numpy()[0], turns.value) == (126, expected, 6)
    assert (p.kernels["add"].count, p.kernels["spin"].count) == (9, 3)


@pytest.mark.unchecked("the checker does not merge")
def test_a_merged_launch_is_one_entry_with_its_members(dev, job):
    with dev.record() as graph:
        for _ in range(4):
            job.add()
    assert graph.launches == 1
    with mt.profile() as p:
        graph.run()
    ((name, usage),) = p.kernels.items()
    assert (name, usage.count, usage.members, usage.bytes) == ("merged (4 × add)", 1, {"add": 4}, None)
    with mt.profile() as p:
        graph.run(repeat=1001)
    assert len(p.submissions) == 1
    assert sum(usage.count * usage.members["add"] for usage in p.kernels.values()) == 4004
    np.testing.assert_array_equal(job.a.numpy(), 4008)


@pytest.mark.unchecked("too heavy")
def test_a_long_replay_is_counted_in_full_but_kept_in_part(dev, job):
    repeat = 1_000_000 if splits_replays(dev) else 10
    with dev.record(optimize=False) as graph:
        job.add()
    with mt.profile() as p:
        graph.run(repeat=repeat)
    assert p.kernels["add"].count == job.a.numpy()[0] == repeat
    assert p.omitted == max(repeat - ledger.MAX_EVENTS, 0)
    assert len(p.kernels["add"]._tally.sample.values()) <= 1 << 16


def test_many_calls_are_counted_in_full_but_kept_in_part(job, monkeypatch):
    for name, value in {"MAX_EVENTS": 50, "_MAX_PENDING": 32, "_KEPT_PENDING": 4}.items():
        monkeypatch.setattr(ledger, name, value)
    with mt.profile() as p:
        for _ in range(200):
            job.add()
    assert (p.kernels["add"].count, len(p.submissions), p.omitted) == (200, 50, 150)
    assert p.kernels["add"].gpu > sum(each.gpu for each in p.submissions)


def test_totals_and_medians_agree_with_the_submissions(job):
    with mt.profile() as p:
        for turns in range(1, 22):
            job.spin(100 * turns)
    times, usage = [each.gpu for each in p.submissions], p.kernels["spin"]
    low, median, high = sorted(times)[5:16:5]
    assert (usage.gpu, usage.median, usage.spread) == pytest.approx((sum(times), median, high - low))


def test_bytes_are_given_only_where_they_are_certain(dev, lib):
    n = 1000
    x, y, at = dev.zeros(4 * n), dev.zeros(4 * n), dev.zeros(n, np.uint32)
    with mt.profile() as p:
        for _ in range(4):  # the later calls follow a route
            lib.add(x, 1.0, threads=n)
        lib.blur(x, y, 500, threads=n)
        lib.gather(x, at, y, threads=n)
        lib.clip(x, y, threads=n)
    found = {name: usage.bytes for name, usage in p.kernels.items()}
    assert found == {"add": 4 * 8 * n, "blur": 4 * (500 + 498), "gather": None, "clip": None}
    add = p.kernels["add"]
    assert add.bytes_per_second == pytest.approx(add.bytes / add.gpu)
    assert p.kernels["gather"].bytes_per_second is None
    assert add.copy_rate is None if dev.name == "check" else 1e7 < add.copy_rate < 1e14


def test_compiles_are_recorded_and_not_billed_to_the_call(dev, standin_model):
    source = f"kernel void fresh(device uint* a) {{ a[0] = {time.time_ns() % 2**32}u; }}"
    a = dev.zeros(1, np.uint32)
    with mt.profile() as p:
        dev.compile(source).fresh(a, threads=1)
    assert {"<source>", "kernel fresh"} <= {each.name for each in p.compiles}
    (call,) = p.submissions
    compiling = sum(each.seconds for each in p.compiles)
    assert call.encode + call.submit < compiling / 2 < p.seconds / 2
    if not standin_model:  # whose "GPU" builds the kernel for the CPU
        assert call.gpu < compiling / 2
        assert p.bound_by == "compiling"
        assert "Second: " in p.verdict


def test_draws_and_textures(dev):
    from metalloid._demos import grayscale

    lib, source = dev.load(grayscale.SOURCE), dev.texture(np.zeros((8, 8, 4), np.uint8))
    target = dev.texture(shape=(8, 8, 4), format="rgba8unorm")
    with mt.profile() as p:
        source.write(np.full((8, 8, 4), 255, np.uint8))
        options = {"vertices": 4, "primitive": "triangle_strip", "fragment_args": [source]}
        dev.draw(lib.full_screen, lib.gray_fragment, target=target, **options)
        np.testing.assert_array_equal(target.numpy(), 255)
    assert any("gray_fragment" in name for name in p.kernels)
    assert not any("__mt" in name for name in p.kernels)
    assert (p.copies["write"].bytes, p.copies["read"].bytes) == (256, 256)


def test_recording_inside_a_profile_runs_nothing(dev, job):
    with mt.profile() as p, dev.record(optimize=False) as graph:
        job.add()
    assert not p.submissions
    graph.run()
    np.testing.assert_array_equal(job.a.numpy(), 1)


def test_blocks_nest_and_overlap(dev, job):
    with mt.profile() as outer:
        job.add()
        with mt.profile() as inner:
            job.add()
        dev.wait()
        late = mt.profile().__enter__()
        job.add()
    job.add()
    late.__exit__(None, None, None)
    job.add()
    assert [each.kernels["add"].count for each in (outer, inner, late)] == [3, 1, 2]
    assert inner.submissions[0].wake is None
    assert outer.submissions[1].wake is not None
    assert inner.submissions[0].gpu == outer.submissions[1].gpu


def test_threads_and_devices_are_kept_apart(dev, job):
    second = mt.device("check" if dev.name == "cpu" else "cpu")
    b = second.zeros(8)

    def work():
        for _ in range(100):
            job.add()

    threads = [threading.Thread(target=work) for _ in range(4)]
    with mt.profile() as p:
        job.a.fill(0)
        for thread in threads:
            thread.start()
        b.fill(1)
        for thread in threads:
            thread.join()
    assert p.kernels["add"].count == job.a.numpy()[0] == 400
    assert {name: usage.device for name, usage in p.copies.items()} == {
        "fill": dev.name, f"fill on {second.name}": second.name
    }  # fmt: skip


def test_a_profile_replaces_nothing_and_ends_even_at_an_exception(dev, lib, job):
    def state():
        get_slot = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int)
        native_call = get_slot(("PyType_GetSlot", ctypes.pythonapi))(type(lib.add), 50)
        return native_call, dev._backend, mt.Array.write, mt.Device.draw

    before = state()
    with pytest.raises(mt.ArgumentError, match="'k'"), mt.profile() as p:
        during = state()
        job.add()
        lib.add(job.a, "one", threads=64)
    assert state() == during == before
    assert dev._backend.queue is dev._backend
    assert p.kernels["add"].count == 1
    assert p.kernels["add"].gpu > 0


def test_a_graph_recorded_in_a_profile_keeps_nothing_of_it(dev, lib, job):
    with mt.profile() as p:
        queue = weakref.ref(dev._backend.queue)
        with dev.record() as graph:
            job.add()
    del p
    gc.collect()
    assert queue() is None
    graph.run()
    assert job.a.numpy()[0] == 1


def test_a_profile_keeps_no_array_alive(dev, lib):
    with mt.profile() as p:
        a = dev.zeros(64)
        memory = weakref.ref(a._region.memory)
        with dev.record(optimize=False) as graph:
            lib.add(a, 1.0, threads=64)
        lib.add(a, 1.0, threads=64)
        graph.run(repeat=2)
        dev.wait()
        del a, graph
        gc.collect()
        assert memory() is None
    assert p.kernels["add"].bytes == 3 * 512


def test_a_device_with_no_clock_gives_none(dev, job, monkeypatch):
    monkeypatch.setitem(devices._stopwatches, dev._backend, Stopwatch(dev._backend))
    with dev.record(optimize=False) as graph:
        job.add()
    with mt.profile() as p:
        job.add()
        graph.run(repeat=4)
        dev.wait()
    assert all((each.queue, each.gpu, each.wake) == (None,) * 3 and each.submit > 0 for each in p.submissions)
    add = p.kernels["add"]
    assert (add.count, add.gpu, add.median, add.bytes_per_second) == (5, None, None, None)
    assert "Next:" in str(p)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_can_start_its_own_profile():
    a = mt.device("cpu").zeros(4)
    with mt.profile():
        a.fill(1)
        if not (child := os.fork()):
            status = 1
            try:
                with mt.profile() as own:
                    a.fill(2)
                status = len(own.submissions) - 1
            finally:
                os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def test_misuse_is_explained():
    p = mt.profile()
    with pytest.raises(mt.ArgumentError, match="never started"):
        p.save("trace.json")
    with p:
        assert str(p) == "<Profile, still open>"
        with pytest.raises(mt.ArgumentError, match="still open"):
            len(p.kernels)
    with pytest.raises(mt.ArgumentError, match="Make a new one"), p:
        pass
    with pytest.raises(mt.ArgumentError, match=r"End the name with \.json"):
        p.save("trace.txt")
    assert (p.bound_by, p.submissions, p.kernels) == (None, [], {})
