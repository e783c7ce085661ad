"""Wraps other libraries' arrays among a call's arguments as our own, so that the call cache can take the call."""

from collections.abc import Sequence
from typing import Any

from metalloid._array import Array

from .binding import Binder, BufferBinder
from .host import is_tensor
from .wording import Mismatch

_COMMON_TYPES = {Array, int, float}


def with_tensors_borrowed(binders: Sequence[Binder], arguments: tuple[Any, ...]) -> list[Any] | None:
    """None if there is no tensor."""
    result = None
    for position, value in enumerate(arguments):
        if type(value) in _COMMON_TYPES or not is_tensor(value):
            continue
        binder = binders[position]
        if isinstance(binder, BufferBinder) and not isinstance(value, Array):
            result = result or list(arguments)
            try:
                result[position] = binder.borrowed(value)
            except Mismatch as mismatch:
                raise binder.site.refusal(mismatch) from None
    return result
