"""Metal's `Backend`: one Apple GPU with one command queue, which keeps all work in the order of submission."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import prod
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from metalloid._backends.base import Backend, Limits, Memory, MergeLimits, Replay
from metalloid._backends.commands import (
    Command,
    Dispatch,
    Draw,
    Image,
    Operation,
    Region,
    Sampling,
    Size,
    TextureKind,
    Value,
    walk,
)
from metalloid._backends.gates import MOST_BEHIND_STOP, MOST_BEHIND_WHEN, with_gates
from metalloid._errors import CompileError, DeviceError
from metalloid._formats import Format
from metalloid._msl.compiler import Entry

from .driver import Gpu
from .memory import Allocator, TextureMemory, bytes_of, memory_of
from .program import Builder, MetalProgram
from .queue import Queue
from .replay import MetalReplay
from .sharing import MetalSharing
from .steps import Blit, Preparer, Step

if TYPE_CHECKING:
    from metalloid._backends.timing import Stopwatch

_LARGEST_INLINE_WRITE = 4096
# Estimates: Metal does not tell the number of cores, and nobody has measured a launch here.
MERGING = MergeLimits(
    form="source", max_tile=1024, preferred_tile=256, units=16, launch_work=200_000, cache_bytes=8 << 20
)


class MetalBackend(Backend):
    name = "metal"
    most_gated = MOST_BEHIND_WHEN, MOST_BEHIND_STOP

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._queue = Queue(gpu)
        self._allocator = Allocator(gpu, self._queue.drain)
        self._builder = Builder(gpu, self._queue.open_log)
        self._preparer = Preparer(gpu, self._allocator, self._builder)
        self.sharing = MetalSharing(gpu, self._queue)
        minor = 2 if gpu.has_macos_15 else 1
        self.description, self.language_version = f"{gpu.name}, Metal 3.{minor}", 300 + 10 * minor
        self.limits = Limits(max_buffer_bytes=gpu.device.maxBufferLength())
        self.merging = MERGING

    def _send(self, steps: Iterable[Step]) -> None:
        self._queue.check_process()
        prepared = list(steps)
        with self._queue.submitting():
            for step in prepared:
                step.encode(self._queue)
                self._queue.commit_if_due(step)

    def allocate(self, nbytes: int, *, zeroed: bool) -> Memory:
        self._queue.check_process()
        return self._allocator.buffer(nbytes)

    def write(self, target: Region, data: NDArray[np.uint8]) -> None:
        with self._queue.submitting():
            if not self._queue.is_in_use(memory_of(target)):
                bytes_of(target)[:] = data
                return
        source = (
            Value(data.tobytes()) if data.size <= _LARGEST_INLINE_WRITE else self._allocator.uploaded(data)
        )
        self._send(self._preparer.transfer(target, source))

    def read(self, source: Region, out: NDArray[np.uint8]) -> None:
        with self._queue.submitting():  # so that no other thread starts work on it meanwhile
            self.wait()
            out[:] = bytes_of(source)

    def allocate_image(self, kind: TextureKind, format_: Format, size: Size, *, zeroed: bool) -> Image:
        self._queue.check_process()
        image = self._allocator.texture(kind, format_, size)
        if zeroed:
            self._blit(image, self._allocator.region(image.region.nbytes), to_texture=True)
        return image

    def write_image(self, target: Image, data: NDArray[np.uint8]) -> None:
        self._queue.check_process()
        self._blit(target, self._allocator.uploaded(data), to_texture=True)

    def read_image(self, source: Image, out: NDArray[np.uint8]) -> None:
        self._queue.check_process()
        region = self._allocator.region(out.size)
        self._blit(source, region, to_texture=False)
        self.read(region, out)

    def _blit(self, image: Image, region: Region, *, to_texture: bool) -> None:
        assert isinstance(image.memory, TextureMemory)
        self._send([Blit(image.memory, region, to_texture=to_texture)])

    def handle(self, resource: Region | Image | Sampling) -> bytes:
        self._queue.check_process()
        if not self._gpu.has_argument_buffers:
            raise DeviceError(
                f"metal: '{self._gpu.name}' cannot take pointers, textures or samplers inside a struct, since it "
                "lacks tier 2 argument buffers.\nPass them as parameters of their own, or use the device 'cpu'."
            )
        if isinstance(resource, Region):
            number: int = memory_of(resource).resource.gpuAddress() + resource.offset
        elif isinstance(resource, Image):
            number = memory_of(resource).resource.gpuResourceID()._impl
        else:
            number = self._allocator.sampler(resource).gpuResourceID()._impl
        return number.to_bytes(8, "little")

    def program(self, entry: Entry) -> MetalProgram:
        self._queue.check_process()
        return self._builder.program(entry)

    def submit(self, operation: Operation) -> None:
        self._send(self._preparer.ready(operation))

    def lowered(self, draw: Draw) -> Sequence[Operation]:
        self._queue.check_process()
        self._builder.render_state(draw.pipeline, draw.target.format)  # so that errors come at the call
        return [draw]

    def has_failure(self) -> bool:
        return bool(self._preparer.refusals_so_far)

    def steered(self, commands: Sequence[Command]) -> Sequence[Command]:
        return with_gates(commands, self.spare)

    def replay(self, commands: Sequence[Command], *, optimize: bool) -> Replay:
        self._queue.check_process()
        for command, _ in walk(commands):
            if isinstance(command, Dispatch) and command.merged:
                limit, tile = self.program(command.entry).max_group_size, prod(command.grid.group)
                if limit < tile:
                    raise CompileError(
                        f"its registers allow {limit} threads in a group, and a tile has {tile}."
                    )
        return MetalReplay(self, self._gpu, self._queue, self._allocator, self._preparer, commands)

    def stopwatch(self) -> Stopwatch:
        from .timing import MetalStopwatch

        return MetalStopwatch(self, self._queue, self._preparer)

    def wait(self) -> None:
        self._queue.wait()
        if refusals := self._preparer.refusals_so_far:
            refusals.raise_any()


def count_devices() -> int:
    Gpu()
    return 1


def open_device(ordinal: int) -> Backend:
    gpu = Gpu()
    if ordinal:
        raise DeviceError(f"metal:{ordinal}: Apple silicon has one GPU.\nAsk for 'metal'.")
    return MetalBackend(gpu)
