"""Dispatches as the analysis sees them: without real addresses, or values that it cannot or need not know.

Two dispatches that touch the same bytes in the same way are then one Stage, and are looked at once.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from metalloid._backends.commands import Dispatch, Region, Scratch, Value
from metalloid._msl.ir.debuginfo import Position
from metalloid._msl.types import Atomic, FixedArray, Matrix, Pointer, Struct, Type
from metalloid._optimize.obstacles import Obstacle

from .tracers import Tracer, tracer_of

_WINDOW_BITS = 44
_FIRST_ADDRESS = (1 << 62) + (1 << _WINDOW_BITS - 1)
_FROM_DATA, _FROM_LIVE_VALUE = b"\1", b"\2"
_KEPT_ALIGNMENT = 256  # a kernel may test an address, and lent memory may start anywhere
_MAX_WINDOWS = 1 << 16
_MAX_THREADS = 1 << 27


@dataclass
class Window:
    """An allocation, and how the dispatches use it."""

    number: int
    address: int
    nbytes: int
    start: int  # of the views that are bound, as `_place` counts
    end: int
    grain: int = 64  # the smallest piece that their types are made of
    writable: bool = False
    overlaps_another: bool = False

    @property
    def extent(self) -> int:
        """The place of its end."""
        return self.address % _KEPT_ALIGNMENT + self.nbytes


def _place(region: Region) -> int:
    """In its window, which starts at an aligned address."""
    return region.memory.address % _KEPT_ALIGNMENT + region.offset


@dataclass(frozen=True, eq=False)
class Stage:
    dispatch: Dispatch  # the first of those that it stands for
    tracer: Tracer
    block: bytes  # the argument block, then the taint of each of its bytes
    names: dict[int, str] = field(repr=False)  # of the parameter that each window is bound to
    constant: frozenset[int]  # the windows that it reads as `constant`
    writable: frozenset[int]

    @property
    def threads(self) -> int:
        return self.dispatch.grid.thread_count

    def obstacle(self, reason: str, site: Position | None = None) -> Obstacle:
        return _obstacle(self.dispatch, reason, site)


def _obstacle(dispatch: Dispatch, reason: str, site: Position | None = None) -> Obstacle:
    signature = dispatch.entry.signature
    return Obstacle(
        f"{signature.name} {reason}", site if site and site.line else Position(signature.file, signature.line)
    )


class Stages:
    def __init__(self, dispatches: Sequence[Dispatch]) -> None:
        self._windows: dict[tuple[int, int], Window] = {}
        self._stages: dict[tuple[Tracer, bytes], Stage] = {}
        distinct = dict.fromkeys(dispatches)
        for dispatch in distinct:
            for parameter, binding in zip(
                dispatch.entry.signature.parameters, dispatch.bindings, strict=True
            ):
                if isinstance(binding, Region) and isinstance(parameter.type, Pointer):
                    self._note(binding, parameter.type)
        self.windows = list(self._windows.values())
        self._find_overlaps()
        found = {dispatch: self._stage(dispatch) for dispatch in distinct}
        self.in_order = [found[dispatch] for dispatch in dispatches]

    def _window(self, region: Region) -> Window:
        key = region.memory.address, region.memory.nbytes
        if key not in self._windows:
            self._windows[key] = Window(len(self._windows), *key, _place(region), _place(region))
        return self._windows[key]

    def _note(self, region: Region, type_: Pointer) -> None:
        window = self._window(region)
        window.start = min(window.start, _place(region))
        window.end = max(window.end, _place(region) + region.nbytes)
        window.grain = min(window.grain, _grain(type_.target))
        window.writable |= type_.writable

    def _find_overlaps(self) -> None:
        """Other libraries may hand us parts of one allocation as if they were separate."""
        ordered = sorted(
            (window for window in self.windows if window.nbytes), key=lambda window: window.address
        )
        end = 0
        for window, following in pairwise(ordered):
            end = max(end, window.address + window.nbytes)
            if following.address < end:
                window.overlaps_another = following.overlaps_another = True

    def _stage(self, dispatch: Dispatch) -> Stage | Obstacle:
        if reason := self._unfit(dispatch):
            return _obstacle(dispatch, reason)
        tracer = tracer_of(dispatch.entry, tuple(isinstance(binding, Value) for binding in dispatch.bindings))
        if isinstance(tracer, Obstacle):
            return _obstacle(dispatch, *tracer)
        block, taints = tracer.layout.pack(dispatch)[0], bytearray(tracer.layout.size)
        names, constant, writable = {}, set(), set()
        for span in tracer.tainted_spans:
            block[span], taints[span] = bytes(span.stop - span.start), _FROM_DATA * (span.stop - span.start)
        parameters = dispatch.entry.signature.parameters
        for parameter, slot, binding in zip(parameters, tracer.layout.slots, dispatch.bindings, strict=True):
            if isinstance(binding, Region) and isinstance(parameter.type, Pointer):
                number = self._window(binding).number
                address = _FIRST_ADDRESS + (number << _WINDOW_BITS) + _place(binding)
                block[slot.offset : slot.offset + 8] = address.to_bytes(8, "little")
                names[number] = parameter.name
                if parameter.type.space == "constant":
                    constant.add(number)
                elif parameter.type.writable:
                    writable.add(number)
            for patch in binding.patches if isinstance(binding, Value) else ():
                span = slice(slot.offset + patch.offset, slot.offset + patch.offset + patch.size)
                block[span], taints[span] = bytes(patch.size), _FROM_LIVE_VALUE * patch.size
        key = tracer, bytes(block + taints)
        if key not in self._stages:
            self._stages[key] = Stage(dispatch, *key, names, frozenset(constant), frozenset(writable))
        return self._stages[key]

    def _unfit(self, dispatch: Dispatch) -> str | None:
        for binding in dispatch.bindings:
            if isinstance(binding, Scratch):
                return "uses threadgroup memory"
            if not isinstance(binding, Region | Value):
                return "uses a texture or a sampler"
            if binding.held:
                return "takes an argument buffer"
            if isinstance(binding, Region) and self._window(binding).overlaps_another:
                return "takes memory that another library has also lent as a different array"
        if dispatch.grid.thread_count > _MAX_THREADS or len(self.windows) > _MAX_WINDOWS:
            return "is part of too much work to analyse"
        return None


def _grain(type_: Type) -> int:
    """A power of two. A vector is one piece, since writing a part of it may rewrite the rest."""
    match type_:
        case Struct():
            return min((_grain(field.type) for field in type_.fields), default=1)
        case FixedArray(element) | Atomic(element) | Matrix(element):
            return _grain(element)
        case _:
            return type_.alignment
