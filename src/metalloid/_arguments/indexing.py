"""Tells whether a kernel indexes a pointer parameter or writes through it, so that a binder can refuse a lone value.

The analysis needs LLVM, so its answers are kept in the disk cache.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from metalloid._msl.toolchain import cache

if TYPE_CHECKING:
    from metalloid._msl.compiler import Entry


def is_indexed(entry: Entry, position: int) -> bool:
    return position in _positions(entry, "indexed")


def is_written(entry: Entry, position: int) -> bool:
    return position in _positions(entry, "written")


def _positions(entry: Entry, use: str) -> list[int]:
    def find() -> list[int]:
        from metalloid._msl.passes.parameter_uses import indexed_positions, written_positions
        from metalloid._msl.toolchain import jit

        # Without the JIT, which Metal can do without, program-scope constants stay uncomputed.
        ir = str(entry.extract.module) if jit.failure() else entry.ir()
        return (indexed_positions if use == "indexed" else written_positions)(ir)

    return list(cache.cached_json(use, [entry.key], find))
