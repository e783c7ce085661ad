"""Cuts one kernel, and all that it uses, out of a library's files as a single module.

The result has no address spaces, annotations or types in its debug info, only lines. All of its symbols are
private and renamed, so none can bind to one in libc.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from metalloid._errors import CompileError
from metalloid._msl.ir.debuginfo import Position
from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.layout import measure
from metalloid._msl.ir.lines import LineTable
from metalloid._msl.ir.module import Function, Module
from metalloid._msl.ir.syntax import (
    NAME,
    attachment,
    byte_string,
    mentioned_globals,
    unescape,
    without_attachments,
)
from metalloid._msl.reflect.annotations import THREADGROUP_SPACE, Declared, Unit
from metalloid._msl.reflect.overloads import is_misdirected

from .symbols import INITIALISER, KERNEL, SIMD_SYNC_CALLS

SQUARED_STEP = "_ZN5metal23__fragment_squared_stepEfff"  # as in texture/classes.h

_IS_DEFINED = "__mt_is_defined"  # these two as in rewrites.h
_REFUSE = "__mt_refuse"
_LABEL = "mt.label."  # as in unsupported.py

_SYMBOL = re.compile(rf'c"[^"]*"|([@%])({NAME})')
_SPACE = re.compile(r" addrspace\(\d+\)")
_CAST = re.compile(r"addrspacecast\b")
_OVERLOAD = re.compile(r"@llvm\.[\w.]+")
_LINKAGE = re.compile(
    r"^(define|@\S+ =) (?:(?:private|internal|linkonce\w*|weak\w*|available_externally|dso_local|hidden) )*"
)
_NOISE = re.compile(r',? comdat(?:\([^)]*\))?|,? section "[^"]*"| #\d+| noundef| externally_initialized')
_MAKES_POINTERS = re.compile(r" null\b| inttoptr ")
_FUNCTION_TAIL = re.compile(r"\)[^)]*$")


@dataclass(frozen=True)
class Variable:
    """A variable that each group, or each thread, needs a copy of."""

    symbol: str
    size: int
    alignment: int
    declared: Declared | None


@dataclass
class Extract:
    module: Module = field(default_factory=Module)
    threadgroup_variables: list[Variable] = field(default_factory=list)
    builtin_variables: list[Variable] = field(default_factory=list)
    origins: dict[str, tuple[Unit, str]] = field(default_factory=dict)  # each symbol's file and name there
    unset_constants: dict[str, Declared] = field(default_factory=dict)  # by symbol; they hold zero
    initialisers: dict[str, str] = field(default_factory=dict)  # the function that computes each constant
    # For each function, from a loop's first block to the last block with a call that is written in that loop.
    loop_ends: dict[str, dict[str, str]] = field(default_factory=dict)


def extract_kernel(
    units: Sequence[Unit], home: Unit, symbol: str, value_of: Callable[[Declared], bytes | None]
) -> Extract:
    """`value_of` gives the bytes of a function constant."""
    return _Extractor(units, home, symbol, value_of).run()


class _Extractor:
    def __init__(
        self, units: Sequence[Unit], home: Unit, symbol: str, value_of: Callable[[Declared], bytes | None]
    ) -> None:
        self._units = list(units)
        self._value_of = value_of
        self._result = Extract()
        self._lines = LineTable(self._result.module)
        self._names = {(home, symbol): KERNEL}
        self._types: dict[tuple[Unit, str], str] = {}
        self._pending = [(home, symbol)]
        self._initialisers: dict[tuple[int, int], str] = {}
        self._where = home.describe(symbol)[1]

    def run(self) -> Extract:
        while self._pending:
            unit, symbol = self._pending.pop()
            if symbol in unit.module.functions:
                self._copy_function(unit, unit.module.functions[symbol])
            else:
                self._copy_variable(unit, symbol)
        if self._initialisers:
            calls = "".join(f"  call void @{name}()\n" for _, name in sorted(self._initialisers.items()))
            self._result.module.add(f"define void @{INITIALISER}() {{\n{calls}  ret void\n}}")
        self._result.origins = {name: origin for origin, name in self._names.items()}
        return self._result

    def _name(self, unit: Unit, symbol: str) -> str:
        """The symbol's name in the extract. Schedules it for copying."""
        if not _defines(unit, symbol):
            if symbol.startswith("llvm."):  # LLVM declares these itself
                return symbol
            if symbol.startswith("__mt_"):  # supplied by the back end
                declaration = without_attachments(unit.module.declarations[symbol])
                self._result.module.add(_NOISE.sub("", _SPACE.sub("", declaration)) + " convergent nounwind")
                return symbol
            unit = self._definer(symbol)
        if (unit, symbol) not in self._names:
            self._names[unit, symbol] = f"msl.{len(self._names)}." + re.sub(r"\W", "_", symbol)[:60]
            self._pending.append((unit, symbol))
        return self._names[unit, symbol]

    def _is_defined_somewhere(self, symbol: str) -> bool:
        return any(_defines(unit, symbol) for unit in self._units)

    def _definer(self, symbol: str) -> Unit:
        for unit in self._units:
            if _defines(unit, symbol) and not _is_private(unit.module, symbol):
                return unit
        if _readable(symbol) in ("metal::discard_fragment", "metal::__fragment_derivative"):
            raise CompileError(
                f"{self._where}: error: only a fragment function can call discard_fragment, dfdx, dfdy and "
                "fwidth.\nIn a kernel, return early, or take differences yourself."
            )
        if _readable(symbol).endswith("::declared_texture"):
            raise CompileError(
                f"{self._where}: error: cube, depth and multisampled textures are not supported.\n"
                "Use a texture2d or a texture2d_array."
            )
        if _LABEL in symbol:
            label = symbol.strip('"').partition(_LABEL)[2]
            raise CompileError(
                f"{self._where}: error: '{label}' is one of Apple's private intrinsics, which Metalloid does "
                "not support.\nUse the standard library's functions instead."
            )
        raise CompileError(
            f"{self._where}: error: '{_readable(symbol)}' is declared, but no file of this library defines it.\n"
            "Load the file that does with the others: dev.load(path, other_path)."
        )

    def _neutral(self, unit: Unit, line: str) -> str:
        def rename(found: re.Match[str]) -> str:
            if found[1] == "@":
                return f"@{self._name(unit, found[2])}"
            if found[1] == "%" and found[2] in unit.module.types:
                return f"%{self._type(unit, found[2])}"
            return found[0]

        head, quote, tail = line.partition(' c"')  # the bytes of a string are not ours to edit
        head = _NOISE.sub("", head)
        if "addrspace" in head:
            head = _CAST.sub("bitcast", _SPACE.sub("", head))
        if quote:
            text, _, rest = tail.partition('"')
            return f'{_SYMBOL.sub(rename, head)} c"{text}"{self._neutral(unit, rest)}'
        return _fix_overloads(_SYMBOL.sub(rename, head))

    def _type(self, unit: Unit, name: str) -> str:
        if (unit, name) not in self._types:
            renamed = self._types[unit, name] = f"type.{len(self._types)}"
            body = self._neutral(unit, unit.module.types[name].partition(" = ")[2])
            self._result.module.add(f"%{renamed} = {body}")
        return self._types[unit, name]

    def _copy_variable(self, unit: Unit, symbol: str) -> None:
        line = unit.module.variables[symbol]
        name = self._names[unit, symbol]
        size, alignment = measure(unit.module, line.type)
        variable = Variable(name, size, max(alignment, line.alignment), unit.variable(symbol))
        if declared := unit.function_constants.get(symbol):
            self._define_constant(variable, declared)
            return
        if line.address_space == THREADGROUP_SPACE:
            self._result.threadgroup_variables.append(variable)
        elif symbol in unit.attributes:
            self._result.builtin_variables.append(variable)
        elif not line.is_constant:
            self._find_initialisers(unit, symbol)
        self._result.module.add(_LINKAGE.sub(r"\1 internal ", self._neutral(unit, without_attachments(line))))

    def _define_constant(self, variable: Variable, declared: Declared) -> None:
        value = self._value_of(declared)
        if value is None:
            self._result.unset_constants[variable.symbol] = declared
        data = byte_string((value or b"").ljust(variable.size, b"\0"))
        self._result.module.add(f"@{variable.symbol} = internal constant {data}, align {variable.alignment}")

    def _is_defined(self, unit: Unit, call: Instruction) -> str:
        symbols = mentioned_globals(call.arguments[0])
        declared = unit.function_constants.get(symbols[0]) if symbols else None
        if declared is None:
            raise CompileError(
                f"{self._where}: error: is_function_constant_defined needs the name of a function constant.\n"
                "Pass one that is declared with [[function_constant(n)]]."
            )
        return f"{call.result} = or i1 false, {'false' if self._value_of(declared) is None else 'true'}"

    def _find_initialisers(self, unit: Unit, symbol: str) -> None:
        """Finds the code that computes a program-scope constant which clang could not."""
        for order, name in enumerate(unit.initialisers):
            if symbol in mentioned_globals(unit.module.functions[name].source):
                self._initialisers[self._units.index(unit), order] = self._name(unit, name)
                self._result.initialisers.setdefault(self._names[unit, symbol], self._name(unit, name))

    def _copy_function(self, unit: Unit, original: Function) -> None:
        function = Function(original.source)
        function.name = self._names[unit, original.name]
        scope = self._lines.function()

        def translate(instruction: Instruction) -> list[str]:
            if _is_dropped(instruction):
                return []
            annotated = instruction.calls("llvm.ptr.annotation")
            line = (
                f"{instruction.result} = bitcast {instruction.arguments[0]} to ptr"
                if annotated
                else instruction.bare
            )
            location = ""
            if has_lines and (reference := attachment(instruction.attachments, "dbg")):
                self._where = unit.debug.position(reference)
                location = f", !dbg {self._lines.location(scope, self._where)}"
            if has_lines and not location and instruction.opcode == "call":
                location = f", !dbg {self._lines.location(scope, Position(self._where.file, 0))}"
            if instruction.callee == _IS_DEFINED:
                line = self._is_defined(unit, instruction)
            elif instruction.callee == _REFUSE:
                message = unit.module.variables[mentioned_globals(instruction.arguments[0])[0]]
                raise CompileError(unescape(message.text or "").rstrip("\0"))
            elif instruction.callee == SQUARED_STEP and not self._is_defined_somewhere(SQUARED_STEP):
                line = f"{instruction.result} = fadd float 1.0, 0.0"
            elif is_misdirected(unit, original, instruction):
                raise CompileError(
                    f"{self._where}: error: Metalloid cannot choose by address space among the overloads of "
                    f"'{unit.describe(str(instruction.callee))[0]}' here.\nCast the argument to the exact type "
                    "of the overload that is meant."
                )
            hints = self._loop_hints(unit, instruction)
            return [self._neutral(unit, line) + hints + location]

        has_lines = function.debug_node is not None
        if has_lines and unit.module.declarations.keys() & SIMD_SYNC_CALLS:
            self._result.loop_ends[function.name] = _loop_ends(unit, function)
        function.rewrite(translate)
        header = _LINKAGE.sub("define internal ", self._neutral(unit, function.header)).replace(
            " noalias", ""
        )
        # An access through null must fault. LLVM would drop it, and all that leads to it.
        null = " null_pointer_is_valid" if _MAKES_POINTERS.search(original.source) else ""
        attributes = f") convergent nounwind alwaysinline{null}{f' !dbg {scope}' if has_lines else ''}"
        function.header = _FUNCTION_TAIL.sub(attributes, header)
        self._result.module.functions[function.name] = function

    def _loop_hints(self, unit: Unit, instruction: Instruction) -> str:
        """Keeps `#pragma unroll`, without the source range that comes with it."""
        for hint in unit.module.loop_hints(instruction):
            if hint.startswith('!{!"llvm.loop.unroll.'):
                return f", !llvm.loop {self._lines.loop(hint)}"
        return ""


