"""Makes the arrays and textures of `metalloid run` from files, lists or zeros, to fit each parameter's type."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

import metalloid as mt
from metalloid._arguments.dtypes import DType, Shape, dtype_of
from metalloid._arguments.host import converted, native
from metalloid._arguments.pixels import geometry_of, named_format, texels, usual_format
from metalloid._msl.types import Atomic, FixedArray, Opaque, TextureType, Type, Vector

from .datafiles import Loaded, note


@dataclass
class Resource:
    held: mt.Array | mt.Texture
    extent: Shape  # in elements or texels, in NumPy's order
    is_image: bool = False  # if so, a third side of `extent` counts channels
    lanes: int | None = None  # to show of its last axis, if the rest is padding

    @property
    def shape(self) -> Shape:
        return self.held.shape if self.lanes is None else (*self.held.shape[:-1], self.lanes)

    def check_is_picture(self, name: str) -> None:
        if self.held.dtype.names or self.held.dtype.kind == "c":
            raise mt.ArgumentError(f"'{name}' holds structs, which an image cannot. Save it as .npy.")
        shape = self.shape
        if len(self.extent) < 2 or 0 in shape or not (len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4)):
            raise mt.ArgumentError(
                f"'{name}' has shape {self.extent}, but an image is (height, width), with 1 to 4 channels.\n"
                f"Save it as .npy, or give it a shape, as in {name}=zeros:480,640."
            )

    def result(self, *, as_image: bool) -> NDArray[Any]:
        data = self.held.numpy()
        if as_image and isinstance(self.held, mt.Texture) and self.held.format.startswith("bgra"):
            return data[..., [2, 1, 0, 3][: data.shape[-1]]]
        return data if self.lanes is None else data[..., : self.lanes]


def _stored(element: Type) -> tuple[DType, Shape]:
    """The dtype and the shape of one element in an array, padding included."""
    one = dtype_of(FixedArray(element, 1))
    return one.base, one.shape[1:]


def _padded_lanes(element: Type) -> int | None:
    return 3 if isinstance(element, Vector) and element.length == 3 and not element.packed else None


def needs_own_shape(element: Type) -> bool:
    """Whether there is no reason to think that the kernel has one such element for each thread."""
    return isinstance(element, Atomic | Opaque)


def zero_buffer(dev: mt.Device, element: Type, extent: Shape) -> Resource:
    dtype, inner = _stored(element)
    return Resource(dev.zeros(extent + inner, dtype), extent, lanes=_padded_lanes(element))


def listed_buffer(dev: mt.Device, element: Type, values: object, label: str) -> Resource:
    return _buffer(dev, element, np.atleast_1d(converted(values, _stored(element)[0], label)), is_image=False)


def loaded_buffer(dev: mt.Device, element: Type, loaded: Loaded, label: str) -> Resource:
    data, (dtype, inner) = loaded.data, _stored(element)
    if loaded.is_image and isinstance(element, Vector) and element.length >= 3:
        data = texels(data, geometry_of(data.shape, "2d"), usual_format(data.dtype, 4), label)
        data = data[..., : element.length]
    is_complex_pair = data.dtype.kind == "c" and inner == (2,)
    if is_complex_pair:
        data = np.stack([data.real, data.imag], axis=-1)
    if isinstance(element, Opaque) or bool(dtype.names) != bool(data.dtype.names):
        pass  # the kernel's own check says whether these bytes will do
    elif loaded.is_image:
        data = converted(_scaled(data) if dtype.kind in "fV" else data, dtype, label)
    elif native(data.dtype) != dtype:
        is_whole = data.dtype.kind == "f" and bool(np.all(data == np.trunc(data)))
        data = converted(data, dtype, label, truncate=is_whole)
        if not dtype.names and data.dtype.name != loaded.data.dtype.name:
            note(f"{label}: converted from {loaded.data.dtype.name} to {dtype.name}.")
    return _buffer(dev, element, data, is_image=loaded.is_image)


def _buffer(dev: mt.Device, element: Type, data: NDArray[Any], *, is_image: bool) -> Resource:
    lanes = _padded_lanes(element)
    if lanes and data.shape[-1:] == (lanes,):
        data = np.concatenate([data, np.zeros_like(data[..., :1])], axis=-1)
    else:
        lanes = None
    extent, count = data.shape, max(element.size // data.itemsize, 1)
    if count > 1:
        axes = [axis for axis in range(data.ndim) if prod(data.shape[axis:]) == count]
        extent = data.shape[: axes[-1]] if axes else (data.size // count,)
    return Resource(dev.array(data), extent, is_image, lanes)


def _scaled(pixels: NDArray[Any]) -> NDArray[Any]:
    """From 0 to 1."""
    return pixels / np.float32(np.iinfo(pixels.dtype).max) if pixels.dtype.kind == "u" else pixels


def _format_for(type_: TextureType, dtype: DType, channels: int) -> str:
    """The format that keeps such numbers, and that the kernel can read."""
    order, bits = {1: "r", 2: "rg"}.get(channels, "rgba"), min(8 * dtype.itemsize, 32)
    if type_.element.kind == "unsigned":
        return f"{order}{bits}uint"
    if type_.element.kind == "signed":
        return f"{order}{bits if dtype.kind == 'i' else 32}sint"
    if dtype.kind in "ub" and (bits == 8 or (bits == 16 and type_.access != "read_write")):
        return f"{order}{bits}unorm"
    return f"{order}{16 if dtype == np.float16 else 32}float"


def zero_texture(
    dev: mt.Device, type_: TextureType, extent: Shape, format_: str | None, for_image: bool
) -> Resource:
    """One that only becomes an image has 8 bits a channel, unless it also holds a running result."""
    is_narrow = for_image and type_.access != "read_write"
    format_ = format_ or _format_for(type_, np.dtype(np.uint8 if is_narrow else np.float32), 4)
    return _texture(dev.texture(shape=extent, format=format_, kind=type_.kind))


def loaded_texture(dev: mt.Device, type_: TextureType, loaded: Loaded, format_: str | None) -> Resource:
    data = loaded.data
    if loaded.is_image and type_.kind in ("3d", "2d_array"):
        data = data[np.newaxis]
    channels = 4 if loaded.is_image else geometry_of(data.shape, type_.kind).channels or 1
    chosen = named_format(format_ or _format_for(type_, data.dtype, channels))
    if chosen.encoding == "float" and data.dtype.name in ("uint8", "uint16"):
        data = _scaled(data)
    if loaded.is_image and chosen.order == "bgra" and data.ndim > 2 and data.shape[-1] in (3, 4):
        data = data[..., [2, 1, 0, 3][: data.shape[-1]]]
    return _texture(dev.texture(data, format=chosen.name, kind=type_.kind))


def _texture(texture: mt.Texture) -> Resource:
    return Resource(texture, texture._geometry.sides)
