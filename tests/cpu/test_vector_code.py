"""That each of the CPU's passes for speed fires, for any processor, and that the result on this one is right."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from metalloid._backends.block import usual_variant
from metalloid._backends.cpu.codegen import listing, lower
from metalloid._backends.cpu.shapes import Shape

from .differential import fenced
from .lowering import code_of, lowered
from .processors import ARM64, AVX2, AVX512, SSE

WIDTH, HEIGHT = 100, 40
SOURCE = """#include <metal_stdlib>
using namespace metal;
#define THREAD uint i [[thread_position_in_grid]]
#define MAP(name) kernel void name(device float* to, const device float* from, constant uint& n, THREAD)
#define STENCIL(name) kernel void name(device float* to, const device float* from, \\
                                       uint2 p [[thread_position_in_grid]], uint2 size [[threads_per_grid]])
constant auto relaxed = memory_order_relaxed;

MAP(halve) { float x = from[i]; uint steps = 0; for (; x > 1; x /= 2) steps++; to[i] = steps; }
MAP(exchange) { to[i] = from[2 * (i & ~(n - 1)) + (i & (n - 1))]; }
MAP(look_up) { to[i] = from[uint(to[i])]; }
MAP(row_sums) { float sum = 0; for (uint k = 0; k < n; k++) sum += from[i * n + k]; to[i] = sum; }
MAP(column_sums) { float sum = 0; for (uint k = 0; k < n; k++) sum += from[k * n + i]; to[i] = sum; }
MAP(blur) {
    float taps[5], sum = 0;
    for (int k = 0; k < 5; k++) taps[k] = from[i + k];
    for (int y = 0; y < 9; y++)
        for (int x = 0; x < 9; x++) sum += sqrt(from[i + 9 * y + x]) * taps[(x + y) % 5] / (sum + 1);
    to[i] = sum;
}
MAP(across_lanes) { to[i] = simd_sum(from[i]) + simd_shuffle_xor(from[i], 3) + simd_prefix_inclusive_sum(from[i]); }
MAP(locked) {
    while (atomic_exchange_explicit((device atomic_uint*)to, 1, memory_order_acquire)) {}
    to[1] += from[i];
    atomic_store_explicit((device atomic_uint*)to, 0, memory_order_release);
}
MAP(tangled) {
    float x = from[i];
    if (x > 50) goto middle;
    while (x < n) { x += from[0] + 1; middle: x = 2 * x; to[i] += 1; }
}
MAP(roomy) { float kept[20000]; kept[i % n] = from[i]; to[i] = kept[i % (n + 1)]; }
MAP(two_barriers) {
    if (i % 2) { to[i] = 1; threadgroup_barrier(mem_flags::mem_device); to[i + 64] = to[i ^ 1]; }
    else { to[i] = from[i]; threadgroup_barrier(mem_flags::mem_threadgroup); to[i + 64] += to[i ^ 1]; }
}
MAP(early_return) {
    threadgroup float tile[64];
    if (i >= n) { tile[63 - i] = 0; return; }
    tile[63 - i] = from[i] + 1;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    to[i] = tile[i];
}
typedef float Quad __attribute__((ext_vector_type(4)));
MAP(clangs_vectors) { ((device Quad*)to)[i] = ((const device Quad*)from)[i].wzyx; }

STENCIL(guarded) {
    const uint i = p.y * size.x + p.x;
    to[i] = (p.x > 0 ? from[i - 1] : 0) - (p.x + 2 < size.x ? from[i + 2] : 0);
}
STENCIL(clamped) {
    const uint row = p.y * size.x;
    to[row + p.x] = from[row + max(int(p.x) - 1, 0)] - from[row + min(p.x + 2, size.x - 1)];
}
STENCIL(periodic) {
    const uint row = p.y * size.x;
    to[row + p.x] = from[row + (p.x + size.x - 1) % size.x] - from[row + (p.x + 2) % size.x];
}
STENCIL(planes) {
    const uint cells = size.x * size.y, i = p.y * size.x + p.x;
    for (uint k = 0; k < 3; k++) to[k * cells + i] = from[k * cells + i] + k;
}
#define CENTRES(kind) \
    kernel void kind##_centres(device float* to, texture2d<float> from, uint2 p [[thread_position_in_grid]]) { \
        const float2 size(from.get_width(), from.get_height()); \
        to[p.y * from.get_width() + p.x] = from.sample(sampler(filter::kind), (float2(p) + 0.5f) / size).r; \
    }
