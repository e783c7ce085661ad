"""Runs an atomic, a call or the like for each lane in turn, with its operands and results in arrays."""

from metalloid._backends.cpu.passes.private_adds import is_private_add
from metalloid._msl.ir.instruction import POISON_FLAGS, Instruction
from metalloid._msl.ir.layout import struct_members
from metalloid._msl.ir.module import Module
from metalloid._msl.ir.syntax import Operand

from .values import Code, Mask, Unvectorisable, Value

DECLARATIONS = "declare void @__mt_queue_adds(ptr, i32, ptr, ptr)"


class LaneByLane:
    def __init__(self, code: Code, module: Module, instruction: Instruction, values: list[Value]) -> None:
        self._code, self._instruction, self._values, type_ = code, instruction, values, instruction.type
        self._types = struct_members(module, type_) or ([] if type_ == "void" else [type_])
        is_supported = instruction.opcode in ("call", "atomicrmw", "cmpxchg", "load", "store")
        has_structs = any(value.members for value in values) or any(each[0] in "{[<%" for each in self._types)
        if not is_supported or instruction.called_pointer or has_structs:
            raise Unvectorisable(f"a {instruction.opcode} of type {type_}")
        self._operands = dict(zip(instruction.operands, values, strict=True))
        self._results = [code.slot(code.of(_in_memory(each))) for each in self._types]

    def _stored(self, value: Value) -> str:
        code, type_ = self._code, self._code.of(_in_memory(value.type))
        vector = (
            code.vector(value) if value.type != "i1" else code.pure(f"zext {code.typed(value)} to {type_}")
        )
        code.do(f"store {type_} {vector}, ptr {(array := code.slot(type_))}")
        return array

    def run(self, mask: Mask) -> Value:
        code, members = self._code, []
        with code.alternatives() as done:
            if is_private_add(self._instruction) and self._instruction.predicate in ("add", "fadd"):
                with code.when(code.all(mask.vector), then=done):
                    self._queue(*self._values)
            self._loop(mask)
        for type_, array in zip(self._types, self._results, strict=True):
            vector = code.emit(f"load {code.of(_in_memory(type_))}, ptr {array}")
            if type_ == "i1":
                vector = code.emit(f"trunc {code.of('i8')} {vector} to {code.of('i1')}")
            members.append(Value(type_, vector=vector, is_data=True))
        type_ = self._instruction.type
        return members[0] if self._types == [type_] else Value(type_, members=tuple(members))

    def _queue(self, pointer: Value, amount: Value) -> None:
        """See queued_adds.h."""
        code, words = self._code, self._code.of("i32")
        start = code.splat("i32", code.pure("ptrtoint ptr %threadgroup to i32"))
        places = code.pure(f"sub {words} {code.as_integers(pointer, 'i32')}, {start}")
        arrays = f"ptr {self._stored(Value('i32', vector=places))}, ptr {self._stored(amount)}"
        code.do(f"call void @__mt_queue_adds(ptr %threadgroup, i32 {int(amount.type == 'float')}, {arrays})")

    def _loop(self, mask: Mask) -> None:
        code, bits = self._code, f"i{self._code.width}"
        arrays = {
            operand: self._stored(value) for operand, value in self._operands.items() if not value.is_uniform
        }
        left, top = code.slot(bits), code.name()
        code.do(f"store {bits} {code.bits(mask.vector)}, ptr {left}", f"br label %{top}", f"{top}:")
        remaining = code.emit(f"load {bits}, ptr {left}")
        first = code.emit(f"call {bits} @llvm.cttz.{bits}({bits} {remaining}, i1 true)")
        self._run_lane(code.emit(f"zext {bits} {first} to i64"), arrays)
        rest = code.emit(f"and {bits} {remaining}, {code.emit(f'add {bits} {remaining}, -1')}")
        more = code.emit(f"icmp ne {bits} {rest}, 0")
        code.do(
            f"store {bits} {rest}, ptr {left}", f"br i1 {more}, label %{top}, label %{top}.end", f"{top}.end:"
        )

    def _run_lane(self, lane: str, arrays: dict[Operand, str]) -> None:
        code, instruction = self._code, self._instruction

        def element(array: str, type_: str) -> str:
            return code.emit(f"getelementptr {_in_memory(type_)}, ptr {array}, i64 {lane}")

        scalars = {operand.value: str(value.base) for operand, value in self._operands.items()}
        for (type_, name), array in arrays.items():
            loaded = code.emit(f"load {_in_memory(type_)}, ptr {element(array, type_)}")
            scalars[name] = code.emit(f"trunc i8 {loaded} to i1") if type_ == "i1" else loaded
        own, name = instruction.bare.without_flags(POISON_FLAGS).with_values(scalars), f"%{code.name()}"
        code.do(own.renamed(name) if instruction.result else own)
        for number, (type_, array) in enumerate(zip(self._types, self._results, strict=True)):
            result = (
                name
                if type_ == instruction.type
                else code.emit(f"extractvalue {instruction.type} {name}, {number}")
            )
            result = code.emit(f"zext i1 {result} to i8") if type_ == "i1" else result
            code.do(f"store {_in_memory(type_)} {result}, ptr {element(array, type_)}")


def _in_memory(type_: str) -> str:
    return "i8" if type_ == "i1" else type_
