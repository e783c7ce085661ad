"""Turns an operation into steps that are ready to encode, once for a direct call or many times for a replay.

All that can fail is built and checked here, since Metal answers a bad call by aborting the process.
"""

from __future__ import annotations

import struct
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import Any

from metalloid._backends.commands import Copy, Dispatch, Draw, Fill, Operation, Region, Value, unknown
from metalloid._backends.gates import Gate, choosing_groups
from metalloid._backends.present import Refusals
from metalloid._backends.transfers import repeated
from metalloid._errors import ArgumentError
from metalloid._util import align_up

from .arguments import Arguments, usage
from .driver import Gpu
from .memory import Allocator, MetalMemory, TextureMemory, memory_of, sides_and_layers
from .program import Builder
from .queue import Queue


class Step(ABC):
    names: tuple[str, ...]
    memories: list[MetalMemory]
    threads: int

    @abstractmethod
    def encode(self, queue: Queue) -> None:
        """Inside `queue.submitting()`."""


class Launch(Step):
    def __init__(
        self, gpu: Gpu, builder: Builder, dispatch: Dispatch, arguments: Arguments, name: str
    ) -> None:
        self._gpu, self.arguments, self.grid = gpu, arguments, dispatch.grid
        self.program = builder.program(dispatch.entry)
        self.names, self.threads = (name,), dispatch.grid.thread_count
        self.memories = [memory_of(region) for region, _ in arguments.accesses]
        self.has_whole_groups = not any(
            side % size for side, size in zip(self.grid.threads, self.grid.group, strict=True)
        )
        self.chosen: Region | None = None  # three counts of groups, which stand for those of the grid
        self._check_limits(name)

    def counted_by(self, chosen: Region) -> Launch:
        launch = copy(self)
        launch.chosen, launch.memories = chosen, [*self.memories, memory_of(chosen)]
        return launch

    def _check_limits(self, name: str) -> None:
        """Metal would abort the process, or run nothing."""
        pipeline, group = self.program.direct, self.grid.group
        if prod(group) > pipeline.max_group_size:
            raise ArgumentError(
                f"{name}(): group_size={group} is {prod(group)} threads, but on this device the kernel's registers "
                f"allow {pipeline.max_group_size} in a group.\n"
                "Use a smaller group: kernel.max_group_size gives the limit."
            )
        nbytes = pipeline.threadgroup_bytes + sum(length for length, _ in self.arguments.scratch)
        if nbytes > self._gpu.max_threadgroup_memory:
            raise ArgumentError(
                f"{name}(): as Metal lays it out, the kernel would use {nbytes} bytes of threadgroup memory, but "
                f"'{self._gpu.name}' has {self._gpu.max_threadgroup_memory}.\nUse smaller tiles."
            )

    def encode(self, queue: Queue) -> None:
        queue.note(self, shares_encoder=True)
        encoder, arguments, grid = queue.compute_encoder(), self.arguments, self.grid
        encoder.setComputePipelineState_(self.program.direct.state)
        arguments.bind(
            encoder.setBuffer_offset_atIndex_,
            encoder.setBytes_length_atIndex_,
            encoder.setTexture_atIndex_,
            encoder.setSamplerState_atIndex_,
        )
        for memory, is_written in arguments.held.items():
            encoder.useResource_usage_(memory.resource, usage(self._gpu, is_written))
        for length, index in arguments.scratch:
            encoder.setThreadgroupMemoryLength_atIndex_(length, index)
        if self.chosen:
            encoder.dispatchThreadgroupsWithIndirectBuffer_indirectBufferOffset_threadsPerThreadgroup_(
                memory_of(self.chosen).resource, self.chosen.offset, grid.group
            )
        elif self.has_whole_groups:
            encoder.dispatchThreadgroups_threadsPerThreadgroup_(grid.groups, grid.group)
        else:
            encoder.dispatchThreads_threadsPerThreadgroup_(grid.threads, grid.group)
        for _, index in arguments.scratch:  # or it would count against the later kernels of this encoder
            encoder.setThreadgroupMemoryLength_atIndex_(0, index)


