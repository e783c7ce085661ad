"""Turns a footprint into a function that tells of every access that a thread may make, and makes none:

    void __mt_trace(const char* arguments, const Thread* thread, Walk* walk)

Each integer and pointer is computed together with its *doubt*: 0 if the value is certain, else why it is not.
A branch in doubt is taken both ways. So blocks run in one fixed order, each if a branch has asked for it, and
where two ways bring different values to one phi, that is in doubt too.

The argument block is followed by a block of the same size that holds the doubt of each of its bytes.
"""

import re
from collections.abc import Sequence

from metalloid._msl.ir.accesses import source_position, stored_size, value_of
from metalloid._msl.ir.cfg import Cycle, edges_of, nested_order
from metalloid._msl.ir.layout import leading_type, measure, variable_type
from metalloid._msl.ir.module import Block, Instruction, Module
from metalloid._msl.ir.pointers import Pointers, incoming
from metalloid._msl.passes.arithmetic import follow_metal_rules
from metalloid._msl.passes.thread import BUILTIN_PREFIX, THREAD
from metalloid._optimize.obstacles import Site

from .footprint import ACCESS, WORK, Footprint

FROM_DATA = 1  # as in _optimize/tracker.h

_TRACKED = re.compile(r"ptr|i\d+")
_PROMISES = re.compile(r"\b(?:nuw|nsw|nusw|exact|inbounds|disjoint|nneg|samesign) ")
_BINARY = {"add", "sub", "mul", "udiv", "sdiv", "urem", "srem", "shl", "lshr", "ashr", "and", "or", "xor"}
_CASTS = {"zext", "sext", "trunc", "ptrtoint", "inttoptr"}
_INTRINSIC = re.compile(
    r"llvm\.(?:[su]m(?:in|ax)|abs|ctpop|ctlz|cttz|bitreverse|bswap|fsh[lr]|[su](?:add|sub)\.sat|[su]cmp)\.i[\di.]+"
)
_DECLARATIONS = """
declare void @__mt_touch(ptr, i32, i32, i64, i64, i32)
declare void @__mt_spend(ptr, i32)
declare i32 @__mt_may_loop(ptr, i32)
"""


def make_trace(footprint: Footprint, block_bytes: int, *, exact: bool = False) -> Module:
    """Uses up the footprint's module, and adds the loops' lines to its sites.

    With `exact`, an access that follows a branch in doubt is in doubt too, since it may not be made.
    """
    module = footprint.module
    text = _Tracer(footprint, block_bytes, exact).function()
    module.functions = {name: function for name, function in module.functions.items() if name != THREAD}
    module.add(_DECLARATIONS + text)
    return module


def _zero(type_: str) -> str:
    return "null" if type_ == "ptr" else "0"


