"""Turns a Pillow image into numbers that mean what its file does.

`np.asarray` gives only the stored samples. A palette, a transparent colour, and what white is, all lie beside them.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_PLAIN_MODES = ("1", "L", "LA", "RGB", "RGBA", "I", "F")  # whose numbers need no decoding
_UP_TO_16_BITS = ("PPM", "PNG")  # Pillow may give their greys as 32-bit integers
_BITS_PER_SAMPLE, _PHOTOMETRIC, _WHITE_IS_ZERO = 258, 262, 0  # of TIFF
_STORED_WHITES = {"L;2": 3, "L;4": 15, "RGB;16B": 65535}  # Pillow scales such samples, but not their key


def is_pillow_image(data: object) -> bool:
    return all(hasattr(data, name) for name in ("mode", "convert", "getbands"))


def decoded(image: Any, *, most_channels: int = 4, is_upright: bool = False) -> NDArray[Any]:
    """A transparent colour becomes an alpha channel, if there is room. `is_upright` turns it as its EXIF data says."""
    stored_as = next((str(tile[3]) for tile in getattr(image, "tile", None) or ()), "")
    _load(image)
    kind, tags, key = image.format, getattr(image, "tag_v2", {}), image.info.get("transparency")
    if is_upright:
        from PIL import ImageOps

        image = ImageOps.exif_transpose(image)
    if image.mode not in _PLAIN_MODES and not image.mode.startswith("I;16"):
        has_alpha = key is not None or image.mode in ("PA", "La", "RGBa")
        has_alpha = has_alpha or getattr(image.palette, "mode", "") == "RGBA"
        return np.asarray(image.convert("LA" if image.mode == "La" else "RGBA" if has_alpha else "RGB"))
    pixels = np.asarray(image)
    if image.mode.startswith("I;16") or (image.mode == "I" and kind in _UP_TO_16_BITS):
        white = 2 ** tags.get(_BITS_PER_SAMPLE, (16,))[0] - 1
        pixels = (pixels if white == 65535 else np.rint(pixels * (65535 / white))).astype(np.uint16)
        pixels = ~pixels if tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO else pixels
    channels = len(image.getbands())
    if key is None or np.size(key) != channels or channels >= most_channels or pixels.dtype.kind in "if":
        return pixels
    return _with_alpha(pixels, np.array(key), stored_as)


def _load(image: Any) -> None:
    """From its open file. Given a name, Pillow maps the file, and then scrambles a TIFF that is stored on its side."""
    name = getattr(image, "filename", "")
    try:
        image.filename = ""
        image.load()
    finally:
        image.filename = name


def _with_alpha(pixels: NDArray[Any], key: NDArray[Any], stored_as: str) -> NDArray[Any]:
    if pixels.dtype == bool:
        pixels, key = pixels * np.uint8(255), 255 * (key > 0)
    white = _STORED_WHITES.get(stored_as, 65535 if pixels.dtype == np.uint8 and key.max() > 255 else 0)
    if key.max() <= white:
        key = key >> 8 if white == 65535 else key * (255 // max(white, 1))
    pixels = pixels.reshape(*pixels.shape[:2], -1)
    alpha = (pixels != key).any(axis=2) * np.iinfo(pixels.dtype).max
    return np.dstack([pixels, alpha.astype(pixels.dtype)])
