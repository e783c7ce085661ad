"""Moves a recording from its own device to paper: onto what the app supplies, and onto private buffers and textures.

It comes before planning, so that a merged kernel counts its offsets from the start of the app's buffer.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from metalloid._arguments.host import is_tensor
from metalloid._arguments.wording import describe
from metalloid._array import Array, MovingView, borrowed
from metalloid._backends.base import Memory
from metalloid._backends.commands import (
    VALUE_ALIGNMENT,
    Advance,
    Binding,
    Command,
    Copy,
    Dispatch,
    Draw,
    Fill,
    Grid,
    Image,
    Loop,
    Region,
    ResourceArray,
    Value,
    resources_of,
    walk,
)
from metalloid._backends.metal.logs import logs
from metalloid._backends.metal.memory import TextureMemory, bytes_of, memory_of
from metalloid._live import Counter, Variable
from metalloid._msl.types import Pointer, resources_in
from metalloid._texture import Texture

from .liveness import read_before_written
from .names import refusal
from .paper import Paper, Term, Thing
from .values import Values

if TYPE_CHECKING:
    from metalloid._device import Device

_MAX_EMBEDDED = 16 << 20  # bytes, which take up to four times as many in source
# What an export understands of each command. A field that is not listed must not tell two commands apart.
_KNOWN: dict[type, set[str]] = {
    Dispatch: {"entry", "grid", "bindings", "merged", "forbids"},
    Grid: {"threads", "group"},
    Fill: {"target", "pattern", "forbids"},
    Copy: {"target", "source", "forbids"},
    Advance: {"counter", "amount"},
    Loop: {"body", "count"},
}


def check_expressible(commands: Sequence[object]) -> None:
    for command in commands:
        if isinstance(command, Draw) or (isinstance(command, Dispatch) and _is_of_a_draw(command)):
            raise refusal(
                "the graph has a draw, which cannot be exported",
                "Write the pass as a kernel, or draw in the app between two exported graphs.",
            )
        if isinstance(command, Grid) and command.counts:
            raise refusal(
                "the graph has groups=array, which cannot be exported",
                "Dispatch the largest grid, and test the count in the kernel.",
            )
        if type(command) not in _KNOWN:
            raise refusal(
                f"the graph has a {type(command).__name__}, which cannot be exported", "Record it without."
            )
        for field in fields(command):  # type: ignore[arg-type]
            is_known = field.name in _KNOWN[type(command)] or not field.compare
            if not is_known and getattr(command, field.name) != field.default:
                raise refusal(
                    f"the graph has a {type(command).__name__} with '{field.name}', which cannot be exported",
                    "Record it without.",
                )
        if isinstance(command, Loop):
            check_expressible(command.body)
        elif isinstance(command, Dispatch):
            check_expressible([command.grid])
            if logs(command.entry):
                raise refusal(
                    f"{command.entry.name}() calls os_log, which cannot be exported",
                    "Take the call out, or put it behind a macro.",
                )
            for parameter in command.entry.signature.parameters:
                if isinstance(parameter.type, Pointer) and any(resources_in(parameter.type.target)):
                    raise refusal(
                        f"'{parameter.name}' of {command.entry.name}() is an argument buffer, which cannot be exported",
                        "Pass its pointers, textures and samplers as parameters of their own.",
                    )


def _is_of_a_draw(dispatch: Dispatch) -> bool:
    """A device without a rasteriser records a draw as generated kernels."""
    return dispatch.entry.name.startswith("__mt_draw_")


@dataclass
class Supplied:
    """A buffer or a texture that the app supplies."""

    keyword: str
    term: Term
    described: str  # for the header


@dataclass
class _Extent:
    """Addresses on the recording's device that become one buffer."""

    start: int
    stop: int
    keyword: str = ""
    memory: Memory | None = None


