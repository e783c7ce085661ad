"""Encodes launches once into an indirect command buffer, so that a replay costs no Python for each launch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

from metalloid._backends.commands import VALUE_ALIGNMENT, Region
from metalloid._backends.gates import Gate, choosing_range
from metalloid._util import align_up

from .arguments import usage
from .driver import Gpu
from .memory import Allocator, MetalMemory, memory_of
from .program import ComputePipeline
from .queue import MAX_THREADS, Queue
from .steps import Blit, Launch, Preparer, Step

_MAX_IN_RANGE = 16384
_MAX_BUFFERS = 31
_LARGEST_OFFSET = 2**32 - 1
_MAX_SPANS = 64
_RANGE_BYTES = 8  # of an MTLIndirectCommandBufferExecutionRange


class Unfit(Exception):
    """Says why an indirect command buffer cannot be used."""


def _checked(step: Step) -> tuple[Launch, ComputePipeline]:
    if not isinstance(step, Launch):
        raise Unfit(f"the graph {'copies a texture' if isinstance(step, Blit) else 'has a draw'}")
    (name,), arguments = step.names, step.arguments
    if step.grid.counts:
        raise Unfit(f"{name} takes its groups from an array, which an indirect command cannot")
    if arguments.textures or arguments.samplers:
        raise Unfit(f"{name} takes a texture or a sampler, which an indirect command cannot bind")
    if any(region.offset > _LARGEST_OFFSET for region, _ in arguments.regions):
        raise Unfit(f"{name} takes a view that starts 4 GiB or more into its array")
    if step.program.is_logging:
        raise Unfit(f"{name} logs, and no document says that an indirect command can")
    pipeline = step.program.indirect
    if isinstance(pipeline, str):
        raise Unfit(f"Metal refuses {name} in an indirect command buffer ({pipeline})")
    if prod(step.grid.group) > pipeline.max_group_size:
        raise Unfit(
            f"in an indirect command buffer, {name} allows only {pipeline.max_group_size} threads in a group"
        )
    return step, pipeline


def _identity(region: Region) -> Hashable:
    """A borrowed buffer may have several Memory objects, and a texture has no address."""
    return region.memory.address or region.memory


class _Hazards:
    """The bytes that earlier commands use.

    Apple promises only that a command with a barrier follows those before it. So a command gets one if it
    conflicts with any earlier command, even where another barrier lies between them.
    """

    def __init__(self) -> None:
        self._spans: dict[tuple[Hashable, bool], set[tuple[int, int]]] = defaultdict(set)

    def needs_barrier(self, accesses: Sequence[tuple[Region, bool]]) -> bool:
        """For the next command."""
        conflicts = any(
            start < region.offset + region.nbytes and region.offset < stop
            for region, writes in accesses
            for wrote in ((True, False) if writes else (True,))
            for start, stop in self._spans[_identity(region), wrote]
        )
        for region, writes in accesses:
            spans = self._spans[_identity(region), writes]
            spans.add((region.offset, region.offset + region.nbytes))
            if len(spans) > _MAX_SPANS:
                self._spans[_identity(region), writes] = {(min(spans)[0], max(stop for _, stop in spans))}
        return conflicts


class _Range(NamedTuple):
    """As the queue's `Work`. An indirect command buffer keeps nothing alive, so this holds its owner."""

    owner: Indirect
    start: int
    length: int
    threads: int

    @property
    def names(self) -> Sequence[str]:
        return self.owner.names

    @property
    def memories(self) -> Sequence[MetalMemory]:
        return self.owner.memories


