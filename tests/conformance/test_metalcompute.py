"""Our answer to `import metalcompute`, on every device."""

from array import array

import numpy as np
import pytest

from metalloid._compat import metalcompute as mc
from metalloid._device import imposing

PROGRAM = """
#include <metal_stdlib>
using namespace metal;

kernel void add(device float* out [[buffer(2)]], const device float* in [[buffer(0)]],
                constant float& amount [[buffer(1)]], uint id [[thread_position_in_grid]]) {
    out[id] = in[id] + amount;
}
kernel void count_lanes(device uchar* in, device uchar* out, uint id [[thread_position_in_grid]]) {
    uint lanes = simd_sum(1u);
    if (id < 3) out[id] += in[id]++ + lanes;
}
kernel void tiled(threadgroup float* tile) {}
"""


@pytest.fixture
def device(dev):
    with imposing(dev.name):
        yield mc.Device()


@pytest.mark.parametrize("as_on_cuda", [False, True])
def test_buffers_are_bytes_that_the_host_shares(device, monkeypatch, as_on_cuda):
    if as_on_cuda:
        monkeypatch.setattr(mc, "shared_with_host", lambda array: None)
    add, count = device.kernel(PROGRAM).function("add"), 1500  # not whole groups, and with no guard
    source, target = device.buffer(np.arange(count, dtype="f")), device.buffer(4 * count)
    inputs, outputs = memoryview(source).cast("f"), np.frombuffer(target, "f")
    assert not outputs.any() and str(target) == "metalcompute.Buffer(length=6000)"
    add(count, source, array("f", [0.5]), target)
    np.testing.assert_array_equal(outputs, np.arange(count) + 0.5)
    inputs[7] = 100
    handle = add(count, source, np.float32(1), target)
    del handle
    assert outputs[6:9].tolist() == [7, 101, 9]


def test_a_kernel_that_knows_its_group_gets_whole_groups(device):
    source, target = bytearray([1, 2, 3]), device.buffer(3)
    device.kernel(PROGRAM).function("count_lanes")(3, source, target)
    assert list(bytes(target)) == [33, 34, 35]
    assert list(source) == [1, 2, 3]  # it was copied


def test_the_first_interface(device):
    source, target = array("B", [1, 2, 3]), np.full(3, 9, np.uint8)
    with pytest.raises(mc.error, match="Not ready to compile"):
        mc.compile(PROGRAM, "count_lanes")
    mc.init()
    try:
        with pytest.raises(mc.error, match="Not ready to compute"):
            mc.run(source, target, 3)
        mc.compile(PROGRAM, "count_lanes")
        with pytest.raises(mc.error, match="Unsupported input format"):
            mc.run(array("d", [1]), target, 1)
        mc.run(source, target, 3)
        mc.rerun(3)
        assert target.tolist() == [33, 34, 35]
    finally:
        mc.release()


def test_devices(device, dev):
    (listed,) = mc.get_devices()
    assert (listed.deviceName, listed.hasUnifiedMemory) == (dev.description, dev.name != "cuda")
    with pytest.raises(mc.error, match="Cannot create device 1"):
        mc.Device(1)


def test_mistakes_are_its_own_error(device):
    kernel, buffer = device.kernel(PROGRAM), device.buffer(4)
    for mistake, message in [
        (lambda: kernel.function("ad"), "Did you mean 'add'"),
        (lambda: kernel.function("add")(1, buffer, buffer), "'out' is buffer 2, but 2 follow"),
        (lambda: kernel.function("add")(buffer, buffer, buffer), "count of threads"),
        (lambda: kernel.function("add")(1, buffer, b"12", buffer), "'amount' has 2 bytes"),
        (lambda: kernel.function("add")(1, [1.0], buffer, buffer), "Unsupported input format"),
        (lambda: kernel.function("tiled")(1, buffer), "only buffers"),
        (lambda: device.buffer(1 << 60), "smaller pieces"),
    ]:
        with pytest.raises(mc.error, match=message):
            mistake()
