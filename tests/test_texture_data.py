"""What `dev.texture` and `dev.sampler` take, and what they and kernels refuse."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import metalloid as mt
from metalloid._backends import open_backend

SOURCE = """#include <metal_stdlib>
using namespace metal;
kernel void first(texture2d<float> image, device float4* out) { *out = image.read(uint2(0)); }
kernel void update(texture2d<float, access::read_write> image) {}
kernel void look(array<texture2d<uint>, 2> images, sampler how) {}
kernel void plain(const device float* data) {}
kernel void clash(array<texture2d<float>, 3> a [[texture(0)]], texture2d<float> b [[texture(2)]]) {}
kernel void beyond(sampler how [[sampler(16)]]) {}
kernel void misplaced(texture2d<float> image [[buffer(0)]]) {}
struct Shadows { depth2d<float> map; };
kernel void shadows(constant Shadows& all) {}
kernel void multisampled(texture2d_ms<float> image) {}
"""
RGBA = np.random.default_rng(1).integers(0, 256, (5, 6, 4), np.uint8)
RGB, GREY = RGBA[..., :3], RGBA[..., 0]


@pytest.fixture(scope="module")
def lib(cpu):
    return cpu.compile(SOURCE)


def first_texel(lib, texture):
    out = np.zeros(4, np.float32)
    lib.first(texture, out, threads=1)
    return out * 255


@pytest.mark.parametrize(
    ("data", "format_", "kind"),
    [
        (RGBA, "rgba8unorm", "2d"),
        (RGB, "rgba8unorm", "2d"),
        (RGBA[::-1, ::2, :2], "rg8unorm", "2d"),
        (RGBA[..., :1], "r8unorm", "2d"),
        (GREY, "r8unorm", "2d"),
        (GREY[0], "r8unorm", "1d"),
        (RGB.astype(">u2"), "rgba16unorm", "2d"),
        (np.asfortranarray(RGB, np.float32), "rgba32float", "2d"),
        (GREY.astype(np.int32), "r32sint", "2d"),
        ([[0.5, 2.0]], "r32float", "2d"),
        (Image.fromarray(RGB), "rgba8unorm", "2d"),
        (Image.fromarray(RGBA).convert("LA"), "rg8unorm", "2d"),
        (Image.fromarray(GREY.astype(np.uint16) * 257), "r16unorm", "2d"),
    ],
)
def test_data_comes_back_as_it_was_given(cpu, data, format_, kind):
    texture = cpu.texture(data)
    assert (texture.format, texture.kind, texture.shape) == (format_, kind, np.shape(data))
    assert_array_equal(texture.numpy(), np.asarray(data))
    twin = cpu.texture(shape=texture.shape, format=texture.format, kind=kind)
    assert not twin.numpy().any()
    twin.write(data)
    assert_array_equal(np.asarray(twin), np.asarray(data))


def test_missing_channels_are_filled(cpu, lib):
    red, green, blue, _ = RGBA[0, 0]
    assert_allclose(first_texel(lib, cpu.texture(RGB)), (red, green, blue, 255), rtol=1e-6)
    assert_allclose(first_texel(lib, cpu.texture(GREY)), (red, 0, 0, 255), rtol=1e-6)
    texture = cpu.texture(GREY, format="rgba8unorm")
    assert texture.numpy()[0, 0].tolist() == [red, red, red, 255]
    texture.write(RGBA[..., :2])
    assert texture.numpy()[0, 0].tolist() == [red, red, red, green]
    assert cpu.texture(shape=(2, 3), format="rg16float").shape == (2, 3, 2)


def test_pillow_images_keep_their_colours(cpu, lib):
    image = Image.fromarray(RGB)
    assert_allclose(first_texel(lib, cpu.texture(image, format="bgra8unorm"))[:3], RGB[0, 0], rtol=1e-6)
    assert_array_equal(cpu.texture(image.convert("CMYK")).numpy(), RGB)
    assert_array_equal(cpu.texture(Image.fromarray(GREY > 99)).numpy(), 255 * (GREY > 99))

    indexed = Image.fromarray(GREY % 2)
    indexed.putpalette([10, 20, 30, 40, 50, 60])
    colours = np.array([[10, 20, 30, 255], [40, 50, 60, 0]])[GREY % 2]
    assert_array_equal(cpu.texture(indexed).numpy(), colours[..., :3])
    indexed.info["transparency"] = 1
    assert_array_equal(cpu.texture(indexed).numpy(), colours)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "pass either data, or shape="),
        ({"data": RGB, "shape": (5, 6)}, "pass either data, or shape="),
        ({"data": "cat.png"}, "is a path. Open it first"),
        ({"data": GREY / 255}, 'float64, which no format holds.*format="r32float"'),
        ({"data": GREY / 255, "format": "r8unorm"}, r"np.rint\(data \* 255\).astype\(np.uint8\)"),
        ({"data": GREY, "format": "r32float"}, "Scale its white from 255 to 1"),
        ({"data": [[256]], "format": "r8uint"}, "256 is out of range"),
        ({"data": RGBA, "format": "RGBA8Unorm"}, "Did you mean 'rgba8unorm'"),
        ({"data": RGBA, "format": "rg8unorm"}, "4 channels, but 'rg8unorm' has 2"),
        ({"data": RGBA, "kind": "cube"}, "kind is 'cube'.*not supported"),
        ({"data": GREY, "kind": "3d"}, r"\(depth, height, width\)"),
        ({"shape": (8,), "kind": "buffer", "format": "rgba8unorm_srgb"}, "not supported for a 'buffer'"),
        ({"shape": (2049, 8), "kind": "1d_array"}, "layers 2049"),
        ({"shape": (3, 8, 8)}, 'kind="3d".*kind="2d_array"'),
        ({"shape": (0, 8)}, "height 0.*cannot be empty"),
        ({"shape": (1, 16385)}, "width 16385, but Metal allows 1 to 16384"),
        ({"shape": (2049, 1, 1), "kind": "3d"}, "depth 2049, but Metal allows 1 to 2048"),
    ],
)
def test_textures_that_cannot_be_made(cpu, options, message):
    with pytest.raises(mt.ArgumentError, match=f"(?s){message}"):
        cpu.texture(**options)


def test_a_refused_write_changes_nothing(cpu):
    texture = cpu.texture(GREY)
    for data, message in [(GREY.T, r"shape \(6, 5\)"), (RGB, "3 channels"), (texture, "on a device already")]:
        with pytest.raises(mt.ArgumentError, match=message):
            texture.write(data)
    assert_array_equal(texture.numpy(), GREY)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"filter": "bilinear"}, "Did you mean 'linear'"),
        ({"address": None}, "address is None"),
        ({"adress": "repeat"}, "Did you mean 'address'"),
        ({"mip_filter": "linear"}, "mipmaps and depth comparison are not supported"),
        ({"coord": "pixel", "t_address": "repeat"}, 'begin with "clamp"'),
    ],
)
def test_samplers_that_cannot_be_made(cpu, options, message):
    with pytest.raises(mt.ArgumentError, match=message):
        cpu.sampler(**options)


def test_arguments_that_do_not_fit(cpu, lib):
    integers, elsewhere = cpu.texture(RGBA, format="rgba8uint"), mt.Device(open_backend("cpu", 0))
    for kernel, arguments, message in [
        (lib.update, [RGBA], r"is a NumPy array.*dev.texture\(image\)"),
        (lib.update, [integers], "has the format 'rgba8uint'.*declare it 'texture2d<uint>'"),
        (lib.update, [cpu.texture(GREY[0])], "is a '1d' texture.*declare it 'texture1d'"),
        (lib.update, [cpu.texture(RGBA, format="bgra8unorm")], "read and write that format.*'rgba8unorm'"),
        (lib.update, [elsewhere.texture(RGBA)], "is on the device"),
        (lib.look, [[integers], cpu.sampler()], "has 1 item.*a list of 2 textures"),
        (lib.look, [[integers, cpu.texture(RGBA)], cpu.sampler()], r"'images\[1\]' has the format"),
        (lib.look, [[integers] * 2, "linear"], "Make a sampler"),
        (lib.plain, [integers], "is a texture.*'const device float\\*'"),
    ]:
        with pytest.raises(mt.ArgumentError, match=f"(?s){message}"):
            kernel(*arguments, threads=1)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        ("clash", r"both have \[\[texture\(2\)\]\]"),
        ("beyond", "sampler index 16"),
        ("misplaced", r"Use \[\[texture\(n\)\]\]"),
        ("shadows", "depth.*not supported"),
        ("multisampled", "(texture2d_ms|multisampled).*not supported"),
    ],
)
def test_parameters_that_are_refused(lib, kernel, message):
    with pytest.raises(mt.CompileError, match=message):
        lib[kernel]


def test_a_copy_of_a_texture_keeps_its_format_and_kind():
    cpu = mt.device("cpu")
    layers = np.arange(48, dtype=np.uint8).reshape(2, 2, 3, 4)
    copy = cpu.texture(cpu.texture(layers, format="bgra8unorm_srgb", kind="2d_array"))
    assert (copy.format, copy.kind) == ("bgra8unorm_srgb", "2d_array")
    np.testing.assert_array_equal(copy.numpy(), layers)
