"""Specialises a thread for the bytes of the argument block that are the same in every launch.

LLVM then sees constant strides, bounds, texture formats and samplers.
"""

from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.module import Function
from metalloid._msl.ir.pointers import Pointers

from .symbols import READ_GRID, THREAD
from .thread import ThreadBuild

_SIZES = {"i8": 1, "i16": 2, "i32": 4, "i64": 8}


def pin_known_bytes(build: ThreadBuild) -> None:
    for name in (THREAD, READ_GRID) if build.known else ():
        _pin(build.module.functions[name], build.known)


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
