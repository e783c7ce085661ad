"""Textures and samplers in kernels."""

import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from texture_reference import decoded, encoded, fetched, parts, random_texels, sampled

import metalloid as mt

pytestmark = pytest.mark.slow_when_simulated

SOURCE = """#include <metal_stdlib>
using namespace metal;
#define AT(type) type at [[thread_position_in_grid]]

#define CONVERT(T) \\
kernel void convert_##T(texture2d<T, access::read> source, texture2d<T, access::write> target, \\
                        device T##4* seen, const device T##4* given, AT(uint2)) { \\
    uint i = at.y * source.get_width() + at.x; \\
    seen[i] = source.read(at); \\
    target.write(given[i], at); \\
}
CONVERT(float) CONVERT(uint) CONVERT(int) CONVERT(half) CONVERT(short)

half4 fetch(texture2d<half, access::read> image, ushort2 at) { return image.read(at); }
kernel void shift(texture2d<half, access::read> source [[texture(3)]], texture2d<half, access::write> target,
                  constant int2& by, AT(ushort2)) {
    target.write(fetch(source, ushort2(int2(at) + by)), at);
}

kernel void accumulate(texture2d<float, access::read_write> sum, texture2d<float> frame, AT(uint2)) {
    sum.write(sum.read(at) + frame.read(at), at);
    sum.fence();
    sum.write(sum.read(at) + 1, at);
}

kernel void kinds(texture1d<float> row, texture3d<float> volume, texture2d_array<float> layers,
                  texture1d<float, access::write> new_row, texture3d<float, access::write> new_volume,
                  texture2d_array<float, access::write> new_layers, device uint* sizes, AT(uint3)) {
    new_volume.write(layers.read(at.xy, at.z) + row.read(at.x), at);
    new_layers.write(2 * volume.read(at), at.xy, at.z);
    if (at.y + at.z > 0) return;
    new_row.write(-row.read(at.x), at.x);
    uint all[] = {row.get_width(), volume.get_width(), volume.get_height(), volume.get_depth(),
                  layers.get_width(), layers.get_height(), layers.get_array_size(), layers.get_num_mip_levels()};
    if (at.x < 8) sizes[at.x] = all[at.x];
}

struct Strips { texture1d_array<float> rows; texture_buffer<uint> bytes; };

kernel void strips(texture1d_array<float> rows, texture1d_array<float, access::write> new_rows, constant Strips& held,
                   device float* samples, AT(uint2)) {
    new_rows.write(rows.read(at.x, at.y + 1) + held.bytes.read(at.x).x + rows.get_array_size(), at.x, at.y);
    constexpr sampler between(filter::linear);
    float u = (at.x + 1.0f) / rows.get_width();
    samples[at.y * rows.get_width() + at.x] = held.rows.sample(between, u, at.y + 1).x;
}

kernel void long_row(texture_buffer<uint> bytes, texture_buffer<uint, access::read_write> sums, AT(uint)) {
    sums.write(sums.read(at) + bytes.read(at + 1) + bytes.get_width() % 8, at);
}

kernel void look(texture2d<float> image, sampler how, const device float2* uv, device float4* out, AT(uint)) {
    out[at] = image.sample(how, uv[at]);
}

constexpr sampler tiled(address::repeat, filter::linear);
kernel void in_source(texture2d<float> image, const device float2* uv, device float4* out, AT(uint)) {
    constexpr sampler plain, in_pixels(filter::linear, address::clamp_to_zero, coord::pixel);
    constexpr sampler mixed(t_address::mirrored_repeat, min_filter::linear, s_address::repeat, mip_filter::none);
    out += 7 * at;
    out[0] = image.sample(plain, uv[at]);
    out[1] = image.sample(tiled, uv[at]);
    out[2] = image.sample(in_pixels, uv[at] * float2(image.get_width(), image.get_height()));
    out[3] = image.sample(mixed, uv[at], level(0));
    out[4] = image.sample(tiled, uv[at], int2(2, -1));
    out[5] = image.gather(plain, uv[at]);
    out[6] = image.gather(tiled, uv[at], int2(1, 0), component::z);
}

kernel void look_deep(texture1d<float> row, texture3d<float> volume, texture2d_array<float> layers,
                      const device packed_float3* uvw, device float4* out, AT(uint)) {
    float3 p = uvw[at];
    out[3 * at] = row.sample(tiled, p.x);
    out[3 * at + 1] = volume.sample(tiled, p);
    out[3 * at + 2] = layers.sample(tiled, p.xy, at % 4);
}

kernel void pick(array<texture2d<float>, 3> images, array<sampler, 2> hows, texture2d<float> last,
                 device float4* out, AT(uint)) {
    out[at] = images[at % 3].sample(hows[at / 3], float2(1.25f, 0.25f)) + last.read(uint2(0));
}

kernel void sky(texturecube<float> cube, device float4* out) { *out = cube.sample(tiled, float3(1)); }
"""
# Apple's GPUs blend with weights of about 8 bits.
FILTERING = 1 / 128


