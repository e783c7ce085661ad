"""os_log on each kind of Mac. tests/conformance has the messages themselves."""

import warnings

import numpy as np
import pytest
from metal import standin

SOURCE = """
#include <metal_stdlib>
#include <metal_logging>
constant metal::os_log custom("com.example.tests", "logging");
kernel void loud(device uint* a) { metal::os_log_default.log("%u", ++a[0]); }
kernel void louder(device uint* a) { custom.log_fault("%v2hlu", uint2(++a[0])); }
kernel void quiet(device uint* a) { a[0]++; }
"""


def test_only_a_kernel_that_logs_brings_in_the_log_state(capsys):
    dev, gpu = standin.open_device("m3")
    lib, a = dev.compile(SOURCE), dev.zeros(1, np.uint32)
    for _ in range(5):  # which leaves a command buffer open
        lib.quiet(a, threads=1)
    assert gpu.calls["setEnableLogging_"] == gpu.calls["newLogStateWithDescriptor_error_"] == 0
    lib.loud(a, threads=1)
    lib.louder(a, threads=1)
    dev.wait()
    assert capsys.readouterr().err == "6\n7,7\n"
    assert gpu.calls["setEnableLogging_"] == gpu.calls["newLogStateWithDescriptor_error_"] == 1


@pytest.mark.parametrize(("model", "why"), [("m1", "needs macOS 15"), ("paravirtual", "no log here")])
def test_a_mac_that_cannot_log_runs_the_kernel_and_warns_once(model, why, capsys):
    dev, gpu = standin.open_device(model)
    gpu.refuses_log_states = True
    lib, a = dev.compile(SOURCE), dev.zeros(1, np.uint32)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        lib.quiet(a, threads=1)
        assert not caught
        lib.loud(a, threads=1)
        lib.louder(a, threads=1)
    (warning,) = caught
    assert "messages are dropped" in str(warning.message) and why in str(warning.message)
    assert a.numpy().tolist() == [3]
    assert capsys.readouterr().err == ""
