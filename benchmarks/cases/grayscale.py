"""A texture kernel on an rgba8 image several times the size of the cache, and the demo's three forms."""

import numpy as np
import ours
from harness import KERNELS, Contestant, Row, against_best, benchmark, race

import metalloid as mt
from metalloid._demos import grayscale as demo

SIDE = 8192
DISTINCT_ROWS = 251
GPU_PASSES = 10


def _image_and_gray(side=SIDE):
    strip = np.random.default_rng(8).integers(0, 256, (DISTINCT_ROWS, side, 4), dtype=np.uint8)
    weights = np.array([0.2126, 0.7152, 0.0722])
    # Without the pixels that lie halfway between two levels, every contestant must give the same bytes.
    strip[np.abs(strip[..., :3] @ weights % 1 - 0.5) < 1e-3] = 128
    gray = np.full_like(strip, 255)
    gray[..., :3] = np.rint(strip[..., :3] @ weights)[..., None]
    rows = np.arange(side) % DISTINCT_ROWS
    return strip[rows], gray[rows]


def _metalloid(device, image, passes):
    dev = mt.device(device)
    grayscale = ours.library(device, KERNELS / "grayscale.metal").grayscale
    source, target = dev.texture(image), dev.texture(shape=image.shape, format="rgba8unorm")

    def run():
        for _ in range(passes):
            grayscale(source, target, threads=target)
        dev.wait()

    return Contestant("metalloid", dev.wait, run, target.numpy)


@benchmark("gpu", "grayscale")
def against_a_copy(settings):
    from peers import on_cupy

    image, gray = _image_and_gray()
    contestants = [_metalloid(settings.device, image, GPU_PASSES), on_cupy.device_copy(image, GPU_PASSES)]
    yield against_best(f"grayscale {SIDE}^2", race(settings, contestants, gray), target=0.85, per=GPU_PASSES)


@benchmark("cpu", "grayscale")
def against_numba(settings):
    from peers import on_numba

    image, gray = _image_and_gray()
    contestants = [_metalloid(settings.device, image, 1), on_numba.grayscale(image)]
    yield against_best(f"grayscale {SIDE}^2", race(settings, contestants, gray), target=1.0)


@benchmark("cpu", "grayscale-forms")
def sampling_and_drawing(settings):
    dev, passes = mt.device(settings.device), 8
    lib, (image, gray) = dev.load(demo.SOURCE), _image_and_gray(512)
    source, gray = dev.texture(image), np.dstack([gray[..., :3], image[..., 3]])
    forms = {
        "compute kernel": demo.gray_by_kernel(dev, lib.gray_kernel, source, passes),
        "sampling kernel": demo.gray_by_kernel(dev, lib.gray_sampling_kernel, source, passes),
        "fragment pass": demo.gray_by_draw(dev, lib, source, passes),
    }
    times = race(
        settings, [Contestant(name, dev.wait, form.run, form.pixels) for name, form in forms.items()], gray
    )
    for name, slowest in (("sampling kernel", 1.5), ("fragment pass", 3)):
        yield Row(name, times[name] / passes, "compute kernel", times["compute kernel"] / passes, 1 / slowest)