class RenderPass(Step):
    def __init__(
        self, gpu: Gpu, builder: Builder, draw: Draw, vertex: Arguments, fragment: Arguments
    ) -> None:
        self._gpu, self._draw, self._vertex, self._fragment = gpu, draw, vertex, fragment
        self._state = builder.render_state(draw.pipeline, draw.target.format)
        self.names = draw.pipeline.vertex.function.name, draw.pipeline.fragment.function.name
        self.memories = [
            memory_of(draw.target),
            *(memory_of(each) for each, _ in vertex.accesses + fragment.accesses),
        ]
        self.threads = prod(draw.target.size)

    def encode(self, queue: Queue) -> None:
        metal, draw = self._gpu.metal, self._draw
        descriptor = metal.MTLRenderPassDescriptor.alloc().init()
        colour = descriptor.colorAttachments().objectAtIndexedSubscript_(0)
        colour.setTexture_(memory_of(draw.target).resource)
        colour.setLoadAction_(metal.MTLLoadActionLoad)
        colour.setStoreAction_(metal.MTLStoreActionStore)
        queue.note(self)
        with queue.own_encoder(
            lambda buffer: buffer.renderCommandEncoderWithDescriptor_(descriptor)
        ) as encoder:
            encoder.setRenderPipelineState_(self._state)
            self._vertex.bind(
                encoder.setVertexBuffer_offset_atIndex_,
                encoder.setVertexBytes_length_atIndex_,
                encoder.setVertexTexture_atIndex_,
                encoder.setVertexSamplerState_atIndex_,
            )
            self._fragment.bind(
                encoder.setFragmentBuffer_offset_atIndex_,
                encoder.setFragmentBytes_length_atIndex_,
                encoder.setFragmentTexture_atIndex_,
                encoder.setFragmentSamplerState_atIndex_,
            )
            # One at a time: PyObjC does not know that the plural of this method takes an array.
            for arguments, stage in (
                (self._vertex, metal.MTLRenderStageVertex),
                (self._fragment, metal.MTLRenderStageFragment),
            ):
                for memory, is_written in arguments.held.items():
                    encoder.useResource_usage_stages_(memory.resource, usage(self._gpu, is_written), stage)
            is_strip = draw.primitive == "triangle_strip"
            primitive = metal.MTLPrimitiveTypeTriangleStrip if is_strip else metal.MTLPrimitiveTypeTriangle
            encoder.drawPrimitives_vertexStart_vertexCount_(primitive, 0, draw.vertices)


class Blit(Step):
    """Copies all of a texture from or to a buffer."""

    names = ("a texture's copy",)

    def __init__(self, texture: TextureMemory, region: Region, *, to_texture: bool) -> None:
        self._texture, self._region, self._to_texture = texture, region, to_texture
        self.memories, self.threads = [texture, memory_of(region)], prod(texture.size)

    def encode(self, queue: Queue) -> None:
        texture, buffer = self._texture.resource, memory_of(self._region).resource
        (width, height, depth), layers = sides_and_layers(self._texture.kind, self._texture.size)
        row = width * self._texture.format.texel_bytes
        size, origin, image = (width, height, depth), (0, 0, 0), row * height if depth > 1 else 0
        queue.note(self)
        with queue.own_encoder(lambda commands: commands.blitCommandEncoder()) as encoder:
            if self._texture.backing is not None:
                return self._copy_buffers(encoder, buffer)
            blit = getattr(encoder, _TO_TEXTURE if self._to_texture else _TO_BUFFER)
            for layer in range(layers):
                offset = self._region.offset + layer * row * height
                if self._to_texture:
                    blit(buffer, offset, row, image, size, texture, layer, 0, origin)
                else:
                    blit(texture, layer, 0, origin, size, buffer, offset, row, image)

    def _copy_buffers(self, encoder: Any, buffer: Any) -> None:
        """A texture buffer's row may be longer than a blit takes. Buffers are copied in whole words."""
        region, nbytes = self._region, align_up(self._region.nbytes, 4)
        is_whole = region.nbytes == region.memory.nbytes  # and so padded
        assert is_whole or (region.offset % 4 == 0 and region.nbytes == nbytes), (
            "it is not made of whole words"
        )
        ends = (buffer, region.offset), (self._texture.backing, 0)
        source, target = ends if self._to_texture else ends[::-1]
        encoder.copyFromBuffer_sourceOffset_toBuffer_destinationOffset_size_(*source, *target, nbytes)


_TO_TEXTURE = (
    "copyFromBuffer_sourceOffset_sourceBytesPerRow_sourceBytesPerImage_sourceSize_"
    "toTexture_destinationSlice_destinationLevel_destinationOrigin_"
)
_TO_BUFFER = (
    "copyFromTexture_sourceSlice_sourceLevel_sourceOrigin_sourceSize_"
    "toBuffer_destinationOffset_destinationBytesPerRow_destinationBytesPerImage_"
)


