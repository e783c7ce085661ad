"""What gives the expected result here and need not on a GPU, and grids and sums that cover less than was meant."""

import numpy as np
import pytest

import metalloid as mt
from metalloid._backends.check import memory

SOURCE = """
kernel void sum(const device float* x, device float* out, uint i GRID, uint local LOCAL, uint g GROUP) {
    float s = simd_sum(x[i]);  // sum
    if (local == 0) out[g] = s;
}
kernel void chain(device atomic_uint* done, uint g GROUP) {
    while (g && !atomic_load_explicit(done + g - 1, RELAXED)) {}  // wait
    atomic_store_explicit(done + g, 1, RELAXED);  // done
}
kernel void turn(const device float2* in, device float2* out, uint i GRID) {
    out[i].x = -in[i].y;  // first
    out[i].y = in[i].x;  // second
}
kernel void turn_at_once(const device float2* in, device float2* out, uint i GRID) {
    out[i] = float2(-in[i].y, in[i].x);
    out[i] *= 2;
}
kernel void both(device float* a, device float* b, uint i GRID) { a[i] = 1, b[i] = 2; }
kernel void fill(device float* out, constant uint& width, uint2 p GRID) {
    if (p.x < width) out[p.y * width + p.x] = 1;  // fill
}
kernel void edge(device float* out, constant uint& width, uint y GRID) { out[y * width] = 1; }
kernel void rows(const device float* in, device float* out, constant uint& width, uint2 g GROUP, uint2 local LOCAL) {
    float s = 0;
    for (uint x = local.x; x < width; x += 256) s += in[(g.x + g.y) * width + x];
    if (local.x == 0) out[g.x + g.y] = s;
}
kernel void layers(texture2d_array<float> in, texture2d_array<float, access::write> out,
                   constant uint2& by, uint3 p GRID) {
    float4 c = in.read(p.xy, p.z + by.x);  // read
    c += in.sample(sampler(), float2(0), by.y);  // sample
    out.write(c, p.xy, p.z);
}
kernel void row_layers(texture1d_array<float> in, device float* out, constant uint2& layer, uint i GRID) {
    out[i] = in.read(i, layer.x).x + in.sample(sampler(), 0.5f, layer.y).x;  // row
}
kernel void matrix(device float* out, constant uint& barrier, uint local LOCAL) {
    threadgroup float tile[64];
    for (uint k = local; k < 64; k += 32 + 32 * (barrier == 3)) tile[k] = k;
    if (barrier == 1) simdgroup_barrier(mem_flags::mem_threadgroup);
    simdgroup_float8x8 m;
    simdgroup_load(m, tile);  // load
    if (local < 32) simdgroup_store(m, out);
}
"""


def test_a_sum_over_a_simd_group_taken_for_the_groups(lib, check):
    x = check.dev.array(np.ones(512, np.float32))
    lib.sum(x, check.dev.zeros(16), groups=16, group_size=32)
    check.silent()
    lib.sum(x, check.dev.zeros(2), groups=2, group_size=256)
    finding = check.found("partial-reduction", "simd_sum", "256 threads", "7 of its 8", at="sum")
    assert (finding.severity, finding.count) == ("warning", 2)


def test_a_wait_for_an_earlier_group(lib, check):
    lib.chain(check.dev.zeros(4, np.uint32), groups=4, group_size=1)
    writer = f"which group 0 writes at <source>:{check.line('done')}"
    finding = check.found(
        "forward-progress", "of group 1 waits in a loop for element 0 of 'done'", writer, at="wait"
    )
    assert finding.severity == "warning"


def test_one_array_passed_twice(lib, check):
    a, b = check.dev.array(np.ones((8, 2), np.float32)), check.dev.zeros((8, 2))
    lib.turn(a, b, threads=8)
    lib.turn(a[:4], a[4:], threads=4)
    lib.turn_at_once(a, a, threads=8)
    check.silent()
    lib.turn(a, a, threads=8)
    writes = f"writes element 0 of 'out' at <source>:{check.line('first')}, and then reads"
    finding = check.found("aliased-arguments", "'out' and 'in' are the same memory", writes, at="second")
    assert (finding.severity, finding.count) == ("warning", 8)
    flat = check.dev.zeros(9)
    lib.both(flat[1:], flat[1:], threads=8)
    check.found("aliased-arguments", "and then writes")


