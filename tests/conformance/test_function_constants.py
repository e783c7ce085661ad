"""Function constants, given to a library or to one kernel."""

import numpy as np
import pytest

import metalloid as mt
from metalloid._msl.toolchain import clang

SOURCE = """
#include <metal_stdlib>
using namespace metal;

enum { First = 10 };
constant short steps [[function_constant(0)]];
constant float3 weights [[function_constant(First + 1)]];
constant half offset [[function_constant(2)]];
constant bool biased [[function_constant(3)]];
constant uint slot [[function_constant(4)]];

constant bool has_offset = is_function_constant_defined(offset);
constant bool plain = !biased;
constexpr constant int twice = 2 * steps;
constant float table[2] = {weights.z, twice + 0.5f};

float weighted(float x) { return dot(weights, float3(x, 1, 0)); }

kernel void apply(device float* out, uint i [[thread_position_in_grid]]) {
    float x = i;
    for (short step = 0; step < steps; step++) x = weighted(x);
    out[i] = x + table[i % 2];
    if (has_offset) out[i] += offset;
}

kernel void gated(device int* out [[buffer(0)]],
                  const device int* bias [[buffer(1), function_constant(biased)]],
                  constant int& scale [[buffer(1)]] [[function_constant(plain)]],
                  uint i [[thread_position_in_grid]]) {
    out[i] = biased ? i + bias[i] : i * scale;
}

[[max_total_threads_per_threadgroup(16 * slot)]]
kernel void placed(device uint* out [[buffer(slot + 1)]], texture2d<uint> image [[function_constant(has_offset)]]) {
    *out = metal::is_function_constant_defined(offset) ? image.get_width() : slot;
}
kernel void independent(device int* out) { *out = 7; }
"""


@pytest.fixture(scope="module")
def lib(dev):
    return dev.compile(SOURCE)


def applied(dev, kernel):
    out = dev.zeros(8, np.float32)
    kernel(out, threads=8)
    return out.numpy()


def expected(steps, weights, offset=0):
    x = np.arange(8.0)
    for _ in range(steps):
        x = weights[0] * x + weights[1]
    return x + [weights[2], 2 * steps + 0.5] * 4 + offset


def test_a_library_takes_constants_by_name_and_by_index(dev):
    lib = dev.compile(SOURCE, constants={"steps": 3, 11: (2, 1, 5)})
    np.testing.assert_array_equal(applied(dev, lib.apply), expected(3, (2, 1, 5)))
    changed = lib.apply.specialize(steps=1, offset=0.25)
    np.testing.assert_array_equal(applied(dev, changed), expected(1, (2, 1, 5), 0.25))
    np.testing.assert_array_equal(applied(dev, lib.apply), expected(3, (2, 1, 5)))


def test_an_index_reaches_every_file(dev, tmp_path):
    files = {
        "main.metal": "constant int n [[function_constant(0)]]; int f();"
        "kernel void k(device int* a) { *a = f() + n; }",
        "other.metal": "constant int m [[function_constant(0)]]; int f() { return 10 * m; }",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    out = dev.zeros(1, np.int32)
    dev.load(*(tmp_path / name for name in files), constants={0: 2}).k(out, threads=1)
    assert out.numpy()[0] == 22


def test_recorded_specialisations_keep_their_own_values(dev, lib):
    first, second = dev.zeros(8, np.float32), dev.zeros(8, np.float32)
    with dev.record() as graph:
        lib.apply.specialize(steps=1, weights=(2, 1, 5))(first, threads=8)
        lib.apply.specialize(steps=3, weights=(2, 1, 5))(second, threads=8)
    graph.run()
    np.testing.assert_array_equal(first.numpy(), expected(1, (2, 1, 5)))
    np.testing.assert_array_equal(second.numpy(), expected(3, (2, 1, 5)))


def test_specialising_does_not_parse_again(lib, monkeypatch):
    kernel = lib.apply
    monkeypatch.delattr(clang, "run")
    assert kernel.specialize(steps=77).name == "apply"
    assert kernel.specialize(steps=77) is kernel.specialize(steps=np.int8(77))


def test_constants_decide_which_parameters_there_are(dev, lib):
    with_bias, with_scale = lib.gated.specialize(biased=True), lib.gated.specialize(biased=False)
    assert [each.name for each in with_bias.parameters] == ["out", "bias"]
    assert [each.name for each in with_scale.parameters] == ["out", "scale"]
    out = dev.zeros(4, np.int32)
    with_bias(out, dev.array([5, 6, 7, 8], np.int32), threads=4)
    assert out.numpy().tolist() == [5, 7, 9, 11]
    with_scale(out, 3, threads=4)
    assert out.numpy().tolist() == [0, 3, 6, 9]
    placed = lib.placed.specialize(slot=6)
    assert [each.index for each in placed.parameters] == [7]
    assert placed.max_group_size == 96


def test_only_the_constants_that_a_kernel_reads_are_needed(dev, lib):
    out = dev.zeros(1, np.int32)
    lib.independent(out, threads=1)
    assert out.numpy()[0] == 7
    with pytest.raises(
        mt.CompileError, match=r"<source>:7: .*'apply' needs .*'weights' \(float3\)"
    ) as caught:
        applied(dev, lib.apply.specialize(steps=2))
    assert "specialize(weights=...)" in str(caught.value)
    with pytest.raises(mt.CompileError, match=r"specialize\(biased=\.\.\.\)"):
        lib.gated(out, 3, threads=1)


@pytest.mark.parametrize(
    ("constants", "message"),
    [
        ({"step": 1}, r"no function constant 'step'\. .*'steps'"),
        ({9: 1}, r"no function constant 9\..*'weights' \(11\)"),
        ({"steps": 40_000}, r"'steps' .*40000.* declares it 'short'"),
        ({"steps": 1.5}, r"'steps' .* declares it 'short'"),
        ({"weights": (1, 2)}, r"'weights' .* declares it 'float3'"),
        ({"steps": mt.Variable(1)}, "fixed when the kernel is built"),
        ({"steps": 1, 0: 2}, "by its name and by its index"),
        ([1], "Pass a dict"),
    ],
)
def test_bad_constants_are_refused(dev, constants, message):
    with pytest.raises(mt.ArgumentError, match=message):
        dev.compile(SOURCE, constants=constants)
