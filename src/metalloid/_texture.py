"""Images, rows and volumes of texels on a device."""

from __future__ import annotations

from functools import lru_cache, partial
from math import prod
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._arguments.host import flat_bytes, is_tensor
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
from ._arguments.wording import describe
from ._array import Array, borrowed
from ._backends.commands import Copy, Image, Region, Size, TextureKind
from ._errors import ArgumentError, DeviceError
from ._formats import Format
from ._observers import submitting
from ._recording import OPEN, recording_on
from ._transfers import copy_region, fill_region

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
                "write(): the data is on a device already. Copy it with .copy_from(), or through the host with "
                ".write(other.numpy())."
            )
        stored = texels(host_pixels(data, format_, "write()"), self._geometry, format_, "write()")
        if OPEN and (recording := recording_on(self._device)):
            recording.transfer(Copy(self._image.region, upload(backend, flat_bytes(stored))))
        else:
            backend.queue.write_image(self._image, flat_bytes(stored))

    @submitting
    def fill(self, value: object) -> None:
        """Sets every texel to these stored numbers, or every channel to one. A recording follows a Variable."""
        format_ = self._image.format
        fill_region(self._device, self._image.region, value, partial(_texel, format_), format_.dtype)

    @submitting
    def copy_from(self, other: object) -> None:
        """Copies a texture of the same size and format, or an array of its stored numbers, on this device."""
        if not isinstance(other, Array | Texture) and is_tensor(other):
            other = borrowed(self._device, other, "copy_from()", "source")
        if isinstance(other, Array):
            copy_region(self._device, self._region_like(other), other._region)
            return
        if not isinstance(other, Texture):
            raise ArgumentError(f"copy_from(): the source is {describe(other)}. Use .write() for host data.")
        self._check_device(other)
        if (other._size, other.format) != (self._size, self.format):
            raise ArgumentError(
                f"copy_from(): the source is {other.format} of shape {other.shape}, but this texture is {self.format} "
                f"of shape {self.shape}. Convert it with a kernel."
            )
        copy_region(self._device, self._image.region, other._image.region)

    def _region_like(self, array: Array) -> Region:
        """Its texels, if the array can hold just those."""
        self._check_device(array)
        sides, channels = self._geometry.sides, self._image.format.channels
        shapes = [(*sides, channels), (prod(sides) * channels,), *[sides] * (channels == 1)]
        if array.dtype != self.dtype or array.shape not in shapes:
            raise ArgumentError(
                f"copy_from(): the array is {array.dtype} of shape {array.shape}, but a '{self.format}' texture "
                f"stores {self.dtype} of shape {sides if channels == 1 else shapes[0]}.\n"
                "Use an array like that, or convert with a kernel."
            )
        return self._image.region

    def _check_device(self, other: Array | Texture) -> None:
        if other.device is not self._device:
            raise ArgumentError(
                f"copy_from(): one is on the device '{other.device.name}', and the other on '{self._device.name}'. "
                "Go through the host with .write(other.numpy())."
            )

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("A texture cannot become a NumPy array without a copy.")
        return np.asarray(self.numpy(), dtype)

    def __reduce__(self) -> NoReturn:
        raise TypeError("A texture cannot be pickled or copied this way. Use .numpy() or dev.texture().")

    def __repr__(self) -> str:
        return f"<Texture {self.kind} shape={self.shape} format={self.format} on {self._device.name}>"


def _texel(format_: Format, value: object) -> bytes:
    numbers = host_pixels(value, format_, "fill()")
    if numbers.ndim > 1:
        raise ArgumentError(
            f"fill(): the value has shape {numbers.shape}. Pass one number, or one for each channel."
        )
    if numbers.ndim == 0:
        return numbers.tobytes() * format_.channels
    return texels(numbers[None], geometry_of((1,), "1d"), format_, "fill()").tobytes()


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
