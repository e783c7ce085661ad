"""What the Metal back end does that results alone do not show, seen from the stand-in's side."""

import gc
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from metal import standin
from metal.rig import Rig
from numpy.testing import assert_array_equal

import metalloid as mt
from metalloid._backends import count_devices, open_backend, transfers
from metalloid._backends.metal import memory
from metalloid._backends.sharing import Loan


@pytest.mark.parametrize(("platform", "advice"), [("darwin", "pip install"), ("linux", "needs a Mac")])
def test_a_missing_device_says_what_to_install(monkeypatch, platform, advice):
    monkeypatch.setitem(sys.modules, "Metal", None)
    monkeypatch.setattr(sys, "platform", platform)
    with pytest.raises(mt.DeviceError, match=advice) as caught:
        count_devices("metal")
    assert "pyobjc-framework-Metal" in str(caught.value)


@pytest.mark.parametrize(("model", "cause"), [("intel", "not Apple silicon"), ("ventura", "macOS 15")])
def test_an_unsupported_mac_is_refused_and_not_listed(model, cause):
    with standin.installed(model):
        assert "metal" not in mt.devices()
        with pytest.raises(mt.DeviceError, match=cause):
            open_backend("metal")


def test_metal_comes_first_but_not_with_an_old_pyobjc():
    with standin.installed("m1"):
        assert mt.devices()[0] == "metal"
        sys.modules["objc"].__version__ = "12.2.2"
        with pytest.raises(mt.DeviceError, match="Upgrade"):
            open_backend("metal")


def test_the_gpu_is_found_where_macos_gives_no_default():
    assert standin.open_device("over-ssh")[0].description == "Apple M3, Metal 3.2"


def test_calls_share_command_buffers_and_encoders(rig):
    rig.gpu.dispatch_seconds, calls = 1e-6, rig.gpu.calls
    rig.lib.bump(rig.a, 0, threads=4)
    rig.dev.wait()
    calls.clear()
    for _ in range(200):
        rig.lib.bump(rig.a, 1, threads=4)
    assert_array_equal(rig.a.numpy(), 200)
    assert calls["commit"] == calls["computeCommandEncoder"] == 5  # the first call, three of 64, and the rest
    assert (calls["newCommandQueue"], calls["setBytes_length_atIndex_"]) == (0, 200)


def test_slow_calls_do_not_gather_for_the_watchdog(rig):
    for seconds, threads in (1e-6, 1), (0.03, 4):
        rig.gpu.dispatch_seconds = seconds
        for _ in range(200):
            rig.lib.bump(rig.a, 1, threads=threads)
        rig.dev.wait()
    assert_array_equal(rig.a.numpy(), [400, 200, 200, 200])
    assert 0.03 < rig.gpu.longest_seconds < 0.15


def test_a_write_follows_the_work_in_flight(rig):
    big, total = rig.dev.zeros(2000, np.uint32), rig.dev.zeros(2000, np.uint32)
    for value in (1, 10, 100):
        big.write(np.full(2000, value, np.uint32))
        big[:3].write([0, 0, 0])
        rig.lib.add(total, big, threads=2000)
    assert_array_equal(total.numpy(), np.repeat([0, 111], [3, 1997]))


def test_long_transfers_are_cut_at_whole_patterns(rig, monkeypatch):
    monkeypatch.setattr(transfers, "_MAX_THREADS", 100)
    rows, copy = rig.dev.zeros((111, 3), np.uint8), rig.dev.zeros((111, 3), np.uint8)
    rows.fill([1, 2, 3])
    copy.copy_from(rows)
    assert_array_equal(copy.numpy(), [[1, 2, 3]] * 111)


def test_a_constant_view_that_metal_cannot_bind_is_copied(rig):
    small = rig.dev.array(np.arange(8, dtype=np.uint8))
    with rig.dev.record() as graph:
        rig.lib.widen(rig.a, small[1:], threads=4)
    small.fill(9)
    graph.run()
    assert_array_equal(rig.a.numpy(), 9)


def test_a_view_of_shared_memory_keeps_its_buffer(rig):
    view = rig.dev.array([5, 6], np.uint32)._region.memory.bytes.view(np.uint32)[1:]
    gc.collect()
    assert view[0] == 6


def test_a_pipelines_own_thread_limit_is_honoured(rig):
    rig.gpu.thread_limits["bump"] = 128
    wide = rig.dev.zeros(512, np.uint32)
    assert rig.lib.bump.max_group_size == 128
    for size in (None, 256, 512):
        with pytest.raises(mt.ArgumentError, match="allow 128"):
            rig.lib.bump(wide, 1, threads=512, group_size=size)
    rig.lib.bump(wide, 1, threads=512, group_size=128)
    assert_array_equal(wide.numpy(), 1)


def test_a_failed_command_buffer_is_raised_once_with_its_reason(rig):
    rig.gpu.failures.append("Caused GPU Address Fault Error")
    rig.lib.bump(rig.a, 1, threads=4)
    with pytest.raises(mt.KernelError, match="included bump: Caused GPU Address Fault Error"):
        rig.dev.wait()
    rig.lib.bump(rig.a, 2, threads=4)
    assert_array_equal(rig.a.numpy(), 2)


