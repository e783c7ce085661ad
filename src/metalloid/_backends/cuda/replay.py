"""Chunks of a replay as CUDA graphs."""

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from metalloid._backends.base import Backend, Memory
from metalloid._backends.chunked_replay import ChunkedReplay, Mailbox, Timed
from metalloid._backends.commands import Command, Copy, Dispatch, Fill, Operation, Region, unknown
from metalloid._backends.gates import Gate
from metalloid._backends.transfers import as_dispatch, repeated

from .driver import NOT_READY, Gpu, check, cu, failure
from .memory import memsets
from .program import CudaProgram

_SMALL_TRANSFER_BYTES = 1 << 20
_ELAPSED_TIME = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)


class CudaReplay(ChunkedReplay):
    def __init__(
        self,
        backend: Backend,
        gpu: Gpu,
        commands: Sequence[Command],
        program_for: Callable[[Dispatch], CudaProgram],
        *,
        optimize: bool = False,
    ) -> None:
        """With `optimize`, small fills and copies are kernels, which unlike CUDA's own can start early."""
        self._gpu, self._program_for, self._optimize = gpu, program_for, optimize
        self._patterns: dict[bytes, Region] = {}
        super().__init__(backend, commands)

    def freeze(self, operations: Sequence[Operation], gates: Sequence[Gate | None]) -> Callable[[], None]:
        if not operations:
            return lambda: None
        starts_early = self._optimize and self._gpu.has_dependent_launch and len(operations) > 2

        def append(chain: Chain) -> None:
            for operation, gate in zip(operations, gates, strict=True):
                is_small = (
                    isinstance(operation, Fill | Copy) and operation.target.nbytes <= _SMALL_TRANSFER_BYTES
                )
                if starts_early and is_small and isinstance(operation, Fill | Copy):
                    operation = as_dispatch(operation, 4) or operation
                self._append(chain, operation, gate)

        return self._instantiate(append)

    def _append(self, chain: "Chain", operation: Operation, gate: Gate | None) -> None:
        """Only a kernel can test a gate."""
        if not (gate and isinstance(operation, Fill | Copy)):
            chain.append(operation, gate)
        elif kernel := as_dispatch(operation, 16):
            chain.append(kernel, gate)
        else:
            source = operation.source if isinstance(operation, Copy) else self._stored(operation.pattern)
            for kernel in repeated(operation.target, source):
                chain.append(kernel, gate)

    def _stored(self, pattern: bytes) -> Region:
        if pattern not in self._patterns:
            self._patterns[pattern] = self._backend.spare(len(pattern))
            self._backend.write(self._patterns[pattern], np.frombuffer(pattern, np.uint8))
        return self._patterns[pattern]

    def _instantiate(self, fill: Callable[["Chain"], object]) -> Callable[[], None]:
        with self._gpu:
            chain = Chain(self._gpu, self._program_for)
            try:
                fill(chain)
                return _Executable(self._gpu, check(cu.cuGraphInstantiate(chain.graph, 0))).launch
            finally:
                cu.cuGraphDestroy(chain.graph)

    def timed(self, launch: Callable[[], None]) -> Timed:
        return _Span(self._gpu, launch)

    def mailbox(self) -> Mailbox:
        ours, theirs = self._gpu.mapped_word(self)
        return Mailbox(Region(Memory(theirs, 4), 0, 4), ctypes.c_uint32.from_address(ours))

    def watched(self, launch: Callable[[], None], has_reported: Callable[[], bool]) -> Callable[[], object]:
        launch()
        return partial(self._gpu.poll, has_reported)

    def notes(self) -> list[str]:
        early = (
            ", in which each launch starts while the previous one ends"
            if self._gpu.has_dependent_launch
            else ""
        )
        return [f"Replayed as a CUDA graph{early}."]


class Chain:
    """A graph in which each node follows the one before."""

    def __init__(self, gpu: Gpu, program_for: Callable[[Dispatch], CudaProgram]) -> None:
        self._gpu, self._program_for = gpu, program_for
        self.graph = check(cu.cuGraphCreate(0))
        self._last = ctypes.c_void_p()
        self._last_is_kernel = False
        self._launches: dict[tuple[int, Gate | None], tuple[Dispatch, list[bytes]]] = {}

    def append(self, operation: Operation, gate: Gate | None) -> None:
        match operation:
            case Dispatch():
                self._append_dispatch(operation, gate)
            case Fill():
                for memset in memsets(operation):
                    node = cu.CUDA_MEMSET_NODE_PARAMS()
                    node.dst, node.pitch, node.value, node.elementSize, node.width, node.height = memset
                    self._append_node(cu.cuGraphAddMemsetNode, node)
            case Copy(Region(nbytes=0)):
                pass
            case Copy(target, source):
                node = cu.CUDA_MEMCPY3D()
                node.srcMemoryType = node.dstMemoryType = cu.CUmemorytype.CU_MEMORYTYPE_DEVICE
                node.srcDevice, node.dstDevice = source.address, target.address
                node.WidthInBytes, node.Height, node.Depth = target.nbytes, 1, 1
                self._append_node(cu.cuGraphAddMemcpyNode, node)
            case _:
                unknown(operation)

    def _append_dispatch(self, dispatch: Dispatch, gate: Gate | None) -> None:
        if (key := (id(dispatch), gate)) not in self._launches:  # unrolling repeats the same objects
            self._launches[key] = dispatch, self._program_for(dispatch).launches(dispatch, gate)
        for launch in self._launches[key][1]:
            self.append_launch(launch)

    def append_launch(self, launch: bytes) -> None:
        early = self._last_is_kernel and self._gpu.has_dependent_launch
        self._last_is_kernel = True
        if status := self._gpu.append_node(int(self.graph), ctypes.addressof(self._last), launch, early):
            raise failure(status)

    def _append_node(self, add: Callable[..., Any], node: Any) -> None:
        self._last_is_kernel = False
        after = [cu.CUgraphNode(self._last.value)] if self._last.value else []
        self._last.value = int(check(add(self.graph, after, len(after), node, self._gpu.context)))


class _Executable:
    def __init__(self, gpu: Gpu, handle: Any) -> None:
        self._gpu, self._handle = gpu, int(handle)
        gpu.on_drop(self, (cu.cuGraphExecDestroy, handle))  # the driver lets launches in flight finish
        check(cu.cuGraphUpload(handle, gpu.stream))

    def launch(self) -> None:
        if status := self._gpu.launch_graph(self._gpu.table_address, self._handle):
            raise failure(status)


class _Span:
    def __init__(self, gpu: Gpu, launch: Callable[[], None]) -> None:
        self._gpu = gpu
        with gpu:
            self._start, self._end = check(cu.cuEventCreate(0)), check(cu.cuEventCreate(0))
            gpu.on_drop(self, (cu.cuEventDestroy, self._start), (cu.cuEventDestroy, self._end))
            check(cu.cuEventRecord(self._start, gpu.stream))
            launch()
            check(cu.cuEventRecord(self._end, gpu.stream))

    def wait(self) -> float:
        with self._gpu:
            self._gpu.poll(lambda: int(cu.cuEventQuery(self._end)[0]) != NOT_READY)
            elapsed = _ELAPSED_TIME(self._gpu.address_of("cuEventElapsedTime"))
            milliseconds = ctypes.c_float()
            check((elapsed(ctypes.byref(milliseconds), int(self._start), int(self._end)),))
        return milliseconds.value / 1000
