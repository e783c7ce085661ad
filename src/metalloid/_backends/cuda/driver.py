"""The CUDA driver: finding it, one GPU's context and stream, and its errors in our words."""

import atexit
import contextlib
import ctypes
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from metalloid._backends.assertions import FAILURE, TRY_THE_CHECKER, Assertions
from metalloid._backends.log import LOG_BYTES, Log
from metalloid._backends.present import Refusals
from metalloid._errors import DeviceError, Error, KernelError
from metalloid._util import after_fork

try:
    from cuda.bindings import driver as cu
except ImportError as missing:
    raise DeviceError(
        "cuda: the package cuda-bindings is not installed.\nInstall it with: pip install cuda-bindings"
    ) from missing

__all__ = ["NOT_READY", "Gpu", "check", "count_gpus", "cu", "failure", "raise_status"]

NOT_READY = 600
_OUT_OF_MEMORY = 2
_FAULTS = {700, 702, 710, 714, 715, 716, 717, 718, 719}
_MAX_RETIRED = 64
_EXIT_SECONDS = 5
_AWAITED_FROM_END = 12
_SPIN_SECONDS, _NAP_SECONDS = 0.002, 0.0002
_PAGE_BYTES, _LINE_BYTES = 4096, 64
_OLDEST_DRIVER = 12000
_DRIVER_WITH_EDGE_DATA = 12030
_ARCHITECTURES = (90, 89, 86, 80, 75, 70)  # PTX for one of these also runs on every later GPU
_NATIVE_CALLS = (
    "cuCtxGetCurrent",
    "cuCtxPushCurrent",
    "cuCtxPopCurrent",
    "cuLaunchKernel",
    "cuStreamQuery",
    "cuGraphAddKernelNode",
    "cuGraphAddDependencies",
    "cuGraphLaunch",
)
_FORKED = (
    "cuda: this process was forked after its parent had started CUDA, which CUDA does not allow.\n"
    "Start it with multiprocessing's 'spawn' method, or use mt.device('cpu')."
)
_starter: int | None = None  # the process that started CUDA
_logs: list[Log] = []  # of every GPU


def describe(status: int) -> str:
    result = cu.CUresult(status)
    return f"{result.name} ({(cu.cuGetErrorString(result)[1] or b'').decode()})"


def failure(status: int) -> Error:
    if _starter != os.getpid():
        return DeviceError(_FORKED)
    if status in _FAULTS:
        for log in _logs:  # any call may be the one that learns of the fault
            log.flush()
        return KernelError(
            f"cuda: a kernel failed with {describe(status)}.\n"
            "CUDA allows no further use of the GPU in this process, and its arrays are lost. NumPy arrays and "
            f"other devices are unharmed.\nLook for an index past the end of an array. {TRY_THE_CHECKER}"
        )
    if status == _OUT_OF_MEMORY:
        return DeviceError(
            "cuda: the GPU is out of memory.\nDrop arrays and graphs that are no longer needed."
        )
    return DeviceError(f"cuda: the driver reported {describe(status)}.")


def raise_status(status: int, _launch: bytes) -> None:
    raise failure(status)


def check(result: tuple[Any, ...]) -> Any:
    """The value that a driver call gave."""
    if result[0]:
        raise failure(int(result[0]))
    return result[1] if len(result) == 2 else result[1:]


def count_gpus() -> int:
    global _starter
    if _starter not in (None, os.getpid()):
        raise DeviceError(_FORKED)
    try:
        (status,) = cu.cuInit(0)
    except (RuntimeError, OSError) as error:
        raise DeviceError(
            "cuda: no NVIDIA driver was found.\nInstall NVIDIA's driver, version 525 or later; "
            "no CUDA toolkit is needed."
        ) from error
    if status:
        raise DeviceError(
            f"cuda: the driver could not start: {describe(int(status))}.\nCheck that nvidia-smi lists a GPU."
        )
    _starter = os.getpid()
    if check(cu.cuDriverGetVersion()) < _OLDEST_DRIVER:
        raise DeviceError("cuda: the NVIDIA driver is too old.\nInstall version 525 or later.")
    return int(check(cu.cuDeviceGetCount()))


