"""mt.metal_kernel on every device. Each body is compiled once for each set of types, so there are few of them."""

import ml_dtypes
import numpy as np
import pytest

import metalloid as mt
from metalloid._device import imposing

GATHER = mt.metal_kernel(
    name="gather",
    input_names=["x", "few", "scale"],
    output_names=["out", "facts"],
    header="template <typename T> T twice(T value) { return value + value; }",
    source="""
        uint i = thread_position_in_grid.x;
        const constant int* in_constant_space = few;
        T value = x[elem_to_loc(i, x_shape, x_strides, x_ndim)];
        out[i] = (DOUBLED ? twice(value) : value) * scale + in_constant_space[1] + OFFSET;
        if (i == 0) {
            for (int axis = 0; axis < x_ndim; axis++) facts[axis] = x_strides[axis];
            facts[3] = threads_per_threadgroup.x;
        }
    """,
    ensure_row_contiguous=False,
)
HELPERS = mt.metal_kernel(
    name="helpers",
    input_names=["x", "b", "z"],
    output_names=["floats", "longs", "bfloats", "complexes"],
    source="""
        uint i = thread_position_in_grid.x;
        uint3 at(3, 2, 1);
        float reals[] = {Limits<float>::min, Limits<half>::finite_max, Limits<bfloat16_t>::max, log1p(1e-6f),
                         log1p(3.0f), log1p(-1.0f), log1p(INFINITY), exp(2)};
        int64_t wholes[] = {
            Limits<int8_t>::min + ceildiv(7, 2u), elem_to_loc(at, x_shape, x_strides, x_ndim),
            elem_to_loc_1(5, x_strides[1]), elem_to_loc_2(at.xy, x_strides), elem_to_loc_3(at, x_strides),
            elem_to_loc_3_nd(at, x_shape, x_strides, x_strides, x_strides, x_ndim).z,
            bfloat16_to_uint16(b[2]), simd_shuffle_up(int64_t(i) << 40, 2)};
        floats[i] = reals[i];
        longs[i] = wholes[i];
        bfloat16_t root = metal::sqrt(b[i]), largest = simd_max(b[i]);
        bfloats[i] = max(root, 2) + largest;
        complexes[i] = (z[i] * z[i] - 1) / z[i];
    """,
)
COUNT = mt.metal_kernel(
    name="count",
    input_names=["bins"],
    output_names=["counts"],
    source="atomic_fetch_add_explicit(&counts[bins[thread_position_in_grid.x]], 1, memory_order_relaxed);",
    atomic_outputs=True,
)
SCALE = mt.metal_kernel(
    "scale", ["x", "k"], ["y"], "uint i = thread_position_in_grid.x; y[i] = x[i] * k + x_shape[0];"
)
HALVE = mt.metal_kernel(
    "halve",
    ["x"],
    ["y"],
    "uint i = thread_position_in_grid.x; if (i % 2) y[i] = halved(x[i]);",
    header="inline float halved(float value) { return value / 2; }",
)


@pytest.fixture(autouse=True)
def as_default(dev):
    """NumPy's arrays go to the default device."""
    with imposing(dev.name):
        yield


def gather(x, shape):
    return GATHER(
        inputs=[x, np.array([5, 7], np.int32), 0.5],
        template=[("T", np.float32), ("DOUBLED", True), ("OFFSET", -3)],
        output_shapes=[shape, (4,)],
        output_dtypes=[np.float32, np.int64],
        grid=(np.prod(shape), 1, 1),
        threadgroup=(256, 1, 1),
    )


BLOCK = np.arange(120, dtype=np.float32).reshape(4, 5, 6)


@pytest.mark.parametrize(
    ("x", "strides"),
    [
        (BLOCK, [30, 6, 1]),
        (BLOCK.T, [1, 6, 30]),
        (BLOCK[1::2, :, 2:5], [60, 6, 1]),
        (np.broadcast_to(BLOCK[0, 0], (2, 3, 6)), [0, 0, 1]),
        (BLOCK[::-1], [30, 6, 1]),
        (BLOCK.astype(">f4").T, [20, 4, 1]),
        (BLOCK.astype(np.float64), [30, 6, 1]),
    ],
    ids=["plain", "transposed", "sliced", "broadcast", "reversed", "swapped", "float64"],
)
def test_templates_scalars_and_strides(x, strides):
    out, facts = gather(x, x.shape)
    assert type(out) is np.ndarray
    np.testing.assert_array_equal(out, x + 4)
    assert facts.tolist() == [*strides, x.size]  # the group is trimmed to the grid


