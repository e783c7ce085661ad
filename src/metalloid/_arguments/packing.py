"""Packs Python numbers, sequences and dicts into the bytes of a Metal type, and checks their ranges."""

from __future__ import annotations

import math
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from numbers import Real
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from metalloid._live import Counter, Variable
from metalloid._msl.types import (
    Atomic,
    Field,
    FixedArray,
    Matrix,
    Pointer,
    SamplerType,
    Scalar,
    Struct,
    TextureType,
    Type,
    Vector,
)

from .dtypes import check_layout
from .host import contiguous
from .wording import Mismatch, counted, describe, quoted, suggestion

# What `struct` raises for a value of the wrong type or out of range.
PACKING_ERRORS = (struct.error, OverflowError, TypeError)

_INTEGER_CODES = {1: "b", 2: "h", 4: "i", 8: "q"}
_LARGEST_FLOATS = {"half": "65504", "bfloat": "3.39e38", "float": "3.4e38"}


class Slot(NamedTuple):
    """Where a Variable or a Counter was met in a value, or what was given for a pointer, texture or sampler."""

    source: Any
    packer: Packer
    offset: int
    path: str = ""


class Packer(ABC):
    """Packs values of one type. Every method raises Mismatch for a value that does not fit."""

    def __init__(self, type: Type) -> None:
        self.type = type
        self.size = type.size

    def pack(self, value: Any, slots: list[Slot]) -> bytes:
        """Variables and Counters give their present values, and are added to `slots`."""
        if isinstance(value, Variable):
            slots.append(Slot(value, self, 0))
            return self.pack_variable(value)
        if isinstance(value, Counter):
            if not isinstance(self, IntegerPacker):
                raise Mismatch(
                    "is a Counter", f"A Counter is an integer, not a '{self.type}': declare it 'uint'."
                )
            slots.append(Slot(value, self, 0))
            value = value.value
        return self._pack(value, slots)

    def pack_variable(self, variable: Variable) -> bytes:
        value, cache = variable._state
        if cache is not None and self in cache:
            return cache[self]
        inner: list[Slot] = []
        try:
            data = self.pack(value, inner) if not isinstance(value, Variable) else None
        except Mismatch as mismatch:
            mismatch.fix += " The value came from a Variable."
            raise
        if any(isinstance(slot.packer, ResourcePacker) for slot in inner):
            raise Mismatch(
                "is a Variable that holds a pointer, a texture or a sampler",
                "A recording cannot change its arrays, textures and samplers: use Variables only for numbers.",
            )
        if data is None or inner:
            raise Mismatch(
                "is a Variable that holds a Variable or a Counter",
                "Pass a plain dict or tuple, with a Variable for each field that changes.",
            )
        if cache is not None:
            cache[self] = data
        return data

    @abstractmethod
    def _pack(self, value: Any, slots: list[Slot]) -> bytes: ...


class IntegerPacker(Packer):
    def __init__(self, type: Scalar, bits: int | None = None) -> None:
        super().__init__(type)
        width = bits or 8 * type.size
        self._signed = type.kind == "signed"
        self._label = f"'{type}'" if bits is None else f"A field of {counted(bits, 'bit')}"
        self.low = -(1 << (width - 1)) if self._signed else 0
        self.high = self.low + (1 << width) - 1

    def _pack(self, value: Any, slots: list[Slot]) -> bytes:
        if type(value) is not int:
            value = _unwrapped(value)
            if not isinstance(value, int | np.integer | np.bool_):
                hint = "round it with int(), or divide with //" if _is_real(value) else "pass one"
                raise Mismatch(f"is {describe(value)}", f"'{self.type}' is an integer: {hint}.")
            value = int(value)
        if not self.low <= value <= self.high:
            raise Mismatch(
                f"is {describe(value)}",
                f"That is out of range. {self._label} holds {self.low} to {self.high}.",
            )
        return int.to_bytes(value, self.size, "little", signed=self._signed)


class _BoolPacker(Packer):
    def _pack(self, value: Any, slots: list[Slot]) -> bytes:
        value = _unwrapped(value)
        if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
            raise Mismatch(f"is {describe(value)}", "A 'bool' takes True or False.")
        return b"\1" if value else b"\0"