class Resources:
    def __init__(
        self,
        paper: Paper,
        device: Device,
        named: Mapping[str, object],
        values: Values,
        recorded: Sequence[Command],
    ) -> None:
        check_expressible(recorded)
        self._paper, self._device, self._values = paper, device, values
        self.supplied: list[Supplied] = []
        self._images: dict[Memory, Image] = {}  # by the memory of the recorded one
        self._named: list[_Extent] = []
        self._spare = cache(lambda texels: paper.allocator.region(texels.nbytes))
        for keyword, value in named.items():
            self._name(keyword, value)

        self._users: dict[Region | Image, str] = {}  # the first of each
        for each, user in _uses(recorded):
            self._users.setdefault(each, user)
        images = {each.memory: each for each in self._users if isinstance(each, Image)}
        private_images = [image for memory, image in images.items() if memory not in self._images]
        for image in private_images:
            self._add_image(image, _label(self._users[image]))
        regions = [
            each
            for each in self._users
            if isinstance(each, Region) and each.nbytes and each.memory not in self._images
        ]
        private_regions = [each for each in regions if not self._is_named(each)]
        self._extents = sorted([*self._named, *self._clusters(private_regions)], key=lambda each: each.start)
        self._starts = [extent.start for extent in self._extents]
        self.commands = self._moved(recorded)
        self._check_all_used()
        self._keep_contents(private_regions, private_images)

    def _name(self, keyword: str, value: object) -> None:
        if isinstance(value, Variable | Counter):
            return
        if isinstance(value, MovingView):
            raise refusal(f"'{keyword}' is a view by a Counter", "Name the whole array.")
        if is_tensor(value) and not isinstance(value, Array):
            value = borrowed(self._device, value, "graph.export()", keyword)
        if not isinstance(value, Array | Texture):
            raise refusal(
                f"'{keyword}' is {describe(value)}",
                "Name the arrays, textures, Variables and Counters of the graph.",
            )
        if value.device is not self._device:
            raise refusal(
                f"the graph does not use '{keyword}'", f"It is on another device, '{value.device.name}'."
            )
        if isinstance(value, Texture):
            if value._image.memory in self._images:
                raise refusal(f"'{keyword}' is a texture that has another name already", "Name it once.")
            memory = self._add_image(value._image, keyword).memory
            sides = " × ".join(map(str, value._size if value._size[2] > 1 else value._size[:2]))
            described = f"a {value.kind} texture of {sides} {value.format} texels"
        else:
            extent = _Extent(value._address, value._address + value.nbytes, keyword)
            for other in self._named:
                if extent.start < other.stop and other.start < extent.stop:
                    raise refusal(
                        f"'{keyword}' overlaps '{other.keyword}'", "Name one array that holds both."
                    )
            memory = extent.memory = self._add_buffer(value.nbytes, keyword)
            self._named.append(extent)
            element = (
                value.dtype.name if value.dtype.names is None else f"structs of {value.dtype.itemsize} bytes"
            )
            described = f"a buffer of at least {value.nbytes} bytes: {element}, in the shape {value.shape}"
        self.supplied.append(Supplied(keyword, memory_of(Region(memory, 0, 0)).resource, described))

    def _add_buffer(self, nbytes: int, label: str) -> Memory:
        buffer = self._paper.allocator.buffer(nbytes)
        self._paper.things[buffer.resource].label = label
        return buffer

    def _add_image(self, recorded: Image, label: str) -> Image:
        with self._paper.noting() as recipe:
            image = self._paper.allocator.texture(recorded.kind, recorded.format, recorded.size)
        if recipe[-1].receiver.text != "device":  # the back end has put it in a buffer of its own
            raise refusal(
                f"'{label}' is a '{recorded.kind}' texture, which cannot be exported", "Use an array."
            )
        self._paper.things[memory_of(image).resource] = Thing("texture", label, recipe=recipe)
        self._images[recorded.memory] = image
        return image

    def _is_named(self, region: Region) -> bool:
        start, stop = region.address, region.address + region.nbytes
        for extent in self._named:
            if extent.start <= start and stop <= extent.stop:
                return True
            if extent.start < stop and start < extent.stop:
                raise refusal(
                    f"{self._users[region]} lies partly outside '{extent.keyword}'",
                    "Name the whole array, and not a slice of it.",
                )
        return False

    def _clusters(self, regions: Sequence[Region]) -> list[_Extent]:
        """Views that overlap share a buffer. Two arrays of other libraries may overlap, so only addresses count."""
        extents: list[_Extent] = []
        labels = []
        for region in sorted(regions, key=lambda each: each.address):
            if not extents or region.address >= extents[-1].stop:
                extents.append(_Extent(region.address, region.address))
                labels.append(_label(self._users[region]))
            extents[-1].stop = max(extents[-1].stop, region.address + region.nbytes)
        for extent, label in zip(extents, labels, strict=True):
            extent.memory = self._add_buffer(_padding(extent) + extent.stop - extent.start, label)
        return extents

    def _region(self, region: Region) -> Region:
        if region.memory in self._images:
            return self._images[region.memory].region
        if not region.nbytes:
            return self._paper.allocator.region(0)
        extent = self._extents[bisect_right(self._starts, region.address) - 1]
        assert extent.memory
        return Region(extent.memory, _padding(extent) + region.address - extent.start, region.nbytes)

    def _binding(self, binding: Binding, type_: object) -> Binding:
        match binding:
            case Region():
                moved = self._region(binding)
                if isinstance(type_, Pointer) and moved.offset % type_.target.alignment:
                    raise refusal(
                        f"{self._users[binding]} starts {moved.offset} bytes into the array that is named, but a "
                        f"'{type_.target}' must start at a multiple of {type_.target.alignment}",
                        "Name the whole array, and not a slice of it.",
                    )
                return moved
            case Image():
                return self._images[binding.memory]
            case ResourceArray(items):
                return ResourceArray(
                    tuple(self._images[i.memory] if isinstance(i, Image) else i for i in items)
                )
            case Value():
                return self._values.settled(binding)
        return binding

    def _moved(self, commands: Sequence[Command]) -> tuple[Command, ...]:
        moved: list[Command] = []
        for command in commands:
            match command:
                case Dispatch(entry, _, bindings):
                    types = (parameter.type for parameter in entry.signature.parameters)
                    command = replace(command, bindings=tuple(map(self._binding, bindings, types)))
                    moved += self._through_buffers(command)
                    continue
                case Fill(target):
                    command = replace(command, target=self._region(target))
                case Copy(target, source):
                    command = replace(command, target=self._region(target), source=self._region(source))
                case Loop(body):
                    command = replace(command, body=self._moved(body))
            moved.append(command)
        return tuple(moved)

    def _through_buffers(self, dispatch: Dispatch) -> list[Command]:
        """Where a texture is plain memory, our own kernels fill and copy it as that. On Metal they need a buffer."""
        before, bindings, after = list[Command](), list(dispatch.bindings), list[Command]()
        for number, parameter in enumerate(dispatch.entry.signature.parameters):
            if isinstance(texels := bindings[number], Region) and not texels.memory.is_linear:
                spare = bindings[number] = self._spare(texels)
                if getattr(parameter.type, "writable", False):  # which they overwrite whole
                    after.append(Copy(texels, spare, forbids=dispatch.forbids))
                else:
                    before.append(Copy(spare, texels, forbids=dispatch.forbids))
        return [*before, replace(dispatch, bindings=tuple(bindings)), *after]

    def _check_all_used(self) -> None:
        used = {memory_of(each).resource for each, _ in _uses(self.commands)}
        for each in self.supplied:
            if each.term not in used:
                raise refusal(f"the graph does not use '{each.keyword}'", "Leave it out.")

    def _keep_contents(self, regions: Sequence[Region], images: Sequence[Image]) -> None:
        queue, paper = self._device._backend.queue, self._paper
        moved = {each: self._region(each) for each in (*regions, *(image.region for image in images))}
        read = read_before_written(self.commands, {each.memory for each in moved.values()})
        self.first_texels: list[Copy] = []  # Metal does not clear a new texture
        kept: dict[Memory, str] = {}
        for region in regions:
            if moved[region].memory in read:
                queue.read(region, bytes_of(moved[region]))
                kept.setdefault(moved[region].memory, self._users[region])
        for image in images:
            if moved[image.region].memory in read:
                texels = np.empty(image.region.nbytes, np.uint8)
                queue.read_image(image, texels)
                self.first_texels.append(Copy(moved[image.region], paper.allocator.uploaded(texels)))
                kept[self.first_texels[-1].source.memory] = self._users[image]
        sizes = {memory: len(contents_of(bytes_of(Region(memory, 0, memory.nbytes))).data) for memory in kept}
        if sum(sizes.values()) > _MAX_EMBEDDED:
            largest = max(sizes, key=sizes.__getitem__)
            raise refusal(
                f"the contents of the arrays that are not named take {sum(sizes.values()):,} bytes, but source holds "
                f"at most {_MAX_EMBEDDED:,}. The largest is {kept[largest]}",
                "Name it, so that the app supplies it. If its contents do not matter, .fill(0) it before the export.",
            )


