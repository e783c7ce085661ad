"""Which bytes of the argument block can bear on a footprint's trace.

Dispatches that differ only in other bytes, such as a seed or a sort's direction, are then analysed once. Those
bytes are tainted, so a mistake here could cost a merge, but never allow a wrong one.
"""

from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.layout import stored_size
from metalloid._msl.ir.pointers import Pointers
from metalloid._msl.passes.symbols import THREAD

from .footprint import ACCESS, WORK, TraceBuild


def find_address_inputs(build: TraceBuild) -> None:
    """Gives the start and end of each span, or leaves None if an offset is not a constant and any byte may count."""
    function = build.module.functions[THREAD]
    pointers, tainted = Pointers(function), set[str]()
    for name, instruction in pointers.definitions.items():
        if _is_always_tainted(instruction, pointers, tainted):
            tainted.add(name)

    pending = [each for each in function if each.opcode == "br" or each.callee in (ACCESS, WORK)]
    seen, spans = set(tainted), set()
    while pending:
        instruction = pending.pop()
        if instruction.opcode == "load" and "%arguments" in pointers.origins(instruction.pointer):
            base, start = pointers.base_and_offset(instruction.pointer)
            if base != "%arguments":
                return
            spans.add((start, start + stored_size(build.module, instruction.type)))
        used = {name for name in instruction.uses if name in pointers.definitions} - seen
        seen |= used
        pending += (pointers.definitions[name] for name in used)
    build.address_inputs = sorted(spans)


def _is_always_tainted(instruction: Instruction, pointers: Pointers, tainted: set[str]) -> bool:
    """As address_slice.py has it. A value that comes from further down, round a loop, is taken to be certain."""
    opcode, operands = instruction.opcode, instruction.operands
    if opcode == "load":
        origins = pointers.origins(instruction.pointer)
        return not any(origin == "%arguments" or origin.startswith("@") for origin in origins)
    if opcode == "fcmp":
        return True
    if opcode == "phi":
        return all(value in tainted for value, _ in instruction.incoming)
    if opcode == "select":
        return all(operand.value in tainted for operand in operands[1:])
    used = [name in tainted for name in instruction.uses if name in pointers.definitions]
    if opcode in ("and", "or") and instruction.type == "i1":
        return bool(used) and all(used)
    return any(used)
