"""Prepares host data to be copied to an array: contiguous, in native byte order, and converted with no silent loss."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from metalloid._errors import ArgumentError

from .dtypes import DType
from .wording import describe, quoted

_LARGEST_HALF = 65504
_PYTHON_DEFAULTS = {"float64": np.float32, "int64": np.int32, "uint64": np.int32, "complex128": np.complex64}


def native(dtype: DType) -> DType:
    # `isnative` does not look inside the subarrays of a structured dtype.
    return dtype if dtype.names is None and dtype.isnative else dtype.newbyteorder("=")


def device_dtype(given: DTypeLike, caller: str) -> DType:
    try:
        dtype = np.dtype(given)
    except (TypeError, ValueError):
        raise ArgumentError(f"{caller}: {given!r} is not a dtype. Use one such as np.float32.") from None
    if dtype.hasobject or dtype.base.kind not in "biufcV" or dtype.itemsize == 0:
        raise ArgumentError(
            f"{caller}: a device array cannot hold '{dtype}'. Use numbers, or structs of numbers."
        )
    return native(dtype)


def flat_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    """A view of a C-contiguous array's bytes."""
    return array.reshape(-1).view(np.uint8)


def contiguous(array: NDArray[Any]) -> NDArray[Any]:
    """The array in C order and native byte order, copied only if need be."""
    return np.asarray(array, native(array.dtype), order="C")


def is_tensor(value: object) -> bool:
    """Whether it offers to share its memory. A NumPy array does not count: any device copies it."""
    if isinstance(value, np.ndarray):
        return False
    return hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__")


def inferred(data: object, caller: str) -> NDArray[Any]:
    """`data` in its own dtype. Python's numbers, which have none, become 32 bits wide."""
    array = _as_array(data, caller)
    is_python = isinstance(data, int | float | complex | list | tuple | range)
    if is_python and not isinstance(data, np.generic) and array.dtype.name in _PYTHON_DEFAULTS:
        return converted(array, np.dtype(_PYTHON_DEFAULTS[array.dtype.name]), caller)
    device_dtype(array.dtype, caller)
    return contiguous(array)


def converted(data: object, dtype: DType, caller: str, *, truncate: bool = False) -> NDArray[Any]:
    """`data` as a contiguous array of `dtype`. Floats round, and become integers only with `truncate`."""
    if _is_plainly_held(data, dtype):
        return np.array(data, dtype)
    if dtype.names is not None:
        return _converted_records(data, dtype, caller, truncate)
    array = _as_array(data, caller)
    if native(array.dtype) == dtype:
        return contiguous(array)
    if array.size == 0:
        return np.empty(array.shape, dtype)
    if dtype.kind in "iu" and array.dtype.kind in "fO" and not hasattr(data, "dtype"):
        # NumPy reads a mix of small and very large Python integers as floats.
        exact = np.asarray(data, dtype=object)
        if all(isinstance(item, int | np.integer) for item in exact.flat):
            _check_range(int(exact.min()), int(exact.max()), dtype, caller)
            return exact.astype(dtype)

    is_float = array.dtype.kind == "f" or array.dtype.name == "bfloat16"
    if not (is_float or array.dtype.kind in "biu" or array.dtype.kind == dtype.kind == "c"):
        raise ArgumentError(
            f"{caller}: cannot convert {describe(data)} ({array.dtype.name}) to {dtype.name}. "
            "Pass real numbers."
        )
    if dtype.kind in "biu":
        if is_float and not truncate:
            raise ArgumentError(
                f"{caller}: floats would lose their fractions in an array of {dtype.name}. "
                "Convert them first, with int() or .astype()."
            )
        if not np.isfinite(array).all():
            raise ArgumentError(f"{caller}: {dtype.name} has no infinity or NaN. Replace them first.")
        _check_range(int(array.min()), int(array.max()), dtype, caller)
        return array.astype(dtype, order="C")

    with np.errstate(over="ignore"):
        result = array.astype(dtype, order="C")
    infinite = np.isinf(result)
    if infinite.any() and (overflowed := array[infinite & np.isfinite(array)]).size:
        raise ArgumentError(
            f"{caller}: {overflowed[0]} is out of range for {dtype.name}. Scale it, or use a wider dtype."
        )
    return result


def _is_plainly_held(data: object, dtype: DType) -> bool:
    """Whether it is one Python number that needs none of the checks, which cost more than a small fill."""
    if type(data) is int and dtype.kind in "iu":
        return 0 <= data < 2 ** (8 * dtype.itemsize - 1)
    return (type(data) is int or type(data) is float) and dtype.kind == "f" and abs(data) <= _LARGEST_HALF


def _as_array(data: object, caller: str) -> NDArray[Any]:
    if isinstance(data, bytes):
        return np.frombuffer(data, np.uint8)
    try:
        return np.asarray(data)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ArgumentError(f"{caller}: cannot make an array of {describe(data)}: {error}") from None


def _check_range(least: int, most: int, dtype: DType, caller: str) -> None:
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if least < low or most > high:
        raise ArgumentError(
            f"{caller}: {describe(least if least < low else most)} is out of range for {dtype.name}, "
            f"which holds {low} to {high}. Give a dtype that holds it."
        )


def _converted_records(data: object, dtype: DType, caller: str, truncate: bool) -> NDArray[Any]:
    """Fields are matched by name, where NumPy would match them by position."""
    names = dtype.names or ()
    if isinstance(data, int) and data == 0:
        return np.zeros((), dtype)
    if isinstance(data, np.ndarray | np.void) or hasattr(data, "__array__"):
        records = np.asarray(data)
        if native(records.dtype) == dtype:
            return contiguous(records)
        if set(records.dtype.names or ()) != set(names):
            raise ArgumentError(
                f"{caller}: the data is '{records.dtype}', but the fields {quoted(names)} are needed. "
                "Make it with the same dtype, or reinterpret it with .view(dtype)."
            )
        shape = records.shape
        columns: dict[str, Any] = {name: records[name] for name in names}
    elif isinstance(data, list) and {len(row) if type(row) is tuple else -1 for row in data} == {len(names)}:
        shape = (len(data),)
        columns = {name: [row[index] for row in data] for index, name in enumerate(names)}
    elif isinstance(data, list):
        rows = [_converted_records(item, dtype, caller, truncate) for item in data]
        if len({row.shape for row in rows}) > 1:
            raise ArgumentError(f"{caller}: the rows of {describe(data)} differ in length.")
        result = np.zeros((len(rows), *(rows[0].shape if rows else ())), dtype)
        for index, row in enumerate(rows):
            result[index] = row
        return result
    elif isinstance(data, Mapping) and set(data) == set(names):
        shape, columns = (), dict(data)
    elif isinstance(data, tuple) and len(data) == len(names):
        shape, columns = (), dict(zip(names, data, strict=True))
    else:
        raise ArgumentError(
            f"{caller}: {describe(data)} is not a struct. Pass a dict or a tuple of {quoted(names)}."
        )

    result = np.zeros(shape, dtype)
    for name, column in columns.items():
        values = converted(column, dtype[name].base, f"{caller}: field '{name}'", truncate=truncate)
        if values.shape not in (shape + dtype[name].shape, ()):
            raise ArgumentError(
                f"{caller}: field '{name}' has shape {values.shape}, but needs {shape + dtype[name].shape}."
            )
        result[name] = values
    return result
