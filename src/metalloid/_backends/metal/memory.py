"""Allocates Metal's resources: buffers that the host and the GPU share, private textures, and samplers."""

import gc
from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from metalloid._backends.base import Memory
from metalloid._backends.commands import Image, Region, Sampling, Size, TextureKind
from metalloid._errors import DeviceError
from metalloid._formats import Format
from metalloid._util import align_up

from .driver import Gpu

# Work in flight keeps dropped arrays alive, and macOS would swap before it refused another. So the host, which can
# allocate far faster than the GPU works, waits after this much.
_BYTES_BETWEEN_WAITS = 1 << 30
_TEXTURE_TYPES = {
    "1d": "1D",
    "2d": "2D",
    "3d": "3D",
    "1d_array": "1DArray",
    "2d_array": "2DArray",
    "buffer": "TextureBuffer",
}
_ROW_ALIGNMENT = 256  # the most that any GPU asks of a texture that lies in a buffer
_ADDRESS_MODES = {
    "clamp_to_edge": "ClampToEdge",
    "repeat": "Repeat",
    "mirrored_repeat": "MirrorRepeat",
    "clamp_to_zero": "ClampToZero",
    "clamp_to_border": "ClampToBorderColor",
    "mirrored_clamp_to_edge": "MirrorClampToEdge",
}


class MetalMemory(Memory):
    __slots__ = ("has_aliases", "is_untracked", "last_batch", "resource")

    def __init__(self, resource: Any, address: int, nbytes: int) -> None:
        super().__init__(address, nbytes)
        self.resource = resource  # the MTLBuffer or MTLTexture
        self.has_aliases = False  # whether another Memory may stand for the same resource
        self.is_untracked = False  # whether Metal leaves encoders that use it in no order
        self.last_batch = 0  # the number of the last command buffer that uses it


class _Contents:
    """PyObjC's view of a buffer does not keep the buffer alive. NumPy arrays made from this do."""

    def __init__(self, buffer: Any, nbytes: int) -> None:
        self._buffer = buffer
        self._view = np.frombuffer(buffer.contents().as_buffer(nbytes), np.uint8)
        self.__array_interface__ = self._view.__array_interface__


class SharedBuffer(MetalMemory):
    """`address` is the host's. `bytes`, and any view of it, keeps the MTLBuffer alive. Wait before using them."""

    __slots__ = ("bytes",)

    def __init__(self, buffer: Any, nbytes: int) -> None:
        contents = _Contents(buffer, max(nbytes, 1))
        self.bytes: NDArray[np.uint8] = np.asarray(contents)[:nbytes]
        super().__init__(buffer, contents.__array_interface__["data"][0], nbytes)


class TextureMemory(MetalMemory):
    """Only the GPU touches it, so it has no address."""

    __slots__ = ("backing", "format", "kind", "size")
    is_linear = False

    def __init__(self, texture: Any, kind: TextureKind, format_: Format, size: Size, backing: Any) -> None:
        super().__init__(texture, 0, size[0] * size[1] * size[2] * format_.texel_bytes)
        self.kind, self.format, self.size = kind, format_, size
        self.backing = backing  # the MTLBuffer that a texture buffer lies in, or None


def sides_and_layers(kind: TextureKind, size: Size) -> tuple[Size, int]:
    """Metal counts layers apart from the sides."""
    width, height, depth = size
    if kind == "1d_array":
        return (width, 1, 1), height
    return ((width, height, 1), depth) if kind == "2d_array" else (size, 1)


def memory_of(resource: Region | Image) -> MetalMemory:
    assert isinstance(resource.memory, MetalMemory)
    return resource.memory


def bytes_of(region: Region) -> NDArray[np.uint8]:
    assert isinstance(region.memory, SharedBuffer)
    return region.memory.bytes[region.offset : region.offset + region.nbytes]


def pixel_format(gpu: Gpu, format_: Format) -> int:
    encoding = format_.encoding.capitalize().replace("_srgb", "_sRGB")
    value: int = getattr(gpu.metal, f"MTLPixelFormat{format_.order.upper()}{format_.bits}{encoding}")
    return value


