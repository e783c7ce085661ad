"""Has each add to a private copy only note its address and amount, for queued.cpp to make afterwards.

Threads may add to the same element, so the adds cannot be vectorised. All that leads up to them then can.
"""

from metalloid._msl.ir.cfg import has_loops
from metalloid._msl.passes.privatize_atomics import privatized_adds, table_of
from metalloid._msl.passes.symbols import THREAD
from metalloid._msl.passes.thread import has_local_memory
from metalloid._msl.toolchain.glue import constants

from .build import CpuBuild

BATCH, MAX_QUEUED = 128, 8


def queue_atomics(build: CpuBuild) -> None:
    """The notes go to `%threadgroup`, so this is only for a thread with no state of its own."""
    function, notes = build.module.functions[THREAD], {}
    if not build.privatized or build.by_group or build.operations or has_local_memory(build.module):
        return
    adds = privatized_adds(build)
    if not 0 < len(adds) <= MAX_QUEUED or has_loops(function):
        return
    for number, (_, add) in enumerate(adds):
        name, (pointer, amount) = f"%queued.{number}", add.operands
        notes[add] = [
            f"{name}.place = getelementptr inbounds i8, ptr %threadgroup, i64 {16 * BATCH * number}",
            f"{name}.amount = getelementptr inbounds i8, ptr {name}.place, i64 {8 * BATCH}",
            f"{name}.bits = "
            + (f"sub i32 0, {amount.value}" if add.predicate == "sub" else f"bitcast {amount} to i32"),
            f"{name}.wide = zext i32 {name}.bits to i64",
            f"store {pointer}, ptr {name}.place",
            f"store i64 {name}.wide, ptr {name}.amount",
        ]
    function.rewrite(notes.get)
    rows = f"[{len(adds)} x i32] [{', '.join(f'i32 {row}' for row, _ in adds)}]"
    build.tables += (
        f"{table_of(build)}{constants(queued_count=len(adds))}@__mt_queued_rows = constant {rows}\n"
    )
    build.is_queued, build.privatized = True, ()
