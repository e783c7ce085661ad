"""CUDA's pipeline: from a kernel to PTX. It needs no GPU."""

import re
from collections.abc import Callable
from pathlib import Path

from metalloid._backends.assertions import REPORT_SYMBOL
from metalloid._backends.block import Layout, Variant, usual_variant
from metalloid._backends.log import LOG_SYMBOL
from metalloid._msl.compiler import Entry
from metalloid._msl.ir.module import Module
from metalloid._msl.passes.common import NUMBERING, SIMPLIFYING, drop_source_lines, inlining
from metalloid._msl.passes.hand_overs import fence_between_threads, spell_out_orders
from metalloid._msl.passes.pipeline import Pass, run_pipeline
from metalloid._msl.passes.privatize_atomics import privatize_atomics
from metalloid._msl.passes.symbols import ASSERT_FAILED, BARRIER, BARRIER_CALL, LOG_BEGIN, SIMD_SYNC_CALLS
from metalloid._msl.toolchain import clang, llvm
from metalloid._msl.toolchain.glue import constants, load_glue
from metalloid._util import align_up

from .passes.build import CudaBuild
from .passes.entry import ptx_entry
from .passes.hoist_loads import hoist_loads
from .passes.prefetch import prefetch_later_loads
from .passes.uniformity import find_uniformity
from .passes.widen_memcpy import widen_memcpy
from .shapes import MAX_THREADS, SIGNAL_BYTES, STEERING, Form, assumed_by
from .symbols import symbol_of

PIPELINE: tuple[Pass[CudaBuild], ...] = (
    drop_source_lines,
    *inlining("instruction_combine"),
    fence_between_threads,  # before LLVM may move an access past a relaxed atomic
    spell_out_orders,
    *SIMPLIFYING,
    widen_memcpy,  # after simplifying has removed the copies that it can, and proved alignments
    *NUMBERING,
    find_uniformity,  # of the numbered rendezvous
    hoist_loads,  # while atomic adds are still instructions, past which it moves no load
    privatize_atomics,
    prefetch_later_loads,  # last, since the others would take a touch for a side effect
)

_GLUE = Path(__file__).parent
_GLUE_FILES = {
    Form.COARSE: "coarse.cpp",
    Form.INDIRECT: "indirect.cpp",
    Form.LOW_REGISTER_INDIRECT: "indirect.cpp",
}
_NARROWING_STORE = re.compile(
    r"^\tst\.[\w.:]*\.[bus](?P<bits>8|16|32)\s+\[[^]]*\],(?P<values>.*)", re.MULTILINE
)
_SET_BY_HOST = {ASSERT_FAILED: REPORT_SYMBOL, LOG_BEGIN: LOG_SYMBOL}
_REGISTER_BITS = {"rs": 16, "r": 32, "rd": 64}


def generate_ptx(
    entry: Entry,
    variant: Variant,
    architecture: int,
    symbol: str,
    form: Form = Form.PLAIN,
    numbered: Callable[[Module, str], str] | None = None,
) -> str:
    """Empty if the kernel does not suit that form."""
    processor = "nvptx64-nvidia-cuda", f"sm_{architecture}", "+ptx78"
    target = llvm.machine(*processor)
    layout = Layout(entry, variant.inline)
    build = CudaBuild(
        name=entry.name,
        module=Module.parse(entry.ir()),
        entry=entry,
        target=target,
        slots=layout.slots,
        known=dict(variant.known),
        held_formats=dict(variant.held_formats),
        privatized=variant.privatized,
        form=form,
        extents=assumed_by(variant).extents,
        keeps_lines=numbered is not None,
    )
    if form == Form.SIGNALLING and build.module.declarations.keys() & {BARRIER_CALL, *SIMD_SYNC_CALLS}:
        return ""
    module = run_pipeline("cuda", PIPELINE, build).module
    glue = "private_copies.cpp" if variant.privatized else _GLUE_FILES.get(form, "entry.cpp")
    assert not (form == Form.SIGNALLING and build.operations)
    if glue == "coarse.cpp" and not build.fetches:
        return ""
    tail, is_steered = align_up(layout.size, 8), assumed_by(variant).is_steered
    has_scratch = entry.threadgroup_bytes or any(slot.holds == "threadgroup offset" for slot in layout.slots)
    settings = build.tables + constants(
        dependent_launch=architecture >= 90,
        counts_lanes=any(operation != BARRIER for operation in build.operations),
        whole_groups=form == Form.FULL_BLOCKS,
        lanes_together=build.lanes_together,
        fetches=build.fetches,
        steering_offset=tail * is_steered,
        signal_offset=tail * (form == Form.SIGNALLING),
        threads_meet=bool(build.operations or has_scratch),
    )
    # Given a block's size, the assembler keeps to so few registers that it can run.
    max_threads = (
        MAX_THREADS
        if variant.privatized or form in (Form.LOW_REGISTER, Form.LOW_REGISTER_INDIRECT)
        else entry.signature.max_group_size
    )
    block_bytes = (
        tail + STEERING.size
        if is_steered
        else tail + SIGNAL_BYTES
        if form == Form.SIGNALLING
        else layout.size
    )
    wrapper = ptx_entry(symbol, block_bytes, layout.alignment, max_threads)
    exports = [symbol, *(variable for call, variable in _SET_BY_HOST.items() if call in module.declarations)]
    linked = llvm.link(
        target, wrapper, str(module), load_glue(_GLUE / glue, for_gpu=True), settings, exports=exports
    )
    optimised = str(llvm.optimise(linked, target))
    ptx = clang.compile_ir(
        numbered(module, optimised) if numbered else optimised, *processor, ["-S", "-disable-llvm-passes"]
    )
    return _NARROWING_STORE.sub(_through_integers, ptx.decode())


def _through_integers(store: re.Match[str]) -> str:
    """NVIDIA's assembler converts the value of a float, not its bits, when a store is narrower than its register.

    A conversion from integer to integer makes it forget the float, and costs nothing.
    """
    widths = ((name, _REGISTER_BITS[kind]) for name, kind in re.findall(r"(%(rs|rd|r)\d+)", store["values"]))
    wider = [(name, bits) for name, bits in widths if bits > int(store["bits"])]
    return "".join(f"\tcvt.u{bits}.u{bits} {name}, {name};\n" for name, bits in wider) + store[0]


def listing(entry: Entry) -> str:
    return generate_ptx(entry, usual_variant(entry), 90, symbol_of(entry))


def listing_with_lines(entry: Entry, numbered: Callable[[Module, str], str]) -> tuple[str, str]:
    """For line_costs.py: what the code is, and the PTX of what `numbered` makes of the optimised IR."""
    return "of NVIDIA's PTX", generate_ptx(
        entry, usual_variant(entry), 90, symbol_of(entry), numbered=numbered
    )
