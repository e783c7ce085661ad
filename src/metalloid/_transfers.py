"""Fills and copies of arrays and textures, once their arguments are checked: submitted, or else recorded."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ._arguments.dtypes import DType
from ._backends.commands import Copy, Fill, Patch, Region, Value
from ._control.counting import Limit
from ._control.moving import LARGEST_PATTERN, live_fill
from ._control.recorded import Within
from ._control.stretches import index_limits
from ._errors import ArgumentError
from ._live import Counter, Variable
from ._recording import OPEN, Recording, calling_line, recording_on

if TYPE_CHECKING:
    from ._device import Device


@dataclass(frozen=True)
class PatternPacker:
    """For a Variable that a recording fills with."""

    pack: Callable[[object], bytes]
    size: int

    def pack_variable(self, variable: Variable) -> bytes:
        if len(data := self.pack(variable.value)) != self.size:
            raise ArgumentError(
                f"fill(): its Variable was recorded with a value of {self.size} bytes, but now has {len(data)}.\n"
                "Keep it one element, or one row."
            )
        return data


def copy_region(device: Device, target: Region, source: Region) -> None:
    if not target.nbytes or target == source:
        return
    if target.may_overlap(source):
        spare = Region(device._backend.allocate(target.nbytes, zeroed=False), 0, target.nbytes)
        _submit(device, Copy(spare, source))
        source = spare
    _submit(device, Copy(target, source))


def fill_region(
    device: Device, target: Region, value: object, pack: Callable[[object], bytes], dtype: DType
) -> None:
    """`pack` gives the pattern for a value. Its numbers are of that dtype."""
    recording = recording_on(device) if OPEN else None
    if not isinstance(value, Variable | Counter):
        pattern = pack(value)
    elif not recording:
        pattern = pack(value.value)
    else:
        live = (
            _counted(recording, value, pack, dtype)
            if isinstance(value, Counter)
            else _varied(recording, value, pack)
        )
        for counter, counting in index_limits([target]).items():  # its kernel shows no view to the Cutter
            assert isinstance(counter, Counter)
            recording.commands.append(Within(counter, counting.lowest.limit, counting.highest.limit))
        recording.commands += (
            live_fill(device._backend, target, live, calling_line()) if target.nbytes else ()
        )
        return
    if target.nbytes:
        _submit(device, Fill(target, pattern))


def _varied(recording: Recording, variable: Variable, pack: Callable[[object], bytes]) -> Value:
    if len(data := pack(variable.value)) > LARGEST_PATTERN:
        raise ArgumentError(
            f"fill(): the Variable's value takes {len(data)} bytes, but a recording takes at most {LARGEST_PATTERN}.\n"
            "Keep it in an array, and .write() that between runs."
        )
    key = variable, PatternPacker(pack, len(data))
    recording.variables[key] = None
    return Value(data, (Patch(0, len(data), key, is_counter=False),))


def _counted(recording: Recording, counter: Counter, pack: Callable[[object], bytes], dtype: DType) -> Value:
    if dtype.kind not in "iu":
        raise ArgumentError(
            f"fill(): a Counter is an integer, but the elements are {dtype}. Fill integers with it."
        )
    cause, limits = f"but fill() stores it as {dtype}", np.iinfo(dtype)
    recording.commands.append(Within(counter, Limit(limits.min, cause), Limit(limits.max, cause)))
    blank, size = pack(0), dtype.itemsize
    return Value(blank, tuple(Patch(at, size, counter, is_counter=True) for at in range(0, len(blank), size)))


def _submit(device: Device, operation: Fill | Copy) -> None:
    if OPEN and (recording := recording_on(device)):
        recording.transfer(operation)
    else:
        device._backend.queue.submit(operation)
