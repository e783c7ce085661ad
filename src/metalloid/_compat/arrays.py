"""Brings the inputs of a `metal_kernel` to its device, and gives the outputs back as arrays of the same library."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from metalloid._arguments.dtypes import DType, Shape, dtype_of
from metalloid._arguments.host import contiguous, flat_bytes, is_tensor, native
from metalloid._arguments.wording import describe
from metalloid._array import Array, to_copy_from
from metalloid._backends.commands import Region
from metalloid._backends.sharing import CPU, bytes_at
from metalloid._device import Device, device
from metalloid._errors import ArgumentError
from metalloid._live import Counter, Variable
from metalloid._msl.types import SCALARS
from metalloid._recording import open_recordings, recording_on
from metalloid._util import align_up

# Metal's type for each dtype, as MLX spells it.
ELEMENTS = {
    **{"bool": "bool", "float32": "float", "float16": "float16_t", "bfloat16": "bfloat16_t"},
    **{f"{sign}int{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "complex64": "complex64_t",
}
_NARROWED = {"float64": np.float32, "complex128": np.complex64}
_WIDEST_MARGIN = 1 << 20


class InvalidCall(ArgumentError, ValueError):
    """Also what a program that was written for MLX expects."""


class TracedCall(InvalidCall):
    """MLX is only tracing a function, so its arrays have no numbers."""


class Input(NamedTuple):
    argument: object  # for the kernel
    dtype: DType
    shape: Shape
    strides: Shape  # in elements


def library_of(value: object) -> str | None:
    """Of an array or a dtype. It never imports one: whoever holds the value has done that."""
    for module, names in (("mlx.core", ("array", "Dtype")), ("torch", ("Tensor", "dtype"))):
        if sys.modules.get(module) and isinstance(
            value, tuple(getattr(sys.modules[module], n) for n in names)
        ):
            return module
    return "numpy" if isinstance(value, np.ndarray) else "metalloid" if is_tensor(value) else None


def as_dtype(given: Any, subject: str) -> DType:
    """From a dtype of MLX, PyTorch or NumPy."""
    if library_of(given) in ("mlx.core", "torch") and not is_tensor(given):
        name = str(given).rpartition(".")[2]
    elif isinstance(given, np.dtype | type | str):
        try:
            name = "bfloat16" if given == "bfloat16" else np.dtype(given).name
        except TypeError:
            name = repr(given)
    else:
        name = describe(given)
    if name not in ELEMENTS:
        fix = "Metal has no 64-bit floats: use float32" if name in _NARROWED else f"Use {', '.join(ELEMENTS)}"
        raise InvalidCall(f"{subject} is {name}, which is not a type that a kernel can have. {fix}.")
    return dtype_of(SCALARS["bfloat"]) if name == "bfloat16" else np.dtype(name)


class Exchange:
    """The arrays of one call: which device runs it, and which library gets the outputs."""

    def __init__(self, caller: str, inputs: Sequence[Any], output_dtypes: Sequence[object]) -> None:
        self._caller, self._inputs = caller, inputs
        libraries = [library_of(each) for each in inputs]
        if not any(libraries):
            libraries = ["metalloid"] if open_recordings() else [*map(library_of, output_dtypes), "numpy"]
        self._library = next(
            name for name in ("metalloid", "mlx.core", "torch", "numpy") if name in libraries
        )
        tensors = [each.device for each in inputs if library_of(each) == "torch"]
        self._torch_device = next((each for each in tensors if each.type != "cpu"), "cpu")
        self.device = self._choose_device()
        if self._library != "metalloid" and recording_on(self.device):
            raise InvalidCall(
                f"{caller}: inside a recording nothing runs, so the outputs cannot be arrays of "
                f"{self._library.removesuffix('.core')}.\nMake the inputs with dev.array() before the recording."
            )

    def _choose_device(self) -> Device:
        for each in self._inputs:
            if isinstance(each, Array):
                return each.device
        if self._library == "metalloid" and (recordings := open_recordings()):
            return recordings[-1].device
        name = str(self._torch_device)
        return device(name if name.startswith("cuda") else "metal" if name.startswith("mps") else None)

    def take(self, value: Any, name: str, *, row_contiguous: bool) -> Input:
        subject, library = f"{self._caller}: the input '{name}'", library_of(value)
        if isinstance(value, Variable | Counter):
            return Input(value, _scalar(value.value, subject).dtype, (), ())
        if library is None:
            value = _scalar(value, subject)
        elif library == "numpy":  # which MLX narrows as well
            value = np.asarray(value, _NARROWED.get(value.dtype.name))
        elif not isinstance(value, Array):
            value = self._imported(value, library, subject, row_contiguous)
        dtype = native(value.dtype)
        if dtype.name not in ELEMENTS:
            as_dtype(dtype, subject)
        if isinstance(value, Array):
            return Input(value, dtype, value.shape, _row_strides(value.shape))
        if not value.ndim:
            return Input(value, dtype, (), ())
        is_strided = value.dtype == dtype and all(s >= 0 and s % dtype.itemsize == 0 for s in value.strides)
        if row_contiguous or not is_strided or not value.size:
            return Input(self._uploaded(contiguous(value)), dtype, value.shape, _row_strides(value.shape))
        strides = tuple(stride // dtype.itemsize for stride in value.strides)
        length = 1 + sum((side - 1) * stride for side, stride in zip(value.shape, strides, strict=True))
        spanned = bytes_at(value.ctypes.data, length * dtype.itemsize, value).view(dtype)
        return Input(self._uploaded(spanned), dtype, value.shape, strides)

    def _imported(self, value: Any, library: str, subject: str, row_contiguous: bool) -> Any:
        """One of our arrays with the same memory, or else host data."""
        if library == "torch":
            if value.requires_grad and sys.modules["torch"].is_grad_enabled():
                raise InvalidCall(
                    f"{subject} requires grad, but a kernel has no gradient of its own.\nCall it in the forward() "
                    "of a torch.autograd.Function, or pass .detach()."
                )
            value = value.detach().resolve_conj().resolve_neg()
            value = value.contiguous() if row_contiguous else value
        elif library == "mlx.core":
            _evaluate(value, subject)
        if library != "metalloid":
            as_dtype(value.dtype, subject)
        data = to_copy_from(self.device, value, None, self._caller)
        # On the host, MLX does not align its arrays for a body that reads them as vectors.
        if library == "mlx.core" and isinstance(data, Array) and data.__dlpack_device__()[0] == CPU:
            return bytes_at(data._address, data.nbytes, data).view(data.dtype).reshape(data.shape)
        return data

    def _uploaded(self, host: NDArray[Any]) -> Array:
        """A copy between margins, since Apple's GPUs forgive a read just outside and published bodies count on it."""
        backend = self.device._backend
        margin = 0 if backend.checking else align_up(min(host.nbytes, _WIDEST_MARGIN), 256)
        region = Region(backend.allocate(host.nbytes + 2 * margin, zeroed=False), margin, host.nbytes)
        if host.size:
            backend.queue.write(region, flat_bytes(host))
        return Array(self.device, region, (host.size,), host.dtype)

    def give(self, outputs: list[Array]) -> list[Any]:
        backend = self.device._backend
        if self._library == "metalloid":
            is_shared = any(is_tensor(each) and not isinstance(each, Array) for each in self._inputs)
            if is_shared and not backend.sharing.is_ordered and not recording_on(self.device):
                self.device.wait()
            return outputs
        if self._library == "torch":
            return [self._as_torch(each) for each in outputs]
        hosts = [to_host(each) for each in outputs]
        return hosts if self._library == "numpy" else self._as_mlx(hosts)

    def _as_torch(self, output: Array) -> Any:
        torch = sys.modules["torch"]
        if self._torch_device != "cpu" and output.__dlpack_device__()[0] != CPU:
            return torch.from_dlpack(output).to(self._torch_device)
        host = to_host(output)
        if host.dtype.name == "bfloat16":
            return torch.from_numpy(host.view(np.int16)).view(torch.bfloat16).to(self._torch_device)
        return torch.from_numpy(host).to(self._torch_device)

    def _as_mlx(self, hosts: Sequence[NDArray[Any]]) -> list[Any]:
        mx = sys.modules["mlx.core"]
        outputs = [
            mx.array(each.view(np.uint16)).view(mx.bfloat16)
            if each.dtype.name == "bfloat16"
            else mx.array(each)
            for each in hosts
        ]

        def refuse(*_: object) -> None:
            raise InvalidCall(
                f"{self._caller}: a kernel has no gradient of its own.\nCall it in an mx.custom_function that has "
                "a .vjp or a .jvp, or pass its inputs through mx.stop_gradient."
            )

        # MLX would take new arrays for constants, and give a gradient of zero.
        tied = mx.custom_function(lambda *_: outputs)
        tied.vjp(refuse)
        tied.jvp(refuse)
        return list(tied(*(each for each in self._inputs if isinstance(each, mx.array))))


