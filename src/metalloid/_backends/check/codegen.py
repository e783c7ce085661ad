"""The checker's pipeline: from a kernel to machine code that reports all it does to the hooks of hooks.h."""

from functools import cache
from pathlib import Path

from metalloid._backends.block import Layout, Variant
from metalloid._backends.cpu.passes.state_machine import make_resumable
from metalloid._msl.compiler import Entry
from metalloid._msl.ir.module import Module
from metalloid._msl.passes.common import NUMBERING, SIMPLIFYING, drop_source_lines, inlining
from metalloid._msl.passes.pipeline import Pass, run_pipeline
from metalloid._msl.passes.symbols import KIND_MASK
from metalloid._msl.passes.thread import llvm_passes
from metalloid._msl.toolchain import llvm
from metalloid._msl.toolchain.glue import constants, drop_convergence, load_glue
from metalloid._msl.toolchain.jit import Processor

from .passes.build import CheckBuild
from .passes.control_flow import end_safely, place_shuffles, watch_loops
from .passes.instrument import instrument, make_hooks_impure
from .passes.marks import mark_values, settle_unset_variables
from .passes.preserve import copy_by_value_parameters, hide_constants, preserve_mistakes, restore_constants
from .passes.values import follow_values
from .passes.waiting import flag_polls
from .tables import EXPORTS, CheckTables, Facts

PIPELINE: tuple[Pass[CheckBuild], ...] = (
    # LLVM would delete, merge or move the very accesses that are wrong, so it does no more than inline until the
    # hooks are in.
    hide_constants,
    mark_values,  # while signed arithmetic still has its flags
    preserve_mistakes,
    *inlining("dead_code_elimination"),
    copy_by_value_parameters,
    restore_constants,
    settle_unset_variables,
    instrument,
    follow_values,  # after it, so that shadows are not checked, and no read counts as used for their sake
    # A read's hook counts as pure meanwhile, so a read whose value nothing uses goes, and raises no false alarm.
    llvm_passes("instruction_combine"),
    *SIMPLIFYING,
    flag_polls,  # once a loop's flags have become branches
    make_hooks_impure,
    end_safely,
    watch_loops,  # only those that simplifying has left can be endless
    *NUMBERING,
    place_shuffles,
    drop_source_lines,  # every hook has its place by now
    make_resumable,
)

_GLUE = Path(__file__).with_name("entry.cpp")
# The time goes to the hooks, so more optimising would only slow the build. One core needs no real atomics.
_FINISH = ("always_inliner", "ipsccp", "simplify_cfg", "global_dead_code_eliminate", "sroa", "lower_atomic")


@cache
def _glue(processor: Processor) -> str:
    """Simplified once, since a kernel inlines its tests of tags hundreds of times."""
    target = processor.machine()
    return str(
        llvm.run_passes(llvm.link(target, load_glue(_GLUE)), target, "always_inliner", "sroa", "simplify_cfg")
    )


def generate(entry: Entry, variant: Variant, processor: Processor) -> tuple[Facts, bytes]:
    build = CheckBuild(
        name=entry.name,
        module=Module.parse(entry.ir()),
        entry=entry,
        target=processor.machine(),
        fused_types=processor.fused_types,
        slots=Layout(entry, variant.inline).slots,
        known=dict(variant.known),
        held_formats=dict(variant.held_formats),
        is_checked=True,
        check_tables=CheckTables(places=[(entry.signature.file, entry.signature.line)]),
    )
    drop_convergence(run_pipeline("check", PIPELINE, build).module)
    modules = str(build.module), _glue(processor), constants(resumable=bool(build.operations))
    linked = llvm.run_passes(processor.linked(*modules, exports=EXPORTS), build.target, *_FINISH)
    kinds = [operation & KIND_MASK for operation in build.operations]
    return Facts(build.check_tables, kinds, build.frame_bytes), bytes(build.target.emit_object(linked))