@pytest.fixture(scope="module")
def lib(dev):
    return dev.compile(SOURCE)


@pytest.fixture
def rng():
    return np.random.default_rng(3)


def positions(rng, sizes):
    """In texels, in and around a texture, and clear of the places where rounding would pick another texel."""
    return rng.integers(-4 * np.array(sizes), 6 * np.array(sizes), (200, len(sizes))) / 2 + 0.125


@pytest.mark.parametrize(
    ("format_", "element"),
    [
        *[(name, "float") for name in ("r8unorm", "rg8snorm", "rgba8unorm", "bgra8unorm", "bgra8unorm_srgb")],
        *[(name, "float") for name in ("rg16unorm", "rgba16snorm", "r16float", "rg32float", "rgba32float")],
        *[(name, "uint") for name in ("rgba8uint", "r16uint", "rg32uint")],
        *[(name, "int") for name in ("rg8sint", "rgba32sint")],
        ("rgba16float", "half"),
        ("rgba16sint", "short"),
    ],
)
def test_formats_are_read_and_written(dev, lib, rng, format_, element):
    stored = random_texels(rng, (9, 37), format_)
    dtype = {"float": "f4", "half": "f2", "uint": "u4", "int": "i4", "short": "i2"}[element]
    if dtype[0] == "f":
        # Eighths of a step from a level are far from ties.
        steps = np.iinfo(stored.dtype).max if "norm" in format_ else 1024
        given = ((rng.integers(-1.2 * steps, 1.2 * steps, (9, 37, 4)) + 0.125) / steps).astype(dtype)
        given[0, :5] = np.array([np.nan, np.inf, -np.inf, 0, 1])[:, None]
    else:
        given = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (9, 37, 4), dtype)
        given >>= rng.integers(0, 8 * given.itemsize, given.shape, dtype)
    source, seen = dev.texture(stored, format=format_), dev.zeros(given.shape, dtype)
    target = dev.texture(shape=source.shape, format=format_)
    lib[f"convert_{element}"](source, target, seen, dev.array(given), threads=source)

    is_srgb = parts(format_)[2].endswith("srgb")
    tolerance = 1e-3 if is_srgb else 2e-7 if "norm" in format_ else 0
    assert_allclose(seen.numpy(), decoded(stored, format_), rtol=tolerance)
    assert_allclose(target.numpy().astype(float), encoded(given, format_), rtol=0, atol=int(is_srgb))
    assert_array_equal(source.numpy(), stored)


def test_access_outside_is_harmless(dev, lib, rng):
    image = random_texels(rng, (5, 7), "rgba8unorm")
    target = dev.texture(np.full((8, 11, 4), 9, np.uint8))
    lib.shift(dev.texture(image), target, (-2, -1), threads=(64, 32))
    expected = np.zeros((8, 11, 4), np.uint8)
    expected[1:6, 2:9] = image
    assert_array_equal(target.numpy(), expected)

    lib.shift(dev.texture(image[..., 0]), target, (-2, -1), threads=(64, 32))
    expected[..., 1:] = 0, 0, 255
    assert_array_equal(target.numpy(), expected)


def test_repeated_calls_follow_each_textures_format_and_size(dev, lib, rng):
    target = dev.texture(shape=(5, 7), format="rgba8unorm")
    for format_, height in [("rgba8unorm", 5), ("bgra8unorm", 5), ("rgba8unorm", 3), ("rgba8unorm", 5)]:
        for _ in range(4):
            image = random_texels(rng, (height, 7), format_)
            source = dev.texture(image, format=format_)
            lib.shift(source, target, (0, 0), threads=target)
            result = target.numpy()
            assert_array_equal(result[:height], encoded(decoded(image, format_), "rgba8unorm"))
            assert not result[height:].any()
    with pytest.raises(mt.ArgumentError, match="'target' is the same texture as 'source'"):
        lib.shift(target, target, (0, 0), threads=target)
    dropped = weakref.ref(source._image.memory)
    del source
    gc.collect()
    assert dropped() is None