def shared_with_host(array: Array) -> NDArray[Any] | None:
    """Waits, and gives a view of the array's own memory if the host can reach that."""
    sharing, region = array.device._backend.sharing, array._region
    address = sharing.lend(region, None)[0] if sharing.place[0] == CPU else sharing.lend_to_host(region)
    if address is None:
        return None
    return bytes_at(address, array.nbytes, region.memory).view(array.dtype).reshape(array.shape)


def to_host(array: Array) -> NDArray[Any]:
    checking = array.device._backend.checking
    # The checker would take memory that it has lent for written, and withdraw what it found of it.
    host = None if checking else shared_with_host(array)
    if host is None:
        host = array.numpy()
    if checking:
        checking.streaks.clear()  # this wait is not the program's own
    return host


def _evaluate(array: object, subject: str) -> None:
    try:
        sys.modules["mlx.core"].eval(array)
    except ValueError as error:
        if "function transformations" not in str(error):
            raise
        raise TracedCall(
            f"{subject} has no numbers yet, since MLX is only tracing the function.\nUnder mx.compile, call "
            "mx.disable_compile() first. In place of mx.vmap, give the kernel's grid an axis for the batch."
        ) from None


def _scalar(value: object, subject: str) -> NDArray[Any]:
    """In the type that MLX gives it."""
    if isinstance(value, np.generic):
        return np.asarray(value, _NARROWED.get(value.dtype.name))
    if isinstance(value, bool | float | complex):
        with np.errstate(over="ignore"):
            return np.asarray(value, _NARROWED.get(np.asarray(value).dtype.name))
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return np.asarray(value, np.int32 if -(2**31) <= value < 2**31 else np.int64)
    raise InvalidCall(f"{subject} is {describe(value)}. Pass an array, or a number of at most 64 bits.")


def _row_strides(shape: Shape) -> Shape:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))
