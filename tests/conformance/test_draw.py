"""Image passes, against the rasteriser beside this file."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from rasteriser import from_pixels, paint, rasterise

import metalloid as mt

pytestmark = pytest.mark.slow_when_simulated

SOURCE = """
#include <metal_stdlib>
using namespace metal;

struct Extra { half2 shade; int3 label; };
typedef struct {
    float4 value;
    float4 clip [[position]];
    float on_screen [[user(linear)]];
    float leading;
    Extra extra;
} Corner;

vertex Corner corner(uint id [[vertex_id]], const device float4* positions, constant float4* values) {
    float4 value = values[id];
    int3 label = int3(id, -1 - int(id), 0x7fffff01 + id);
    return {value, positions[id], value.x, value.y, {half2(value.zw), label}};
}

// Another struct, with other members in another order.
struct Input {
    Extra extra;
    float renamed [[user(linear), center_no_perspective]];
    float4 place [[position]];
    float leading [[flat]];
    float4 value;
};

fragment float4 show(Input in [[stage_in]], constant uint& what, bool front [[front_facing]],
                     uint triangle [[primitive_id]]) {
    if (what == 0) return in.value;
    if (what == 1) return in.place;
    if (what == 2) return float4(in.renamed, in.leading, float2(in.extra.shade));
    return float4(float2(in.extra.label.xy), in.extra.label.z - 0x7fffff01, 2 * triangle + front);
}

struct Output { uint count [[color(0)]]; };

fragment Output tally(float4 place [[position]], device atomic_uint* hits, constant uint& width) {
    uint2 pixel = uint2(place.xy);
    return {atomic_fetch_add_explicit(&hits[pixel.y * width + pixel.x], 1, memory_order_relaxed) + 1};
}

void keep_if(bool condition) {
    if (!condition) discard_fragment();
}

fragment float4 positive(Corner in [[stage_in]]) {
    keep_if(in.value.x > 0);
    return in.value;
}

fragment float4 slopes(Corner in [[stage_in]]) {
    float2 across = dfdx(in.value.xy);
    return float4(across, dfdy(in.value.z), fwidth(in.value.w));
}

struct Screen { float4 position [[position]]; float2 uv; };

vertex Screen cover(ushort id [[vertex_id]]) {
    float2 uv = float2(id & 1, id >> 1) * 2;
    return {float4(2 * uv.x - 1, 1 - 2 * uv.y, 0, 1), uv};
}

fragment half4 copy(Screen in [[stage_in]], texture2d<half> source, sampler how) {
    return source.sample(how, in.uv);
}

fragment float4 own_pixel(float4 place [[position]], texture2d<float> source) {
    float left = source.read(uint2(int2(place.xy) - int2(1, 0))).r;
    return float4(source.read(uint2(place.xy)).r, source.read(ushort2(place.xy)).g, left, uint(place.x + 0.5f));
}

vertex float4 column(uint id [[vertex_id]], constant uint& number, constant float& width) {
    return float4(2 * (number + (id & 1)) / width - 1, id < 2 ? 1 : -1, 0, 1);
}

// A helper may have the name of the function that it helps.
float4 quads(float x) { return x; }
float4 quads(float x, float y) { return float4(quad_sum(x), quad_sum(y), quad_shuffle_xor(x, 1), quad_max(y)); }
fragment float4 quads(float4 place [[position]]) { return quads(place.x, place.y); }

vertex float4 counted(uint id [[vertex_id]], device uint* calls) {
    calls[id] += 1;
    return float4(id % 3 == 1 ? 3 : -1, id % 3 == 2 ? 3 : -1, 0, 1);
}

fragment float append(float4 place [[position]], uint triangle [[primitive_id]],
                      texture2d<uint, access::read_write> digits [[texture(2), raster_order_group(0)]]) {
    digits.write(10 * digits.read(uint2(place.xy)) + triangle + 1, uint2(place.xy));
    return triangle;
}

