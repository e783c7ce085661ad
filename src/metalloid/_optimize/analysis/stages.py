"""Dispatches as the analysis sees them: without real addresses, or values that it cannot or need not know.

Two dispatches that touch the same bytes in the same way are then one Stage, and are looked at once.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from math import prod

from metalloid._backends.base import Memory
from metalloid._backends.block import general_variant
from metalloid._backends.commands import Dispatch, Image, Region, ResourceArray, Value, held_by
from metalloid._msl.ir.debuginfo import Position
from metalloid._msl.types import Atomic, FixedArray, Matrix, Pointer, Struct, Type
from metalloid._optimize.obstacles import Obstacle

from .footprint import Footprint, footprint_of

FROM_DATA, FROM_LIVE_VALUE = 1, 2
_WINDOW_BITS = 44
_FIRST_ADDRESS = (1 << 62) + (1 << _WINDOW_BITS - 1)
_KEPT_ALIGNMENT = 256  # a kernel may test an address, and lent memory may start anywhere
_MAX_WINDOWS = 1 << 16
_MAX_THREADS = 1 << 27
_LONGEST_SIDE = 2**32 - 1
_GRID_SIZES = ("threads_per_grid", "grid_size", "threadgroups_per_grid")


@dataclass(eq=False)
class Window:
    """An allocation, and how the dispatches use it. A *place* counts bytes from an aligned address before it."""

    number: int
    memory: Memory
    start: int  # the places between which the views that are bound lie
    end: int
    grain: int = 64  # the smallest piece that their types are made of
    writable: bool = False
    overlaps_another: bool = False

    @property
    def first(self) -> int:
        """The place of its first byte."""
        return self.memory.address % _KEPT_ALIGNMENT

    @property
    def extent(self) -> int:
        """The place of its end."""
        return self.first + self.memory.nbytes

    def address_of(self, place: int) -> int:
        """The made-up one that a trace sees."""
        return _FIRST_ADDRESS + (self.number << _WINDOW_BITS) + place


def place_of(region: Region) -> int:
    return region.memory.address % _KEPT_ALIGNMENT + region.offset


def regions_of(dispatch: Dispatch) -> Iterator[tuple[int, Region]]:
    """Its buffers and the texels of its textures, each with the number of its parameter."""
    for number, binding in enumerate(dispatch.bindings):
        if isinstance(binding, Region | Image):
            yield number, binding.region if isinstance(binding, Image) else binding


@dataclass(frozen=True, eq=False)
class Stage:
    dispatch: Dispatch  # the first of those that it stands for
    footprint: Footprint
    block: bytes  # the argument block, then the taint of each of its bytes
    windows: dict[int, Window] = field(repr=False)  # by parameter
    by_group: bool  # whether its threads are numbered group by group, or along x first

    @property
    def threads(self) -> int:
        return self.dispatch.grid.thread_count

    @cached_property
    def numbers(self) -> int:
        """How many its threads take up. An edge group leaves some unused."""
        grid = self.dispatch.grid
        return prod(grid.groups) * prod(grid.group) if self.by_group else self.threads

    def windows_at(self, site: int) -> list[Window]:
        return [self.windows[number] for number in self.footprint.sites[site].parameters]

    def view_at(self, site: int) -> range:
        """The places of the buffer that a site with one parameter is given."""
        region = dict(regions_of(self.dispatch))[self.footprint.sites[site].parameters[0]]
        return range(place_of(region), place_of(region) + region.nbytes)

    def _touched(self, *, writes: bool) -> frozenset[Window]:
        sites = (each for each in self.footprint.sites if each.writes == writes)
        return frozenset(self.windows[number] for site in sites for number in site.parameters)

    @cached_property
    def reads(self) -> frozenset[Window]:
        """An atomic update counts only as a write."""
        return self._touched(writes=False)

    @cached_property
    def writes(self) -> frozenset[Window]:
        return self._touched(writes=True)

    @cached_property
    def touches(self) -> frozenset[Window]:
        return self.reads | self.writes

    @cached_property
    def constant(self) -> frozenset[Window]:
        """What it reads as `constant`."""
        types = [parameter.type for parameter in self.dispatch.entry.signature.parameters]
        spaces = {number: type_.space for number, type_ in enumerate(types) if isinstance(type_, Pointer)}
        return frozenset(
            window for number, window in self.windows.items() if spaces.get(number) == "constant"
        )

    def name_of(self, window: Window) -> str:
        number = next(number for number, each in self.windows.items() if each is window)
        return self.dispatch.entry.signature.parameters[number].name

    def obstacle(self, reason: str, site: int | None = None) -> Obstacle:
        return obstacle_in(
            self.dispatch, reason, None if site is None else self.footprint.sites[site].position
        )


def obstacle_in(dispatch: Dispatch, reason: str, position: Position | None = None) -> Obstacle:
    signature = dispatch.entry.signature
    is_known = position and position.line and not dispatch.origin
    own = dispatch.origin or Position(signature.file, signature.line)
    return Obstacle(f"{signature.name} {reason}", position if position and is_known else own)


class Stages:
    def __init__(self, dispatches: Sequence[Dispatch], *, regroups: bool = False) -> None:
        """With `regroups`, a kernel that cannot see its groups takes those of one that can, on the same grid."""
        self._windows: dict[tuple[int, int], Window] = {}
        self._stages: dict[Hashable, Stage] = {}
        distinct = dict.fromkeys(dispatches)
        for dispatch in distinct:
            for number, region in regions_of(dispatch):
                window, binding = self._window(region), dispatch.bindings[number]
                type_ = dispatch.entry.signature.parameters[number].type
                window.start = min(window.start, place_of(region))
                window.end = max(window.end, place_of(region) + region.nbytes)
                grain = binding.format.texel_bytes if isinstance(binding, Image) else _grain(type_)
                window.grain = min(window.grain, grain)
        self.windows = list(self._windows.values())
        self._find_overlaps()
        self._footprints = {
            each: self._unfit(each) or footprint_of(each.entry, general_variant(each)) for each in distinct
        }
        knowing = (
            each.grid
            for each, found in self._footprints.items()
            if isinstance(found, Footprint) and found.facts.knows_group
        )
        self._grids = {
            grid.threads: grid for grid in knowing if regroups and grid.threads[0] < grid.thread_count
        }
        found = {dispatch: self._stage(dispatch) for dispatch in distinct}
        self.in_order = [found[dispatch] for dispatch in dispatches]

    def _window(self, region: Region) -> Window:
        key = region.memory.address, region.memory.nbytes
        if key not in self._windows:
            self._windows[key] = Window(len(self._windows), region.memory, place_of(region), place_of(region))
        return self._windows[key]

    def _find_overlaps(self) -> None:
        """Other libraries may hand us parts of one allocation as if they were separate."""
        ordered = sorted(
            (each for each in self.windows if each.memory.nbytes), key=lambda each: each.memory.address
        )
        end = 0
        for window, following in pairwise(ordered):
            end = max(end, window.memory.address + window.memory.nbytes)
            if following.memory.address < end:
                window.overlaps_another = following.overlaps_another = True

    def _stage(self, dispatch: Dispatch) -> Stage | Obstacle:
        footprint = self._footprints[dispatch]
        if isinstance(footprint, str):
            return obstacle_in(dispatch, footprint)
        if isinstance(footprint, Obstacle):
            return obstacle_in(dispatch, *footprint)
        if (grid := dispatch.grid).counts:  # as many as there can be, so that no thread is turned away
            if footprint.reads_grid or any(name in _GRID_SIZES for name, _ in footprint.facts.builtins):
                return obstacle_in(
                    dispatch, "takes its groups from an array, and uses a texture or the grid's size"
                )
            dispatch = replace(
                dispatch, grid=replace(grid, threads=(_LONGEST_SIDE // grid.group[0] * grid.group[0], 1, 1))
            )
        by_group = footprint.facts.knows_group or dispatch.grid.threads in self._grids
        if by_group and not footprint.facts.knows_group:
            dispatch = replace(dispatch, grid=self._grids[dispatch.grid.threads])
        block, taints = footprint.layout.pack(dispatch)[0], bytearray(footprint.tainted_bytes)
        slots, windows = footprint.layout.slots, {}
        for number, region in regions_of(dispatch):
            windows[number] = window = self._window(region)
            address = window.address_of(place_of(region))
            block[slots[number].offset : slots[number].offset + 8] = address.to_bytes(8, "little")
        for slot, binding in zip(slots, dispatch.bindings, strict=True):
            for patch in binding.patches if isinstance(binding, Value) else ():
                start = slot.offset + patch.offset
                taints[start : start + patch.size] = bytes([FROM_LIVE_VALUE]) * patch.size
        key = (
            footprint,
            bytes(0 if taint else byte for byte, taint in zip(block, taints, strict=True)) + taints,
        )
        sizes = (region.nbytes for _, region in regions_of(dispatch))
        identity = (
            *key,
            grid.counts,
            *sizes,
            *(each.patches for each in dispatch.bindings if isinstance(each, Value)),
        )
        if identity not in self._stages:
            self._stages[identity] = stage = Stage(dispatch, *key, windows, by_group)
            for window in stage.writes:
                window.writable = True
        return self._stages[identity]

    def _unfit(self, dispatch: Dispatch) -> str | None:
        if (counts := dispatch.grid.counts) and (counts.nbytes > 4 or prod(dispatch.grid.group[1:]) > 1):
            return "takes its groups from an array, in more than one dimension"
        if any(isinstance(binding, ResourceArray) for binding in dispatch.bindings):
            return "takes an array of textures or samplers"
        if any(any(held_by(binding)) for binding in dispatch.bindings):
            return "takes an argument buffer"
        if any(self._window(region).overlaps_another for _, region in regions_of(dispatch)):
            return "takes memory that another library has also lent as a different array"
        if dispatch.grid.thread_count > _MAX_THREADS or len(self.windows) > _MAX_WINDOWS:
            return "is part of too much work to analyse"
        return None


def _grain(type_: Type) -> int:
    """A power of two. A vector is one piece, since writing a part of it may rewrite the rest."""
    match type_:
        case Struct():
            return min((_grain(field.type) for field in type_.fields), default=1)
        case Pointer(element) | FixedArray(element) | Atomic(element) | Matrix(element):
            return _grain(element)
        case _:
            return type_.alignment
