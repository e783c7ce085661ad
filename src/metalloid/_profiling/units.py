"""Formats times, rates and columns for reports. It keeps to ASCII, which every terminal shows."""

from collections.abc import Sequence

_RATE_UNITS = ((1e9, "GB/s"), (1e6, "MB/s"), (1e3, "kB/s"), (1.0, "B/s"))


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if seconds < 1e-6:
        return f"{seconds * 1e9:.0f} ns"
    if seconds < 1e-3:
        return f"{seconds * 1e6:.1f} us"
    return f"{seconds * 1e3:.2f} ms" if seconds < 1 else f"{seconds:.2f} s"


def rate(bytes_per_second: float | None) -> str:
    if bytes_per_second is None:
        return "-"
    scale, unit = next((each for each in _RATE_UNITS if bytes_per_second >= each[0]), _RATE_UNITS[-1])
    value = bytes_per_second / scale
    return f"{value:,.{0 if value >= 100 else 1}f} {unit}"


def printable(name: str) -> str:
    """A name from the user's source must not steer their terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in name)


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """The first is aligned left, and the others right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip() for name, *cells in rows]
