"""A fault ends CUDA for its process, so each test has one of its own."""

import pytest
from faults.scripts import CRASHES, lines_of


@pytest.fixture
def opening(dev):
    if not dev.name.startswith("cuda"):
        pytest.skip("for CUDA only")
    return f"""
        dev, cpu = mt.device({dev.name!r}), mt.device("cpu")
        lib = dev.load({str(CRASHES)!r})
        a = dev.zeros(64, np.int32)
        """


def test_a_fault_says_what_is_still_usable(opening):
    script = """
        kept = cpu.array([1, 2])
        lib.wild_write(a, 1, threads=64)
        for work in dev.wait, a.numpy, lambda: dev.zeros(4).numpy():
            attempt(work)
        del lib, a
        cpu.compile("kernel void k(device int* a) { a[0] += a[1]; }").k(kept, threads=1)
        print(kept.numpy()[0])
        """
    *errors, value = lines_of(opening, script)
    assert (len(errors), value) == (3, "3")
    for error in errors:
        assert error.startswith("KernelError")
        assert "other devices are unharmed" in error
        assert "'check'" in error.replace("\\", "")


def test_a_kernel_that_faults_gives_no_signal(opening):
    script = """
        lib.wild_write(a, 0, threads=64)
        dev.wait()
        lib.wild_write(a, 1, threads=64)
        attempt(dev.wait)
        """
    (error,) = lines_of(opening, script)
    assert error.startswith("KernelError")


def test_the_gpu_runs_out_and_recovers(opening):
    script = """
        attempt(lambda: dev.empty(dev.limits.max_buffer_bytes, np.uint8))
        lib.bump(a, 0, threads=64)
        large = dev.zeros(3 << 29, np.uint8)
        print(a.numpy().sum() + large[-1:].numpy()[0])
        """
    error, total = lines_of(opening, script)
    assert error.startswith("DeviceError 'cuda: out of memory")
    assert total == "64"


def test_a_dropped_kernel_is_unloaded_by_the_next_wait(opening):
    script = """
        import gc
        lib.bump(a, 0, threads=64)
        del lib
        gc.collect()
        retired = dev._backend._gpu._retired
        print(bool(retired), a.numpy().sum(), bool(retired))
        """
    assert lines_of(opening, script) == ["True 64 False"]
