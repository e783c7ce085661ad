"""Running out of memory, holding many arrays, and leaks."""

import sys
from pathlib import Path

import numpy as np
import pytest
from faults.scripts import CRASHES, lines_of

import metalloid as mt

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits and /proc")


def opening(dev):
    return f"dev = mt.device({dev.name!r})\nlib = dev.load({str(CRASHES)!r})\n"


@linux_only
def test_the_host_runs_out_and_recovers():
    script = """
        kept = dev.array(np.arange(64, dtype=np.int32))
        lib.bump(kept, 0, threads=64)
        size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + (1 << 30), resource.RLIM_INFINITY))
        hoard = []
        attempt(lambda: [hoard.append(dev.empty(100 << 20, np.uint8)) for _ in range(20)])
        hoard.append(hoard)  # only the collector can free it now
        del hoard
        dev.empty(800 << 20, np.uint8)
        lib.bump(kept, 0, threads=64)
        print(kept.numpy()[5])
        """
    error, value = lines_of(opening(mt.device("cpu")), script)
    assert error.startswith("DeviceError 'cpu: out of memory while allocating 104,857,600 bytes")
    assert value == "7"


@linux_only
@pytest.mark.slow
def test_a_hundred_thousand_arrays_are_distinct_and_leave_mappings_to_spare():
    cpu = mt.device("cpu")
    arrays = [cpu.empty(1 + i % 3 * 2000, np.int32) for i in range(100_000)]
    assert len(Path("/proc/self/maps").read_text().splitlines()) < 20_000
    spans = sorted((array._address, array._address + 4 * array.shape[0]) for array in arrays)
    starts, ends = np.array(spans).T
    assert (starts[1:] - ends[:-1]).min() >= 4096
    assert not (starts % 256).any()


@pytest.mark.parametrize("count", [1, 1000, 1 << 20])
def test_memory_that_is_used_again_is_zeroed(count):
    cpu = mt.device("cpu")
    for _ in range(3):
        array = cpu.zeros(count, np.int32)
        assert not array.numpy().any()
        array.fill(-1)
        del array


# Each kind of work runs once to warm up, and is then measured.
LEAKS = """
    import gc
    def in_use():
        gc.collect()
        dev.wait()
        sys._clear_type_cache()  # it keeps up to 4,096 names that getattr was given
        host = int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()
        if not dev.name.startswith("cuda"):
            return np.array([sys.getallocatedblocks(), host, 0])
        from metalloid._backends.cuda.driver import check, cu
        with dev._backend._gpu:  # what is free depends on other processes too, so only a soak looks at it
            cu.cuCtxSynchronize()
            device = -check(cu.cuMemGetInfo())[0] if scale > 1 else dev._backend._allocator.pool_bytes("USED")
        return np.array([sys.getallocatedblocks(), host, device])

    a, b = dev.zeros(4096, np.int32), dev.zeros(4096, np.int32)
    def calls(i):
        lib.bump(a, i, threads=64)
    def odd_calls(i):
        lib.bump(dev.zeros(4096 + i % 5000, np.int32), bad=i, threads=1 + i % 4096)
    def graphs(i):
        own, step = dev.zeros(4096 + i % 5000, np.int32), mt.Counter(i)
        with dev.record(optimize=i % 4 > 0) as graph:
            lib.bump(own, mt.Variable(i), threads=1 + i % 4096)
            lib.bump(own, step, threads=1 + i % 4096)
            lib.bump(b, i, threads=4096)
            step.advance()
        graph.run(repeat=1 + i % 3)
    def libraries(i):
        dev.compile("kernel void k(device int* a) { a[0]++; }").k(a, threads=1)
        if i % 20 == 0:  # a library is a cycle, and the heap would grow to hold those that wait for the collector
            gc.collect()

    # A bounded cache starts afresh when it is full, so after 1,024 new grids it holds as many as before.
    for work, count in (calls, 1_000_000), (odd_calls, 1024 * scale), (graphs, 1000 * scale), (libraries, 200 * scale):
        for i in range(5000 if work is odd_calls else min(count, 600 * scale)):  # fills the bounded caches
            work(i)
        before = in_use()
        for i in range(5000, 5000 + count):
            work(i)
        print(work.__name__, count, *(in_use() - before))
    """


@linux_only
@pytest.mark.slow
def test_nothing_leaks(dev, request):
    if dev.name == "check":
        pytest.skip("the checker is too slow for a million calls")
    scale = 10 if request.config.getoption("--soak") else 1
    lines = lines_of(opening(dev), f"scale = {scale}", LEAKS)
    print(*lines, sep="\n")
    assert len(lines) == 4
    for line in lines:
        count, objects, host_bytes, device_bytes = map(int, line.split()[1:])
        assert objects < min(count, 3000), line  # what bounded caches hold comes and goes
        assert host_bytes < 1_500_000, line
        assert device_bytes <= (2 << 20 if scale > 1 else 0), line


def test_an_array_is_not_given_memory_that_is_being_unmapped():
    """Unmapping lets other threads run. Here the new array is made at that very moment."""
    script = """
        from metalloid._backends.cpu import fences
        size, unmap, made = 50 << 20, fences._libc().munmap, []
        dev.empty(1, np.uint8)
        fences._libc().munmap = lambda *span: (made.append(dev.empty(size, np.uint8)), unmap(*span))
        dying = dev.empty(size, np.uint8)
        fences._libc().munmap = unmap
        del dying
        made[0].fill(7)
        print(made[0][-1].item())
    """
    assert lines_of(opening(mt.device("cpu")), script) == ["7"]
