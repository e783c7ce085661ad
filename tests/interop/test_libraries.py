"""With the real PyTorch, JAX and CuPy, where they are installed. Their slow imports stay in this file."""

import gc
import subprocess
import sys
import weakref

import ml_dtypes
import numpy as np
import pytest

import metalloid as mt

pytestmark = pytest.mark.slow

N = 1024
SLOW = 5_000_000  # turns of slow_twice
SLEEP = 100_000_000  # clock cycles


@pytest.fixture
def torch(dev):
    """With the device under test as its default."""
    if dev.name not in ("cpu", "check", "cuda"):
        pytest.skip("PyTorch is tested with host and CUDA memory")
    torch = pytest.importorskip("torch")
    if dev.name == "cuda" and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    with torch.device("cuda" if dev.name == "cuda" else "cpu"):
        yield torch


@pytest.fixture
def jax(dev, monkeypatch):
    """With the device under test as its default."""
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    platform = {"cpu": "cpu", "check": "cpu", "cuda": "gpu"}.get(dev.name)
    if platform not in ("cpu", jax.default_backend()):
        pytest.skip("this JAX does not run on the device")
    with jax.default_device(jax.devices(platform)[0]):
        yield jax


@pytest.fixture
def cupy(on_cuda):
    return pytest.importorskip("cupy")


class OnlyInterface:
    def __init__(self, array):
        self.array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__


def test_torch_shares_both_ways_with_no_waits(dev, lib, torch):
    tensor = torch.arange(N, dtype=torch.float32)
    array = dev.from_dlpack(tensor)
    for _ in range(3):
        tensor *= 2
        lib.add(tensor, 1, threads=N)
        lib.add(array, 1, threads=N)
    assert tensor.tolist() == [8 * i + 14 for i in range(N)]

    ours = dev.array(np.ones((4, 2), np.float32))
    theirs = torch.from_dlpack(ours[1:])
    theirs += 1
    lib.add(ours, 1, threads=8)
    assert theirs.data_ptr() == ours[1:]._address
    assert (ours.numpy()[:, 0].tolist(), theirs.sum().item()) == ([2, 3, 3, 3], 18)


def test_torch_is_still_checked_and_let_go_in_repeated_calls(dev, lib, torch):
    tensor = torch.zeros(12)
    for _ in range(4):
        lib.add4(tensor[:8], threads=2)
        lib.add4(tensor[4:], threads=2)
    cases = {
        "starts 4 bytes into": tensor[1:9],
        "not contiguous": tensor[:8].reshape(2, 4).T,
        "is int32": tensor[:8].view(torch.int32),
        "requires grad": torch.zeros(8, requires_grad=True),
    }
    for message, wrong in cases.items():
        with pytest.raises(mt.ArgumentError, match=f"add4.*'data' .*{message}"):
            lib.add4(wrong, threads=2)
    assert tensor.tolist() == [4] * 4 + [8] * 4 + [4] * 4

    passing = torch.zeros(8)
    reference = weakref.ref(passing)
    lib.add4(passing, threads=2)
    del passing
    dev.wait()
    assert reference() is None


def test_torch_subclasses_go_through_dlpack(dev, lib, torch):
    parameter = torch.nn.Parameter(torch.zeros(4), requires_grad=False)
    lib.add(parameter, 1, threads=4)
    assert parameter.tolist() == [1] * 4


def test_torch_bfloat16_and_bool(dev, lib, torch):
    data, mask = torch.tensor([1.5, 2.5, 3.5], dtype=torch.bfloat16), torch.tensor([True, False, True])
    lib.negate_where(data, mask, threads=3)
    assert data.tolist() == [-1.5, 2.5, -3.5]
    assert dev.array(data[::2]).numpy().tolist() == [-1.5, -3.5]
    assert dev.from_dlpack(data).dtype == ml_dtypes.bfloat16
    assert torch.equal(torch.from_dlpack(dev.array(data)), data)
    assert torch.equal(torch.from_dlpack(dev.array(mask)), mask)


