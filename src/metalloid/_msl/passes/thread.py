"""Wraps a kernel as the one function that the back ends' glue calls, with everything inlined into it:

    void __mt_thread(const char* arguments, const Thread* thread, char* threadgroup_memory)

`arguments` is a block of bytes whose layout the back end chooses. Built-ins come from calls to
`__mt_builtin_<attribute>(thread, axis)`, which the glue defines.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from metalloid._errors import CompileError
from metalloid._msl.ir.layout import leading_type, stated_alignment, variable_type
from metalloid._msl.ir.lines import without_lines
from metalloid._msl.ir.module import (
    Function,
    Instruction,
    Module,
    instructions,
    mentioned_globals,
    split_list,
)
from metalloid._msl.ir.slots import GRID_WORDS, Slot, load_handles
from metalloid._msl.toolchain import llvm
from metalloid._msl.types import Scalar, Type, Vector

from .extract import KERNEL
from .hoist_shuffles import has_shuffles, hoist_shuffles
from .pixel_centres import PIXEL_KERNEL, fold_centres

if TYPE_CHECKING:
    from metalloid._msl.compiler import Entry

THREAD = "__mt_thread"
BUILTIN_PREFIX = "__mt_builtin_"
# What a kernel may ask of the glue and still know nothing of groups. The first two only pass an address on.
GRID_BUILTINS = {
    "buffer",
    "unchanging",
    "thread_position_in_grid",
    "threads_per_grid",
    "grid_origin",
    "grid_size",
}
ASSERT_FAILED = "__mt_assert_failed"
_PURE = "nounwind willreturn nosync speculatable memory"
_READ_GRID = "__mt_read_grid"

_OFFSET = re.compile(r"(\S+) = getelementptr [\w ]*i8, ptr (\S+), i64 (\d+)")
_INTEGER_LOAD = re.compile(r"(\S+) = load i(8|16|32|64), ptr ([^,\s]+)")
_EXPRESSION = re.compile(
    r"\b(getelementptr|ptrtoint|inttoptr|bitcast|trunc|add|sub|xor)((?: \w+)*) \(([^()]*%own\.[^()]*)\)"
)


def thread_module(
    entry: Entry, target: llvm.Machine, slots: Sequence[Slot], known: Mapping[int, int]
) -> Module:
    """`known` maps offsets in the block to bytes that are the same in every launch."""
    module = inlined_module(entry, target, slots, entry.ir(), "instruction_combine", keep_lines=False)
    return simplified_module(module, target, known, keep_lines=False)


def inlined_module(
    entry: Entry, target: llvm.Machine, slots: Sequence[Slot], ir: str, tidy: str, *, keep_lines: bool = True
) -> Module:
    """The first stage of `thread_module`, from the entry's `ir`. `tidy` names the pass that ends it."""
    wrapped = ir + _wrapper(entry, slots) + _grid_reader()
    if f"{BUILTIN_PREFIX}buffer" not in entry.extract.module.declarations:
        wrapped += f"declare ptr @{BUILTIN_PREFIX}buffer(ptr) {_PURE}(none)\n"
    linked = llvm.link(target, wrapped if keep_lines else without_lines(wrapped))
    passes = ("always_inliner", "global_dead_code_eliminate", "sroa", tidy)
    module = Module.parse(str(llvm.run_passes(linked, target, *passes)))
    _give_own_variables(entry, module)
    _answer_library_calls(module)
    if entry.name == PIXEL_KERNEL:
        fold_centres(module.functions[THREAD])
    return module


def simplified_module(
    module: Module, target: llvm.Machine, known: Mapping[int, int], *, keep_lines: bool
) -> Module:
    """The second stage of `thread_module`."""
    for name in (THREAD, _READ_GRID):
        _pin(module.functions[name], known)
    if has_shuffles(module.functions[THREAD]):
        # Now, since the optimiser nests `if (lane >= 2)` inside an earlier `if (lane >= 1)`.
        module = Module.parse(str(llvm.run_passes(llvm.link(target, str(module)), target, "simplify_cfg")))
        hoist_shuffles(module.functions[THREAD], leave_copy=keep_lines)
    simplified = str(llvm.simplify(llvm.link(target, str(module)), target))
    # What could be unrolled has been. LLVM would print a warning for each request that is left.
    return Module.parse(re.sub(r'!"llvm\.loop\.unroll\.(enable|full|count)"', r'!"declined.\1"', simplified))


def with_interior_thread(module: Module, target: llvm.Machine, columns: range) -> Module:
    """Adds `__mt_interior_thread`, for positions whose x is in the range. A stencil's guards and clamps fold in it."""
    position = f"i32 @{BUILTIN_PREFIX}thread_position_in_grid(ptr %thread, i32 0)"
    text = str(module.functions[THREAD]).replace(f"@{THREAD}(", "@__mt_interior_thread(", 1)
    module.add(text.replace(position, f"range(i32 {columns.start}, {columns.stop}) {position}"))
    return simplified_module(module, target, {}, keep_lines=False)


