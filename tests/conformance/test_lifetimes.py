"""Threads, dropped references, interrupts, fork and exit."""

import gc
import os
import subprocess
import sys
import textwrap
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import metalloid as mt

SOURCE = """
#include <metal_stdlib>
using namespace metal;

kernel void bump(device uint* a, constant uint& k, uint i [[thread_position_in_grid]]) { a[i] += k; }
kernel void add(device uint* out, const device uint* in, uint i [[thread_position_in_grid]]) {
    out[i] += in[i];
}
"""
LARGE = 1 << 18  # enough for a dispatch to be spread over cores, and for work to queue up

heavy = pytest.mark.unchecked("it takes much work to keep a queue busy, and the checker has no queue")
needs_posix = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and POSIX signals")


@pytest.fixture(scope="module")
def lib(dev):
    return dev.compile(SOURCE)


@pytest.fixture
def run_script(dev, standin_model):
    """Gives the output of a new process, which must end by itself and quietly."""
    opening = f"dev = mt.device({dev.name!r})"
    if standin_model:
        opening = f"from metal import standin\ndev = standin.shared_device({standin_model!r})"

    def run(body):
        script = (
            f"import os, signal, sys, threading, time\nsys.path.append({str(Path(__file__).parents[1])!r})\n"
            f"import numpy as np\nimport metalloid as mt\n{opening}\n"
            f"lib = dev.compile({SOURCE!r})\nLARGE = {LARGE}\n"
        ) + textwrap.dedent(body)
        command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout.split()

    return run


@heavy
def test_threads_share_a_device(dev, lib):
    shared = dev.zeros(LARGE, np.uint32)
    with dev.record() as shared_graph:
        lib.bump(shared, 1, threads=LARGE)

    def work(k):
        own = dev.zeros(100, np.uint32)
        with dev.record() as graph:
            lib.bump(own, k, threads=100)
        for turn in range(1, 31):
            lib.bump(own, k, threads=100)
            lib.bump(shared, 1, threads=LARGE)
            graph.run(repeat=2)
            shared_graph.run()
            assert_array_equal(own.numpy(), 3 * k * turn)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(1, 5)))
    assert_array_equal(shared.numpy(), 4 * 30 * 2)


def test_threads_running_one_graph_lose_no_count(dev, lib):
    total, step = dev.zeros(1, np.uint32), mt.Counter()
    with dev.record() as graph:
        lib.bump(total, step, threads=1)
        step.advance()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(graph.run, [10] * 100))
    assert (step.value, total.numpy()[0]) == (1000, sum(range(1000)))


def test_other_threads_run_directly_while_one_records(dev, lib):
    array, step = dev.zeros(4, np.uint32), mt.Counter()

    def directly():
        for _ in range(3):
            lib.bump(array, 1, threads=4)
        step.advance()
        return array.numpy()

    with ThreadPoolExecutor(1) as pool, dev.record() as graph:
        lib.bump(array, 10, threads=4)
        assert_array_equal(pool.submit(directly).result(), 3)
        lib.bump(array, 100, threads=4)
    graph.run()
    assert_array_equal(array.numpy(), 113)
    assert (graph.dispatches, step.value) == (2, 1)


def test_threads_get_the_same_device_and_kernel(dev):
    fresh = dev.compile(SOURCE)
    together = threading.Barrier(4)

    def look_up(_):
        together.wait()
        return mt.device(dev.name), fresh.bump

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(look_up, range(4))) == {(dev, fresh.bump)}


@heavy
def test_arrays_and_graphs_may_be_dropped_while_in_flight(dev, lib):
    total = dev.zeros(LARGE, np.uint32)
    for k in range(1, 11):
        source = dev.empty(LARGE, np.uint32)
        source.fill(k)
        with dev.record() as graph:
            lib.add(total, source, threads=LARGE)
        graph.run(repeat=20)
        lib.add(total, source, threads=LARGE)
        del source, graph
        dev.array(np.full(LARGE, 10**6, np.uint32))  # would take the memory if it were freed too soon
    assert_array_equal(total.numpy(), 21 * 55)


