"""From a kernel to machine code that calls the checker's hooks."""

from pathlib import Path

from metalloid._backends.block import Layout, Variant
from metalloid._backends.cpu.passes.state_machine import make_resumable
from metalloid._msl.compiler import Entry
from metalloid._msl.ir.lines import without_lines
from metalloid._msl.ir.module import Module
from metalloid._msl.passes.rendezvous import MEETING_MASK, number_rendezvous
from metalloid._msl.toolchain import llvm
from metalloid._msl.toolchain.glue import constants, load_glue, without_convergence
from metalloid._msl.toolchain.jit import Processor

from .passes.guards import place_shuffles, watched_module
from .program import EXPORTS, Facts

_GLUE = Path(__file__).with_name("entry.cpp")
# The time goes to the hooks, so more optimising would only slow the build. One core needs no real atomics.
_PASSES = ("always_inliner", "ipsccp", "simplify_cfg", "global_dead_code_eliminate", "sroa", "lower_atomic")


def build(entry: Entry, variant: Variant, processor: Processor) -> tuple[Facts, bytes]:
    target = processor.machine()
    module, watched = watched_module(entry, target, Layout(entry, variant.inline).slots, dict(variant.known))
    operations, saved_bytes = number_rendezvous(module, watched=True), 0
    if operations:
        place_shuffles(module, watched)
        resumable = make_resumable(Module.parse(without_lines(str(module))), target, operations)
        module, saved_bytes = resumable.module, resumable.frame_bytes
    modules = (
        without_convergence(without_lines(str(module))),
        load_glue(_GLUE),
        constants(resumable=bool(operations)),
    )
    linked = llvm.run_passes(processor.linked(*modules, exports=EXPORTS), target, *_PASSES)
    meetings = [operation & MEETING_MASK for operation in operations]
    return Facts(watched, meetings, saved_bytes), bytes(target.emit_object(linked))
