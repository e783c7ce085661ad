"""Pointer provenance: finds the argument or variable that each pointer was derived from, which is called its root.

An access is checked against its root's bounds, so an overrun is found even where it lands in another buffer.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from metalloid._msl.ir.accesses import BULK_ACCESSES
from metalloid._msl.ir.instruction import Instruction, instructions
from metalloid._msl.ir.module import Function
from metalloid._msl.ir.pointers import derived_from
from metalloid._msl.ir.syntax import mentioned_globals
from metalloid._msl.passes.symbols import BUFFER, UNCHANGING

UNKNOWN = -1  # the pointer was loaded, returned by a call or made from an integer

_NO_POINTERS = ("null", "undef", "poison", "zeroinitializer")
_KEEP_NO_POINTER = ("load", "icmp", "alloca", "atomicrmw", "cmpxchg")


def _sources_of(instruction: Instruction) -> list[str]:
    if instruction.callee in (BUFFER, UNCHANGING):
        return [instruction.operands[0].value]
    return derived_from(instruction)


class Provenance:
    """`roots` numbers values and globals, with their sigils. A pointer loaded from `holds[n]` points into n."""

    def __init__(self, function: Function, roots: Mapping[str, int], holds: Mapping[int, int]) -> None:
        self._function, self._roots = function, roots
        self._definitions = function.definitions()
        self._sources: dict[str, list[str]] = {}
        self._loaded: dict[str, int] = {}
        self._found: dict[str, frozenset[int]] = {}
        self._carriers: dict[str, list[str]] = {}
        for name, instruction in self._definitions.items():
            if name not in roots and (sources := _sources_of(instruction)):
                self._sources[name] = sources
        for name, instruction in self._definitions.items():
            if instruction.opcode == "load" and instruction.type == "ptr":
                holder = self.sole_root(instruction.pointer)
                if holder in holds:
                    self._loaded[name] = holds[holder]
        self._found.clear()

    def roots_of(self, pointer: str) -> frozenset[int]:
        if pointer not in self._found:
            found: set[int] = set()
            seen, pending = {pointer}, [pointer]
            while pending:
                value = pending.pop()
                if value in self._found:
                    found |= self._found[value]
                elif value in self._sources:
                    pending += set(self._sources[value]) - seen
                    seen.update(self._sources[value])
                elif value not in _NO_POINTERS:
                    found.add(self._root(value))
            self._found[pointer] = frozenset(found)
        return self._found[pointer]

    def sole_root(self, pointer: str) -> int:
        roots = self.roots_of(pointer)
        return next(iter(roots)) if len(roots) == 1 else UNKNOWN

    def loaded_base(self, pointer: str) -> str | None:
        """The pointer that was loaded from memory, if this one is that with no more than offsets added."""
        while pointer in self._sources and self._definitions[pointer].opcode == "getelementptr":
            pointer = self._sources[pointer][0]
        return (
            pointer if pointer in self._definitions and self._definitions[pointer].opcode == "load" else None
        )

    def _root(self, value: str) -> int:
        if value in self._loaded:
            return self._loaded[value]
        if not value.startswith("%") and (symbols := mentioned_globals(value)):
            value = f"@{symbols[0]}"
        return self._roots.get(value, UNKNOWN)

    def escaped(self) -> set[int]:
        """The roots that an access may reach without this function knowing which it is."""
        found: set[int] = set()
        for instruction in self._function:
            if (opcode := instruction.opcode) in _KEEP_NO_POINTER:
                continue
            name = instruction.result
            if name in self._sources:
                if opcode in ("phi", "select") and len(self.roots_of(name)) > 1:
                    found |= self.roots_of(name)
            elif not instruction.calls(*BULK_ACCESSES, "llvm.lifetime"):
                for operand in instruction.operands[: 1 if opcode == "store" else None]:
                    if operand.type == "ptr":
                        found |= self.roots_of(operand.value)
        return found

    def root_operand(self, pointer: str) -> str:
        """An i32 that holds the root's number when the code runs. `add_carriers` must follow."""
        pending: list[str] = []

        def operand(value: str) -> str:
            while len(self.roots_of(value)) > 1:
                if len(self._sources[value]) > 1 or self._definitions[value].opcode == "phi":
                    pending.append(value)
                    return f"{value}.root"
                value = self._sources[value][0]
            return str(self.sole_root(value))

        result = operand(pointer)
        while pending:
            name = pending.pop()
            if name in self._carriers:
                continue
            merge = self._definitions[name]
            if merge.opcode == "phi":
                pairs = ", ".join(f"[ {operand(value)}, %{label} ]" for value, label in merge.incoming)
                self._carriers[name] = [f"{name}.root = phi i32 {pairs}"]
            else:
                first, second = map(operand, self._sources[name])
                choice = f"select {merge.operands[0]}, i32 {first}, i32 {second}"
                self._carriers[name] = [f"{name}.root = {choice}"]
        return result

    def add_carriers(self) -> None:
        """Beside each phi or select of pointers that `root_operand` met, adds one of their roots."""
        carriers = defaultdict(list, self._carriers)
        for block in self._function.blocks if carriers else ():
            block.instructions = instructions(
                *(line for each in block.instructions for line in (each, *carriers[str(each.result)]))
            )
