"""Metalloid's answer to `import metalcompute`: that package's interface, on any device.

There a buffer is untyped bytes that the host may touch at any time, and an argument's place is its buffer index.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from metalloid import _device, _kernel
from metalloid._arguments.wording import describe
from metalloid._array import Array
from metalloid._backends.commands import Dispatch, Grid, Region
from metalloid._errors import Error
from metalloid._msl.passes.symbols import BARRIER_CALL, SIMD_SYNC_CALLS
from metalloid._msl.types import Pointer, resources_in
from metalloid._util import align_up

from .arrays import shared_with_host
from .origins import callers, placed

if TYPE_CHECKING:
    from metalloid._msl.compiler import Entry

__all__ = ["Device", "compile", "error", "get_devices", "init", "release", "rerun", "run"]

_SLACK = 1 << 16  # after each buffer, for the threads that round the last group up
_GRID_BUILTINS = {"thread_position_in_grid", "threads_per_simdgroup", "thread_execution_width"}


class error(Error):
    """Whatever goes wrong."""

    __module__ = "metalcompute"


class metalcompute_device(NamedTuple):
    deviceName: str
    recommendedWorkingSetSize: int
    maxTransferRate: int
    hasUnifiedMemory: bool


@contextmanager
def _as_own_errors() -> Iterator[None]:
    try:
        yield
    except error:
        raise
    except Error as cause:
        raise error(str(cause)) from None


def _devices() -> list[_device.Device]:
    """The default device, and the others of its kind."""
    first = _device.device()
    kind = first.name.partition(":")[0]
    others = (_device.device(name) for name in _device.devices() if name.partition(":")[0] == kind)
    return list(dict.fromkeys([first, *others]))


def get_devices() -> tuple[metalcompute_device, ...]:
    with _as_own_errors():
        return tuple(
            metalcompute_device(each.description, each.limits.max_buffer_bytes, 0, _is_unified(each))
            for each in _devices()
        )


def _is_unified(device: _device.Device) -> bool:
    return shared_with_host(device.zeros(1)) is not None


class Device:
    def __init__(self, index: int = -1, /) -> None:
        with _as_own_errors():
            devices = [_device.device()] if operator.index(index) < 0 else _devices()
        if index >= len(devices):
            raise error(f"Cannot create device {index}: get_devices() lists {len(devices)}.")
        self._device = devices[max(index, 0)]

    def kernel(self, program: str, /) -> Kernel:
        return Kernel(self._device, program)

    def buffer(self, length_or_data: Any, /) -> Buffer:
        return _buffer_from(self._device, length_or_data)

    def __str__(self) -> str:
        return f"metalcompute.Device({self._device.description})"


class Buffer(np.ndarray[Any, np.dtype[np.uint8]]):
    """The host's view of the bytes. It is an array because before Python 3.12 no other class can be a buffer."""

    _array: Array  # with the same memory, unless the host cannot reach the device's
    _is_shared: bool

    __hash__, __eq__, __ne__ = object.__hash__, object.__eq__, object.__ne__  # type: ignore[assignment]

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"metalcompute.Buffer(length={self.nbytes})"

    __str__ = __repr__


def _buffer_from(device: _device.Device, length_or_data: Any) -> Buffer:
    """Zeros, or a copy of anything that has the buffer protocol."""
    try:
        data = memoryview(length_or_data)
    except TypeError:
        try:
            length = int(length_or_data)
        except (TypeError, ValueError, OverflowError):
            length = -1
        if length < 0:
            raise error(
                f"Unsupported input format: {describe(length_or_data)}. Pass a length in bytes, or an object "
                "that has the buffer protocol."
            ) from None
        return _new_buffer(device, length)
    buffer = _new_buffer(device, data.nbytes)
    if data.nbytes:
        buffer[:] = np.frombuffer(data if data.c_contiguous else data.tobytes(), np.uint8)
    return buffer


def _new_buffer(device: _device.Device, length: int) -> Buffer:
    with _as_own_errors():
        array = device.zeros(length + _SLACK, np.uint8)[:length]
        host = shared_with_host(array)
    buffer = (np.zeros(length, np.uint8) if host is None else host).view(Buffer)
    buffer._array, buffer._is_shared = array, host is not None
    return buffer


class Kernel:
    """A compiled program."""

    def __init__(self, device: _device.Device, program: str) -> None:
        if not isinstance(program, str):
            raise TypeError(f"The program is {describe(program)}. Pass Metal source text.")
        with _as_own_errors():
            self._library = device.compile(placed(program, "program", callers()), math="fast")

    def function(self, name: str, /) -> Function:
        with _as_own_errors():
            kernel = self._library[name]
            if not isinstance(kernel, _kernel.Kernel):
                raise error(f"'{name}' is a {kernel.stage} function. Name a kernel.")
            return Function(kernel)

    def __str__(self) -> str:
        return "metalcompute.Kernel"