def test_a_graph_mixes_sizes_and_formats(dev, lib, rng):
    images = [random_texels(rng, (height, 40), "rgba8unorm") for height in (3, 5, 5)]
    formats = "rgba8unorm", "rgba8unorm", "bgra8unorm"
    targets = [
        dev.texture(shape=image.shape, format=name) for image, name in zip(images, formats, strict=True)
    ]
    with dev.record() as graph:
        for image, target in zip(images, targets, strict=True):
            lib.shift(dev.texture(image), target, (1, 0), threads=target)
    graph.run()
    for image, target in zip(images, targets, strict=True):
        shifted = np.pad(image[:, 1:], ((0, 0), (0, 1), (0, 0)))
        assert_array_equal(target.numpy(), encoded(shifted / 255, target.format))


def test_a_graph_writes_and_accumulates(dev, lib, rng):
    first, second = rng.integers(0, 99, (2, 6, 40)).astype(np.float32)
    total, frame = (
        dev.texture(shape=(6, 40), format="r32float"),
        dev.texture(shape=(6, 40), format="r32float"),
    )
    white = dev.texture(np.full((6, 40), 255, np.uint8))
    expected = 3 * (first + second + 1 + 3)
    with dev.record() as graph:
        for data in (first, second):
            frame.write(data)
            lib.accumulate(total, frame, threads=total)
        lib.accumulate(total, white, threads=total)
        with pytest.raises(mt.ArgumentError, match="read inside a recording"):
            total.numpy()
    assert not frame.numpy().any()
    first[:] = -1
    del frame, white
    gc.collect()
    graph.run(repeat=3)
    assert_array_equal(total.numpy(), expected)


def test_rows_volumes_and_layers(dev, lib, rng):
    row, (volume, layers) = rng.random(9, np.float32), rng.random((2, 3, 5, 9), np.float32)
    inputs = dev.texture(row), dev.texture(volume, kind="3d"), dev.texture(layers[:2], kind="2d_array")
    outputs = [dev.texture(shape=each.shape, format=each.format, kind=each.kind) for each in inputs]
    sizes = dev.zeros(8, np.uint32)
    lib.kinds(*inputs, *outputs, sizes, threads=inputs[1])
    layers[2] = 0
    for output, expected in zip(outputs, (-row, layers + row, 2 * volume[:2]), strict=True):
        assert_array_equal(output.numpy(), expected)
    assert sizes.numpy().tolist() == [9, 9, 5, 3, 9, 5, 2, 1]


@pytest.mark.unchecked("reads a layer past the end on purpose")
def test_layers_of_rows(dev, lib, rng):
    rows, bytes_ = rng.integers(0, 99, (3, 8)).astype(np.float32), rng.integers(0, 99, 8, np.uint8)
    source, target = (dev.texture(each, kind="1d_array") for each in (rows, 0 * rows))
    held, samples = (
        {"rows": source, "bytes": dev.texture(bytes_, format="r8uint", kind="buffer")},
        dev.zeros((3, 8)),
    )
    lib.strips(source, target, held, samples, threads=target)
    assert_array_equal(target.numpy(), np.vstack([rows[1:], np.zeros(8)]) + bytes_ + 3)
    clamped = rows[[1, 2, 2]]  # a sample's layer is clamped, where a read's gives zero
    assert_array_equal(samples.numpy(), (clamped + clamped[:, [*range(1, 8), 7]]) / 2)


def test_a_texture_buffer_is_longer_than_any_other_row(dev, lib, rng):
    bytes_, start = rng.integers(0, 99, (2, 20_003), np.uint8)
    source, sums = (dev.texture(each, format="r8uint", kind="buffer") for each in (bytes_, 0 * start))
    with dev.record() as graph:
        sums.write(start)
        lib.long_row(source, sums, threads=sums)
    graph.run()
    assert_array_equal(sums.numpy(), start + np.append(bytes_[1:], 0) + 3)
    with pytest.raises(mt.ArgumentError, match="declare it 'texture1d'"):
        lib.long_row(dev.texture(bytes_[:9], format="r8uint"), sums, threads=1)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"filter": "linear", "address": "mirrored_repeat", "t_address": "clamp_to_edge"},
        {"address": "repeat", "s_address": "mirrored_clamp_to_edge"},
        {"mag_filter": "linear", "address": "clamp_to_border", "border_color": "opaque_black"},
        {"filter": "linear", "address": "clamp_to_zero", "coord": "pixel"},
    ],
    ids=str,
)
def test_host_samplers(dev, lib, rng, options):
    stored, pixels = random_texels(rng, (5, 7), "rgba8unorm"), positions(rng, (7, 5))
    uv = pixels if "coord" in options else pixels / (7, 5)
    out = dev.zeros((len(uv), 4))
    for _ in range(3):
        lib.look(dev.texture(stored), dev.sampler(**options), dev.array(uv, np.float32), out, threads=len(uv))
    modes = [
        options.get(axis, options.get("address", "clamp_to_edge")) for axis in ("s_address", "t_address")
    ]
    filter_ = options.get("filter", options.get("mag_filter", "nearest"))
    expected = sampled(decoded(stored, "rgba8unorm"), pixels, filter_, modes, options.get("border_color"))
    assert_allclose(out.numpy(), expected, atol=FILTERING)


