"""How vectors reach memory: that each quick way is taken, and is right up to an array's last byte."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from metalloid._backends.cpu import program
from metalloid._backends.cpu.codegen import listing, lower
from metalloid._msl.toolchain.jit import this_processor

from .differential import fenced
from .graphs import replayed
from .lowering import code_of, lowered
from .processors import AVX2, AVX512, SSE, can_run

SOURCE = """#include <metal_stdlib>
using namespace metal;
#define THREAD uint i [[thread_position_in_grid]]
#define PIXEL uint2 p [[thread_position_in_grid]]
#define MAP(name, type) kernel void name(device type* to, const device type* from, constant uint& n, THREAD)

MAP(copy, float) { to[i] = from[i]; }
MAP(spaced, float) { to[64 * i] = from[i]; }
MAP(through_a_tile, float) {
    threadgroup float tile[64];
    tile[i] = from[i];
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (i == n) to[0] = tile[5];
}
MAP(swap_channels, uchar4) { to[i] = from[i].zyxw; }
MAP(pick_pixels, uchar4) { to[i] = from[i * n % 203].wzyx; }
MAP(swap_halves, ushort2) { to[i] = from[i].yx; }
MAP(three_channels, uchar4) { to[i].xyz = from[i].zyx; }
MAP(where_odd, uint) { to[i] = from[i] % 2 ? from[i + 4] : 100; }
MAP(bytes_where_odd, uchar) { to[i] = from[i] % 2 ? from[i + 4] + 1 : 100; }
MAP(at_one_place, uint) { to[i] = from[i] % 2 ? from[n] : 100; }
MAP(scan, uint) { to[i] = from[i] + (i >= n ? from[i - n] : 0); }
MAP(stores_where_odd, uint) { if (to[i] % 2) to[i] = 1; }
MAP(nested, uint) {
    uint found = 100;
    if (from[i] % 2) {
        if (n > 5) found = from[i + 4];
        else if (from[i] % 3) found = from[i + 5] + 50;
    }
    to[i] = found;
}
constant uchar primes[5] = {2, 3, 5, 7, 11};
MAP(from_a_table, uchar) { to[i] = from[i] % 2 ? primes[i] : 100; }

