"""Buffers, textures and samplers, over the CPU back end's."""

import re
from types import SimpleNamespace

from metalloid._backends.commands import Image, Region, Sampling
from metalloid._backends.cpu.memory import bytes_of
from metalloid._formats import FORMATS

from .bridge import Object, check_call, name_of, require, selector, value

FREED, UNDEFINED = 0xDD, 0xCD
_KINDS = {
    "1D": "1d",
    "2D": "2d",
    "3D": "3d",
    "1DArray": "1d_array",
    "2DArray": "2d_array",
    "TextureBuffer": "buffer",
}
_ADDRESS_MODES = {
    "mirror_repeat": "mirrored_repeat",
    "mirror_clamp_to_edge": "mirrored_clamp_to_edge",
    "clamp_to_border_color": "clamp_to_border",
}


def _snake_case(name):
    return re.sub(r"(?<=.)([A-Z])", r"_\1", name).lower()


def _require_tier_2(gpu):
    require(gpu.model.argument_buffers, "handles need tier 2 argument buffers")


class Buffer(Object):
    receiver = "MTLBuffer"

    def __init__(self, gpu, length):
        super().__init__(gpu)
        self.region = Region(gpu.cpu.allocate(length, zeroed=True), 0, length)
        self.bytes = bytes_of(self.region)
        self.storage, self.tracking = "Shared", "Tracked"
        gpu.buffers[id(self)] = self

    def __del__(self):
        self.bytes[:4096] = FREED  # as a view that outlives the buffer will find

    def part(self, offset, nbytes):
        require(offset + nbytes <= len(self.bytes), "a copy leaves its buffer")
        return self.bytes[offset : offset + nbytes]

    @selector
    def contents(self):
        contents, memory = self.bytes, self.region.memory

        def as_buffer(count):
            require(count <= memory.nbytes, "a view of a buffer's contents is longer than the buffer")
            return contents[:count].data

        return SimpleNamespace(as_buffer=as_buffer)

    @selector
    def length(self):
        return len(self.bytes)

    @selector
    def storageMode(self):
        return value(f"StorageMode{self.storage}")

    @selector
    def hazardTrackingMode(self):
        return value(f"HazardTrackingMode{self.tracking}")

    @selector
    def newTextureWithDescriptor_offset_bytesPerRow_(self, descriptor, offset, row):
        require(
            descriptor.settings["StorageMode"] == self.storageMode(), "a texture is stored as its buffer is"
        )
        require(
            offset == 0 and row % 256 == 0 and row <= len(self.bytes), "a row is aligned, and in its buffer"
        )
        texture = Texture(self.gpu, descriptor.settings, self)
        require(
            texture.sides[0] * texture.image.format.texel_bytes <= row, "the row is too short for the texture"
        )
        return texture

    @selector
    def gpuAddress(self):
        _require_tier_2(self.gpu)
        return self.region.address


class Texture(Object):
    receiver = "MTLTexture"

    def __init__(self, gpu, settings, buffer=None):
        super().__init__(gpu)
        kind = _KINDS[name_of("MTLTextureType", settings["TextureType"])]
        width, height, depth, layers = (settings[key] for key in ("Width", "Height", "Depth", "ArrayLength"))
        require(min(width, height, depth, layers) >= 1, "a texture has no empty side")
        require(
            max(width, height, depth) <= {"3d": 2048, "buffer": 1 << 28}.get(kind, 16384),
            "a texture's side is too long",
        )
        require(
            (height == 1 or kind[0] in "23")
            and (depth == 1 or kind == "3d")
            and (layers == 1 or "array" in kind),
            "a side that the texture's type lacks must be 1",
        )
        require((kind == "buffer") == (buffer is not None), "only a texture buffer lies in a buffer here")
        self.settings, self.pixel_format = dict(settings), settings["PixelFormat"]
        require(kind[0] in "23" or not self.allows("RenderTarget"), "a 1-D texture cannot be a render target")
        format_ = FORMATS[name_of("MTLPixelFormat", self.pixel_format).lower()]
        self.sides, self.layers, self.buffer = (width, height, depth), layers, buffer
        size = (width, layers, 1) if kind == "1d_array" else (width, height, depth * layers)
        if buffer:
            self.image = Image(buffer.region.memory, kind, format_, size)
        else:
            self.image = gpu.cpu.allocate_image(kind, format_, size, zeroed=False)
            self.texels = bytes_of(self.image.region).reshape(depth * layers, height, -1)
            self.texels[...] = UNDEFINED
        self.handle = None

    def allows(self, usage):
        return self.settings["Usage"] & value(f"TextureUsage{usage}")

    def __getattr__(self, name):
        if name not in ("textureType", "pixelFormat", "width", "height", "depth", "arrayLength", "usage"):
            return super().__getattr__(name)
        check_call(self, name, ())
        return lambda: self.settings[name[0].upper() + name[1:]]

    @selector
    def hazardTrackingMode(self):
        return value("HazardTrackingModeTracked")

    @selector
    def gpuResourceID(self):
        _require_tier_2(self.gpu)
        self.handle = int.from_bytes(self.gpu.cpu.handle(self.image), "little")
        return SimpleNamespace(_impl=self.handle)


class Sampler(Object):
    receiver = "MTLSamplerState"

    def __init__(self, gpu, settings):
        super().__init__(gpu)
        modes = (
            _snake_case(name_of("MTLSamplerAddressMode", settings[f"{axis}AddressMode"])) for axis in "STR"
        )
        self.sampling = Sampling(
            tuple(_ADDRESS_MODES.get(mode, mode) for mode in modes),
            name_of("MTLSamplerMinMagFilter", settings["MagFilter"]).lower(),
            name_of("MTLSamplerMinMagFilter", settings["MinFilter"]).lower(),
            "normalized" if settings["NormalizedCoordinates"] else "pixel",
            _snake_case(name_of("MTLSamplerBorderColor", settings["BorderColor"])),
        )
        self.is_for_argument_buffers = settings["SupportArgumentBuffers"]

    @selector
    def gpuResourceID(self):
        require(self.is_for_argument_buffers, "a sampler in an argument buffer needs supportArgumentBuffers")
        return SimpleNamespace(_impl=int.from_bytes(self.gpu.cpu.handle(self.sampling), "little"))
