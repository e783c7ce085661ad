"""Lets a vectorised gather or scatter be plain accesses whenever its indices turn out to lie close together.

That is often so where LLVM cannot know it: in a sort or a scan whose stride is an argument, or away from a clamped
edge. Looking costs a few instructions, and a gather or a scatter several for each lane.
"""

import re
from collections.abc import Mapping, Sequence

from metalloid._msl.ir.accesses import value_of
from metalloid._msl.ir.layout import leading_type, measure
from metalloid._msl.ir.module import Block, Function, Instruction, Module, instructions

from .gather_paths import Lanes, Way

_SCATTERED = re.compile(r"llvm\.masked\.(gather|scatter)\.(v(\d+)\w+)\.v\d+p0")
_INDEXED = re.compile(r"getelementptr (?:(?:inbounds|nuw|nusw) )*([^,]+), ptr (\S+), <\d+ x i64> (%\S+)$")
_WIDENED = re.compile(r"([sz]ext) (?:nneg )?<\d+ x i32> (\S+) to ")


def try_nearby(module: Module, *, has_avx512: bool) -> None:
    for function in module.functions.values():
        if _SCATTERED.search(function.source):
            definitions = {each.result: each for each in function}
            for block in list(function.blocks):
                for index in reversed(range(len(block.instructions))):
                    name = f"lanes{len(function.blocks)}"
                    if access := _read_access(module, block.instructions[index], definitions, f"%{name}"):
                        _branch(function, block, index, access.ways(has_avx512), access)


def _branch(function: Function, block: Block, index: int, ways: Sequence[Way], access: Lanes) -> None:
    """Tries each way in turn."""
    name = access.name[1:]
    rest = function.split(block, index, f"{name}.done")
    block.instructions[-1:] = instructions(*access.prologue(), f"br label %{name}.if.{ways[0].name}")
    added = []
    for way, following in zip(ways, [*ways[1:], None], strict=True):
        branch = f"label %{name}.go.{way.name}"
        if following:
            branch = f"i1 %{name}.is.{way.name}, {branch}, label %{name}.if.{following.name}"
        added.append(Block(f"{name}.if.{way.name}", instructions(*way.test, f"br {branch}")))
        added.append(Block(f"{name}.go.{way.name}", instructions(*way.body, f"br label %{name}.done")))
    place = next(i for i, other in enumerate(function.blocks) if other is rest)
    function.blocks[place:place] = added
    sources = ", ".join(f"[ %{name}.{way.name}, %{name}.go.{way.name} ]" for way in ways)
    result = access.call.result
    rest.instructions[:1] = instructions(f"{result} = phi {access.vector} {sources}") if result else []


def _read_access(
    module: Module, call: Instruction, definitions: Mapping[str | None, Instruction], name: str
) -> Lanes | None:
    """Only of an array's elements by 32-bit indices, since comparing whole addresses would cost too much."""
    found = _SCATTERED.fullmatch(call.callee or "")
    if not found:
        return None
    pointers, mask, data = call.arguments if call.result else (*call.arguments[1:], call.arguments[0])
    element = leading_type(data)[1:-1].partition(" x ")[2]
    indexed = _INDEXED.search(definitions.get(value_of(pointers), ""))
    widened = indexed and _WIDENED.search(definitions.get(indexed[3], ""))
    if not indexed or not widened or measure(module, element)[0] != measure(module, indexed[1])[0]:
        return None
    operands = indexed[2], widened[1], widened[2], value_of(mask), value_of(data)
    return Lanes(name, call, found[2], int(found[3]), element, *operands)
