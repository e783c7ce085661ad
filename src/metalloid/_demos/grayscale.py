"""An image filter as a compute kernel and as a fragment pass, and a sum of frames with two textures and with one.

Which form is quicker depends on the device, so time both. Each is replayed several times over, or the cost of
the call would hide the difference.
"""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import metalloid as mt

from .accuracy import ROUNDING, TEXEL_READ, TEXEL_WRITE
from .common import Demo, Job, Outcome, Size, medians, race

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SOURCE = Path(__file__).with_suffix(".metal")
LUMA = np.array([0.2126, 0.7152, 0.0722])
# Each form is held to the exact gray, and not to the others: many pixels lie just halfway between two levels. The
# weights add up to 1, and their own rounding, the products and the two sums make four roundings.
LEVEL_TOLERANCE = 255 * (TEXEL_READ + 4 * ROUNDING + TEXEL_WRITE)


class Form(NamedTuple):
    run: Job
    target: mt.Texture
    restart: Job = lambda: None

    def pixels(self) -> NDArray[Any]:
        self.restart()
        self.run()
        return self.target.numpy()


def colour_chart(side: int) -> NDArray[np.uint8]:
    """Rings over two ramps."""
    y, x = np.ogrid[0 : 1 : side * 1j, 0 : 1 : side * 1j]
    pixels = np.full((side, side, 4), 255, np.uint8)
    pixels[..., 0] = 255 * x
    pixels[..., 1] = 255 * (np.hypot(x - 0.4, y - 0.45) * 12 % 1)
    pixels[..., 2] = 255 * y
    return pixels


def load_picture(path: Path) -> NDArray[np.uint8]:
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as file:
            picture = ImageOps.exif_transpose(file)
            if picture.mode.startswith("I;16"):  # converting would clip it
                picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
            return np.asarray(picture.convert("RGBA"))
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise mt.ArgumentError(
            f"--image {path}: {error}.\nPass a picture, such as a PNG or a JPEG."
        ) from None


def gray_by_calls(dev: mt.Device, kernel: mt.Kernel, source: mt.Texture, passes: int) -> Form:
    target = dev.texture(shape=source.shape, format="rgba8unorm")

    def call_directly() -> None:
        for _ in range(passes):
            kernel(source, target, threads=target)  # a texture stands for its size

    return Form(call_directly, target)


def gray_by_kernel(dev: mt.Device, kernel: mt.Kernel, source: mt.Texture, passes: int) -> Form:
    target = dev.texture(shape=source.shape, format="rgba8unorm")
    with dev.record() as graph:
        kernel(source, target, threads=target)
    return Form(partial(graph.run, passes), target)


def gray_by_draw(dev: mt.Device, lib: mt.Library, source: mt.Texture, passes: int) -> Form:
    target = dev.texture(shape=source.shape, format="rgba8unorm")
    with dev.record() as graph:
        dev.draw(
            lib.full_screen,
            lib.gray_fragment,
            target=target,
            vertices=4,
            primitive="triangle_strip",
            fragment_args=[source],
        )
    return Form(partial(graph.run, passes), target)


def sum_by_ping_pong(dev: mt.Device, lib: mt.Library, picture: mt.Texture, frames: int) -> Form:
    zeros = np.zeros(picture.shape, np.float32)
    before, after = dev.texture(zeros), dev.texture(zeros)
    restart = partial(before.write, zeros)
    with dev.record() as graph:
        for shift in range(frames):
            lib.add_ping_pong(picture, before, after, shift, threads=after)
            before, after = after, before  # each call keeps the textures that it was given
    return Form(graph.run, before, restart)


def sum_in_place(dev: mt.Device, lib: mt.Library, picture: mt.Texture, frames: int) -> Form:
    zeros = np.zeros(picture.shape, np.float32)
    total = dev.texture(zeros)
    with dev.record() as graph:
        for shift in range(frames):
            lib.add_in_place(picture, total, shift, threads=total)
    return Form(graph.run, total, partial(total.write, zeros))


