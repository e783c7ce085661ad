"""Keeps a kernel's mistakes in its IR until the hooks are in. Inlining alone would fold some of them away."""

import re

from metalloid._backends.check.tables import FAST_FUNCTIONS
from metalloid._errors import CompileError
from metalloid._msl.ir.instruction import Instruction, instructions
from metalloid._msl.ir.layout import array_shape, measure, struct_members
from metalloid._msl.ir.module import Function, Module
from metalloid._msl.ir.syntax import by_value_type, stated_alignment, without_attributes

from .build import CheckBuild
from .instrument import KEEP

_FAST_FUNCTION = re.compile(r"5metal4__mt4math\d+fast_(" + "|".join(FAST_FUNCTIONS) + ")Ef")
# What clang promises of a correct kernel. The other flags come only from the optimiser, which has not run.
_BROKEN_FLAGS = ("inbounds", "nusw", "nuw", "nsw")
_BROKEN_ATTRIBUTES = ("nonnull", "dereferenceable", "dereferenceable_or_null")
_MARKS = f"""
declare void @{KEEP}(ptr, i32)
declare void @__mt_check_fast(i32, float, float, i32)
declare void @__mt_check_member(i64, i64, i32)
"""
_TRAPS = ("llvm.trap", "llvm.debugtrap", "llvm.ubsantrap", "llvm.assume")


def hide_constants(build: CheckBuild) -> None:
    """While they are variables, the inliner cannot fold a read past the end of one into nothing."""
    variables = build.module.variables
    build.hidden_constants = {name for name, line in variables.items() if line.is_constant}
    variables.update({name: variables[name].with_constness(False) for name in build.hidden_constants})


def restore_constants(build: CheckBuild) -> None:
    variables = build.module.variables
    for name in build.hidden_constants & variables.keys():
        variables[name] = variables[name].with_constness(True)


def preserve_mistakes(build: CheckBuild) -> None:
    """Takes back the promises that a wrong kernel breaks, and marks what inlining would dissolve."""
    for function in build.module.functions.values():
        _preserve(build, function)
    build.module.add(_MARKS)


def _preserve(build: CheckBuild, function: Function) -> None:
    entry, declared = build.entry, {}
    if function.name in entry.extract.origins and function.blocks[0].instructions[0].opcode == "alloca":
        unit, symbol = entry.extract.origins[function.name]
        declared = unit.local_names(symbol)
    keeps = []
    is_fast = _FAST_FUNCTION.search(function.name)

    def edit(instruction: Instruction) -> list[str]:
        if instruction.opcode == "alloca":
            if not instruction.has_fixed_length:
                raise CompileError(
                    f"{entry.signature.file}:{entry.signature.line}: error: '{entry.signature.name}' has a "
                    "local array whose length is not a constant, which Metal does not allow.\nGive it a fixed length."
                )
            name = declared.get(re.sub(r"v\d+\.", "", str(instruction.result)))
            if name and _is_array(build.module, instruction.allocated_type):
                keeps.append(f"call void @{KEEP}(ptr {instruction.result}, i32 {len(build.local_names)})")
                build.local_names.append(name)
            return [instruction]
        if instruction.callee in _TRAPS:
            return []
        lines = [without_attributes(instruction, *_BROKEN_FLAGS, *_BROKEN_ATTRIBUTES)]
        if not is_fast and (fast := _FAST_FUNCTION.search(instruction.callee or "")):
            x, y, *_ = *(operand.value for operand in instruction.operands), "0.0"
            arguments = f"i32 {FAST_FUNCTIONS.index(fast[1])}, float {x}, float {y}, i32 0"
            lines.insert(0, f"call void @__mt_check_fast({arguments}){instruction.attachments}")
        return lines

    if declared:  # the user's own code
        _watch_members(function)
    function.rewrite(edit)
    function.header = without_attributes(function.header, *_BROKEN_ATTRIBUTES)
    first = function.blocks[0].instructions
    start = next(i for i, each in enumerate(first) if each.opcode != "alloca")
    # SROA would drop an access at a constant index past the end. It leaves an array alone that a call is given.
    first[start:start] = instructions(*keeps)


def _watch_members(function: Function) -> None:
    """An index past an array in a struct may still be inside the variable. One of length 1 stands for any length."""
    members: set[str | None] = set()
    elements: dict[str | None, str] = {}

    def edit(instruction: Instruction) -> list[str] | None:
        gep = instruction.gep
        if gep and len(gep.indices) == 2 and gep.indices[0].integer == 0:
            is_subscript = gep.indices[1].type == "i64"  # an i32 is clang's own index, as in an initialiser
            if not (shape := array_shape(gep.type)):
                members.add(instruction.result)
            elif is_subscript and gep.base.value in members and shape[0] > 1 and not array_shape(shape[1]):
                elements[instruction.result] = f"{gep.indices[1]}, i64 {shape[0]}"
        elif instruction.opcode in ("load", "store") and instruction.pointer in elements:
            check = f"call void @__mt_check_member({elements[instruction.pointer]}, i32 0)"
            return [check + instruction.attachments, instruction]
        return None

    function.rewrite(edit)


def _is_array(module: Module, type_: str) -> bool:
    """`T[n]` or `array<T, n>`, but not a matrix."""
    members = struct_members(module, type_) or []
    if len(members) == 1 and (shape := array_shape(members[0])):
        return shape[0] > 4 or "%" not in shape[1]
    return array_shape(type_) is not None


def copy_by_value_parameters(build: CheckBuild) -> None:
    """In a function that was not inlined. Left to the calling convention, the copy would be in no known place."""
    for function in build.module.functions.values():
        function.rewrite(lambda call: [without_attributes(call, "byval")] if call.opcode == "call" else None)
        for parameter in function.parameters:
            if type_ := by_value_type(parameter):
                name, size = parameter.split()[-1], measure(build.module, type_)[0]
                function.header = function.header.replace(parameter, f"ptr {name}.given")
                function.blocks[0].instructions[:0] = instructions(
                    f"{name} = alloca {type_}, align {max(32, stated_alignment(parameter))}",
                    f"call void @llvm.memcpy.p0.p0.i64(ptr {name}, ptr {name}.given, i64 {size}, i1 false)",
                )
