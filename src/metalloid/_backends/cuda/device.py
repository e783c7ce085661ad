"""An NVIDIA GPU as a device, with one stream."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from metalloid._backends.base import (
    Backend,
    Limits,
    Memory,
    MergeLimits,
    PreparedLaunch,
    PrivatizationLimits,
    Replay,
)
from metalloid._backends.block import usual_variant
from metalloid._backends.chunks import as_replayed
from metalloid._backends.commands import (
    Binding,
    Command,
    Copy,
    Dispatch,
    Fill,
    Operation,
    Region,
    Value,
    mapped,
    unknown,
)
from metalloid._backends.gates import MOST_BEHIND_STOP, MOST_BEHIND_WHEN, with_gates
from metalloid._backends.programs import Programs
from metalloid._errors import DeviceError
from metalloid._msl.compiler import Entry

from .driver import Gpu, check, count_gpus, cu
from .memory import Allocator, memsets
from .program import CudaProgram
from .replay import CudaReplay
from .shapes import PRIVATIZED_BLOCKS_PER_MULTIPROCESSOR, with_extents
from .sharing import CudaSharing

if TYPE_CHECKING:
    from metalloid._backends.timing import Stopwatch

_MAX_INLINE_BYTES = 3000  # with the grid, addresses and padding, within CUDA's 4 KB of kernel parameters
_MEMSETS = {1: cu.cuMemsetD2D8Async, 2: cu.cuMemsetD2D16Async, 4: cu.cuMemsetD2D32Async}


def count_devices() -> int:
    return count_gpus()


def open_device(ordinal: int) -> Backend:
    if ordinal >= (count := count_gpus()):
        raise DeviceError(
            f"cuda:{ordinal}: the driver shows {count} GPU(s), counted from 0.\nSee mt.devices()."
        )
    return CudaBackend(ordinal)


class CudaBackend(Backend):
    sharing: CudaSharing
    most_gated = MOST_BEHIND_WHEN, MOST_BEHIND_STOP

    def __init__(self, ordinal: int) -> None:
        self._gpu = gpu = Gpu(ordinal)
        self._allocator = Allocator(gpu)
        self.sharing = CudaSharing(gpu, ordinal)
        self._programs = Programs(partial(CudaProgram, gpu))
        self.name = f"cuda:{ordinal}" if ordinal else "cuda"
        major, minor = divmod(gpu.driver_version // 10, 100)
        self.description = f"{gpu.name}, sm_{gpu.capability}, CUDA {major}.{minor} driver"
        self.limits = Limits(max_buffer_bytes=int(check(cu.cuDeviceTotalMem(gpu.device))))
        units = gpu.multiprocessors
        self.merging = MergeLimits(
            form="ir",
            max_tile=1024,
            preferred_tile=256,
            units=units,
            launch_work=200_000,
            chip_bytes=gpu.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
            cache_bytes=gpu.attribute("L2_CACHE_SIZE"),
        )
        copies = PRIVATIZED_BLOCKS_PER_MULTIPROCESSOR * units
        self.privatization = PrivatizationLimits(
            max_bytes=48 << 10, threads_per_cell=copies / 2, only_light_kernels=True
        )

    def allocate(self, nbytes: int, *, zeroed: bool) -> Memory:
        return self._allocator.allocate(nbytes, zeroed=zeroed)

    def write(self, target: Region, data: NDArray[np.uint8]) -> None:
        if not target.nbytes:
            return
        address = data.__array_interface__["data"][0]
        with self._gpu:
            check(cu.cuMemcpyHtoDAsync(target.address, address, target.nbytes, self._gpu.stream))
            is_pinned = not cu.cuMemHostGetFlags(address)[0]
        if is_pinned:  # the driver has copied ordinary memory by now, but reads this later
            self.wait()

    def read(self, source: Region, out: NDArray[np.uint8]) -> None:
        self.wait()
        if source.nbytes:
            address = out.__array_interface__["data"][0]
            with self._gpu:
                check(cu.cuMemcpyDtoHAsync(address, source.address, source.nbytes, self._gpu.stream))
                check(cu.cuStreamSynchronize(self._gpu.stream))

    def program(self, entry: Entry) -> CudaProgram:
        return self._programs.get(entry, usual_variant(entry))

    def submit(self, operation: Operation) -> None:
        gpu = self._gpu
        match operation:
            case Dispatch():
                for launch in self.launches(operation):
                    gpu.launch(launch)
            case Fill():
                with gpu:
                    for address, pitch, value, size, width, height in memsets(operation):
                        check(_MEMSETS[size](address, pitch, value, width, height, gpu.stream))
            case Copy(target, source):
                with gpu:
                    check(cu.cuMemcpyDtoDAsync(target.address, source.address, target.nbytes, gpu.stream))
            case _:
                unknown(operation)

    def launches(self, dispatch: Dispatch) -> list[bytes]:
        dispatch = self._within_parameter_limit(dispatch)
        return self._programs.for_dispatch(dispatch).direct_launches(dispatch)

    def prepared_launch(self, dispatch: Dispatch) -> PreparedLaunch | None:
        if dispatch.grid.counts or _inline_bytes(dispatch) > _MAX_INLINE_BYTES:
            return None
        return self._programs.for_dispatch(dispatch).prepared_launch(dispatch)

    def _within_parameter_limit(self, dispatch: Dispatch) -> Dispatch:
        if _inline_bytes(dispatch) <= _MAX_INLINE_BYTES:
            return dispatch
        return replace(dispatch, bindings=tuple(map(self._uploaded, dispatch.bindings)))

    def _uploaded(self, binding: Binding) -> Binding:
        if not isinstance(binding, Value) or binding.patches:
            return binding
        region = Region(self.allocate(len(binding.data), zeroed=False), 0, len(binding.data))
        self.write(region, np.frombuffer(binding.data, np.uint8))
        return region

    def _launchable(self, command: Command) -> Command:
        return self._within_parameter_limit(command) if isinstance(command, Dispatch) else command

    def has_failure(self) -> bool:
        return bool(self._gpu.assertions.failed or self._gpu.refusals)

    def steered(self, commands: Sequence[Command]) -> Sequence[Command]:
        return with_gates(commands, self.spare)

    def replay(self, commands: Sequence[Command], *, optimize: bool) -> Replay:
        commands = mapped(commands, self._launchable)
        program_for = self._programs.for_graph(as_replayed(commands), with_extents if optimize else None)
        return CudaReplay(self, self._gpu, commands, program_for, optimize=optimize)

    def stopwatch(self) -> "Stopwatch":
        from .timing import CudaStopwatch

        return CudaStopwatch(self, self._gpu)

    def wait(self) -> None:
        self._gpu.wait()
        self.sharing.return_finished()


def _inline_bytes(dispatch: Dispatch) -> int:
    """A replay moves values with patches to the device in any case."""
    return sum(len(each.data) for each in dispatch.bindings if isinstance(each, Value) and not each.patches)
