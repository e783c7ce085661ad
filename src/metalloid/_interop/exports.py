"""Exports an array to another library, as a DLPack capsule or a `__cuda_array_interface__`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from metalloid._backends.sharing import CPU, CUDA, Place

from . import dlpack
from .tensors import place_name

if TYPE_CHECKING:
    from metalloid._array import Array


def capsule_of(
    array: Array,
    stream: int | None,
    max_version: tuple[int, int] | None,
    wanted: Place | None,
    copy: bool | None,
) -> Any:
    """The errors are those that the array API standard names."""
    sharing = array.device._backend.sharing
    place = sharing.place if wanted is None else (int(wanted[0]), int(wanted[1]))
    if place not in (sharing.place, (CPU, 0)):
        raise BufferError(
            f"The array is on '{array.device.name}', and cannot be given to '{place_name(place)}'. Take it "
            "where it is, and move it with the other library."
        )
    if stream is not None and (not isinstance(stream, int) or stream < -1):
        raise TypeError(f"stream={stream!r} is not a stream. Pass its handle as an int, or None.")
    if stream not in (None, -1) and sharing.place[0] != CUDA:
        raise ValueError(f"The device '{array.device.name}' has no streams. Pass stream=None.")

    if copy:
        array = array.device.array(array)
    flags = dlpack.IS_COPY if copy else dlpack.READ_ONLY if array._is_read_only else 0
    owner: object = array._region.memory
    if place == sharing.place:
        data = sharing.lend(array._region, stream)
    elif (address := sharing.lend_to_host(array._region)) is not None:
        data = address, 0
    elif copy is False:
        raise BufferError(f"The array is on '{array.device.name}', so the host can have only a copy of it.")
    else:
        owner = host = array.numpy()
        data, flags = (host.ctypes.data, 0), dlpack.IS_COPY
    versioned = max_version is not None and max_version[0] >= dlpack.VERSION[0]
    return dlpack.make_capsule(data, place, array.shape, array.dtype, flags, owner, versioned)


def cuda_interface_of(array: Array) -> dict[str, Any]:
    sharing = array.device._backend.sharing
    if sharing.cuda_stream is None:
        raise AttributeError(f"An array on '{array.device.name}' has no __cuda_array_interface__.")
    address, _ = sharing.lend(array._region, None)
    return {
        "version": 3,
        "shape": array.shape,
        "typestr": array.dtype.str,
        "descr": array.dtype.descr if array.dtype.names else [("", array.dtype.str)],
        "data": (address if array.size else 0, array._is_read_only),
        "strides": None,
        "stream": sharing.cuda_stream,
    }
