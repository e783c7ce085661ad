"""Tells LLVM which loads give the same for all threads, so that it makes them once, outside the loop over a row.

What is computed from them, such as a coefficient from the fields of a constant struct, then leaves the loop too.
"""

from metalloid._backends.cpu.passes.build import CpuBuild
from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.module import Function
from metalloid._msl.ir.pointers import Pointers, derived_from
from metalloid._msl.types import Pointer

from .values import Code


class Invariants:
    def __init__(self, build: CpuBuild, function: Function, pointers: Pointers) -> None:
        types = {
            slot.offset: parameter.type
            for slot, parameter in zip(build.slots, build.entry.signature.parameters, strict=True)
            if slot.holds == "address" and isinstance(parameter.type, Pointer) and not parameter.type.writable
        }
        self._pointers, self._read_only = pointers, set[str]()
        self._sizes: dict[int, int] = {}  # of what each reference names, by its offset in the argument block
        for buffer in build.distinct_buffers(pointers):
            address = pointers.definitions[pointers.definitions[buffer].operands[0].value]
            if (offset := pointers.argument_offset(address)) in types:
                self._read_only.add(buffer)
                if types[offset].reference and types[offset].target.size:
                    self._sizes[offset] = types[offset].target.size
        inside = pointers.derived(self._read_only)
        if any(not _only_reads(each) and inside.intersection(each.uses) for each in function):
            self._read_only.clear()  # `const` may have been cast away

    def has(self, load: Instruction) -> bool:
        """Whether no thread writes what it reads."""
        origins = self._pointers.origins(load.pointer)
        return bool(origins) and origins <= self._read_only and not load.flags

    def state_sizes(self, code: Code) -> None:
        """A reference has all its type's bytes, so a load from it may also leave the branch that it is under."""
        for offset, size in sorted(self._sizes.items()):
            slot = code.moved("ptr", "%arguments", offset)
            address = code.emit(f"load ptr, ptr {slot}, align 1, !dereferenceable !{{i64 {size}}}")
            # It says little, but keeps the load here. Under a branch, the size would hold only there.
            fits = code.emit(f"icmp ult i64 {code.emit(f'ptrtoint ptr {address} to i64')}, {-size}")
            code.do(f"call void @llvm.assume(i1 {fits})")


def _only_reads(instruction: Instruction) -> bool:
    return instruction.opcode in ("load", "icmp") or bool(derived_from(instruction))
