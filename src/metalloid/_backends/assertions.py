"""Failed `assert`s, which kernels report through host memory (reports.h)."""

import ctypes
import struct

from metalloid._errors import KernelError
from metalloid._msl.signature import Signature
from metalloid._msl.types import Vector

REPORT_SYMBOL = "__mt_report"
TRY_THE_CHECKER = "To find the cause, run it on mt.device('check') or with `metalloid check`."
TEXT_BYTES = 1000
FAILURE = struct.Struct(f"<Q6I{TEXT_BYTES}s")
_REPORT = struct.Struct("<2Q")
_NO_POSITION = 2**32 - 1  # in a recursive function, which does not know its thread


class Assertions:
    """Its memory has the size of a FAILURE."""

    def __init__(self, host_address: int, device_address: int, advice: str = TRY_THE_CHECKER) -> None:
        self._advice = advice
        self.failed = ctypes.c_uint64.from_address(host_address)
        self.failed.value = 0
        self._host_address, self._device_address = host_address, device_address
        self._kernels: dict[tuple[str, int], int] = {}

    def report_for(self, signature: Signature) -> bytes:
        """What a program's REPORT_SYMBOL must hold."""
        vectors = (each.type for each in signature.builtins if "position" in each.attribute)
        axes = max((type_.length for type_ in vectors if isinstance(type_, Vector)), default=1)
        number = self._kernels.setdefault((signature.name, axes), len(self._kernels))
        return _REPORT.pack(self._device_address, number)

    def raise_failure(self) -> None:
        count, number, line, *position, length, text = FAILURE.unpack(
            ctypes.string_at(self._host_address, FAILURE.size)
        )
        self.failed.value = 0
        name, axes = list(self._kernels)[number]
        file, _, expression = text[:length].decode(errors="replace").partition("\n")
        sides = position[: max([axes, *(axis + 1 for axis, at in enumerate(position) if at)])]
        thread = f"thread {sides[0] if len(sides) == 1 else tuple(sides)}"
        thread = "a thread" if position[0] == _NO_POSITION else thread
        more = f", and asserts failed {count - 1:,} more time{'s' * (count > 2)}" if count > 1 else ""
        raise KernelError(
            f"{name}(): an assert failed at line {line} of {file}: "
            f"`{expression}{'...' * (length == TEXT_BYTES)}` is false in {thread}{more}.\n"
            "The threads that failed stopped there, so the kernel's results are incomplete.\n" + self._advice
        )
