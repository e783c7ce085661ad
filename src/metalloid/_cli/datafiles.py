"""Reads and writes the .npy and image files of `metalloid run`. A run that fails leaves every file as it was."""

import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from metalloid._arguments.images import decoded
from metalloid._arguments.pixels import host_pixels
from metalloid._errors import ArgumentError

_WITHOUT_ALPHA = ("JPEG", "BMP", "PPM")
_WITH_16_BITS = ("PNG", "TIFF")
_IMAGE_TYPES = {
    ".png": "PNG",
    ".jpg": "JPEG",
    ".jpeg": "JPEG",
    ".tif": "TIFF",
    ".tiff": "TIFF",
    ".bmp": "BMP",
    ".ppm": "PPM",
    ".pgm": "PPM",
    ".tga": "TGA",
    ".webp": "WEBP",
}


class Loaded(NamedTuple):
    data: NDArray[Any]
    is_image: bool


def note(message: str) -> None:
    print(f"metalloid: note: {message}", file=sys.stderr)


def load(path: Path) -> Loaded:
    """The content decides what it is, not the name."""
    if not path.is_file():
        raise ArgumentError(f"{path} is a folder." if path.is_dir() else f"There is no file {path}.")
    with path.open("rb") as file:
        is_npy = file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX
    try:
        if is_npy:
            return Loaded(np.load(path, allow_pickle=False), is_image=False)
        return Loaded(_load_image(path), is_image=True)
    except (ArgumentError, MemoryError):
        raise
    except Exception as error:  # decoders raise errors of many kinds
        raise ArgumentError(
            f"{path} cannot be read: {error}\nSave it again, as plain numbers or an image."
        ) from None


def _load_image(path: Path) -> NDArray[Any]:
    from PIL import Image, UnidentifiedImageError

    try:
        image = Image.open(path)
    except UnidentifiedImageError:
        raise ArgumentError(
            f"{path} is neither a .npy file nor an image.\nSave one array with np.save(), or pass an image such "
            "as a PNG."
        ) from None
    with image:
        if getattr(image, "is_animated", False):
            note(f"{path} has several frames, and only the first is used.")
        pixels = decoded(image, is_upright=True)
        return host_pixels(pixels * np.uint8(255) if pixels.dtype == bool else pixels, None, str(path))


def is_image_path(path: Path) -> bool:
    return path.suffix.lower() in _IMAGE_TYPES


def check_target(path: Path) -> None:
    """Called before the run, so that a file which cannot be saved does not waste it."""
    real = path.resolve()
    if path.suffix.lower() != ".npy" and not is_image_path(path):
        problem = f"end the name with .npy, or with one of {', '.join(_IMAGE_TYPES)}"
    elif not real.parent.is_dir():
        problem = f"there is no folder {path.parent}"
    elif real.exists() and not real.is_file():
        problem = "it is a folder, or some other thing that is not a file"
    elif not os.access(real.parent, os.W_OK) or (real.exists() and not os.access(real, os.W_OK)):
        problem = "it, or its folder, is read-only"
    else:
        return
    raise ArgumentError(f"{path} cannot be saved: {problem}.")


def save_all(results: Sequence[tuple[Path, NDArray[Any]]]) -> None:
    """No file is touched until every one has been written in full beside its place."""
    folders, moves = [], []
    try:
        for path, data in results:
            real = path.resolve()  # so that a link stays a link
            try:
                folders.append(tempfile.mkdtemp(prefix=".metalloid-", dir=real.parent))
                draft = Path(folders[-1], real.name)
                _write(draft, path, data)
                if real.exists():
                    shutil.copymode(real, draft)
            except (OSError, ValueError) as error:
                raise ArgumentError(f"{path} cannot be saved: {error}\nNo file was changed.") from None
            moves.append((draft, real))
        for draft, real in moves:
            draft.replace(real)
    finally:
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)


def _write(draft: Path, path: Path, data: NDArray[Any]) -> None:
    if data.dtype.name == "bfloat16":  # which .npy cannot name
        data = data.astype(np.float32)
    with draft.open("wb") as file:
        if is_image_path(path):
            from PIL import Image

            kind = _IMAGE_TYPES[path.suffix.lower()]
            Image.fromarray(_as_pixels(data, kind, path)).save(file, kind, quality=95, lossless=True)
        else:
            np.save(file, data, allow_pickle=False)
        file.flush()
        os.fsync(file.fileno())


def _as_pixels(data: NDArray[Any], kind: str, path: Path) -> NDArray[Any]:
    """Floats run from 0 to 1, 16-bit unsigned integers to 65535, and other integers to 255."""
    data = data.reshape(*data.shape[:2], -1)
    if data.dtype == np.uint16 and data.shape[2] == 1 and kind in _WITH_16_BITS:
        return data[..., 0]
    if data.dtype != np.uint8:
        white = 1 if data.dtype.kind in "fb" else 65535 if data.dtype == np.uint16 else 255
        levels = np.rint(data.astype(np.float64) * (255 / white))
        if outside := np.count_nonzero(~((levels >= 0) & (levels <= 255))):
            note(
                f"{path}: {outside:,} values were not within 0 to {white}, and were clipped. A .npy file keeps them."
            )
        data = np.clip(np.nan_to_num(levels), 0, 255).astype(np.uint8)
    if data.shape[2] in (2, 4):
        if kind in _WITHOUT_ALPHA:
            if data[..., -1].min() < 255:
                note(f"{path}: this type of image has no alpha channel, so that was left out.")
            data = data[..., :-1]
        elif not data[..., -1].any():
            note(f"{path}: its alpha is 0 everywhere, so it will look empty.")
    return data[..., 0] if data.shape[2] == 1 else data
