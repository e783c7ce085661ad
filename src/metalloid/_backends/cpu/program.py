"""A kernel loaded into this process."""

import ctypes
import re
import struct
import weakref
from dataclasses import replace
from math import prod

from metalloid._backends.assertions import REPORT_SYMBOL
from metalloid._backends.base import Program
from metalloid._backends.block import Layout, Variant
from metalloid._backends.commands import Grid
from metalloid._backends.log import LOG_SYMBOL
from metalloid._msl.compiler import Entry
from metalloid._msl.toolchain import cache
from metalloid._msl.toolchain.clang import OverrunError
from metalloid._msl.toolchain.jit import LoadedCode, this_processor

from .faults import overflow_error
from .pool import COST_BYTES, STEP, Kind, the_pool
from .shapes import Shape

_FACTS = struct.Struct("<??Q")
_MAX_FRAME_BYTES = 1 << 30  # what the threads of a group keep across barriers
_PASSES_AT_ONCE = (8, 5, 4, 3)  # few, since each takes a compilation
_MIN_REPEATED_PASSES = 16
_RUN = "__mt_run"
_EXPORTS = (_RUN, REPORT_SYMBOL, LOG_SYMBOL)


class CpuProgram(Program):
    def __init__(self, entry: Entry, variant: Variant) -> None:
        built = cache.cached("cpu", _key(entry, variant), lambda: _build(entry, variant))
        self.by_group, self._may_repeat, self.scratch_bytes = _FACTS.unpack_from(built)
        if self.scratch_bytes > _MAX_FRAME_BYTES:
            raise overflow_error(entry.signature, _MAX_FRAME_BYTES // self.max_group_size)
        self._code = LoadedCode(built[_FACTS.size :], _EXPORTS)
        self._entry, self._variant = weakref.ref(entry), variant
        self._cut = variant.shape.cut if isinstance(variant.shape, Shape) else "anywhere"
        self.address = self._code.address(_RUN)
        self.signature = entry.signature
        the_pool().programs[self.address] = self
        self._cost = ctypes.create_string_buffer(COST_BYTES)  # what direct calls have measured
        report = the_pool().assertions.report_for(entry.signature)
        ctypes.memmove(self._code.address(REPORT_SYMBOL), report, len(report))
        ctypes.memmove(self._code.address(LOG_SYMBOL), the_pool().log.pointer, 8)
        self.layout = Layout(entry, variant.inline)
        self._repeating: dict[int, CpuProgram] = {}

    @property
    def max_group_size(self) -> int:
        return 1024

    def items(self, grid: Grid) -> tuple[int, int]:
        """How many items of work the grid makes, and how many of them are best kept together."""
        if self.by_group:
            return prod(grid.groups), 1
        width, count = grid.threads[0], grid.thread_count
        if count >= 64 * width or self._cut == "rows":
            return count, width
        return count, 64 if count >= 1024 else 1

    def repeating(self, entry: Entry, passes: int) -> tuple["CpuProgram", int]:
        """For threads that keep to their own data: a program that makes several passes at once, and how many."""
        at_once = next((count for count in _PASSES_AT_ONCE if passes % count == 0), None)
        if not self._may_repeat or at_once is None or passes < _MIN_REPEATED_PASSES:
            return self, 1
        if at_once not in self._repeating:
            self._repeating[at_once] = CpuProgram(entry, replace(self._variant, passes=at_once))
        return self._repeating[at_once], at_once

    def step_for(self, grid: Grid) -> bytes:
        return STEP.pack(Kind.DISPATCH, self.address, 0, *self.items(grid), ctypes.addressof(self._cost))

    def seconds_for(self, grid: Grid) -> float:
        """Of one core, as direct calls have measured it."""
        return ctypes.c_float.from_buffer(self._cost).value * self.items(grid)[0] * 1e-9

    @staticmethod
    def is_cached(entry: Entry, variant: Variant) -> bool:
        return cache.contains("cpu", _key(entry, variant))

    def statistics(self) -> dict[str, int]:
        from .codegen import listing

        entry = self._entry()
        assert entry
        return {"instructions": len(re.findall(r"^\t[a-z]", listing(entry, self._variant), re.MULTILINE))}


def _key(entry: Entry, variant: Variant) -> list[str]:
    return [entry.key, repr(variant), repr(this_processor())]


def _build(entry: Entry, variant: Variant, *, is_hurried: bool = False) -> bytes:
    from .codegen import frames_start, lower, machine_code

    build = lower(entry, variant, this_processor(), is_hurried=is_hurried)
    facts = _FACTS.pack(build.by_group, build.may_repeat, frames_start(build) + build.frame_bytes)
    try:
        return facts + machine_code(build, _EXPORTS)
    except OverrunError:
        if is_hurried:
            raise
    return _build(entry, variant, is_hurried=True)
