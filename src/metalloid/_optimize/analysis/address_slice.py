"""Slices a footprint down to its trace: a function that tells of every access that a thread may make, and makes none.

    void __mt_trace(const char* arguments, const Thread* thread, Walk* walk)

Each number and pointer is computed together with its *taint*: 0 if the value is certain, else why it is not.
A tainted branch is taken both ways. So blocks run in one fixed order, each if a branch has asked for it, and
where two ways bring different values to one phi, that is tainted too.

A loop that only data can end is run once, with all that it carries tainted.

The argument block is followed by a block of the same size that holds the taint of each of its bytes.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from metalloid._msl.ir.cfg import Cycle, edges_of, nested_order
from metalloid._msl.ir.instruction import FAST_MATH_FLAGS, INTEGER_ARITHMETIC, Instruction
from metalloid._msl.ir.layout import integer_bits, measure, stored_size
from metalloid._msl.ir.module import Block
from metalloid._msl.ir.pointers import Pointers
from metalloid._msl.ir.syntax import Operand
from metalloid._msl.passes.arithmetic import by_metal_rules
from metalloid._msl.passes.pipeline import Build
from metalloid._msl.passes.symbols import BUFFER, BUILTIN_PREFIX, THREAD

from .marks import ACCESS, WORK
from .stages import FROM_DATA
from .static_taint import StaticTaint

_CASTS = {"zext", "sext", "trunc", "ptrtoint", "inttoptr"}
_INTRINSIC = re.compile(
    r"llvm\.(?:[su]m(?:in|ax)|abs|ctpop|ctlz|cttz|bitreverse|bswap|fsh[lr]|[su](?:add|sub)\.sat|[su]cmp)\.i[\di.]+"
)
_FLOAT_OPERATIONS = {"fadd", "fsub", "fmul", "fdiv", "fneg", "fcmp", "sitofp", "uitofp", "bitcast"}
_FLOAT_INTRINSIC = re.compile(
    r"llvm\.(?:fabs|floor|ceil|trunc|rint|round|roundeven|minnum|maxnum|fma|fmuladd|fpto[su]i\.sat\.i\d+)\.f32"
)
_DATA_LOOP_TURNS = 8  # a guess, for the count of work
_DECLARATIONS = """
declare void @__mt_touch(ptr, i32, i64, i32, i32)
declare i32 @__mt_float_taint(ptr)
declare void @__mt_spend(ptr, i32)
declare i32 @__mt_may_loop(ptr)
"""


@dataclass(kw_only=True)
class TraceBuild(Build):
    block_bytes: int


def slice_addresses(build: TraceBuild) -> None:
    text = _Tracer(build).function()
    del build.module.functions[THREAD]
    build.module.add(_DECLARATIONS + text)


def _is_tracked(type_: str) -> bool:
    return type_ in ("ptr", "float") or integer_bits(type_) is not None


def _zero(type_: str) -> str:
    return "zeroinitializer"


class _Tracer:
    def __init__(self, build: TraceBuild) -> None:
        self._module, self._block_bytes = build.module, build.block_bytes
        self._data_loops, self._weight = StaticTaint(build.module).data_loops, 1
        function = build.module.functions[THREAD]
        self._pointers = Pointers(function)
        self._blocks = {block.label: block for block in function.blocks}
        self._edges = edges_of(function)
        self._first = function.blocks[0].label
        self._slots: dict[str, str] = {}  # every value has one on the stack, for LLVM to sort out
        self._slot_names: dict[tuple[str, str], str] = {}
        self._lines: list[str] = []

    def function(self) -> str:
        self._set("asked", self._first, "i1", "true")
        self._run(nested_order(self._edges, self._first))
        slots = (
            f"{name} = alloca {type_}\n  store {type_} {_zero(type_)}, ptr {name}"
            for name, type_ in self._slots.items()
        )
        body = "\n  ".join([*slots, *self._lines, "br label %end", "end:", "ret void"])
        header = (
            "define void @__mt_trace(ptr noalias readonly %arguments, ptr %thread, ptr %walk) alwaysinline"
        )
        return f"{header} {{\nstart:\n  {body}\n}}\n"

    def _emit(self, expression: str) -> str:
        name = f"%t{len(self._lines)}"
        self._lines.append(f"{name} = {expression}")
        return name

    def _slot(self, role: str, name: str, type_: str) -> str:
        slot = self._slot_names.setdefault((role, name), f"%slot{len(self._slot_names)}")
        self._slots[slot] = type_
        return slot

    def _set(self, role: str, name: str, type_: str, value: str) -> None:
        self._lines.append(f"store {type_} {value}, ptr {self._slot(role, name, type_)}")

    def _get(self, role: str, name: str, type_: str) -> str:
        return self._emit(f"load {type_}, ptr {self._slot(role, name, type_)}")

    def _read(self, type_: str, operand: str) -> tuple[str, str]:
        """The value and its taint."""
        if operand in self._pointers.definitions:
            return self._get("value", operand, type_), self._get("taint", operand, "i32")
        if operand in ("undef", "poison", "%threadgroup"):
            return _zero(type_), str(FROM_DATA)
        return operand, "0"

    def _typed(self, operand: Operand) -> tuple[str, str]:
        return self._read(*operand)

    def _either(self, *taints: str) -> str:
        total = "0"
        for taint in taints:
            total = self._emit(f"or i32 {total}, {taint}")
        return total

    def _if(self, condition: str) -> str:
        """Starts code that runs under the condition, and gives the label that `_end_if` takes."""
        label = f"b{len(self._lines)}"
        self._lines += [f"br i1 {condition}, label %{label}.then, label %{label}", f"{label}.then:"]
        return label

    def _end_if(self, label: str) -> None:
        self._lines += [f"br label %{label}", f"{label}:"]

    def _run(self, parts: Sequence[str | Cycle]) -> None:
        for part in parts:
            if isinstance(part, Cycle):
                self._run_loop(part)
            else:
                label = self._if(self._get("asked", part, "i1"))
                self._run_block(self._blocks[part])
                self._end_if(label)

    def _run_loop(self, loop: Cycle) -> None:
        if loop.header in self._data_loops:
            outer, self._weight = self._weight, min(self._weight * _DATA_LOOP_TURNS, _DATA_LOOP_TURNS**2)
            self._run(loop.body)
            self._set("asked", loop.header, "i1", "false")
            self._weight = outer
            return
        top = f"loop{len(self._lines)}"
        self._end_if(top)
        self._run(loop.body)
        done = self._if(self._get("asked", loop.header, "i1"))
        allowed = self._emit("call i32 @__mt_may_loop(ptr %walk)")
        self._lines += [
            f"br i1 {self._emit(f'icmp ne i32 {allowed}, 0')}, label %{top}, label %end",
            f"{done}:",
        ]

    def _run_block(self, block: Block) -> None:
        self._set("asked", block.label, "i1", "false")
        for instruction in block.instructions[:-1]:
            if instruction.callee == ACCESS:
                self._touch(*instruction.operands[::2])
            elif instruction.callee == WORK:
                amount = self._emit(f"mul i32 {self._typed(instruction.operands[0])[0]}, {self._weight}")
                self._lines.append(f"call void @__mt_spend(ptr %walk, i32 {amount})")
            elif name := instruction.result:
                is_carried = instruction.opcode == "phi" and block.label in self._data_loops
                computed = None if is_carried else self._compute(instruction)
                self._set("taint", name, "i32", computed[2] if computed else str(FROM_DATA))
                if computed:
                    self._set("value", name, *computed[:2])
        self._branch(block)

    def _touch(self, site: Operand, pointer: Operand, is_made: Operand) -> None:
        made, made_taint = self._typed(is_made)
        label = self._if(self._emit(f"or i1 {made}, {self._emit(f'icmp ne i32 {made_taint}, 0')}"))
        address, taint = self._typed(pointer)
        address = self._emit(f"ptrtoint ptr {address} to i64")
        doubt = self._either(made_taint, self._get("forked", "", "i32"))
        self._lines.append(
            f"call void @__mt_touch(ptr %walk, i32 {site.value}, i64 {address}, i32 {taint}, i32 {doubt})"
        )
        self._end_if(label)

    def _branch(self, block: Block) -> None:
        last = block.instructions[-1]
        if last.opcode != "br" or not last.operands:
            for successor in block.successors:
                self._ask_for(successor, block)
            return
        condition, taint = self._typed(last.operands[0])
        self._set("forked", "", "i32", self._either(self._get("forked", "", "i32"), taint))
        is_tainted = self._emit(f"icmp ne i32 {taint}, 0")
        for wanted, target in zip(("true", "false"), last.targets, strict=True):
            chosen = self._emit(f"icmp eq i1 {condition}, {wanted}")
            label = self._if(self._emit(f"or i1 {chosen}, {is_tainted}"))
            self._ask_for(target, block)
            self._end_if(label)

    def _ask_for(self, label: str, source: Block) -> None:
        again = self._get("asked", label, "i1")
        target = self._blocks[label]
        for phi in target.instructions[: target.phi_count]:
            name, type_ = str(phi.result), phi.type
            if not _is_tracked(type_):
                continue
            value, taint = self._read(type_, next(v for v, block in phi.incoming if block == source.label))
            differs = self._differ(type_, value, self._get("brought", name, type_))
            clash = self._emit(f"select i1 {differs}, i32 {self._get('forked', '', 'i32')}, i32 0")
            earlier = self._either(clash, self._get("brought taint", name, "i32"))
            earlier = self._emit(f"select i1 {again}, i32 {earlier}, i32 0")
            self._set("brought", name, type_, value)
            self._set("brought taint", name, "i32", self._either(taint, earlier))
        self._set("asked", label, "i1", "true")

    def _compute(self, instruction: Instruction) -> tuple[str, str, str] | None:
        """The type, value and taint of the result. None for what only the data can tell.

        Flags are left out, since a tainted value is arbitrary and may break what they promise.
        """
        opcode, name, operands = instruction.opcode, str(instruction.result), instruction.operands
        type_ = instruction.type
        if not _is_tracked(type_) or not all(_is_tracked(operand.type) for operand in operands):
            return None
        if opcode in _FLOAT_OPERATIONS or _FLOAT_INTRINSIC.fullmatch(instruction.callee or ""):
            return self._on_floats(instruction)
        if opcode == "call":
            return self._call(instruction)
        if opcode == "select":
            return self._select(*operands)
        if gep := instruction.gep:
            listed, taint = self._listed(operands)
            return "ptr", self._emit(f"getelementptr {gep.type}, {listed}"), taint
        if opcode == "phi":
            return type_, self._get("brought", name, type_), self._get("brought taint", name, "i32")
        if opcode == "load":
            return self._load(type_, instruction.pointer)
        if opcode == "freeze":
            return type_, *self._typed(operands[0])
        if opcode in _CASTS:
            value, taint = self._typed(operands[0])
            return type_, self._emit(f"{opcode} {operands[0].type} {value} to {type_}"), taint
        if opcode in INTEGER_ARITHMETIC or opcode == "icmp":
            operation = f"icmp {instruction.predicate}" if opcode == "icmp" else opcode
            return self._binary(operation, operands[0].type, *map(self._typed, operands))
        return None

    def _differ(self, type_: str, first: str, second: str) -> str:
        if type_ == "float":
            type_, first, second = (
                "i32",
                *(self._emit(f"bitcast float {each} to i32") for each in (first, second)),
            )
        return self._emit(f"icmp ne {type_} {first}, {second}")

    def _on_floats(self, instruction: Instruction) -> tuple[str, str, str] | None:
        """These round alike on every device whose code is ours, unless fast math allows otherwise or they give NaN."""
        if FAST_MATH_FLAGS.intersection(instruction.flags):
            return None
        read = {operand.value: self._typed(operand) for operand in instruction.operands}
        own = instruction.bare.without_flags(["nneg"]).with_values(
            {name: value for name, (value, _) in read.items()}
        )
        value = self._emit(own.partition(" = ")[2])
        taints = [taint for _, taint in read.values()] + [self._emit("call i32 @__mt_float_taint(ptr %walk)")]
        if instruction.type == "float":
            taints.append(self._emit(f"zext i1 {self._emit(f'fcmp uno float {value}, 0.0')} to i32"))
        return instruction.type, value, self._either(*taints)

    def _listed(self, operands: Sequence[Operand]) -> tuple[str, str]:
        read = [(operand.type, *self._typed(operand)) for operand in operands]
        return ", ".join(f"{type_} {value}" for type_, value, _ in read), self._either(*(d for *_, d in read))

    def _binary(
        self, opcode: str, type_: str, left: tuple[str, str], right: tuple[str, str]
    ) -> tuple[str, str, str]:
        taint = self._either(left[1], right[1])
        if type_ == "i1" and opcode in ("and", "or"):  # one certain operand may settle it
            for value, own_taint in (left, right):
                settles = self._emit(f"icmp eq i1 {value}, {int(opcode == 'or')}")
                settles = self._emit(f"and i1 {settles}, {self._emit(f'icmp eq i32 {own_taint}, 0')}")
                taint = self._emit(f"select i1 {settles}, i32 0, i32 {taint}")
        # Tainted values are arbitrary, so what the optimiser has proved of a divisor or a shift no longer holds.
        name = f"%t{len(self._lines)}"
        self._lines += by_metal_rules(Instruction(f"{name} = {opcode} {type_} {left[0]}, {right[0]}"))
        return "i1" if opcode.startswith("icmp") else type_, name, taint

    def _select(self, *operands: Operand) -> tuple[str, str, str]:
        type_ = operands[1].type
        (condition, taint), (first, first_taint), (second, second_taint) = map(self._typed, operands)
        chosen_taint = self._emit(f"select i1 {condition}, i32 {first_taint}, i32 {second_taint}")
        differs = self._differ(type_, first, second)
        both = self._either(self._emit(f"select i1 {differs}, i32 {taint}, i32 0"), first_taint, second_taint)
        certain = self._emit(f"icmp eq i32 {taint}, 0")
        value = self._emit(f"select i1 {condition}, {type_} {first}, {type_} {second}")
        return type_, value, self._emit(f"select i1 {certain}, i32 {chosen_taint}, i32 {both}")

    def _call(self, call: Instruction) -> tuple[str, str, str] | None:
        callee = call.callee or ""
        if callee == BUFFER:
            return "ptr", *self._typed(call.operands[0])
        if callee.startswith(BUILTIN_PREFIX):
            return (
                "i32",
                self._emit(f"call i32 @{callee}(ptr %thread, i32 {call.operands[1].value})"),
                "0",
            )
        if not _INTRINSIC.fullmatch(callee):
            return None
        type_, arguments = call.type, call.operands
        if callee.startswith(("llvm.abs", "llvm.ctlz", "llvm.cttz")):  # defined for every operand
            listed, taint = self._listed(arguments[:1])
            listed += ", i1 false"
        else:
            listed, taint = self._listed(arguments)
        return type_, self._emit(f"call {type_} @{callee}({listed})"), taint

    def _load(self, type_: str, pointer: str) -> tuple[str, str, str] | None:
        """Only the argument block and the program's own constants are known beforehand."""
        origin, *others = self._pointers.origins(pointer) or [""]
        variable = self._module.variables.get(origin[1:]) if origin.startswith("@") else None
        if others or not (origin == "%arguments" or (variable and variable.is_constant)):
            return None
        size = stored_size(self._module, type_)
        extent = measure(self._module, variable.type)[0] if variable else self._block_bytes
        if size > extent:
            return None
        address, taint = self._read("ptr", pointer)
        address, start = (self._emit(f"ptrtoint ptr {each} to i64") for each in (address, origin))
        offset = self._emit(f"sub i64 {address}, {start}")
        inside = self._emit(f"icmp ule i64 {offset}, {extent - size}")
        offset = self._emit(f"select i1 {inside}, i64 {offset}, i64 0")
        place = self._emit(f"getelementptr i8, ptr {origin}, i64 {offset}")
        taints = [taint, self._emit(f"select i1 {inside}, i32 0, i32 {FROM_DATA}")]
        for byte in range(0 if variable else size):
            mark = self._emit(f"getelementptr i8, ptr {place}, i64 {extent + byte}")
            taints.append(self._emit(f"zext i8 {self._emit(f'load i8, ptr {mark}')} to i32"))
        return type_, self._emit(f"load {type_}, ptr {place}, align 1"), self._either(*taints)
