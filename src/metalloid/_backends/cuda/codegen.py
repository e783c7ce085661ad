"""From a kernel to PTX. Needs no GPU."""

import re
from pathlib import Path

from metalloid._backends.assertions import REPORT_SYMBOL
from metalloid._backends.block import Layout, Variant, usual_variant
from metalloid._msl.compiler import Entry
from metalloid._msl.ir.module import Module
from metalloid._msl.passes import thread
from metalloid._msl.passes.privatize_atomics import redirect_sums
from metalloid._msl.passes.rendezvous import BARRIER, number_rendezvous
from metalloid._msl.toolchain import clang, llvm
from metalloid._msl.toolchain.glue import constants, load_glue, ptx_entry

from .passes.hoist_loads import split_off_loads
from .passes.uniformity import lanes_stay_together
from .passes.widen_memcpy import widen_copies
from .shapes import MAX_THREADS, Form
from .symbols import symbol_of

_GLUE = Path(__file__).parent
_MOST_COARSE_INSTRUCTIONS = 250
_NARROWING_STORE = re.compile(
    r"^\tst\.[\w.:]*\.[bus](?P<bits>8|16|32)\s+\[[^]]*\],(?P<values>.*)", re.MULTILINE
)
_REGISTER_BITS = {"rs": 16, "r": 32, "rd": 64}


def generate_ptx(
    entry: Entry, variant: Variant, architecture: int, symbol: str, form: Form = Form.PLAIN
) -> str:
    """Empty if the kernel does not suit the coarse form."""
    processor = "nvptx64-nvidia-cuda", f"sm_{architecture}", "+ptx78"
    target = llvm.machine(*processor)
    layout = Layout(entry, variant.inline)
    module = thread.thread_module(entry, target, layout.slots, dict(variant.known))
    widen_copies(module)
    operations = number_rendezvous(module)
    counts_lanes = any(operation != BARRIER for operation in operations)
    glue = "entry.cpp"
    settings = constants(
        dependent_launch=architecture >= 90,
        counts_lanes=counts_lanes,
        whole_groups=form == Form.WHOLE,
        lanes_together=form == Form.WHOLE and counts_lanes and lanes_stay_together(module),
    )
    if variant.spread:
        glue = "spread.cpp"
        settings += constants(fetches=not thread.has_local_memory(module) and split_off_loads(module))
        settings += redirect_sums(module, layout.slots, variant.spread)
    elif form == Form.COARSE:
        glue = "coarse.cpp"
        if operations or not _is_short_and_plain(module) or not split_off_loads(module):
            return ""
    # Given a block's size, the assembler keeps to so few registers that it can run.
    max_threads = MAX_THREADS if variant.spread or form == Form.FRUGAL else None
    wrapper = ptx_entry(symbol, layout.size, layout.alignment, max_threads)
    exports = [symbol, REPORT_SYMBOL] if thread.ASSERT_FAILED in module.declarations else [symbol]
    linked = llvm.link(
        target, wrapper, str(module), load_glue(_GLUE / glue, for_gpu=True), settings, exports=exports
    )
    optimised = str(llvm.optimise(linked, target))
    ptx = clang.compile_ir(optimised, *processor, ["-S", "-disable-llvm-passes"])
    return _NARROWING_STORE.sub(_through_integers, ptx.decode())


def _through_integers(store: re.Match[str]) -> str:
    """NVIDIA's assembler converts the value of a float, not its bits, when a store is narrower than its register.

    A conversion from integer to integer makes it forget the float, and costs nothing.
    """
    widths = ((name, _REGISTER_BITS[kind]) for name, kind in re.findall(r"(%(rs|rd|r)\d+)", store["values"]))
    wider = [(name, bits) for name, bits in widths if bits > int(store["bits"])]
    return "".join(f"\tcvt.u{bits}.u{bits} {name}, {name};\n" for name, bits in wider) + store[0]


def _is_short_and_plain(module: Module) -> bool:
    is_short = thread.instruction_count(module) <= _MOST_COARSE_INSTRUCTIONS
    return is_short and not thread.knows_of_groups(module) and not thread.has_local_memory(module)


def listing(entry: Entry) -> str:
    return generate_ptx(entry, usual_variant(entry), 90, symbol_of(entry))