def test_our_arrays_give_our_arrays(dev):
    out, _ = gather(dev.array(BLOCK), BLOCK.shape)
    assert out.device is dev
    np.testing.assert_array_equal(out.numpy(), BLOCK + 4)


def test_helpers():
    b = np.array([0, 1, 4, 9, 16, 25, 36, 49], ml_dtypes.bfloat16)
    z = (np.arange(1, 9) + 2j).astype(np.complex64)
    floats, longs, bfloats, complexes = HELPERS(
        inputs=[np.asfortranarray(BLOCK), b, z],
        output_shapes=[(8,)] * 4,
        output_dtypes=[np.float32, np.int64, ml_dtypes.bfloat16, np.complex64],
        grid=(8, 1, 1),
        threadgroup=(8, 1, 1),
    )
    expected = [-np.inf, 65504, np.inf, np.log1p(1e-6), np.log(4), -np.inf, np.inf, np.exp(2)]
    np.testing.assert_allclose(floats, expected, rtol=1e-6)
    place = np.ravel_multi_index((1, 2, 3), BLOCK.shape)
    assert longs.tolist() == [-124, place, 30, 78, place, place, b.view(np.uint16)[2], 5 << 40]
    assert bfloats.tolist() == [51, 51, 51, 52, 53, 54, 55, 56]
    np.testing.assert_allclose(complexes, (z * z - 1) / z, rtol=1e-5)


@pytest.mark.parametrize(("initial", "start"), [(0, 0), (7.9, 7), (-np.inf, -(2**31))])
def test_atomic_outputs_start_from_the_initial_value(initial, start):
    bins = np.random.default_rng(0).integers(0, 10, 1000, dtype=np.uint8)
    (counts,) = COUNT(
        inputs=[bins],
        output_shapes=[(10,)],
        output_dtypes=[np.int32],
        grid=(1000, 1, 1),
        threadgroup=(64, 1, 1),
        init_value=initial,
    )
    np.testing.assert_array_equal(counts, np.bincount(bins) + start)


def test_an_empty_grid_runs_nothing():
    call = {"output_shapes": [(2,)], "output_dtypes": [np.int32], "threadgroup": (64, 1, 1), "init_value": 3}
    assert COUNT(inputs=[np.zeros(8, np.uint8)], grid=(0, 1, 1), **call)[0].tolist() == [3, 3]


def test_different_kernels_are_recorded_and_merged(dev):
    start = np.arange(512, dtype=np.float32)
    x, k = dev.array(start), mt.Variable(2.0)
    call = {
        "output_shapes": [(512,)],
        "output_dtypes": [x.dtype],
        "grid": (512, 1, 1),
        "threadgroup": (64, 1, 1),
    }
    with dev.record() as graph:
        (y,) = SCALE(inputs=[x, k], **call)
        (z,) = HALVE(inputs=[y], init_value=-1, **call)
        (w,) = SCALE(inputs=[z, 3.0], **call)
    assert (graph.dispatches, graph.launches) == (3, 3 if dev.name == "check" else 1)
    for k.value in (2.0, 4.0):
        graph.run()
        expected = np.where(start % 2, (start * k.value + 512) / 2, -1) * 3 + 512
        np.testing.assert_array_equal(w.numpy(), expected)
        z.fill(9)  # which init_value must undo


@pytest.mark.unchecked("it reads outside an array, as MLX's own example does")
def test_a_read_just_outside_a_copied_input_is_forgiven():
    x = np.ones(1 << 16, np.float32)
    call = {"output_dtypes": [x.dtype], "threadgroup": (64, 1, 1)}
    (y,) = SCALE(inputs=[x, 2.0], output_shapes=[(2 << 16,)], grid=(2 << 16, 1, 1), **call)
    assert (y[: x.size] == 2 + x.size).all()