class Allocator:
    def __init__(self, gpu: Gpu, finish_work: Callable[[], None]) -> None:
        """`finish_work` frees what only work in flight still holds."""
        self._gpu, self._finish_work = gpu, finish_work
        self._samplers: dict[Sampling, Any] = {}
        self._bytes_since_wait = 0

    def _made(self, make: Callable[[], Any], nbytes: int, what: str) -> Any:
        if self._bytes_since_wait >= _BYTES_BETWEEN_WAITS:
            self._bytes_since_wait = 0
            self._finish_work()
        self._bytes_since_wait += nbytes
        if (resource := make()) is None:
            gc.collect()
            self._finish_work()
            if (resource := make()) is None:
                raise DeviceError(
                    f"metal: out of memory while allocating {what}.\nDrop arrays and graphs that are no longer needed."
                )
        return resource

    def buffer(self, nbytes: int) -> SharedBuffer:
        """Metal zeroes it."""
        gpu, length = self._gpu, align_up(max(nbytes, 1), 16)
        shared = gpu.metal.MTLResourceStorageModeShared
        with gpu.pool():
            buffer = self._made(
                lambda: gpu.device.newBufferWithLength_options_(length, shared), length, f"{nbytes:,} bytes"
            )
            return SharedBuffer(buffer, nbytes)

    def region(self, nbytes: int) -> Region:
        return Region(self.buffer(nbytes), 0, nbytes)

    def uploaded(self, data: bytes | NDArray[np.uint8]) -> Region:
        region = self.region(len(data))
        bytes_of(region)[:] = np.frombuffer(data, np.uint8)
        return region

    def texture(self, kind: TextureKind, format_: Format, size: Size) -> Image:
        gpu, metal = self._gpu, self._gpu.metal
        (width, height, depth), layers = sides_and_layers(kind, size)
        nbytes, backing = prod(size) * format_.texel_bytes, None
        usage = metal.MTLTextureUsageShaderRead | metal.MTLTextureUsageShaderWrite
        with gpu.pool():
            descriptor = metal.MTLTextureDescriptor.alloc().init()
            descriptor.setTextureType_(getattr(metal, f"MTLTextureType{_TEXTURE_TYPES[kind]}"))
            descriptor.setPixelFormat_(pixel_format(gpu, format_))
            descriptor.setWidth_(width)
            descriptor.setHeight_(height)
            descriptor.setDepth_(depth)
            descriptor.setArrayLength_(layers)
            descriptor.setUsage_(usage | metal.MTLTextureUsageRenderTarget if kind == "2d" else usage)
            if kind == "buffer":
                backing = self.buffer(row := align_up(nbytes, _ROW_ALIGNMENT)).resource
                descriptor.setStorageMode_(metal.MTLStorageModeShared)  # as its buffer is
                make = partial(backing.newTextureWithDescriptor_offset_bytesPerRow_, descriptor, 0, row)
            else:
                descriptor.setStorageMode_(metal.MTLStorageModePrivate)
                make = partial(gpu.device.newTextureWithDescriptor_, descriptor)
            texture = self._made(make, nbytes, f"a texture of size {size}")
        return Image(TextureMemory(texture, kind, format_, size, backing), kind, format_, size)

    def sampler(self, sampling: Sampling) -> Any:
        """They are never dropped, since argument buffers refer to them by number."""
        if sampling not in self._samplers:
            with self._gpu.pool():
                self._samplers.setdefault(sampling, self._new_sampler(sampling))
        return self._samplers[sampling]

    def _new_sampler(self, sampling: Sampling) -> Any:
        metal = self._gpu.metal
        s, t, r = (
            getattr(metal, f"MTLSamplerAddressMode{_ADDRESS_MODES[mode]}") for mode in sampling.address
        )
        border = sampling.border_color.title().replace("_", "")
        descriptor = metal.MTLSamplerDescriptor.alloc().init()
        descriptor.setSAddressMode_(s)
        descriptor.setTAddressMode_(t)
        descriptor.setRAddressMode_(r)
        descriptor.setMagFilter_(getattr(metal, f"MTLSamplerMinMagFilter{sampling.mag_filter.title()}"))
        descriptor.setMinFilter_(getattr(metal, f"MTLSamplerMinMagFilter{sampling.min_filter.title()}"))
        descriptor.setNormalizedCoordinates_(sampling.coord == "normalized")
        descriptor.setBorderColor_(getattr(metal, f"MTLSamplerBorderColor{border}"))
        descriptor.setSupportArgumentBuffers_(self._gpu.has_argument_buffers)
        state = self._gpu.device.newSamplerStateWithDescriptor_(descriptor)
        if state is None:
            raise DeviceError(f"metal: '{self._gpu.name}' cannot make this sampler: {sampling}.")
        return state