class _FloatPacker(Packer):
    def __init__(self, type: Scalar) -> None:
        super().__init__(type)
        self._encode: Callable[[float], bytes] = (
            _bfloat if type.name == "bfloat" else struct.Struct(f"<{struct_code(type)}").pack
        )

    def _pack(self, value: Any, slots: list[Slot]) -> bytes:
        if type(value) is not float:
            value = _unwrapped(value)
            if not _is_real(value):
                raise Mismatch(f"is {describe(value)}", f"A '{self.type}' takes one real number.")
        try:
            return self._encode(float(value))
        except OverflowError:
            raise Mismatch(
                f"is {describe(value)}",
                f"That is out of range. The largest '{self.type}' is {_LARGEST_FLOATS[str(self.type)]}.",
            ) from None


class _SequencePacker(Packer):
    """A vector, a matrix or an array."""

    def __init__(self, type: Type, element: Type, length: int, noun: str) -> None:
        super().__init__(type)
        self._element = packer_for(element)
        self._length = length
        self._noun = noun
        self._padding = bytes(self.size - length * element.size)
        code = struct_code(element)
        self._flat = struct.Struct(f"<{length}{code}{len(self._padding)}x").pack if code else None

    def _pack(self, value: Any, slots: list[Slot]) -> bytes:
        if self._flat and type(value) in (tuple, list):
            try:
                return self._flat(*value)
            except PACKING_ERRORS:
                pass  # the long way finds the Variable, or the cause
        if not is_sequence(value) or len(value) != self._length:
            problem = f"has {counted(len(value), 'item')}" if is_sequence(value) else f"is {describe(value)}"
            raise Mismatch(
                problem, f"A '{self.type}' takes a sequence of {counted(self._length, self._noun)}."
            )
        element = self._element
        parts = [
            _pack_part(element, item, index * element.size, f"[{index}]", slots)
            for index, item in enumerate(value)
        ]
        return b"".join(parts) + self._padding


class _StructPacker(Packer):
    def __init__(self, type: Struct) -> None:
        super().__init__(type)
        self._fields = {field.name: (field, _field_packer(field)) for field in type.fields}
        self._names = list(self._fields)
        spans = {field.name: _bit_span(field) for field in type.fields}
        # The other members of a union: exactly one of those that share any bit is given.
        self._rivals = {
            name: {other for other, (low, high) in spans.items() if low < end and start < high} - {name}
            for name, (start, end) in spans.items()
        }
        self._has_union = any(self._rivals.values())
        layout = None if self._has_union else _flat_layout(type)
        self._flat = struct.Struct(layout).pack if layout else None
        self._in_order = itemgetter(*self._names) if len(self._names) > 1 else None

    def _pack(self, value: Any, slots: list[Slot]) -> bytes:
        if self._flat:
            try:
                if type(value) is tuple:
                    return self._flat(*value)
                if type(value) is dict and self._in_order and len(value) == len(self._names):
                    return self._flat(*self._in_order(value))
            except (*PACKING_ERRORS, KeyError):
                pass  # the long way finds the Variable, or the cause
        if isinstance(value, np.void | np.ndarray) and value.dtype.names and value.size == 1:
            record = contiguous(np.asarray(value))
            check_layout(self.type, record.dtype)
            return record.tobytes()

        data = bytearray(self.size)
        for name, item in self._by_name(value).items():
            field, packer = self._fields[name]
            if field.bits is None:
                part = _pack_part(packer, item, field.offset, f".{name}", slots)
                data[field.offset : field.offset + packer.size] = part
            else:
                _pack_bits(data, field, packer, item)
        return bytes(data)

    def _by_name(self, value: Any) -> Mapping[str, Any]:
        if isinstance(value, tuple) and set(getattr(value, "_fields", ())) & self._fields.keys():
            value = value._asdict()  # type: ignore[attr-defined]
        if isinstance(value, Mapping):
            if self._has_union or value.keys() != self._fields.keys():
                self._check_names(value)
            return value
        if self._has_union:
            raise Mismatch(
                f"is {describe(value)}", f"'{self.type}' has a union: pass a dict that names one member."
            )
        if not is_sequence(value) or len(value) != len(self._names):
            problem = f"has {counted(len(value), 'item')}" if is_sequence(value) else f"is {describe(value)}"
            raise Mismatch(problem, f"A '{self.type}' takes a dict or a tuple of {quoted(self._names)}.")
        return dict(zip(self._names, value, strict=True))

    def _check_names(self, given: Mapping[str, Any]) -> None:
        fields = f"The fields of '{self.type}' are {quoted(self._names)}."
        for name in given:
            if name not in self._fields:
                raise Mismatch(f"has the unknown field {name!r}", suggestion(name, self._names) + fields)
            if clashes := sorted(self._rivals[name] & given.keys()):
                raise Mismatch(
                    f"has both '{name}' and '{clashes[0]}'", "They share their bytes in a union: give one."
                )
        missing = [name for name in self._names if not ({name} | self._rivals[name]) & given.keys()]
        if missing:
            raise Mismatch(f"lacks {quoted(missing)}", f"Every field must be given. {fields}")