def test_a_variable_whose_write_was_lost_in_a_failure_is_written_again(rig):
    by = mt.Variable(1)
    with rig.dev.record(optimize=False) as graph:
        rig.lib.bump(rig.a, by, threads=4)
    graph.run()
    by.value = 10
    graph.run()  # its write is queued behind the first run
    rig.gpu.failures += ["Impacting Interactivity"] + ["Discarded"] * (rig.gpu.calls["commit"] - 1)
    with pytest.raises(mt.KernelError):
        rig.dev.wait()
    graph.run()
    assert_array_equal(rig.a.numpy(), 10)


def test_dropped_arrays_do_not_pile_up_behind_the_gpu(rig, monkeypatch):
    monkeypatch.setattr(memory, "_BYTES_BETWEEN_WAITS", 10 * 4096)
    for _ in range(100):
        rig.lib.bump(rig.dev.zeros(1024, np.uint32), 1, threads=4)
        assert len(rig.gpu.buffers) <= 13


def test_ctrl_c_ends_the_wait_for_a_long_pass(rig, monkeypatch):
    graph, polls = rig.two_bumps(), []

    def never_done(buffer):
        polls.append(signal.raise_signal(signal.SIGINT))
        assert len(polls) < 10
        return 3

    with monkeypatch.context() as patch:
        patch.setattr(standin.queues.CommandBuffer, "status", never_done)
        with pytest.raises(KeyboardInterrupt):
            graph.run(repeat=1000)
    assert len(polls) == 1
    assert_array_equal(rig.a.numpy(), 3)


def test_a_failure_ends_a_long_replay(rig):
    graph = rig.two_bumps()
    rig.gpu.failures.append("Impacting Interactivity")
    with pytest.raises(mt.KernelError, match="Impacting Interactivity"):
        graph.run(repeat=10**12)


def test_apples_errors_are_compile_errors(rig):
    rig.gpu.refuses_source = lambda text: True
    with pytest.raises(mt.CompileError, match="Apple's compiler refused it:\nprogram_source:1:1: error"):
        rig.lib.bump(rig.a, 1, threads=4)


def test_running_out_of_memory_is_a_device_error(rig):
    rig.gpu.free_bytes = 1000
    with pytest.raises(mt.DeviceError, match="out of memory while allocating 4,000 bytes"):
        rig.dev.zeros(1000)


def test_a_virtual_gpu_refuses_by_name_what_it_lacks():
    rig = Rig("paravirtual")
    with pytest.raises(mt.DeviceError, match="tier 2 argument buffers"):
        rig.lib.through({"out": rig.a, "by": 1}, threads=4)
    with pytest.raises(mt.ArgumentError, match="cannot read and write a 'rgba8unorm'"):
        rig.lib.paint(rig.dev.texture(shape=(2, 2)), threads=(2, 2))


def test_a_borrowed_buffer_is_ordered_with_its_other_names(rig):
    sharing = rig.dev._backend.sharing
    pointer, offset = sharing.lend(rig.a._region, None)
    loan = Loan(pointer, 16, offset, 16, owner=rig.a)
    alias = mt.Array(rig.dev, sharing.borrow(loan), (4,), rig.a.dtype)
    with rig.dev.record(optimize=False) as graph:
        rig.lib.bump(rig.a, 1, threads=4)
        rig.lib.bump(alias, 1, threads=4)
    graph.run()
    rig.dev.wait()
    assert list(rig.gpu.ranges) == [[False, True]]
    rig.lib.bump(alias, 1, threads=4)
    rig.a.write([7, 7, 7, 7])
    assert_array_equal(alias.numpy(), 7)
    rig.gpu.buffers[pointer].storage = "Private"
    with pytest.raises(BufferError, match="private"):
        sharing.borrow(loan)


@pytest.mark.parametrize("is_indirect", [True, False])
def test_work_on_an_untracked_buffer_is_never_in_two_encoders_at_once(rig, is_indirect):
    sharing, rig.dev.indirect_replay = rig.dev._backend.sharing, is_indirect
    pointer, _ = sharing.lend(rig.a._region, None)
    rig.gpu.buffers[pointer].tracking = "Untracked"
    borrowed = mt.Array(rig.dev, sharing.borrow(Loan(pointer, 16, 0, 16, owner=rig.a)), (4,), rig.a.dtype)
    graph = rig.two_bumps(array=borrowed)
    graph.run()
    assert (rig.gpu.dispatches, rig.gpu.calls["commit"]) == (0, 1)
    graph.run()
    assert rig.gpu.dispatches == 2
    rig.lib.bump(borrowed, 1, threads=4)
    assert rig.gpu.dispatches == 4
    assert_array_equal(borrowed.numpy(), 7)


EXITING = """
import os, numpy as np
from metal import standin

standin.resources.Buffer.__del__ = lambda buffer, write=os.write: write(1, b"freed\\n")
dev, gpu = standin.open_device("m3")
array = dev.zeros(4, np.uint8)
with dev.record(optimize=False) as graph:
    array.fill(1)
graph.run()
if os.fork() == 0:
    try:
        graph.run()
    except Exception as error:
        print(error, flush=True)
else:
    os.wait()
del dev, gpu, array, graph
"""


def test_work_in_flight_is_freed_neither_at_exit_nor_in_a_fork():
    command = [sys.executable, "-W", "ignore", "-c", EXITING]
    result = subprocess.run(
        command, cwd=Path(__file__).parents[1], capture_output=True, text=True, timeout=120
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert "child of a fork" in result.stdout and "freed" not in result.stdout
