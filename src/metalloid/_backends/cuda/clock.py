"""The GPU's own clock: a kernel that reads it, and its readings in the host's time."""

import ctypes
import math
import struct
from pathlib import Path
from time import perf_counter

import numpy as np
from numpy.typing import NDArray

from metalloid._backends.gates import Gate
from metalloid._msl.toolchain import cache

from .driver import Gpu, check, cu
from .program import LAUNCH

_STAMP = struct.Struct("<4Qq")
_SYMBOL = "metalloid_stamp"
_TRIALS = 5
_TIME_TO_START = 40e-6
_LONGEST_POLL = 0.02


def stamp_ptx(architecture: int) -> str:
    from metalloid._msl.toolchain import llvm
    from metalloid._msl.toolchain.glue import constants, load_glue

    from .passes.entry import ptx_entry

    target = llvm.machine("nvptx64-nvidia-cuda", f"sm_{architecture}", "+ptx78")
    modules = (
        ptx_entry(_SYMBOL, _STAMP.size, 8, None),
        load_glue(Path(__file__).with_name("stamp.cpp"), for_gpu=True),
        constants(dependent_launch=architecture >= 90),
    )
    linked = llvm.link(target, *modules, exports=[_SYMBOL])
    return str(target.emit_assembly(llvm.optimise(linked, target)))


class Clock:
    """Events would cost more in a graph, and give only differences, as 32-bit floats. One thread at a time."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        ptx = cache.cached("stamp", [str(gpu.architecture)], lambda: stamp_ptx(gpu.architecture).encode())
        with gpu:
            module = check(cu.cuModuleLoadData(ptx + b"\0"))
            function = int(check(cu.cuModuleGetFunction(module, _SYMBOL.encode())))
            self.gate_address = int(check(cu.cuMemHostAlloc(256, cu.CU_MEMHOSTALLOC_DEVICEMAP)))
            self._device_gate = int(check(cu.cuMemHostGetDevicePointer(self.gate_address, 0)))
        self._head = LAUNCH.pack(gpu.table_address, function, 1, 1, 1, 1, 1, 1, 0, 0)
        self._gate = ctypes.c_uint64.from_address(self.gate_address)
        self._answer = ctypes.c_uint64.from_address(self.gate_address + 128)
        self._gate.value = self.ticket = 0
        self._origin = 0
        self._anchors: list[tuple[float, float]] = []  # the GPU's seconds, and how far the host's are ahead
        self._tick = 0  # in nanoseconds
        self._uncertainty = self._last_uncertainty = 0.0
        self.compared_at = -math.inf

    @property
    def error(self) -> float:
        return self._uncertainty + self._tick * 1e-9

    def stamp(self, slot: int, gate: Gate | None = None) -> bytes:
        """A launch that writes the time at that address. It is odd if the gate is closed."""
        return self._head + _STAMP.pack(slot, 0, 0, *((gate.word.address, gate.turn) if gate else (0, 0)))

    def held_stamp(self, slot: int) -> bytes:
        """One that first waits for `release`. On an idle GPU a plain one would run before what follows is sent."""
        self.ticket += 1
        return self._head + _STAMP.pack(slot, self._device_gate, self.ticket, 0, 0)

    def release(self) -> None:
        self._gate.value = self.ticket

    def compare(self) -> None:
        """Finds the GPU's time between two close readings of the host's. The GPU must be idle."""
        trials = [self._handshake() for _ in range(_TRIALS)]
        before, stamp, after = min(trials, key=lambda trial: trial[2] - trial[0])
        self._origin = self._origin or stamp
        self._tick = math.gcd(self._tick, *(trial[1] - self._origin for trial in trials))
        self._last_uncertainty = (after - before) / 2
        self._uncertainty = max(self._uncertainty, self._last_uncertainty)
        seconds = (stamp - self._origin) * 1e-9
        self._anchors.append((seconds, (before + after) / 2 - seconds))
        self.compared_at = after

    def _handshake(self) -> tuple[float, int, float]:
        answer, before = self._answer, perf_counter()
        answer.value = 0
        self._gpu.launch(self.held_stamp(self._device_gate + 128))
        started = perf_counter() + _TIME_TO_START
        while (now := perf_counter()) < started:
            pass
        if not answer.value:  # else it gave up waiting
            before = now
        self.release()
        while not answer.value and perf_counter() < now + _LONGEST_POLL:
            pass
        if not answer.value:
            self._gpu.drain()
        return before, answer.value, perf_counter()

    def on_host(self, stamps: NDArray[np.int64]) -> NDArray[np.float64]:
        """The clocks drift apart, so each stamp goes by the comparisons before and after it."""
        seconds = (stamps - self._origin) * 1e-9
        anchors = np.array(self._anchors)
        return np.asarray(seconds + np.interp(seconds, anchors[:, 0], anchors[:, 1]), np.float64)

    def reset_error(self) -> None:
        """A comparison that was poor, as when another process had the GPU, need not taint later figures."""
        self.forget()
        self._uncertainty = self._last_uncertainty

    def forget(self) -> None:
        """No earlier stamp is left to convert."""
        del self._anchors[:-1]
