"""Keeps source lines through LLVM's optimiser, for a build whose instructions are to be counted by line.

LLVM takes the line off an instruction that it moves, so that a debugger does not jump about. The instruction keeps its
name, by which the line is found again.
"""

from collections.abc import Callable
from functools import cache, partial

from metalloid._msl.frontend.locations import is_ours
from metalloid._msl.ir.debuginfo import DebugInfo, Position
from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.lines import LineTable
from metalloid._msl.ir.module import Module
from metalloid._msl.ir.syntax import attachment, without_attachments

NOWHERE = Position("", 0)
ROUTINE = Position("", 1)  # a function of the glue that a line calls, and that was not inlined


def _reader(module: Module) -> Callable[[Instruction], Position]:
    """A line in one of our headers stands for the line that it was inlined at."""
    debug = DebugInfo(module)

    @cache
    def position_of(location: str | None) -> Position:
        while location:
            if (position := debug.position(location)).line and position.file and not is_ours(position.file):
                return position
            location = debug.node(location).get("inlinedAt")
        return NOWHERE

    return lambda instruction: position_of(attachment(instruction.attachments, "dbg"))


def restore_lines(
    before: Module, after: Module, spell: Callable[[Position], Position] = lambda own: own
) -> None:
    """Gives every function debug info, without which a code generator keeps no lines. `spell` may rename them."""
    old, new = _reader(before), _reader(after)
    threads = (function for function in before.functions.values() if not function.name.startswith("msl."))
    known = {
        each.result: old(each) for function in threads for each in function if each.result and each.location
    }
    called = {each.callee for function in after.functions.values() for each in function if new(each).line}
    table = LineTable(after)

    def located(scope: str, otherwise: Position, instruction: Instruction) -> list[str]:
        position, name = new(instruction), instruction.result or ""
        while name and not position.line:  # inlining and unrolling add to a name
            position, name = known.get(name, NOWHERE), name.rpartition(".")[0]
        location = table.location(scope, spell(position if position.line else otherwise))
        return [f"{without_attachments(instruction, 'dbg')}, !dbg {location}"]

    for name, function in after.functions.items():
        scope, is_routine = table.function(), name in called and not name.startswith("msl.")
        function.rewrite(partial(located, scope, ROUTINE if is_routine else NOWHERE))
        function.header = f"{without_attachments(function.header, 'dbg')} !dbg {scope}"
