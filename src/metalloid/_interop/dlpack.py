"""Reads other libraries' DLPack capsules and makes ours, through ctypes, so that no binary extension is needed."""

import ctypes
from ctypes import (
    POINTER,
    c_char_p,
    c_int32,
    c_int64,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
    py_object,
)
from functools import cache
from math import prod
from typing import Any

import numpy as np

from metalloid._arguments.dtypes import DType, Shape, dtype_of
from metalloid._backends.sharing import Place
from metalloid._msl.types import SCALARS

VERSION = 1, 0
READ_ONLY, IS_COPY = 1, 2  # flags

_NUMPY_HAS_VERSIONS = np.lib.NumpyVersion(np.__version__) >= "2.1.0"
_BFLOAT = 4, 16
_NAMES = {  # by code and bits
    **{(0, bits): f"int{bits}" for bits in (8, 16, 32, 64)},
    **{(1, bits): f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{(2, bits): f"float{bits}" for bits in (16, 32, 64)},
    **{(5, bits): f"complex{bits}" for bits in (64, 128)},
    (6, 8): "bool",
    _BFLOAT: "bfloat16",
}
_CODES = {name: code for code, name in _NAMES.items()}

_name_of = ctypes.PYFUNCTYPE(c_char_p, py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_uint64),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),  # in elements, or null for C order
        ("byte_offset", c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("context", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", DLTensor),
    )


class _Anchor(bytearray):
    """The buffer of a NumPy array, which holds what a capsule points to."""

    kept: tuple[object, ...]


def contents(capsule: object) -> tuple[DLTensor, int]:
    """The tensor and its flags. The capsule stays unconsumed, so that dropping it calls the owner's deleter."""
    name = _name_of(capsule)
    if name == b"dltensor":
        return DLTensor.from_address(_pointer_of(capsule, name)), 0
    if name != b"dltensor_versioned":
        raise BufferError(f"its capsule is called {name!r}")
    managed = _Versioned.from_address(_pointer_of(capsule, name))
    if managed.major != VERSION[0]:
        raise BufferError(f"it is in DLPack {managed.major}.{managed.minor}, not {VERSION[0]}")
    return managed.tensor, managed.flags


@cache
def dtype_from(code: int, bits: int) -> DType | None:
    if (code, bits) == _BFLOAT:
        return dtype_of(SCALARS["bfloat"])
    return np.dtype(_NAMES[code, bits]) if (code, bits) in _NAMES else None


def dtype_named(name: str) -> DType | None:
    return dtype_from(*_CODES[name]) if name in _CODES else None


def make_capsule(
    data: tuple[int, int],
    place: Place,
    shape: Shape,
    dtype: DType,
    flags: int,
    owner: object,
    versioned: bool,
) -> Any:
    """NumPy makes the capsule, and we write our tensor over its own.

    A consumer may call the deleter from any thread, or after Python has shut down, so it cannot be Python code.
    NumPy's is made for that, and all it does is drop the array, and with it `owner`.
    """
    if dtype.name not in _CODES:
        raise BufferError(
            f"DLPack has no type for {dtype}. Pass the array's .view(np.uint8), or another view."
        )
    versioned = versioned and _NUMPY_HAS_VERSIONS
    if flags & READ_ONLY and not versioned:
        raise BufferError(
            "The array is read-only, which DLPack before 1.0 cannot say. Pass a copy from dev.array(), or "
            "upgrade the other library and NumPy."
        )
    sides = (c_int64 * len(shape))(*shape)
    strides = (c_int64 * len(shape))(*(prod(shape[axis + 1 :]) for axis in range(len(shape))))
    anchor = _Anchor(1)
    anchor.kept = owner, sides, strides
    carrier = np.frombuffer(anchor, np.uint8)
    capsule = carrier.__dlpack__(max_version=VERSION) if versioned else carrier.__dlpack__()
    if versioned:
        _Versioned.from_address(_pointer_of(capsule, b"dltensor_versioned")).flags = flags
    tensor, _ = contents(capsule)
    tensor.data, tensor.byte_offset = data
    tensor.device_type, tensor.device_id = place
    tensor.code, tensor.bits = _CODES[dtype.name]
    tensor.ndim, tensor.shape, tensor.strides = len(shape), sides, strides
    return capsule
