"""How the Metal back end replays graphs, seen from the stand-in's side."""

import numpy as np
import pytest
from metal import standin
from metal.rig import Rig
from numpy.testing import assert_array_equal

import metalloid as mt
from metalloid._backends.metal import indirect, queue, replay, source


def test_repeats_take_a_handful_of_calls(rig):
    rig.gpu.dispatch_seconds = 1e-6
    graph = rig.two_bumps()
    for _ in range(2):  # the first measures a pass, and the second makes the chunk
        graph.run(repeat=500)
        rig.dev.wait()
    rig.gpu.calls.clear()
    graph.run(repeat=500)
    assert rig.gpu.calls["executeCommandsInBuffer_withRange_"] == 1
    assert rig.gpu.calls.total() <= 10
    assert_array_equal(rig.a.numpy(), 4500)
    assert "Replayed from indirect command buffers." in graph.explain()


@pytest.mark.parametrize("is_indirect", [True, False])
def test_a_long_run_stays_clear_of_the_watchdog(rig, is_indirect):
    rig.gpu.dispatch_seconds, rig.dev.indirect_replay = 0.005, is_indirect
    rig.two_bumps().run(repeat=1000)  # ten seconds in all
    assert_array_equal(rig.a.numpy(), 3000)
    assert 0 < rig.gpu.longest_seconds < 0.1


def test_a_gpu_that_gives_no_times_is_paced_by_the_hosts_clock(rig, monkeypatch):
    rig.gpu.has_clock = False
    monkeypatch.setattr(replay, "perf_counter", lambda: 0.005 * rig.gpu.dispatches)
    rig.gpu.dispatch_seconds = 0.005
    rig.two_bumps().run(repeat=200)
    assert_array_equal(rig.a.numpy(), 600)
    assert 0 < rig.gpu.longest_seconds < 0.1


def test_an_m1_under_validation_is_spared_the_empty_dispatch():
    rig = Rig("validated-m1")
    graph = rig.two_bumps()
    graph.run()
    assert_array_equal(rig.a.numpy(), 3)
    assert "validation is on" in graph.explain()


def test_only_a_command_that_depends_on_an_earlier_one_has_a_barrier(rig):
    halves, other = rig.dev.zeros((2, 4), np.uint32), rig.dev.zeros(4, np.uint32)
    with rig.dev.record(optimize=False) as graph:
        rig.lib.add(halves[0], rig.a, threads=4)
        rig.lib.add(halves[1], rig.a, threads=4)  # other bytes, and a second reader
        rig.lib.add(other, halves[0], threads=4)  # reads what was written
        rig.lib.bump(rig.a, 1, threads=4)  # writes what was read
        rig.lib.through({"out": halves[1], "by": 1}, threads=4)  # writes again, through a pointer
    graph.run()
    rig.dev.wait()
    assert list(rig.gpu.ranges) == [[False, False, True, True, True]]


@pytest.mark.slow
def test_long_graphs_are_cut_into_ranges_and_command_buffers(rig, monkeypatch):
    with rig.dev.record(optimize=False) as graph:
        for _ in range(16385):
            rig.lib.bump(rig.a, 1, threads=4)
    graph.run()
    assert_array_equal(rig.a.numpy(), 16385)
    assert [len(each) for each in rig.gpu.ranges] == [16384, 1]
    for module in (indirect, queue):
        monkeypatch.setattr(module, "MAX_THREADS", 4)
    rig.gpu.calls.clear()
    rig.two_bumps().run()
    assert rig.gpu.calls["commit"] == 2


def test_indirect_commands_take_threadgroup_memory_and_live_argument_buffers(rig):
    by = mt.Variable(10)
    with rig.dev.record() as graph:
        rig.lib.shares(rig.a, 4, threads=4)
        rig.lib.through({"out": rig.a, "by": by}, threads=4)
    graph.run()
    by.value = 100
    graph.run()
    assert_array_equal(rig.a.numpy(), [116, 114, 112, 110])
    assert "Replayed from indirect" in graph.explain()


@pytest.mark.parametrize(
    ("subject", "setting", "value", "reason"),
    [
        ("dev", "indirect_replay", False, "dev.indirect_replay is False"),
        ("gpu", "refuses_indirect_pipelines", True, "cannot be used with indirect command buffers"),
        ("gpu", "refuses_indirect_buffers", True, "gave no indirect command buffer"),
    ],
)
@pytest.mark.parametrize("optimize", [False, True])
def test_replay_is_re_encoded_and_says_why(rig, subject, setting, value, reason, optimize):
    setattr(getattr(rig, subject), setting, value)
    graph = rig.two_bumps(optimize)
    graph.run()
    assert_array_equal(rig.a.numpy(), 3)
    assert (graph.launches, rig.gpu.calls["computeCommandEncoder"]) == (1 if optimize else 2, 1)
    assert not rig.gpu.ranges
    assert graph.explain().splitlines()[-1].startswith("Re-encoded at each run") and reason in graph.explain()


def test_textures_and_virtual_gpus_are_re_encoded(rig):
    image = rig.dev.texture(shape=(2, 2), format="r32float")
    with rig.dev.record() as graph:
        rig.lib.paint(image, threads=image)
    graph.run(repeat=3)
    assert_array_equal(image.numpy(), 3)
    assert "paint takes a texture" in graph.explain()
    assert "is virtual" in Rig("paravirtual").two_bumps().explain()


def test_a_far_offset_is_re_encoded(rig, monkeypatch):
    monkeypatch.setattr(indirect, "_LARGEST_OFFSET", 15)
    assert "4 GiB" in rig.two_bumps(array=rig.dev.zeros(8, np.uint32)[4:]).explain()


def test_only_a_bool_sets_indirect_replay(rig):
    with pytest.raises(mt.ArgumentError, match="True or False"):
        rig.dev.indirect_replay = "no"


@pytest.mark.parametrize("cause", ["refused for the test", "allow 2 threads"])
def test_a_merged_launch_that_metal_refuses_runs_unmerged(rig, cause):
    if "refused" in cause:
        rig.gpu.refuses_source = lambda text: "__mt_merged" in text
    rig.gpu.thread_limits["__mt_merged"] = 2
    graph = rig.two_bumps(optimize=True)
    graph.run(repeat=2)
    assert_array_equal(rig.a.numpy(), 6)
    assert graph.launches == 2 and cause in graph.explain()


def test_a_wrapper_that_apple_would_refuse_fails_the_tests(rig, monkeypatch):
    native = source.native_source
    monkeypatch.setattr(
        source,
        "native_source",
        lambda *given: native(*given).replace("uint __mt_row =", "static uint s; uint __mt_row ="),
    )
    with pytest.raises(standin.Breach, match="cannot be static"):
        rig.two_bumps(optimize=True).run(repeat=2)
