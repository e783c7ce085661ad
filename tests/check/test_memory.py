"""out-of-bounds, misaligned and uninitialized."""

import numpy as np
import pytest

import metalloid as mt

SOURCE = """
kernel void shift(const device float* in, device float* out, constant int& by, uint i GRID) {
    float x = in[int(i) + by];  // shift
    out[i] = x;  // store
}
kernel void image(device float* out, constant uint2& size, constant bool& guard, uint2 p GRID) {
    if (guard && any(p >= size)) return;
    out[p.y * size.x + p.x] = 1;
}
constant float weights[4] = {1, 2, 3, 4};
kernel void tables(device float* out, constant uint4& at, constant float4& given, threadgroup float* scratch) {
    threadgroup float tile[4], beside[4];
    float own[4];
    for (int i = 0; i < 4; i++) tile[i] = beside[i] = own[i] = scratch[i] = i;
    out[0] = weights[at.x];  // constant
    out[1] = tile[at.y] + beside[at.y % 4];  // threadgroup
    own[at.z] = 9;  // local
    out[2] = own[0] + scratch[at.w];  // scratch
    out[3] = given[uint(out[3])];  // value
}
kernel void fixed_index(device float* out) {
    float own[4] = {1, 2, 3, 4};
    int k = 4;
    own[k] = 5;  // fixed local
    out[0] = own[0] + weights[4];
}
kernel void either(device float* a, device float* b, constant uint& at, uint i GRID) {
    device float* p = i ? b : a;
    for (uint k = 0; k < at; k++) p++;
    *p = 1;
}
struct Span { thread float* data[2]; };
kernel void wild(device float* out, constant ulong& address, constant uint& which) {
    float first[2] = {1, 2}, second[2] = {3, 4};
    Span span = {{first, second}};
    out[0] = span.data[which % 2][which / 2];
    if (address) *(device float*)(address - 1) = *(device float*)(address + 3);
}
kernel void huge(device float* out, constant uint& at) {
    float big[1 << 24];
    big[at] = 3;
    out[0] = big[at];
}
kernel void overlay(const device float* in, device float* out, constant uint& stride, uint i GRID) {
    out[i] = length(*(const device float3*)(in + stride * i));  // overlay
}
kernel void packed(const device float* in, device float* out, uint i GRID) {
    out[i] = length(float3(*(const device packed_float3*)(in + 3 * i)));
}
kernel void half_tile(device float* out, constant uint& written, uint i LOCAL) {
    threadgroup float tile[8];
    if (i < written) tile[i] = 1;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    out[i] = tile[7 - i];  // tile
}
struct Body { float3 place; uchar kind; float mass; };
kernel void make(device Body* bodies, device float4* rows, uint i GRID) {
    bodies[i].place = float3(i), bodies[i].kind = 1, bodies[i].mass = 2;
    rows[i].x = i;
}
kernel void use(const device Body* bodies, device Body* copies, const device float4* rows, device float* out,
                constant bool& all, uint i GRID) {
    Body body = bodies[i];
    body.mass *= 2;
    copies[i] = body;
    float4 row = rows[i] * 2;
    out[i] = row.x;
    if (all) out[i] += rows[i].w;  // w
}
kernel void count(device atomic_uint* total) { atomic_fetch_add_explicit(total, 1, RELAXED); }
kernel void paint(texture2d<float, access::read> in, texture2d<float, access::write> out, uint2 p GRID) {
    out.write(in.read(p + 2), p);
}
struct Record { float samples[4]; uint low : 4, high : 28; };
kernel void member(device Record* record, constant uint& at) {
    record->low = 1, record->high = 2;
    record->samples[at] = 0;  // member
}
kernel void triples(device float* data, uint i GRID) { ((device float3*)data)[i] += 1; }
struct IndirectResource { device float* data; uint at; };
kernel void indirect(constant IndirectResource& held) { held.data[held.at] = 1; }
struct Filter { uint taps; float weights[4]; };
kernel void parts(device float* out, constant Filter& filter, constant uint2& at) {
    float4 lanes = out[0];
    out[0] = lanes[at.x];
    out[0] += filter.weights[at.y];
}
struct Pair { device float *first, *second; };
kernel void stored(constant Pair& pair, constant int2& at) {
    device float* pointers[2] = {pair.first, pair.second - 1};
    pointers[at.x][at.y] = 1;
}
"""


def test_an_overrun_names_the_argument_element_and_thread(lib, check):
    data, out = check.dev.array(np.arange(100, dtype=np.float32)), check.dev.zeros(100)
    lib.shift(data, out, 0, threads=100)
    check.silent()
    for _ in range(3):
        lib.shift(data, out, 2, threads=100)
    finding = check.found("out-of-bounds", "Thread 98 reads element 100 of 'in'", "only 100", at="shift")
    assert (finding.severity, finding.kernel, finding.file, finding.count) == (
        "error",
        "shift",
        "<source>",
        6,
    )
    assert "rounded" not in finding.message
    assert "float x = in[int(i) + by];" in str(finding)
    assert out.numpy().tolist() == [*range(2, 100), 0, 0]
    lib.shift(data, out, -1, threads=100)
    check.found("out-of-bounds", "element -1 of 'in'", "below 0")


