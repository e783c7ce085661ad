"""Marks what inlining would hide from the passes that follow values (shadows.py).

Afterwards the user's code could not be told from our library's, a math function would be only its instructions, and
a variable without a value would have become whichever value suited LLVM.
"""

import re
from collections.abc import Iterator

from metalloid._msl.ir.instruction import (
    CASTS,
    FLOAT_ARITHMETIC,
    INTEGER_ARITHMETIC,
    Instruction,
    instructions,
)
from metalloid._msl.ir.layout import integer_bits, measure, stored_size
from metalloid._msl.ir.lines import source_position
from metalloid._msl.ir.module import Function, Module
from metalloid._msl.ir.pointers import Pointers
from metalloid._msl.ir.syntax import attachment

from .build import CheckBuild
from .literals import narrowed_literal

# Kinds of metadata.
OWN = "mt.own"  # a branch that the user wrote
ASSIGNED = "mt.assigned"  # a store of a number, and not a piece of the copy of a struct
SIGNED = "mt.signed"
INTERNAL = "mt.internal"  # how our library computes a function, or unpacks or filters a texel
UNSET = "mt.unset"  # gives a variable zeros in place of a value. It holds the variable's number

RESULT = "__mt_check_result."  # then a type: (result, number of the function's name, arguments...)
WATCHED = "__mt_check_watched."  # then the name of a function of include/texture/watched.h
NARROWING = "narrowing"  # among the names of functions

MAX_VARIABLES = (1 << 12) - 1
_MAX_VARIABLE_BYTES = 32 << 10
_GARBAGE = "__mt_check_garbage"
_PURE = "nounwind willreturn memory(none)"
_LIBRARY = re.compile(r"_ZN[KH]?5metal4__mt(?:(4math|8textures|7watched)(\d+)(\w+)|11(bfloat_bits))")
_NOT_COMPUTING = ("select", "insert_bits", "bits_of", "from_bits")  # these may ignore what they are given
_ARITHMETIC = CASTS | INTEGER_ARITHMETIC
_HALF_INFINITIES = {"0xH7C00": 1, "0xHFC00": -1}


def has_mark(instruction: Instruction, kind: str) -> bool:
    return attachment(instruction.attachments, kind) is not None


def unset_variable(module: Module, instruction: Instruction) -> int | None:
    node = attachment(instruction.attachments, UNSET)
    return int(module.metadata[node[1:]].rpartition(" ")[2].rstrip("}")) if node else None


def mark_values(build: CheckBuild) -> None:
    marker = _Marker(build)
    for function in build.module.functions.values():
        marker.mark(function)
    build.module.add(f"declare ptr @{_GARBAGE}(i32) {_PURE}")


def settle_unset_variables(build: CheckBuild) -> None:
    """Once SROA has split the copies of garbage along with the variables, each piece becomes marked zeros."""
    for function in build.module.functions.values():
        if any(call.callee == _GARBAGE for call in function):
            _settle(build.module, function)


def _settle(module: Module, function: Function) -> None:
    pointers = Pointers(function)

    def mark_of(pointer: str) -> str:
        calls = (pointers.definitions.get(origin) for origin in pointers.origins(pointer))
        number = next((call.operands[0] for call in calls if call and call.callee == _GARBAGE), None)
        return f", !{UNSET} {module.add_metadata(f'!{{{number}}}')}" if number else ""

    def edit(instruction: Instruction) -> list[str] | None:
        if instruction.opcode == "load" and (mark := mark_of(instruction.pointer)):
            zeros = f"{instruction.type} zeroinitializer"
            if instruction.type == "ptr":  # which then points into nothing, as provenance.py sees it
                return [f"{instruction.result} = freeze ptr null"]
            return [f"{instruction.result} = freeze {zeros}{mark}"]
        if instruction.calls("llvm.memcpy") and (mark := mark_of(instruction.operands[1].value)):
            target, _, length, _ = instruction.arguments
            return [f"call void @llvm.memset.p0.i64({target}, i8 0, {length}, i1 false){mark}"]
        return None

    function.rewrite(edit)


