"""What mt.metal_kernel refuses, which kernels it joins, and its arrays of PyTorch and MLX."""

import numpy as np
import pytest

import metalloid as mt
from metalloid._compat import bodies, joining
from metalloid._compat.install import compat_installed

MADE = {
    "name": "double",
    "input_names": ["x"],
    "output_names": ["y"],
    "source": "uint i = thread_position_in_grid.x; y[i] = 2 * x[elem_to_loc(i, x_shape, x_strides, x_ndim)];",
}
DOUBLE = mt.metal_kernel(**MADE, ensure_row_contiguous=False)
NUMBERS = np.arange(12, dtype=np.float32).reshape(3, 4)


def double(x, kernel=DOUBLE, **changes):
    call = {"inputs": [x], "output_shapes": [x.shape], "output_dtypes": [x.dtype]}
    return kernel(**call | {"grid": (12, 1, 1), "threadgroup": (32, 1, 1)} | changes)[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": 'a")]] b'}, "only letters"),
        ({"input_names": "x"}, "list of names"),
        ({"input_names": ["x, int y"]}, "list of names"),
        ({"input_names": ["y"]}, "'y' names two arrays"),
        ({"output_names": []}, "at least one output"),
        ({"source": None}, "Pass a string"),
        ({"compile_options": {"math_mode": "precise"}}, "'safe', 'relaxed', 'fast'"),
        ({"compile_options": {"level": 3}}, "only key is 'math_mode'"),
    ],
)
def test_a_kernel_that_cannot_be_made(change, message):
    with pytest.raises(mt.ArgumentError, match=message) as raised:
        mt.metal_kernel(**MADE | change)
    assert isinstance(raised.value, ValueError)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"inputs": []}, r"inputs= has 0 items.*\['x'\]"),
        ({"inputs": [[1, 2]]}, r"'x' is \[1, 2\]. Pass an array"),
        ({"inputs": [np.array(["a"])]}, "'x' is str32"),
        ({"output_shapes": [12]}, "output_shapes is 12"),
        ({"output_dtypes": [np.float64]}, "no 64-bit floats"),
        ({"output_dtypes": [None]}, "output_dtypes is None"),
        ({"grid": (12,)}, "three counts"),
        ({"grid": (12.0, 1, 1)}, "tuple of integers"),
        ({"threadgroup": (2048, 1, 1)}, "threadgroup=.* 2048 threads"),
        ({"template": [("K", 0.5)]}, "'K' is the float 0.5"),
        ({"template": {"T": np.float32}}, "pairs of a name and a value"),
        ({"init_value": "0"}, "Pass a number"),
    ],
)
def test_a_call_that_is_refused(change, message):
    with pytest.raises(mt.ArgumentError, match=message) as raised:
        double(NUMBERS, **change)
    assert isinstance(raised.value, ValueError)


def test_a_recording_cannot_give_host_arrays():
    with pytest.raises(mt.ArgumentError, match="inside a recording"), mt.device().record():
        double(NUMBERS)


def test_verbose_prints_the_whole_kernel(capsys):
    double(NUMBERS, verbose=True)
    printed = capsys.readouterr().out
    assert "const device float* x [[buffer(0)]]" in printed and MADE["source"] in printed


def test_a_kernel_that_is_made_at_each_call_is_compiled_once(monkeypatch):
    def make_and_call():
        return double(NUMBERS, mt.metal_kernel(**MADE))

    make_and_call()
    monkeypatch.setattr(bodies, "library_of", None)
    np.testing.assert_array_equal(make_and_call(), 2 * NUMBERS)


@pytest.mark.parametrize(
    ("first", "second", "is_joined"),
    [
        ({}, {"header": "// b"}, True),
        ({"header": "// a"}, {"header": "// b"}, False),
        ({"source": "#define x 0"}, {}, False),
        ({}, {"compile_options": {"math_mode": "fast"}}, False),
    ],
)
def test_bodies_are_joined_only_if_neither_can_change_the_other(monkeypatch, first, second, is_joined):
    forms = {
        name: bodies.Form(mt.metal_kernel(**MADE | change)._body, (), (), ())
        for name, change in (("first", first), ("second", second))
    }
    monkeypatch.setattr(joining, "FORMS", forms)
    commands = [joining.Dispatch(name, None, ()) for name in forms]
    assert list(joining._groups(commands)) == [["first", "second"]] * is_joined


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.slow
def test_torch_tensors(dtype):
    torch = pytest.importorskip("torch")
    for place in ["cpu", *["cuda"] * torch.cuda.is_available()]:
        x = torch.tensor(NUMBERS, dtype=getattr(torch, dtype), device=place)
        for each in (x, x.T):
            y = double(each)
            assert (y.dtype, y.device) == (x.dtype, x.device) and torch.equal(y, 2 * each)


def test_torch_gradients_are_never_dropped():
    torch = pytest.importorskip("torch")
    x = torch.tensor(NUMBERS, requires_grad=True)
    with pytest.raises(mt.ArgumentError, match=r"torch\.autograd\.Function"):
        double(x)
    with torch.no_grad():
        assert torch.equal(double(x), 2 * x)


@pytest.fixture
def mx():
    return pytest.importorskip("mlx.core")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_mlx_arrays(mx, dtype):
    x = mx.array(NUMBERS).astype(getattr(mx, dtype))
    for each in (x, x.T, x[::-1], mx.broadcast_to(x[1], x.shape)):
        y = double(each, grid=(mx.array(12), 1, 1))
        assert y.dtype == x.dtype and mx.array_equal(y, 2 * each)


def test_mlx_gradients_are_never_zero_in_silence(mx):
    x = mx.array(NUMBERS)
    with pytest.raises(mt.ArgumentError, match=r"mx\.custom_function"):
        mx.grad(lambda x: double(x).sum())(x)
    assert mx.array_equal(mx.grad(lambda x: (x * double(mx.stop_gradient(x))).sum())(x), 2 * x)


def test_mlx_is_patched_only_on_request(mx, tmp_path):
    before = mx.fast.metal_kernel, mx.metal.is_available, mx.gpu
    x = mx.array(NUMBERS)
    with compat_installed():
        kernel = mx.fast.metal_kernel(**MADE)
        assert mx.metal.is_available() and mx.is_available(mx.gpu) and mx.default_device() == mx.gpu
        assert mx.device_info()["max_recommended_working_set_size"] > 0
        with mx.stream(mx.gpu):
            assert mx.array_equal(mx.compile(lambda x: double(x + 1, kernel, stream=mx.gpu))(x), 2 * x + 2)
        mx.export_function(str(tmp_path / "double.mlxfn"), lambda x: double(x, kernel, stream=mx.gpu), x)
        assert b"CustomKernel" in (tmp_path / "double.mlxfn").read_bytes()
    assert (mx.fast.metal_kernel, mx.metal.is_available, mx.gpu) == before
    with pytest.raises(mt.ArgumentError, match=r"mx\.disable_compile"):
        mx.compile(double)(x)