def test_bounds_are_those_of_the_view_even_inside_another_argument(lib, check):
    whole = check.dev.array(np.arange(16, dtype=np.float32))
    lib.shift(whole[8:], whole[:4], 0, threads=6)
    check.found("out-of-bounds", "Thread 4 writes element 4 of 'out'", at="store")
    assert whole.numpy().tolist() == [8, 9, 10, 11, *range(4, 16)]
    lib.either(whole[:8], whole[8:12], 3, threads=2)
    check.silent()
    lib.either(whole[:8], whole[8:], 0, threads=2)
    lib.either(whole[:4], whole[4:], 5, threads=2)
    check.found("out-of-bounds", "element 5 of 'a'")


def test_says_when_the_grid_was_rounded_up_or_swapped(lib, check):
    dev = check.dev
    lib.shift(dev.zeros(1024), dev.zeros(1000), 0, groups=4, group_size=256)
    assert check.found("out-of-bounds", "rounded up", "Thread 1000").count == 24
    lib.shift(dev.zeros(1024), dev.zeros(1024), 1, groups=4, group_size=256)
    assert "rounded" not in check.found("out-of-bounds").message
    tall = dev.zeros((20, 50))
    lib.image(tall, (50, 20), True, groups=(4, 2), group_size=(16, 16))
    check.silent()
    lib.image(tall, (50, 20), False, threads=(20, 50))
    check.found("out-of-bounds", "swapped", "threads=(50, 20)")
    lib.image(tall, (50, 20), False, groups=(2, 4), group_size=(16, 16))
    check.found("out-of-bounds", "swapped")
    lib.image(tall, (50, 20), False, groups=(4, 2), group_size=(16, 16))
    assert "swapped" not in check.found("out-of-bounds", "rounded up").message


@pytest.mark.parametrize(
    ("at", "name", "mark"),
    [
        ((4, 0, 0, 0), "weights", "constant"),
        ((0, 4, 0, 0), "tile", "threadgroup"),
        ((0, 0, 4, 0), "own", "local"),
        ((0, 0, 0, 4), "scratch", "scratch"),
    ],
)
def test_arrays_of_every_address_space(lib, check, at, name, mark):
    out = check.dev.zeros(4)
    lib.tables(out, (3, 3, 3, 3), (7, 7, 7, 7), 4, threads=1)
    check.silent()
    assert out.numpy().tolist() == [4, 6, 3, 7]
    lib.tables(check.dev.zeros(4), at, (7, 7, 7, 7), 4, threads=1)
    check.found("out-of-bounds", f"element 4 of '{name}'", "only 4 elements", at=mark)


def test_an_array_in_a_struct_has_bounds_and_bit_fields_need_no_earlier_value(lib, check):
    lib.member(check.dev.empty(1, lib.dtype("Record")), 3, threads=1)
    check.silent()
    for at in (4, 5):
        lib.member(check.dev.empty(1, lib.dtype("Record")), at, threads=1)
        check.found("out-of-bounds", at="member")


def test_the_initialiser_of_an_array_in_a_struct_gets_no_bounds_check(check, tmp_path, monkeypatch):
    monkeypatch.setenv("METALLOID_DUMP_IR", str(tmp_path))
    out = check.dev.zeros(1, np.int32)
    check.dev.compile("""
    struct Sparse { int count; int items[16]; };
    kernel void sparse(device int* out, constant int& at) {
        Sparse sparse = {1, {0, 7, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 5}};
        out[0] = sparse.items[at];
    }""").sparse(out, 15, threads=1)
    check.silent()
    assert out.numpy()[0] == 5
    (marked,) = tmp_path.glob("sparse.check.1/*-preserve_mistakes.ll")
    assert marked.read_text().count("call void @__mt_check_member(") == 1


def test_an_index_past_a_single_struct_or_vector_is_not_blamed_on_the_argument(lib, check):
    out, filter_ = check.dev.zeros(1), {"taps": 4, "weights": [1, 2, 3, 4]}
    lib.parts(out, filter_, (3, 3), threads=1)
    check.silent()
    lib.parts(out, filter_, (3, 4), threads=1)
    check.found("out-of-bounds", "element 4 of an array in 'filter'", "only 4 elements")
    lib.parts(out, filter_, (4, 3), threads=1)
    check.found("out-of-bounds", "byte 16 of a local variable")


def test_says_when_rows_of_three_are_taken_for_float3(lib, check):
    lib.triples(check.dev.zeros((100, 3)), threads=100)
    check.found("out-of-bounds", "packed_float3")


def test_a_single_value_is_no_array(lib, check):
    lib.tables(check.dev.array([0.0, 0, 0, 4]), (0, 0, 0, 0), (7, 7, 7, 7), 4, threads=1)
    check.found("out-of-bounds", "'given' was given a single value", at="value")


