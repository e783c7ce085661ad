"""Binds a call's arguments. Each parameter has a binder, which turns a Python value into a binding.

A binder raises Mismatch for a value that does not fit, and `Call` words that as an ArgumentError.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from metalloid._array import Array
from metalloid._backends.commands import (
    Binding,
    Image,
    IndirectResource,
    Patch,
    Region,
    ResourceArray,
    Sampling,
    Scratch,
    Value,
)
from metalloid._control.counting import Limit, Use
from metalloid._control.recorded import Within
from metalloid._live import Counter
from metalloid._msl.types import FixedArray, Pointer, Scalar, TextureType, Type, resources_in
from metalloid._recording import Recording
from metalloid._texture import Texture
from metalloid._util import BoundedDict

from .dtypes import check_alignment, check_array, takes_any_dtype
from .host import is_tensor, native
from .indexing import is_indexed, is_written
from .packing import IntegerPacker, ResourcePacker, Slot, is_sequence, packer_for
from .staging import Staging, upload
from .textures import TextureUse, check_sharing, checked_image, checked_sampling
from .wording import Mismatch, ParameterSite, counted, describe

if TYPE_CHECKING:
    from metalloid._backends.base import Backend
    from metalloid._device import Device
    from metalloid._interop.imports import Borrowed

# Back ends pass values in a launch's own parameters, where room is short.
_LARGEST_VALUE = 2048
_MAX_TAGS = 256
_PLAIN_TYPES = {int, float, tuple, list, dict}


class Call:
    """What the binders of one call share."""

    __slots__ = ("has_tensors", "is_recorded", "live", "staging", "textures")

    def __init__(self, is_recorded: bool) -> None:
        self.is_recorded = is_recorded
        self.has_tensors = False  # of other libraries
        self.live: list[tuple[ParameterSite, Slot]] = []  # the Variables and Counters of a recorded call
        self.staging: Staging | None = None
        self.textures: list[TextureUse] = []

    def bind(self, binders: Sequence[Binder], arguments: Sequence[Any]) -> tuple[Binding, ...]:
        bindings = []
        for binder, value in zip(binders, arguments, strict=True):
            try:
                bindings.append(binder.bind(value, self))
            except Mismatch as mismatch:
                raise binder.site.refusal(mismatch) from None
        return tuple(bindings)

    def note_live_arguments(self, recording: Recording) -> None:
        for site, (source, packer, _, path) in self.live:
            if isinstance(source, Counter):
                assert isinstance(packer, IntegerPacker)
                low, high = (Limit(value, Use(site, path)) for value in (packer.low, packer.high))
                recording.commands.append(Within(source, low, high))
            elif (source, packer) not in recording.variables:
                recording.variables[source, packer] = Use(site, path)


class Binder(ABC):
    def __init__(self, device: Device, site: ParameterSite) -> None:
        self.device = device
        self.site = site

    @abstractmethod
    def bind(self, value: Any, call: Call) -> Binding: ...


class BufferBinder(Binder):
    def __init__(self, device: Device, site: ParameterSite, member: Pointer | None = None) -> None:
        """`member` is a pointer within the parameter, to be bound in its place."""
        super().__init__(device, site)
        pointer = member or site.parameter.type
        assert isinstance(pointer, Pointer)
        self.pointer = pointer
        self.packer = packer_for(pointer.target)
        self.accepted_tags = BoundedDict[object, None](_MAX_TAGS)  # of the arrays that have passed the checks
        self._writable = pointer.writable
        self._is_argument_buffer = any(resources_in(pointer.target))
        self._may_take_number = not member and not pointer.reference and isinstance(pointer.target, Scalar)
        self._is_member = member is not None
        self._members: dict[Pointer, BufferBinder] = {}

    def bind(self, value: Any, call: Call) -> Binding:
        if isinstance(value, Array):
            if value._tag not in self.accepted_tags:
                self._accept(value)
            return value._region
        if isinstance(value, np.ndarray):
            return self._bind_numpy(np.asarray(value), call)
        if type(value) not in _PLAIN_TYPES and is_tensor(value):
            call.has_tensors = True
            return self.bind(self.borrowed(value), call)
        if isinstance(value, Texture):
            raise Mismatch(
                "is a texture",
                f"Declare it 'texture{value.kind}<...>', or make an array with dev.array({{name}}.numpy()).",
            )
        if self._writable and not self._is_argument_buffer:
            raise Mismatch(
                f"is {describe(value)}",
                "The kernel may write to it, so it needs an array: make one with dev.array(). If the kernel "
                "only reads it, declare it 'constant'.",
            )
        if self._writable and self._has_fields_written:
            raise Mismatch(
                "is an argument buffer whose own fields the kernel writes",
                "That is not supported, since the kernel gets a copy of it. Keep what changes in an array, "
                "behind a 'device' pointer among its members.",
            )
        if isinstance(value, bytes | bytearray) and takes_any_dtype(self.pointer.target):
            return self._bind_numpy(np.frombuffer(value, np.uint8), call)
        binding = self._bind_value(value, call)
        if self._may_take_number and not is_sequence(value) and self.needs_several:
            raise Mismatch(
                f"is {describe(value)}",
                "The kernel indexes it, and would read past that one number: pass an array or a list. If it "
                "reads only the first element, pass [{name}].",
            )
        return binding

    def borrowed(self, tensor: object) -> Array:
        """Another library's array as one of ours, still to be bound."""
        return Array(self.device, *self._borrow(self.device._backend, tensor))

    @cached_property
    def _borrow(self) -> Callable[[Backend, object], Borrowed]:
        from metalloid._interop.imports import borrow

        return borrow

    @cached_property
    def needs_several(self) -> bool:
        """Whether this is a pointer to numbers that the kernel indexes."""
        entry = self.site.entry
        return self._may_take_number and entry is not None and is_indexed(entry, self.site.parameter.position)

    @cached_property
    def _has_fields_written(self) -> bool:
        entry = self.site.entry
        return not self._is_member and entry is not None and is_written(entry, self.site.parameter.position)

    def _accept(self, array: Array) -> None:
        if array.device is not self.device:
            raise Mismatch(
                f"is on the device '{array.device.name}'",
                f"The kernel runs on '{self.device.name}': copy it there with dev.array({{name}}).",
            )
        if array._is_read_only and self._writable:
            raise Mismatch(
                "is read-only",
                "Its owner forbids writing to it. If the kernel only reads it, declare it 'const device'. If "
                "not, pass a copy from dev.array({name}).",
            )
        check_array(self.pointer, array.dtype, array.shape)
        region = array._region
        for step in (0, *(move.step for move in region.moves if move.length > 1)):
            check_alignment(self.pointer.target, region.memory.address, region.offset + step)
        if array._tag and region.memory.nbytes < self.device._backend.max_cached_bytes:
            self.accepted_tags[array._tag] = None

    def _bind_numpy(self, array: NDArray[Any], call: Call) -> Binding:
        if array.dtype.hasobject:
            raise Mismatch("holds Python objects", "Pass an array of numbers.")
        try:
            check_array(self.pointer, native(array.dtype), array.shape)
        except Mismatch as mismatch:
            # np.eye(4) is as good a float4x4 as a list of lists.
            if self._writable or not (self.pointer.reference or array.ndim == 0):
                raise
            try:
                return self._bind_value(array, call)
            except Mismatch as as_value:
                raise (as_value if as_value.path or array.ndim == 0 else mismatch) from None
        if self.pointer.space == "constant" and array.nbytes == self.packer.size <= _LARGEST_VALUE:
            return Value(array.astype(native(array.dtype), copy=False).tobytes())
        if self._writable and call.is_recorded:
            raise Mismatch(
                "is a NumPy array in a recording",
                "The kernel may write to it, and a replay cannot copy that back: make it with "
                "dev.array({name}) before the recording. If the kernel only reads it, declare it 'const'.",
            )
        if call.staging is None:
            call.staging = Staging(self.device._backend)
        return call.staging.add(array, self.site, self._writable)

    def _bind_value(self, value: Any, call: Call) -> Binding:
        slots: list[Slot] = []
        try:
            data = self.packer.pack(value, slots)
        except Mismatch as as_one:
            if self.pointer.reference or not is_sequence(value):
                raise
            slots = []
            data = self._pack_several(value, slots, as_one)

        held: tuple[IndirectResource, ...] = ()
        if self._is_argument_buffer:
            data, held = self._with_handles(data, slots, call)
            slots = [slot for slot in slots if not isinstance(slot.packer, ResourcePacker)]
        if not slots or not call.is_recorded:
            if len(data) == self.packer.size <= _LARGEST_VALUE and not self._writable:
                return Value(data, held=held)
            return self._uploaded(data, held)
        if self._writable:
            raise Mismatch(
                "has a Variable or a Counter in it",
                "A recording can change only what the kernel cannot write: declare it 'constant'.",
            )
        if len(data) != self.packer.size:
            raise Mismatch(
                "is several elements with a Variable or a Counter among them",
                "A recording can change one element only: declare a reference to a struct or to an array "
                "of fixed length, or keep the values in dev.array() and .write() them between runs.",
            )
        call.live += [(self.site, slot) for slot in slots]
        return Value(data, tuple(map(_patch, slots)), held)

    def _uploaded(self, data: bytes, held: tuple[IndirectResource, ...]) -> Region:
        return replace(upload(self.device._backend, np.frombuffer(data, np.uint8)), held=held)

    def _with_handles(
        self, data: bytes, slots: list[Slot], call: Call
    ) -> tuple[bytes, tuple[IndirectResource, ...]]:
        """Completes an argument buffer."""
        filled, held = bytearray(data), []
        for value, packer, offset, path in slots:
            type_ = packer.type
            if not isinstance(packer, ResourcePacker) or (value is None and isinstance(type_, Pointer)):
                continue
            try:
                resource = self._bind_member(value, type_, call)
            except Mismatch as mismatch:
                mismatch.fix = mismatch.fix.replace("{name}", path.rpartition(".")[2] or "...")
                raise mismatch.within(path) from None
            filled[offset : offset + packer.size] = self.device._backend.handle(resource)
            held.append(
                IndirectResource(
                    offset, resource, isinstance(type_, Pointer | TextureType) and type_.writable
                )
            )
        return bytes(filled), tuple(held)

    def _bind_member(self, value: Any, type_: Type, call: Call) -> Region | Image | Sampling:
        if isinstance(type_, TextureType):
            return checked_image(value, type_, self.device)
        if not isinstance(type_, Pointer):
            return checked_sampling(value)
        if type_.space not in ("device", "constant"):
            raise Mismatch(f"is a '{type_}'", "The host can give only 'device' and 'constant' pointers.")
        if type_ not in self._members:
            self._members[type_] = BufferBinder(self.device, self.site, type_)
        binding = self._members[type_].bind(value, call)
        if isinstance(binding, Region):
            if binding.moves:
                raise Mismatch(
                    "is a view by a Counter, inside an argument buffer",
                    "A recording cannot change such a pointer: pass the whole array, and the Counter beside it.",
                )
            return binding
        assert isinstance(binding, Value)
        if binding.patches:
            raise Mismatch(
                "has a Variable or a Counter behind a pointer",
                "A recording can change only the argument's own fields: move the value there.",
            )
        return self._uploaded(binding.data, binding.held)

    def _pack_several(self, values: Any, slots: list[Slot], as_one: Mismatch) -> bytes:
        element = self.pointer.target
        try:
            return packer_for(FixedArray(element, len(values))).pack(values, slots)
        except Mismatch as as_several:
            # Report the reading that the caller more likely meant.
            is_nested = is_sequence(values[0]) or isinstance(values[0], dict)
            is_deeper = len(as_several.path) > len(as_one.path)
            meant_several = is_deeper and (is_nested or isinstance(element, Scalar))
            raise (as_several if meant_several else as_one) from None