def test_a_graph_keeps_alive_what_it_uses_and_a_call_does_not(dev):
    lib = dev.compile(SOURCE)
    total, source = dev.zeros(4, np.uint32), dev.array([5, 6, 7, 8, 9], np.uint32)
    memory = weakref.ref(source._region.memory)
    for _ in range(3):
        lib.add(total, source, threads=4)
    kernel = lib.add
    with dev.record() as graph:
        kernel(total, source[1:], threads=4)
    del source, lib
    gc.collect()
    graph.run()
    assert_array_equal(total.numpy(), [21, 25, 29, 33])
    del graph
    dev.wait()
    gc.collect()
    assert memory() is None


@heavy
def test_a_variable_changed_behind_a_long_run(dev, lib):
    array, k = dev.zeros(LARGE, np.uint32), mt.Variable(0)
    with dev.record() as graph:
        lib.bump(array, k, threads=LARGE)
    for value, repeat in [(1, 999), (1000, 99), (100_000, 1), (1_000_000, 1)]:
        k.value = value
        graph.run(repeat=repeat)
    k.value = 7
    assert_array_equal(array.numpy(), 1_199_999)


@needs_posix
@pytest.mark.parametrize(
    "run", ["graph.run(repeat=10**12)", "loop.run()", "graph.run(repeat=10**12, until=never)"]
)
def test_ctrl_c_stops_an_endless_replay_and_leaves_a_counter_true(run_script, run):
    done, counted, after = run_script(
        f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        array, step = dev.zeros(4096, np.uint32), mt.Counter()
        with dev.record() as graph:
            lib.bump(array, 1, threads=4096)
            step.advance()
        with dev.record() as loop:
            graph.run(repeat=10**12)
        graph.run(until=(never := dev.zeros(1, bool)))
        try:
            threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
            {run}
            dev.wait()
        except KeyboardInterrupt:
            print(array.numpy()[-1], step.value)
        graph.run(repeat=5)
        print(array.numpy()[0])
        """,
    )
    assert int(done) == int(after) - 5 > 1
    assert int(done) - int(counted) in (0, 1)  # it may stop between a dispatch and the advance after it


@needs_posix
def test_a_forked_child_works_or_is_told_why_not(dev, run_script):
    output = run_script(
        """
        array = dev.zeros(LARGE, np.uint32)
        with dev.record() as graph:
            lib.bump(array, 1, threads=LARGE)
        graph.run(repeat=3)
        with dev.record() as unfinished, graph._lock:  # as if another thread were running it
            if os.fork() == 0:
                signal.alarm(60)
                try:
                    graph.run(repeat=2)
                    lib.bump(array, 10, threads=LARGE)
                    print(set(array.numpy().tolist()), flush=True)
                except mt.DeviceError as error:
                    print("refused" if "fork" in str(error) else error, flush=True)
                os._exit(0)
        print(os.wait()[1])
        graph.run()
        print(set(array.numpy().tolist()))
        """,
    )
    assert output == ["refused" if dev.name.startswith(("cuda", "metal")) else "{15}", "0", "{4}"]


@heavy
def test_exit_with_work_queued(run_script):
    output = run_script(
        """
        array = dev.zeros(LARGE, np.uint32)
        with dev.record() as graph:
            lib.bump(array, 1, threads=LARGE)
        graph.explain()  # plans now: NumPy aborts a process that exits while a daemon thread is in np.unique
        threading.Thread(target=graph.run, args=(10**12,), daemon=True).start()
        time.sleep(0.1)
        print("leaving")
        """,
    )
    assert output == ["leaving"]
    output = run_script(
        """
        for _ in range(200):
            lib.bump(dev.zeros(LARGE, np.uint32), 1, threads=LARGE)
        print("leaving")
        """,
    )
    assert output == ["leaving"]
