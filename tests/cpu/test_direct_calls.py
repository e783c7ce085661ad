"""A direct call that is repeated gets a graph's code, and is right whatever then changes."""

import ctypes
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import metalloid as mt
from metalloid._backends.cpu import direct
from metalloid._backends.cpu.program import CpuProgram
from metalloid._msl.toolchain.jit import load_runtime

COUNT = 77
SOURCE = """
#define THREAD uint i [[thread_position_in_grid]]
kernel void step(device uint2* to, const device uint2* from, constant uint& stride, THREAD) {
    to[i].x = from[i].y + stride;
    to[i].y = from[i].x + i / stride;
}
kernel void far(device uchar* bytes, constant uint& start, THREAD) { bytes[start + i] = i + 1; }
"""


@pytest.fixture
def lib(cpu, monkeypatch):
    monkeypatch.setattr(CpuProgram, "is_cached", lambda entry, variant: False)
    return cpu.compile(SOURCE)


def specialised(built):
    return [variant for _, variant in built if variant.is_specialised]


def check_step(lib, to, source, stride):
    """If the two are one array, the second line reads what the first has written."""
    start, is_shared = source.numpy(), to._address == source._address
    lib.step(to, source, stride, threads=COUNT)
    first = start[:, 1] + stride
    second = (first if is_shared else start[:, 0]) + np.arange(COUNT) // stride
    assert_array_equal(to.numpy(), np.stack([first, second], 1))


def pairs(cpu, seed):
    return cpu.array(np.random.default_rng(seed).integers(0, 1000, (COUNT, 2), np.uint32))


def test_the_code_follows_what_the_calls_have_in_common(cpu, lib, built, monkeypatch):
    monkeypatch.setattr(direct, "_SECONDS_WORTH_A_BUILD", 0)
    a, b, c = (pairs(cpu, seed) for seed in range(3))
    for _ in range(6):
        check_step(lib, a, b, 7)
    (promoted,) = specialised(built)
    assert promoted.are_buffers_apart
    (calls,) = cpu._backend._direct_calls[lib.step._entry].values()

    def is_promoted(*arguments):
        check_step(lib, *arguments)
        return bool(calls._watch.suited)

    monkeypatch.setattr(direct, "_SECONDS_WORTH_A_BUILD", np.inf)
    assert is_promoted(a, b, 7) and is_promoted(c, a, 7)
    assert not any(is_promoted(a, b, stride) for stride in (8, 7 + 2**24))
    assert not any(is_promoted(a, same, 7) for same in (a, a[:], cpu.from_dlpack(np.from_dlpack(a))))
    assert is_promoted(a, b, 7)

    monkeypatch.setattr(direct, "_SECONDS_WORTH_A_BUILD", 0)
    for stride in range(1, 9):
        check_step(lib, a, a, stride)
    assert is_promoted(a, a, 3) and is_promoted(a, b, 99)
    assert [variant.are_buffers_apart for variant in specialised(built)] == [True, False]


def test_a_short_loop_and_changing_sizes_build_nothing_more(cpu, lib, built, monkeypatch):
    monkeypatch.setattr(
        CpuProgram, "seconds_for", lambda program, grid: 1e-3
    )  # whatever else the machine does
    a, b = pairs(cpu, 0), pairs(cpu, 1)
    for _ in range(100):
        lib.step(a, b, 7, threads=COUNT)
    for call in range(1000):
        lib.step(a, b, 7, threads=10 + call % 60)
    assert (len(built), specialised(built)) == (1, [])
    for _ in range(300):
        lib.step(a, b, 7, threads=COUNT)
    assert len(specialised(built)) == 1


def test_code_that_is_on_disk_is_taken_at_once(cpu, built):
    a, b = pairs(cpu, 0), pairs(cpu, 1)
    with cpu.record():
        cpu.compile(SOURCE).step(a, b, 7, threads=COUNT)
    lib = cpu.compile(SOURCE)
    for _ in range(5):
        check_step(lib, a, b, 7)
    first, second = specialised(built)
    assert first == second


def test_an_array_of_more_than_2_gb_after_small_ones(cpu, lib):
    """Only the pages that are touched take memory."""
    start, small = 2**31 - 20, cpu.zeros(64, np.uint8)
    try:
        huge = cpu.empty(2**31 + 64, np.uint8)
    except mt.Error:
        pytest.skip("this machine has too little memory")
    for array, offset in [(small, 3)] * 6 + [(huge, start)] * 6 + [(small, 3), (huge[16:], start)]:
        array[offset : offset + 40].fill(0)
        lib.far(array, offset, threads=40)
        assert array[offset : offset + 40].numpy().tolist() == [*range(1, 41)]


def test_a_stream_of_calls_takes_all_the_workers_and_a_lone_call_what_it_earns(tmp_path):
    """On a made-up pool and clock."""
    source = tmp_path / "stream.cpp"
    source.write_text(f"""#include "{Path(direct.__file__).with_name("runtime.cpp")}"
static Pool sixteen;
extern "C" uint workers(float estimate, long time) {{
    sixteen.size = 16;
    return workers_for_a_call(sixteen, estimate, time);
}}""")
    code = load_runtime(source, ["workers"])
    workers, time = code.function("workers", ctypes.c_uint, ctypes.c_float, ctypes.c_long), 0

    def calls(count, estimate, gap):
        nonlocal time
        start, time = time, time + count * gap
        return [workers(estimate, start + call * gap) for call in range(1, count + 1)]

    assert calls(40, 8_000, gap=1_000_000) == [4] * 40
    assert calls(40, 8_000, gap=10_000) == [4] * 15 + [16] * 25
    assert calls(3, 500, gap=10_000) == [1] * 3
    assert calls(1, 8_000, gap=1_000_000) == [4]
