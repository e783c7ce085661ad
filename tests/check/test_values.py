"""non-finite, integer-overflow, and uninitialized for local variables: the wording, and the forms that need a host."""

import numpy as np

SOURCE = """
kernel void softmax(const device float* scores, device float* out, uint i GRID) {
    float s = scores[i];
    float e = exp(s - simd_max(s));  // difference
    out[i] = e / simd_sum(e);  // stored
}
kernel void narrow(device half* out, uint i GRID) {
    out[i] = half(70000.f);  // literal
}
kernel void shade(texture2d<float> in, texture2d<float, access::write> out, uint2 p GRID) {
    float4 c = in.read(p);
    out.write(float4(c.r / c.a, sqrt(c.g), 0, 1), p);  // shade
}
kernel void wide(const device float* in, device float* out, constant uint2& row_and_pitch) {
    uint start = row_and_pitch.x * row_and_pitch.y;  // product
    out[0] = in[start];  // indexed
}
kernel void wide_signed(const device float* in, device float* out, constant int2& row_and_pitch) {
    int start = row_and_pitch.x * row_and_pitch.y;
    out[0] = in[start + 1];
}
kernel void tiles(device float* out, constant int& n, uint tile GRID) {
    short left = short(n - tile * 16);  // left
    for (short k = 0; k < min(left, short(16)); k++) out[tile * 16 + k] = 1;  // loop
}
kernel void column(texture2d<float> in, device float* out, constant uint& x) {
    out[0] = in.read(ushort2(x, 0)).r;
}
kernel void total(const device float* x, device float* out) {
    float sum;
    for (int i = 0; i < 4; i++) sum += x[i];  // sum
    out[0] = sum;  // total
}
kernel void red(texture2d<float, access::write> out, uint2 p GRID) {
    float4 colour;
    colour.r = 1;
    out.write(colour, p);  // red
}
"""


def at(check, mark):
    return f"<source>:{check.line(mark)}"


def test_the_first_operation_that_makes_a_nan_is_blamed(lib, check):
    scores, out = np.zeros((3, 32), np.float32), check.dev.zeros(96)
    scores[0, 5:] = -np.inf
    scores[2, 3] = np.nan
    lib.softmax(check.dev.array(scores), out, threads=96)
    check.silent()
    scores[1] = -np.inf
    lib.softmax(check.dev.array(scores), out, threads=96)
    act = "Thread 32 computes -inf - -inf, which gives NaN"
    finding = check.found("non-finite", act, f"element 32 of 'out' at {at(check, 'stored')}", at="difference")
    assert (finding.severity, finding.count) == ("warning", 32)


def test_a_literal_that_overflows_half(lib, check):
    lib.narrow(check.dev.zeros(2, np.float16), threads=2)
    check.found("non-finite", "Thread 0 narrows 70000 to half, which gives inf", "65504", at="literal")


def test_only_what_a_texture_stores_counts(lib, check):
    def shade(colour, format, **grid):
        source = check.dev.texture(np.full((3, 5, 4), colour, np.float32))
        lib.shade(source, check.dev.texture(shape=(3, 5), format=format), **(grid or {"threads": (5, 3)}))

    shade((1, 1, 1, 1), "rgba8unorm", groups=(1, 1), group_size=(8, 8))  # 0 / 0 outside the image
    shade((7e4, -1, 1, 1), "r32float")
    check.silent()
    shade((1, -1, 1, 1), "rgba8unorm")
    check.found("non-finite", "computes sqrt(-1)", "texel (0, 0) of 'out'", at="shade")
    shade((7e4, 1, 1, 1), "r16float")
    check.found("non-finite", "narrows 70000 to half", at="shade")


def test_an_index_that_wraps(lib, check):
    data, out = check.dev.zeros(70_000), check.dev.zeros(1)
    lib.wide(data, out, (256, 257), threads=1)
    check.silent()
    lib.wide(data, out, (65536, 65537), threads=1)
    act = f"computes 65536 * 65537, which is {65536 * 65537} and does not fit"
    finding = check.found("integer-overflow", act, f"indexes 'in' at {at(check, 'indexed')}", at="product")
    assert finding.severity == "warning"


def test_a_signed_overflow_is_not_told_to_clamp(lib, check):
    lib.wide_signed(check.dev.zeros(8), check.dev.zeros(1), (50_000, 50_000), threads=1)
    overflow, outside = check.dev.findings
    assert (
        "50000 * 50000, which is 2500000000 and does not fit a signed integer of 32 bits" in overflow.message
    )
    assert outside.kind == "out-of-bounds" and "overflowed" in outside.message
    assert "clamp it" not in outside.message and "clamp the index" not in outside.message


def test_a_narrowed_bound_and_a_narrowed_coordinate(lib, check):
    lib.tiles(check.dev.zeros(30_005), 30_005, threads=1876)
    check.silent()
    lib.tiles(check.dev.zeros(40_005), 40_005, threads=2501)
    check.found(
        "integer-overflow", "Thread 0 narrows 40005", f"bounds the loop at {at(check, 'loop')}", at="left"
    )
    lib.column(check.dev.texture(np.ones((2, 2), np.float32)), check.dev.zeros(1), 65537, threads=1)
    check.found("integer-overflow", "narrows 65537")


def test_a_variable_without_a_value(lib, check):
    lib.total(check.dev.zeros(4), check.dev.zeros(1), threads=1)
    finding = check.found("uninitialized", "'sum'", f"element 0 of 'out' at {at(check, 'total')}", at="sum")
    assert finding.severity == "error"
    lib.red(check.dev.texture(shape=(2, 2), format="r8unorm"), threads=(2, 2))
    check.silent()
    lib.red(check.dev.texture(shape=(2, 2), format="rgba8unorm"), threads=(2, 2))
    check.found("uninitialized", "'colour'", "texel (0, 0) of 'out'", at="red")
