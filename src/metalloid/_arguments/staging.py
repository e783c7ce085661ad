"""Lets a direct call take NumPy arrays, by copying them to temporary device memory and, if need be, back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from metalloid._backends.base import Backend
from metalloid._backends.commands import Region

from .host import contiguous, flat_bytes, native
from .wording import Mismatch, ParameterSite


def upload(backend: Backend, data: NDArray[np.uint8]) -> Region:
    """A new allocation that holds the flat and contiguous `data`."""
    region = Region(backend.allocate(data.size, zeroed=False), 0, data.size)
    if data.size:
        backend.queue.write(region, data)
    return region


@dataclass
class _Staged:
    array: NDArray[Any]
    region: Region
    site: ParameterSite
    may_be_written: bool


class Staging:
    """The NumPy arrays of one call: copied in, and copied back where the kernel may write them."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._staged: list[_Staged] = []

    def add(self, array: NDArray[Any], site: ParameterSite, may_be_written: bool) -> Region:
        for staged in self._staged:
            if _is_same_buffer(array, staged.array):
                if may_be_written and not (staged.may_be_written and staged.array.flags.writeable):
                    staged.array, staged.site, staged.may_be_written = array, site, True
                return staged.region
        for staged in self._staged:
            if (may_be_written or staged.may_be_written) and np.shares_memory(array, staged.array):
                raise Mismatch(
                    f"is a NumPy array that partly overlaps '{staged.site.parameter.name}'",
                    "Each would be copied on its own, and the kernel may write one of them: make one array "
                    "with dev.array() and pass slices of it.",
                )
        region = upload(self._backend, flat_bytes(contiguous(array)))
        self._staged.append(_Staged(array, region, site, may_be_written))
        return region

    def copy_back(self) -> None:
        lost: ParameterSite | None = None
        for staged in self._staged:
            array = staged.array
            if not staged.may_be_written or not array.size:
                continue
            dtype = native(array.dtype)
            if array.flags.writeable and array.flags.c_contiguous and array.dtype == dtype:
                self._backend.queue.read(staged.region, flat_bytes(array))
                continue
            result = np.empty(array.shape, dtype)
            self._backend.queue.read(staged.region, flat_bytes(result))
            if array.flags.writeable:
                array[...] = result
            elif not _has_same_bits(result, array):
                lost = staged.site
        # Many kernels leave `const` off their inputs, so a read-only array is refused only once written.
        if lost is not None:
            raise lost.refusal(
                Mismatch(
                    "is a read-only NumPy array",
                    "The kernel ran and wrote to it: pass {name}.copy() instead.",
                )
            )


def _is_same_buffer(first: NDArray[Any], second: NDArray[Any]) -> bool:
    """Whether both would give the device the same bytes, from the same place."""
    if first is second:
        return True
    if not np.may_share_memory(first, second) or first.ctypes.data != second.ctypes.data:
        return False
    if (first.shape, first.strides, first.dtype) == (second.shape, second.strides, second.dtype):
        return True
    return first.nbytes == second.nbytes and all(
        array.flags.c_contiguous and array.dtype == native(array.dtype) for array in (first, second)
    )


def _has_same_bits(first: NDArray[Any], second: NDArray[Any]) -> bool:
    """Padding aside; a NaN equals itself."""
    if first.dtype.names is not None:
        return all(_has_same_bits(first[name], second[name]) for name in first.dtype.names)
    return contiguous(first).tobytes() == contiguous(second).tobytes()