class Function:
    def __init__(self, kernel: _kernel.Kernel) -> None:
        self._kernel, self._device, self._entry = kernel, kernel._device, kernel._entry
        self._entry.require_constants()
        self._group_size = kernel.max_group_size
        self._needs_whole_groups = _knows_its_group(self._entry)

    def __call__(self, count: Any, /, *buffers: object) -> Run:
        """Runs `count` threads, and waits. An argument that is not a Buffer is copied, and never copied back."""
        try:
            threads = int(count)
        except (TypeError, ValueError, OverflowError):
            threads = -1
        if not 0 <= threads < 2**32 - self._group_size:
            raise error(f"The first argument is {describe(count)}. Pass a count of threads, of 32 bits.")
        if self._needs_whole_groups:
            threads = align_up(threads, self._group_size)
        used = list(self._buffers_for(buffers))
        with _as_own_errors():
            if threads:
                self._run(Grid((threads, 1, 1), (min(threads, self._group_size), 1, 1)), used)
        return Run()

    def _buffers_for(self, given: tuple[object, ...]) -> Iterator[tuple[Buffer, bool]]:
        """One for each parameter, and whether the kernel can write it."""
        signature = self._entry.signature
        for parameter in signature.parameters:
            type_, subject = parameter.type, f"{signature.name}(): '{parameter.name}'"
            if (
                parameter.kind != "buffer"
                or not isinstance(type_, Pointer)
                or any(resources_in(type_.target))
            ):
                raise error(f"{subject} is a '{type_}', but metalcompute passes only buffers of plain data.")
            if parameter.index >= len(given):
                raise error(
                    f"{subject} is buffer {parameter.index}, but {len(given)} follow the count. Pass one for each "
                    "index."
                )
            value = given[parameter.index]
            if isinstance(value, Buffer) and hasattr(value, "_array"):
                if value._array.device is not self._device:
                    raise error(
                        f"{subject} is a buffer of another device. Make it with this kernel's device."
                    )
                buffer = value
            else:
                buffer = _buffer_from(self._device, value)
            if type_.reference and buffer.nbytes < type_.target.size:
                raise error(
                    f"{subject} has {buffer.nbytes} bytes, but one '{type_.target}' takes {type_.target.size}."
                )
            yield buffer, type_.writable and buffer is value

    def _run(self, grid: Grid, used: list[tuple[Buffer, bool]]) -> None:
        backend = self._device._backend
        bindings: tuple[Region, ...] = tuple(buffer._array._region for buffer, _ in used)
        self._kernel._check_threadgroup_memory(bindings)
        for buffer in {buffer for buffer, _ in used if buffer.nbytes and not buffer._is_shared}:
            backend.queue.write(buffer._array._region, np.asarray(buffer))
        backend.queue.submit(Dispatch(self._entry, grid, bindings))
        backend.queue.wait()
        for buffer in {
            each for each, is_written in used if is_written and each.nbytes and not each._is_shared
        }:
            backend.queue.read(buffer._array._region, np.asarray(buffer))
        if backend.checking:
            backend.checking.streaks.clear()  # this wait is not the program's own

    def __str__(self) -> str:
        return "metalcompute.Function"


def _knows_its_group(entry: Entry) -> bool:
    """metalcompute rounds the count up to whole groups. Any other kernel would only run past its buffers with them."""
    attributes = {builtin.attribute for builtin in entry.signature.builtins}
    attributes |= {attribute for _, attribute, _ in entry.builtin_variables}
    meets = any(f"@{call}(" in entry.ir() for call in (BARRIER_CALL, *SIMD_SYNC_CALLS))
    return bool(attributes - _GRID_BUILTINS or entry.threadgroup_bytes or meets)


class Run:
    """Dropping it waits for the work, which here is done already."""

    def __str__(self) -> str:
        return "metalcompute.Run"


# The package's first interface, which has one device, one kernel, one input and one output at a time.
_current = SimpleNamespace(device=None, function=None, buffers=None)


def init(index: int = -1, /) -> None:
    _current.device, _current.function, _current.buffers = Device(index), None, None


def release() -> None:
    _current.device = _current.function = _current.buffers = None


def compile(program: str, name: str, /) -> None:
    if _current.device is None:
        raise error("Not ready to compile: call init() first.")
    _current.function, _current.buffers = _current.device.kernel(program).function(name), None


def run(source: Any, target: Any, count: int, /) -> None:
    inputs, outputs = _plain(source, "input"), _plain(target, "output")
    if outputs.readonly:
        raise error("Unsupported output format: it is read-only.")
    if _current.function is None:
        raise error("Not ready to compute: call compile() first.")
    _current.buffers = _current.device.buffer(inputs), _current.device.buffer(outputs.nbytes)
    rerun(count)
    if outputs.nbytes:
        outputs.cast("B")[:] = memoryview(_current.buffers[1])


def rerun(count: int, /) -> None:
    """With the buffers of the last `run`. Nothing is copied back."""
    if _current.buffers is None:
        raise error("Not ready to run: call run() first.")
    _current.function(count, *_current.buffers)


def _plain(data: Any, role: str) -> memoryview:
    with suppress(TypeError):
        if (view := memoryview(data)).format in ("f", "B") and view.c_contiguous:
            return view
    raise error(
        f"Unsupported {role} format: {describe(data)}. Pass a contiguous buffer of float32 or of bytes."
    )
