"""Devices: where libraries are compiled, arrays live and work is queued."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from math import prod
from numbers import Real
from threading import Lock
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from ._arguments.dtypes import DType, Shape
from ._arguments.host import converted, device_dtype, flat_bytes, inferred, is_tensor
from ._arguments.views import as_shape
from ._arguments.wording import describe, quoted, suggestion
from ._array import Array, borrowed, snapshot, to_copy_from
from ._backends import PREFERENCE, count_devices, open_backend
from ._backends.base import Backend, Limits
from ._backends.commands import Region
from ._errors import ArgumentError, DeviceError
from ._findings import Checking, Finding
from ._function import Function
from ._graph import Graph, record
from ._library import Defines, Library, PathName, make_options
from ._live import Counter
from ._msl.source import Source
from ._observers import compiling, submitting
from ._recording import recording_on
from ._sampler import Sampler, make_sampler
from ._steering import repeat, when
from ._texture import Texture, make_texture
from ._util import after_fork

_opened: dict[tuple[str, int], Device] = {}
_opening = Lock()
_imposed: list[str] = []


class Device:
    """Get one with `mt.device()`. Its work runs in the order of submission, from whichever thread."""

    __module__ = "metalloid"

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    @property
    def name(self) -> str:
        """As `mt.device()` takes it."""
        return self._backend.name

    @property
    def description(self) -> str:
        """The hardware."""
        return self._backend.description

    @property
    def limits(self) -> Limits:
        return self._backend.limits

    @property
    def indirect_replay(self) -> bool:
        """Set it to False, and graphs recorded from then on avoid Metal's indirect command buffers."""
        return self._backend.indirect_replay

    @indirect_replay.setter
    def indirect_replay(self, allowed: bool) -> None:
        if not isinstance(allowed, bool):
            raise ArgumentError(f"indirect_replay: the value is {describe(allowed)}. Pass True or False.")
        self._backend.allow_indirect_replay(allowed)

    @property
    def findings(self) -> list[Finding]:
        """The mistakes that the checker has seen, oldest first. Only it has this list, which may be cleared."""
        return self._checking("findings").findings

    @property
    def timeout(self) -> float:
        """The seconds for which the checker lets a dispatch run while none of its threads ends."""
        return self._checking("timeout").timeout

    @timeout.setter
    def timeout(self, seconds: float) -> None:
        checking = self._checking("timeout")
        if not isinstance(seconds, Real) or isinstance(seconds, bool) or not float(seconds) > 0:
            raise ArgumentError(
                f"timeout: the value is {describe(seconds)}. Pass a number of seconds above 0."
            )
        checking.timeout = float(seconds)

    def compile(
        self,
        source: str,
        *,
        defines: Defines | None = None,
        include_dirs: PathName | Iterable[PathName] = (),
        constants: Mapping[str, Any] | None = None,
        math: Literal["safe", "fast"] = "safe",
    ) -> Library:
        """Compiles Metal source text."""
        if isinstance(source, bytes) and source.startswith(b"MTLB"):
            raise ArgumentError("compile(): a compiled .metallib is not supported. Pass its Metal source.")
        if not isinstance(source, str) or (source.endswith(".metal") and len(source.split()) == 1):
            raise ArgumentError(
                f"compile(): the source is {describe(source)}. Pass Metal source text, or give a file's "
                "path to dev.load()."
            )
        return Library(
            self, [Source("<source>", source)], make_options(defines, include_dirs, math), constants
        )

    def load(
        self,
        path: PathName,
        *more_paths: PathName,
        defines: Defines | None = None,
        include_dirs: PathName | Iterable[PathName] = (),
        constants: Mapping[str, Any] | None = None,
        math: Literal["safe", "fast"] = "safe",
    ) -> Library:
        """Compiles Metal source files, and links them as Xcode does."""
        from ._msl.frontend.preprocess import read_source

        paths = (path, *more_paths)
        for each in paths:
            if not isinstance(each, str | os.PathLike) or "\n" in os.fspath(each):
                raise ArgumentError(
                    f"load(): {describe(each)} is not a path. Pass each file as an argument of its own, or "
                    "give source text to dev.compile()."
                )
        sources = [read_source(each) for each in paths]
        return Library(self, sources, make_options(defines, include_dirs, math), constants)

    @submitting
    def array(self, data: object, dtype: DTypeLike | None = None) -> Array:
        """A copy of `data`. NumPy data keeps its dtype; Python's floats and ints become 32 bits wide."""
        wanted = None if dtype is None else device_dtype(dtype, "array()").base
        if isinstance(data, Array):
            is_alike = data.device is self and (wanted is None or wanted == data.dtype)
            if is_alike and not recording_on(self):
                return snapshot(data)
        elif is_tensor(data):
            data = to_copy_from(self, data, wanted, "array()")
            if isinstance(data, Array):
                return snapshot(data)
        host = (
            inferred(data, "array()") if wanted is None else converted(data, wanted, "array()", truncate=True)
        )
        array = self._allocate(host.shape, host.dtype, zeroed=False)
        if host.size:
            self._backend.queue.write(array._region, flat_bytes(host))
        return array

    def from_dlpack(self, tensor: object) -> Array:
        """Another library's array on this device, without a copy. It may have `__cuda_array_interface__` instead."""
        if isinstance(tensor, Array) and tensor.device is self:
            return tensor
        if not isinstance(tensor, np.ndarray) and not is_tensor(tensor):
            raise ArgumentError(
                f"from_dlpack(): {describe(tensor)} has neither __dlpack__ nor __cuda_array_interface__. Pass "
                "another library's array, and not its capsule, or copy the data with dev.array()."
            )
        return borrowed(self, tensor, "from_dlpack()", "tensor")

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
        return self._allocate(as_shape(shape, "zeros()"), device_dtype(dtype, "zeros()"), zeroed=True)

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
        """An array whose contents are not set."""
        return self._allocate(as_shape(shape, "empty()"), device_dtype(dtype, "empty()"), zeroed=False)

    @submitting
    def texture(
        self,
        data: object = None,
        *,
        shape: int | tuple[int, ...] | None = None,
        format: str | None = None,
        kind: str | None = None,
    ) -> Texture:
        """A copy of `data`, which may be a Pillow image, or zeros of that `shape`. Shapes are in NumPy's order."""
        return make_texture(self, data, shape, format, kind)

    def sampler(
        self,
        *,
        filter: str = "nearest",
        address: str = "clamp_to_edge",
        coord: str = "normalized",
        mag_filter: str | None = None,
        min_filter: str | None = None,
        s_address: str | None = None,
        t_address: str | None = None,
        r_address: str | None = None,
        border_color: str = "transparent_black",
        **unsupported: Any,
    ) -> Sampler:
        """The options and their values are those of a `constexpr sampler`."""
        filters = {"filter": filter, "mag_filter": mag_filter, "min_filter": min_filter}
        addresses = {
            "address": address,
            "s_address": s_address,
            "t_address": t_address,
            "r_address": r_address,
        }
        return make_sampler(
            {**filters, **addresses, "coord": coord, "border_color": border_color, **unsupported}
        )

    @submitting
    def draw(
        self,
        vertex: Function,
        fragment: Function,
        *,
        target: Any,
        vertices: int,
        primitive: Literal["triangle", "triangle_strip"] = "triangle",
        vertex_args: Sequence[Any] | Mapping[str, Any] = (),
        fragment_args: Sequence[Any] | Mapping[str, Any] = (),
        **unsupported: Any,
    ) -> None:
        """An image pass: runs `fragment` for each pixel of `target` that the triangles from `vertex` cover."""
        from ._draw import draw

        draw(self, vertex, fragment, target, vertices, primitive, vertex_args, fragment_args, unsupported)

    def record(self, optimize: bool = True, *, merge: bool = True) -> AbstractContextManager[Graph]:
        """`with dev.record() as graph:` records this thread's work on this device instead of running it.

        New arrays are still made, and filled, at once. With `merge=False` each dispatch stays a launch, with its
        optimised code, so that a profile can time it.
        """
        return record(self, optimize, merge)

    def repeat(self, count: int, *, until: Array | None = None) -> AbstractContextManager[Counter]:
        """In a recording, `with dev.repeat(count) as k:` records its block as a loop. `k` counts its passes from 0.

        With `until`, one integer or bool on the device, it stops before any pass for which that is not 0.
        """
        return repeat(self, count, until)

    def when(self, flag: Array) -> AbstractContextManager[None]:
        """In a recording, `with dev.when(flag):` records a block that runs only if that one element is not 0."""
        return when(self, flag)

    def wait(self) -> None:
        """Waits for everything submitted, and raises what failed."""
        self._backend.queue.wait()

    def __repr__(self) -> str:
        return f"<Device {self.name}: {self.description}>"

    def _checking(self, attribute: str) -> Checking:
        if self._backend.checking is None:
            raise AttributeError(
                f"The device '{self.name}' does not check kernels, so it has no {attribute}. Use mt.device('check')."
            )
        return self._backend.checking

    def _allocate(self, shape: Shape, dtype: DType, *, zeroed: bool) -> Array:
        nbytes = prod(shape) * dtype.itemsize
        if nbytes > self.limits.max_buffer_bytes:
            raise DeviceError(
                f"An array of shape {shape} and dtype {dtype} takes {nbytes} bytes, but '{self.name}' has "
                f"memory for at most {self.limits.max_buffer_bytes} in one array. Work in smaller pieces."
            )
        region = Region(self._backend.allocate(nbytes, zeroed=zeroed), 0, nbytes)
        return Array(self, region, shape + dtype.shape, dtype.base)


