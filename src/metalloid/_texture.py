"""Images, rows and volumes of texels on a device."""

from __future__ import annotations

from functools import lru_cache
from math import prod
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._arguments.host import flat_bytes
from ._arguments.pixels import (
    Geometry,
    geometry_of,
    host_pixels,
    named_format,
    texels,
    usual_format,
    with_format,
)
from ._arguments.staging import upload
from ._arguments.views import as_shape
from ._array import Array
from ._backends.commands import Copy, Image, Size, TextureKind
from ._errors import ArgumentError, DeviceError
from ._formats import Format
from ._observers import submitting
from ._recording import OPEN, recording_on

if TYPE_CHECKING:
    from ._device import Device


@lru_cache(maxsize=4096)
def tag_of(device: Device, kind: TextureKind, format_: Format, size: Size) -> object:
    """Textures that share a tag differ only in their address."""
    return object()


class Texture:
    """A texture on a device. Make one with `dev.texture`."""

    __module__ = "metalloid"
    __slots__ = ("__weakref__", "_address", "_device", "_geometry", "_image", "_size", "_tag")

    def __init__(self, device: Device, image: Image, geometry: Geometry) -> None:
        self._device = device
        self._image = image
        self._geometry = geometry
        self._size = image.size
        self._address = image.memory.address
        self._tag = tag_of(device, image.kind, image.format, image.size)

    @property
    def device(self) -> Device:
        return self._device

    @property
    def shape(self) -> tuple[int, ...]:
        """That of `.numpy()`: the width comes after the height, and any channels come last."""
        return self._geometry.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of `.numpy()`."""
        return self._image.format.dtype

    @property
    def format(self) -> str:
        """Such as "rgba8unorm"."""
        return self._image.format.name

    @property
    def kind(self) -> str:
        """One of "1d", "2d", "3d", "1d_array", "2d_array" and "buffer"."""
        return self._image.kind

    @submitting
    def numpy(self) -> NDArray[Any]:
        """Waits for the device, then copies the stored numbers into a new NumPy array."""
        if OPEN and recording_on(self._device):
            raise ArgumentError(
                "A texture is read inside a recording, where nothing has run yet.\n"
                "Read it after the `with` block and graph.run()."
            )
        stored = np.empty((*self._geometry.sides, self._image.format.channels), self.dtype)
        self._device._backend.queue.read_image(self._image, flat_bytes(stored))
        return np.ascontiguousarray(stored[..., : self._geometry.channels]).reshape(self.shape)

    @submitting
    def write(self, data: object) -> None:
        """Replaces the contents, after the work already submitted. A recording keeps a copy of `data`."""
        format_, backend = self._image.format, self._device._backend
        if isinstance(data, Texture | Array):
            raise ArgumentError(
                "write(): the data is on a device already. Copy it with a kernel, or through the host with "
                ".write(other.numpy())."
            )
        stored = texels(host_pixels(data, format_, "write()"), self._geometry, format_, "write()")
        if OPEN and (recording := recording_on(self._device)):
            recording.transfer(Copy(self._image.region, upload(backend, flat_bytes(stored))))
        else:
            backend.queue.write_image(self._image, flat_bytes(stored))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("A texture cannot become a NumPy array without a copy.")
        return np.asarray(self.numpy(), dtype)

    def __reduce__(self) -> NoReturn:
        raise TypeError("A texture cannot be pickled or copied this way. Use .numpy() or dev.texture().")

    def __repr__(self) -> str:
        return f"<Texture {self.kind} shape={self.shape} format={self.format} on {self._device.name}>"


def make_texture(
    device: Device, data: object, shape: Any, format_name: str | None, kind: str | None
) -> Texture:
    if (data is None) == (shape is None):
        raise ArgumentError(
            "texture(): pass either data, or shape= and format= for a texture of zeros, as in "
            'dev.texture(shape=(480, 640), format="rgba8unorm").'
        )
    if isinstance(data, Texture):  # its numbers alone would not say that it is BGRA or sRGB
        format_name, kind = format_name or data.format, kind or data.kind
    format_ = None if format_name is None else named_format(format_name)
    if data is None:
        format_ = format_ or named_format("rgba8unorm")
        geometry = geometry_of(as_shape(shape, "texture()"), kind)
        if geometry.channels is None and format_.channels > 1:
            geometry = geometry._replace(channels=format_.channels)
        return _allocate(device, with_format(geometry, format_), format_, zeroed=True)

    pixels = host_pixels(data, format_, "texture()")
    geometry = geometry_of(pixels.shape, kind)
    if format_ is None:
        format_ = usual_format(pixels.dtype, geometry.channels or 1)
        pixels = host_pixels(pixels, format_, "texture()")
    texture = _allocate(device, with_format(geometry, format_), format_, zeroed=False)
    device._backend.queue.write_image(
        texture._image, flat_bytes(texels(pixels, geometry, format_, "texture()"))
    )
    return texture


def _allocate(device: Device, geometry: Geometry, format_: Format, *, zeroed: bool) -> Texture:
    nbytes = prod(geometry.sides) * format_.texel_bytes
    if nbytes > device.limits.max_buffer_bytes:
        raise DeviceError(
            f"A texture of shape {geometry.shape} and format '{format_.name}' takes {nbytes} bytes, but "
            f"'{device.name}' has memory for at most {device.limits.max_buffer_bytes}. Work in smaller pieces."
        )
    image = device._backend.allocate_image(geometry.kind, format_, geometry.size, zeroed=zeroed)
    return Texture(device, image, geometry)