CENTRES(linear)
CENTRES(nearest)

kernel void nearest(device float* to, texture2d<float> from, const device float2* places, THREAD) {
    to[i] = from.sample(sampler(filter::nearest, address::clamp_to_edge), places[i]).r;
}

struct Body { packed_float3 place; float mass; packed_float2 drift; };
kernel void move(device Body* bodies, THREAD) {
    const Body body = bodies[i];
    bodies[i].place = body.place + float3(body.drift, 0) * body.mass;
}
kernel void convert(device int* wide, device uchar* narrow, const device float* from, THREAD) {
    wide[i] = from[i], narrow[i] = from[i];
}
kernel void count(device atomic_uint* bins, device atomic_float* weights, const device uint* keys, THREAD) {
    atomic_fetch_add_explicit(bins + keys[i], 1, relaxed);
    atomic_fetch_add_explicit(weights + keys[i], 0.5f, relaxed);
}
kernel void drain(device uint* to, device atomic_uint* bins, THREAD) {
    to[i] = atomic_load_explicit(bins + i, relaxed);
    atomic_store_explicit(bins + i, 0, relaxed);
}
"""
VALUES = np.random.default_rng(0).integers(0, 100, WIDTH * HEIGHT).astype(np.float32)
FIELD = VALUES.reshape(HEIGHT, WIDTH)
EVERY_PROCESSOR = pytest.mark.parametrize("processor", [AVX512, AVX2, SSE, ARM64], ids=lambda each: each.cpu)


@pytest.fixture(scope="module")
def lib(cpu):
    return cpu.compile(SOURCE)


def mapped(cpu, kernel, n, *, threads=61, to=None, values=VALUES):
    to = cpu.array(np.zeros(4 * threads, np.float32) if to is None else to)
    kernel(to, values, n, threads=threads)
    return to.numpy()


@EVERY_PROCESSOR
def test_a_thread_with_a_divergent_loop_is_vectorised(cpu, lib, processor):
    build = lowered(lib.halve, processor)
    assert (build.why_scalar, build.lanes) == ("", 16 if processor == AVX512 else 8)
    assert f"fmul <{build.lanes} x float>" in code_of(build)
    assert_array_equal(mapped(cpu, lib.halve, 0)[:61], np.ceil(np.log2(np.maximum(VALUES[:61], 1))))


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("locked", "a loop that may wait for another thread"),
        ("tangled", "a jump into the middle of a loop"),
        ("roomy", "large local arrays"),
        ("two_barriers", "a barrier that the threads of a SIMD group may reach apart"),
        ("clangs_vectors", "a value of type <4 x float>"),
        ("row_sums", "mostly gathers and scatters"),
        ("column_sums", ""),
        ("early_return", ""),
    ],
)
def test_why_a_kernel_stays_scalar(lib, name, reason):
    build = lowered(lib[name])
    assert (build.why_scalar, build.lanes == 1) == (reason, bool(reason))


def test_a_narrow_grid_stays_scalar(lib):
    assert lowered(lib.halve, shape=Shape(is_narrow=True)).why_scalar == "too few threads side by side"


def test_what_stays_scalar_is_right(cpu, lib):
    assert mapped(cpu, lib.locked, 0)[1] == VALUES[:61].sum()
    assert_array_equal(mapped(cpu, lib.row_sums, WIDTH, threads=HEIGHT)[:HEIGHT], FIELD.sum(1))
    assert_array_equal(mapped(cpu, lib.clangs_vectors, 0), VALUES[:244].reshape(-1, 4)[:, ::-1].ravel())
    exchanged = mapped(cpu, lib.two_barriers, 0, threads=64)[64:128]
    assert_array_equal(exchanged, np.where(np.arange(64) % 2, VALUES[np.arange(64) ^ 1], 1))


def test_only_a_processor_without_gathers_keeps_a_bare_look_up_scalar(lib):
    assert [lowered(lib.look_up, each).lanes for each in (AVX512, AVX2, ARM64)] == [16, 8, 1]


def inner_classes(built):
    """For each processor, the code of the class that most of a row's vectors are in."""
    for processor in (AVX512, AVX2, ARM64):
        functions = lower(*built[-1], processor).module.functions
        in_loops = re.findall(r"call void @(class\.\d+)\(.*\n.* = add nuw", str(functions["__mt_vectors"]))
        assert len(in_loops) == 1
        yield str(functions[in_loops[0]])


