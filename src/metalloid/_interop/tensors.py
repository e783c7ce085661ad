"""Describes another library's array as a `Tensor`, so that the other modules need not know which protocol it speaks."""

from dataclasses import dataclass
from functools import cache
from math import prod
from typing import Any

import numpy as np

from metalloid._arguments.dtypes import DType, Shape
from metalloid._arguments.wording import Mismatch
from metalloid._backends.sharing import CPU, CUDA, CUDA_HOST, CUDA_MANAGED, HOST_KINDS, METAL, Place, Sharing
from metalloid._errors import Error

from . import dlpack, libraries

_PLACE_NAMES = {CPU: "cpu", CUDA_HOST: "cpu", CUDA: "cuda", CUDA_MANAGED: "cuda", METAL: "metal"}


class Withheld(Mismatch):
    """The owner would not share it."""

    def __init__(self, error: Exception) -> None:
        super().__init__(
            f"cannot be shared ({type(error).__name__}: {error})",
            "Pass a dense array of numbers on one device.",
        )


@dataclass(slots=True)
class Tensor:
    place: Place
    data: int  # an address, or on Metal an id<MTLBuffer>
    offset: int  # from there to the first element
    shape: Shape
    strides: Shape | None  # in bytes; None for C order
    dtype: DType
    is_read_only: bool
    owner: object
    stream: int | None = None

    @property
    def is_contiguous(self) -> bool:
        if self.strides is None or 0 in self.shape:
            return True
        expected = self.dtype.itemsize
        for side, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if side != 1 and stride != expected:
                return False
            expected *= side
        return True

    @property
    def span(self) -> tuple[int, int]:
        """Where its lowest byte is, counted from the first element, and the bytes from there to its end."""
        if self.strides is None or 0 in self.shape:
            return 0, prod(self.shape) * self.dtype.itemsize
        reaches = [(side - 1) * stride for side, stride in zip(self.shape, self.strides, strict=True)]
        return sum(min(reach, 0) for reach in reaches), sum(map(abs, reaches)) + self.dtype.itemsize


def place_name(place: Place) -> str:
    kind, number = place
    name = _PLACE_NAMES.get(kind, f"DLPack type {kind}")
    return f"{name}:{number}" if number and kind not in HOST_KINDS else name


def tensor_of(source: Any, sharing: Sharing) -> Tensor:
    """Where it lies. If the device reaches that, its work will come after the owner's work so far."""
    libraries.check_is_plain(source)
    if isinstance(source, np.ndarray):  # whose DLPack has neither structs nor bfloat16
        address, is_read_only = source.__array_interface__["data"]
        return Tensor((CPU, 0), address, 0, source.shape, source.strides, source.dtype, is_read_only, source)
    try:
        if libraries.is_ordinary_torch(source):
            tensor = _from_torch(source)
        elif _needs_cuda_interface(source):
            tensor = _from_cuda_interface(source, sharing)
        else:
            place = (
                tuple(map(int, source.__dlpack_device__())) if hasattr(source, "__dlpack_device__") else ()
            )
            stream = sharing.import_stream if place and sharing.reaches((place[0], place[1])) else None
            tensor = _from_capsule(source, _capsule_of(source, stream))
    except (Mismatch, Error):
        raise
    except Exception as error:
        raise Withheld(error) from None
    if not tensor.data and 0 not in tensor.shape:
        raise Mismatch("has no memory", "Pass an array that holds its numbers.")
    if tensor.place[0] == METAL:
        libraries.finish_metal_work(source)
    return tensor


def host_copy_of(source: Any) -> Tensor | None:
    """None unless the owner will copy it to the host."""
    try:
        capsule = source.__dlpack__(max_version=dlpack.VERSION, dl_device=(CPU, 0), copy=True)
        tensor = _from_capsule(source, capsule)
    except Exception:
        return None
    return tensor if tensor.place[0] in HOST_KINDS else None


def _needs_cuda_interface(source: object) -> bool:
    has_fields = getattr(getattr(source, "dtype", None), "names", None)  # which DLPack cannot describe
    return not hasattr(source, "__dlpack__") or bool(
        has_fields and hasattr(source, "__cuda_array_interface__")
    )


def _unknown_type(name: object) -> Mismatch:
    return Mismatch(f"is {name}", "Metal has no such type: convert it, or pass a view of its bytes as uint8.")


@cache
def _dtype_from_torch(dtype: object) -> DType | None:
    return dlpack.dtype_named(str(dtype).removeprefix("torch."))


def _from_torch(source: Any) -> Tensor:
    """By its attributes, since its `__dlpack__` alone takes as long as many launches."""
    dtype = _dtype_from_torch(source.dtype)
    if dtype is None:
        raise _unknown_type(source.dtype)
    strides = None if source.is_contiguous() else tuple(step * dtype.itemsize for step in source.stride())
    place = (CUDA, source.get_device()) if source.is_cuda else (CPU, 0)
    stream = libraries.torch_stream(place[1]) if source.is_cuda else None
    owner = source, source.untyped_storage()
    return Tensor(place, source.data_ptr(), 0, tuple(source.shape), strides, dtype, False, owner, stream)


def _capsule_of(source: Any, stream: int | None) -> object:
    options = {} if stream is None else {"stream": stream}
    try:
        return source.__dlpack__(max_version=dlpack.VERSION, **options)
    except TypeError:  # a library from before DLPack 1.0
        return source.__dlpack__(**options)


def _from_capsule(source: object, capsule: object) -> Tensor:
    raw, flags = dlpack.contents(capsule)
    dtype = dlpack.dtype_from(raw.code, raw.bits)
    if dtype is None or raw.lanes != 1:
        raise _unknown_type(getattr(source, "dtype", f"of DLPack type {raw.code} with {raw.bits} bits"))
    ndim = raw.ndim
    strides = tuple([stride * dtype.itemsize for stride in raw.strides[:ndim]]) if raw.strides else None
    # A write to a copy would be lost.
    is_read_only = bool(flags & (dlpack.READ_ONLY | dlpack.IS_COPY)) or libraries.is_immutable(source)
    place, shape = (raw.device_type, raw.device_id), tuple(raw.shape[:ndim])
    return Tensor(place, raw.data, raw.byte_offset, shape, strides, dtype, is_read_only, (capsule, source))


def _from_cuda_interface(source: Any, sharing: Sharing) -> Tensor:
    interface = source.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise Mismatch("has a mask", "A kernel would not see it: pass the data and the mask as two arrays.")
    (address, is_read_only), shape = interface["data"], tuple(map(int, interface["shape"]))
    dtype = np.dtype(interface["typestr"])
    if dtype.kind == "V" and any(field[0] for field in interface.get("descr", ())):
        dtype = np.lib.format.descr_to_dtype(interface["descr"])
    place = sharing.place if 0 in shape else sharing.place_of_cuda_address(address)
    if place is None:
        raise Mismatch(f"has the address {address:#x}", "That is not GPU memory, or it has been freed.")
    strides = None if interface.get("strides") is None else tuple(map(int, interface["strides"]))
    return Tensor(
        place, address or 0, 0, shape, strides, dtype, is_read_only, source, interface.get("stream")
    )
