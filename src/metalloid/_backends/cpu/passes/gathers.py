"""Lets a vectorised gather or scatter be plain accesses whenever its indices turn out to lie close together.

That is often so where LLVM cannot know it: in a sort or a scan whose stride is an argument, or away from a clamped
edge. Looking costs a few instructions, and a gather or a scatter several for each lane.
"""

from collections.abc import Mapping, Sequence

from metalloid._msl.ir.instruction import Instruction, element_type, instructions, vector_shape
from metalloid._msl.ir.layout import measure
from metalloid._msl.ir.module import Block, Function, Module

from .build import CpuBuild
from .gather_paths import Lanes, Way


def version_gathers(build: CpuBuild) -> None:
    module, has_avx512 = build.module, "+avx512f" in build.processor.features.split(",")
    for function in module.functions.values():
        definitions = function.definitions()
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
    module: Module, call: Instruction, definitions: Mapping[str, Instruction], name: str
) -> Lanes | None:
    """Only of an array's elements by 32-bit indices, since comparing whole addresses would cost too much."""
    if not call.calls("llvm.masked.gather.", "llvm.masked.scatter."):
        return None
    pointers, mask, data = call.operands if call.result else (*call.operands[1:], call.operands[0])
    gep = definitions[pointers.value].gep if pointers.value in definitions else None
    if not gep or gep.base.type != "ptr" or len(gep.indices) != 1 or gep.indices[0].value not in definitions:
        return None
    widened, shape = definitions[gep.indices[0].value], vector_shape(data.type)
    if widened.opcode not in ("sext", "zext") or element_type(widened.operands[0].type) != "i32":
        return None
    if not shape or measure(module, shape[1])[0] != measure(module, gep.type)[0]:
        return None
    operands = gep.base.value, widened.opcode, widened.operands[0].value, mask.value, data.value
    return Lanes(name, call, str(call.callee).split(".")[3], *shape, *operands)