def race_forms(dev: mt.Device, forms: dict[str, Form]) -> mt.Comparison | None:
    runs = {name: form.run for name, form in forms.items()}
    return race(dev, runs, {name: form.restart for name, form in forms.items()})


def notes_on(dev: mt.Device, subject: str, forms: dict[str, Form], passes: int) -> tuple[str, ...]:
    times = race_forms(dev, forms)
    return (medians(subject, times, passes), f"  {times.verdict}") if times else ()


def motion_blur(gray: NDArray[np.uint8], frames: int) -> NDArray[np.float64]:
    """What the frames should add up to."""
    width = gray.shape[1]
    padded = np.pad(gray, ((0, 0), (0, frames)), "edge")
    total = np.zeros(gray.shape, np.int32)
    for shift in range(frames):
        total += padded[:, shift : shift + width]
    return total / 255


def run(dev: mt.Device, *, side: int, passes: int, image: Path | None = None) -> Outcome:
    pixels = load_picture(image) if image else colour_chart(side)
    lib = dev.load(SOURCE)
    source = dev.texture(pixels)  # uint8 gives rgba8unorm, which a kernel reads as 0 to 1

    direct = gray_by_calls(dev, lib.gray_kernel, source, passes)
    kernel = gray_by_kernel(dev, lib.gray_kernel, source, passes)
    sampling = gray_by_kernel(dev, lib.gray_sampling_kernel, source, passes)
    fragment = gray_by_draw(dev, lib, source, passes)
    forms = {"compute kernel": kernel, "sampling kernel": sampling, "fragment pass": fragment}
    by_kernel, by_fragment = kernel.pixels(), fragment.pixels()
    luma, results = pixels[..., :3] @ LUMA, (by_kernel, by_fragment, direct.pixels(), sampling.pixels())
    exact = (luma, luma, luma, pixels[..., 3].astype(np.int16))
    level_error = max(float(np.abs(each[..., i] - exact[i]).max()) for each in results for i in range(4))

    gray = by_kernel[..., 0]
    picture = dev.texture(gray)
    sums = {
        "two textures in turn": sum_by_ping_pong(dev, lib, picture, passes),
        "one read_write texture": sum_in_place(dev, lib, picture, passes),
    }
    totals = np.stack([form.pixels() for form in sums.values()])
    sum_error = float(np.abs(totals - motion_blur(gray, passes)).max()) / passes
    sum_tolerance = TEXEL_READ + passes * ROUNDING  # each addition rounds a total of at most `passes`

    height, width = gray.shape
    return Outcome(
        job=f"{width} x {height} pixels, {passes:,} passes",
        times=race_forms(dev, {"direct": direct, "replayed": kernel}),
        correct=level_error <= LEVEL_TOLERANCE and sum_error <= sum_tolerance,
        evidence=(
            f"each form's gray is within {level_error:.2f} levels of NumPy's\n"
            f"the mean of the frames is within {sum_error:.1e}"
        ),
        notes=(
            *notes_on(dev, "a gray pass", forms, passes),
            *notes_on(dev, "adding a frame", sums, passes),
        ),
        draw=partial(draw, pixels, by_fragment, totals[-1] / passes),
    )


def draw(
    source: NDArray[np.uint8], gray: NDArray[np.uint8], mean: NDArray[np.float32], figure: Figure
) -> None:
    pictures: dict[str, NDArray[Any]] = {"Source": source, "Fragment pass": gray, "Mean of the frames": mean}
    for axes, (title, picture) in zip(figure.subplots(1, 3), pictures.items(), strict=True):
        axes.imshow(picture, cmap="gray", vmin=0, vmax=1)
        axes.set_title(title)
        axes.set_axis_off()


DEMO = Demo(
    "grayscale",
    "an image filter as a compute kernel and as a fragment pass; read_write textures",
    run,
    sizes=(
        Size(
            "side",
            "pixels along each side of the built-in picture",
            cpu=512,
            gpu=2048,
            least=1,
            most=16384,
            check=256,
        ),
        Size("passes", "passes to time, and frames to add up", cpu=8, gpu=50, least=1, most=1000),
    ),
    draws=True,
    takes_image=True,
)
