"""What a draw does not support is refused by name, and a refused draw changes nothing."""

import numpy as np
import pytest

import metalloid as mt

SOURCE = """#include <metal_stdlib>
using namespace metal;
struct Corner { float4 position [[position]]; float2 uv; float tone [[user(tone)]]; };
vertex Corner corner(uint id [[vertex_id]]) { return {float4(id == 1 ? 3 : -1, id == 2 ? 3 : -1, 0, 1)}; }
fragment float4 tint(texture2d<float, access::read> source, constant float& gain) {
    return gain * source.read(uint2(0));
}
kernel void idle() {}

struct Described { float4 position [[attribute(0)]]; };
vertex float4 described(Described in [[stage_in]]) { return in.position; }
vertex float3 short_position() { return 0; }
struct Clipped { float4 position [[position]]; float distance [[clip_distance]]; };
vertex Clipped clipped() { return {}; }
struct Layered { float4 position [[position]]; uint layer [[render_target_array_index]]; };
vertex Layered layered() { return {}; }
struct Turned { float4 position [[position]]; float2x2 turn; };
vertex Turned turned() { return {}; }

fragment float4 blends(float4 under [[color(0)]]) { return under; }
struct Deep { float4 colour [[color(0)]]; float depth [[depth(any)]]; };
fragment Deep deep() { return {}; }
struct Two { float4 first [[color(0)]]; float4 second [[color(1)]]; };
fragment Two two() { return {}; }
fragment float4 samples(uint number [[sample_id]]) { return number; }
fragment float4 points(float2 place [[point_coord]]) { return place.x; }
fragment float4 threads(uint i [[thread_position_in_grid]]) { return i; }
fragment float4 shares(threadgroup float* tile) { return *tile; }
fragment void silent() {}
fragment float3 opaque() { return 1; }
fragment uint4 integers() { return 1; }
fragment float4 loses(device float* out) { discard_fragment(); return *out = 1; }
struct Renamed { float2 st; };
fragment float4 renamed(Renamed in [[stage_in]]) { return in.st.x; }
struct Retyped { half2 uv; };
fragment float4 retyped(Retyped in [[stage_in]]) { return in.uv.x; }
struct Relabelled { float tone [[user(shade)]]; };
fragment float4 relabelled(Relabelled in [[stage_in]]) { return in.tone; }
struct IndirectResource { texture2d<float> source; };
fragment float4 holds(constant IndirectResource& held) { return held.source.read(uint2(0)); }
"""
PIXELS = np.full((2, 3, 4), 9, np.uint8)


@pytest.fixture(scope="module")
def lib(cpu):
    return cpu.compile(SOURCE)


@pytest.fixture
def target(cpu):
    return cpu.texture(PIXELS)


@pytest.fixture
def refusal(cpu, lib, target):
    """The message with which a good draw is refused after some changes."""

    def message(error, **changes):
        good = {"vertex": lib.corner, "fragment": lib.tint, "target": target, "vertices": 3}
        with pytest.raises(error) as caught:
            cpu.draw(**good | {"fragment_args": [cpu.texture(PIXELS), 2.0]} | changes)
        np.testing.assert_array_equal(target.numpy(), PIXELS)
        return str(caught.value)

    return message


def test_the_good_draw_is_good(cpu, lib, target):
    cpu.draw(lib.corner, lib.tint, target=target, vertices=3, fragment_args=[cpu.texture(PIXELS), 2.0])
    np.testing.assert_array_equal(target.numpy(), 2 * PIXELS)


def test_a_function_describes_itself(lib):
    assert (lib.tint.name, lib.tint.stage, lib.corner.stage) == ("tint", "fragment", "vertex")
    assert [(each.name, each.kind) for each in lib.tint.parameters] == [
        ("source", "texture"),
        ("gain", "buffer"),
    ]
    with pytest.raises(mt.ArgumentError, match=r"fragment function(.|\n)*dev\.draw"):
        lib.tint(threads=4)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"blend": True}, "blending"),
        ({"depth_target": None}, "depth buffers"),
        ({"sample_count": 4}, "multisampling"),
        ({"indices": [0, 1, 2]}, "indexed meshes"),
        ({"instances": 2}, "instancing"),
        ({"vertex_descriptor": {}}, "vertex descriptors"),
        ({"fragment_arg": []}, "Did you mean 'fragment_args'?"),
        ({"vertices": 3000}, "meshes are not supported"),
        ({"vertices": 4}, "triangle_strip"),
        ({"vertices": 2, "primitive": "triangle_strip"}, "unfinished"),
        ({"vertices": -3}, "Pass their number"),
        ({"vertices": np.zeros((3, 4))}, "[[vertex_id]]"),
        ({"primitive": "line"}, "primitive='line' is not supported"),
        ({"vertex": "corner"}, "lib.name"),
        ({"target": PIXELS}, "dev.texture()"),
        ({"fragment_args": 2.0}, "even if there is only one"),
        ({"fragment_args": {"gain": 2.0}}, "'source' is missing"),
        ({"fragment_args": [PIXELS, 2.0]}, "<source>:5 declares it"),
        ({"vertex_args": [1]}, "corner(): 1 argument given, but it takes 0"),
    ],
)
def test_options(refusal, changes, words):
    assert words in refusal(mt.ArgumentError, **changes)


def test_functions_in_the_wrong_place(refusal, lib):
    assert "fragment function 'tint' is given as the vertex" in refusal(mt.ArgumentError, vertex=lib.tint)
    assert "kernel 'idle' is given as the fragment" in refusal(mt.ArgumentError, fragment=lib.idle)


def test_targets(refusal, cpu, lib, target):
    volume = cpu.texture(shape=(2, 2, 2), format="r8unorm", kind="3d")
    assert "a 3d texture" in refusal(mt.ArgumentError, target=volume)
    assert "several colour targets" in refusal(mt.ArgumentError, target=[target, target])
    assert "at least 4 components" in refusal(mt.ArgumentError, fragment=lib.opaque, fragment_args=[])
    assert "needs float or half" in refusal(mt.ArgumentError, fragment=lib.integers, fragment_args=[])
    assert "also given to 'tint' as 'source'" in refusal(mt.ArgumentError, fragment_args=[target, 2.0])
    assert "as 'held'" in refusal(mt.ArgumentError, fragment=lib.holds, fragment_args=[{"source": target}])


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("described", "vertex descriptors"),
        ("short_position", "gives no position"),
        ("clipped", "clipping planes"),
        ("layered", "layered targets"),
        ("turned", "cannot pass between stages"),
        ("blends", "blending"),
        ("deep", "depth buffers"),
        ("two", "several colour targets"),
        ("samples", "multisampling"),
        ("points", "does not support points"),
        ("threads", "[[thread_position_in_grid]]"),
        ("shares", "[[threadgroup]]"),
        ("silent", "returns no colour"),
        ("loses", "discard_fragment and may write to 'out'"),
        ("renamed", "returns nothing of that name"),
        ("retyped", "returns a 'float2'"),
        ("relabelled", "nothing of that [[user(...)]]"),
    ],
)
def test_functions(refusal, lib, name, words):
    message = refusal(mt.CompileError, **{lib[name].stage: lib[name]})
    line = SOURCE.count("\n", 0, SOURCE.index(f" {name}(")) + 1
    assert message.startswith(f"<source>:{line}: error:")
    assert words in message
