"""Buffers that a kernel only adds to, ignoring the old values. Its adds can go to private copies instead."""

from collections import Counter
from collections.abc import Sequence

from metalloid._msl.ir.accesses import pointer_of, value_of
from metalloid._msl.ir.cfg import Cycle, edges_of, has_loops, postorder, reverse, structure_of
from metalloid._msl.ir.layout import leading_type
from metalloid._msl.ir.module import LOCAL, Function, Instruction, Module
from metalloid._msl.ir.pointers import Pointers, derived_from
from metalloid._msl.ir.slots import Slot, Spread
from metalloid._msl.toolchain.glue import constants

from .thread import BUILTIN_PREFIX, THREAD

_BATCH, _MOST_QUEUED = 128, 8  # as in queued.cpp
_KINDS = {("add", "i32"): "integer", ("sub", "i32"): "integer", ("fadd", "float"): "float"}


def has_atomic_updates(module: Module) -> bool:
    return any(" = atomicrmw " in str(function) for function in module.functions.values())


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
        if step.opcode in ("switch", "phi") or step.body.startswith(("eq ", "ne ")):
            return False
        if step.opcode == "load" and pointers.origins(pointer_of(step)) != {"%arguments"}:
            return False
        used = {name for name in LOCAL.findall(step.body) if name in pointers.definitions} - seen
        seen |= used
        pending += (pointers.definitions[name] for name in used)
    return True


def redirect_sums(module: Module, slots: Sequence[Slot], spread: Sequence[Spread]) -> str:
    """Sends the adds through the glue (spread.h), and gives a module with the table that it needs."""
    function, calls = module.functions[THREAD], {}
    for row, add in _spread_adds(function, slots, spread):
        operation, pointer, amount = _parts(add)
        name = "subtract" if operation == "sub" else f"add_{_kind(add)}"
        module.add(f"declare void @__mt_spread_{name}(ptr, ptr, i32, ptr, {leading_type(amount)})")
        calls[add] = [
            f"call void @__mt_spread_{name}(ptr %arguments, ptr %threadgroup, i32 {row}, {pointer}, {amount})"
        ]
    function.rewrite(calls.get)
    return _table(slots, spread)


def queue_sums(module: Module, slots: Sequence[Slot], spread: Sequence[Spread]) -> str | None:
    """As `redirect_sums`, but each add only notes its address and amount in `%threadgroup`, for queued.cpp.

    None, with nothing changed, if the thread has a loop or many adds.
    """
    function, notes = module.functions[THREAD], {}
    adds = _spread_adds(function, slots, spread)
    if not 0 < len(adds) <= _MOST_QUEUED or has_loops(function):
        return None
    for number, (_, add) in enumerate(adds):
        operation, pointer, amount = _parts(add)
        name = f"%queued.{number}"
        notes[add] = [
            f"{name}.place = getelementptr inbounds i8, ptr %threadgroup, i64 {16 * _BATCH * number}",
            f"{name}.amount = getelementptr inbounds i8, ptr {name}.place, i64 {8 * _BATCH}",
            f"{name}.bits = "
            + (f"sub i32 0, {value_of(amount)}" if operation == "sub" else f"bitcast {amount} to i32"),
            f"{name}.wide = zext i32 {name}.bits to i64",
            f"store {pointer}, ptr {name}.place",
            f"store i64 {name}.wide, ptr {name}.amount",
        ]
    function.rewrite(notes.get)
    rows = f"[{len(adds)} x i32] [{', '.join(f'i32 {row}' for row, _ in adds)}]"
    return f"{_table(slots, spread)}{constants(queued_count=len(adds))}@__mt_queued_rows = constant {rows}\n"


def _parts(add: Instruction) -> tuple[str, str, str]:
    """The operation, and the pointer and the amount with their types."""
    operation, _, pointer = add.operands[0].partition(" ")
    return operation, pointer, add.operands[1].rpartition(" ")[0]


def _spread_adds(
    function: Function, slots: Sequence[Slot], spread: Sequence[Spread]
) -> list[tuple[int, Instruction]]:
    """Each with its buffer's row in the table."""
    return [(row, add) for row, each in enumerate(spread) for add in _adds(function, slots[each.parameter])]


def _table(slots: Sequence[Slot], spread: Sequence[Spread]) -> str:
    rows, start = [], 0
    for index, nbytes, is_float in spread:
        rows.append(f"[4 x i32] [i32 {slots[index].offset}, i32 {start}, i32 {nbytes}, i32 {int(is_float)}]")
        start += nbytes
    return (
        f"@__mt_spread_count = constant i32 {len(rows)}\n"
        f"@__mt_spread_buffers = constant [{len(rows)} x [4 x i32]] [{', '.join(rows)}]\n"
    )


def _kind(instruction: Instruction) -> str | None:
    if instruction.opcode != "atomicrmw":
        return None
    first, amount = instruction.operands[:2]
    return _KINDS.get((first.split()[0], leading_type(amount)))


def _adds(function: Function, slot: Slot) -> list[Instruction]:
    """Empty if the buffer is used in any other way too."""
    pointers = Pointers(function)
    addresses = {
        name
        for name, load in pointers.definitions.items()
        if load.opcode == "load" and pointers.base_and_offset(pointer_of(load)) == ("%arguments", slot.offset)
    }
    roots = {
        name
        for name, call in pointers.definitions.items()
        if call.callee == f"{BUILTIN_PREFIX}buffer" and value_of(call.arguments[0]) in addresses
    }
    derived = pointers.derived(roots)
    uses = Counter(name for instruction in function for name in LOCAL.findall(instruction.body))
    adds = []
    for instruction in function:
        if instruction.result in roots or not (derived | addresses) & set(LOCAL.findall(instruction.body)):
            continue
        if _kind(instruction) and not uses[str(instruction.result)]:
            adds.append(instruction)
        elif not (derived_from(instruction) and pointers.origins(str(instruction.result)) <= roots):
            return []
    return adds
