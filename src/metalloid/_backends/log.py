"""Takes os_log's messages from the memory that kernels write them to (reports.h), and prints them."""

import atexit
import ctypes
import struct
import sys
import threading
from collections.abc import Sequence

from metalloid._util import after_fork

from .assertions import TEXT_BYTES

LOG_SYMBOL = "__mt_log"
CAPACITY = 8192  # messages between two waits
MESSAGE = struct.Struct(f"<Q2I{TEXT_BYTES}s")
COUNTS = struct.Struct("<2Q")
LOG_BYTES = COUNTS.size + CAPACITY * MESSAGE.size


def show(messages: Sequence[str], dropped: int) -> None:
    """Through `sys.stderr` as it is now, which a notebook has replaced."""
    lines = [message.removesuffix("\n") for message in messages]
    if dropped:
        lines.append(
            f"metalloid: {dropped:,} more os_log message{' was' if dropped == 1 else 's were'} dropped, since "
            f"only {CAPACITY:,} are kept between two waits. Log from fewer threads, or wait more often."
        )
    if lines and sys.stderr:
        print("\n".join(lines), file=sys.stderr, flush=True)


class Log:
    """Its memory is LOG_BYTES of zeros, and must last until the process ends."""

    def __init__(self, host_address: int, device_address: int) -> None:
        self._counts = (ctypes.c_uint64 * 2).from_address(host_address)  # sent and taken
        self._messages = host_address + COUNTS.size
        self.pointer = device_address.to_bytes(8, "little")  # what a program's LOG_SYMBOL must hold
        self._lock = threading.Lock()

    def take(self) -> tuple[list[str], int]:
        """The messages since the last time, and how many more were dropped."""
        from .log_format import formatted, unpacked

        with self._lock:
            (sent, taken), messages = self._counts, []
            for number in range(taken, min(sent, taken + CAPACITY)):
                place = self._messages + number % CAPACITY * MESSAGE.size
                ticket, start, length, data = MESSAGE.unpack(ctypes.string_at(place, MESSAGE.size))
                if ticket == number + 1:  # else its thread crashed, or has not finished it
                    text = data[start : start + length].decode(errors="replace")
                    cut = "..." * (start + length == TEXT_BYTES)
                    messages.append(formatted(text, unpacked(data[:start])) + cut)
            self._counts[1] = sent
            return messages, sent - taken - len(messages)

    def flush(self) -> None:
        if self._counts[0] != self._counts[1]:
            show(*self.take())


class HostLog(Log):
    """Of a device whose work is over when a call returns. Only the pages that messages reach take any memory."""

    def __init__(self) -> None:
        import mmap

        self._memory = mmap.mmap(-1, LOG_BYTES, flags=mmap.MAP_PRIVATE)
        address = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        super().__init__(address, address)
        atexit.register(self.flush)
        after_fork(self._leave_to_parent)

    def _leave_to_parent(self) -> None:
        self._counts[1], self._lock = self._counts[0], threading.Lock()
