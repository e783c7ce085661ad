"""Prepares images and NumPy data to be copied to a texture: infers the kind, format and size, and makes the texels."""

from typing import Any, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from metalloid._backends.commands import Size, TextureKind
from metalloid._errors import ArgumentError
from metalloid._formats import FORMATS, Format

from .dtypes import Shape
from .host import contiguous, converted, inferred
from .images import decoded, is_pillow_image
from .wording import counted, describe, quoted, suggestion

# For each kind, its axes in NumPy's order with Metal's limit on each.
_AXES: dict[TextureKind, dict[str, int]] = {
    "1d": {"width": 16384},
    "2d": {"height": 16384, "width": 16384},
    "3d": {"depth": 2048, "height": 2048, "width": 2048},
    "2d_array": {"layers": 2048, "height": 16384, "width": 16384},
    "1d_array": {"layers": 2048, "width": 16384},
    "buffer": {"width": 1 << 28},
}
_USUAL_ENCODINGS = {
    "bool": "8unorm",
    "uint8": "8unorm",
    "uint16": "16unorm",
    "uint32": "32uint",
    "int8": "8sint",
    "int16": "16sint",
    "int32": "32sint",
    "float16": "16float",
    "float32": "32float",
}


class Geometry(NamedTuple):
    kind: TextureKind
    sides: Shape  # in NumPy's order
    channels: int | None  # None for a shape without that axis

    @property
    def shape(self) -> Shape:
        return self.sides if self.channels is None else (*self.sides, self.channels)

    @property
    def size(self) -> Size:
        width, height, depth = (*reversed(self.sides), 1, 1)[:3]
        return width, height, depth


def named_format(name: object) -> Format:
    if isinstance(name, str) and name in FORMATS:
        return FORMATS[name]
    raise ArgumentError(
        f"texture(): there is no format {name!r}. {suggestion(name, FORMATS)}\n"
        "A format is r, rg or rgba, then 8, 16 or 32, then unorm, snorm, uint, sint or float, as in "
        "'rgba8unorm'; or 'bgra8unorm'; or an 8-bit unorm format with '_srgb'. Packed, compressed and depth "
        "formats are not supported."
    )


def usual_format(dtype: np.dtype[Any], channels: int) -> Format:
    order = {1: "r", 2: "rg"}.get(channels, "rgba")
    if dtype.name not in _USUAL_ENCODINGS:
        nearest = {"i": "32sint", "u": "32uint"}.get(dtype.kind, "32float")
        raise ArgumentError(
            f"texture(): the data is {dtype.name}, which no format holds. "
            f'To convert it, pass format="{order}{nearest}".'
        )
    return FORMATS[order + _USUAL_ENCODINGS[dtype.name]]


def geometry_of(shape: Shape, kind: Any) -> Geometry:
    if kind is None:
        kind = _only_kind(shape)
    elif kind not in get_args(TextureKind):
        raise ArgumentError(
            f"texture(): kind is {describe(kind)}. Pass one of {quoted(_AXES)}; the other kinds of texture "
            "are not supported."
        )
    axes = _AXES[kind]
    sides, rest = shape[: len(axes)], shape[len(axes) :]
    if len(sides) < len(axes) or rest not in ((), (1,), (2,), (3,), (4,)):
        raise ArgumentError(
            f"texture(): the shape is {shape}, but that of a '{kind}' texture is ({', '.join(axes)}), which "
            "1 to 4 channels may follow. Reshape it, or pass another kind=."
        )
    for side, (axis, limit) in zip(sides, axes.items(), strict=True):
        if not 1 <= side <= limit:
            fix = "Work in tiles, or use dev.array()" if side else "A texture cannot be empty"
            raise ArgumentError(
                f"texture(): the shape {shape} has {axis} {side}, but Metal allows 1 to {limit} in a "
                f"'{kind}' texture. {fix}."
            )
    return Geometry(kind, sides, rest[0] if rest else None)


def _only_kind(shape: Shape) -> TextureKind:
    if len(shape) <= 1:
        return "1d"
    if len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4):
        return "2d"
    raise ArgumentError(
        f"texture(): the shape {shape} is not that of an image, (height, width) or (height, width, 1 to 4 "
        'channels). For a volume pass kind="3d", and for layers kind="2d_array".'
    )


