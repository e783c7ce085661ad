import re

import pytest

SOURCE = """\
#include <metal_stdlib>
#include "particle.h"
using namespace metal;
float twice(float x);

kernel void reverse(device Particle* particles [[buffer(3)]], uint i [[thread_position_in_threadgroup]]) {
    threadgroup float masses[WIDTH];
    masses[i] = particles[i].mass;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    particles[i].mass = twice(masses[WIDTH - 1 - i]);
}
"""
OTHER = """\
float twice(float x) { return 2 * x; }
kernel void clear(device int* out) { out[0] = 0; }
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "include").mkdir()
    (folder / "include/particle.h").write_text(
        "struct Particle { float mass; float3 position; bool alive; };"
    )
    (folder / "main.metal").write_text(SOURCE)
    (folder / "other.metal").write_text(OTHER)
    return folder / "main.metal", folder / "other.metal", "-I", folder / "include", "-DWIDTH=64"


def test_kernels_arguments_and_layouts(command, dev, project):
    result = command("inspect", *project, "--device", dev.name)
    assert result.status == 0, result.err
    lines = [" ".join(line.split()) for line in result.out.splitlines()]
    assert f"kernel reverse ({project[0]}:6)" in lines
    assert f"kernel clear ({project[1]}:2)" in lines
    assert "[[buffer(3)]] device Particle* particles" in lines
    assert "[[thread_position_in_threadgroup]] uint" in lines
    assert "threadgroup memory: 256 bytes declared" in lines
    assert f"on {dev.name}: max group size 1024" in result.out
    layout = lines[lines.index("struct Particle (48 bytes, aligned to 16)") + 2 :]
    assert layout == [
        "0 4 float mass",
        "4 12 (padding)",
        "16 16 float3 position",
        "32 1 bool alive",
        "33 15 (padding)",
    ]


def test_vertex_and_fragment_functions(command, tmp_path):
    passes = tmp_path / "passes.metal"
    passes.write_text("""using namespace metal;
        struct Corner { float4 position [[position]]; float2 uv; };
        vertex Corner corner(constant Corner* all [[buffer(2)]], uint id [[vertex_id]]) { return all[id]; }
        fragment half4 copy(Corner in [[stage_in]], texture2d<half> source) { return source.read(uint2(in.uv)); }
        fragment half4 blend(half4 under [[color(0)]]) { return under; }
    """)
    result = command("inspect", passes)
    assert result.status == 0, result.err
    lines = [" ".join(line.split()) for line in result.out.splitlines()]
    assert lines[lines.index(f"vertex corner ({passes}:3)") + 1 :][:4] == [
        "[[buffer(2)]] constant Corner* all",
        "[[vertex_id]]",
        "returns float4 position",
        "returns float2 uv",
    ]
    assert lines[lines.index(f"fragment copy ({passes}:4)") + 1 :][:4] == [
        "[[texture(0)]] texture2d<half> source",
        "[[stage_in]] float4 position",
        "[[stage_in]] float2 uv",
        "returns half4",
    ]
    assert "blending" in lines[lines.index(f"fragment blend ({passes}:5)") + 1]


def test_one_kernel(command, project):
    result = command("inspect", *project, "--kernel", "clear")
    assert "kernel clear" in result.out
    assert "kernel reverse" not in result.out


def test_an_unknown_kernel_lists_the_others(command, project):
    result = command("inspect", *project, "--kernel", "absent")
    assert result.status == 1
    for name in ("absent", "reverse", "clear"):
        assert name in result.err


@pytest.mark.parametrize(("form", "mark"), [("ir", "define "), ("ptx", ".entry"), ("asm", ".globl")])
def test_emit(command, project, form, mark):
    result = command("inspect", *project, "--kernel", "reverse", "--emit", form)
    assert result.status == 0, result.err
    assert mark in result.out


def test_a_compile_error_shows_the_line(command, tmp_path):
    broken = tmp_path / "broken.metal"
    broken.write_text("\nkernel void k(device int* out) { out[0] = undeclared; }\n")
    result = command("inspect", broken)
    assert (result.status, result.out) == (1, "")
    assert "broken.metal:2" in result.err


def test_function_constants(command, tmp_path):
    path = tmp_path / "gated.metal"
    path.write_text("""constant bool on [[function_constant(0)]];
        kernel void gated(device int* extra [[function_constant(on)]]) {}
        kernel void plain() {}""")
    unset = command("inspect", path)
    assert unset.status == 1
    assert "needs the function constant 'on'" in unset.out
    assert "kernel plain" in unset.out
    assert "extra" in command("inspect", path, "--constant", "on=true").out
    assert command("inspect", path, "--constant", "on").status == 2


COSTLY = """\
#include <metal_stdlib>
#include <metalloid/random.h>
#include "gamma.h"
kernel void shade(const device float* in, device float* out, uint i [[thread_position_in_grid]]) {
    float x = in[i];
    // no code
    x += metalloid::uniform(1, i);
    out[i] = encoded(x);
}
"""


@pytest.mark.parametrize(("form", "instruction"), [("asm", r"\t[a-z]"), ("ptx", r"\t[@a-z].*;$")])
def test_instructions_are_counted_at_the_line_that_calls_the_library(command, tmp_path, form, instruction):
    (tmp_path / "gamma.h").write_text("float encoded(float x) {\n\treturn metal::pow(x, 2.2f);\n}\n")
    (tmp_path / "shade.metal").write_text(COSTLY)
    result = command("inspect", tmp_path / "shade.metal", "--lines", "--emit", form)
    heading, *rows = result.out.splitlines()
    counts = {row[15:].strip(): int(row[:7].strip() or 0) for row in rows if "count" not in row[:7]}
    assert result.status == 0 and "gamma.h" in result.out and "random.h" not in result.out
    assert counts["// no code"] == 0 and 0 < counts["float x = in[i];"] < 10
    assert counts["x += metalloid::uniform(1, i);"] > 40  # ten rounds, of two products and two xors
    assert counts["return metal::pow(x, 2.2f);"] > 30
    assert f"shade: {sum(counts.values()):,} instructions" in heading
    listing = command("inspect", tmp_path / "shade.metal", "--emit", form).out
    emitted = len(re.findall(f"(?m)^{instruction}", listing))
    assert sum(counts.values()) == pytest.approx(emitted, rel=0.03)


def test_ir_has_no_count_of_instructions(command, tmp_path):
    (tmp_path / "other.metal").write_text(OTHER)
    assert "--emit ptx or asm" in command("inspect", tmp_path / "other.metal", "--lines", "--emit", "ir").err
    assert "out[0] = 0;" in command("inspect", tmp_path / "other.metal", "--lines", "--device", "check").out
