"""Replaces the function that runs one thread by those that run a vector of them, where that is sound and pays.

For a kernel that knows its group, that is `__mt_thread` again, given the thread in its first lane. For any other:

    void __mt_vector(arguments, thread, scratch, int x, int lanes)       where any of its lanes may be on
    void __mt_vectors(arguments, thread, scratch, int first, int end)    those of a row whose width is known
"""

import numpy as np

from metalloid._backends.cpu.shapes import SIMD_WIDTH
from metalloid._backends.cpu.vectoriser import lanes, simd
from metalloid._backends.cpu.vectoriser.columns import MAX_WIDTH, Columns
from metalloid._backends.cpu.vectoriser.function import LANE_BUILTIN, Vectoriser
from metalloid._backends.cpu.vectoriser.rows import Row
from metalloid._backends.cpu.vectoriser.values import Code, Machine, Unvectorisable
from metalloid._msl.ir.cfg import is_irreducible, loops_in, structure_of
from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.layout import measure
from metalloid._msl.ir.module import Function
from metalloid._msl.passes.symbols import BARRIER, BUILTIN_PREFIX, POSITION, THREAD
from metalloid._msl.toolchain.jit import Processor
from metalloid._util import align_up

from .build import CpuBuild
from .keep_lines import with_lines

_PARAMETERS = "ptr noalias readonly %arguments, ptr noalias %thread, ptr %threadgroup"
_MAX_CLASSES = 6
_MAX_COPIED_INSTRUCTIONS = 2400  # in all the classes together
_MAX_LOCAL_BYTES = 64 << 10  # of one thread, so that a vector's fit on the stack
_MAX_SHORT_INSTRUCTIONS = 250
_MAX_REPEATED_INSTRUCTIONS = 40  # beyond this, loads and stores are not what takes the time


def vectorise(build: CpuBuild) -> None:
    function = build.module.functions[THREAD]
    try:
        _check(build, function)
        text = _for_groups(build, function) if build.by_group else _for_rows(build, function)
    except Unvectorisable as obstacle:
        build.why_scalar, build.lanes, build.has_classes = str(obstacle), 1, False
        return
    del build.module.functions[THREAD]
    build.module.add(f"{lanes.DECLARATIONS}\n{text}")
    build.is_short = len(function) <= _MAX_SHORT_INSTRUCTIONS
    build.may_repeat = len(function.blocks) == 1 and len(function) <= _MAX_REPEATED_INSTRUCTIONS
    build.operations = [BARRIER] * text.count("@__mt_rendezvous(")


def _machine(processor: Processor) -> Machine:
    features = processor.features.split(",")
    has_avx512 = all(f"+avx512{part}" in features for part in ("f", "bw", "dq", "vl"))
    return Machine(16 if has_avx512 else 8, has_avx512, "+avx2" in features)


def _check(build: CpuBuild, function: Function) -> None:
    if build.shape.is_narrow and not set(build.operations) - {BARRIER}:
        raise Unvectorisable("too few threads side by side")
    if is_irreducible(function):
        raise Unvectorisable("a jump into the middle of a loop")
    local_arrays = (each.allocated_type for each in function if each.opcode == "alloca")
    if sum(measure(build.module, each)[0] for each in local_arrays) > _MAX_LOCAL_BYTES:
        raise Unvectorisable("large local arrays")
    blocks = {block.label: block for block in function.blocks}
    used = {name for each in function for name in each.uses}
    for loop in loops_in(structure_of(function)):
        inside = [each for label in loop.labels() for each in blocks[label].instructions]
        watched = {each.result for each in inside if each.is_atomic or "volatile" in each.flags} & used
        # In lockstep, the lane that holds a lock would never free it.
        if watched and _decides_a_branch(inside, watched):
            raise Unvectorisable("a loop that may wait for another thread")


def _decides_a_branch(instructions: list[Instruction], values: set[str | None]) -> bool:
    while more := {each.result for each in instructions if values.intersection(each.uses)} - values:
        values = values | more
    return any(each.opcode == "br" and values.intersection(each.uses) for each in instructions)


def _for_groups(build: CpuBuild, function: Function) -> str:
    machine = _machine(build.processor)
    knows_lanes = set(build.operations) - {BARRIER} or any(
        call.calls(BUILTIN_PREFIX) and ("simdgroup" in str(call.callee) or "quadgroup" in str(call.callee))
        for call in function
    )
    build.lanes = width = SIMD_WIDTH if knows_lanes else machine.width
    sources = {
        str(call.result): np.arange(width, dtype=np.uint32)[None]
        for call in function
        if call.callee == LANE_BUILTIN
    }
    columns = Columns(function, sources, width, width)
    vectoriser = Vectoriser(build, machine, width, columns)
    body = vectoriser.for_group()
    vectoriser.check_that_it_pays()
    return f"{simd.DECLARATIONS}\n{_defined(THREAD, '', body)}"


def _for_rows(build: CpuBuild, function: Function) -> str:
    machine = _machine(build.processor)
    build.lanes = width = machine.width
    count, most = build.known_word(0) or 0, min(_MAX_CLASSES, _MAX_COPIED_INSTRUCTIONS // len(function))
    if build.shape.cut == "anywhere" or build.is_hurried or not 0 < count <= MAX_WIDTH or not most:
        vectoriser = Vectoriser(build, machine, width, None)
        body = vectoriser.for_any_lanes()
        vectoriser.check_that_it_pays()
        return _defined("__mt_vector", ", i32 %x, i32 %lanes", body)
    xs = np.arange(align_up(count, width), dtype=np.uint32).reshape(-1, width)
    sources = {
        str(call.result): xs for call in function if call.callee == POSITION and call.operands[1].integer == 0
    }
    columns = Columns(function, sources, count, width)
    classes, texts, rereads = columns.classes(most), [], False
    for number, each in enumerate(classes):
        vectoriser = Vectoriser(build, machine, width, columns)
        body = vectoriser.for_class(each)
        texts.append(_defined(f"class.{number}", ", ptr %guesses, i32 %x", body, "internal "))
        rereads |= vectoriser.rereads
        if each is max(classes, key=lambda class_: len(class_.vectors)):
            vectoriser.check_that_it_pays()
    row = Row(Code(width, machine), classes, build.passes, is_whole=build.shape.cut == "rows")
    build.has_classes = True
    return "".join(
        [*texts, _defined("__mt_vectors", ", i32 %first, i32 %end", row.write(rereads)), row.table]
    )


def _defined(name: str, parameters: str, body: str, linkage: str = "") -> str:
    attributes = "nounwind alwaysinline null_pointer_is_valid"
    return (
        f"define {linkage}void @{name}({_PARAMETERS}{parameters}) {attributes} {{\n{with_lines(body)}\n}}\n"
    )