class ResourcePacker(Packer):
    """Leaves room for a handle, which only the binder can get from the device."""

    def _pack(self, value: Any, slots: list[Slot]) -> bytes:
        slots.append(Slot(value, self, 0))
        return bytes(self.size)


class _UnpackablePacker(Packer):
    def _pack(self, value: Any, slots: list[Slot]) -> bytes:
        raise Mismatch(
            f"is {describe(value)}", f"'{self.type}' has no layout to pack a value into: pass an array."
        )


@lru_cache(maxsize=1024)
def packer_for(type: Type) -> Packer:
    match type:
        case Scalar(kind="bool"):
            return _BoolPacker(type)
        case Scalar(kind="float"):
            return _FloatPacker(type)
        case Scalar():
            return IntegerPacker(type)
        case Atomic():
            return packer_for(type.element)
        case Vector():
            return _SequencePacker(type, type.element, type.length, "number")
        case Matrix():
            return _SequencePacker(type, type.column, type.columns, "column")
        case FixedArray():
            return _SequencePacker(type, type.element, type.length, "element")
        case Struct():
            return _StructPacker(type)
        case Pointer() | TextureType() | SamplerType():
            return ResourcePacker(type)
        case _:
            return _UnpackablePacker(type)


def is_sequence(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, Sequence) and not isinstance(value, str)


def _pack_part(packer: Packer, value: Any, offset: int, step: str, slots: list[Slot]) -> bytes:
    known = len(slots)
    try:
        data = packer.pack(value, slots)
    except Mismatch as mismatch:
        mismatch.within(step)
        raise
    for index in range(known, len(slots)):
        slot = slots[index]
        slots[index] = Slot(slot.source, slot.packer, offset + slot.offset, step + slot.path)
    return data


def _pack_bits(data: bytearray, field: Field, packer: Packer, value: Any) -> None:
    if isinstance(value, Variable | Counter):
        raise Mismatch(
            f"is a {type(value).__name__}",
            "A bit field takes a plain number: make the whole struct a Variable.",
        ).within(f".{field.name}")
    start, end = _bit_span(field)
    number = int.from_bytes(_pack_part(packer, value, 0, f".{field.name}", []), "little")
    bits = (number & ((1 << (end - start)) - 1)) << start
    data[:] = (int.from_bytes(data, "little") | bits).to_bytes(len(data), "little")


def _bit_span(field: Field) -> tuple[int, int]:
    first, width = field.bits or (0, 8 * field.type.size)
    start = 8 * field.offset + first
    return start, start + width


def _field_packer(field: Field) -> Packer:
    if field.bits and isinstance(field.type, Scalar) and field.type.kind != "bool":
        return IntegerPacker(field.type, field.bits[1])
    return packer_for(field.type)


def struct_code(type: Type) -> str | None:
    """The `struct` code that packs and range-checks the type, if there is one."""
    if not isinstance(type, Scalar) or type.kind == "bool":
        return None
    if type.kind == "float":
        return {"half": "e", "float": "f"}.get(type.name)
    code = _INTEGER_CODES[type.size]
    return code if type.kind == "signed" else code.upper()


def _flat_layout(type: Struct) -> str | None:
    """The `struct` format of a struct of plain numbers."""
    codes = []
    end = 0
    for field in type.fields:
        code = struct_code(field.type)
        if code is None or field.bits or field.offset < end:
            return None
        codes.append(f"{field.offset - end}x{code}")
        end = field.offset + field.type.size
    return f"<{''.join(codes)}{type.size - end}x"


def _unwrapped(value: Any) -> Any:
    return value[()] if isinstance(value, np.ndarray) and value.ndim == 0 else value


def _is_real(value: object) -> bool:
    return isinstance(value, Real | np.bool_) or (
        isinstance(value, np.generic) and value.dtype.name == "bfloat16"
    )


def _bfloat(value: float) -> bytes:
    """Rounds once, to the nearest even: going through float32 would round twice."""
    if value and math.isfinite(value):
        last_place = max(math.frexp(value)[1] - 8, -133)
        value = math.copysign(math.ldexp(round(math.ldexp(value, -last_place)), last_place), value)
    return struct.pack("<f", value)[2:]
