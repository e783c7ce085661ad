"""Follows the values that a function loads and computes, so that the checker can tell a harmless read from a use."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from metalloid._msl.ir.accesses import Access
from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.module import Function
from metalloid._msl.passes.symbols import BUILTIN_PREFIX

from .provenance import Provenance

_MOVES = {"phi", "select", "insertvalue", "extractvalue", "bitcast", "freeze"}
_PACKING = {"zext", "trunc", "lshr", "shl", "and", "or"}  # how SROA takes apart and joins the parts of a copy
_NOT_BITS = {"sitofp", "uitofp", "icmp", "getelementptr"}
_LEAST_CONSTANT = {"xor": 1 << 12, "mul": 1 << 12, "add": 1 << 28}  # that only a generator or a hash uses


class Dataflow:
    """Follows values through the variables whose roots are in `private`, too."""

    def __init__(
        self, function: Function, accesses: Sequence[Access], provenance: Provenance, private: Collection[int]
    ) -> None:
        self._function = function
        self._users: dict[str, list[Instruction]] = defaultdict(list)
        self._onward: dict[str, list[str]] = defaultdict(list)
        for instruction in function:
            for name in instruction.uses:
                self._users[name].append(instruction)
        previous = None
        for access in accesses:
            root = provenance.sole_root(access.pointer)
            if root in private and access.instruction.result:
                self._onward[contents(root)].append(access.instruction.result)
            elif root in private and access.instruction.opcode == "store":
                self._onward[access.instruction.operands[0].value].append(contents(root))
            elif root in private and previous and previous.instruction is access.instruction:
                self._onward[contents(provenance.sole_root(previous.pointer))].append(contents(root))
            previous = access

    def is_used(self, instruction: Instruction) -> bool:
        return bool(self._users.get(instruction.result or ""))

    def is_only_copied(self, access: Access) -> bool:
        """Whether a read is part of the copy of a vector or struct, and so may be of its padding."""
        name = access.instruction.result
        if name is None or "copyload" not in name:
            return name is None
        seen, pending = {name}, [name]
        while pending:
            for user in self._users[pending.pop()]:
                if user.opcode in _MOVES or (user.opcode in _PACKING and ".sroa." in str(user.result)):
                    pending += {str(user.result)} - seen
                    seen.add(str(user.result))
                elif user.opcode not in ("store", "ret"):
                    return False
        return True

    def is_written_back(self, access: Access) -> bool:
        """Whether a read only keeps the other bits of a word, as the assignment of a bit field does."""
        value = access.instruction
        opcodes: list[str] = []
        while len(opcodes) < 3 and len(users := self._users[str(value.result)]) == 1:
            value = users[0]
            opcodes.append(value.opcode)
        return opcodes == ["and", "or", "store"] and value.pointer == access.pointer

    def _reached_from(self, seeds: Iterable[str], stop: Collection[str] = ()) -> set[str]:
        reached = set(seeds)
        pending = list(reached)
        while pending:
            name = pending.pop()
            results = {user.result for user in self._users[name] if user.result and user.opcode not in stop}
            new = results.union(self._onward[name]) - reached
            reached |= new
            pending += new
        return reached

    def varying(self) -> set[str]:
        """The values that may differ between threads."""
        return self._reached_from(str(each.result) for each in self._function if _varies(each))

    def is_stirred(self, seeds: Iterable[str]) -> bool:
        """Whether the bits of these integers are mixed as a random generator or a hash mixes them."""
        reached = self._reached_from(seeds, _NOT_BITS)
        users = [user for name in reached for user in self._users[name]]
        shifted = {user.result for user in users if user.opcode in ("shl", "lshr", "ashr")}
        for user in (user for user in users if user.opcode in _LEAST_CONSTANT):
            operands = [operand.value for operand in user.operands]
            if user.opcode == "xor" and reached.issuperset(operands) and shifted.intersection(operands):
                return True
            constants = (abs(int(each)) for each in operands if each.removeprefix("-").isdigit())
            if any(constant >= _LEAST_CONSTANT[user.opcode] and constant % 2 for constant in constants):
                return True
        return False


def _varies(instruction: Instruction) -> bool:
    if instruction.calls(BUILTIN_PREFIX):
        return "position" in str(instruction.callee) or "index" in str(instruction.callee)
    return instruction.opcode in ("atomicrmw", "cmpxchg")


def contents(root: int) -> str:
    """Stands, among the values, for what a root's memory holds."""
    return f"contents of {root}"
