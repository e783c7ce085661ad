"""Maps Metal's types to NumPy dtypes, and checks that an array's dtype and layout suit a parameter."""

from collections.abc import Iterator
from math import prod
from typing import Any, TypeAlias

import numpy as np

from metalloid._errors import ArgumentError
from metalloid._msl.types import (
    SCALARS,
    Atomic,
    FixedArray,
    Matrix,
    Opaque,
    Pointer,
    SamplerType,
    Scalar,
    Struct,
    TextureType,
    Type,
    Vector,
)

from .wording import Mismatch

DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

_NUMPY_KINDS = {"signed": "int", "unsigned": "uint", "float": "float"}


def scalar_name(scalar: Scalar) -> str:
    """The name of the scalar's dtype, which needs no import of ml_dtypes."""
    if scalar.kind == "bool":
        return "bool"
    return "bfloat16" if scalar.name == "bfloat" else f"{_NUMPY_KINDS[scalar.kind]}{8 * scalar.size}"


def dtype_of(type: Type) -> DType:
    """A lone three-component vector has shape (3,); in a matrix or an array its padding makes that 4."""
    match type:
        case Scalar(name="bfloat"):
            return _bfloat16()
        case Scalar():
            return np.dtype(scalar_name(type))
        case Atomic():
            return dtype_of(type.element)
        case Vector():
            return np.dtype((dtype_of(type.element), (type.length,)))
        case Matrix():
            return _repeated(type.column, type.columns)
        case FixedArray():
            return _repeated(type.element, type.length)
        case Struct():
            return _struct_dtype(type)
        case Pointer() | TextureType() | SamplerType():
            return np.dtype(np.uint64)
        case Opaque():
            return np.dtype(np.uint8)


def _bfloat16() -> DType:
    try:
        import ml_dtypes
    except ImportError:
        raise ArgumentError(
            "NumPy has no dtype for 'bfloat'. Install one with: pip install ml_dtypes"
        ) from None
    dtype: DType = np.dtype(ml_dtypes.bfloat16)
    return dtype


def _repeated(element: Type, count: int) -> DType:
    dtype = dtype_of(element)
    shape = (_lanes(element),) if isinstance(element, Vector) else dtype.shape
    return np.dtype((dtype.base, (count, *shape)))


def _lanes(vector: Vector) -> int:
    return vector.size // vector.element.size