def test_a_grid_narrower_than_its_group(lib, check):
    def zeros(*shape):
        return check.dev.zeros(shape)

    lib.fill(zeros(64, 24), 24, threads=(24, 64), group_size=(256, 1))
    lib.edge(zeros(200, 200), 200, threads=200, group_size=256)
    lib.rows(zeros(24, 1000), zeros(24), 1000, groups=24, group_size=256)
    lib.rows(zeros(1, 100), zeros(1), 100, threads=100, group_size=256)
    lib.rows(
        zeros(1024), zeros(1024), 4, threads=4, group_size=256
    )  # a sum's last level, in its scratch arrays
    check.silent()
    lib.fill(zeros(64, 6000), 6000, threads=(24, 64), group_size=(256, 1))
    check.found("partial-coverage", "narrower than its group of (256, 1)", "pass groups=(24, 64)", at="fill")
    lib.rows(zeros(24, 1000), zeros(24), 1000, threads=24, group_size=256)
    check.found("partial-coverage", "writes only 1 of the 24 elements of 'out'", "pass groups=24")
    lib.rows(zeros(24, 100), zeros(24), 100, threads=(1, 24), group_size=(256, 1))
    check.found("partial-coverage", "reads only 24 of the 2,400 elements of 'in'", "pass groups=(1, 24)")


def test_a_layer_past_the_end(lib, check):
    source, target = (
        check.dev.texture(shape=(3, 5, 6), format="r32float", kind="2d_array") for _ in range(2)
    )
    lib.layers(source, target, (0, 2), groups=(1, 1, 2), group_size=(8, 8, 2))
    check.silent()
    lib.layers(source, target, (1, 2), threads=(6, 5, 3))
    finding = check.found("out-of-bounds", "reads layer 3 of 'in', which has only 3 layers", at="read")
    assert (finding.severity, finding.count) == ("warning", 30)
    lib.layers(source, target, (0, 3), threads=(6, 5, 3))
    check.found("out-of-bounds", "samples layer 3", at="sample")
    lib.layers(source, target, (0, 0), threads=(6, 5, 4))
    assert sorted(finding.message.split()[4] for finding in check.dev.findings) == ["reads", "writes"]


def test_a_layer_past_the_end_of_an_array_of_rows(lib, check):
    rows, out = check.dev.texture(shape=(3, 6), format="r32float", kind="1d_array"), check.dev.zeros(8)
    lib.row_layers(rows, out, (2, 2), threads=8)
    check.silent()
    for layers, verb in ((3, 0), "reads"), ((0, 3), "samples"):
        lib.row_layers(rows, out, layers, threads=8)
        check.found("out-of-bounds", f"{verb} layer 3 of 'in', which has only 3 layers", at="row")


def test_loading_a_matrix_is_no_barrier(lib, check):
    out = check.dev.zeros(64)
    lib.matrix(out, 1, threads=32)
    check.silent()
    np.testing.assert_array_equal(out.numpy(), np.arange(64))
    for barrier, threads in ((0, 32), (3, 64)):
        lib.matrix(out, barrier, threads=threads)
        finding = check.found(
            "race", "Put threadgroup_barrier(mem_flags::mem_threadgroup) between", at="load"
        )
        assert "simdgroup_barrier" not in finding.message


def test_running_out_of_memory_names_the_checker_and_its_need(lib, check, monkeypatch):
    a, b = check.dev.zeros(2**24), check.dev.zeros(2**24)
    zeros = np.zeros
    monkeypatch.setattr(check.dev._backend._runner, "_stamps", memory.Scratchpad())
    monkeypatch.setattr(np, "zeros", lambda size, *rest: zeros(size << 30 * (size > 2**28), *rest))
    with pytest.raises(mt.DeviceError, match=r"(?s)the checker is out of memory.*6 times.*smaller problem"):
        lib.both(a, b, threads=4)
    lib.both(a[:4], b[:4], threads=4)
    check.silent()
