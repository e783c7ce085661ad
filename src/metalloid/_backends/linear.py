"""Textures in linear memory, and samplers as bytes: what _msl/include/texture/ reads."""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, get_args
from weakref import WeakKeyDictionary

import numpy as np

from metalloid._formats import Encoding, Format
from metalloid._msl.ir.slots import DESCRIPTOR_BYTES, FITS_GRID

from .commands import AddressMode, BorderColour, Image, Region, Sampling, TextureKind

if TYPE_CHECKING:
    from .base import Backend, Memory

_ADDRESS_AND_SIZES = struct.Struct("<Q3I")

_stored: WeakKeyDictionary[Memory, Region] = WeakKeyDictionary()


def format_bytes(format_: Format, fits_grid: bool) -> bytes:
    encoding = get_args(Encoding).index(format_.encoding)
    flags = (format_.order == "bgra") | FITS_GRID * fits_grid
    return bytes((format_.channels, format_.bits, encoding, flags))


def shared_formats(images: Iterable[Image]) -> tuple[tuple[int, int], ...]:
    """For each sort of texture, as classes.h numbers them, the format that all of that sort have."""
    formats: dict[int, set[bytes]] = defaultdict(set)
    for image in images:
        channels = {"uint": 1, "sint": 2}.get(image.format.encoding, 0)
        kind = "1d" if image.kind == "buffer" else image.kind  # the kernel's code for them is the same
        formats[3 * get_args(TextureKind).index(kind) + channels].add(format_bytes(image.format, False))
    return tuple(
        (sort, int.from_bytes(min(found), "little"))
        for sort, found in sorted(formats.items())
        if len(found) == 1
    )


def descriptor(image: Image, fits_grid: bool = False) -> bytes:
    return _ADDRESS_AND_SIZES.pack(image.memory.address, *image.size) + format_bytes(image.format, fits_grid)


def stored_descriptor(backend: Backend, image: Image) -> Region:
    """The descriptor on the device, for argument buffers to point to. It lives as long as the image."""
    if image.memory not in _stored:
        region = Region(backend.allocate(DESCRIPTOR_BYTES, zeroed=False), 0, DESCRIPTOR_BYTES)
        backend.write(region, np.frombuffer(descriptor(image), np.uint8))
        _stored.setdefault(image.memory, region)
    return _stored[image.memory]


def sampler_state(sampling: Sampling) -> bytes:
    """The `sampler_state` of sampler.h."""
    return bytes(
        (
            *map(get_args(AddressMode).index, sampling.address),
            sampling.mag_filter == "linear",
            sampling.min_filter == "linear",
            sampling.coord == "pixel",
            get_args(BorderColour).index(sampling.border_color),
            0,
        )
    )
