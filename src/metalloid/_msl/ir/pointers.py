"""Where a function's pointers come from, so that a pass can tell which buffer or variable an access is to."""

from collections import defaultdict
from collections.abc import Iterable

from .instruction import Instruction
from .module import Function
from .syntax import mentioned_globals


def derived_from(instruction: Instruction) -> list[str]:
    """The pointers that this instruction offsets or chooses among. Empty if it makes a new one, or none."""
    opcode = instruction.opcode
    if opcode == "getelementptr":
        return [instruction.operands[0].value]
    if opcode in ("phi", "select", "bitcast", "freeze") and instruction.type == "ptr":
        return [operand.value for operand in instruction.operands if operand.type == "ptr"]
    return []


class Pointers:
    def __init__(self, function: Function) -> None:
        self.definitions = function.definitions()
        self._origins: dict[str, frozenset[str]] = {}
        self._users: dict[str, list[str]] = defaultdict(list)
        for name, instruction in self.definitions.items():
            for source in derived_from(instruction):
                self._users[source].append(name)

    def origins(self, pointer: str) -> frozenset[str]:
        """The parameters, globals and results (of an alloca, a load, a call...) that it may be derived from."""
        if pointer not in self._origins:
            found, seen, pending = set(), {pointer}, [pointer]
            while pending:
                name = pending.pop()
                sources = derived_from(self.definitions[name]) if name in self.definitions else []
                if not sources:
                    found.add(next((f"@{symbol}" for symbol in mentioned_globals(name)), name))
                pending += (source for source in sources if source not in seen)
                seen.update(sources)
            self._origins[pointer] = frozenset(found - {"null", "undef", "poison"})
        return self._origins[pointer]

    def derived(self, roots: Iterable[str]) -> set[str]:
        """The roots, and every pointer that may be derived from one."""
        found = set(roots)
        pending = list(found)
        while pending:
            new = set(self._users[pending.pop()]) - found
            found |= new
            pending += new
        return found

    def base_and_offset(self, pointer: str) -> tuple[str, int]:
        """Takes off constant offsets, in the form that LLVM's optimiser gives them."""
        offset = 0
        while pointer in self.definitions and (gep := self.definitions[pointer].gep):
            if gep.type != "i8" or (step := gep.indices[0].integer) is None:
                break
            pointer, offset = gep.base.value, offset + step
        return pointer, offset

    def argument_offset(self, load: Instruction) -> int | None:
        """Where in the argument block this loads from, if that is a constant."""
        base, offset = self.base_and_offset(load.pointer) if load.opcode == "load" else ("", 0)
        return offset if base == "%arguments" and offset >= 0 else None

    def is_local(self, origin: str) -> bool:
        return origin in self.definitions and self.definitions[origin].opcode == "alloca"
