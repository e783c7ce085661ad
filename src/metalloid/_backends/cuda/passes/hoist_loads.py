"""Splits the first loads off a short thread, so that those of several threads can be in flight together:

    void __mt_fetch(arguments, thread, char* fetched)     makes the loads that come before any side effect
    void __mt_thread(arguments, thread, char* fetched)    takes their values from `fetched`

Metal promises no order among threads, so one thread's loads may come before another's stores.
"""

from metalloid._backends.cuda.shapes import Form
from metalloid._msl.ir.accesses import BULK_ACCESSES, Access, accesses
from metalloid._msl.ir.cfg import has_loops, structure_of
from metalloid._msl.ir.instruction import Instruction, instructions
from metalloid._msl.ir.module import Module
from metalloid._msl.ir.pointers import Pointers
from metalloid._msl.passes.symbols import BUILTIN_PREFIX, THREAD
from metalloid._msl.passes.thread import has_local_memory, uses_groups

from .build import CudaBuild

MAX_FETCHED = 8
PLACE_BYTES = 16  # a thread that loads so wide a vector is quicker left alone
_MAX_BYTES = 32  # a thread that loads more keeps the memory busy by itself
_MAX_COARSE_INSTRUCTIONS = 250


def hoist_loads(build: CudaBuild) -> None:
    """For the forms that run several threads on one CUDA thread, unless the thread loops or loads too much."""
    module, function = build.module, build.module.functions[THREAD]
    is_coarse = build.form == Form.COARSE and len(function) <= _MAX_COARSE_INSTRUCTIONS
    if build.privatized or (is_coarse and not build.operations and not uses_groups(module)):
        build.fetches = not has_loops(function) and not has_local_memory(module) and _split(module)


def _split(module: Module) -> bool:
    function = module.functions[THREAD]
    loads = _first_loads(module, [part for part in structure_of(function) if isinstance(part, str)])
    if len(loads) > MAX_FETCHED or sum(int(load.size) for load in loads) > _MAX_BYTES:
        return False
    if any(max(int(load.size), load.alignment) >= PLACE_BYTES for load in loads):
        return False
    places = {load.instruction: f"%fetched.{number}" for number, load in enumerate(loads)}
    prologue = instructions(
        *(
            f"{place} = getelementptr inbounds i8, ptr %threadgroup, i64 {number * PLACE_BYTES}"
            for number, place in enumerate(places.values())
        )
    )

    def fetch(instruction: Instruction) -> list[str] | None:
        if instruction in places:
            return [instruction, f"store {instruction.type} {instruction.result}, ptr {places[instruction]}"]
        return None

    def finish(instruction: Instruction) -> list[str] | None:
        if instruction in places:
            return [f"{instruction.result} = load {instruction.type}, ptr {places[instruction]}"]
        return None

    fetcher = function.copy("__mt_fetch")
    for number, block in enumerate(list(fetcher.blocks)):
        for index, instruction in enumerate(block.instructions):
            if _has_effect(instruction):
                fetcher.end_at(block, index, f"unfetched.{number}")
                break
    for each, edit in ((fetcher, fetch), (function, finish)):
        each.rewrite(edit)
        each.blocks[0].instructions[:0] = prologue
    module.functions[fetcher.name] = fetcher
    return True


def _has_effect(instruction: Instruction) -> bool:
    if instruction.opcode == "call":
        return not instruction.calls(BUILTIN_PREFIX, "llvm.") or instruction.calls(
            *BULK_ACCESSES, "llvm.trap"
        )
    return instruction.opcode == "store" or instruction.is_atomic or "volatile" in instruction.flags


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