def test_torch_views_in_a_graph_merge(dev, lib, torch):
    def record(data):
        with dev.record() as graph:
            for part in (slice(None), slice(N // 2), slice(None)):
                lib.add(data[part], 1, threads=len(data[part]))
        return graph

    tensor = torch.zeros(N)
    graph = record(tensor)
    graph.run(repeat=2)
    tensor += 10
    graph.run()
    assert tensor.tolist() == [19] * (N // 2) + [16] * (N // 2)
    assert graph.launches == record(dev.zeros(N)).launches


def test_torch_copies(dev, torch):
    tensor, array = torch.arange(6.0).reshape(2, 3), dev.zeros((3, 2))
    array.write(tensor.T.double())
    assert array.numpy().tolist() == [[0, 3], [1, 4], [2, 5]]
    array.copy_from(tensor.reshape(3, 2))
    array[0] = tensor[1, 1:]
    assert array.numpy().tolist() == [[4, 5], [2, 3], [4, 5]]
    copies = dev.array(tensor), dev.array(tensor.cpu()), mt.device("cpu").array(tensor)
    tensor += 1
    assert [copy.numpy()[1].tolist() for copy in copies] == [[3, 4, 5]] * 3


def test_torch_refusals(dev, lib, torch):
    cases = {
        r"requires grad.*data\.detach\(\)": torch.zeros(16, requires_grad=True),
        r"not contiguous.*data\.contiguous\(\)": torch.zeros(4, 4).T,
        r"starts 4 bytes into its array": torch.zeros(17)[1:],
        r"is float64": torch.zeros(16, dtype=torch.float64),
        r"is torch.float8_e5m2.*no such type": torch.empty(16, dtype=torch.float8_e5m2),
        r"cannot be shared": torch.zeros(16, device="meta"),
        r"only lazily": torch.zeros(1, dtype=torch.complex64).conj().imag,
    }
    for message, tensor in cases.items():
        with pytest.raises(mt.ArgumentError, match=f"(?s){message}"):
            lib.add4(tensor, threads=4)
    with pytest.raises(mt.ArgumentError, match="requires grad"):
        dev.array(torch.zeros(3, requires_grad=True))


def test_jax_arrays_are_read_only_arguments(dev, lib, jax):
    source, target = jax.numpy.arange(4.0) + 1, dev.zeros(4)
    lib.twice(source, target, threads=4)
    assert target.numpy().tolist() == [2, 4, 6, 8]
    assert dev.from_dlpack(source)._address == source.unsafe_buffer_pointer()
    with pytest.raises(mt.ArgumentError, match="'data' is read-only"):
        lib.add(source, 1, threads=4)


@pytest.mark.parametrize("dtype", [np.float32, np.bool_, ml_dtypes.bfloat16])
def test_jax_takes_our_memory(dev, jax, dtype):
    data = np.eye(3).astype(dtype)
    array = dev.array(data)
    theirs, address = jax.numpy.from_dlpack(array), array._address
    del array
    gc.collect()
    assert theirs.unsafe_buffer_pointer() == address
    np.testing.assert_array_equal(dev.array(theirs.T).numpy(), data, strict=True)


def test_cupy_shares_both_ways_by_both_protocols(dev, lib, cupy):
    theirs = cupy.zeros(N, np.float32)
    lib.add(theirs, 1, threads=N)
    lib.add(OnlyInterface(theirs[N // 2 :]), 1, threads=N // 2)
    assert float(theirs.sum()) == 1.5 * N

    ours = dev.zeros((2, N))
    for view in (cupy.from_dlpack(ours[1]), cupy.asarray(ours[1]), cupy.asarray(OnlyInterface(ours[1]))):
        assert view.data.ptr == ours[1]._address
        view += 1
    assert ours.numpy().sum(axis=1).tolist() == [0, 3 * N]
    assert dev.array(OnlyInterface(cupy.arange(6)[::-2])).numpy().tolist() == [5, 3, 1]
    assert mt.device("cpu").array(cupy.arange(3)).numpy().tolist() == [0, 1, 2]
    with pytest.raises(mt.ArgumentError, match=r"cupy\.ascontiguousarray\(data\)"):
        lib.add(theirs[::2], 1, threads=4)


@pytest.mark.parametrize("wrap", [lambda array: array, OnlyInterface])
def test_a_kernel_follows_cupy_on_a_stream_of_its_own(dev, lib, cupy, wrap):
    late = cupy.RawKernel(
        'extern "C" __global__ void late(float* a, long long n) {'
        "  for (long long t = clock64(); clock64() - t < n;); a[threadIdx.x] = 3; }",
        "late",
    )
    source, target = cupy.zeros(N, np.float32), dev.zeros(N)
    lib.twice(source, target, threads=N)
    dev.wait()
    with cupy.cuda.Stream(non_blocking=True):
        late((1,), (N,), (source, np.int64(SLEEP)))
        lib.twice(wrap(source), target, threads=N)
    assert (target.numpy() == 6).all()


def test_a_kernel_is_ordered_with_slow_work_of_torch(dev, lib, on_cuda, torch):
    source, target = torch.zeros(N), torch.zeros(N)
    for value, stream in enumerate([torch.cuda.default_stream()] * 2 + [torch.cuda.Stream()] * 2):
        with torch.cuda.stream(stream):
            torch.cuda._sleep(SLEEP)
            source.fill_(value)
            lib.slow_twice(source, target, SLOW, threads=N)
        assert target.sum().item() == 2 * value * N


def test_a_consumer_on_another_stream_waits_for_us(dev, lib, on_cuda, torch):
    for value in range(3):
        source, target = dev.array(np.full(N, value, np.float32)), dev.zeros(N)
        with torch.cuda.stream(torch.cuda.Stream()):
            lib.slow_twice(source, target, SLOW, threads=N)
            assert torch.from_dlpack(target).sum().item() == 2 * value * N


def test_a_dropped_tensor_lives_until_its_kernel_is_done(dev, lib, on_cuda, torch):
    target = dev.zeros(N)
    with torch.cuda.stream(torch.cuda.Stream()):
        for value in range(3):
            source = torch.full((N,), float(value))
            lib.slow_twice(source, target, SLOW, threads=N)
            alive = weakref.ref(source)
            del source
            torch.full((N,), -1.0)  # would get the same memory
            assert alive() is not None
            assert (target.numpy() == 2 * value).all()
            assert alive() is None


def test_our_memory_is_not_reused_under_a_consumer(dev, on_cuda, torch):
    for value in range(3):
        with torch.cuda.stream(torch.cuda.Stream()):
            theirs = torch.from_dlpack(dev.array(np.full(N, value, np.float32)))
            torch.cuda._sleep(SLEEP)
            total = theirs.sum()
            del theirs
            dev.empty(N).fill(-1)
            assert total.item() == value * N


def test_python_exits_cleanly_with_shared_gpu_memory_in_use(on_cuda, torch):
    script = """
import torch, metalloid as mt
dev = mt.device("cuda")
theirs, ours = torch.from_dlpack(dev.zeros(1 << 20)), dev.from_dlpack(torch.ones(9, device="cuda"))
torch.cuda._sleep(100_000_000)
theirs += 1
dev.from_dlpack(torch.ones(9, device="cuda")).fill(2)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")