STENCILS = {"guarded": "constant", "clamped": "edge", "periodic": "wrap"}
SLOW = re.compile(r"masked\.|[us](div|rem) <|load float, .*align")


@pytest.mark.parametrize("name", STENCILS)
def test_away_from_the_edges_a_stencil_has_plain_loads(cpu, lib, built, name):
    to = fenced(cpu, np.zeros_like(VALUES), at_end=True)
    with cpu.record() as graph:
        lib[name](to, fenced(cpu, VALUES, at_end=name != "guarded"), threads=(WIDTH, HEIGHT))
    graph.run()
    padded = np.pad(FIELD, ((0, 0), (1, 2)), STENCILS[name])
    assert_array_equal(to.numpy(), (padded[:, :WIDTH] - padded[:, 3:]).ravel())
    for code in inner_classes(built):
        assert len(re.findall(r"load <\d+ x float>", code)) >= 2
        assert not SLOW.search(code)
    assert SLOW.search(code_of(lowered(lib[name])))


def test_planes_of_one_array_have_plain_loads(cpu, lib, built):
    to, planes = cpu.zeros((3, HEIGHT, WIDTH)), np.stack([FIELD, 2 * FIELD, 3 * FIELD])
    with cpu.record() as graph:
        lib.planes(to, cpu.array(planes), threads=(WIDTH, HEIGHT))
    graph.run()
    assert_array_equal(to.numpy(), planes + np.arange(3)[:, None, None])
    for code in inner_classes(built):
        assert not SLOW.search(code)


@pytest.mark.parametrize("kind", ["linear", "nearest"])
def test_sampling_at_the_centres_of_texels_has_plain_loads(cpu, lib, built, kind):
    to, field = cpu.zeros((32, 64)), FIELD[:32, :64]
    with cpu.record() as graph:
        lib[f"{kind}_centres"](to, cpu.texture(field), threads=(64, 32))
    graph.run()
    assert_array_equal(to.numpy(), field)
    for code in inner_classes(built):
        assert not SLOW.search(code)


def test_the_nearest_texel_within_the_edges_takes_no_rounding(cpu, lib):
    to, field = cpu.zeros(200), FIELD[:32, :64]
    places = np.random.default_rng(1).uniform(-0.5, 1.5, (200, 2)).astype(np.float32)
    places[:2] = [[np.inf, -np.inf], [-1e30, 1e30]]
    lib.nearest(to, cpu.texture(field), cpu.array(places), threads=200)
    x, y = np.clip(np.floor(places * [64, 32]), 0, [63, 31]).astype(int).T
    assert_array_equal(to.numpy(), field[y, x])
    assert not re.search(r"llvm\.(floor|fpto.i\.sat)", code_of(lowered(lib.nearest)))


def test_the_members_of_structs_share_their_loads(cpu, lib):
    start = VALUES[: 6 * 61].reshape(61, 6)
    bodies = fenced(cpu, start.ravel(), at_end=True)
    lib.move(bodies, threads=61)
    expected = start.copy()
    expected[:, :2] += start[:, 4:] * start[:, 3:4]
    assert_array_equal(bodies.numpy(), expected.ravel())
    code = code_of(lowered(lib.move))
    assert code.count("@llvm.masked.load.") == 6  # 16 bodies of 6 words
    assert not re.search("gather|scatter", code)


@pytest.mark.parametrize("run", [1, 4, 8, 16, 64])
def test_a_gather_whose_indices_turn_out_to_lie_close(cpu, lib, run):
    i = np.arange(200)
    places = i // run * 2 * run + i % run
    values = fenced(cpu, VALUES[: places.max() + 1], at_end=True)
    assert_array_equal(mapped(cpu, lib.exchange, run, threads=200, values=values)[:200], VALUES[places])


