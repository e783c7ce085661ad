"""What Apple's compiler refuses for its types: specification 2.6, 4, 5.1, 5.2.3.6, 5.11 and 6.10.

To clang, `thread` is the generic address space, to which all the others convert. In Metal none converts to another.
Each conversion is an `addrspacecast` in the IR, and those that only serve our library or a copy do not count.
"""

import re
from collections.abc import Iterator
from typing import TypeAlias

from metalloid._msl.frontend.locations import is_ours
from metalloid._msl.ir.debuginfo import Position
from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.module import Function
from metalloid._msl.ir.pointers import Pointers
from metalloid._msl.ir.syntax import attachment
from metalloid._msl.reflect.annotations import Declared, Unit
from metalloid._msl.reflect.calls import return_type
from metalloid._msl.reflect.kernels import BUILTINS, POSITIONS
from metalloid._msl.reflect.overloads import FOR_THREAD
from metalloid._msl.types import FixedArray, Matrix, Opaque, Pointer, Struct, Type, Vector

Found: TypeAlias = Iterator[tuple[Position, str]]

_SPACES = {"1": "device", "3": "threadgroup", "4": "constant", "": "thread"}
_SPACE = re.compile(r"ptr(?: addrspace\((\d)\))?")
# Not from space 1, where clang also keeps literals and variables that have no address space.
_CAST_OF_VARIABLE = re.compile(
    r"addrspacecast \(ptr addrspace\(([34])\) [^()]*(?:\(.*\))? to ptr(?: addrspace\((\d)\))?\)"
)
_WORTH_READING = re.compile(r"addrspacecast|@_ZN5metal\d+(?:atomic|simd|quad)_")
_ATOMIC = re.compile(
    r"_ZN5metal\d+(atomic_(?:fetch_[a-z]+|load|store|exchange|compare_exchange_weak)_explicit)"
)
_SIMD = re.compile(r"_ZN5metal\d+((?:simd|quad)_[a-z_]+)")


def problems(unit: Unit) -> Found:
    stages = dict(unit.entry_points("kernel", "vertex", "fragment"))
    for symbol, stage in stages.items():
        yield from _in_signature(unit, symbol, stage)
    kernels = {symbol for symbol, attributes in unit.attributes.items() if "kernel" in attributes}
    for symbol, function in unit.module.functions.items():
        may_call_kernel = any(f"void @{kernel}(" in function.source.partition("\n")[2] for kernel in kernels)
        if (may_call_kernel or _WORTH_READING.search(function.source)) and _is_users(unit, symbol):
            for instruction, message in _in_body(unit, Function(function.source), kernels):
                location = attachment(instruction, "dbg")
                position = unit.debug.position(location) if location else unit.describe(symbol)[1]
                yield position if position.line else unit.describe(symbol)[1], message


def _is_users(unit: Unit, symbol: str | None) -> bool:
    """Whether the user wrote the function. One that another file defines counts."""
    if symbol not in unit.module.functions:
        return (
            symbol is not None
            and symbol.startswith("_Z")
            and not symbol.startswith(("_ZN5metal", "_ZNK5metal"))
        )
    if not (reference := unit.module.functions[symbol].debug_node):
        return False
    node = unit.debug.node(reference)
    return "DIFlagArtificial" not in node.get("flags", "") and not is_ours(unit.debug.file_of(node))


def _in_signature(unit: Unit, symbol: str, stage: str) -> Found:
    where, result = unit.describe(symbol)[1], return_type(unit, symbol)
    if stage != "kernel":
        for member in _unfit_results(result):
            yield where, f"A {stage} function cannot return a '{member}'.\nReturn plain scalars and vectors."
        return
    if result != Opaque("void"):
        yield where, f"A kernel must return void, not '{result}'.\nWrite its result to a buffer."
    seen: dict[str, Declared] = {}
    first: tuple[str, Declared] | None = None
    for declared in unit.parameters(symbol):
        for attribute in declared.attributes.keys() & BUILTINS:
            if attribute in seen and "function_constant" not in declared.attributes:
                yield (
                    declared.position,
                    f"The kernel takes [[{attribute}]] twice.\nTake it once, and copy it.",
                )
            seen[attribute] = declared
            if attribute in POSITIONS:
                first = first or (attribute, declared)
                if _length(declared.type) != _length(first[1].type):
                    widest = max(declared.type, first[1].type, key=_length)
                    yield (
                        declared.position,
                        f"[[{attribute}]] is a '{declared.type}', but [[{first[0]}]] is a '{first[1].type}'. A "
                        "kernel's positions and sizes must all have as many components.\n"
                        f"Declare both '{widest}', and use the components that you need.",
                    )


