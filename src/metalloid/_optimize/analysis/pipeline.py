"""The analysis's pipelines: from a kernel to its marked form, and from that to host code that lists its accesses."""

from collections.abc import Iterator
from pathlib import Path

from metalloid._backends.block import Layout, Variant
from metalloid._msl.compiler import Entry
from metalloid._msl.ir.cfg import has_loops, is_irreducible
from metalloid._msl.ir.debuginfo import Position
from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.lines import drop_lines, source_position
from metalloid._msl.ir.module import Function, Module
from metalloid._msl.passes import symbols, thread
from metalloid._msl.passes.common import inlining
from metalloid._msl.passes.loop_convergence import release_rounds
from metalloid._msl.passes.pin import pin_known_bytes
from metalloid._msl.passes.pipeline import Pass, run_pipeline
from metalloid._msl.passes.symbols import BUILTIN_PREFIX, THREAD
from metalloid._msl.passes.thread import llvm_passes, simplify
from metalloid._msl.passes.uniformity import reach_together
from metalloid._msl.passes.unroll import unroll_short_loops
from metalloid._msl.toolchain.glue import drop_convergence, load_glue
from metalloid._msl.toolchain.jit import this_processor

from .address_slice import TraceBuild, slice_addresses
from .footprint import Facts, Footprint
from .marks import (
    ACCESS,
    ACCESSED,
    WORK,
    MarkedBuild,
    Site,
    drop_address_hints,
    is_work,
    mark_accesses,
    mark_work,
    number_sites,
)
from .static_taint import StaticTaint

WALK = "__mt_walk"
_MAX_INSTRUCTIONS = 20_000
_MEETINGS = {symbols.BARRIER_CALL, *symbols.SIMD_SYNC_CALLS}
_KNOWN_CALLS = ("llvm.", BUILTIN_PREFIX, ACCESS, ACCESSED, WORK, *_MEETINGS)


class Untraceable(Exception):
    """The kernel does something that a merged launch could not."""

    def __init__(self, build: MarkedBuild, reason: str, instruction: str = "") -> None:
        site, signature = source_position(build.module, instruction), build.entry.signature
        super().__init__(reason, site if site.line else Position(signature.file, signature.line))


def refuse_long_kernels(build: MarkedBuild) -> None:
    if len(build.module.functions[THREAD]) > _MAX_INSTRUCTIONS:
        raise Untraceable(build, "is too long to gain from it")


def refuse_untraceable(build: MarkedBuild) -> None:
    for reason, instruction in _obstacles(build.module):
        raise Untraceable(build, reason, instruction)
    if build.entry.builtin_variables:
        raise Untraceable(build, "declares a built-in at program scope")
    if is_irreducible(build.module.functions[THREAD]):
        raise Untraceable(build, "jumps into the middle of a loop")


def _obstacles(module: Module) -> Iterator[tuple[str, Instruction]]:
    for instruction in module.functions[THREAD]:
        if instruction.callee == symbols.ASSERT_FAILED:
            yield "has an assert", instruction
        elif "volatile" in instruction.flags and not instruction.is_atomic:
            yield "has a volatile access", instruction
        elif instruction.opcode == "call" and not instruction.calls(*_KNOWN_CALLS):
            yield "calls a function that cannot be followed", instruction


MARKING: tuple[Pass[MarkedBuild], ...] = (
    # Until the accesses are marked, only passes that neither move nor merge them may run.
    *inlining("sccp"),
    release_rounds,  # the marked form of a kernel with SIMD-group functions is never run
    drop_address_hints,
    pin_known_bytes,  # so that only the accesses of a texture's own format are left
    llvm_passes("sccp", "sroa", "sccp", "dead_code_elimination", "simplify_cfg"),
    refuse_long_kernels,
    mark_accesses,
    simplify,
    unroll_short_loops,  # so that each of a filter's taps is a site of its own
    refuse_untraceable,  # after simplifying, so that what is never reached does not count
    llvm_passes("lower_switch", "lcssa"),  # so that the slice meets only two-way branches, and phis at exits
    number_sites,
    mark_work,
)


def mark(entry: Entry, variant: Variant) -> tuple[list[Site], Facts, str]:
    """Raises Untraceable."""
    build = MarkedBuild(
        name=entry.name,
        module=Module.parse(entry.ir()),
        entry=entry,
        target=this_processor().machine(),
        fused_types=this_processor().fused_types,
        slots=Layout(entry, variant.inline).slots,
        known=dict(variant.known),
    )
    module = run_pipeline("footprint", MARKING, build).module
    drop_lines(module)
    function, taint = module.functions[THREAD], StaticTaint(module)
    marks = [call for call in function if call.callee == ACCESS]
    addresses = [call.operands[2].value for call in marks]
    sites = [
        site._replace(
            is_wild=(call.operands[2].value in taint.tainted or not site.size)
            and call.operands[4].integer != 0
        )
        for site, call in zip(build.sites, marks, strict=True)
    ]
    deciding = (each for each in function if each.opcode == "br" or each.callee in (ACCESS, WORK))
    called = {call.callee for call in function}
    calls = (call for call in function if call.calls(BUILTIN_PREFIX) and len(call.operands) == 2)
    needs_group = bool(called & _MEETINGS) or thread.uses_threadgroup_memory(module)
    facts = Facts(
        builtins=sorted(
            {(str(call.callee).removeprefix(BUILTIN_PREFIX), int(call.operands[1].value)) for call in calls}
        ),
        knows_group=needs_group or thread.uses_groups(module),
        needs_group=needs_group,
        has_barriers=symbols.BARRIER_CALL in called,
        has_even_barriers=reach_together(module, symbols.BARRIER_CALL, in_simd_group=False),
        has_shuffles=any(
            call.callee == symbols.SIMD_CALL and call.operands[0].integer == symbols.SHUFFLE
            for call in function
        ),
        has_loops=has_loops(function),
        has_local_memory=thread.has_local_memory(module),
        instructions=sum(int(call.operands[0].value) for call in function if call.callee == WORK),
        arithmetic=_count_arithmetic(function),
        address_inputs=taint.inputs_of(name for each in deciding for name in each.uses),
        float_inputs=taint.inputs_of(addresses) or [],
    )
    return sites, facts, str(module)


def _count_arithmetic(function: Function) -> int:
    definitions, seen = function.definitions(), set[str]()
    effects = [each for each in function if each.opcode in ("store", "atomicrmw") or each.calls("llvm.mem")]
    pending = [name for each in effects for name in each.uses]
    while pending:
        if (name := pending.pop()) in definitions and name not in seen and definitions[name].callee != ACCESS:
            seen.add(name)
            pending += definitions[name].uses
    return len(effects) + sum(is_work(definitions[name]) for name in seen)


def trace_code(name: str, footprint: Footprint) -> bytes:
    build = TraceBuild(name=name, module=Module.parse(footprint.ir), block_bytes=footprint.layout.size)
    drop_convergence(run_pipeline("trace", (slice_addresses,), build).module)
    glue = load_glue(Path(__file__).with_name("trace.cpp"))
    return this_processor().object_code(str(build.module), glue, exports=[WALK], options=["-O1"])