class Preparer:
    def __init__(self, gpu: Gpu, allocator: Allocator, builder: Builder) -> None:
        self._gpu, self._allocator, self._builder = gpu, allocator, builder

    def ready(self, operation: Operation) -> Iterator[Step]:
        """The steps of an operation that has no gate."""
        return self.with_counts(self.steps(operation))

    def with_counts(self, steps: Iterable[Step]) -> Iterator[Step]:
        for step in steps:
            yield from self.counted(step) if isinstance(step, Launch) and step.grid.counts else [step]

    def steps(self, operation: Operation) -> Iterator[Step]:
        """Builds and checks all that is needed, so that encoding cannot fail. Counts are left to `counted`."""
        gpu, allocator = self._gpu, self._allocator
        match operation:
            case Dispatch():
                yield from self._launch(
                    operation, "a merged launch" if operation.merged else operation.entry.name
                )
            case (
                Fill(Region(TextureMemory()))
                | Copy(Region(TextureMemory()))
                | Copy(_, Region(TextureMemory()))
            ):
                yield from self._with_texture(operation)
            case Fill(target, pattern):
                # Wider elements make fewer threads.
                times = next(
                    (n for n in (16, 8, 4, 2) if n * len(pattern) == 16 and target.nbytes % 16 == 0), 1
                )
                yield from self.transfer(target, Value(pattern * times))
            case Copy(target, source):
                yield from self.transfer(target, source)
            case Draw(pipeline):
                vertex = Arguments(gpu, allocator, pipeline.vertex.signature, operation.vertex_bindings)
                fragment = Arguments(gpu, allocator, pipeline.fragment.signature, operation.fragment_bindings)
                for ends in vertex.copies + fragment.copies:
                    yield from self.transfer(*ends)
                yield RenderPass(gpu, self._builder, operation, vertex, fragment)
            case _:
                unknown(operation)

    def transfer(self, target: Region, source: Region | Value) -> Iterator[Step]:
        for dispatch in repeated(target, source):
            yield from self._launch(dispatch, "a fill or a copy")

    def _launch(self, dispatch: Dispatch, name: str) -> Iterator[Step]:
        arguments = Arguments(self._gpu, self._allocator, dispatch.entry.signature, dispatch.bindings)
        for ends in arguments.copies:
            yield from self.transfer(*ends)
        yield Launch(self._gpu, self._builder, dispatch, arguments, name)

    def counted(self, launch: Launch, gate: Gate | None = None) -> Iterator[Step]:
        """As an indirect dispatch of whole groups, after a kernel that gives it three counts that Metal can take."""
        grid, chosen = launch.grid, self._allocator.region(12)
        counts = grid.counts or self._allocator.uploaded(struct.pack("<3I", *grid.groups))
        number = self._refusals.number_of(launch.names[0], grid) if grid.counts else 0
        choice = choosing_groups(chosen, counts, grid.group, gate or self._open_gate, self._refused, number)
        yield from self._launch(choice, "a count of groups")
        yield launch.counted_by(chosen)

    @cached_property
    def _open_gate(self) -> Gate:
        return Gate(self._allocator.region(4), -1)

    @cached_property
    def _refused(self) -> Region:
        return self._allocator.region(Refusals.NBYTES)

    @cached_property
    def _refusals(self) -> Refusals:
        return Refusals(self._refused.address)

    @property
    def refusals_so_far(self) -> Refusals | None:
        """None until a dispatch has taken its groups from an array."""
        return self._refusals if "_refusals" in vars(self) else None

    def _with_texture(self, transfer: Fill | Copy) -> Iterator[Step]:
        """A blit's other end is a buffer, at a whole word and a whole texel. Anything else goes through one that is."""
        target, source = transfer.target, transfer.source if isinstance(transfer, Copy) else None
        for image, other, to_texture in ((target, source, True), (source, target, False)):
            if (
                image
                and other
                and isinstance(texture := image.memory, TextureMemory)
                and other.memory.is_linear
            ):
                is_whole = other.nbytes == other.memory.nbytes or not (texture.backing and other.nbytes % 4)
                if is_whole and other.offset % max(texture.format.texel_bytes, 4) == 0:
                    yield Blit(texture, other, to_texture=to_texture)
                    return
        spare = self._allocator.region(target.nbytes)
        yield from self.steps(replace(transfer, target=spare))
        yield from self.steps(Copy(target, spare))
