"""Pins the formats of the textures in argument buffers, which are not among the bytes of the argument block.

Otherwise each access would keep the code of every format. Which texture a kernel picks may depend on data, so a
format is known only if all the held textures of one sort share it.
"""

from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.pointers import Pointers

from .symbols import BUFFER, FORMAT, THREAD
from .thread import ThreadBuild


def pin_held_formats(build: ThreadBuild) -> None:
    for name, function in build.module.functions.items() if FORMAT in build.module.declarations else ():
        pointers, known = Pointers(function), build.held_formats if name == THREAD else {}

        def answer(
            call: Instruction, pointers: Pointers = pointers, known: dict[int, int] = known
        ) -> list[str] | None:
            if call.callee != FORMAT:
                return None
            (_, word), sort = call.operands[0], call.operands[1].integer
            is_pinned = sort in known and _loads_from_the_host(pointers, word, set()) > 1
            return [f"{call.result} = add i32 {known[sort or 0] if is_pinned else word}, 0"]

        function.rewrite(answer)
    build.module.declarations.pop(FORMAT, None)


def _loads_from_the_host(pointers: Pointers, value: str, seen: set[str]) -> int:
    """The fewest loads by which the value is reached from an argument, or 0 if it may come from the thread's memory."""
    definition = pointers.definitions.get(value)
    if definition is None or value in seen:
        return 0
    if definition.opcode == "inttoptr":
        return _loads_from_the_host(pointers, definition.operands[0].value, seen | {value})
    if definition.opcode != "load":
        return 0

    def through(origin: str) -> int:
        source = pointers.definitions.get(origin)
        if origin == "%arguments" or (source and source.callee == BUFFER):
            return 1
        return (count := _loads_from_the_host(pointers, origin, seen | {value})) and count + 1

    return min(map(through, pointers.origins(definition.pointer)), default=0)