def _mapped_zeros(nbytes: int) -> tuple[int, int]:
    """Memory of the host that kernels can write: its address here, and theirs."""
    address = int(check(cu.cuMemHostAlloc(nbytes, cu.CU_MEMHOSTALLOC_DEVICEMAP)))
    ctypes.memset(address, 0, nbytes)
    return address, int(check(cu.cuMemHostGetDevicePointer(address, 0)))


class Gpu:
    """`with gpu:` makes its context current, as most driver calls need."""

    def __init__(self, ordinal: int) -> None:
        self.device = check(cu.cuDeviceGet(ordinal))
        self.name: str = check(cu.cuDeviceGetName(256, self.device)).partition(b"\0")[0].decode()
        self.driver_version = int(check(cu.cuDriverGetVersion()))
        self.capability = 10 * self.attribute("COMPUTE_CAPABILITY_MAJOR") + self.attribute(
            "COMPUTE_CAPABILITY_MINOR"
        )
        if self.capability < _ARCHITECTURES[-1]:
            raise DeviceError(
                f"cuda: {self.name} is too old.\nUse a GPU of compute capability 7.0 (Volta) or later."
            )
        self.architecture = next(known for known in _ARCHITECTURES if known <= self.capability)
        self.has_dependent_launch = self.architecture >= 90 and self.driver_version >= _DRIVER_WITH_EDGE_DATA
        self.multiprocessors = self.attribute("MULTIPROCESSOR_COUNT")
        # The primary context is the one that PyTorch and CuPy use, and a blocking stream is ordered with theirs.
        self.context = check(cu.cuDevicePrimaryCtxRetain(self.device))
        self.usable = True
        self._retired: deque[Any] = deque()  # modules that work in flight may still be running
        self._free_words: list[tuple[int, int]] = []
        self._log: Log | None = None
        self._mapping = threading.Lock()
        self._table = (ctypes.c_uint64 * (len(_NATIVE_CALLS) + 8))()  # the Driver of runtime.cpp
        self._awaited = ctypes.c_uint32.from_buffer(
            self._table, ctypes.sizeof(self._table) - _AWAITED_FROM_END
        )
        with self:
            self.stream = check(cu.cuStreamCreate(0))
            self.assertions = Assertions(*_mapped_zeros(FAILURE.size))
            refusals, self.refusals_address = _mapped_zeros(Refusals.NBYTES)
            self.refusals = Refusals(refusals)
            self._signal = _mapped_zeros(_LINE_BYTES)
            self._finished_blocks = int(check(cu.cuMemAlloc(4)))
            check(cu.cuMemsetD8Async(self._finished_blocks, 0, 4, self.stream))
        self._load_runtime()
        after_fork(self._disown)

    def _load_runtime(self) -> None:
        from metalloid._msl.toolchain.jit import load_runtime

        calls = list(map(self.address_of, _NATIVE_CALLS))
        signal = self._signal[1], self._finished_blocks, 0, self._signal[0]
        self._table[:] = [int(self.context), int(self.stream), *calls, *signal, 0, 0]
        self.table_address = ctypes.addressof(self._table)
        exports = ["__mt_launch", "__mt_wait", "__mt_launch_graph", "__mt_append_node"]
        self._code = code = load_runtime(Path(__file__).with_name("runtime.cpp"), exports)
        status, pointer, data = ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p
        self._launch = code.function("__mt_launch", ctypes.c_int64, data)
        self.native_launch = code.address("__mt_launch")
        self._wait = code.function("__mt_wait", status, pointer)
        self.launch_graph = code.function("__mt_launch_graph", status, pointer, pointer)
        self.append_node = code.function("__mt_append_node", status, pointer, pointer, data, ctypes.c_int)

    def address_of(self, call: str) -> int:
        """Of a call in a form that this driver has. cuda-bindings asks for its newest, which an old driver lacks."""
        version = min(self.driver_version, _DRIVER_WITH_EDGE_DATA)
        return int(check(cu.cuGetProcAddress(call.encode(), version, 0))[0])

    def _disown(self) -> None:
        self.usable = False
        self._table[-1] = 1

    def attribute(self, name: str) -> int:
        attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(check(cu.cuDeviceGetAttribute(attribute, self.device)))

    def __enter__(self) -> None:
        if not self.usable:
            raise DeviceError(_FORKED)
        check(cu.cuCtxPushCurrent(self.context))

    def __exit__(self, *_: object) -> None:
        self._awaited.value = 0  # since work may have been added after the launch that will signal
        cu.cuCtxPopCurrent()

    def _release(self, *calls: tuple[Any, ...]) -> None:
        if self.usable and not cu.cuCtxPushCurrent(self.context)[0]:
            for function, *arguments in calls:
                function(*arguments)
            cu.cuCtxPopCurrent()

    def on_drop(self, owner: object, *calls: tuple[Any, ...]) -> None:
        """Makes the driver calls when `owner` is collected. Nothing can be done about an error then."""
        weakref.finalize(owner, self._release, *calls).atexit = False

    def load_module(self, owner: object, code: bytes) -> Any:
        """It is unloaded by the first wait after `owner` is collected, so that a collection never waits."""
        if len(self._retired) > _MAX_RETIRED:
            self.drain()
        module = check(cu.cuModuleLoadData(code))
        weakref.finalize(owner, self._retired.append, module).atexit = False
        return module

    def mapped_word(self, owner: object) -> tuple[int, int]:
        """As `_mapped_zeros`. Another gets it once `owner` is collected, so no work in flight may then write it."""
        with self._mapping, self:
            if not self._free_words:
                ours, theirs = _mapped_zeros(_PAGE_BYTES)
                self._free_words += ((ours + at, theirs + at) for at in range(0, _PAGE_BYTES, _LINE_BYTES))
            word = self._free_words.pop()
        weakref.finalize(owner, self._free_words.append, word).atexit = False
        return word

    def poll(self, is_done: Callable[[], bool]) -> None:
        """Until work in flight makes it true. Raises a fault that keeps it from doing so."""
        began = time.perf_counter()
        while not is_done():
            if time.perf_counter() - began > _SPIN_SECONDS:
                with self:
                    status = int(cu.cuStreamQuery(self.stream)[0])
                if status not in (0, NOT_READY):
                    raise failure(status)
                time.sleep(_NAP_SECONDS)

    def open_log(self) -> Log:
        """For a kernel that logs. Other programs pin no memory for it."""
        with self._mapping, self:
            if self._log is None:
                self._log = Log(*_mapped_zeros(LOG_BYTES))
                _logs.append(self._log)
                atexit.register(self._flush_at_exit)
            return self._log

    def _flush_at_exit(self) -> None:
        """Work in flight gets a few seconds to log, since it may never end."""
        deadline = time.monotonic() + _EXIT_SECONDS
        while self.usable and self._wait(self.table_address) == NOT_READY and time.monotonic() < deadline:
            pass
        if self.usable and self._log:
            self._log.flush()

    def launch(self, launch: bytes) -> None:
        if status := self._launch(launch):
            raise failure(status)

    def drain(self) -> None:
        """Never inside a `with gpu:` that has added work."""
        retired: Sequence[Any] = ()
        if self._retired:
            with self:  # so as to wait for the driver, and not for a signal
                retired = self._take_retired()
        try:
            while status := self._wait(self.table_address):
                if status != NOT_READY:
                    raise failure(status)
        except BaseException:
            self._retired.extend(retired)
            raise
        for module in retired:
            self._release((cu.cuModuleUnload, module))

    def _take_retired(self) -> list[Any]:
        taken = []
        with contextlib.suppress(IndexError):
            while True:
                taken.append(self._retired.popleft())
        return taken

    def wait(self) -> None:
        self.drain()
        if self._log:
            self._log.flush()
        if self.assertions.failed:
            self.assertions.raise_failure()
        self.refusals.raise_any()
