"""Failed `assert`s, which kernels report through a word of host memory (thread.h)."""

import ctypes
import struct

from metalloid._errors import KernelError
from metalloid._msl.signature import Signature

REPORT_SYMBOL = "__mt_report"
TRY_THE_CHECKER = "To find the cause, run it on mt.device('check') or with `metalloid check`."
_REPORT = struct.Struct("<2Q")


class Assertions:
    def __init__(self, host_address: int, device_address: int, advice: str = TRY_THE_CHECKER) -> None:
        self._advice = advice
        self.failed = ctypes.c_uint64.from_address(host_address)
        self.failed.value = 0
        self._device_address = device_address
        self._kernels: dict[tuple[str, str], int] = {}

    def report_for(self, signature: Signature) -> bytes:
        """What a program's REPORT_SYMBOL must hold."""
        number = self._kernels.setdefault((signature.name, signature.file), len(self._kernels) + 1)
        return _REPORT.pack(self._device_address, number)

    def raise_failure(self) -> None:
        number, line = divmod(self.failed.value, 2**32)
        self.failed.value = 0
        name, file = next(kernel for kernel, each in self._kernels.items() if each == number)
        raise KernelError(
            f"{name}(): an assert failed at line {line} of {file} or of a file that it includes.\n"
            "The threads that failed it stopped there, so the kernel's results are incomplete.\n"
            + self._advice
        )
