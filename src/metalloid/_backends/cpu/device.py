"""The CPU as a device. Work is done by the time a call returns, so there is never any in flight."""

import os
import platform
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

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
from metalloid._backends.block import Variant, general_variant, usual_variant
from metalloid._backends.commands import (
    Command,
    Copy,
    Dispatch,
    Fill,
    Grid,
    Operation,
    Region,
    Tiled,
    Wavefront,
    launches_in,
    unknown,
    walk,
)
from metalloid._backends.present import as_counted
from metalloid._backends.programs import Programs, specialised
from metalloid._errors import DeviceError
from metalloid._msl.compiler import Entry
from metalloid._msl.toolchain.jit import this_processor
from metalloid._util import BoundedDict

from .direct import DirectCalls
from .faults import LAYOUTS
from .memory import ArrayMemory, bytes_of
from .pool import the_pool
from .program import CpuProgram
from .replay import CpuReplay
from .shapes import HUGE_BYTES, Shape, shape_of, with_cut
from .sharing import HostSharing

if TYPE_CHECKING:
    from metalloid._backends.timing import Stopwatch

_MAX_WATCHED_GRIDS = 256
_MAX_CASES = 3  # as of a kernel that is run along each axis in turn
_SMALL_FILL = 64 << 10  # bytes that take less time to set than a replay takes to build


def count_devices() -> int:
    if sys.platform == "win32":
        raise DeviceError("cpu: Windows is not supported.\nRun Metalloid under WSL.")
    if (sys.platform, platform.machine()) not in LAYOUTS:
        raise DeviceError(
            f"cpu: {sys.platform} on {platform.machine()} is not supported.\nUse Linux or macOS on x86-64 or arm64."
        )
    return 1


def open_device(ordinal: int) -> Backend:
    if ordinal >= count_devices():
        raise DeviceError(
            f"cpu:{ordinal}: there is only one CPU device, which uses every core.\nAsk for 'cpu'."
        )
    return CpuBackend()


def _general_variant(dispatch: Dispatch) -> Variant:
    return replace(general_variant(dispatch), shape=shape_of(dispatch))


class CpuBackend(Backend):
    name = "cpu"
    max_cached_bytes = HUGE_BYTES

    def __init__(self) -> None:
        self._pool = the_pool()
        self._programs = Programs(self._build, _general_variant)
        self._direct_calls: WeakKeyDictionary[Entry, dict[tuple[Variant, Grid], DirectCalls]] = (
            WeakKeyDictionary()
        )
        self.description = f"{this_processor().cpu}, {self._pool.size} threads"
        self.limits = Limits(max_buffer_bytes=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        self.sharing = HostSharing(self)
        cores = self._pool.size
        self.merging = MergeLimits(
            form="commands",
            max_tile=16384,
            preferred_tile=4096,
            units=cores,
            launch_work=40_000,
            chip_bytes=512 << 10,
            cache_bytes=8 << 20,
        )
        self.privatization = PrivatizationLimits(
            max_bytes=1 << 20, threads_per_cell=cores / 4, only_light_kernels=False, rarity=32
        )

    def _build(self, entry: Entry, variant: Variant) -> CpuProgram:
        program = CpuProgram(entry, variant)
        self._pool.reserve(program.scratch_bytes)
        return program

    def allocate(self, nbytes: int, *, zeroed: bool) -> Memory:
        memory = ArrayMemory(nbytes, zeroed=zeroed)
        self._pool.note_array(memory)
        return memory

    def write(self, target: Region, data: NDArray[np.uint8]) -> None:
        with self._pool.lock:
            bytes_of(target)[:] = data

    def read(self, source: Region, out: NDArray[np.uint8]) -> None:
        with self._pool.lock:
            self._pool.wait()
            out[:] = bytes_of(source)

    def program(self, entry: Entry) -> CpuProgram:
        return self._programs.get(entry, replace(usual_variant(entry), shape=Shape()))

    def submit(self, operation: Operation) -> None:
        match operation:
            case Dispatch(grid=Grid(counts=Region() as counts)):
                with self._pool.lock:
                    if counted := as_counted(operation, bytes_of(counts).tobytes()):
                        self.submit(counted)
            case Dispatch():
                self._pool.suspect_handlers()
                calls = self._calls_like(operation)
                calls.send(calls.launch_of(operation))
            case Fill(target, pattern) if target.nbytes <= _SMALL_FILL:
                self.write(target, np.frombuffer(pattern * (target.nbytes // len(pattern)), np.uint8))
            case Fill():
                self.replay([operation], optimize=False).run(1, {}, {})
            case Copy(target, source):
                self.write(target, bytes_of(source))
            case _:
                unknown(operation)

    def prepared_launch(self, dispatch: Dispatch) -> PreparedLaunch | None:
        return None if dispatch.grid.counts else self._calls_like(dispatch).prepared(dispatch)

    def _calls_like(self, dispatch: Dispatch) -> DirectCalls:
        watched = self._direct_calls.setdefault(dispatch.entry, BoundedDict(_MAX_WATCHED_GRIDS))
        key = _general_variant(dispatch), dispatch.grid
        if not (calls := watched.get(key)):
            calls = watched[key] = DirectCalls(self._programs, key[0], dispatch)
        return calls

    def replay(self, commands: Sequence[Command], *, optimize: bool) -> Replay:
        dispatches = (command for command, _ in walk(commands) if isinstance(command, Dispatch))
        tiles: dict[Grid, set[int]] = defaultdict(set)
        for launch, _ in launches_in(commands):
            if isinstance(launch, Tiled):
                for stage in launch.stages:
                    tiles[stage.grid].add(launch.tile)
            elif isinstance(launch, Wavefront):
                for stage, place in zip(launch.stages, launch.places, strict=True):
                    tiles[stage.grid].add(place.threads)

        def specialise(general: Variant, sharing: Sequence[Dispatch]) -> Variant:
            grid = sharing[0].grid
            is_one_grid = not grid.counts and all(each.grid == grid for each in sharing)
            return specialised(with_cut(general, grid, tiles[grid]) if is_one_grid else general, sharing)

        programs = self._programs.for_graph(dispatches, specialise if optimize else None, _MAX_CASES)
        return CpuReplay(self._pool, commands, programs)

    def stopwatch(self) -> "Stopwatch":
        from .timing import CpuStopwatch

        return CpuStopwatch(self, self._pool)

    def wait(self) -> None:
        self._pool.wait()
