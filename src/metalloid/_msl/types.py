"""Metal's data types, with the sizes and offsets that the compiler gave them.

`str(type)` is the spelling in Metal source.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

Space: TypeAlias = Literal["device", "constant", "threadgroup", "thread"]
Access: TypeAlias = Literal["sample", "read", "write", "read_write"]


@dataclass(frozen=True)
class Scalar:
    """A number or a bool. An enum appears as its underlying type."""

    name: str
    kind: Literal["bool", "signed", "unsigned", "float"]
    size: int

    @property
    def alignment(self) -> int:
        return self.size

    def __str__(self) -> str:
        return self.name


SCALARS = {
    scalar.name: scalar
    for scalar in (
        Scalar("bool", "bool", 1),
        Scalar("char", "signed", 1),
        Scalar("uchar", "unsigned", 1),
        Scalar("short", "signed", 2),
        Scalar("ushort", "unsigned", 2),
        Scalar("int", "signed", 4),
        Scalar("uint", "unsigned", 4),
        Scalar("long", "signed", 8),
        Scalar("ulong", "unsigned", 8),
        Scalar("half", "float", 2),
        Scalar("bfloat", "float", 2),
        Scalar("float", "float", 4),
    )
}


@dataclass(frozen=True)
class Vector:
    element: Scalar
    length: int
    packed: bool = False

    @property
    def size(self) -> int:
        return self.element.size * (4 if self.length == 3 and not self.packed else self.length)

    @property
    def alignment(self) -> int:
        return self.element.size if self.packed else self.size

    def __str__(self) -> str:
        return f"{'packed_' if self.packed else ''}{self.element}{self.length}"


@dataclass(frozen=True)
class Matrix:
    column: Vector
    columns: int

    @property
    def size(self) -> int:
        return self.column.size * self.columns

    @property
    def alignment(self) -> int:
        return self.column.alignment

    def __str__(self) -> str:
        return f"{self.column.element}{self.columns}x{self.column.length}"


@dataclass(frozen=True)
class FixedArray:
    """`T[n]` or `array<T, n>`."""

    element: Type
    length: int

    @property
    def size(self) -> int:
        return self.element.size * self.length

    @property
    def alignment(self) -> int:
        return self.element.alignment

    def __str__(self) -> str:
        if isinstance(self.element, TextureType | SamplerType):
            return f"array<{self.element}, {self.length}>"
        base, bracket, inner = str(self.element).partition("[")
        return f"{base}[{self.length}]{bracket}{inner}"


@dataclass(frozen=True)
class Atomic:
    element: Scalar

    @property
    def size(self) -> int:
        return self.element.size

    @property
    def alignment(self) -> int:
        return self.element.size

    def __str__(self) -> str:
        return f"atomic_{self.element}"


@dataclass(frozen=True)
class Field:
    name: str
    type: Type
    offset: int
    attributes: tuple[tuple[str, int], ...] = ()  # [[color(1)]] is ("color", 1); [[flat]] is ("flat", 0)
    bits: tuple[int, int] | None = None  # a bit field's first bit within `offset`, and its width


@dataclass(frozen=True)
class Struct:
    """Fields of base classes and of anonymous members are listed flat; those of a union overlap."""

    name: str
    size: int
    alignment: int
    fields: tuple[Field, ...]

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Opaque:
    """`void`, or a struct that is only declared or that points to itself."""

    name: str
    size = 1
    alignment = 1

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Pointer:
    target: Type
    space: Space
    const: bool = False
    reference: bool = False
    size = 8
    alignment = 8

    @property
    def writable(self) -> bool:
        return not self.const and self.space != "constant"

    def __str__(self) -> str:
        const = "const " if self.const and self.space != "constant" else ""
        return f"{const}{self.space} {self.target}{'&' if self.reference else '*'}"


@dataclass(frozen=True)
class TextureType:
    name: str  # such as "texture2d"
    element: Scalar
    access: Access
    size = 8
    alignment = 8

    @property
    def kind(self) -> str:
        return self.name.removeprefix("texture").lstrip("_")

    @property
    def is_supported(self) -> bool:
        has_texels = self.element.name in ("float", "half", "int", "uint", "short", "ushort")
        return has_texels and self.kind in ("1d", "2d", "3d", "2d_array", "1d_array", "buffer")

    @property
    def readable(self) -> bool:
        return self.access != "write"

    @property
    def writable(self) -> bool:
        return self.access in ("write", "read_write")

    def __str__(self) -> str:
        access = "" if self.access == "sample" else f", access::{self.access}"
        return f"{self.name}<{self.element}{access}>"


@dataclass(frozen=True)
class SamplerType:
    size = 8
    alignment = 8

    def __str__(self) -> str:
        return "sampler"


Resource: TypeAlias = Pointer | TextureType | SamplerType
Type: TypeAlias = Scalar | Vector | Matrix | FixedArray | Atomic | Struct | Opaque | Resource


def resources_in(type_: Type) -> Iterator[Resource]:
    """The types of the pointers, textures and samplers that are part of a value of this type."""
    if isinstance(type_, Resource):
        yield type_
    elif isinstance(type_, FixedArray):
        yield from resources_in(type_.element)
    elif isinstance(type_, Struct):
        for field in type_.fields:
            yield from resources_in(field.type)


def as_array(type_: Type) -> FixedArray:
    """Any other type is an array of one."""
    return type_ if isinstance(type_, FixedArray) else FixedArray(type_, 1)
