"""Moves threadgroup variables into the group's memory, and program-scope built-ins onto the thread's stack.

clang makes globals of both, but each group, or each thread, needs a copy of its own.
"""

import itertools
import re

from metalloid._errors import CompileError
from metalloid._msl.ir.instruction import instructions
from metalloid._msl.ir.syntax import leading_type, mentioned_globals, split_list, unfold_constants

from .symbols import THREAD
from .thread import ThreadBuild


def localise_variables(build: ThreadBuild) -> None:
    entry, module = build.entry, build.module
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
            places[name] = f"alloca {line.type}, align {line.alignment}"
            filling += _store_constant(str(line.initialiser), f"@{name}", f"%fill.{name}")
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

    def hoist(operation: str) -> str:
        name = f"%own.{next(numbers)}"
        prologue.append(f"{name} = {operation}")
        return name

    def localise(instruction: str) -> list[str] | None:
        line, changes = mention.subn(r"%own.\1", instruction)
        return [unfold_constants(line, "%own.", hoist)] if changes else None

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