class ScratchBinder(Binder):
    def __init__(self, device: Device, site: ParameterSite) -> None:
        super().__init__(device, site)
        pointer = site.parameter.type
        assert isinstance(pointer, Pointer)
        self._element_size = pointer.target.size
        self._least = 1 if pointer.reference else 0

    def bind(self, value: Any, call: Call) -> Binding:
        if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < self._least:
            raise Mismatch(
                f"is {describe(value)}",
                f"Threadgroup memory takes its number of elements: pass a plain int, {self._least} or more.",
            )
        return Scratch(int(value) * self._element_size)


class TextureBinder(Binder):
    """For a texture or a sampler, or an array of them."""

    def bind(self, value: Any, call: Call) -> Binding:
        type_ = self.site.parameter.type
        if not isinstance(type_, FixedArray):
            return self._bind_one(value, type_, "", call)
        if not isinstance(value, tuple | list) or len(value) != type_.length:
            is_list = isinstance(value, tuple | list)
            raise Mismatch(
                f"has {counted(len(value), 'item')}" if is_list else f"is {describe(value)}",
                f"Pass a list of {counted(type_.length, self.site.parameter.kind)}.",
            )
        return ResourceArray(
            tuple(self._bind_one(item, type_.element, f"[{i}]", call) for i, item in enumerate(value))
        )

    def _bind_one(self, value: Any, type_: Type, path: str, call: Call) -> Image | Sampling:
        try:
            if not isinstance(type_, TextureType):
                return checked_sampling(value)
            use = TextureUse(checked_image(value, type_, self.device), type_, self.site.parameter.name + path)
            check_sharing(use, call.textures)
        except Mismatch as mismatch:
            mismatch.fix = mismatch.fix.replace("{name}", "{name}" + path)
            raise mismatch.within(path) from None
        call.textures.append(use)
        return use.image


_BINDERS: dict[str, Callable[[Device, ParameterSite], Binder]] = {
    "buffer": BufferBinder,
    "threadgroup": ScratchBinder,
    "texture": TextureBinder,
    "sampler": TextureBinder,
}


def binder_for(device: Device, site: ParameterSite) -> Binder:
    return _BINDERS[site.parameter.kind](device, site)


def _patch(slot: Slot) -> Patch:
    if isinstance(slot.source, Counter):
        return Patch(slot.offset, slot.packer.size, slot.source, is_counter=True)
    # One Variable may stand for parameters of several types.
    return Patch(slot.offset, slot.packer.size, (slot.source, slot.packer), is_counter=False)
