"""What is worked out once for a row of vectors, or is carried from one vector to the next."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from metalloid._backends.cpu.codegen import listing, lower

from .differential import fenced
from .graphs import recorded
from .lowering import code_of
from .processors import AVX512

SOURCE = """#include <metal_stdlib>
using namespace metal;
#define THREAD uint i [[thread_position_in_grid]]
struct Medium { float loss, step; };

kernel void damp(device float* u, constant Medium& medium, THREAD) {
    if (u[i] > 0) u[i] = sqrt(u[i]) * (medium.loss / medium.step);
}
kernel void seldom(device float* u, const device float* table, THREAD) {
    if (u[i] > 0) u[i] = sqrt(u[i]) * table[100];
}
kernel void unsized(device float* u, constant float (&by)[], THREAD) { u[i] = by[1]; }
kernel void scale(device float* u, const device float* by, THREAD) {
    if (i == 0) u[0] = 3;
    else u[i] *= by[0];
}
kernel void cast_away(device float* u, const device float* by, const device float* again, THREAD) {
    const float before = again[0];
    ((device float*)by)[uint(u[i])] = 5;
    u[i] = before + 10 * again[0];
}
kernel void within(device uint* out, const device uint2& span, THREAD) {
    if (i - span.x < span.y) out[i] = out[out[i]] + 1;
}
kernel void resample(device float* to, const device float* from, constant float2& line,
                     uint2 p [[thread_position_in_grid]]) {
    if (p.x % 50 < 40) to[p.y * 200 + p.x] = from[p.y * 400 + uint(p.x * line.x + line.y)];
}
"""
COUNT = 1000


@pytest.fixture
def lib(cpu, request):
    """Of its own, so that each test sees its programs built."""
    return cpu.compile(f"{SOURCE}constant int {request.node.originalname} = 0;")


def loop_of(assembly, instruction):
    """The lines of the shortest loop that has the instruction."""
    lines = assembly.splitlines()
    labels = {line.split(":")[0]: number for number, line in enumerate(lines) if line.startswith(".LBB")}
    jumps = ((number, re.search(r"\bj\w+\s+(\.LBB\w+)", line)) for number, line in enumerate(lines))
    loops = ("\n".join(lines[labels[jump[1]] : number]) for number, jump in jumps if jump)
    return min((each for each in loops if instruction in each), key=len)


def test_arithmetic_on_a_constant_struct_leaves_the_loop(cpu, lib, built):
    u, medium = cpu.array(np.full(1024, 16, np.float32)), cpu.array(np.float32([3, 2]))
    graph = recorded(cpu, lib.damp, u, medium.view(lib.dtype("Medium")), threads=1024)
    graph.run()
    assert_array_equal(u.numpy(), 6)
    medium.write(np.float32([1, 2]))
    graph.run()
    assert_allclose(u.numpy(), np.sqrt(6) / 2, rtol=1e-6)
    assembly = listing(*built[-1], AVX512)
    assert "vdivss" in assembly
    assert "vdivss" not in loop_of(assembly, "vsqrtps")


def test_a_load_through_a_pointer_stays_under_its_branch(cpu, lib):
    u = cpu.zeros(COUNT)
    recorded(cpu, lib.seldom, u, fenced(cpu, np.float32([1]), at_end=True), threads=COUNT).run()
    assert not u.numpy().any()


def test_a_reference_to_an_array_of_no_stated_length(cpu, lib):
    u = cpu.zeros(COUNT)
    recorded(cpu, lib.unsized, u, cpu.array(np.float32([1, 2])), threads=COUNT).run()
    assert_array_equal(u.numpy(), 2)


def test_nothing_is_promised_of_an_array_that_is_also_written(cpu, lib, built):
    u = cpu.zeros(COUNT)
    recorded(cpu, lib.scale, u, cpu.zeros(1), threads=COUNT).run()
    assert "!invariant.load" in code_of(lower(*built[-1], AVX512))
    recorded(cpu, lib.scale, u, u, threads=COUNT).run()
    assert "!invariant.load" not in code_of(lower(*built[-1], AVX512))


def test_nothing_is_promised_once_const_is_cast_away(cpu, lib, built):
    u, by = cpu.zeros(16), cpu.array(np.float32([2]))
    recorded(cpu, lib.cast_away, u, by, by, threads=16).run()
    assert "!invariant.load" not in code_of(lower(*built[-1], AVX512))


def test_a_guard_on_consecutive_numbers_is_a_scalar_branch(cpu, lib, built):
    out, span = cpu.zeros(COUNT + 1, np.uint32), cpu.zeros(2, np.uint32)
    graph, i = recorded(cpu, lib.within, out, span, threads=COUNT), np.arange(COUNT, dtype=np.uint32)
    edges = [0, 1, 15, 16, 17, 500, 999, 1000, 2**31, 2**32 - 17, 2**32 - 16, 2**32 - 15, 2**32 - 1]
    for first, count in ((first, count) for first in edges for count in edges):
        out.write(np.uint32([COUNT] * COUNT + [0]))
        span.write(np.uint32([first, count]))
        graph.run()
        assert_array_equal(out.numpy()[:COUNT], np.where(i - np.uint32(first) < count, 1, COUNT))
    whole_vectors = str(lower(*built[-1], AVX512).module.functions["class.0"])
    assert re.search(r"(%\S+) = icmp ult i64 .*\n(.*\n)*? *br i1 \1,", whole_vectors)


def test_a_load_at_a_rounded_index_guesses_it(cpu, lib, built):
    field, x = np.random.default_rng(0).random((30, 400), np.float32), np.arange(200)
    to, source = cpu.zeros((30, 200)), fenced(cpu, field.ravel(), at_end=True)
    for slope, start in [(1, 0), (1, 200.5), (1.03125, 3), (0.96875, 0), (2, 1), (-1, 399), (0, 7)]:
        recorded(cpu, lib.resample, to, source, (slope, start), threads=(200, 30)).run()
        assert_array_equal(to.numpy(), field[:, (x * slope + start).astype(int)] * (x % 50 < 40))
    assert re.search(r"getelementptr i8, ptr %guesses", code_of(lower(*built[-1], AVX512)))