def with_format(geometry: Geometry, format_: Format) -> Geometry:
    """The shape that the texture shows. Three channels stay three, though four are stored."""
    given = geometry.channels or 1
    _check_channels(given, format_, "texture()")
    if geometry.kind == "buffer" and (format_.order == "bgra" or format_.encoding.endswith("srgb")):
        raise ArgumentError(
            f"texture(): the format '{format_.name}' is not supported for a 'buffer' texture. "
            "Use an r, rg or rgba format without '_srgb'."
        )
    return geometry if given in (format_.channels, 3) else geometry._replace(channels=format_.channels)


def _check_channels(given: int, format_: Format, caller: str) -> None:
    if given != format_.channels and (format_.channels != 4 or given > 4):
        raise ArgumentError(
            f"{caller}: the last axis gives {counted(given, 'channel')}, but '{format_.name}' has "
            f"{format_.channels}. Choose a format with as many, or pass kind= if that axis is the width."
        )


def host_pixels(data: Any, format_: Format | None, caller: str) -> NDArray[Any]:
    """`data` as numbers: in the format's dtype, if there is a format."""
    if is_pillow_image(data):
        data = _decoded(data, format_)
    elif isinstance(data, str) or hasattr(data, "__fspath__"):
        raise ArgumentError(f"{caller}: the data is a path. Open it first, with PIL.Image.open() or imageio.")
    if format_ is None:
        return inferred(data, caller)
    dtype = getattr(data, "dtype", None)
    if isinstance(dtype, np.dtype):
        if dtype.kind == "b":
            return np.where(np.asarray(data), _full(format_), 0).astype(format_.dtype)
        _check_scale(dtype, format_, caller)
    return converted(data, format_.dtype, caller)


def _check_scale(dtype: np.dtype[Any], format_: Format, caller: str) -> None:
    """Refuses data of which one cannot tell whether its numbers or its brightness should be kept."""
    if dtype.name == format_.dtype.name or format_.reads_as != "float":
        return
    stored = f"np.{format_.dtype.name}"
    if dtype.kind == "f" and format_.is_normalised:
        fix = f"Scale it with np.rint(data * {_full(format_)}).astype({stored}), or choose a float format"
    elif dtype.name in ("uint8", "uint16"):
        white = np.iinfo(dtype).max
        fix = f"Scale its white from {white} to {_full(format_)}, or keep its numbers with .astype({stored})"
    else:
        return
    raise ArgumentError(
        f"{caller}: the data is {dtype.name}, but '{format_.name}' stores {format_.dtype.name}.\n{fix}."
    )


def _full(format_: Format) -> int:
    """The stored number that a kernel reads as 1."""
    return int(np.iinfo(format_.dtype).max) if format_.is_normalised else 1


def _decoded(image: Any, format_: Format | None) -> NDArray[Any]:
    pixels = decoded(image, most_channels=format_.channels if format_ else 4)
    if format_ is not None and format_.order == "bgra" and pixels.ndim > 2 and pixels.shape[2] > 2:
        return pixels[..., [2, 1, 0, 3][: pixels.shape[2]]]
    return pixels


def texels(pixels: NDArray[Any], geometry: Geometry, format_: Format, caller: str) -> NDArray[Any]:
    """Every channel of every texel. Grey fills red, green and blue, and a missing alpha is opaque."""
    sides = geometry.sides
    if pixels.shape[: len(sides)] != sides or pixels.ndim > len(sides) + 1 or not pixels.size:
        raise ArgumentError(
            f"{caller}: the data has shape {pixels.shape}, but the texture has shape {geometry.shape}. "
            "Resize the data, or make another texture."
        )
    pixels = pixels.reshape(*sides, -1)
    given = pixels.shape[-1]
    _check_channels(given, format_, caller)
    if given == format_.channels:
        return contiguous(pixels)
    result = np.empty((*sides, 4), format_.dtype)
    for channel in range(3):
        result[..., channel] = pixels[..., channel if given == 3 else 0]
    result[..., 3] = pixels[..., 1] if given == 2 else _full(format_)
    return result