def used_builtins(module: Module) -> set[str]:
    names = mentioned_globals(str(module.functions[THREAD]))
    return {name.removeprefix(BUILTIN_PREFIX) for name in names if name.startswith(BUILTIN_PREFIX)}


def uses_threadgroup_memory(module: Module) -> bool:
    return any("%threadgroup" in instruction for instruction in module.functions[THREAD])


def knows_of_groups(module: Module) -> bool:
    return uses_threadgroup_memory(module) or not used_builtins(module) <= GRID_BUILTINS


def has_local_memory(module: Module) -> bool:
    return any(instruction.opcode == "alloca" for instruction in module.functions[THREAD])


def instruction_count(module: Module) -> int:
    return sum(len(block.instructions) for block in module.functions[THREAD].blocks)


def has_choices(module: Module) -> bool:
    """Whether the thread compares, clamps or wraps integers, as code that minds a grid's edges does."""
    text = str(module.functions[THREAD])
    return bool(re.search(r"= (icmp|[su]rem|and) |@llvm\.([su](min|max)|usub\.sat)", text))


def _wrapper(entry: Entry, slots: Sequence[Slot]) -> str:
    lines, arguments = [], {}
    for parameter, slot in zip(entry.signature.parameters, slots, strict=True):
        name = f"%argument{parameter.position}"
        place = f"getelementptr inbounds i8, ptr %arguments, i64 {slot.offset}"
        if slot.holds == "value":
            lines += [f"{name} = {place}"]
        elif slot.holds in ("texture", "sampler"):
            lines += load_handles(name, slot)
        elif slot.holds == "address":
            lines += [
                f"{name}.slot = {place}",
                f"{name}.address = load ptr, ptr {name}.slot, align 8",
                f"{name} = call ptr @{BUILTIN_PREFIX}buffer(ptr {name}.address)",
            ]
        else:
            lines += [
                f"{name}.slot = {place}",
                f"{name}.offset = load i32, ptr {name}.slot, align 4",
                f"{name} = getelementptr inbounds i8, ptr %threadgroup, i32 {name}.offset",
            ]
        arguments[parameter.position] = f"ptr {name}"
    declared = entry.extract.module.functions[KERNEL].parameters
    for builtin in entry.signature.builtins:
        name = f"%argument{builtin.position}"
        lines += [
            f"{name} = alloca [4 x i32], align 16",
            *_store_builtin(builtin.attribute, builtin.type, name),
        ]
        type_ = declared[builtin.position].rpartition(" ")[0]
        if isinstance(builtin.type, Scalar):
            lines.append(f"{name}.value = load {leading_type(type_)}, ptr {name}")
            name += ".value"
        arguments[builtin.position] = f"{type_} {name}"
    attributes = {builtin.attribute for builtin in entry.signature.builtins}
    for variable, attribute, type_of_variable in entry.builtin_variables:
        lines += _store_builtin(attribute, type_of_variable, f"@{variable.symbol}")
        attributes.add(attribute)
    for position in set(range(len(declared))) - arguments.keys():  # removed by a function constant
        type_ = declared[position].rpartition(" ")[0]
        if "byval" in type_:
            lines.append(f"%absent{position} = alloca [256 x i8], align 32")
        arguments[position] = (
            f"{type_} %absent{position}" if "byval" in type_ else f"{leading_type(type_)} zeroinitializer"
        )
    lines.append(f"call void @{KERNEL}({', '.join(arguments[i] for i in sorted(arguments))})")
    return "\n".join(
        [
            *(f"declare i32 @{BUILTIN_PREFIX}{name}(ptr, i32) {_PURE}(argmem: read)" for name in attributes),
            f"define void @{THREAD}(ptr noalias readonly %arguments, ptr noalias %thread, ptr %threadgroup)"
            " convergent nounwind alwaysinline {",
            *(f"  {line}" for line in lines),
            "  ret void\n}\n",
        ]
    )


def _store_builtin(attribute: str, type_: Type, destination: str) -> list[str]:
    element, length = (type_.element, type_.length) if isinstance(type_, Vector) else (type_, 1)
    integer, lines = f"i{8 * element.size}", []
    for axis in range(length):
        name = f"%{destination[1:]}.{axis}"
        lines += [
            f"{name}.wide = call i32 @{BUILTIN_PREFIX}{attribute}(ptr %thread, i32 {axis})",
            f"{name} = {'bitcast' if element.size == 4 else 'trunc'} i32 {name}.wide to {integer}",
            f"{name}.place = getelementptr inbounds {integer}, ptr {destination}, i32 {axis}",
            f"store {integer} {name}, ptr {name}.place",
        ]
    return lines


def _grid_reader() -> str:
    """The glue reads the grid through this, so that its sizes can be pinned like any argument."""
    words = "".join(
        f"  %from{i} = getelementptr inbounds i32, ptr %arguments, i32 {i}\n"
        f"  %word{i} = load i32, ptr %from{i}, align 4\n"
        f"  %to{i} = getelementptr inbounds i32, ptr %grid, i32 {i}\n"
        f"  store i32 %word{i}, ptr %to{i}, align 4\n"
        for i in range(GRID_WORDS)
    )
    return f"define void @{_READ_GRID}(ptr %arguments, ptr %grid) alwaysinline {{\n{words}  ret void\n}}\n"


