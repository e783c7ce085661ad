"""os_log and assert: what a kernel tells the host."""

import re

import numpy as np
import pytest

import metalloid as mt

SOURCE = r"""
#include <metal_stdlib>
#include <metal_logging>
using namespace metal;
#define GRID [[thread_position_in_grid]]
constant os_log custom("com.example.tests", "logging");
enum Colour : short { red = -3 };

kernel void sorts(const device packed_float3* rows, constant long& big, uint2 p GRID) {
    os_log_default.log("plain, 100%% \"quoted\" é\n");
    os_log_default.log_debug("%d %u %ld %lu", -5, 4000000000u, -big, ulong(big) * big);
    os_log_default.log_info("%.2f %g %e %f", 1.5f, half(0.25), 12345.678f, -INFINITY);
    custom.log_error("%d %d %hhd %c %#x", true, red, char(-2), 'A', uchar(255));
    custom.log_fault("%v2hlu | %.1v3hlf | %v4hhx | %v2hf", p, rows[1], uchar4(1, 2, 171, 255), half2(1, -2));
}
void show(uint i, float x) { os_log_default.log("%u has %.1f", i, x); }
kernel void some(device float* x, constant uint& every, uint i GRID) {
    x[i] += 1;
    if (i % every == 0) show(i, x[i]);
}
kernel void together(device float* x, uint i GRID) {
    os_log_default.log("before %u", i);
    threadgroup_barrier(mem_flags::mem_device);
    if (i % 32 == 3) os_log_default.log("after %u: %g", i, simd_sum(x[i]));
}
kernel void insist(device float* x, uint2 p GRID) {
    if (p.x == 2 && p.y == 1) os_log_default.log("about to fail");
    assert(p.x + p.y * 10 != 12 && "a \"reason\"");  // here
    x[0] = 1;
}
"""


@pytest.fixture(scope="module")
def lib(dev):
    return dev.compile(SOURCE)


@pytest.fixture
def printed(dev, capsys):
    def lines():
        dev.wait()
        out, err = capsys.readouterr()
        assert out == ""
        return err.splitlines()

    return lines


def test_every_sort_of_value(dev, lib, printed):
    lib.sorts(dev.array(np.arange(6, dtype=np.float32).reshape(2, 3)), 3 * 10**9, threads=1)
    assert printed() == [
        'plain, 100% "quoted" é',
        f"-5 4000000000 -3000000000 {9 * 10**18}",
        "1.50 0.25 1.234568e+04 -inf",
        "1 -3 -2 A 0xff",
        "0,0 | 3.0,4.0,5.0 | 1,2,ab,ff | 1.000000,-2.000000",
    ]
    assert printed() == []


def test_only_the_threads_that_log_are_heard_and_reading_is_a_wait(dev, lib, capsys):
    x = dev.array(np.arange(1000, dtype=np.float32))
    lib.some(x, 7, threads=1000)
    np.testing.assert_array_equal(x.numpy(), np.arange(1000) + 1)
    assert sorted(capsys.readouterr().err.splitlines()) == sorted(
        f"{i} has {i + 1}.0" for i in range(0, 1000, 7)
    )


def test_messages_around_a_barrier_and_a_simd_function(dev, lib, printed):
    lib.together(dev.array(np.arange(64, dtype=np.float32)), groups=1, group_size=64)
    lines = printed()
    assert sorted(lines[:64]) == sorted(f"before {i}" for i in range(64))
    assert sorted(lines[64:]) == ["after 35: 35", "after 3: 3"]


def test_each_pass_of_a_replay_logs_in_order(dev, lib, printed):
    x = dev.zeros(256)
    with dev.record() as graph:
        lib.some(x, 256, threads=256)
        lib.some(x, 256, threads=256)
    assert printed() == []
    graph.run(repeat=20)
    assert printed() == [f"0 has {step}.0" for step in range(1, 41)]


def test_messages_are_bounded_and_the_rest_are_counted(dev, lib, printed):
    x = dev.zeros(5000)
    for _ in range(3):
        lib.some(x, 1, threads=5000)
        if dev.name == "metal":  # whose own log holds only a command buffer's worth, and counts nothing
            dev._backend._queue.commit()
    *lines, last = printed()
    assert len(set(lines)) == len(lines) == 8192
    assert all(re.fullmatch(r"\d+ has [12]\.0", line) for line in lines)
    assert f"{15000 - 8192:,} more os_log messages were dropped" in last
    lib.some(x, 5000, threads=5000)
    assert printed() == ["0 has 4.0"]


def test_a_failed_assert_gives_its_expression_and_thread_after_the_messages(dev, lib, capsys):
    if dev.name.startswith("metal"):
        pytest.skip("Apple's compiler does not check asserts")
    with pytest.raises(mt.KernelError) as caught:
        lib.insist(dev.zeros(1), threads=(5, 3))
        dev.wait()
    line = SOURCE[: SOURCE.index("// here")].count("\n") + 1
    assert str(caught.value).startswith(
        f"insist(): an assert failed at line {line} of <source>: "
        '`p.x + p.y * 10 != 12 && "a \\"reason\\""` is false in thread (2, 1).\n'
    )
    assert capsys.readouterr().err == "about to fail\n"
