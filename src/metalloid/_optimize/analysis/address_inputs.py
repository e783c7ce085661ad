"""Which bytes of the argument block can bear on a footprint's trace.

Dispatches that differ only in other bytes, such as a seed or a sort's direction, are then analysed once. Those
bytes are put in doubt, so a mistake here could cost a merge, but never allow a wrong one.
"""

from metalloid._msl.ir.accesses import pointer_of, stored_size, value_of
from metalloid._msl.ir.layout import leading_type
from metalloid._msl.ir.module import LOCAL, Instruction
from metalloid._msl.ir.pointers import Pointers, incoming
from metalloid._msl.passes.thread import THREAD

from .footprint import ACCESS, WORK, Footprint


def relevant_spans(footprint: Footprint) -> list[tuple[int, int]] | None:
    """The start and end of each. None if an offset is not a constant, so that any byte may count."""
    function = footprint.module.functions[THREAD]
    pointers, in_doubt = Pointers(function), set[str]()
    for name, instruction in pointers.definitions.items():
        if _is_always_in_doubt(instruction, pointers, in_doubt):
            in_doubt.add(name)

    pending = [each for each in function if each.opcode == "br" or each.callee in (ACCESS, WORK)]
    seen, spans = set(in_doubt), set()
    while pending:
        instruction = pending.pop()
        if instruction.opcode == "load" and "%arguments" in pointers.origins(pointer_of(instruction)):
            base, start = pointers.base_and_offset(pointer_of(instruction))
            if base != "%arguments":
                return None
            spans.add((start, start + stored_size(footprint.module, leading_type(instruction.body))))
        used = {name for name in LOCAL.findall(instruction.body) if name in pointers.definitions} - seen
        seen |= used
        pending += (pointers.definitions[name] for name in used)
    return sorted(spans)


def _is_always_in_doubt(instruction: Instruction, pointers: Pointers, in_doubt: set[str]) -> bool:
    """As trace.py has it. A value that comes from further down, round a loop, is taken to be certain."""
    opcode, operands = instruction.opcode, instruction.operands
    if opcode == "load":
        origins = pointers.origins(pointer_of(instruction))
        return not any(origin == "%arguments" or origin.startswith("@") for origin in origins)
    if opcode == "fcmp":
        return True
    if opcode == "phi":
        return all(value in in_doubt for value, _ in incoming(instruction))
    if opcode == "select":
        return all(value_of(operand) in in_doubt for operand in operands[1:])
    used = [name in in_doubt for name in LOCAL.findall(instruction.body) if name in pointers.definitions]
    if opcode in ("and", "or") and leading_type(instruction.body.removeprefix("disjoint ")) == "i1":
        return bool(used) and all(used)
    return any(used)
