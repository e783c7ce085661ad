"""Formats an os_log message: `%[flags][width][.precision][vN][length]conversion`, as C's printf with OpenCL's vectors.

Each value comes with its own type (include/logging.h). Where C would print garbage for a specifier that does not
suit it, such as %d for a float, the true value is printed.
"""

import math
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

UNSIGNED, SIGNED, REAL, POINTER, OTHER = range(0, 0x50, 0x10)
CONTINUES = 0x80
_SPECIFIER = re.compile(
    r"%(?:\{[^}]*\})?(?P<flags>[-+ #0']*)(?P<width>\d+|\*)?(?:\.(?P<precision>\d+|\*|))?"
    r"(?:v\d+)?(?P<length>hh|hl|h|ll|l|[jztL])?(?P<conversion>[diouxXfFeEgGaAcpsn%])"
)
_LENGTH_BYTES = {"hh": 1, "h": 2}
_WIDEST = 1000  # characters of a field


class Number(NamedTuple):
    sort: int
    size: int
    value: int | float


def unpacked(data: bytes) -> list[list[Number]]:
    """The components of each argument."""
    arguments: list[list[Number]] = []
    while data:
        sort, size = data[0] & 0x70, data[0] & 0xF
        own = data[1 : 1 + size]
        value = (
            struct.unpack("<f", own)[0]
            if sort == REAL
            else int.from_bytes(own, "little", signed=sort == SIGNED)
        )
        if not data[0] & CONTINUES:
            arguments.append([])
        arguments[-1].append(Number(sort, size, value))
        data = data[1 + size :]
    return arguments


def formatted(text: str, arguments: list[list[Number]]) -> str:
    left = iter(arguments)
    return _SPECIFIER.sub(lambda specifier: _field(specifier, left), text)


def _field(specifier: re.Match[str], arguments: Iterator[list[Number]]) -> str:
    def amount(digits: str) -> int:
        given = next(arguments, [Number(SIGNED, 4, 0)])[0].value if digits == "*" else int(digits or 0)
        return max(-_WIDEST, min(given, _WIDEST)) if isinstance(given, int) else 0

    conversion, flags = specifier["conversion"], specifier["flags"].replace("'", "")
    if conversion == "%":
        return "%"
    width = amount(specifier["width"] or "")
    precision = -1 if specifier["precision"] is None else amount(specifier["precision"])
    if (components := next(arguments, None)) is None:
        return f"<no value for {specifier[0]}>"
    if conversion in "sn":
        return f"<Metal has no %{conversion}>"
    if components[0].sort == OTHER:
        return "<not a number or a vector>"
    flags += "-" * (width < 0)
    return ",".join(
        _padded(*_parts(each, conversion, flags, precision, specifier["length"]), flags, abs(width))
        for each in components
    )


def _padded(prefix: str, digits: str, may_have_zeros: bool, flags: str, width: int) -> str:
    if "-" in flags:
        return (prefix + digits).ljust(width)
    if "0" in flags and may_have_zeros:
        return prefix + digits.rjust(width - len(prefix), "0")
    return (prefix + digits).rjust(width)


def _parts(number: Number, conversion: str, flags: str, precision: int, length: str) -> tuple[str, str, bool]:
    """A sign or a base, the digits, and whether zeros may go between them. A precision below 0 is none."""
    plus = "+" if "+" in flags else " " if " " in flags else ""
    value = number.value
    if isinstance(value, float) or conversion in "fFeEgGaA":
        sign = "-" if math.copysign(1, value) < 0 and not math.isnan(value) else plus
        base, digits = _real(abs(float(value)), conversion.lower(), "#" * ("#" in flags), precision)
        case = str.upper if conversion in "FEGA" else str.lower
        return case(sign + base), case(digits), math.isfinite(value)
    if conversion == "c":
        return "", chr(value & 0xFF), False
    if conversion == "p":
        return "0x", f"{value % 2**64:x}", True
    bits = 8 * _LENGTH_BYTES.get(length, max(number.size, 4))
    value %= 1 << bits
    if conversion in "di":
        value -= value >> bits - 1 << bits
    digits = format(abs(value), conversion if conversion in "oxX" else "d").zfill(precision)
    digits = digits if value or precision else ""
    prefix = ("-" if value < 0 else plus) if conversion in "di" else ""
    if "#" in flags and conversion == "o":
        prefix = "" if digits.startswith("0") else "0"
    elif "#" in flags and conversion in "xX" and value:
        prefix = f"0{conversion}"
    return prefix, digits, precision < 0


def _real(size: float, conversion: str, flag: str, precision: int) -> tuple[str, str]:
    if conversion not in "fega":
        return "", f"{size:.9g}"
    if conversion != "a" or not math.isfinite(size):
        return "", format(size, f"{flag}.{6 if precision < 0 else precision}{conversion.replace('a', 'f')}")
    fraction, exponent = math.frexp(size)
    places = min(precision, 13) if precision >= 0 else 13
    digits = f"{round(2 * fraction * 16**places):0{places + 1}x}"
    tail = digits[1:].ljust(precision, "0") if precision >= 0 else digits[1:].rstrip("0")
    return "0x", f"{digits[0]}{'.' * bool(tail or flag)}{tail}p{exponent - 1 if size else 0:+d}"
