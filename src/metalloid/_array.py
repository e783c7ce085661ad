"""Typed views of device memory."""

from __future__ import annotations

from functools import lru_cache, partial
from math import prod
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._arguments.dtypes import DType, Shape
from ._arguments.host import converted, device_dtype, flat_bytes, is_tensor, native
from ._arguments.staging import upload
from ._arguments.views import field_of, reshaped, sliced
from ._arguments.wording import Mismatch, describe
from ._backends.commands import Copy, Region
from ._control.moving import MOST_MOVES
from ._errors import ArgumentError, OutOfRangeError
from ._live import Counter, Variable
from ._observers import submitting
from ._recording import OPEN, recording_on
from ._transfers import copy_region, fill_region

if TYPE_CHECKING:
    from ._device import Device


@lru_cache(maxsize=4096)
def _tag(
    device: Device, dtype: DType, shape: Shape, misalignment: int, is_read_only: bool, is_huge: bool
) -> object:
    """Arrays that share a tag are accepted by the same parameters."""
    return object()


class Array:
    """A C-contiguous array on a device. Make one with `dev.array`, `dev.zeros` or `dev.empty`."""

    __module__ = "metalloid"
    __slots__ = ("__weakref__", "_address", "_device", "_dtype", "_is_read_only", "_region", "_shape", "_tag")

    def __init__(
        self, device: Device, region: Region, shape: Shape, dtype: DType, is_read_only: bool = False
    ) -> None:
        self._device = device
        self._region = region
        self._shape = shape
        self._dtype = dtype
        self._address = region.address
        self._is_read_only = is_read_only  # as another library's memory may be
        is_huge = region.memory.nbytes >= device._backend.max_cached_bytes
        self._tag = _tag(device, dtype, shape, self._address % 256, is_read_only, is_huge)

    @property
    def device(self) -> Device:
        return self._device

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> int:
        return prod(self._shape)

    @property
    def nbytes(self) -> int:
        return self._region.nbytes

    @submitting
    def numpy(self, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """Waits for the device, then copies into `out` or a new NumPy array."""
        if OPEN and recording_on(self._device):
            raise ArgumentError(
                "An array is read inside a recording, where nothing has run yet.\n"
                "Read it after the `with` block and graph.run()."
            )
        if out is not None:
            self._check_out(out)
        is_direct = out is not None and out.flags.c_contiguous and out.dtype == self._dtype
        result = np.asarray(out) if is_direct else np.empty(self._shape, self._dtype)
        if self._region.nbytes:
            self._device._backend.queue.read(self._region, flat_bytes(result))
        else:
            self._device.wait()
        if out is None:
            return result
        if not is_direct:
            out[...] = result
        return out

    def item(self) -> Any:
        """Waits for the device, then gives the only element as a Python number."""
        if self.size != 1:
            raise ArgumentError(
                f"item(): the array has shape {self._shape}. Index one element, or use .numpy()."
            )
        return self.numpy().item()

    @submitting
    def write(self, data: object) -> None:
        """Replaces the contents, after the work already submitted. A recording keeps a copy of `data`."""
        if isinstance(data, Array):
            self.copy_from(data)
            return
        self._check_writable("write()")
        if is_tensor(data):
            data = to_copy_from(self._device, data, self._dtype, "write()")
            if isinstance(data, Array):
                self._check_shape(data._shape, "write()")
                self.copy_from(snapshot(data) if OPEN and recording_on(self._device) else data)
                return
        host = converted(data, self._dtype, "write()")
        self._check_shape(host.shape, "write()")
        if not host.size:
            return
        backend = self._device._backend
        if OPEN and (recording := recording_on(self._device)):
            recording.transfer(Copy(self._region, upload(backend, flat_bytes(host))))
        else:
            backend.queue.write(self._region, flat_bytes(host))

    @submitting
    def fill(self, value: object) -> None:
        """Sets every element to `value`, or every row if it is a sequence as long as the last axis.

        A recording reads a Variable or a Counter each time it runs.
        """
        if isinstance(value, Array):
            raise ArgumentError("fill(): the value is a device array. Use .copy_from() for that.")
        self._check_writable("fill()")
        fill_region(
            self._device, self._region, value, partial(_pattern, self._shape, self._dtype), self._dtype
        )

    @submitting
    def copy_from(self, other: object) -> None:
        """Copies an array or a texture of this device, or another library's array on it. The two may overlap."""
        from ._texture import Texture

        self._check_writable("copy_from()")
        if isinstance(other, Texture):
            copy_region(self._device, self._region, other._region_like(self))
            return
        if not isinstance(other, Array) and is_tensor(other):
            other = borrowed(self._device, other, "copy_from()", "source")
        if not isinstance(other, Array):
            raise ArgumentError(f"copy_from(): the source is {describe(other)}. Use .write() for host data.")
        if other._device is not self._device:
            raise ArgumentError(
                f"copy_from(): the source is on the device '{other._device.name}', but this array is on "
                f"'{self._device.name}'. Go through the host with .write(other.numpy())."
            )
        if other._dtype != self._dtype:
            raise ArgumentError(
                f"copy_from(): the source is {other._dtype}, but this array is {self._dtype}. "
                "Copy its bits with other.view(dtype), or convert it with .write(other.numpy())."
            )
        self._check_shape(other._shape, "copy_from()")
        copy_region(self._device, self._region, other._region)

    def view(self, dtype: DTypeLike) -> Array:
        """The same bytes as another dtype. The last axis grows or shrinks, as in NumPy."""
        new = device_dtype(dtype, "view()")
        if new != np.dtype(dtype):
            raise ArgumentError("view(): device arrays have the machine's byte order. Pass a native dtype.")
        shape = self._shape
        if new.itemsize != self._dtype.itemsize:
            row_bytes = prod(shape[-1:]) * self._dtype.itemsize
            if row_bytes % new.itemsize:
                raise ArgumentError(
                    f"view(): the last axis holds {row_bytes} bytes, which is not a multiple of the "
                    f"{new.itemsize} that {new} takes. Reshape or slice the array first."
                )
            shape = (*shape[:-1], row_bytes // new.itemsize)
        return self._like(self._place, shape + new.shape, new.base)

    def reshape(self, *shape: int | tuple[int, ...]) -> Array:
        """A view with another shape. One side may be -1."""
        sides = shape[0] if len(shape) == 1 else shape
        return self._like(self._place, reshaped(self._shape, sides), self._dtype)

    def __getitem__(self, index: Any) -> Array:
        """A view: by ints, contiguous slices and Counters, or by a field's name."""
        place = self._place
        if isinstance(index, str):
            offset, shape, dtype = field_of(self._shape, self._dtype, index)
            moves = place.moves
        else:
            dtype = self._dtype
            first, shape, counted = sliced(self._shape, index)
            offset = first * dtype.itemsize
            moves = place.moves + tuple(each._replace(step=each.step * dtype.itemsize) for each in counted)
            if len(moves) > MOST_MOVES:
                raise ArgumentError(f"A view can follow at most {MOST_MOVES} Counters. Reshape the array.")
        region = Region(place.memory, place.offset + offset, prod(shape) * dtype.itemsize, (), moves)
        return self._like(region, shape, dtype)

    def __setitem__(self, index: Any, value: object) -> None:
        """Fills or writes the view at `index`."""
        view = self[index]
        if isinstance(value, Array):
            view.copy_from(value)
            return
        if isinstance(value, Variable | Counter):
            view.fill(value)
            return
        if is_tensor(value) and getattr(value, "shape", view.shape) == view.shape:
            view.write(value)
            return
        host = converted(value, view._dtype, "assignment")
        if host.ndim < view.ndim and host.shape == view.shape[view.ndim - host.ndim :]:
            view.fill(host)
        else:
            view.write(host)

    def __len__(self) -> int:
        if not self._shape:
            raise TypeError("An array of shape () has no length. Read its value with .numpy().")
        return self._shape[0]

    def __bool__(self) -> NoReturn:
        """Or Python would go by the length, and `while changed:` would never end."""
        raise TypeError("A device array is neither true nor false. Test its .numpy(), or use `is not None`.")

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("np.asarray() copies a device array. To share its memory, use np.from_dlpack().")
        return np.asarray(self.numpy(), dtype)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """For another library's `from_dlpack`, which then shares the memory."""
        from ._interop.exports import capsule_of

        return capsule_of(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device._backend.sharing.place

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        from ._interop.exports import cuda_interface_of

        return cuda_interface_of(self)

    def __reduce__(self) -> NoReturn:
        raise TypeError("A device array cannot be pickled or copied this way. Use .numpy() or dev.array().")

    def __repr__(self) -> str:
        return f"<Array shape={self._shape} dtype={self._dtype} on {self._device.name}>"

    @property
    def _place(self) -> Region:
        """That its views are made of."""
        return self._region

    def _like(self, region: Region, shape: Shape, dtype: DType) -> Array:
        kind = MovingView if region.moves else Array
        return kind(self._device, region, shape, dtype, self._is_read_only)

    def _check_writable(self, caller: str) -> None:
        if self._is_read_only:
            raise ArgumentError(
                f"{caller}: this array shares memory that its owner says is read-only. Work on a copy from "
                "dev.array()."
            )

    def _check_shape(self, shape: Shape, caller: str) -> None:
        is_flat = len(shape) <= 1 or len(self._shape) <= 1
        if shape != self._shape and not (is_flat and prod(shape) == self.size):
            fix = "Reshape or slice one of them" if shape else "Use .fill() to set every element"
            raise ArgumentError(
                f"{caller}: the source has shape {shape}, but this array has shape {self._shape}. {fix}."
            )

    def _check_out(self, out: object) -> None:
        if not isinstance(out, np.ndarray):
            problem = f"is {describe(out)}"
        elif out.shape != self._shape or native(out.dtype) != self._dtype:
            problem = f"is {out.dtype} of shape {out.shape}"
        elif not out.flags.writeable:
            problem = "is read-only"
        else:
            return
        raise ArgumentError(
            f"numpy(): out {problem}. Pass a writable NumPy array of {self._dtype} and shape {self._shape}."
        )


class MovingView(Array):
    """`array[counter]`. A recording follows the Counter, and anything else takes its present value."""

    __slots__ = ("_moving",)
    _tag = None  # so that no call with it is cached

    def __init__(
        self, device: Device, region: Region, shape: Shape, dtype: DType, is_read_only: bool
    ) -> None:
        self._device, self._moving, self._shape, self._dtype = device, region, shape, dtype
        self._is_read_only = is_read_only

    @property
    def _place(self) -> Region:
        return self._moving

    @property
    def _region(self) -> Region:  # type: ignore[override]
        return self._moving if OPEN and recording_on(self._device) else self._present()._region

    @property
    def nbytes(self) -> int:
        return self._moving.nbytes

    def __dlpack__(self, **options: Any) -> Any:
        return self._present().__dlpack__(**options)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return self._present().__cuda_array_interface__

    def _present(self) -> Array:
        region, offset = self._moving, self._moving.offset
        for counter, step, length in region.moves:
            assert isinstance(counter, Counter)
            if not 0 <= counter.value < length:
                raise OutOfRangeError(
                    f"A Counter is {counter.value}, but it is an index of an axis of length {length}. "
                    "Set its .value back."
                )
            offset += step * counter.value
        return self._like(Region(region.memory, offset, region.nbytes), self._shape, self._dtype)


def _pattern(shape: Shape, dtype: DType, value: object) -> bytes:
    pattern = converted(value, dtype, "fill()")
    if pattern.ndim and pattern.shape != shape[-pattern.ndim :]:
        raise ArgumentError(
            f"fill(): the value has shape {pattern.shape}, but the array has shape {shape}. "
            "Pass one element, or one row."
        )
    return pattern.tobytes()


def borrowed(device: Device, tensor: object, caller: str, name: str) -> Array:
    """Another library's array as one of ours, with the same memory."""
    from ._interop import imports

    try:
        return Array(device, *imports.borrow(device._backend, tensor))
    except Mismatch as mismatch:
        raise imports.refusal(caller, name, mismatch) from None


def to_copy_from(device: Device, tensor: object, dtype: DType | None, caller: str) -> object:
    """Another library's array as one of ours if the device can copy it as it is, and otherwise as host data."""
    from ._interop import imports

    try:
        source = imports.to_copy_from(device._backend, tensor, dtype)
    except Mismatch as mismatch:
        raise imports.refusal(caller, "data", mismatch) from None
    return Array(device, *source) if isinstance(source, imports.Borrowed) else source


def snapshot(source: Array) -> Array:
    """A copy that is submitted at once, also inside a recording."""
    twin = source._device._allocate(source._shape, source._dtype, zeroed=False)
    if source.nbytes:
        source._device._backend.queue.submit(Copy(twin._region, source._region))
    return twin