def test_wild_coordinates_are_harmless(dev, lib):
    uv = np.array([(x, y) for x in (np.nan, np.inf, -np.inf, 3e38, -1e20, 1e9) for y in (x, 0.5)], np.float32)
    out = dev.zeros((len(uv), 4))
    how = dev.sampler(filter="linear", address="mirrored_repeat", t_address="clamp_to_edge")
    lib.look(dev.texture(np.full((5, 7, 4), 255, np.uint8)), how, uv, out, threads=len(uv))
    assert_allclose(out.numpy()[np.isfinite(uv).all(axis=1)], 1, rtol=1e-6)


@pytest.mark.slow
def test_samplers_in_the_source_and_gather(dev, lib, rng):
    stored, pixels = random_texels(rng, (5, 7), "rgba8unorm_srgb"), positions(rng, (7, 5))
    out = dev.zeros((len(pixels), 7, 4))
    uv = dev.array(pixels / (7, 5), np.float32)
    lib.in_source(dev.texture(stored, format="rgba8unorm_srgb"), uv, out, threads=len(pixels))
    colours, edge, repeat = decoded(stored, "rgba8unorm_srgb"), ["clamp_to_edge"] * 2, ["repeat"] * 2
    first, corners = np.floor(pixels - 0.5).astype(int), np.array([(0, 1), (1, 1), (1, 0), (0, 0)])
    expected = [
        sampled(colours, pixels, "nearest", edge),
        sampled(colours, pixels, "linear", repeat),
        sampled(colours, pixels, "linear", ["clamp_to_zero"] * 2),
        sampled(colours, pixels, "nearest", ["repeat", "mirrored_repeat"]),
        sampled(colours, pixels + np.array([2, -1]), "linear", repeat),
        np.stack([fetched(colours, first + corner, edge)[:, 0] for corner in corners], 1),
        np.stack([fetched(colours, first + corner + (1, 0), repeat)[:, 2] for corner in corners], 1),
    ]
    assert_allclose(out.numpy(), np.stack(expected, 1), atol=FILTERING)


def test_rows_volumes_and_layers_are_sampled(dev, lib, rng):
    volume, pixels = rng.random((3, 5, 7, 4)).astype(np.float16), positions(rng, (7, 5, 3))
    textures = [
        dev.texture(volume[0, 0], kind="1d"),
        *(dev.texture(volume, kind=k) for k in ("3d", "2d_array")),
    ]
    out = dev.zeros((len(pixels), 3, 4))
    lib.look_deep(*textures, dev.array(pixels / (7, 5, 3), np.float32), out, threads=len(pixels))
    colours, index = volume.astype(float), np.arange(len(pixels))
    layers = np.stack([sampled(layer, pixels[:, :2], "linear", ["repeat"] * 2) for layer in colours])
    expected = [
        sampled(colours[0, 0], pixels[:, :1], "linear", ["repeat"]),
        sampled(colours, pixels, "linear", ["repeat"] * 3),
        layers[np.minimum(index % 4, 2), index],
    ]
    assert_allclose(out.numpy(), np.stack(expected, 1), atol=FILTERING)


def test_arrays_of_textures_and_samplers(dev, lib, rng):
    stored = {name: random_texels(rng, (2, 2), name) for name in ("bgra8unorm", "r32float", "rg16float")}
    images = [dev.texture(texels, format=name) for name, texels in stored.items()]
    out = dev.zeros((6, 4))
    lib.pick(images, (dev.sampler(), dev.sampler(address="repeat")), images[1], out, threads=6)
    colours = [decoded(texels, name) for name, texels in stored.items()]
    expected = [image[0, x] + colours[1][0, 0] for x in (1, 0) for image in colours]
    assert_allclose(out.numpy(), expected, atol=1e-6)


def test_parameters_have_kinds_and_indices(lib):
    assert [
        (each.kind, each.index, each.type) for each in (*lib.pick.parameters, *lib.shift.parameters[:2])
    ] == [
        ("texture", 0, "array<texture2d<float>, 3>"),
        ("sampler", 0, "array<sampler, 2>"),
        ("texture", 3, "texture2d<float>"),
        ("buffer", 0, "device float4*"),
        ("texture", 3, "texture2d<half, access::read>"),
        ("texture", 0, "texture2d<half, access::write>"),
    ]


def test_only_the_kernel_that_takes_a_cube_is_refused(lib):
    with pytest.raises(mt.CompileError, match=r"cube.*not supported"):
        lib["sky"]
