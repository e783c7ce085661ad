"""What can be told of taint (address_slice.py) from a marked kernel's text alone.

All that is found here ends up tainted, so a mistake could cost a merge, but never allow a wrong one.
"""

from collections.abc import Iterable

from metalloid._msl.ir.cfg import loops_in, structure_of
from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.layout import stored_size
from metalloid._msl.ir.module import Module
from metalloid._msl.ir.pointers import Pointers
from metalloid._msl.passes.symbols import BUFFER, BUILTIN_PREFIX, THREAD


class StaticTaint:
    def __init__(self, module: Module) -> None:
        self._module, function = module, module.functions[THREAD]
        self._pointers, blocks = Pointers(function), {block.label: block for block in function.blocks}
        self.tainted: set[str] = set()  # whatever the arguments and the thread
        self.data_loops: set[str] = set()  # the headers of those that only data can end
        loops = [(loop.header, set(loop.labels())) for loop in loops_in(structure_of(function))]
        while True:
            before = len(self.tainted), len(self.data_loops)
            self.tainted.update(
                name for name, each in self._pointers.definitions.items() if self._is_tainted(each)
            )
            for header, inside in loops:
                exits = (
                    blocks[label].instructions[-1]
                    for label in inside
                    if set(blocks[label].successors) - inside
                )
                if all(branch.operands and branch.operands[0].value in self.tainted for branch in exits):
                    self.data_loops.add(header)
                    phis = blocks[header].instructions[: blocks[header].phi_count]
                    self.tainted.update(str(phi.result) for phi in phis)
            if before == (len(self.tainted), len(self.data_loops)):
                break

    def _is_tainted(self, instruction: Instruction) -> bool:
        opcode, operands, tainted = instruction.opcode, instruction.operands, self.tainted
        if opcode == "load":
            origins = self._pointers.origins(instruction.pointer)
            if not any(origin == "%arguments" or origin.startswith("@") for origin in origins):
                return True
        if instruction.is_atomic or (opcode == "call" and not instruction.calls("llvm.", BUILTIN_PREFIX)):
            return instruction.callee != BUFFER
        if opcode == "phi":
            return all(value in tainted for value, _ in instruction.incoming)
        if opcode == "select":
            return all(operand.value in tainted for operand in operands[1:])
        used = [name in tainted for name in instruction.uses if name in self._pointers.definitions]
        if opcode in ("and", "or") and instruction.type == "i1":
            return bool(used) and all(used)
        return any(used)

    def inputs_of(self, values: Iterable[str]) -> list[tuple[int, int]] | None:
        """The start and end of each span of the argument block that they rest on. None if any byte may count."""
        pointers, pending, seen, spans = self._pointers, list(values), set(self.tainted), set()
        while pending:
            if (name := pending.pop()) in seen or name not in pointers.definitions:
                continue
            seen.add(name)
            instruction = pointers.definitions[name]
            if instruction.opcode == "load" and "%arguments" in pointers.origins(instruction.pointer):
                if (start := pointers.argument_offset(instruction)) is None:
                    return None
                spans.add((start, start + stored_size(self._module, instruction.type)))
            pending += instruction.uses
        return sorted(spans)
