"""An inline cache of a kernel's direct calls, with which native code (call_cache.cpp) makes the next one like them."""

import ctypes
import marshal
import struct
import sys
from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from metalloid._backends.base import PreparedLaunch
from metalloid._backends.commands import Binding, Image, Region, ResourceArray, Value
from metalloid._msl.types import SCALARS, TextureType, resources_in
from metalloid._observers import OBSERVERS
from metalloid._recording import OPEN
from metalloid._texture import Texture, tag_of

from .binding import Binder, BufferBinder, Call
from .packing import PACKING_ERRORS, IntegerPacker, Packer
from .wording import Mismatch

if TYPE_CHECKING:
    from metalloid._msl.toolchain.jit import LoadedCode

# The C++ struct, and the objects that it points to.
CachedCall: TypeAlias = tuple[bytes, tuple[PreparedLaunch, object]]

_CACHED_CALL, _STEP = struct.Struct("<6Qq"), struct.Struct("<5qQ")
_ARRAY, _INTEGER, _REAL, _OTHER, _TEXTURE = range(5)
_TP_CALL = 50  # Python's number for that slot of a type
# What a cached call raises when the arguments are not of its kinds.
_CACHE_MISS = (Mismatch, AttributeError, ValueError, *PACKING_ERRORS)


def grid_key(threads: object, groups: object, group_size: object) -> Hashable:
    """None if there can be none."""
    if type(threads) is int and groups is None and group_size is None:
        return threads
    try:  # as a key a tuple would confuse 4.0 with 4, and could not hold a list
        return marshal.dumps((threads, groups, group_size), 2)  # type: ignore[arg-type]
    except ValueError:
        return None


def is_cacheable(binder: Binder, binding: Binding) -> bool:
    """A cached call would keep alive the memory of an argument buffer, or of an array of textures.

    It would also take one number where only a list of one is allowed.
    """
    if isinstance(binder, BufferBinder) and isinstance(binding, Value):
        return not any(resources_in(binder.pointer.target)) and not binder.needs_several
    return not isinstance(binding, ResourceArray)


def cache_call(
    binders: Sequence[Binder], bindings: Sequence[Binding], prepared: PreparedLaunch
) -> CachedCall:
    steps, helpers = [], []
    for binder, binding, offset in zip(binders, bindings, prepared.offsets, strict=True):
        helper: object
        size = low = high = 0
        if isinstance(binder, BufferBinder) and isinstance(binding, Region):
            kind, helper = _ARRAY, binder.accepted_tags
        elif isinstance(binder, BufferBinder) and isinstance(binding, Value):
            packer, size = binder.packer, len(binding.data)
            kind, helper = _REAL if packer.type == SCALARS["float"] else _OTHER, partial(_packed, packer)
            if isinstance(packer, IntegerPacker):
                kind, low, high = _INTEGER, packer.low, min(packer.high, 2**63 - 1)
        elif isinstance(binding, Image) and isinstance(texture := binder.site.parameter.type, TextureType):
            kind, helper = _TEXTURE, {tag_of(binder.device, binding.kind, binding.format, binding.size): None}
            low, high = texture.readable, texture.writable
        else:
            kind, helper = _OTHER, partial(_unchanged, binder, binding)
        helpers.append(helper)
        steps.append(_STEP.pack(kind, offset, size, low, high, id(helper)))
    blank, _, launch, native_launch, on_status, lock = prepared
    locking = (lock.acquire, lock.release) if lock else (None, None)
    head = _CACHED_CALL.pack(
        id(blank), id(launch), native_launch, id(on_status), *map(id, locking), len(steps)
    )
    return head + b"".join(steps), (prepared, (helpers, locking))


def _packed(packer: Packer, value: Any) -> bytes:
    if isinstance(value, np.ndarray):
        raise TypeError("only the binder knows whether an array is a value or a buffer")
    return packer.pack(value, [])


def _unchanged(binder: Binder, before: Binding, value: Any) -> bytes:
    if binder.bind(value, Call(is_recorded=False)) != before:
        raise TypeError("this argument is built into the prepared launch")
    return b""


class _TypeSpec(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("basic_size", ctypes.c_int),
        ("item_size", ctypes.c_int),
        ("flags", ctypes.c_uint),
        ("slots", ctypes.POINTER(ctypes.c_uint64)),
    )


@cache
def _native_code() -> "LoadedCode":
    from metalloid._msl.toolchain.jit import load_runtime

    return load_runtime(Path(__file__).with_name("call_cache.cpp"), ["__mt_call", "__mt_fill", "__mt_shared"])


@cache
def cached_call_filler() -> Callable[
    [object, tuple[Any, ...], dict[str, Any]], tuple[bytes, Hashable, CachedCall] | None
]:
    """Fills in a kernel's cached call, but gives the launch back unsent, with the grid's key."""
    return ctypes.PYFUNCTYPE(*[ctypes.py_object] * 4)(_native_code().address("__mt_fill"))


@cache
def with_native_call(base: Any) -> Callable[..., Any]:
    """A subclass whose call uses one of the instance's `_cached_calls` if it can, and is `base`'s otherwise."""
    code = _native_code()
    names = map(sys.intern, ("threads", "groups", "group_size", "_cached_calls", "_tag", "_address", "_size"))
    objects = [
        base.__call__,
        base._observed_call,
        OPEN,
        OBSERVERS,
        _CACHE_MISS,
        None,
        int,
        float,
        Texture,
        *names,
    ]
    shared = (ctypes.c_uint64 * len(objects)).from_address(code.address("__mt_shared"))
    shared[:] = [id(each) for each in objects]
    slots = (ctypes.c_uint64 * 4)(_TP_CALL, code.address("__mt_call"), 0, 0)
    spec = _TypeSpec(f"{base.__module__}.{base.__name__}".encode(), 0, 0, 0, slots)
    # Kernels may outlive this module at exit.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((code, objects, spec)))
    from_spec = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object)
    subclass: type = from_spec(("PyType_FromSpecWithBases", ctypes.pythonapi))(
        ctypes.addressof(spec), (base,)
    )
    subclass.__doc__ = base.__doc__
    return subclass