class _Tracer:
    def __init__(self, footprint: Footprint, block_bytes: int, exact: bool) -> None:
        self._exact = exact
        self._module, self._sites, self._block_bytes = footprint.module, footprint.sites, block_bytes
        function = footprint.module.functions[THREAD]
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
        """The value and its doubt."""
        if operand in self._pointers.definitions:
            return self._get("value", operand, type_), self._get("doubt", operand, "i32")
        if operand in ("undef", "poison"):
            return _zero(type_), str(FROM_DATA)
        return operand, "0"

    def _typed(self, operand: str) -> tuple[str, str]:
        return self._read(leading_type(operand), value_of(operand))

    def _either(self, *doubts: str) -> str:
        total = "0"
        for doubt in doubts:
            total = self._emit(f"or i32 {total}, {doubt}")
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
        lines = (source_position(self._module, each) for each in self._blocks[loop.header].instructions)
        self._sites.append(Site(*next((position for position in lines if position[1]), ("", 0))))
        site, top = len(self._sites) - 1, f"loop{len(self._lines)}"
        self._end_if(top)
        self._run(loop.body)
        done = self._if(self._get("asked", loop.header, "i1"))
        allowed = self._emit(f"call i32 @__mt_may_loop(ptr %walk, i32 {site})")
        self._lines += [
            f"br i1 {self._emit(f'icmp ne i32 {allowed}, 0')}, label %{top}, label %end",
            f"{done}:",
        ]

    def _run_block(self, block: Block) -> None:
        self._set("asked", block.label, "i1", "false")
        for instruction in block.instructions[:-1]:
            if instruction.callee == ACCESS:
                self._touch(*instruction.arguments)
            elif instruction.callee == WORK:
                amount = self._typed(instruction.arguments[0])[0]
                self._lines.append(f"call void @__mt_spend(ptr %walk, i32 {amount})")
            elif name := instruction.result:
                computed = self._compute(instruction)
                self._set("doubt", name, "i32", computed[2] if computed else str(FROM_DATA))
                if computed:
                    self._set("value", name, *computed[:2])
        self._branch(block)

    def _touch(self, site: str, writes: str, pointer: str, size: str, is_made: str) -> None:
        made, made_doubt = self._typed(is_made)
        label = self._if(self._emit(f"or i1 {made}, {self._emit(f'icmp ne i32 {made_doubt}, 0')}"))
        (address, doubt), (length, length_doubt) = self._typed(pointer), self._typed(size)
        if leading_type(size) != "i64":
            length = self._emit(f"zext {leading_type(size)} {length} to i64")
        address = self._emit(f"ptrtoint ptr {address} to i64")
        if self._exact:
            doubt = self._either(doubt, made_doubt, self._get("forked", "", "i32"))
        self._lines.append(
            f"call void @__mt_touch(ptr %walk, i32 {value_of(site)}, i32 {int(value_of(writes) == 'true')}, "
            f"i64 {address}, i64 {length}, i32 {self._either(doubt, length_doubt)})"
        )
        self._end_if(label)

    def _branch(self, block: Block) -> None:
        last = block.instructions[-1]
        if last.opcode != "br" or len(last.operands) == 1:
            for successor in block.successors:
                self._ask_for(successor, block)
            return
        condition, doubt = self._typed(last.operands[0])
        self._set("forked", "", "i32", self._either(self._get("forked", "", "i32"), doubt))
        in_doubt = self._emit(f"icmp ne i32 {doubt}, 0")
        for wanted, target in zip(("true", "false"), last.operands[1:], strict=True):
            chosen = self._emit(f"icmp eq i1 {condition}, {wanted}")
            label = self._if(self._emit(f"or i1 {chosen}, {in_doubt}"))
            self._ask_for(target.removeprefix("label %"), block)
            self._end_if(label)

    def _ask_for(self, label: str, source: Block) -> None:
        again = self._get("asked", label, "i1")
        target = self._blocks[label]
        for phi in target.instructions[: target.phi_count]:
            name, type_ = str(phi.result), leading_type(phi.body)
            if not _TRACKED.fullmatch(type_):
                continue
            value, doubt = self._read(type_, next(v for v, block in incoming(phi) if block == source.label))
            differs = self._emit(f"icmp ne {type_} {value}, {self._get('brought', name, type_)}")
            clash = self._emit(f"select i1 {differs}, i32 {self._get('forked', '', 'i32')}, i32 0")
            earlier = self._either(clash, self._get("brought doubt", name, "i32"))
            earlier = self._emit(f"select i1 {again}, i32 {earlier}, i32 0")
            self._set("brought", name, type_, value)
            self._set("brought doubt", name, "i32", self._either(doubt, earlier))
        self._set("asked", label, "i1", "true")

    def _compute(self, instruction: Instruction) -> tuple[str, str, str] | None:
        """The type, value and doubt of the result. None for what only the data can tell."""
        opcode, name = instruction.opcode, str(instruction.result)
        operands = Instruction(_PROMISES.sub("", instruction)).operands
        if opcode == "call":
            return self._call(instruction)
        if opcode == "select":
            return self._select(*operands) if _TRACKED.fullmatch(leading_type(operands[1])) else None
        if opcode == "getelementptr":
            if not all(_TRACKED.fullmatch(leading_type(operand)) for operand in operands[1:]):
                return None
            listed, doubt = self._listed(operands[1:])
            return "ptr", self._emit(f"getelementptr {operands[0]}, {listed}"), doubt
        if opcode == "icmp":
            opcode, operands[0] = f"icmp {operands[0].split()[0]}", operands[0].partition(" ")[2]
        type_ = leading_type(operands[0])
        if not _TRACKED.fullmatch(type_):
            return None
        if opcode == "phi":
            return type_, self._get("brought", name, type_), self._get("brought doubt", name, "i32")
        if opcode == "load":
            return self._load(type_, value_of(operands[1]))
        if opcode == "freeze":
            return type_, *self._typed(operands[0])
        if opcode in _CASTS:
            source, _, result_type = operands[0].rpartition(" to ")
            value, doubt = self._typed(source)
            return result_type, self._emit(f"{opcode} {type_} {value} to {result_type}"), doubt
        if opcode in _BINARY or opcode.startswith("icmp"):
            return self._binary(opcode, type_, self._typed(operands[0]), self._read(type_, operands[1]))
        return None

    def _listed(self, operands: Sequence[str]) -> tuple[str, str]:
        read = [(leading_type(operand), *self._typed(operand)) for operand in operands]
        return ", ".join(f"{type_} {value}" for type_, value, _ in read), self._either(*(d for *_, d in read))

    def _binary(
        self, opcode: str, type_: str, left: tuple[str, str], right: tuple[str, str]
    ) -> tuple[str, str, str]:
        doubt = self._either(left[1], right[1])
        if type_ == "i1" and opcode in ("and", "or"):  # one certain operand may settle it
            for value, own_doubt in (left, right):
                settles = self._emit(f"icmp eq i1 {value}, {int(opcode == 'or')}")
                settles = self._emit(f"and i1 {settles}, {self._emit(f'icmp eq i32 {own_doubt}, 0')}")
                doubt = self._emit(f"select i1 {settles}, i32 0, i32 {doubt}")
        # Values in doubt are arbitrary, so what the optimiser has proved of a divisor or a shift no longer holds.
        name = f"%t{len(self._lines)}"
        self._lines += follow_metal_rules(Instruction(f"{name} = {opcode} {type_} {left[0]}, {right[0]}"))
        return "i1" if opcode.startswith("icmp") else type_, name, doubt

    def _select(self, *operands: str) -> tuple[str, str, str]:
        type_ = leading_type(operands[1])
        (condition, doubt), (first, first_doubt), (second, second_doubt) = map(self._typed, operands)
        chosen_doubt = self._emit(f"select i1 {condition}, i32 {first_doubt}, i32 {second_doubt}")
        differs = self._emit(f"icmp ne {type_} {first}, {second}")
        both = self._either(self._emit(f"select i1 {differs}, i32 {doubt}, i32 0"), first_doubt, second_doubt)
        certain = self._emit(f"icmp eq i32 {doubt}, 0")
        value = self._emit(f"select i1 {condition}, {type_} {first}, {type_} {second}")
        return type_, value, self._emit(f"select i1 {certain}, i32 {chosen_doubt}, i32 {both}")

    def _call(self, call: Instruction) -> tuple[str, str, str] | None:
        callee = call.callee or ""
        if callee == f"{BUILTIN_PREFIX}buffer":
            return "ptr", *self._typed(call.arguments[0])
        if callee.startswith(BUILTIN_PREFIX):
            return (
                "i32",
                self._emit(f"call i32 @{callee}(ptr %thread, i32 {value_of(call.arguments[1])})"),
                "0",
            )
        if not _INTRINSIC.fullmatch(callee):
            return None
        type_, arguments = callee.split(".")[2 + (".sat." in callee)], call.arguments
        if callee.startswith(("llvm.abs", "llvm.ctlz", "llvm.cttz")):  # defined for every operand
            listed, doubt = self._listed(arguments[:1])
            listed += ", i1 false"
        else:
            listed, doubt = self._listed(arguments)
        return type_, self._emit(f"call {type_} @{callee}({listed})"), doubt

    def _load(self, type_: str, pointer: str) -> tuple[str, str, str] | None:
        """Only the argument block and the program's own constants are known beforehand."""
        origin, *others = self._pointers.origins(pointer) or [""]
        variable = self._module.variables.get(origin[1:], "") if origin.startswith("@") else ""
        if others or not (origin == "%arguments" or " constant " in variable):
            return None
        size = stored_size(self._module, type_)
        extent = measure(self._module, variable_type(variable))[0] if variable else self._block_bytes
        if size > extent:
            return None
        address, doubt = self._read("ptr", pointer)
        address, start = (self._emit(f"ptrtoint ptr {each} to i64") for each in (address, origin))
        offset = self._emit(f"sub i64 {address}, {start}")
        inside = self._emit(f"icmp ule i64 {offset}, {extent - size}")
        offset = self._emit(f"select i1 {inside}, i64 {offset}, i64 0")
        place = self._emit(f"getelementptr i8, ptr {origin}, i64 {offset}")
        doubts = [doubt, self._emit(f"select i1 {inside}, i32 0, i32 {FROM_DATA}")]
        for byte in range(0 if variable else size):
            mark = self._emit(f"getelementptr i8, ptr {place}, i64 {extent + byte}")
            doubts.append(self._emit(f"zext i8 {self._emit(f'load i8, ptr {mark}')} to i32"))
        return type_, self._emit(f"load {type_}, ptr {place}, align 1"), self._either(*doubts)