def _length(type_: Type) -> int:
    return type_.length if isinstance(type_, Vector) else 1


def _unfit_results(type_: Type) -> Iterator[Type]:
    if isinstance(type_, Struct):
        for field in type_.fields:
            yield from _unfit_results(field.type)
    elif isinstance(type_, FixedArray):
        yield from _unfit_results(type_.element)
    elif isinstance(type_, Matrix | Pointer) or (isinstance(type_, Vector) and type_.packed):
        yield type_


def _space(type_: str) -> str | None:
    pointer = _SPACE.fullmatch(type_)
    return _SPACES.get(pointer[1] or "") if pointer else None


def _in_body(unit: Unit, function: Function, kernels: set[str]) -> Iterator[tuple[Instruction, str]]:
    pointers = Pointers(function)
    made_generic: dict[str, str] = {}  # the space that each such pointer came from
    for cast in (each for each in function if each.opcode == "addrspacecast"):
        source, target = _space(cast.operands[0].type), _space(cast.type)
        if source and target == "thread":
            made_generic |= dict.fromkeys(pointers.derived([str(cast.result)]), source)
        elif source and target and cast.operands[0].value.startswith("%"):
            yield cast, _converted(source, target)
    for instruction in function:
        for source, target in _CAST_OF_VARIABLE.findall(instruction):
            if target:
                yield instruction, _converted(_SPACES[source], _SPACES[target])
            elif instruction.opcode == "getelementptr":
                made_generic |= dict.fromkeys(pointers.derived([str(instruction.result)]), _SPACES[source])
        for number, value in _escaping(unit, instruction):
            variable = _CAST_OF_VARIABLE.search(value)
            if source := made_generic.get(value) or (variable and _SPACES[variable[1]]):
                is_object = number == 0 and _is_method(unit, instruction.callee)
                yield instruction, _called_on(source) if is_object else _converted(source, "thread")
        if message := _refused_call(unit, instruction, kernels):
            yield instruction, message


def _escaping(unit: Unit, instruction: Instruction) -> list[tuple[int, str]]:
    """The operands that it keeps in a variable, returns, or hands to a function of the user's."""
    operands = list(enumerate(instruction.operands))
    if FOR_THREAD in unit.attributes.get(instruction.callee or "", ()):  # Apple would choose another overload
        return []
    if instruction.opcode == "call" and _is_users(unit, instruction.callee):
        by_value = ["byval" in each or "sret" in each for each in instruction.arguments]
        operands = [each for each, is_copy in zip(operands, by_value, strict=True) if not is_copy]
    else:
        operands = operands[:1] if instruction.opcode in ("store", "ret") else []
    return [(number, operand.value) for number, operand in operands if operand.type == "ptr"]


def _is_method(unit: Unit, symbol: str | None) -> bool:
    function = unit.module.functions.get(symbol or "")
    return function is not None and "this" in unit.local_names(function.name).values()


def _converted(source: str, target: str) -> str:
    return (
        f"A pointer or reference to {source} memory is made a '{target}' one, and Metal converts no address space "
        f"to another.\nDeclare it '{source}', or copy the value."
    )


def _called_on(space: str) -> str:
    return (
        f"The object is in {space} memory, but the member function is only for 'thread'.\n"
        f"Write '{space}' after its parameters, or call it on a local copy."
    )


def _refused_call(unit: Unit, call: Instruction, kernels: set[str]) -> str | None:
    if call.callee in kernels:
        return (
            "A kernel cannot be called from Metal code.\nMove its body into a plain function, and call that."
        )
    if not call.calls("_ZN5metal") or _is_users(unit, call.callee) or not call.operands:
        return None
    if (atomic := _ATOMIC.match(str(call.callee))) and "6atomicImE" in str(call.callee):
        return f"Metal has no {atomic[1]} of 64 bits.\nOnly atomic_min_explicit and atomic_max_explicit take a ulong."
    if (
        atomic
        and "fetch" in atomic[1]
        and call.type == "float"
        and _space(call.operands[0].type) == "threadgroup"
    ):
        return (
            "Metal 3.2 adds floats atomically only in device memory.\n"
            "Use a compare-and-swap loop on an atomic_uint, or add up with simd_sum."
        )
    if (simd := _SIMD.match(str(call.callee))) and call.operands[0].type == "i64":
        return f"Metal's {simd[1]} takes no 64-bit integer.\nPass as_type<uint2>(x), or its halves."
    return None