@dataclass
class Contents:
    """Zeros, but for `data`, which starts at `offset` and is repeated for `nbytes`."""

    offset: int
    nbytes: int
    data: bytes


def contents_of(array: NDArray[np.uint8]) -> Contents:
    if not array.any():
        return Contents(0, 0, b"")
    if np.array_equal(array[16:], array[:-16]):
        return Contents(0, array.size, array[:16].tobytes())
    whole = array.tobytes().rstrip(b"\0")
    data = whole.lstrip(b"\0")
    return Contents(len(whole) - len(data), len(data), data)


def _padding(extent: _Extent) -> int:
    """A private buffer keeps the alignment of its addresses."""
    return 0 if extent.keyword else extent.start % VALUE_ALIGNMENT


def _label(user: str) -> str:
    return user.split("'")[1] if "'" in user else "own"


def _uses(commands: Sequence[Command]) -> Iterator[tuple[Region | Image, str]]:
    """Each with the words by which a message can name it."""
    for command, _ in walk(commands):
        if isinstance(command, Dispatch):
            for parameter, binding in zip(command.entry.signature.parameters, command.bindings, strict=True):
                for each in resources_of(binding):
                    if isinstance(each, Region | Image):
                        yield each, f"the argument '{parameter.name}' of {command.entry.name}()"
        elif isinstance(command, Fill | Copy):
            yield _or_image(command.target), "the target of a fill or a copy"
            if isinstance(command, Copy):
                yield _or_image(command.source), "the source of a copy or a write"


def _or_image(region: Region) -> Region | Image:
    """One of Metal's textures has no address."""
    memory = region.memory
    return (
        Image(memory, memory.kind, memory.format, memory.size)
        if isinstance(memory, TextureMemory)
        else region
    )
