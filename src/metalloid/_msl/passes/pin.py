"""Specialises a thread for the bytes of the argument block that are the same in every launch.

LLVM then sees constant strides, bounds, texture formats and samplers.
"""

from functools import partial

from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.module import Function
from metalloid._msl.ir.pointers import Pointers

from .symbols import BUILTIN_PREFIX, READ_GRID, THREAD
from .thread import ThreadBuild

_SIZES = {"i8": 1, "i16": 2, "i32": 4, "i64": 8}


def pin_known_bytes(build: ThreadBuild) -> None:
    for name in (THREAD, READ_GRID) if build.known else ():
        _pin(build.module.functions[name], build.known)
    if build.known:
        build.module.functions[THREAD].rewrite(partial(_pin_builtin, build))


def _pin_builtin(build: ThreadBuild, call: Instruction) -> list[str] | None:
    if not call.calls(BUILTIN_PREFIX) or len(call.operands) < 2:
        return None
    name, axis = str(call.callee).removeprefix(BUILTIN_PREFIX), int(call.operands[1].value)
    threads, group, groups = (build.known_word(first + axis) for first in (0, 3, 6))
    is_even = threads and group and threads % group == 0
    values = {
        "threads_per_grid": threads,
        "grid_size": threads,
        "threadgroups_per_grid": groups,
        "dispatch_threads_per_threadgroup": group,
        "threads_per_threadgroup": group if is_even else None,
    }
    bounds = {
        "thread_position_in_grid": threads,
        "thread_position_in_threadgroup": group,
        "threadgroup_position_in_grid": groups,
    }
    if (value := 0 if bounds.get(name) == 1 else values.get(name)) is not None:
        return [f"{call.result} = add i32 {value}, 0"]
    if bound := bounds.get(name):
        return [
            f"{call.result} = call range(i32 0, {bound}) i32 @{call.callee}(ptr %thread, i32 {axis}){call.attachments}"
        ]
    return None


def _pin(function: Function, known: dict[int, int]) -> None:
    pointers = Pointers(function)

    def replace(load: Instruction) -> list[str] | None:
        start = pointers.argument_offset(load)
        if start is None or load.flags or load.type not in _SIZES:
            return None
        span = range(start, start + _SIZES[load.type])
        if not all(offset in known for offset in span):
            return None
        value = int.from_bytes(bytes(known[offset] for offset in span), "little", signed=True)
        return [f"{load.result} = add {load.type} {value}, 0"]

    function.rewrite(replace)
