"""Objects that only hold settings."""

import ctypes
from types import SimpleNamespace

from metalloid._msl.types import SCALARS

from .bridge import Object, autoreleased, check_call, name_of, require, selector, value

# Metal's own defaults, where the stand-in reads a setting.
DEFAULTS = {
    "MTLCommandBufferDescriptor": {"LogState": None},
    "MTLCompileOptions": {"LanguageVersion": None, "FastMathEnabled": True, "EnableLogging": False},
    "MTLComputePipelineDescriptor": {"ComputeFunction": None, "SupportIndirectCommandBuffers": False},
    "MTLFunctionConstantValues": {},
    "MTLIndirectCommandBufferDescriptor": {
        "CommandTypes": 0,
        "InheritBuffers": True,
        "InheritPipelineState": True,
        "MaxKernelBufferBindCount": 0,
    },
    "MTLLogStateDescriptor": {"Level": None, "BufferSize": 1 << 20},
    "MTLRenderPassDescriptor": {},
    "MTLRenderPipelineDescriptor": {"VertexFunction": None, "FragmentFunction": None},
    "MTLSamplerDescriptor": {
        **dict.fromkeys(
            ("SAddressMode", "TAddressMode", "RAddressMode", "MagFilter", "MinFilter", "BorderColor"), 0
        ),
        "NormalizedCoordinates": True,
        "SupportArgumentBuffers": False,
    },
    "MTLTextureDescriptor": {
        **dict.fromkeys(("Width", "Height", "Depth", "ArrayLength"), 1),
        "TextureType": value("TextureType2D"),
        "PixelFormat": value("PixelFormatRGBA8Unorm"),
        "Usage": value("TextureUsageShaderRead"),
        "StorageMode": value("StorageModeShared"),
    },
}
_ATTACHMENTS = {
    "MTLRenderPassDescriptor": (
        "MTLRenderPassColorAttachmentDescriptorArray",
        "MTLRenderPassColorAttachmentDescriptor",
        {
            "Texture": None,
            "LoadAction": value("LoadActionDontCare"),
            "StoreAction": value("StoreActionDontCare"),
        },
    ),
    "MTLRenderPipelineDescriptor": (
        "MTLRenderPipelineColorAttachmentDescriptorArray",
        "MTLRenderPipelineColorAttachmentDescriptor",
        {"PixelFormat": value("PixelFormatInvalid")},
    ),
}


class Descriptor(Object):
    """`setWidth_(4)` sets `settings["Width"]`."""

    def __init__(self, gpu, receiver, defaults):
        super().__init__(gpu)
        self.receiver, self.settings = receiver, dict(defaults)
        if receiver in _ATTACHMENTS:
            self.attachments = Attachments(gpu, *_ATTACHMENTS[receiver])

    def __getattr__(self, name):
        if not name.startswith("set"):
            return super().__getattr__(name)

        def setter(*arguments):
            check_call(self, name, arguments)
            (self.settings[name[3:-1]],) = arguments

        return setter

    @selector
    def colorAttachments(self):
        return autoreleased(self.attachments)


class Attachments(Object):
    def __init__(self, gpu, receiver, *first):
        super().__init__(gpu)
        self.receiver, self.first = receiver, Descriptor(gpu, *first)

    @selector
    def objectAtIndexedSubscript_(self, index):
        require(index == 0, "the stand-in has one colour attachment")
        return self.first


class ConstantValues(Object):
    receiver = "MTLFunctionConstantValues"

    def __init__(self, gpu):
        super().__init__(gpu)
        self.by_index = {}  # the type as source spells it, and the bytes

    @selector
    def setConstantValue_type_atIndex_(self, address, data_type, index):
        spelled = name_of("MTLDataType", data_type).lower()
        scalar = spelled.rstrip("234")
        require(
            scalar in SCALARS and index < 65536, "a function constant is a scalar or a vector, at 0 to 65535"
        )
        self.by_index[index] = (
            spelled,
            ctypes.string_at(address, SCALARS[scalar].size * int(spelled[len(scalar) :] or 1)),
        )


class Class:
    def __init__(self, name, gpu):
        self._name, self._gpu = name, gpu

    def alloc(self):
        if self._name == ConstantValues.receiver:
            return SimpleNamespace(init=lambda: ConstantValues(self._gpu))
        return SimpleNamespace(init=lambda: Descriptor(self._gpu, self._name, DEFAULTS[self._name]))
