"""Sends a kernel's atomic adds to private copies of their buffer, so that threads do not contend for it.

That is sound for a buffer that the kernel only adds to, ignoring the old values.
"""

from collections import Counter
from collections.abc import Sequence

from metalloid._msl.ir.cfg import Cycle, edges_of, postorder, reverse, structure_of
from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.module import Function, Module
from metalloid._msl.ir.pointers import Pointers, derived_from
from metalloid._msl.ir.slots import Slot

from .symbols import BUFFER, THREAD
from .thread import ThreadBuild

_KINDS = {("add", "i32"): "integer", ("sub", "i32"): "integer", ("fadd", "float"): "float"}


def has_atomic_updates(module: Module) -> bool:
    return any(each.opcode == "atomicrmw" for function in module.functions.values() for each in function)


def summed_parameters(module: Module, slots: Sequence[Slot]) -> dict[int, str]:
    """For each such parameter, "integer" or "float"."""
    function = module.functions[THREAD]
    if any(instruction.opcode == "fence" for instruction in function):  # someone counts on the adds' order
        return {}
    found = ((index, _adds(function, slot)) for index, slot in enumerate(slots) if slot.holds == "address")
    kinds = {index: set(map(_kind, adds)) for index, adds in found}
    return {index: str(kind.pop()) for index, kind in kinds.items() if len(kind) == 1}


def loops_only_to_add(module: Module) -> bool:
    function = module.functions[THREAD]
    adding = {block.label for block in function.blocks if any(map(_kind, block.instructions))}
    parts = structure_of(function)
    return all(adding & set(part.labels()) for part in parts if isinstance(part, Cycle))


def adds_may_be_rare(module: Module) -> bool:
    """Whether a thread can get past every add by any test but one such as `i < n`."""
    function = module.functions[THREAD]
    pointers, edges, first = Pointers(function), edges_of(function), function.blocks[0].label
    adding = {block.label for block in function.blocks if any(map(_kind, block.instructions))}
    if first in adding:
        return False
    backward, ends = reverse(edges), (label for label in edges.keys() - adding if not edges[label])
    skipping = {label for end in ends for label in postorder(backward, end, adding)}
    skipping &= set(postorder(edges, first, adding))
    tests = (block.instructions[-1] for block in function.blocks if block.label in skipping)
    return not all(_tests_only_bounds(test, pointers) for test in tests)


def _tests_only_bounds(branch: Instruction, pointers: Pointers) -> bool:
    pending, seen = [branch], set[str]()
    while pending:
        step = pending.pop()
        if step.opcode in ("switch", "phi") or step.predicate in ("eq", "ne"):
            return False
        if step.opcode == "load" and pointers.origins(step.pointer) != {"%arguments"}:
            return False
        used = {name for name in step.uses if name in pointers.definitions} - seen
        seen |= used
        pending += (pointers.definitions[name] for name in used)
    return True


def privatize_atomics(build: ThreadBuild) -> None:
    """Sends the adds through the glue (private_copies.h)."""
    if not build.privatized:
        return
    calls = {}
    for row, add in privatized_adds(build):
        pointer, amount = add.operands
        name = "subtract" if add.predicate == "sub" else f"add_{_kind(add)}"
        build.module.add(f"declare void @__mt_private_{name}(ptr, ptr, i32, ptr, {amount.type})")
        calls[add] = [
            f"call void @__mt_private_{name}(ptr %arguments, ptr %threadgroup, i32 {row}, {pointer}, {amount})"
        ]
    build.module.functions[THREAD].rewrite(calls.get)
    build.tables += table_of(build)


def privatized_adds(build: ThreadBuild) -> list[tuple[int, Instruction]]:
    """Each with its buffer's row in the table."""
    function = build.module.functions[THREAD]
    slots = (build.slots[each.parameter] for each in build.privatized)
    return [(row, add) for row, slot in enumerate(slots) for add in _adds(function, slot)]


def table_of(build: ThreadBuild) -> str:
    rows, start = [], 0
    for index, nbytes, is_float in build.privatized:
        offset = build.slots[index].offset
        rows.append(f"[4 x i32] [i32 {offset}, i32 {start}, i32 {nbytes}, i32 {int(is_float)}]")
        start += nbytes
    return (
        f"@__mt_private_count = constant i32 {len(rows)}\n"
        f"@__mt_private_buffers = constant [{len(rows)} x [4 x i32]] [{', '.join(rows)}]\n"
    )


def _kind(instruction: Instruction) -> str | None:
    is_update = instruction.opcode == "atomicrmw" and "volatile" not in instruction.flags
    return _KINDS.get((str(instruction.predicate), instruction.type)) if is_update else None


def _adds(function: Function, slot: Slot) -> list[Instruction]:
    """Empty if the buffer is used in any other way too."""
    pointers = Pointers(function)
    addresses = {
        name for name, load in pointers.definitions.items() if pointers.argument_offset(load) == slot.offset
    }
    roots = {
        name
        for name, call in pointers.definitions.items()
        if call.callee == BUFFER and call.operands[0].value in addresses
    }
    derived = pointers.derived(roots)
    uses = Counter(name for instruction in function for name in instruction.uses)
    adds = []
    for instruction in function:
        if instruction.result in roots or not (derived | addresses) & set(instruction.uses):
            continue
        if _kind(instruction) and not uses[str(instruction.result)]:
            adds.append(instruction)
        elif not (derived_from(instruction) and pointers.origins(str(instruction.result)) <= roots):
            return []
    return adds