class Indirect:
    """Nothing in it changes once it is made, so it may be in flight many times at once."""

    def __init__(self, gpu: Gpu, allocator: Allocator, steps: Sequence[Step]) -> None:
        """Raises Unfit."""
        self._gpu, self._allocator = gpu, allocator
        self._chosen: Region | None = None
        checked = [_checked(step) for step in steps]
        self._launches = launches = [launch for launch, _ in checked]
        self._pipelines = list(dict.fromkeys(pipeline for _, pipeline in checked))
        self.names = list(dict.fromkeys(launch.names[0] for launch in launches))
        self._ranges = list(_ranges(launches))
        self._place_values(allocator)
        self._declare_resources()
        # No document says that one buffer may mix the two kinds of dispatch.
        self._counts_groups = all(launch.has_whole_groups for launch in launches)
        with gpu.pool():
            self._buffer = self._new_buffer(len(launches))
            hazards = _Hazards()
            for index, (launch, pipeline) in enumerate(checked):
                command = self._buffer.indirectComputeCommandAtIndex_(index)
                if hazards.needs_barrier(launch.arguments.accesses):
                    command.setBarrier()
                self._fill_in(command, launch, pipeline)

    def _place_values(self, allocator: Allocator) -> None:
        """An indirect command has no setBytes."""
        table = bytearray()
        self._value_offsets: dict[bytes, int] = {}
        for launch in self._launches:
            for data, _ in launch.arguments.values:
                if data not in self._value_offsets:
                    self._value_offsets[data] = len(table)
                    table += data.ljust(align_up(len(data), VALUE_ALIGNMENT), b"\0")
        self._values = memory_of(allocator.uploaded(bytes(table)))

    def _declare_resources(self) -> None:
        written = {self._values: False}
        for launch in self._launches:
            for region, writes in launch.arguments.accesses:
                written[memory_of(region)] = writes or written.get(memory_of(region), False)
        self.memories = list(written)
        self._resources = [
            (resources, usage(self._gpu, writes))
            for writes in (False, True)
            if (resources := [memory.resource for memory in written if written[memory] == writes])
        ]

    def _new_buffer(self, count: int) -> Any:
        metal = self._gpu.metal
        descriptor = metal.MTLIndirectCommandBufferDescriptor.alloc().init()
        descriptor.setCommandTypes_(
            metal.MTLIndirectCommandTypeConcurrentDispatch
            if self._counts_groups
            else metal.MTLIndirectCommandTypeConcurrentDispatchThreads
        )
        descriptor.setInheritBuffers_(False)
        descriptor.setInheritPipelineState_(False)
        descriptor.setMaxKernelBufferBindCount_(_MAX_BUFFERS)
        buffer = self._gpu.device.newIndirectCommandBufferWithDescriptor_maxCommandCount_options_(
            descriptor, count, metal.MTLResourceStorageModeShared
        )
        if buffer is None:
            raise Unfit(f"'{self._gpu.name}' gave no indirect command buffer")
        buffer.resetWithRange_((0, count))
        return buffer

    def _fill_in(self, command: Any, launch: Launch, pipeline: ComputePipeline) -> None:
        command.setComputePipelineState_(pipeline.state)
        for region, index in launch.arguments.regions:
            command.setKernelBuffer_offset_atIndex_(memory_of(region).resource, region.offset, index)
        for data, index in launch.arguments.values:
            command.setKernelBuffer_offset_atIndex_(self._values.resource, self._value_offsets[data], index)
        for length, index in launch.arguments.scratch:
            command.setThreadgroupMemoryLength_atIndex_(length, index)
        if self._counts_groups:
            command.concurrentDispatchThreadgroups_threadsPerThreadgroup_(
                launch.grid.groups, launch.grid.group
            )
        else:
            command.concurrentDispatchThreads_threadsPerThreadgroup_(launch.grid.threads, launch.grid.group)

    def behind(self, gate: Gate, preparer: Preparer) -> Iterator[Step | Indirect]:
        """After kernels that choose its ranges. They are empty if the gate is closed."""
        self._chosen = chosen = self._allocator.region(_RANGE_BYTES * len(self._ranges))
        self.memories.append(memory_of(chosen))
        for number, (start, length, _) in enumerate(self._ranges):
            own = Region(chosen.memory, _RANGE_BYTES * number, _RANGE_BYTES)
            yield from preparer.steps(choosing_range(own, start, length, gate))
        yield self

    def encode(self, queue: Queue) -> None:
        for number, (start, length, threads) in enumerate(self._ranges):
            queue.note(_Range(self, start, length, threads))
            with queue.own_encoder(lambda buffer: buffer.computeCommandEncoder()) as encoder:
                for resources, how in self._resources:
                    encoder.useResources_count_usage_(resources, len(resources), how)
                # An M1 or M2 may crash on a pipeline that only indirect commands use. An empty dispatch is the cure.
                for pipeline in self._pipelines if self._gpu.is_before_m3 else ():
                    encoder.setComputePipelineState_(pipeline.state)
                    encoder.dispatchThreadgroups_threadsPerThreadgroup_((0, 0, 0), (0, 0, 0))
                if self._chosen:
                    encoder.executeCommandsInBuffer_indirectBuffer_indirectBufferOffset_(
                        self._buffer, memory_of(self._chosen).resource, _RANGE_BYTES * number
                    )
                else:
                    encoder.executeCommandsInBuffer_withRange_(self._buffer, (start, length))
            queue.commit_if_long()


def _ranges(launches: Sequence[Launch]) -> Iterator[tuple[int, int, int]]:
    """The start, the length and the threads of each."""
    start = threads = 0
    for stop, launch in enumerate(launches, 1):
        threads += launch.threads
        if stop == len(launches) or stop - start == _MAX_IN_RANGE or threads >= MAX_THREADS:
            yield start, stop - start, threads
            start, threads = stop, 0
