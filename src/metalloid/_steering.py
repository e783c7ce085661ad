"""`dev.repeat` and `dev.when`, and the arrays by which the device steers: flags, and counts of groups."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ._arguments.host import is_tensor
from ._arguments.wording import describe
from ._array import Array, borrowed
from ._backends.commands import Advance, Dispatch, Region, resources_of
from ._control.recorded import Reset
from ._errors import ArgumentError
from ._live import Counter, LoopCounter
from ._recording import Recording, recording_on
from ._transfers import copy_region

if TYPE_CHECKING:
    from ._device import Device

MAX_PASSES = 2**63 - 1


@contextmanager
def repeat(device: Device, count: object, until: object) -> Iterator[Counter]:
    outer = _recording(device, "repeat()", "Python's `for`, or graph.run(repeat=, until=)")
    passes, counter = checked_passes(count, "repeat(): count"), LoopCounter()
    flag = None if until is None else until_region(device, until, "repeat()")
    with outer.block() as body:
        yield counter
    body.commands.append(Advance(counter, 1))
    outer.commands.append(Reset(counter, 0))
    if passes:
        outer.include(body, passes, flag)


@contextmanager
def when(device: Device, flag: object) -> Iterator[None]:
    outer = _recording(device, "when()", "Python's `if flag.item():`")
    region = _still(device, _flag_region(device, flag, "when()", "the flag"))
    with outer.block() as body:
        yield
    outer.include(body, 1, region, wanted=True)


def checked_passes(count: object, subject: str) -> int:
    if isinstance(count, bool) or not isinstance(count, int | np.integer):
        raise ArgumentError(f"{subject} is {describe(count)}. Pass an int.")
    if not 0 <= int(count) <= MAX_PASSES:
        raise ArgumentError(f"{subject} is {describe(count)}. Pass a count from 0 to 2**63 - 1.")
    return int(count)


def until_region(device: Device, flag: object, caller: str) -> Region:
    region = _flag_region(device, flag, caller, "until=")
    if region.moves:
        raise ArgumentError(
            f"{caller}: until= is a view by a Counter, which is not supported.\n"
            "End the block by copying it to a flag of its own, with done.copy_from(flags[k])."
        )
    return region


def counts_region(device: Device, groups: object, caller: str) -> Region:
    array = _own_array(device, groups, caller, "groups=", "dev.array([n], np.uint32)")
    if array.dtype != np.uint32 or not 1 <= array.size <= 3:
        raise ArgumentError(
            f"{caller}: groups= is an array of {array.dtype} and shape {array.shape}.\n"
            "Pass one to three uint32, the groups along x, y and z. A slice, a field or .view(np.uint32) will do."
        )
    return array._region


def with_safe_counts(device: Device, dispatch: Dispatch) -> Dispatch:
    """With a copy of its counts, if it may change them before all its groups have read them."""
    counts = dispatch.grid.counts
    assert counts
    reached = (
        each
        for parameter, binding in zip(dispatch.entry.signature.parameters, dispatch.bindings, strict=True)
        for each in resources_of(binding)
        if each is not binding or getattr(parameter.type, "writable", False)
    )
    is_unsafe = counts.address % 4 != 0 or any(
        isinstance(each, Region) and each.may_overlap(counts) for each in reached
    )
    return replace(dispatch, grid=replace(dispatch.grid, counts=_still(device, counts, is_needed=is_unsafe)))


def _flag_region(device: Device, flag: object, caller: str, name: str) -> Region:
    array = _own_array(device, flag, caller, name, "dev.zeros(1, np.uint32)")
    if array.dtype.kind not in "biu" or array.size != 1:
        raise ArgumentError(
            f"{caller}: {name} is an array of {array.dtype} and shape {array.shape}.\n"
            'Pass one integer or bool that a kernel sets. A view will do, such as flags[0] or state["done"].'
        )
    return array._region


def _own_array(device: Device, given: object, caller: str, name: str, example: str) -> Array:
    if not isinstance(given, Array) and is_tensor(given):
        given = borrowed(device, given, caller, name)
    if not isinstance(given, Array):
        raise ArgumentError(
            f"{caller}: {name} is {describe(given)}.\n"
            f"The device reads it as it runs, so pass an array, such as {example}."
        )
    if given.device is not device:
        raise ArgumentError(
            f"{caller}: {name} is on the device '{given.device.name}', but the work runs on '{device.name}'.\n"
            "Make it there."
        )
    return given


def _still(device: Device, region: Region, *, is_needed: bool = False) -> Region:
    """A copy made at this point, if the region moves."""
    if not (region.moves or is_needed):
        return region
    spare = device._backend.spare(region.nbytes)
    copy_region(device, spare, region)
    return spare


def _recording(device: Device, caller: str, instead: str) -> Recording:
    if not (recording := recording_on(device)):
        raise ArgumentError(
            f"{caller}: it is used outside a recording, where a block can neither repeat nor be skipped.\n"
            f"Put it inside `with dev.record()` of the same device, or use {instead}."
        )
    return recording
