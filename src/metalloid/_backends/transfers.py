"""Makes fills and copies into dispatches of transfers.metal: for Metal, and to merge them with other kernels."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from math import gcd
from pathlib import Path

from metalloid._msl.compiler import Compilation, Entry
from metalloid._msl.source import Options, Source

from .commands import Copy, Dispatch, Fill, Grid, Region, Value

_FILE = "<transfers>"
_MAX_THREADS = 1 << 28
_GROUP = 256


@cache
def _kernels() -> Compilation:
    return Compilation([Source(_FILE, Path(__file__).with_suffix(".metal").read_text())], Options())


def repeated(target: Region, source: Region | Value) -> Iterator[Dispatch]:
    """Covers the target with the source, whose length divides the target's."""
    start, nbytes = (source.address, source.nbytes) if isinstance(source, Region) else (0, len(source.data))
    if not target.nbytes:
        return
    unit = next(size for size in (16, 4, 1) if gcd(target.address, start, nbytes) % size == 0)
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


def as_dispatch(transfer: Fill | Copy, element_bytes: int) -> Dispatch | None:
    """With a thread for each element, if it can be. None for a pattern that is longer than that."""
    target = transfer.target
    start = transfer.source.address if isinstance(transfer, Copy) else 0
    unit = gcd(element_bytes, target.address, target.nbytes, start, 16)
    threads = target.nbytes // unit
    if not 0 < threads <= _MAX_THREADS:
        return None
    if isinstance(transfer, Copy):
        source: Region | Value = transfer.source
    elif unit % (transfer.pattern * 2).index(transfer.pattern, 1):
        return None
    else:
        source = Value((transfer.pattern * unit)[:unit])
    period = Value((threads if isinstance(transfer, Copy) else 1).to_bytes(4, "little"))
    grid = Grid((threads, 1, 1), (min(threads, _GROUP), 1, 1))
    return Dispatch(_named(type(transfer).__name__.lower(), unit), grid, (target, source, period))


def is_transfer(entry: Entry) -> bool:
    return entry.signature.file == _FILE


@cache
def _named(name: str, unit: int) -> Entry:
    entry = _kernels().entry(f"repeat{unit}").specialised(())
    entry.signature = replace(entry.signature, name=name)
    return entry


def _part(region: Region, offset: int, nbytes: int) -> Region:
    return Region(region.memory, region.offset + offset, nbytes)
