"""Runs a random kernel on the CPU and on the checker, whose code is scalar, and compares every bit."""

import ctypes
import mmap
import random
from math import prod

import numpy as np

import metalloid as mt
from metalloid._util import align_up

from .random_kernels import ELEMENTS

WIDTHS = (3, 4, 7, 15, 16, 17, 31, 32, 33, 48, 64, 70, 100, 129)
GROUPS = (
    *((side, 1, 1) for side in (4, 24, 32, 50, 64, 256)),
    *(
        (8, 8, 1),
        (16, 4, 1),
        (32, 2, 1),
        (5, 7, 1),
        (4, 3, 1),
        (1, 32, 1),
        (2, 16, 2),
        (4, 4, 4),
        (3, 5, 2),
        (64, 2, 2),
    ),
)
# The kernels leave barriers early and write outside textures on purpose, since both are defined here.
_ALLOWED = ("barrier-divergence",)


def fenced(dev, data, *, at_end):
    """An array that ends, or starts, at a page where any access faults."""
    page = mmap.PAGESIZE
    size = align_up(data.nbytes, page)
    pages = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for offset in (0, page + size):
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data + offset), page, 0)
    inside = pages[page + (size - data.nbytes) * at_end :][: data.nbytes]
    inside[:] = data.view(np.uint8)
    return dev.from_dlpack(inside).view(data.dtype)


def _numbers(rng, dtype, count):
    data = np.zeros(count, dtype)
    for part in [data[name] for name in data.dtype.names] if data.dtype.names else [data]:
        numbers = rng.integers(-(2**40), 2**40, count)
        part[:] = {"f": (numbers % 2001 - 1000) / 8, "b": numbers % 2}.get(part.dtype.kind, numbers)
    return data


def _texture(dev, rng, format_, height, width):
    shape = (height, width, format_.channels)
    data = _numbers(rng, format_.dtype, prod(shape)).reshape(shape)
    return dev.texture(data, format=format_.name)


class Job:
    """A kernel with its grid and its data."""

    def __init__(self, kernel, seed):
        self.kernel, self._seed = kernel, seed
        rng = random.Random(seed)
        self.threads = rng.choice(
            [
                (rng.choice([*WIDTHS, 1000, 1024, 4099, 9000]), 1, 1),
                (rng.choice(WIDTHS), rng.choice([2, 5, 16, 33, 70]), 1),
                (rng.choice(WIDTHS[:10]), rng.choice([1, 4, 9]), rng.choice([2, 5, 8])),
            ]
        )
        if "atomics" in kernel.has and rng.random() < 0.5:  # enough for their adds to be privatised
            self.threads = rng.choice([(8501, 2, 1), (129, 131, 1)])
        self.group = rng.choice(GROUPS)
        self.repeat = rng.choice([1, 2, 20 if prod(self.threads) < 3000 else 3])

    def __str__(self):
        return f"{self.kernel.source}threads={self.threads}, group_size={self.group}, repeat={self.repeat}"

    def results(self, lib, *, is_recorded):
        kernel, rng, choices = self.kernel, np.random.default_rng(self._seed), random.Random(self._seed)
        dev, count, record = lib._device, prod(self.threads), lib.dtype(f"{self.kernel.name}_record")

        def array(data):
            place = choices.choice(["own", "view", "start", "end", "end"])
            if dev.name == "check" or place == "own":
                return dev.array(data)
            if place == "view":
                return dev.array(np.concatenate([data[:1]] * 3 + [data], dtype=data.dtype))[3:]
            return fenced(dev, data, at_end=place == "end")

        def filled(dtype, length=count):
            return array(_numbers(rng, dtype, length))

        out = filled(ELEMENTS[kernel.written], count * kernel.stride)
        written = {"out": out, "hashes": filled("u4"), "records": filled(record), "sums": filled("u4", 16)}
        arguments = {
            "again": out if choices.random() < 0.5 else filled(out.dtype, out.size),
            "in": filled(ELEMENTS[kernel.read]),
            "table": filled(record),
            "order": array(
                np.int32(choices.choice([rng.permutation(count), np.arange(count), np.arange(count)[::-1]]))
            ),
            "salt": choices.randrange(1000),
            "big": choices.choice([2**31 - 20, 2**32 - 20]),
            "far": -0x90000000,
        }
        if "textures" in kernel.has:
            width, height = self.threads[0], prod(self.threads[1:])
            size = choices.choice([(height, width), (height, width), (9, 13), (2 * height, 2 * width - 1)])
            arguments["image"] = _texture(dev, rng, kernel.formats[0], *np.minimum(size, 16384).tolist())
            written["target"] = _texture(
                dev, rng, kernel.formats[1], height, max(width - choices.randrange(2), 1)
            )

        def call():
            lib[kernel.name](args=arguments | written, threads=self.threads, group_size=self.group)

        if is_recorded:
            with dev.record() as once:
                call()
            once.run(self.repeat)
        for _ in range(0 if is_recorded else self.repeat):
            call()
        results = {name: each.numpy() for name, each in written.items()}
        records = results.pop("records")  # whose padding holds anything
        return results | {name: records[name].copy() for name in record.names}


def compare(job, on_cpu, on_check):
    findings = mt.device("check").findings
    findings.clear()
    expected = job.results(on_check, is_recorded=False)
    mistakes = [str(each) for each in findings if each.severity == "error" and each.kind not in _ALLOWED]
    findings.clear()
    assert not mistakes, f"{mistakes[0]}\n{job}"
    for is_recorded in (False, True):
        for name, result in job.results(on_cpu, is_recorded=is_recorded).items():
            np.testing.assert_array_equal(
                result.view(f"u{result.itemsize}"),
                expected[name].view(f"u{result.itemsize}"),
                err_msg=f"'{name}' differs, {'in a graph' if is_recorded else 'in a direct call'}:\n{job}",
            )
