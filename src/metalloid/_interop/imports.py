"""Imports another library's array: borrows its memory where the device can use that, or else reads it as host data."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from metalloid._arguments.dtypes import DType, Shape
from metalloid._arguments.host import native
from metalloid._arguments.wording import Mismatch
from metalloid._backends.base import Backend
from metalloid._backends.commands import Region
from metalloid._backends.sharing import HOST_KINDS, METAL, Loan, bytes_at
from metalloid._errors import ArgumentError

from . import libraries
from .tensors import Tensor, Withheld, host_copy_of, place_name, tensor_of


class Borrowed(NamedTuple):
    region: Region
    shape: Shape
    dtype: DType
    is_read_only: bool


def borrow(backend: Backend, source: object) -> Borrowed:
    """Raises Mismatch unless kernels can use its memory as it is."""
    tensor = tensor_of(source, backend.sharing)
    if not backend.sharing.reaches(tensor.place):
        raise Mismatch(
            f"is on the device '{place_name(tensor.place)}'",
            f"The device '{backend.name}' cannot use that memory: move it there with its own library, or copy "
            "it with dev.array({name}).",
        )
    if not tensor.is_contiguous:
        raise Mismatch(
            f"is not contiguous (shape {tensor.shape}, strides of {tensor.strides} bytes)",
            f"A kernel sees memory in C order, without gaps: pass {libraries.contiguous_spelling(source)}, "
            "which is a copy, and read any results from that.",
        )
    dtype = tensor.dtype
    if dtype.hasobject or dtype.kind not in "biufcV" or not dtype.itemsize or native(dtype) != dtype:
        raise Mismatch(f"is '{dtype}'", "Pass numbers, or structs of numbers, in the machine's byte order.")
    return Borrowed(_region_of(backend, tensor, source), tensor.shape, dtype, tensor.is_read_only)


def refusal(caller: str, name: str, mismatch: Mismatch) -> ArgumentError:
    return ArgumentError(f"{caller}: the {name} {mismatch.problem}.\n{mismatch.fix.replace('{name}', name)}")


def to_copy_from(backend: Backend, source: Any, dtype: DType | None) -> Borrowed | NDArray[Any]:
    """Borrowed if the device can copy it to an array of `dtype`, and otherwise host data."""
    try:
        return _borrowed_or_read(backend, source, dtype)
    except Withheld:
        with suppress(TypeError, ValueError, RuntimeError):  # its library may still make a NumPy array of it
            if not (host := np.asarray(source)).dtype.hasobject:
                return host
        raise


def _borrowed_or_read(backend: Backend, source: Any, dtype: DType | None) -> Borrowed | NDArray[Any]:
    tensor = tensor_of(source, backend.sharing)
    if backend.sharing.reaches(tensor.place):
        region = _region_of(backend, tensor, source)
        if tensor.is_contiguous and (dtype is None or dtype == tensor.dtype):
            return Borrowed(region, tensor.shape, tensor.dtype, tensor.is_read_only)
        if tensor.place[0] not in HOST_KINDS:
            spanned = np.empty(region.nbytes, np.uint8)
            backend.queue.read(region, spanned)
            return _strided(tensor, spanned)
    on_host = tensor if tensor.place[0] in HOST_KINDS else host_copy_of(source)
    if on_host is None:
        raise Mismatch(
            f"is on the device '{place_name(tensor.place)}'",
            "Its library will not copy it to the host through DLPack: make a NumPy array of it first.",
        )
    lowest, nbytes = on_host.span
    return _strided(on_host, bytes_at(on_host.data + on_host.offset + lowest, nbytes, on_host.owner))


def _strided(tensor: Tensor, spanned: NDArray[np.uint8]) -> NDArray[Any]:
    if not spanned.size:
        return np.empty(tensor.shape, tensor.dtype)
    return np.ndarray(tensor.shape, tensor.dtype, spanned, -tensor.span[0], tensor.strides)


def _region_of(backend: Backend, tensor: Tensor, source: object) -> Region:
    """All the bytes that it spans."""
    lowest, nbytes = tensor.span
    if not nbytes:
        return Region(backend.allocate(0, zeroed=False), 0, 0)
    base, offset = tensor.data, tensor.offset + lowest
    if tensor.place[0] == METAL:
        allocated = offset + nbytes
    else:
        start = base + offset
        base, allocated = libraries.allocation_of(source)
        if not base <= start <= base + allocated - nbytes:
            base, allocated = start, nbytes
        offset = start - base
    try:
        return backend.sharing.borrow(Loan(base, allocated, offset, nbytes, tensor.owner, tensor.stream))
    except BufferError as error:
        raise Withheld(error) from None
