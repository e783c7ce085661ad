"""Turns the NAME=VALUE words of `metalloid run` into a kernel's arguments and its grid."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod
from pathlib import Path
from typing import Any

import metalloid as mt
from metalloid._arguments.dtypes import Shape
from metalloid._arguments.wording import quoted, suggestion
from metalloid._formats import FORMATS
from metalloid._msl.types import (
    FixedArray,
    Pointer,
    SamplerType,
    Struct,
    TextureType,
    Type,
    Vector,
    resources_in,
)

from . import datafiles, literals, resources
from .resources import Resource

_FORMS = "a number, a list such as 1,2,3, a struct such as {a:1,b:2}, @FILE, or zeros:SHAPE"


class Assignments:
    """A name may reach into a struct or a fixed array: `params.gain`, `layers.0`.

    Each value is made when it is first needed, since shapes and the grid may refer to one another.
    """

    def __init__(
        self,
        dev: mt.Device,
        kernel: mt.Kernel,
        texts: Mapping[str, str],
        saved: Mapping[str, bool],
        extents: Mapping[str, str],
    ) -> None:
        """`saved` says of each output whether it only becomes an image. `extents` are the grid's keywords."""
        self._dev, self._signature = dev, kernel._signature
        self._parameters = {each.name: each.type for each in self._signature.parameters}
        self._saved, self._extents = saved, extents
        self._texts = {**dict.fromkeys(saved, "zeros"), **texts}
        self._types = {name: self._type_of(name) for name in self._texts}
        self._values: dict[str, object] = {}
        self._unfinished: set[str] = set()
        for name in self._texts:
            if parts := [other for other in self._texts if other.startswith(f"{name}.")]:
                raise mt.ArgumentError(f"'{name}' is given whole, and again in '{parts[0]}'. Remove one.")

    def arguments(self) -> list[object]:
        for name, type_ in self._parameters.items():
            if not self._mentions(name):
                raise mt.ArgumentError(
                    f"{self._signature.name}(): '{name}' is missing; it is a '{type_}'.\nPass {_example(name, type_)}."
                )
        return [self._gathered(name, type_) for name, type_ in self._parameters.items()]

    def grid(self) -> dict[str, Any]:
        return {keyword: self._sides(keyword) for keyword in self._extents}

    def resource(self, name: str) -> Resource:
        if name not in self._texts:
            raise mt.ArgumentError(
                f"{name!r} is neither a size, such as 1024 or 640,480, nor an argument that is given. "
                f"{suggestion(name, self._texts)}".strip()
            )
        value = self._value(name)
        if not isinstance(value, Resource):
            raise mt.ArgumentError(f"'{name}' is a plain value, where an array or a texture is needed.")
        return value

    def _type_of(self, name: str) -> Type:
        members: Mapping[str, Type] = self._parameters
        owner = f"{self._signature.name}()"
        for step in name.split("."):
            if step not in members:
                known = f"It has {quoted(list(members)[:40])}." if members else "It has none."
                noun = "parameter" if members is self._parameters else "field"
                raise mt.ArgumentError(f"{owner} has no {noun} '{step}'. {suggestion(step, members)}{known}")
            type_ = members[step]
            members, owner = _members(type_), f"'{step}'"
        return type_

    def _mentions(self, name: str) -> bool:
        return any(other == name or other.startswith(f"{name}.") for other in self._texts)

    def _gathered(self, name: str, type_: Type) -> object:
        if name in self._texts:
            value = self._value(name)
            return value.held if isinstance(value, Resource) else value
        parts = {
            step: self._gathered(f"{name}.{step}", member)
            for step, member in _members(type_).items()
            if self._mentions(f"{name}.{step}")
        }
        return list(parts.values()) if next(iter(parts)).isdecimal() else parts

    def _value(self, name: str) -> object:
        if name not in self._values:
            if name in self._unfinished:
                raise mt.ArgumentError(
                    f"The shape of '{name}' depends on itself. Give it in numbers, as in {name}=zeros:480,640."
                )
            self._unfinished.add(name)
            self._values[name] = self._make(name, self._texts[name], self._types[name])
        return self._values[name]

    def _make(self, name: str, text: str, type_: Type) -> object:
        label, dev = f"{name}={text}", self._dev
        body, colon, format_ = text.rpartition(":")
        if not (colon and format_ in FORMATS and isinstance(type_, TextureType)):
            body, format_ = text, ""
        is_zeros = body.partition(":")[0] == "zeros"
        if not is_zeros and not body.startswith("@"):
            return self._plain(name, text, type_)
        if isinstance(type_, TextureType):
            if is_zeros:
                for_image = self._saved.get(name, False)
                return resources.zero_texture(dev, type_, self._shape(name, body), format_ or None, for_image)
            loaded = datafiles.load(Path(body[1:]).expanduser())
            return resources.loaded_texture(dev, type_, loaded, format_ or None)
        if not isinstance(type_, Pointer) or type_.space == "threadgroup":
            raise mt.ArgumentError(f"'{name}' is a '{type_}', not an array. Pass {_example(name, type_)}.")
        if not is_zeros:
            return resources.loaded_buffer(
                dev, type_.target, datafiles.load(Path(body[1:]).expanduser()), label
            )
        if body == "zeros" and type_.reference:
            return resources.zero_buffer(dev, type_.target, ())
        if body == "zeros" and resources.needs_own_shape(type_.target):
            raise mt.ArgumentError(f"'{name}' is a '{type_}'. Say how many it holds, as in {name}=zeros:256.")
        return resources.zero_buffer(dev, type_.target, self._shape(name, body))

    def _plain(self, name: str, text: str, type_: Type) -> object:
        label = f"{name}={text}"
        is_file = Path(text).suffix[1:].isalpha() and not text.endswith(".f")
        hint = f"To read a file, write {name}=@{text}." if is_file else f"A value is {_FORMS}."
        try:
            value = literals.parse(text)
        except ValueError:
            raise mt.ArgumentError(f"{label}: this is not a value.\n{hint}") from None
        if isinstance(type_, SamplerType):
            options = {"filter": value} if isinstance(value, str) else value
            if not isinstance(options, dict):
                raise mt.ArgumentError(f"'{name}' is a sampler. Pass {_example(name, type_)}.")
            return self._dev.sampler(**options)
        if isinstance(value, str):
            raise mt.ArgumentError(f"{label}: this is not a value.\n{hint}")
        if isinstance(type_, TextureType):
            raise mt.ArgumentError(f"'{name}' is a '{type_}'. Pass {_example(name, type_)}.")
        if isinstance(type_, Pointer) and type_.space != "threadgroup":
            is_list = isinstance(value, list) and not type_.reference and not isinstance(type_.target, Struct)
            if (type_.writable or is_list) and not any(resources_in(type_.target)):
                return resources.listed_buffer(self._dev, type_.target, value, label)
        return value

    def _shape(self, name: str, text: str) -> Shape:
        """Of `zeros`, `zeros:SIDES` or `zeros:NAME`."""
        if text == "zeros":
            return self._grid_shape()
        given = text.partition(":")[2]
        return literals.parse_sides(given) or self.resource(given).extent

    def _grid_shape(self) -> Shape:
        """In NumPy's order. A flat grid over an array, or as large as the files given, has that shape."""
        grid = self.grid()
        if "threads" not in grid:
            sides = zip(*[(*grid[keyword], 1, 1)[:3] for keyword in ("groups", "group_size")], strict=True)
            return tuple(map(prod, sides))[: max(map(len, grid.values()))][::-1]
        if len(grid["threads"]) == 1 and self._extents["threads"] in self._texts:
            return self.resource(self._extents["threads"]).extent
        if len(grid["threads"]) == 1:
            files = [self.resource(name) for name, text in self._texts.items() if text.startswith("@")]
            shapes = {file.extent for file in files if (prod(file.extent),) == grid["threads"]}
            if len(shapes) == 1:
                return shapes.pop()
        return tuple(grid["threads"][::-1])

    def _sides(self, keyword: str) -> Shape:
        """x first."""
        text = self._extents[keyword]
        if sides := literals.parse_sides(text):
            return sides
        resource = self.resource(text)
        extent, dimensions = resource.extent or (1,), self._dimensions()
        if isinstance(resource.held, mt.Texture):
            return extent[::-1]
        if dimensions == 1:
            return (prod(extent),)
        if resource.is_image:
            return extent[:2][::-1]
        if len(extent) > dimensions:
            raise mt.ArgumentError(
                f"'{text}' has the shape {extent}, but {self._signature.name}() has a grid of {dimensions} "
                "dimensions. Give the grid in numbers, x first."
            )
        return extent[::-1]

    def _dimensions(self) -> int:
        types = [each.type for each in self._signature.builtins]
        return max((type_.length for type_ in types if isinstance(type_, Vector)), default=1)


def _members(type_: Type) -> dict[str, Type]:
    inner = type_.target if isinstance(type_, Pointer) else type_
    if isinstance(inner, FixedArray):
        return {str(index): inner.element for index in range(inner.length)}
    return {field.name: field.type for field in inner.fields} if isinstance(inner, Struct) else {}


def _example(name: str, type_: Type) -> str:
    if isinstance(type_, SamplerType):
        return f"{name}=linear, or options as in '{name}={{filter:linear,address:repeat}}'"
    if isinstance(type_, Pointer) and type_.space == "threadgroup":
        return f"its number of elements, as in {name}=256"
    if isinstance(type_, TextureType) or (
        isinstance(type_, Pointer) and (type_.writable or not type_.reference)
    ):
        return f"{name}=@FILE, or {name}=zeros:SHAPE" + (
            f", or only --save {name}=FILE" if type_.writable else ""
        )
    if members := _members(type_):
        return f"each part, as in {name}.{next(iter(members))}=VALUE"
    return f"{name}=VALUE"
