"""Works out the shape and the offset of an array's view, and refuses one that would not be contiguous."""

from math import prod
from typing import Any

import numpy as np

from metalloid._backends.commands import Move
from metalloid._errors import ArgumentError
from metalloid._live import Counter

from .dtypes import DType, Shape
from .wording import describe, quoted, suggestion


def as_shape(given: Any, caller: str, least: int = 0) -> Shape:
    sides = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not all(_is_integer(side) and side >= least for side in sides):
        raise ArgumentError(
            f"{caller}: the shape is {describe(given)}. Pass an int or a tuple of ints, none negative."
        )
    return tuple(map(int, sides))


def reshaped(old: Shape, given: Any) -> Shape:
    shape = as_shape(given, "reshape()", least=-1)
    size = prod(old)
    if shape.count(-1) == 1 and (known := -prod(shape)):
        shape = tuple(size // known if side == -1 else side for side in shape)
    if prod(shape) != size or -1 in shape:
        raise ArgumentError(f"reshape(): the {size} elements of shape {old} do not make shape {given}.")
    return shape


def field_of(shape: Shape, dtype: DType, name: str) -> tuple[int, Shape, DType]:
    """The offset in bytes, the shape and the dtype of `array[name]`."""
    if dtype.fields is None or name not in dtype.fields:
        known = f"Its fields are {quoted(dtype.names)}." if dtype.names else "It is not an array of structs."
        raise ArgumentError(
            f"An array of {dtype} has no field {name!r}. {suggestion(name, dtype.names or ())}{known}"
        )
    field, offset = dtype.fields[name][:2]
    if prod(shape) > 1 and field.itemsize < dtype.itemsize:
        raise ArgumentError(
            f"The field {name!r} of an array of shape {shape} is not contiguous, so it cannot be a view.\n"
            f"Take one element first, as in array[0][{name!r}], or index the result of .numpy()."
        )
    return offset * (prod(shape) > 0), shape + field.shape, field.base


def sliced(shape: Shape, index: Any) -> tuple[int, Shape, list[Move]]:
    """The first element and the shape of `array[index]`, which must be contiguous, and its moves in elements."""
    parts = list(index) if isinstance(index, tuple) else [index]
    rest = next((axis for axis, part in enumerate(parts) if part is Ellipsis), len(parts))
    after = parts[rest + 1 :]
    if rest + len(after) > len(shape):
        raise IndexError(f"Too many indices for an array of shape {shape}.")
    parts = parts[:rest] + [slice(None)] * (len(shape) - rest - len(after)) + after

    moves = [
        Move(part, prod(shape[axis + 1 :]), shape[axis])
        for axis, part in enumerate(parts)
        if isinstance(part, Counter)
    ]
    parts = [0 if isinstance(part, Counter) else part for part in parts]
    picks = [_picked(part, side) for part, side in zip(parts, shape, strict=True)]
    result = tuple(len(pick) for pick, part in zip(picks, parts, strict=True) if isinstance(part, slice))
    if 0 in result:
        return 0, result, []
    first = last = 0
    for pick, side in zip(picks, shape, strict=True):
        first = first * side + pick[0]
        last = last * side + pick[-1]
    if last - first + 1 != prod(result) or any(pick[0] > pick[-1] for pick in picks):
        raise ArgumentError(
            f"This slice of an array of shape {shape} is not contiguous, so it cannot be a view.\n"
            "Slice whole rows with a step of 1, or slice the result of .numpy()."
        )
    return first, result, moves


def _picked(part: Any, side: int) -> range:
    if _is_integer(part):
        if not -side <= int(part) < side:
            raise IndexError(f"Index {part} is out of range for an axis of length {side}.")
        position = int(part) % side
        return range(position, position + 1)
    if isinstance(part, slice):
        ends = part.start, part.stop, part.step
        if all(end is None or _is_integer(end) for end in ends) and part.step != 0:
            return range(side)[part]
    raise ArgumentError(
        f"An array cannot be indexed with {part if isinstance(part, slice) else describe(part)}.\n"
        "Use ints, Counters and contiguous slices, or index the result of .numpy()."
    )


def _is_integer(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)