class _Marker:
    def __init__(self, build: CheckBuild) -> None:
        self._build, self._module, self._tables = build, build.module, build.check_tables
        self._node = build.module.add_metadata("!{}")
        self._origins = build.entry.extract.origins

    def _library_name(self, function: str | None) -> tuple[str, str]:
        """Its namespace within ours, and its own name."""
        found = _LIBRARY.match(self._origins[function][1]) if function in self._origins else None
        if not found:
            return "", ""
        return ("math", found[4]) if found[4] else (found[1][1:], found[3][: int(found[2])])

    def _is_scalar_math(self, name: str | None) -> bool:
        space, own = self._library_name(name)
        if space != "math" or own in _NOT_COMPUTING:
            return False
        types = [parameter.split()[0] for parameter in self._module.functions[str(name)].parameters]
        return bool(types) and all(map(_is_number, types))

    def mark(self, function: Function) -> None:
        if self._is_scalar_math(function.name):  # its callers get the result as a whole
            function.rewrite(lambda each: [self._marked(each, INTERNAL)] if _computes_real(each) else None)
            return
        is_users = function.debug_node is not None
        if is_users:
            self._give_garbage(function)
            function.rewrite(self._with_literals)
        is_internal = self._library_name(function.name)[0] == "textures"
        function.rewrite(lambda each: self._marks_for(each, is_users=is_users, is_internal=is_internal))

    def _marks_for(self, instruction: Instruction, *, is_users: bool, is_internal: bool) -> list[str] | None:
        opcode, (space, name) = instruction.opcode, self._library_name(instruction.callee)
        if space == "watched" and name != "written":
            return [self._watched(name, instruction)]
        if is_internal:
            is_work = opcode in _ARITHMETIC or opcode == "load" or _computes_real(instruction)
            return [self._marked(instruction, INTERNAL)] if is_work else None
        if space == "math" and self._is_scalar_math(instruction.callee) and _is_number(instruction.type):
            result, given = str(instruction.result), map(str, instruction.operands)
            return [
                instruction.renamed(f"{result}.inner"),
                self._result(instruction, result, instruction.type, f"{result}.inner", name, *given),
            ]
        if opcode == "store":
            return [self._marked(instruction, ASSIGNED)]
        if opcode in ("add", "sub", "mul") and "nsw" in instruction.flags:
            return [self._marked(instruction, SIGNED)]
        return [self._marked(instruction, OWN)] if is_users and opcode in ("br", "switch") else None

    def _marked(self, instruction: Instruction, kind: str) -> str:
        return f"{instruction}, !{kind} {self._node}"

    def _watched(self, name: str, call: Instruction) -> str:
        types = [operand.type for operand in call.operands]
        callee = f"{WATCHED}{name}.{'.'.join(types)}"
        self._module.add(f"declare void @{callee}({', '.join(types)}) nounwind")
        return f"call void @{callee}({', '.join(map(str, call.operands))})"

    def _result(
        self, at: Instruction, result: str, type_: str, value: str, name: str, *arguments: str
    ) -> str:
        names = self._build.function_names
        names += [name] * (name not in names)
        self._module.add(f"declare {type_} @{RESULT}{type_}({type_}, i32, ...) {_PURE}")
        listed = ", ".join([f"{type_} {value}", f"i32 {names.index(name)}", *arguments])
        return f"{result} = call {type_} ({type_}, i32, ...) @{RESULT}{type_}({listed}){at.location}"

    def _with_literals(self, instruction: Instruction) -> Iterator[str]:
        """clang itself narrows `half(70000.f)`, and leaves an infinity like one that was written."""
        operands = instruction.operands if "0xH" in instruction and instruction.opcode != "phi" else []
        for constant in _HALF_INFINITIES.keys() & {operand.value for operand in operands}:
            position = source_position(self._module, instruction)
            if literal := narrowed_literal(self._build.entry.compilation, position):
                name, value = f"%literal.{next(self._build.numbers)}", _HALF_INFINITIES[constant] * literal
                yield f"{name}.wide = fptrunc double {value:.17e} to float"
                yield self._result(instruction, name, "half", constant, NARROWING, f"float {name}.wide")
                instruction = instruction.with_values({constant: name})
        yield instruction

    def _give_garbage(self, function: Function) -> None:
        """Copies it into each variable that is not set at once, where the variable's life begins."""
        first = function.blocks[0]
        if function.name not in self._origins or first.instructions[0].opcode != "alloca":
            return
        unit, symbol = self._origins[function.name]
        declared = unit.local_names(symbol)
        starts = {call.operands[-1].value: call for call in function if call.calls("llvm.lifetime.start")}
        allocas = [each for each in first.instructions if each.opcode == "alloca" and each.has_fixed_length]
        blocks = {id(each): block for block in function.blocks for each in block.instructions}
        for alloca in allocas:
            slot, type_ = str(alloca.result), alloca.allocated_type
            name, size = declared.get(re.sub(r"v\d+\.", "", slot)), measure(self._module, type_)[0]
            start, variables = starts.get(slot, allocas[-1]), self._tables.variables
            if not name or type_ == "ptr" or size > _MAX_VARIABLE_BYTES or len(variables) == MAX_VARIABLES:
                continue
            lines = blocks[id(start)].instructions
            after = next(index for index, each in enumerate(lines) if each is start) + 1
            use = next((each for each in lines[after:] if slot in each.uses), None)
            if not (use and self._sets_all(use, slot, size)):
                variables.append(name)
                lines[after:after] = instructions(
                    f"{slot}.garbage = call ptr @{_GARBAGE}(i32 {len(variables)})",
                    f"call void @llvm.memcpy.p0.p0.i64(ptr align {alloca.alignment} {slot}, "
                    f"ptr align {alloca.alignment} {slot}.garbage, i64 {size}, i1 false)",
                )

    def _sets_all(self, use: Instruction, slot: str, size: int) -> bool:
        if use.opcode == "store":
            return use.pointer == slot and stored_size(self._module, use.operands[0].type) == size
        is_bulk = use.calls("llvm.memcpy", "llvm.memset")
        return is_bulk and (use.operands[0].value, use.operands[2].integer) == (slot, size)


def _is_number(type_: str) -> bool:
    return type_ in ("half", "float") or integer_bits(type_) is not None


def _computes_real(instruction: Instruction) -> bool:
    return instruction.opcode in FLOAT_ARITHMETIC or (instruction.calls("llvm.") and bool(instruction.result))