def test_overruns_that_an_optimiser_would_delete(lib, check):
    lib.fixed_index(check.dev.zeros(1), threads=1)
    assert [finding.line - check.line("fixed local") for finding in check.dev.findings] == [0, 1]


def test_wild_pointers_are_harmless(lib, check):
    out = check.dev.zeros(1)
    lib.wild(out, 0, 3, threads=1)
    check.silent()
    assert out.numpy()[0] == 4
    lib.wild(out, 0, 5, threads=1)
    check.found("out-of-bounds", "element 2 of 'second'")
    lib.wild(out, 1, 0, threads=1)
    check.found("out-of-bounds", "null pointer")
    lib.wild(out, 2**63 + 1, 0, threads=1)
    check.found("out-of-bounds", "address 0x8000000000000004")


def test_huge_locals_do_not_overflow_the_stack(lib, check):
    out = check.dev.zeros(1)
    lib.huge(out, 2**24 - 1, threads=1)
    check.silent()
    assert out.numpy()[0] == 3


def test_textures_have_no_bounds_but_argument_buffers_do(lib, check):
    dev = check.dev
    lib.paint(
        dev.texture(np.ones((8, 8), np.float32)), dev.texture(np.ones((8, 8), np.float32)), threads=(10, 10)
    )
    lib.indirect({"data": dev.zeros(4), "at": 3}, threads=1)
    check.silent()
    lib.indirect({"data": dev.zeros(4), "at": 4}, threads=1)
    check.found("out-of-bounds", "element 4 of 'held.data'")


def test_a_stored_pointer_may_not_reach_into_another_argument(lib, check):
    whole = check.dev.zeros(8)
    apart, nested = {"first": whole[:4], "second": whole[4:]}, {"first": whole, "second": whole[:2]}
    lib.stored(apart, (1, 2), threads=1)
    lib.stored(nested, (0, 7), threads=1)
    check.silent()
    lib.stored(apart, (0, 4), threads=1)
    check.found("out-of-bounds", "element 4 of 'pair.first'")
    assert whole.numpy().tolist() == [0, 0, 0, 0, 0, 1, 0, 1]


def test_an_exact_count_of_threads_is_not_blamed_on_groups(lib, check):
    for threads in (11, 1024):
        lib.shift(check.dev.zeros(1024), check.dev.zeros(threads - 1), 0, threads=threads)
        assert "groups" not in check.found("out-of-bounds", "make it smaller").message


def test_float3_over_packed_floats(lib, check):
    data, out = check.dev.array(np.ones(32, np.float32)), check.dev.zeros(8)
    lib.overlay(data, out, 4, threads=8)
    lib.packed(data, out, threads=8)
    check.silent()
    lib.overlay(data, out, 3, threads=8)
    check.found("misaligned", "Thread 1", "element 3 of 'in'", "16 bytes", "packed_float3", at="overlay")


def test_initialisation_follows_writes_fills_copies_and_views(lib, check):
    dev = check.dev
    data, copy, out = dev.empty(16), dev.zeros(16), dev.empty(16)
    data[:4].write(np.ones(4))
    data[4:8].view(np.uint8).fill(1)
    lib.shift(dev.zeros(4), data[8:12], 0, threads=4)
    copy.copy_from(data)
    lib.shift(copy, out, 0, threads=12)
    check.silent()
    lib.shift(copy, out, 0, threads=16)
    assert (
        check.found("uninitialized", "Thread 12 reads element 12 of 'in'", "dev.zeros", at="shift").count == 4
    )
    with dev.record() as graph:
        copy[12:].copy_from(data[:4])
        lib.shift(copy, out, 0, threads=16)
    graph.run()
    check.silent()
    lib.count(dev.empty(1, np.uint32), threads=8)
    check.found("uninitialized", "atomically updates element 0 of 'total'")


def test_unwritten_threadgroup_memory(lib, check):
    lib.half_tile(check.dev.zeros(8), 8, groups=1, group_size=8)
    check.silent()
    lib.half_tile(check.dev.zeros(8), 6, groups=1, group_size=8)
    check.found("uninitialized", "Thread 0 reads element 7 of 'tile'", at="tile")


def test_padding_and_unused_components_may_stay_unwritten(lib, check):
    dev = check.dev
    bodies, copies, rows = dev.empty(4, lib.dtype("Body")), dev.empty(4, lib.dtype("Body")), dev.empty((4, 4))
    lib.make(bodies, rows, threads=4)
    lib.use(bodies, copies, rows, dev.empty(4), False, threads=4)
    check.silent()
    lib.use(bodies, copies, rows, dev.empty(4), True, threads=4)
    check.found("uninitialized", "'rows'", at="w")
    lib.use(dev.empty(4, lib.dtype("Body")), copies, rows, dev.empty(4), False, threads=4)
    check.found("uninitialized", "'bodies'")


def test_only_the_checker_has_findings():
    assert not hasattr(mt.device("cpu"), "findings")
    with pytest.raises(AttributeError, match=r"mt.device\('check'\)"):
        mt.device("cpu").timeout = 1
