"""The tracer's pipeline: from a kernel to host code that lists the accesses of any of its threads."""

from metalloid._backends.block import Layout
from metalloid._msl.compiler import Entry
from metalloid._msl.ir.module import Module
from metalloid._msl.passes.common import drop_source_lines, inlining
from metalloid._msl.passes.pipeline import Pass, run_pipeline
from metalloid._msl.passes.thread import llvm_passes, simplify
from metalloid._msl.toolchain.glue import drop_convergence
from metalloid._msl.toolchain.jit import this_processor

from .address_inputs import find_address_inputs
from .address_slice import slice_addresses
from .footprint import TraceBuild, mark_accesses, refuse_untraceable

PIPELINE: tuple[Pass[TraceBuild], ...] = (
    # Until the accesses are marked, only passes that neither move nor merge them may run.
    *inlining("sccp"),
    llvm_passes("sroa", "dead_code_elimination", "simplify_cfg"),
    mark_accesses,
    simplify,
    refuse_untraceable,  # after simplifying, so that what is never reached does not count
    llvm_passes("lower_switch", "lcssa"),  # so that the slice meets only two-way branches, and phis at exits
    find_address_inputs,
    slice_addresses,
    drop_source_lines,
)


def trace_of(entry: Entry, layout: Layout, *, exact: bool) -> TraceBuild:
    """Raises Untraceable."""
    build = TraceBuild(
        name=entry.name,
        module=Module.parse(entry.ir()),
        entry=entry,
        target=this_processor().machine(),
        slots=layout.slots,
        block_bytes=layout.size,
        exact=exact,
    )
    drop_convergence(run_pipeline("trace", PIPELINE, build).module)
    return build