def _struct_dtype(struct: Struct) -> DType:
    """NumPy has no bit fields, so each byte that holds some becomes a field named `bits_<offset>`."""
    fields: dict[str, tuple[DType, int]] = {}
    for field in struct.fields:
        if field.bits is None:
            fields[field.name] = dtype_of(field.type), field.offset
            continue
        first, width = field.bits
        for offset in range(field.offset + first // 8, field.offset + (first + width + 7) // 8):
            fields[f"bits_{offset}"] = np.dtype(np.uint8), offset
    return np.dtype(
        {
            "names": list(fields),
            "formats": [dtype for dtype, _ in fields.values()],
            "offsets": [offset for _, offset in fields.values()],
            "itemsize": struct.size,
        }
    )


def takes_any_dtype(element: Type) -> bool:
    return isinstance(element, Opaque) or element in (SCALARS["char"], SCALARS["uchar"])


def check_array(pointer: Pointer, dtype: DType, shape: Shape) -> None:
    """Raises Mismatch unless such an array can be the argument."""
    element = pointer.target
    if takes_any_dtype(element):
        pass
    elif dtype.names is not None or (dtype == np.complex64 and element.size == dtype.itemsize):
        check_layout(element, dtype, may_be_longer=pointer.reference)
    else:
        _check_numbers(pointer, dtype, shape)

    nbytes = prod(shape) * dtype.itemsize
    if pointer.reference and nbytes < element.size:
        raise Mismatch(
            f"holds {nbytes} bytes", f"One '{element}' takes {element.size} bytes: pass a larger array."
        )


def check_alignment(element: Type, base: int, offset: int) -> None:
    """`base` is the address of the allocation, which can be anything if it is another library's."""
    if (base + offset) % element.alignment == 0:
        return
    rule = f"A '{element}' must start at a multiple of {element.alignment} bytes"
    if base % element.alignment:
        raise Mismatch(
            f"starts at the address {base + offset:#x}", f"{rule}: copy it with dev.array({{name}})."
        )
    raise Mismatch(
        f"is a view that starts {offset} bytes into its array",
        f"{rule}: move the start of the slice, or copy it to an array of its own.",
    )


def check_layout(element: Type, dtype: DType, *, may_be_longer: bool = False) -> None:
    """Raises Mismatch unless the structured `dtype` has each of the element's numbers in its place."""
    if isinstance(element, Struct):
        fix = f'Use its exact dtype, lib.dtype("{element}").'
    else:
        scalar = _only_scalar(element)
        fix = f"Pass {{name}}.view({_spelling(scalar)}) if that is what it holds." if scalar else ""
    if dtype.itemsize < element.size or (dtype.itemsize > element.size and not may_be_longer):
        raise Mismatch(
            f"has elements of {dtype.itemsize} bytes", f"A '{element}' takes {element.size} bytes. {fix}"
        )

    if isinstance(element, Struct) and dtype.fields:
        for field in element.fields:
            if field.bits is None and field.name in dtype.fields:
                offset = dtype.fields[field.name][1]
                if offset != field.offset:
                    raise Mismatch(
                        f"has the field '{field.name}' at byte {offset}",
                        f"In '{element}' it is at byte {field.offset}. {fix}",
                    )

    present = set(_dtype_numbers(dtype, 0))
    needed = list(_numbers(element, 0))
    # One member of a union accounts for the bytes of the others.
    covered = {
        offset + byte
        for offset, scalar in needed
        if (offset, scalar_name(scalar)) in present
        for byte in range(scalar.size)
    }
    for offset, scalar in needed:
        if offset not in covered:
            found = next((name for at, name in present if at == offset), "no field")
            raise Mismatch(f"has {found} at byte {offset}", f"There '{element}' has '{scalar}'. {fix}")


def _check_numbers(pointer: Pointer, dtype: DType, shape: Shape) -> None:
    element = pointer.target
    innermost = _innermost(element)
    scalar = _only_scalar(element)
    if scalar is None:
        raise Mismatch(
            f"is {dtype.name}",
            f"'{innermost}' has padding or fields of several types: make the array with its dtype, "
            f'lib.dtype("{innermost}").',
        )
    if dtype.name != scalar_name(scalar):
        conversion = f"dev.array({{name}}, {_spelling(scalar)})"
        if dtype == np.float64:
            raise Mismatch("is float64", f"Metal has no 64-bit floats: make it with {conversion}.")
        raise Mismatch(f"is {dtype.name}", f"'{scalar}' is {scalar_name(scalar)}: make it with {conversion}.")

    if isinstance(innermost, Vector) and _lanes(innermost) != innermost.length and shape[-1:] != (4,):
        raise Mismatch(
            f"has shape {shape}",
            f"A '{innermost}' is padded to {innermost.size} bytes: give the array a last axis of 4, or "
            f"declare 'packed_{innermost}', which takes a last axis of 3.",
        )
    count = element.size // scalar.size
    if not pointer.reference and not _splits_into(shape, count):
        raise Mismatch(
            f"has shape {shape}",
            f"A '{element}' is {count} numbers: pass shape (n, {count}), or a flat array whose length is a "
            f"multiple of {count}.",
        )


def _splits_into(shape: Shape, count: int) -> bool:
    """Whether elements of `count` numbers end where rows do."""
    sides = [side for side in shape if side != 1] or [1]
    return sides[-1] % count == 0 or any(prod(sides[axis:]) == count for axis in range(len(sides)))


def _spelling(scalar: Scalar) -> str:
    special = {"bfloat": "ml_dtypes.bfloat16", "bool": "np.bool_"}
    return special.get(scalar.name, f"np.{scalar_name(scalar)}")


def _innermost(type: Type) -> Type:
    while isinstance(type, FixedArray):
        type = type.element
    return type.column if isinstance(type, Matrix) else type


def _only_scalar(type: Type) -> Scalar | None:
    """The one scalar type of which `type` is made. A struct with padding has none."""
    type = _innermost(type)
    if isinstance(type, Scalar):
        return type
    if isinstance(type, Vector | Atomic):
        return type.element
    if not isinstance(type, Struct):
        return None
    scalars = set()
    end = 0
    for field in sorted(type.fields, key=lambda field: field.offset):
        part = _innermost(field.type)
        if field.bits or field.offset > end or (isinstance(part, Vector) and _lanes(part) != part.length):
            return None
        scalars.add(_only_scalar(part))
        end = max(end, field.offset + field.type.size)
    return scalars.pop() if len(scalars) == 1 and end == type.size else None


def _numbers(type: Type, offset: int) -> Iterator[tuple[int, Scalar]]:
    """Every number in the type but the bit fields, with its offset."""
    match type:
        case Scalar():
            yield offset, type
        case Atomic():
            yield offset, type.element
        case Vector() | FixedArray():
            for index in range(type.length):
                yield from _numbers(type.element, offset + index * type.element.size)
        case Matrix():
            yield from _numbers(FixedArray(type.column, type.columns), offset)
        case Struct():
            for field in type.fields:
                if field.bits is None:
                    yield from _numbers(field.type, offset + field.offset)
        case Pointer() | TextureType() | SamplerType():
            yield offset, SCALARS["ulong"]


def _dtype_numbers(dtype: DType, offset: int) -> Iterator[tuple[int, str]]:
    if dtype.fields is not None:
        for field in dtype.fields.values():
            yield from _dtype_numbers(field[0], offset + field[1])
    elif dtype.shape:
        for index in range(prod(dtype.shape)):
            yield from _dtype_numbers(dtype.base, offset + index * dtype.base.itemsize)
    elif dtype == np.complex64:
        yield from ((offset, "float32"), (offset + 4, "float32"))
    else:
        yield offset, dtype.name
