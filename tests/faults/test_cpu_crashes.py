"""A kernel that crashes on the CPU raises an error, and everything else goes on."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from faults.scripts import CRASHES, lines_of, run

import metalloid as mt

CAUSES = {
    "wild_write": "outside its arrays",
    "wild_read": "outside its arrays",
    "null_write": "outside its arrays|null pointer",
    "trap": "reached a trap",
    "recursion": "overflowed its stack",
    "smashes_stack": "outside its arrays",
    "past_threadgroup": "outside its arrays",
    "asserts": "assert failed at line 16",
}
OPEN = f"""
dev = mt.device("cpu")
lib = dev.load({str(CRASHES)!r})
a = dev.zeros(64, np.int32)
lib.wild_write(a, 0, threads=64)
"""
CRASH = "attempt(lambda: lib.wild_write(a, 1, threads=64))"
FOREIGN_CRASH = "import ctypes; ctypes.string_at(8)"


@pytest.fixture(scope="module")
def lib(cpu):
    return cpu.load(CRASHES)


@pytest.fixture(autouse=True)
def others_are_unharmed(cpu, lib):
    bystander = cpu.array(np.arange(1 << 16, dtype=np.int32))
    yield
    lib.bump(bystander, 0, threads=1 << 16)
    assert np.array_equal(bystander.numpy(), np.arange(1 << 16) + 1)


def crashes(name, cause=None):
    return pytest.raises(mt.KernelError, match=rf"(?s)^{name}\(\): .*({cause or CAUSES[name]}).*'check'")


@pytest.mark.parametrize("name", CAUSES)
def test_direct_calls_and_replays(cpu, lib, name):
    a, bad = cpu.zeros(64, np.int32), mt.Variable(0)
    with cpu.record(optimize=False) as graph:
        lib.bump(a, 0, threads=64)
        lib[name](a, bad, threads=64)
    for _ in range(20):  # enough to learn a route, and to leave most calls untimed
        lib[name](a, 0, threads=64)
        bad.value = 0
        graph.run()
        cpu.wait()
        bad.value = 1
        for work in (lambda: lib[name](a, 1, threads=64), graph.run):
            with crashes(name):
                work()
                cpu.wait()
    (other := threading.Thread(target=cpu.wait, daemon=True)).start()
    other.join(60)
    assert not other.is_alive(), "a call that failed kept the device to itself"


def test_a_grid_far_too_large_and_a_wrapped_index_reach_no_other_memory():
    script = """
        heap = [np.zeros(1 << 20, np.int32) for _ in range(8)]
        small = dev.zeros(4, np.int32)
        for index in (*range(1 << 19, 1 << 24, 1 << 18), 2**32 - 1):
            attempt(lambda: lib.fill_range(small, index, index + 1, threads=1))
        attempt(lambda: lib.bump(small, 0, threads=1 << 24))
        print(any(array.any() for array in heap), a.numpy().tolist() == [1] * 64)
        """
    *errors, last = lines_of(OPEN, script)
    assert [error.split()[0] for error in errors] == ["KernelError"] * 64
    assert last == "False True"


def test_a_huge_local_array(cpu, lib):
    with crashes("huge_local", "overflowed its stack of 8 MiB"):
        lib.huge_local(cpu.zeros(2, np.int32), 0, threads=1)


def test_a_replay_stops_at_the_crash_and_its_counter_says_where(cpu, lib):
    a, after, step = cpu.zeros(64, np.int32), cpu.zeros(64, np.int32), mt.Counter()
    with cpu.record(optimize=False) as graph:
        lib.traps_at_three(a, 0, threads=1)
        lib.bump(after, 0, threads=64)
        step.advance()
    with crashes("traps_at_three", "trap"):
        graph.run(repeat=10)
    assert (step.value, after.numpy()[0]) == (2, 2)


def test_a_merged_launch_names_the_stage(cpu, lib):
    a, b = cpu.zeros(4096, np.int32), cpu.zeros(4096, np.int32)
    with cpu.record() as graph:
        for _ in range(4):
            lib.bump(b, 0, threads=4096)
            lib.traps_at_three(a, 0, threads=4096)
    assert graph.launches == 1
    with crashes("traps_at_three", "trap"):
        graph.run()


def test_inside_a_profile(cpu, lib):
    a = cpu.zeros(64, np.int32)
    with cpu.record(optimize=False) as graph:
        lib.wild_write(a, 1, threads=64)
    with mt.profile():
        for _ in range(3):
            lib.wild_write(a, 0, threads=64)
        for work in (lambda: lib.wild_write(a, 1, threads=64), graph.run):
            with crashes("wild_write"):
                work()


def test_worker_threads(cpu, lib):
    a = cpu.zeros(1 << 15, np.int32)
    lib.last_thread(a, 0, threads=1 << 15)
    for _ in range(10):
        lib.last_thread(a, 0, threads=1 << 15)
        with crashes("last_thread", "overflowed"):
            lib.last_thread(a, 1, threads=1 << 15)


def test_a_caller_with_a_small_stack(cpu, lib):
    a = cpu.zeros(64, np.int32)
    lib.roomy(cpu.zeros(1, np.int32), 0, threads=1)  # compiling needs more
    lib.recursion(a, 0, threads=64)

    def work():
        with crashes("recursion"):
            lib.recursion(a, 1, threads=64)
        lib.roomy(a, 0, threads=1)

    before = threading.stack_size(256 << 10)
    try:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(work).result()
    finally:
        threading.stack_size(before)
    assert a.numpy()[0] == 200000


def test_a_short_overrun_is_harmless_and_a_long_one_reaches_nothing(cpu, lib):
    arrays = [cpu.zeros(10, np.int32) for _ in range(9)]
    lib.fill_range(arrays[4], -10_000, 10_000, threads=1)
    for first, last in (0, 1 << 30), (-100_000, 0):
        with crashes("fill_range", "outside its arrays"):
            lib.fill_range(arrays[4], first, last, threads=1)
    assert [array.numpy().sum() for array in arrays] == [0] * 4 + [-10] + [0] * 4


def test_after_a_fork():
    script = """
        def crash():
            big = dev.zeros(1 << 15, np.int32)
            lib.last_thread(big, 0, threads=1 << 15)
            attempt(lambda: lib.last_thread(big, 1, threads=1 << 15))
        crash()
        if os.fork() == 0:
            crash()
            a.fill(7)
            os._exit(0)
        print(os.wait()[1], a.numpy()[0])
        """
    *errors, end = lines_of(OPEN, script)
    assert ["overflowed" in error for error in errors] == [True, True]
    assert end == "0 1"


@pytest.mark.parametrize(
    ("before", "after", "reports"),
    [
        ("", "", 0),
        ("faulthandler.enable()", "", 1),
        ("", "faulthandler.enable()", 1),
        ("faulthandler.enable()", "faulthandler.disable()", 0),
    ],
)
def test_other_crashes_go_to_whoever_handled_them(before, after, reports):
    result = run(before, OPEN, after, CRASH, CRASH, FOREIGN_CRASH)
    assert result.stdout.count("KernelError") == 2
    assert result.stderr.count("Fatal Python error") == reports
    assert result.returncode == -signal.SIGSEGV


def test_a_python_handler_still_gets_its_signal():
    handler = "signal.signal(signal.SIGTRAP, lambda *_: print('trapped'))"
    assert lines_of(OPEN, handler, CRASH, "os.kill(os.getpid(), signal.SIGTRAP)")[1:] == ["trapped"]


@pytest.mark.parametrize("triple", ["arm64-apple-darwin", "aarch64-unknown-linux-gnu"])
def test_the_run_time_builds_for_arm(triple):
    """The assembler runs in this process and ends it at an error, hence another."""
    script = f"""
        from pathlib import Path
        from metalloid._backends.cpu import pool
        from metalloid._msl.toolchain import jit
        from metalloid._msl.toolchain.glue import load_glue
        glue = load_glue(Path(pool.__file__).with_name("runtime.cpp"))
        code = jit.Processor({triple!r}, "generic").object_code(glue, exports=["__mt_dispatch", "__mt_platform"])
        print(bytes.fromhex("df000091 80003fd6") in code)  # mov sp, x6; blr x4
        """
    assert lines_of(script) == ["True"]
