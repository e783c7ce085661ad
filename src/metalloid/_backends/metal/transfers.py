"""Makes fills and copies between buffers into dispatches of transfers.metal, which says why they are not blits."""

from collections.abc import Iterator
from functools import cache
from math import gcd
from pathlib import Path

from metalloid._backends.commands import Dispatch, Grid, Region, Value
from metalloid._msl.compiler import Compilation
from metalloid._msl.source import Options, Source

_MAX_THREADS = 1 << 28
_GROUP = 256


@cache
def _kernels() -> Compilation:
    return Compilation([Source("<transfers>", Path(__file__).with_suffix(".metal").read_text())], Options())


def repeated(target: Region, source: Region | Value) -> Iterator[Dispatch]:
    """Covers the target with the source, whose length divides the target's."""
    start, nbytes = (source.offset, source.nbytes) if isinstance(source, Region) else (0, len(source.data))
    if not target.nbytes:
        return
    unit = next(size for size in (16, 4, 1) if gcd(target.offset, start, nbytes) % size == 0)
    period, count = nbytes // unit, target.nbytes // unit
    if period > _MAX_THREADS and isinstance(source, Region):
        for at in range(0, target.nbytes, nbytes):
            for done in range(0, nbytes, _MAX_THREADS * unit):
                size = min(nbytes - done, _MAX_THREADS * unit)
                yield from repeated(_part(target, at + done, size), _part(source, done, size))
        return
    most = _MAX_THREADS // period * period
    for done in range(0, count, most):
        threads = min(count - done, most)
        bindings = _part(target, done * unit, threads * unit), source, Value(period.to_bytes(4, "little"))
        yield Dispatch(
            _kernels().entry(f"repeat{unit}"), Grid((threads, 1, 1), (min(threads, _GROUP), 1, 1)), bindings
        )


def _part(region: Region, offset: int, nbytes: int) -> Region:
    return Region(region.memory, region.offset + offset, nbytes)
