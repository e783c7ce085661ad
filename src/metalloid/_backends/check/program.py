"""An instrumented kernel, built or taken from the disk cache, loaded into this process and joined to the run time."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping

from metalloid._backends.base import Program
from metalloid._backends.block import Layout, Variant
from metalloid._msl.compiler import Entry
from metalloid._msl.toolchain import cache
from metalloid._msl.toolchain.jit import LoadedCode, this_processor

from .tables import CONSTANTS, EXPORTS, STEP, Facts


class CheckProgram(Program):
    def __init__(self, entry: Entry, variant: Variant, settings: Mapping[str, bytes]) -> None:
        """`settings` has the contents of the glue's variables."""
        key = [entry.key, repr(variant), repr(this_processor())]
        facts, _, code = cache.cached("check", key, lambda: _build(entry, variant)).partition(b"\0")
        self.facts = Facts.decode(facts)
        self.sync_kinds = ctypes.create_string_buffer(bytes(self.facts.sync_kinds))
        self.layout = Layout(entry, variant.inline)
        self._code = LoadedCode(code, EXPORTS)
        self.address = self._code.address(STEP)
        for symbol, data in settings.items():
            ctypes.memmove(self._code.address(symbol), data, len(data))
        numbers = [number for number, root in enumerate(self.facts.tables.roots) if root.kind == "constant"]
        addresses = (ctypes.c_int64 * len(numbers)).from_address(self._code.address(CONSTANTS))
        self.constant_addresses: dict[int, int] = dict(zip(numbers, addresses, strict=True))

    @property
    def max_group_size(self) -> int:
        return 1024

    def statistics(self) -> dict[str, int]:
        return {}  # those of instrumented code would say nothing about the kernel


def _build(entry: Entry, variant: Variant) -> bytes:
    from .codegen import generate

    facts, code = generate(entry, variant, this_processor())
    return facts.encode() + b"\0" + code