struct Paint { int step; int scale; };
fragment short2 stamp(constant Paint& paint) { return short2(paint.step * paint.scale, -paint.step); }
"""
SHAPE = (16, 32)
BACKGROUND = np.full((*SHAPE, 4), -7, np.float32)
RECTANGLE = from_pixels([(0, 0), (32, 0), (0, 16), (32, 16)], SHAPE)


@pytest.fixture(scope="module")
def lib(dev):
    return dev.compile(SOURCE)


def random_values(count):
    return np.random.default_rng(count).uniform(-1, 1, (count, 4)).astype(np.float32)


def drawn(dev, lib, fragment, arguments, positions, primitive="triangle", background=BACKGROUND):
    target = dev.texture(background)
    dev.draw(
        lib.corner,
        fragment,
        target=target,
        vertices=len(positions),
        primitive=primitive,
        vertex_args=[np.float32(positions), random_values(len(positions))],
        fragment_args=arguments,
    )
    return target.numpy()


def hits(dev, lib, positions, primitive="triangle", shape=SHAPE):
    """How often each pixel is shaded."""
    counts = np.zeros(shape, np.uint32)
    blank = np.zeros(shape, np.uint32)
    last = drawn(dev, lib, lib.tally, {"hits": counts, "width": shape[1]}, positions, primitive, blank)
    np.testing.assert_array_equal(last, counts)
    return counts


def check_inputs(dev, lib, positions, primitive="triangle"):
    values = random_values(len(positions))
    fragments = list(rasterise(positions, SHAPE, primitive))
    assert any(each.covered.any() for each in fragments)
    rows, columns = np.indices(SHAPE) + 0.5

    def interpolated(each):
        return each.weights @ values[list(each.corners)]

    def position(each):
        return np.dstack([columns, rows, each.depth, each.inverse_w])

    def other_interpolations(each):
        on_screen = each.screen_weights @ values[list(each.corners), 0]
        return np.dstack([on_screen, np.full(SHAPE, values[each.corners[0], 1]), interpolated(each)[..., 2:]])

    def integers(each):
        first = each.corners[0]
        number = first if primitive == "triangle_strip" else first // 3
        return [first, -1 - first, first, 2 * number + each.front_facing]

    tolerances = {interpolated: 2e-5, position: 2e-5, other_interpolations: 1e-3, integers: 0}
    for what, (shade, tolerance) in enumerate(tolerances.items()):
        actual = drawn(dev, lib, lib.show, [what], positions, primitive)
        expected = paint(BACKGROUND, fragments, shade)
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, err_msg=shade.__name__)


@pytest.mark.parametrize("primitive", ["triangle", "triangle_strip"])
@pytest.mark.parametrize("vertices", [3, 6, 12])
@pytest.mark.slow
def test_inputs_of_overlapping_triangles_in_perspective(dev, lib, vertices, primitive):
    rng = np.random.default_rng(vertices)
    points = rng.integers(-32, (160, 96), (vertices, 2)) / 4
    z, w = rng.integers(0, 9, vertices) / 8, rng.choice([0.5, 1, 2, 4], vertices)
    check_inputs(dev, lib, from_pixels(points, SHAPE, z, w), primitive)


def test_inputs_of_a_rectangle(dev, lib):
    check_inputs(dev, lib, RECTANGLE, "triangle_strip")


@pytest.mark.parametrize(
    "positions",
    [
        from_pixels([(1, 1), (31, 3), (9, 15)], SHAPE, z=[-0.61, 0.5, 1.77], w=[1, 2, 0.5]),
        [(-0.75, -0.75, 0.5, 1), (0.75, -0.5, 0.5, 1), (0.13, 0.91, -2.1, -1.07)],
        [(0.125, -0.75, 0.5, 1), (1.53, 0.77, -1.3, -0.21), (-1.37, 0.59, -1.1, 0)],
    ],
    ids=["near and far", "one corner behind the eye", "two corners"],
)
def test_clipping(dev, lib, positions):
    check_inputs(dev, lib, np.float32(positions))


def test_the_top_left_rule(dev, lib):
    square = from_pixels([(1.5, 2.5), (5.5, 2.5), (1.5, 6.5), (5.5, 6.5)], SHAPE)
    expected = np.zeros(SHAPE)
    expected[2:6, 1:5] = 1
    np.testing.assert_array_equal(hits(dev, lib, square, "triangle_strip"), expected)

    # Half-pixel steps put many centres on edges and corners.
    positions = from_pixels(np.random.default_rng(0).integers(-2, (68, 36), (60, 2)) / 2, SHAPE)
    expected = sum(each.covered for each in rasterise(positions, SHAPE))
    np.testing.assert_array_equal(hits(dev, lib, positions), expected)


@pytest.mark.parametrize("radius", [3, 1e3, 1e7])
@pytest.mark.parametrize("shape", [(1, 1), (37, 53), (3, 4099)])
def test_a_fan_shades_each_pixel_once(dev, lib, shape, radius):
    angles = np.arange(24) * np.pi / 12
    w = np.random.default_rng(1).uniform(0.5, 3, (24, 1))
    rim = w * np.stack([radius * np.cos(angles), radius * np.sin(angles), 0 * angles, 1 + 0 * angles], axis=1)
    fan = [point for i in range(24) for point in ((0, 0, 0, 1), rim[i - 1], rim[i])]
    np.testing.assert_array_equal(hits(dev, lib, fan, shape=shape), 1)


@pytest.mark.parametrize(
    "positions",
    [
        from_pixels([(0.5, 0.5), (4.5, 4.5), (9.5, 9.5)], SHAPE),
        RECTANGLE[:3] + np.float32([3, 0, 0, 0]),
        RECTANGLE[:3] + np.float32([0, 0, 1.5, 0]),
        RECTANGLE[:3] - np.float32([0, 0, 0.5, 0]),
        -RECTANGLE[:3],
        np.zeros((3, 4)),
    ],
    ids=["a line", "beside the target", "too far", "too near", "behind the eye", "zeros"],
)
def test_what_cannot_be_seen(dev, lib, positions):
    assert not hits(dev, lib, positions).any()


def test_a_discarded_fragment_leaves_what_was_under_it(dev, lib):
    positions = np.concatenate([RECTANGLE[:3], RECTANGLE[1:], RECTANGLE[[0, 1, 3]]])
    values, expected = random_values(9), BACKGROUND.copy()
    for each in rasterise(positions, SHAPE):
        colours = each.weights @ values[list(each.corners)]
        kept = each.covered & (colours[..., 0] > 0)
        expected[kept] = colours[kept]
    assert 0.1 < (expected == BACKGROUND).mean() < 0.9
    np.testing.assert_allclose(drawn(dev, lib, lib.positive, [], positions), expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(16, 32), (7, 9)])
def test_derivatives_are_right_up_to_the_edges(dev, lib, shape):
    positions = np.float32([(-1, 1, 0, 1), (1, 1, 0, 1), (-1, -1, 0, 1), (1, -1, 0, 1)])
    values, background = random_values(4), np.zeros((*shape, 4), np.float32)

    def slopes(each):
        colours = each.weights @ values[list(each.corners)]
        across, down = colours[0, 1] - colours[0, 0], colours[1, 0] - colours[0, 0]
        return [across[0], across[1], down[2], abs(across[3]) + abs(down[3])]

    expected = paint(background, rasterise(positions, shape, "triangle_strip"), slopes)
    actual = drawn(dev, lib, lib.slopes, [], positions, "triangle_strip", background)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_quad_functions_see_two_by_two_pixels(dev, lib):
    target = dev.texture(np.zeros((5, 19, 4), np.float32))
    dev.draw(lib.cover, lib.quads, target=target, vertices=3)
    y, x = np.indices((5, 19))
    expected = np.dstack([4 * (x | 1), 4 * (y | 1), (x ^ 1) + 0.5, (y | 1) + 0.5])
    np.testing.assert_array_equal(target.numpy(), expected)


def test_writes_happen_once_and_in_the_order_of_the_triangles(dev, lib):
    calls, digits = dev.zeros(9, np.uint32), dev.texture(np.zeros(SHAPE, np.uint32))
    target = dev.texture(np.zeros(SHAPE, np.float32))
    dev.draw(lib.counted, lib.append, target=target, vertices=9, vertex_args=[calls], fragment_args=[digits])
    np.testing.assert_array_equal(calls.numpy(), 1)
    np.testing.assert_array_equal(digits.numpy(), 123)
    np.testing.assert_array_equal(target.numpy(), 2)


def srgb(linear):
    return np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


@pytest.mark.parametrize("format_", ["rgba8unorm", "bgra8unorm_srgb", "r16float"])
def test_a_full_screen_pass_keeps_the_image_upright(dev, lib, format_):
    image = np.random.default_rng(2).random((45, 70, 4)).astype(np.float16)
    target = dev.texture(shape=(45, 70), format=format_)
    dev.draw(
        lib.cover, lib.copy, target=target, vertices=3, fragment_args=[dev.texture(image), dev.sampler()]
    )
    wide = image.astype(np.float64)
    if format_ == "r16float":
        np.testing.assert_array_equal(target.numpy(), image[..., 0])
    elif format_ == "rgba8unorm":
        np.testing.assert_allclose(target.numpy(), 255 * wide, atol=0.6)
    else:
        expected = np.dstack([srgb(wide[..., 2::-1]), wide[..., 3]])
        np.testing.assert_allclose(target.numpy(), 255 * expected, atol=0.6)


def test_a_pass_reads_its_own_pixel(dev, lib):
    image = np.random.default_rng(3).random((5, 37, 4), np.float32)
    target = dev.texture(shape=(5, 37), format="rgba32float")
    dev.draw(lib.cover, lib.own_pixel, target=target, vertices=3, fragment_args=[dev.texture(image)])
    left = np.pad(image[:, :-1, 0], ((0, 0), (1, 0)))
    expected = np.dstack([image[..., :2], left, np.indices((5, 37))[1] + 1])
    np.testing.assert_array_equal(target.numpy(), expected)


TWO_FILTERS = """
#include <metal_stdlib>
using namespace metal;
fragment float shrink(float4 place [[position]], texture2d<float> source, constant float& step) {
    constexpr sampler how(min_filter::linear, mag_filter::nearest);
    return source.sample(how, float2((place.x - 0.5f) * step + 0.75f, 0.5f) / float2(16, 1)).r;
}
"""


def test_a_pass_that_shrinks_uses_the_min_filter(dev, lib):
    row = np.arange(16, dtype=np.float32) ** 2
    source = dev.texture(row[None])

    def filtered(fragment, width, argument):
        target = dev.texture(shape=(2, width), format="r32float")
        dev.draw(lib.cover, fragment, target=target, vertices=3, fragment_args=[source, argument])
        return target.numpy()[0]

    given = dev.sampler(min_filter="linear", mag_filter="nearest")
    np.testing.assert_allclose(filtered(lib.copy, 8, given), (row[::2] + row[1::2]) / 2, atol=0.01)
    np.testing.assert_array_equal(filtered(lib.copy, 32, given), np.repeat(row, 2))

    shrink = dev.compile(TWO_FILTERS).shrink
    np.testing.assert_allclose(filtered(shrink, 8, 2), 0.75 * row[::2] + 0.25 * row[1::2], atol=0.01)
    np.testing.assert_array_equal(filtered(shrink, 8, 0.5), row[[0, 1, 1, 2, 2, 3, 3, 4]])


def stamp_column(dev, lib, target, number, paint):
    dev.draw(
        lib.column,
        lib.stamp,
        target=target,
        vertices=4,
        primitive="triangle_strip",
        vertex_args={"number": number, "width": target.shape[1]},
        fragment_args=[paint],
    )


def test_a_recorded_draw_follows_variables_and_counters(dev, lib):
    target = dev.texture(shape=(3, 8, 2), format="rg16sint")
    step, scale = mt.Counter(1), mt.Variable(10)
    with dev.record() as graph:
        stamp_column(dev, lib, target, step, {"step": step, "scale": scale})
        step.advance()
    assert not target.numpy().any()
    assert "column" in graph.explain() and "stamp" in graph.explain()

    graph.run(repeat=3)
    scale.value = 100
    graph.run(repeat=2)
    expected = np.transpose([[0, 10, 20, 30, 400, 500, 0, 0], [0, -1, -2, -3, -4, -5, 0, 0]])
    np.testing.assert_array_equal(target.numpy(), np.broadcast_to(expected, (3, 8, 2)))


def test_draws_from_several_threads(dev, lib):
    def stamp_all(scale):
        target = dev.texture(shape=(3, 8, 2), format="rg16sint")
        for number in np.random.default_rng(scale).permutation(8):
            stamp_column(dev, lib, target, number, (number, scale))
        return target.numpy()[..., 0]

    with ThreadPoolExecutor(4) as pool:
        for scale, image in enumerate(pool.map(stamp_all, range(16))):
            np.testing.assert_array_equal(image, np.tile(scale * np.arange(8), (3, 1)))


def test_no_vertices_draw_nothing(dev, lib):
    target = dev.texture(BACKGROUND)
    dev.draw(lib.corner, lib.positive, target=target, vertices=0, vertex_args=[RECTANGLE, RECTANGLE])
    np.testing.assert_array_equal(target.numpy(), BACKGROUND)


def test_function_constants_and_linked_files(dev, lib, tmp_path):
    (tmp_path / "helper.metal").write_text(
        "#include <metal_stdlib>\nvoid keep_left(float x) { if (x > 2) metal::discard_fragment(); }"
    )
    (tmp_path / "pass.metal").write_text("""
        constant bool is_scaled [[function_constant(0)]];
        constant float level [[function_constant(1)]];
        void keep_left(float x);
        namespace passes {
        fragment float fill(float4 place [[position]], constant float& scale [[function_constant(is_scaled)]]) {
            keep_left(place.x);
            return is_scaled ? scale * level : level;
        }
        }""")
    other = dev.load(tmp_path / "pass.metal", tmp_path / "helper.metal", constants={"is_scaled": False})
    fill, target = other["passes::fill"], dev.texture(np.zeros((1, 3), np.float32))

    with pytest.raises(mt.CompileError, match="'passes::fill' needs the function constant 'level'"):
        dev.draw(lib.cover, fill, target=target, vertices=3)
    dev.draw(lib.cover, fill.specialize(level=3), target=target, vertices=3)
    np.testing.assert_array_equal(target.numpy(), [[3, 3, 0]])
    scaled = fill.specialize(level=5).specialize(is_scaled=True)
    dev.draw(lib.cover, scaled, target=target, vertices=3, fragment_args=[2])
    np.testing.assert_array_equal(target.numpy(), [[10, 10, 0]])
