"""os_log on Metal: the log state that command buffers get once a kernel logs, and the messages that it hands over."""

import re
import threading
import warnings
from typing import Any

from metalloid._backends import log
from metalloid._msl.compiler import Entry
from metalloid._msl.passes.symbols import LOG_BEGIN
from metalloid._msl.reflect.annotations import Unit

from .driver import Gpu, reason

_INCLUDE = re.compile(r"^[ \t]*#[ \t]*(?:include|import)[ \t]*<metal_logging>", re.MULTILINE)
_LEVELS = ("log", "log_debug", "log_info", "log_error", "log_fault")
# Static members can be called on an object in any address space.
_DROPPING = f"""namespace metal {{
struct __mt_no_log {{
    template <class A, class B> constexpr __mt_no_log(A, B) {{}}
    {" ".join(f"template <class... Values> static void {level}(Values...) {{}}" for level in _LEVELS)}
}};
}}
#define os_log __mt_no_log
#define os_log_default __mt_no_log(0, 0)
"""


def may_log(unit: Unit) -> bool:
    return LOG_BEGIN in unit.module.declarations


def logs(entry: Entry) -> bool:
    """Without extracting the kernel, unless its library logs somewhere."""
    return any(map(may_log, entry.units)) and LOG_BEGIN in entry.extract.module.declarations


def without_logging(source: str) -> str:
    """For Metal 3.1, which has no os_log."""
    source = _INCLUDE.sub("", source)
    first, _, rest = source.partition("\n")  # which includes Apple's library
    return f"{first}\n{_DROPPING}{rest}" if re.search(r"\bos_log(_default)?\b", rest) else source


class Logs:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self.descriptor: Any = None  # for command buffers, from when a kernel that logs is first built
        self._is_refused = False
        self._lock = threading.Lock()
        self._messages: list[str] = []
        self._dropped = 0

    def open(self) -> bool:
        """Tells whether this Mac can log, and warns once if not."""
        with self._lock:
            if self.descriptor is not None or self._is_refused:
                return not self._is_refused
            refusal = self._make_descriptor() if self._gpu.has_macos_15 else "that needs macOS 15"
            self._is_refused = bool(refusal)
        if refusal:
            warnings.warn(
                f"metal: os_log's messages are dropped, since this Mac cannot log ({refusal}). "
                "To see them, run the kernel on mt.device('cpu').",
                RuntimeWarning,
                stacklevel=1,
            )
        return not refusal

    def _make_descriptor(self) -> str | None:
        """Gives Metal's reason if it refuses."""
        metal = self._gpu.metal
        settings = metal.MTLLogStateDescriptor.alloc().init()
        settings.setLevel_(metal.MTLLogLevelDebug)
        settings.setBufferSize_(log.LOG_BYTES)
        state, error = self._gpu.device.newLogStateWithDescriptor_error_(settings, None)
        if state is None:
            return reason(error)
        state.addLogHandler_(self._receive)
        descriptor = metal.MTLCommandBufferDescriptor.alloc().init()
        descriptor.setLogState_(state)
        self.descriptor = descriptor
        return None

    def _receive(self, subsystem: str | None, category: str | None, level: int, message: str) -> None:
        """On a thread of Metal's, whose output a notebook would put in the wrong cell."""
        with self._lock:
            if len(self._messages) < log.CAPACITY:
                self._messages.append(str(message))
            else:
                self._dropped += 1

    def flush(self) -> None:
        if self._messages:
            with self._lock:
                taken, self._messages, self._dropped = (self._messages, self._dropped), [], 0
            log.show(*taken)
