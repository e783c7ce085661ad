"""Checks texture and sampler arguments against their parameters, by Metal's rules on every device."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from metalloid._array import Array
from metalloid._backends.commands import Image, Sampling
from metalloid._formats import FORMATS
from metalloid._msl.types import TextureType
from metalloid._sampler import Sampler
from metalloid._texture import Texture

from .wording import Mismatch, describe

if TYPE_CHECKING:
    from metalloid._device import Device

_ELEMENTS = {"float": "float", "unsigned": "uint", "signed": "int"}
_ENCODINGS = {"float": "unorm, snorm or float", "unsigned": "uint", "signed": "sint"}


class TextureUse(NamedTuple):
    image: Image
    type: TextureType
    name: str  # of the parameter


def checked_image(value: object, type_: TextureType, device: Device) -> Image:
    if not isinstance(value, Texture):
        data = "{name}.numpy()" if isinstance(value, Array) else "{name}"
        is_data = isinstance(value, Array | np.ndarray) or hasattr(value, "getbands")
        raise Mismatch(
            f"is {describe(value)}", f"Make a texture with dev.texture({data if is_data else '...'})."
        )
    if value.device is not device:
        raise Mismatch(
            f"is on the device '{value.device.name}'",
            f"The kernel runs on '{device.name}': copy it there with "
            f'dev.texture({{name}}.numpy(), format="{value.format}").',
        )
    image, format_ = value._image, value._image.format
    if image.kind != type_.kind:
        name = "texture_buffer" if image.kind == "buffer" else f"texture{image.kind}"
        raise Mismatch(
            f"is a '{image.kind}' texture",
            f"Make it with kind=\"{type_.kind}\", or declare it '{name}'.",
        )
    if format_.reads_as != type_.element.kind:
        raise Mismatch(
            f"has the format '{format_.name}'",
            f"Texels of '{type_.element}' need a {_ENCODINGS[type_.element.kind]} format: pass one as format=, "
            f"or declare it '{type_.name}<{_ELEMENTS[format_.reads_as]}>'.",
        )
    if type_.access == "read_write" and not format_.allows_read_write:
        allowed = (f for f in FORMATS.values() if f.allows_read_write and f.reads_as == format_.reads_as)
        nearest = next(f for f in allowed if f.channels >= format_.channels and f.bits >= format_.bits)
        raise Mismatch(
            f"has the format '{format_.name}'",
            f"Metal cannot read and write that format at once. Use '{nearest.name}', or read one texture "
            "and write another.",
        )
    return image


def check_sharing(use: TextureUse, earlier: list[TextureUse]) -> None:
    """call_cache.cpp makes the same check."""
    for other in earlier:
        if other.image is use.image and (
            (use.type.writable and other.type.readable) or (use.type.readable and other.type.writable)
        ):
            raise Mismatch(
                f"is the same texture as '{other.name}'",
                "Metal forbids reading a texture through one parameter while writing it through another. "
                "Write to a second texture, or take it once, with access::read_write.",
            )


def checked_sampling(value: object) -> Sampling:
    if not isinstance(value, Sampler):
        raise Mismatch(f"is {describe(value)}", 'Make a sampler, as with dev.sampler(filter="linear").')
    return value._sampling