kernel void interior(device float* to, const device float* from, PIXEL, uint2 size [[threads_per_grid]]) {
    if (p.x > 0 && p.x + 1 < size.x) to[p.y * size.x + p.x] = from[p.y * size.x + p.x];
}
kernel void along(device float* to, const device float* from, constant uint2& way, PIXEL) {
    const uint2 next = min(p + way, uint2(127, 63));
    to[p.y * 128 + p.x] += from[next.y * 128 + next.x];
}
"""
RANDOM = np.random.default_rng(0)
COUNT = 203
PROCESSORS = {"this one": this_processor(), "AVX2": AVX2, "SSE": SSE}


@pytest.fixture(scope="module")
def lib(cpu):
    return cpu.compile(SOURCE)


@pytest.fixture(params=PROCESSORS)
def each_lib(request, cpu, monkeypatch):
    """Built for each processor whose code can run here."""
    processor = PROCESSORS[request.param]
    if request.param != "this one" and not can_run(processor):
        pytest.skip(f"this processor lacks {request.param}")
    monkeypatch.setattr(program, "this_processor", lambda: processor)
    return cpu.compile(f"{SOURCE}constant int built_for_{re.sub(r'[^A-Za-z0-9]', '_', request.param)} = 0;")


def test_only_dense_stores_to_a_buffer_are_prefetched(lib):
    fetched = {
        name: "llvm.prefetch" in code_of(lowered(lib[name])) for name in ("copy", "spaced", "through_a_tile")
    }
    assert fetched == {"copy": True, "spaced": False, "through_a_tile": False}
    assert "prefetch" in listing(lib.copy._entry, processor=AVX512)


def test_a_masked_store_starts_where_its_vector_does(cpu, lib, built):
    field = RANDOM.random((40, 64), np.float32)
    to = fenced(cpu, np.zeros(field.size, np.float32), at_end=False)
    replayed(cpu, lib.interior, to, fenced(cpu, field.ravel(), at_end=True), threads=(64, 40))
    assert_array_equal(to.numpy().reshape(40, 64), np.pad(field[:, 1:-1], ((0, 0), (1, 1))))
    first_class = str(lower(*built[-1], AVX512).module.functions["class.0"])
    assert re.search(r"masked\.store.*<i1 0, i1 1, ", first_class)


@pytest.mark.parametrize("name", ["swap_channels", "pick_pixels", "swap_halves"])
def test_narrow_members_that_fill_a_word_move_as_one(lib, name):
    assert set(re.findall(r"call .*@llvm\.masked\.\w+\.(v\w+)", code_of(lowered(lib[name])))) == {"v16i32"}


def test_narrow_members_are_right(cpu, each_lib):
    pixels = RANDOM.integers(0, COUNT, (COUNT, 4), np.uint8)

    def mapped(name, data, n=0):
        to, source = (fenced(cpu, each.ravel(), at_end=True) for each in (np.full_like(data, 9), data))
        each_lib[name](to, source, n, threads=COUNT)
        return to.numpy().reshape(data.shape)

    assert_array_equal(mapped("swap_channels", pixels), pixels[:, [2, 1, 0, 3]])
    assert_array_equal(mapped("pick_pixels", pixels, 7), pixels[np.arange(COUNT) * 7 % COUNT, ::-1])
    assert_array_equal(mapped("swap_halves", pixels.view(np.uint16)), pixels.view(np.uint16)[:, ::-1])
    assert_array_equal(mapped("three_channels", pixels), np.c_[pixels[:, 2::-1], np.full(COUNT, 9)])


def test_a_short_block_that_data_decides_has_no_branch(lib):
    names = ("where_odd", "bytes_where_odd", "at_one_place", "stores_where_odd", "scan")
    assert [code_of(lowered(lib[name])).count("br i1") for name in names] == [0, 0, 1, 1, 1]
    assert re.search(r"select i1 \S+, ptr \S+, ptr \S+, !unpredictable", code_of(lowered(lib.where_odd)))


def called(cpu, kernel, *arguments, threads):
    kernel(*arguments, threads=threads)


@pytest.mark.parametrize("run", [called, replayed])
def test_a_block_that_no_lane_takes_touches_nothing(cpu, each_lib, run):
    """Only threads 1 and 3 take it, and the last ones would read past the array's end."""
    values = [0, 1, 2, 3, 18, 20, 22, 24, *[0] * (COUNT - 8)]

    def result(name, dtype, n=0):
        to = cpu.zeros(COUNT, dtype)
        run(cpu, each_lib[name], to, fenced(cpu, np.array(values, dtype), at_end=True), n, threads=COUNT)
        assert_array_equal(np.delete(to.numpy(), [1, 3]), 100)
        return to.numpy()[[1, 3]].tolist()

    assert result("where_odd", np.uint32) == result("nested", np.uint32, 6) == [20, 24]
    assert result("nested", np.uint32, 2) == [72, 100]
    assert result("bytes_where_odd", np.uint8) == [21, 25]
    assert result("from_a_table", np.uint8) == [3, 7]
    values[1] = values[3] = 0
    assert result("at_one_place", np.uint32, COUNT) == [100, 100]


def test_without_masks_a_load_from_a_buffer_asks_whether_it_stays_in_one_page(lib):
    questions = [
        code_of(lowered(lib[name], AVX2)).count(", 4095") for name in ("bytes_where_odd", "from_a_table")
    ]
    assert questions == [2, 1]  # for each buffer that is read, and not for the table


@pytest.mark.parametrize(("ways", "programs"), [([(1, 0), (0, 1)], 2), ([(1, 0), (0, 1), (1, 1), (2, 0)], 1)])
def test_a_kernel_with_a_few_sets_of_integers_gets_code_for_each(cpu, built, ways, programs):
    along = cpu.compile(f"{SOURCE}constant int ways = {len(ways)};").along
    field, to = RANDOM.integers(0, 100, (64, 128)).astype(np.float32), cpu.zeros((64, 128))
    source = cpu.array(field)
    with cpu.record(merge=False) as graph:
        for way in ways * 2:
            along(to, source, way, threads=(128, 64))
    graph.run()
    padded = np.pad(field, ((0, 2), (0, 2)), "edge")
    assert_array_equal(to.numpy(), 2 * sum(padded[y : y + 64, x : x + 128] for x, y in ways))
    assert len(built) == programs
    assert ("gather" in code_of(lower(*built[-1], AVX512))) == (programs == 1)


def test_integers_that_never_come_again_leave_a_graph_its_shared_code(cpu, built):
    along, arrays = cpu.compile(f"{SOURCE}constant int frames = 0;").along, (cpu.zeros(8192), cpu.zeros(8192))
    for frame in range(8):
        with cpu.record(merge=False):
            for step in (2 * frame, 2 * frame + 1):
                along(*arrays, (step, 0), threads=(128, 64))
    assert [variant.is_specialised for _, variant in built] == [True] * 5
