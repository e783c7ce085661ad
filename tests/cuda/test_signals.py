"""A small direct call tells the host itself that it has finished. Another stream then sees all that it wrote."""

import ctypes

import numpy as np
import pytest

SOURCE = """
kernel void dawdle(device uint* a, constant uint& turns, uint i [[thread_position_in_grid]]) {
    uint x = a[i];
    for (uint turn = 0; turn < turns * (i % 97 == 96); turn++) x = x * 1664525u + 1013904223u;
    a[i] = x + 1;
}
"""


@pytest.fixture
def gpu(dev):
    if not dev.name.startswith("cuda"):
        pytest.skip("for CUDA only")
    return dev._backend._gpu


def dawdled(a, turns):
    slow = a[96::97]
    for _ in range(turns):
        slow[:] = slow * np.uint32(1664525) + np.uint32(1013904223)
    return a + 1


@pytest.mark.parametrize("threads", [100, 3000])
@pytest.mark.parametrize("more", ["nothing", "call", "graph", "copy"])
def test_a_wait_covers_the_call_and_all_that_follows_it(dev, gpu, threads, more):
    from metalloid._backends.cuda.driver import check, cu

    dawdle, a, b = dev.compile(SOURCE).dawdle, dev.zeros(threads, np.uint32), dev.zeros(threads, np.uint32)
    with dev.record() as graph:
        dawdle(a, 2000, threads=threads)
    following = {
        "nothing": lambda: None,
        "call": lambda: dawdle(a, 2000, threads=threads),
        "graph": graph.run,
        "copy": lambda: b.copy_from(a),
    }
    signalled, expected, seen = ctypes.c_uint32.from_address(gpu._signal[0]), a.numpy(), a.numpy()
    before = signalled.value
    with gpu:
        stream = check(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))
    for _ in range(5):
        dev.wait()
        dawdle(a, 2000, threads=threads)
        following[more]()
        dev.wait()
        with gpu:
            check(
                cu.cuMemcpyDtoHAsync(
                    seen.ctypes.data, (b if more == "copy" else a)._address, a.nbytes, stream
                )
            )
            check(cu.cuStreamSynchronize(stream))
        for _ in range(1 + (more in ("call", "graph"))):
            expected = dawdled(expected, 2000)
        np.testing.assert_array_equal(seen, expected)
    assert signalled.value == before + 5