def test_a_gather_is_versioned(lib):
    code = code_of(lowered(lib.exchange))
    assert all(way in code for way in ("masked.load.v16f32", "vpermi2var", "masked.gather.v16f32"))
    assert re.search(r"vperm[it]2(d|ps)", listing(lib.exchange._entry, processor=AVX512))
    code = code_of(lowered(lib.exchange, AVX2))
    assert "masked.load.v8f32" in code and "vpermi2var" not in code


@EVERY_PROCESSOR
def test_simd_group_functions_are_vector_instructions(cpu, lib, processor):
    build = lowered(lib.across_lanes, processor)
    assert (build.lanes, build.operations) == (32, [])
    assert "fadd <16 x float>" in code_of(build)
    assert "call void @__mt_settle" not in code_of(build)
    groups = VALUES[:64].reshape(2, 32)
    expected = groups.sum(1, keepdims=True) + groups[:, np.arange(32) ^ 3] + groups.cumsum(1)
    assert_array_equal(mapped(cpu, lib.across_lanes, 0, threads=64)[:64], expected.ravel())


def test_short_loops_are_unrolled_and_their_arrays_go(cpu, lib):
    entry = lib.blur._entry
    assert code_of(lowered(lib.blur)).count("@llvm.sqrt.v16f32(") == 81
    assert (
        code_of(lower(entry, usual_variant(entry), AVX512, is_hurried=True)).count("@llvm.sqrt.v16f32(") < 81
    )
    expected = np.zeros(61)
    for y, x in np.ndindex(9, 9):
        expected += np.sqrt(VALUES[9 * y + x :][:61]) * VALUES[(x + y) % 5 :][:61] / (expected + 1)
    assert_allclose(mapped(cpu, lib.blur, 0)[:61], expected, rtol=1e-4)


def test_conversions_saturate_in_vectors(cpu, lib):
    values = np.float32(
        [np.nan, np.inf, -np.inf, 2**31, -(2**31), 2**31 - 128, -3e9, 255.9, 256, -0.9, -1, 7.5] * 3
    )
    wide, narrow = cpu.zeros(36, np.int32), cpu.zeros(36, np.uint8)
    lib.convert(wide, narrow, values, threads=36)
    whole = np.trunc(np.nan_to_num(values.astype(float)))
    assert_array_equal(wide.numpy(), np.clip(whole, -(2**31), 2**31 - 1))
    assert_array_equal(narrow.numpy(), np.clip(whole, 0, 255))
    assembly = listing(lib.convert._entry, processor=AVX512)
    assert "vcvttps2dq" in assembly and "vcvttss2si" not in assembly


def test_private_adds_are_queued_and_not_atomic(cpu, lib, built):
    keys = np.random.default_rng(0).integers(0, 50, 20_003, np.uint32)
    bins, weights, on_device = cpu.zeros(50, np.uint32), cpu.zeros(50), cpu.array(keys)
    with cpu.record() as graph:
        lib.count(bins, weights, on_device, threads=len(keys))
    graph.run(repeat=2)
    assert_array_equal(bins.numpy(), 2 * np.bincount(keys))
    assert_array_equal(weights.numpy(), np.bincount(keys))
    code = code_of(lower(*built[-1], AVX512))
    assert {*re.findall(r"call void @__mt_queue_adds\(ptr %threadgroup, i32 (\d)", code)} == {"0", "1"}
    assert "singlethread" not in code
    assert "__mt_queue_adds(" not in code_of(lowered(lib.count))


def test_relaxed_atomics_on_a_threads_own_element_are_vector_accesses(cpu, lib):
    to, bins = cpu.zeros(61, np.uint32), cpu.array(np.arange(64, dtype=np.uint32))
    lib.drain(to, bins, threads=61)
    assert (to.numpy().tolist(), bins.numpy().tolist()) == ([*range(61)], [0] * 61 + [61, 62, 63])
    build = lowered(lib.drain)
    assert build.lanes == 16 and " atomic " not in code_of(build)
