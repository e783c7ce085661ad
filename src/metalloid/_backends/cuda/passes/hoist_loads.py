"""Splits the first loads off a short thread, so that those of several threads can be in flight together:

    void __mt_fetch(arguments, thread, char* fetched)     makes the loads that come before any side effect
    void __mt_thread(arguments, thread, char* fetched)    takes their values from `fetched`

Metal promises no order among threads, so one thread's loads may come before another's stores.
"""

import re

from metalloid._msl.ir.accesses import Access, accesses
from metalloid._msl.ir.cfg import has_loops, structure_of
from metalloid._msl.ir.layout import leading_type
from metalloid._msl.ir.module import Function, Instruction, Module, instructions
from metalloid._msl.ir.pointers import Pointers
from metalloid._msl.passes.thread import BUILTIN_PREFIX, THREAD

_MOST_FETCHED = 8  # as in fetched.h
_PLACE_BYTES = 16  # a thread that loads so wide a vector is quicker left alone
_MOST_BYTES = 32  # a thread that loads more keeps the memory busy by itself


def split_off_loads(module: Module) -> bool:
    """The thread must not use `%threadgroup`. False, with nothing changed, if it loops or loads too much."""
    function = module.functions[THREAD]
    if has_loops(function):
        return False
    loads = _first_loads(module, [part for part in structure_of(function) if isinstance(part, str)])
    if len(loads) > _MOST_FETCHED or sum(int(load.size) for load in loads) > _MOST_BYTES:
        return False
    if any(max(int(load.size), load.alignment) >= _PLACE_BYTES for load in loads):
        return False
    places = {load.instruction: f"%fetched.{number}" for number, load in enumerate(loads)}
    prologue = instructions(
        *(
            f"{place} = getelementptr inbounds i8, ptr %threadgroup, i64 {number * _PLACE_BYTES}"
            for number, place in enumerate(places.values())
        )
    )

    def fetch(instruction: Instruction) -> list[str] | None:
        if instruction in places:
            type_ = leading_type(instruction.body)
            return [instruction, f"store {type_} {instruction.result}, ptr {places[instruction]}"]
        return None

    def finish(instruction: Instruction) -> list[str] | None:
        if instruction in places:
            return [
                f"{instruction.result} = load {leading_type(instruction.body)}, ptr {places[instruction]}"
            ]
        return None

    # Parsed anew, the copy has the same names, since none of them is a number any more.
    fetcher = Function(str(function).replace(f"@{THREAD}(", "@__mt_fetch(", 1))
    for number, block in enumerate(list(fetcher.blocks)):
        for index, instruction in enumerate(block.instructions):
            if _has_effect(instruction):
                fetcher.split(block, index, f"unfetched.{number}")
                block.instructions[-1] = Instruction("ret void")
                break
    for each, edit in ((fetcher, fetch), (function, finish)):
        each.rewrite(edit)
        each.blocks[0].instructions[:0] = prologue
    module.functions[fetcher.name] = fetcher
    return True


def _has_effect(instruction: Instruction) -> bool:
    if instruction.opcode == "call":
        callee = instruction.callee or ""
        return not callee.startswith((BUILTIN_PREFIX, "llvm.")) or callee.startswith(
            ("llvm.mem", "llvm.trap")
        )
    if instruction.opcode == "load":
        return bool(re.match("atomic |volatile ", instruction.body))
    return instruction.opcode in ("store", "atomicrmw", "cmpxchg", "fence")


def _first_loads(module: Module, order: list[str]) -> list[Access]:
    """Those of buffers that no way from the start reaches through a side effect."""
    function = module.functions[THREAD]
    pointers, blocks = Pointers(function), {block.label: block for block in function.blocks}
    clean_until: dict[str, int] = {}
    touched: set[str] = set()
    for label in order:
        block = blocks[label]
        effects = (index for index, each in enumerate(block.instructions) if _has_effect(each))
        clean_until[label] = 0 if label in touched else next(effects, len(block.instructions))
        if clean_until[label] < len(block.instructions):
            touched.update(block.successors)
    return [
        access
        for access in accesses(function, module)
        if access.index < clean_until.get(access.block.label, 0)
        and pointers.origins(access.pointer) != {"%arguments"}
    ]
