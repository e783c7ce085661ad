"""A watched kernel, loaded into this process."""

from __future__ import annotations

import ctypes
import json
from dataclasses import asdict, dataclass

from metalloid._backends.assertions import REPORT_SYMBOL
from metalloid._backends.base import Program
from metalloid._backends.block import Layout, Variant
from metalloid._msl.compiler import Entry
from metalloid._msl.toolchain import cache
from metalloid._msl.toolchain.jit import LoadedCode, this_processor

from .tables import CONSTANTS, Root, Watched

_STEP, _HOOKS = "__mt_step", "__mt_hooks"
EXPORTS = (_STEP, _HOOKS, CONSTANTS, REPORT_SYMBOL)


@dataclass(frozen=True)
class Facts:
    watched: Watched
    meetings: list[int]  # of each rendezvous
    saved_bytes: int  # for what lives across them

    def encode(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def decode(cls, data: bytes) -> Facts:
        fields = json.loads(data)
        watched = fields.pop("watched")
        return cls(Watched(**{**watched, "roots": [Root(**root) for root in watched["roots"]]}), **fields)


class CheckProgram(Program):
    def __init__(self, entry: Entry, variant: Variant, hooks: bytes, report: bytes) -> None:
        key = [entry.key, repr(variant), repr(this_processor())]
        facts, _, code = cache.cached("check", key, lambda: _build(entry, variant)).partition(b"\0")
        self.facts = Facts.decode(facts)
        self.meetings = ctypes.create_string_buffer(bytes(self.facts.meetings))
        self.layout = Layout(entry, variant.inline)
        self._code = LoadedCode(code, EXPORTS)
        self.address = self._code.address(_STEP)
        ctypes.memmove(self._code.address(_HOOKS), hooks, len(hooks))
        ctypes.memmove(self._code.address(REPORT_SYMBOL), report, len(report))
        numbers = [number for number, root in enumerate(self.facts.watched.roots) if root.kind == "constant"]
        addresses = (ctypes.c_int64 * len(numbers)).from_address(self._code.address(CONSTANTS))
        self.constant_addresses: dict[int, int] = dict(zip(numbers, addresses, strict=True))

    @property
    def max_group_size(self) -> int:
        return 1024

    def statistics(self) -> dict[str, int]:
        return {}  # those of watched code would say nothing about the kernel


def _build(entry: Entry, variant: Variant) -> bytes:
    from .codegen import build

    facts, code = build(entry, variant, this_processor())
    return facts.encode() + b"\0" + code
