"""Sorts the bindings of one function by the Metal calls that set them, so that encoding only makes those calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from metalloid._backends.commands import (
    Binding,
    Image,
    Region,
    ResourceArray,
    Sampling,
    Scratch,
    Value,
    held_by,
)
from metalloid._errors import ArgumentError
from metalloid._msl.signature import Signature
from metalloid._msl.types import Pointer, TextureType, as_array
from metalloid._util import align_up

from .driver import Gpu
from .memory import Allocator, MetalMemory, memory_of

_MAX_BYTES = 4096  # for setBytes
_CONSTANT_ALIGNMENT = 4
_THREADGROUP_ALIGNMENT = 16


class Arguments:
    def __init__(
        self, gpu: Gpu, allocator: Allocator, signature: Signature, bindings: Sequence[Binding]
    ) -> None:
        self.regions: list[tuple[Region, int]] = []  # here and below, each with its index
        self.values: list[tuple[bytes, int]] = []
        self.scratch: list[tuple[int, int]] = []
        self.textures: list[tuple[Any, int]] = []
        self.samplers: list[tuple[Any, int]] = []
        self.accesses: list[
            tuple[Region, bool]
        ] = []  # all that the function can reach, and whether it writes
        self.held: dict[MetalMemory, bool] = {}  # that part of it which Metal cannot see in the bindings
        self.copies: list[tuple[Region, Region]] = []  # targets and sources, to be copied first
        self._gpu, self._allocator, self._name = gpu, allocator, signature.name
        for parameter, binding in zip(signature.parameters, bindings, strict=True):
            type_ = as_array(parameter.type).element
            for step, item in enumerate(binding.items if isinstance(binding, ResourceArray) else (binding,)):
                self._add(item, type_, parameter.index + step)
            for held in held_by(binding):
                if not isinstance(held.resource, Sampling):
                    region = held.resource if isinstance(held.resource, Region) else held.resource.region
                    self.accesses.append((region, held.writable))
                    self.held[memory_of(region)] = held.writable or self.held.get(memory_of(region), False)

    def _add(self, binding: Binding, type_: object, index: int) -> None:
        if isinstance(binding, Value) and len(binding.data) > _MAX_BYTES:
            binding = self._allocator.uploaded(binding.data)
        if isinstance(binding, Region):
            assert isinstance(type_, Pointer)
            region = self._bindable(binding, type_)
            self.regions.append((region, index))
            self.accesses.append((region, type_.writable))
        elif isinstance(binding, Value):
            self.values.append((binding.data, index))
        elif isinstance(binding, Scratch):
            self.scratch.append((align_up(max(binding.nbytes, 1), _THREADGROUP_ALIGNMENT), index))
        elif isinstance(binding, Image):
            assert isinstance(type_, TextureType)
            self._check_access(binding, type_)
            self.textures.append((memory_of(binding).resource, index))
            self.accesses.append((binding.region, type_.writable))
        else:
            assert isinstance(binding, Sampling)
            self.samplers.append((self._allocator.sampler(binding), index))

    def _bindable(self, region: Region, type_: Pointer) -> Region:
        # Metal refuses an offset at a buffer's end, and a buffer without room for one element.
        if not region.nbytes:
            return self._allocator.region(type_.target.size)
        if type_.space == "constant" and region.offset % _CONSTANT_ALIGNMENT:
            aligned = self._allocator.region(region.nbytes)
            self.copies.append((aligned, region))
            return aligned
        return region

    def _check_access(self, image: Image, type_: TextureType) -> None:
        is_basic = (image.format.order, image.format.bits) == ("r", 32)
        if type_.access == "read_write" and not (is_basic or self._gpu.reads_and_writes_all_formats):
            raise ArgumentError(
                f"{self._name}(): '{self._gpu.name}' cannot read and write a '{image.format.name}' texture at once.\n"
                "Use 'r32float', 'r32uint' or 'r32sint', or read one texture and write another."
            )

    def bind(
        self,
        set_buffer: Callable[..., None],
        set_bytes: Callable[..., None],
        set_texture: Callable[..., None],
        set_sampler: Callable[..., None],
    ) -> None:
        """Takes an encoder's methods for one stage."""
        for region, index in self.regions:
            set_buffer(memory_of(region).resource, region.offset, index)
        for data, index in self.values:
            set_bytes(data, len(data), index)
        for texture, index in self.textures:
            set_texture(texture, index)
        for sampler, index in self.samplers:
            set_sampler(sampler, index)


def usage(gpu: Gpu, is_written: bool) -> int:
    read: int = gpu.metal.MTLResourceUsageRead
    return read | gpu.metal.MTLResourceUsageWrite if is_written else read