def device(name: str | None = None) -> Device:
    """The device of that name: by default the one that METALLOID_DEVICE names, else the best one present."""
    if _imposed:
        name = _imposed[-1]
    elif name is None:
        name = os.environ.get("METALLOID_DEVICE") or _best_name()
    key = _parse(name)
    if key not in _opened:
        with _opening:
            if key not in _opened:
                with compiling(f"the start of device {key[0]}"):
                    opened = Device(open_backend(*key))
                _opened[key] = opened
    return _opened[key]


@contextmanager
def imposing(name: str) -> Iterator[Device]:
    """Inside, every `mt.device(...)` in any thread gives this device."""
    _imposed.append(name)
    try:
        yield device()
    finally:
        _imposed.pop()


def opened_devices() -> list[Device]:
    with _opening:
        return list(_opened.values())


def devices() -> list[str]:
    """The names of the devices that can be used here, best first."""
    names = []
    for kind in PREFERENCE:
        try:
            count = count_devices(kind)
        except DeviceError:
            continue
        names += [f"{kind}:{ordinal}" if ordinal else kind for ordinal in range(count)]
    return names


@cache
def _best_name() -> str:
    # With none at all, opening the last resort says what is wrong.
    with compiling("the search for devices"):
        return next(iter(devices()), "cpu")


def _parse(name: object) -> tuple[str, int]:
    kind, colon, ordinal = name.partition(":") if isinstance(name, str) else ("", "", "")
    if kind not in PREFERENCE or (colon and not ordinal.isdecimal()):
        raise DeviceError(
            f"There is no device {name!r}. {suggestion(kind, PREFERENCE)}"
            f"The devices here are {quoted(devices())}."
        )
    return kind, int(ordinal or 0)


def _renew_lock() -> None:
    """The thread that held the lock does not exist in the child of a fork."""
    global _opening
    _opening = Lock()


after_fork(_renew_lock)