def constant_offsets(function: Function, base: str) -> dict[str, int]:
    """The pointers that lie a constant number of bytes past `base`."""
    offsets = {base: 0}
    for instruction in function:
        step = _OFFSET.match(instruction)
        if step and step[2] in offsets:
            offsets[step[1]] = offsets[step[2]] + int(step[3])
    return offsets


def _pin(function: Function, known: Mapping[int, int]) -> None:
    offsets = constant_offsets(function, "%arguments")

    def replace(instruction: Instruction) -> list[str] | None:
        load = _INTEGER_LOAD.match(instruction)
        if not load or load[3] not in offsets:
            return None
        span = range(offsets[load[3]], offsets[load[3]] + int(load[2]) // 8)
        if not all(offset in known for offset in span):
            return None
        value = int.from_bytes(bytes(known[offset] for offset in span), "little", signed=True)
        return [f"{load[1]} = add i{load[2]} {value}, 0"]

    if known:
        function.rewrite(replace)


def _answer_library_calls(module: Module) -> None:
    """The library asks for the lane without knowing the thread, and a thread must end at a failed assert."""
    thread = module.functions[THREAD]
    if "__mt_lane" in module.declarations:
        builtin = f"@{BUILTIN_PREFIX}thread_index_in_simdgroup"
        module.add(f"declare i32 {builtin}(ptr, i32) {_PURE}(argmem: read)")
        thread.rewrite(lambda call: [call.replace("@__mt_lane()", f"{builtin}(ptr %thread, i32 0)")])
    for name in module.declarations.keys() & {f"{BUILTIN_PREFIX}buffer", f"{BUILTIN_PREFIX}unchanging"}:
        module.add(f"declare ptr @{name}(ptr) {_PURE}(none)")
    for number, block in enumerate(thread.blocks if ASSERT_FAILED in module.declarations else ()):
        for index, instruction in enumerate(block.instructions):
            if instruction.callee == ASSERT_FAILED:
                thread.split(block, index + 1, f"unreached.{number}")
                block.instructions[-1] = Instruction("ret void")
                break


def _give_own_variables(entry: Entry, module: Module) -> None:
    """Moves threadgroup variables into the group's memory, and program-scope built-ins onto the stack."""
    places = {
        variable.symbol: f"getelementptr inbounds i8, ptr %threadgroup, i64 {offset}"
        for variable, offset in entry.threadgroup_variables
    }
    for variable, _, _ in entry.builtin_variables:
        places[variable.symbol] = f"alloca [{variable.size} x i8], align {variable.alignment}"
    if not places:
        return
    filling: list[str] = []
    for name, line in module.variables.items():  # such as `threadgroup float* halves[] = {a, b}`
        if name not in places and places.keys() & mentioned_globals(line):
            type_ = variable_type(line)
            places[name] = f"alloca {type_}, align {stated_alignment(line)}"
            filling += _store_constant(split_list(line[line.index(type_) :])[0], f"@{name}", f"%fill.{name}")
    for name in places:
        module.variables.pop(name, None)
    thread = module.functions[THREAD]
    for function in module.functions.values():
        if function is not thread and places.keys() & mentioned_globals(function.source):
            raise CompileError(
                f"{entry.signature.file}:{entry.signature.line}: error: '{entry.signature.name}' uses a "
                "threadgroup variable or a program-scope built-in in a recursive function, which is not "
                "supported.\nPass it to that function as an argument."
            )

    prologue = [f"%own.{name} = {place}" for name, place in places.items()]
    numbers = itertools.count()
    mention = re.compile("@(" + "|".join(map(re.escape, places)) + r")(?![\w.])")

    def hoist(expression: re.Match[str]) -> str:
        opcode, flags, operands = expression.groups()
        if opcode in ("add", "sub", "xor"):
            operands = re.sub(r", i\d+ ", ", ", operands)
        name = f"%own.{next(numbers)}"
        prologue.append(f"{name} = {opcode}{flags} {operands}")
        return name

    def localise(instruction: str) -> list[str]:
        line, changes = mention.subn(r"%own.\1", instruction)
        while changes:  # a constant expression cannot hold what is no longer a constant
            line, changes = _EXPRESSION.subn(hoist, line)
        return [line]

    thread.blocks[0].instructions[:0] = instructions(*filling)
    thread.rewrite(localise)
    thread.blocks[0].instructions[:0] = instructions(*prologue)


def _store_constant(constant: str, destination: str, name: str) -> list[str]:
    """Stores a typed constant member by member."""
    type_ = leading_type(constant)
    value = constant[len(type_) :].strip().removeprefix("<")
    if not value.startswith(("[", "{")):
        return [f"store {constant}, ptr {destination}"]
    lines = []
    for i, member in enumerate(split_list(value[1:])):
        lines.append(f"{name}.{i} = getelementptr {type_}, ptr {destination}, i32 0, i32 {i}")
        lines += _store_constant(member, f"{name}.{i}", f"{name}.{i}")
    return lines
