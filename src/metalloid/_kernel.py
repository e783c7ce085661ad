"""A kernel, and the two ways of calling it: the general one, and a short one for repeated direct calls."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ._arguments.binding import Call, ScratchBinder, binder_for
from ._arguments.call_cache import (
    CachedCall,
    cache_call,
    cached_call_filler,
    grid_key,
    is_cacheable,
    with_native_call,
)
from ._arguments.grids import make_grid
from ._arguments.host import is_tensor
from ._arguments.names import in_order
from ._arguments.tensors import with_tensors_borrowed
from ._arguments.wording import ParameterSite
from ._array import Array
from ._backends.commands import Binding, Dispatch, Grid, Region, Scratch
from ._constants import pack_constants
from ._errors import ArgumentError, CompileError
from ._msl.reflect.constants import fingerprint
from ._observers import submitting
from ._recording import OPEN, recording_on
from ._steering import counts_region, with_safe_counts
from ._texture import Texture
from ._util import BoundedDict, align_up

if TYPE_CHECKING:
    from ._device import Device
    from ._msl.compiler import Entry

Extent: TypeAlias = int | tuple[int, ...] | list[Any]

_MAX_GRIDS = 256
_MAX_SPECIALISATIONS = 64
_SCRATCH_ALIGNMENT = 16


@dataclass(frozen=True)
class Parameter:
    """An argument that a kernel takes."""

    name: str
    type: str  # as Metal spells it
    kind: str  # "buffer", "threadgroup", "texture" or "sampler"
    index: int  # the n of [[buffer(n)]], [[texture(n)]] and so on


class Kernel:
    """A kernel of a library. Call it to dispatch it."""

    __module__ = "metalloid"

    def __init__(self, device: Device, entry: Entry) -> None:
        self._device = device
        self._entry = entry
        self._signature = signature = entry.signature
        self._names = tuple(parameter.name for parameter in signature.parameters)
        self._binders = [
            binder_for(device, ParameterSite(signature, each, entry)) for each in signature.parameters
        ]
        self._arity = len(self._binders)
        self._needs_memory_check = entry.threadgroup_bytes > device.limits.max_threadgroup_memory or any(
            isinstance(binder, ScratchBinder) for binder in self._binders
        )
        # Both by the grid as the caller gave it: see `grid_key`.
        self._grids = BoundedDict[Hashable, Grid](_MAX_GRIDS)
        self._cached_calls = BoundedDict[Hashable, CachedCall](_MAX_GRIDS)
        self._specialisations = BoundedDict[str, Kernel](_MAX_SPECIALISATIONS)

    @property
    def name(self) -> str:
        return self._signature.name

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """The arguments that a call takes, in order."""
        return tuple(
            Parameter(parameter.name, str(parameter.type), parameter.kind, parameter.index)
            for parameter in self._signature.parameters
        )

    @property
    def max_group_size(self) -> int:
        """The most threads that a group of this kernel may have on this device."""
        limit = min(self._device.limits.max_group_size, self._built_limit())
        return min(limit, self._signature.max_group_size or limit)

    @property
    def simd_width(self) -> int:
        return self._device.limits.simd_width

    def specialize(self, /, **constants: Any) -> Kernel:
        """A kernel with these function constants set, beside those that this one has."""
        packed = pack_constants(self._entry.compilation.declared_constants, constants)
        key = fingerprint(packed)
        kernel = self._specialisations.get(key)
        if kernel is None:
            kernel = self._specialisations[key] = make_kernel(self._device, self._entry.specialised(packed))
        return kernel

    def __call__(
        self,
        /,
        *arguments: Any,
        threads: Extent | Texture | None = None,
        groups: Extent | Array | None = None,
        group_size: Extent | None = None,
        **by_name: Any,
    ) -> None:
        """Dispatches the kernel over `threads`, or over `groups` of `group_size`, and does not wait.

        `groups` may be an array of one to three uint32, which the device reads when the dispatch starts.
        Arguments follow the signature, built-ins left out. `args={...}` takes those whose names clash.
        """
        if isinstance(threads, Texture):
            threads = threads._size
        if by_name or len(arguments) != self._arity:
            self._entry.require_constants()  # which may decide what the parameters are
            arguments = in_order(self._signature, self._names, arguments, by_name)
            self(*arguments, threads=threads, groups=groups, group_size=group_size)  # which may be cached
        elif isinstance(groups, Array) or (groups is not None and _is_device_tensor(groups)):
            self._dispatch_indirectly(arguments, threads, groups, group_size)
        else:
            self._dispatch(arguments, grid_key(threads, groups, group_size), threads, groups, group_size)

    def __repr__(self) -> str:
        declared = ", ".join(f"{parameter.type} {parameter.name}" for parameter in self.parameters)
        return f"<Kernel {self.name}({declared}) on {self._device.name}>"

    @submitting
    def _observed_call(self, arguments: tuple[Any, ...], keywords: dict[str, Any] | None = None) -> None:
        """The call while a profile is open. It uses the call cache too, or `encode` would time another path."""
        if not (cached := keywords and cached_call_filler()(self, arguments, keywords)):
            return Kernel.__call__(self, *arguments, **keywords or {})
        launch, key, (_, (prepared, _)) = cached

        def dispatch() -> Dispatch | None:
            if (grid := self._grids.get(key)) is None:
                return None
            return Dispatch(self._entry, grid, Call(is_recorded=False).bind(self._binders, arguments))

        self._device._backend.queue.launch(prepared, launch, self.name, dispatch)

    def _dispatch(self, arguments: tuple[Any, ...], key: Hashable, *extents: Extent | None) -> None:
        grid = self._grids.get(key)
        is_repeated = grid is not None
        if grid is None:
            if any(map(_has_numpy, extents)):
                # `grid_key` saw only their bytes, which must not become a key.
                threads, groups, group_size = map(_without_numpy, extents)
                self(*arguments, threads=threads, groups=groups, group_size=group_size)
                return
            grid = self._new_grid(key, extents)
        elif (
            not OPEN
            and self._device._backend.sharing.is_ordered  # or the call must wait, which a cached one does not
            and (borrowed := with_tensors_borrowed(self._binders, arguments))
        ):
            threads, groups, group_size = extents
            self(*borrowed, threads=threads, groups=groups, group_size=group_size)
            return
        if (dispatch := self._send(arguments, grid)) and is_repeated:
            self._cache_call(key, arguments, dispatch)

    def _dispatch_indirectly(
        self, arguments: tuple[Any, ...], threads: Extent | None, groups: object, group_size: Extent | None
    ) -> None:
        grid = self._new_grid(None, (threads, 1, _without_numpy(group_size)))
        assert grid
        self._send(arguments, replace(grid, counts=counts_region(self._device, groups, f"{self.name}()")))
        if not (
            isinstance(groups, Array)
            or self._device._backend.sharing.is_ordered
            or recording_on(self._device)
        ):
            self._device.wait()  # before their owner can change the counts

    def _send(self, arguments: tuple[Any, ...], grid: Grid | None) -> Dispatch | None:
        """Gives what it submitted, if another call could be like it."""
        recording = recording_on(self._device) if OPEN else None
        call = Call(recording is not None)
        bindings = call.bind(self._binders, arguments)
        if self._needs_memory_check:
            self._check_threadgroup_memory(bindings)
        if grid is None:
            return None

        dispatch = Dispatch(self._entry, grid, bindings)
        if grid.counts:
            dispatch = with_safe_counts(self._device, dispatch)
        if recording is not None:
            if call.live:
                call.note_live_arguments(recording)
            recording.commands.append(dispatch)
            return None
        self._device._backend.queue.submit(dispatch)
        if call.staging is not None:
            call.staging.copy_back()
        if call.has_tensors and not self._device._backend.sharing.is_ordered:
            self._device.wait()
        return None if call.staging else dispatch

    def _new_grid(self, key: Hashable, extents: tuple[Extent | None, ...]) -> Grid | None:
        self._entry.require_constants()
        grid = make_grid(self._signature, self._device.limits, self._built_limit, *extents)
        if grid is not None and key is not None:
            self._grids[key] = grid
        return grid

    def _check_threadgroup_memory(self, bindings: tuple[Binding, ...]) -> None:
        parts = {
            f"'{name}'": align_up(binding.nbytes, _SCRATCH_ALIGNMENT)
            for name, binding in zip(self._names, bindings, strict=True)
            if isinstance(binding, Scratch)
        }
        if self._entry.threadgroup_bytes:
            parts["its own variables"] = self._entry.threadgroup_bytes
        limit = self._device.limits.max_threadgroup_memory
        if sum(parts.values()) > limit:
            shares = ", ".join(f"{nbytes} for {what}" for what, nbytes in parts.items())
            raise ArgumentError(
                f"{self.name}(): the kernel at {self._signature.file}:{self._signature.line} would use "
                f"{sum(parts.values())} bytes of threadgroup memory ({shares}), but Metal allows {limit}.\n"
                "Use smaller tiles. A threadgroup argument counts elements, not bytes."
            )

    def _cache_call(self, key: Hashable, arguments: tuple[Any, ...], dispatch: Dispatch) -> None:
        for value, binding in zip(arguments, dispatch.bindings, strict=True):
            if isinstance(value, np.ndarray) or (
                isinstance(binding, Region) and not isinstance(value, Array)
            ):
                return
        if not all(map(is_cacheable, self._binders, dispatch.bindings)):
            return
        prepared = self._device._backend.prepared_launch(dispatch)
        if prepared is not None:
            self._cached_calls[key] = cache_call(self._binders, dispatch.bindings, prepared)

    def _built_limit(self) -> int:
        return self._device._backend.program(self._entry).max_group_size


class _KernelInPython(Kernel):
    """A kernel that makes every call the general way."""

    __call__ = submitting(Kernel.__call__)


def make_kernel(device: Device, entry: Entry) -> Kernel:
    try:
        type_ = with_native_call(Kernel)
    except (CompileError, RuntimeError, OSError):  # the JIT cannot start, which need not stop Metal
        type_ = _KernelInPython
    kernel: Kernel = type_(device, entry)
    return kernel


def _is_device_tensor(extent: object) -> bool:
    return type(extent) not in (int, tuple, list) and not isinstance(extent, np.generic) and is_tensor(extent)


def _has_numpy(extent: object) -> bool:
    if isinstance(extent, tuple | list):
        return any(map(_has_numpy, extent))
    return isinstance(extent, np.ndarray | np.integer)


def _without_numpy(extent: Any) -> Any:
    if isinstance(extent, tuple | list):
        return tuple(map(_without_numpy, extent))
    return extent.tolist() if isinstance(extent, np.ndarray | np.integer) else extent
