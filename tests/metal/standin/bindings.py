"""An encoder's argument tables, checked against a function and turned into the CPU back end's bindings."""

from weakref import ref

import numpy as np

from metalloid._arguments.staging import upload
from metalloid._backends.commands import Region, ResourceArray, Scratch, Value
from metalloid._backends.cpu.memory import bytes_of
from metalloid._msl.types import FixedArray, Pointer, Struct, TextureType, as_array, resources_in

from .bridge import require, value
from .resources import Buffer, Texture

_INDEX_COUNTS = {"buffer": 31, "threadgroup": 31, "texture": 128, "sampler": 16}


class Tables:
    def __init__(self):
        self.entries = {}  # by kind and index

    def set(self, kind, index, item):
        require(index < _INDEX_COUNTS[kind], f"there are only {_INDEX_COUNTS[kind]} {kind} indices")
        self.entries[kind, index] = item

    def set_buffer(self, buffer, offset, index):
        require(offset < len(buffer.bytes), "a buffer's offset must be less than its length")
        self.set("buffer", index, (buffer, offset))

    def set_bytes(self, data, length, index):
        require(0 < length <= 4096, "setBytes takes 1 to 4096 bytes")
        self.set("buffer", index, bytes(data[:length]))

    def set_threadgroup_length(self, length, index):
        require(length % 16 == 0, "a threadgroup memory length is a multiple of 16")
        self.set("threadgroup", index, length)

    @property
    def threadgroup_bytes(self):
        return sum(length for (kind, _), length in self.entries.items() if kind == "threadgroup")

    def arguments(self, gpu, signature):
        """What each parameter has at this moment."""
        return [self._argument(gpu, parameter) for parameter in signature.parameters]

    def _argument(self, gpu, parameter):
        array = as_array(parameter.type)
        items = [self.entries.get((parameter.kind, parameter.index + step)) for step in range(array.length)]
        require(all(items), f"nothing is bound at {parameter.kind}({parameter.index})")
        for item in items:
            if parameter.kind == "buffer":
                _check_buffer(item, array.element)
            elif parameter.kind == "texture":
                _check_texture(gpu, item, array.element)
        return items if isinstance(parameter.type, FixedArray) else items[0]


def _check_buffer(item, pointer):
    if isinstance(item, bytes):
        require(not pointer.writable, "bytes from setBytes cannot be written")
        require(len(item) >= pointer.target.size, "setBytes gave less than one element")
        return
    buffer, offset = item
    alignment = max(min(pointer.target.alignment, 16), 4 if pointer.space == "constant" else 1)
    require(offset % alignment == 0, f"the offset of a '{pointer}' must be a multiple of {alignment}")
    require(len(buffer.bytes) - offset >= pointer.target.size, "a buffer has no room for one element")


def _check_texture(gpu, texture, type_):
    format_ = texture.image.format
    require(
        (texture.image.kind, format_.reads_as) == (type_.kind, type_.element.kind), f"that is no '{type_}'"
    )
    require(texture.allows("ShaderRead") or not type_.readable, "the texture's usage lacks ShaderRead")
    require(texture.allows("ShaderWrite") or not type_.writable, "the texture's usage lacks ShaderWrite")
    if type_.access == "read_write":
        is_basic = (format_.order, format_.bits) == ("r", 32)
        require(
            format_.allows_read_write if gpu.model.read_write_tier == 2 else is_basic,
            "that format is not read_write",
        )


class Residency:
    """What `useResource` has declared in one encoder. That keeps nothing alive."""

    def __init__(self):
        self.usages = {}

    def declare(self, resource, usage):
        self.usages[ref(resource)] = self.usages.get(ref(resource), 0) | usage

    def require(self, resource, is_written):
        usage = self.usages.get(ref(resource), 0)
        require(
            usage & value("ResourceUsageRead") or (is_written and usage),
            "a resource was not declared with useResource",
        )
        require(
            usage & value("ResourceUsageWrite") or not is_written,
            "a written resource was declared only for reading",
        )

    def require_held(self, type_, data):
        """Follows the handles in one element of an argument buffer."""
        if isinstance(type_, Struct):
            for field in type_.fields:
                self.require_held(field.type, data[field.offset :])
        elif isinstance(type_, FixedArray) and any(resources_in(type_)):
            for index in range(type_.length):
                self.require_held(type_.element, data[index * type_.element.size :])
        elif isinstance(type_, Pointer | TextureType) and (handle := int.from_bytes(data[:8], "little")):
            resource = next((each() for each in self.usages if _is_at(each(), handle)), None)
            require(resource, "a resource in an argument buffer was freed, or not declared with useResource")
            self.require(resource, type_.writable)
            if isinstance(type_, Pointer) and any(resources_in(type_.target)):
                self.require_held(type_.target, resource.bytes[handle - resource.region.address :].tobytes())


def _is_at(resource, handle):
    if isinstance(resource, Buffer):
        return 0 <= handle - resource.region.address <= resource.region.nbytes
    return isinstance(resource, Texture) and resource.handle == handle


def bindings_of(gpu, signature, arguments, residency):
    """At the moment of execution, which is when Metal reads buffers."""
    return tuple(
        ResourceArray(tuple(_binding(gpu, parameter, item, residency) for item in argument))
        if isinstance(argument, list)
        else _binding(gpu, parameter, argument, residency)
        for parameter, argument in zip(signature.parameters, arguments, strict=True)
    )


def _binding(gpu, parameter, item, residency):
    if parameter.kind == "threadgroup":
        return Scratch(item)
    if parameter.kind != "buffer":
        return item.image if parameter.kind == "texture" else item.sampling
    pointer = parameter.type
    size = pointer.target.size
    if isinstance(item, bytes):
        if len(item) == size and not any(resources_in(pointer.target)):
            return Value(item)
        region = upload(gpu.cpu, np.frombuffer(item, np.uint8))
    else:
        buffer, offset = item
        region = Region(buffer.region.memory, offset, len(buffer.bytes) - offset)
    if any(resources_in(pointer.target)):
        residency.require_held(pointer.target, bytes_of(region)[:size].tobytes())
    # As the CPU's own calls pass it, so that both use the same machine code.
    is_small = pointer.reference and pointer.space == "constant" and size <= 2048
    return Value(bytes_of(region)[:size].tobytes()) if is_small else region