def _loop_ends(unit: Unit, function: Function) -> dict[str, str]:
    """Edges cannot tell this, since the end of a loop's body need not lead back to its start."""

    def place(node: str) -> tuple[str, int, int]:
        return *unit.debug.position(node), int(unit.debug.node(node).get("column", 0))

    calls = [
        (block.label, place(node))
        for block in function.blocks
        for call in block.instructions
        if call.callee and not call.calls("llvm.") and (node := attachment(call.attachments, "dbg"))
    ]
    ends, seen = {}, set()
    for block in function.blocks:
        seen.add(block.label)
        span = [place(node) for node in unit.module.loop_span(block.instructions[-1])]
        for header in seen.intersection(block.successors) if len(span) == 2 else ():
            ends[header] = next((label for label, at in reversed(calls) if span[0] <= at <= span[1]), header)
    return ends


def _defines(unit: Unit, symbol: str) -> bool:
    variable = unit.module.variables.get(symbol)
    return symbol in unit.module.functions or bool(variable and not variable.is_external)


def _is_private(module: Module, symbol: str) -> bool:
    return (module.functions.get(symbol) or module.variables[symbol]).is_private


def _is_dropped(instruction: Instruction) -> bool:
    if instruction.calls("llvm.var.annotation", "llvm.invariant.start"):
        return True
    # A guard is never set, so each thread computes a local constant itself and none reads it half made.
    return instruction.opcode == "store" and any(
        name.startswith("_ZGV") for name in mentioned_globals(instruction)
    )


def _fix_overloads(line: str) -> str:
    """An intrinsic's name spells the address spaces of its pointers."""
    return _OVERLOAD.sub(lambda name: re.sub(r"\.p\d\b", ".p0", name[0]), line) if "@llvm." in line else line


def _readable(symbol: str) -> str:
    """The qualified name inside a mangled one."""
    mangled = re.match(r"_Z(N[KV]?)?L?", symbol)
    if not mangled:
        return symbol
    names: list[str] = []
    rest = symbol[mangled.end() :]
    while (length := re.match(r"\d+", rest)) and (mangled[1] or not names):
        end = length.end() + int(length[0])
        names.append(rest[length.end() : end])
        rest = rest[end:]
    return "::".join(names) or symbol
