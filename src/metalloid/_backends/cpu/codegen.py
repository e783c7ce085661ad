"""The CPU's pipeline: from a kernel to machine code that loops over its threads."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from metalloid._backends.block import Layout, Variant, usual_variant
from metalloid._msl.compiler import Entry
from metalloid._msl.ir.module import Module
from metalloid._msl.passes.common import NUMBERING, drop_source_lines, inlining
from metalloid._msl.passes.hoist_shuffles import flatten_branches_around_shuffles, hoist_shuffles
from metalloid._msl.passes.pin import pin_known_bytes
from metalloid._msl.passes.pipeline import Pass, run_pipeline
from metalloid._msl.passes.privatize_atomics import privatize_atomics
from metalloid._msl.passes.symbols import BARRIER, THREAD
from metalloid._msl.passes.thread import has_local_memory, simplify, uses_groups
from metalloid._msl.toolchain.glue import constants, drop_convergence, load_glue
from metalloid._msl.toolchain.jit import Processor, this_processor

from .passes.build import CpuBuild
from .passes.gathers import version_gathers
from .passes.independence import threads_may_vectorise
from .passes.partition_loop import has_boundary_tests, partition_rows
from .passes.queue_atomics import queue_atomics
from .passes.saturation import expand_saturation
from .passes.state_machine import make_resumable
from .passes.unroll import remember_rolled_loops, reroll_simd_loops, unroll_short_loops
from .pool import THREADGROUP_CAPACITY

RUN = "__mt_run"
_GLUE = Path(__file__).parent
_MAX_VECTOR_EDGE_INSTRUCTIONS = 150
_MAX_REPEATED_INSTRUCTIONS = 40  # beyond this, loads and stores are not what takes the time


def find_use_of_groups(build: CpuBuild) -> None:
    build.by_group = uses_groups(build.module)


def find_independence(build: CpuBuild) -> None:
    build.independent = not build.privatized and threads_may_vectorise(build.module)


THREAD_PIPELINE: tuple[Pass[CpuBuild], ...] = (
    drop_source_lines,
    *inlining("instruction_combine"),
    pin_known_bytes,
    flatten_branches_around_shuffles,
    hoist_shuffles,
    remember_rolled_loops,
    simplify,
    reroll_simd_loops,  # only simplifying shows how many copies unrolling makes
    unroll_short_loops,  # after it too, since it needs the loops' counts
    expand_saturation,  # after it, or LLVM would put the intrinsic back
    find_use_of_groups,
    *NUMBERING,
    queue_atomics,  # where it can; the next pass takes the adds that it leaves
    privatize_atomics,
    find_independence,  # after the last pass that adds accesses
)
LOOP_PIPELINE: tuple[Pass[CpuBuild], ...] = (partition_rows, make_resumable)


@dataclass(frozen=True)
class Lowered:
    build: CpuBuild
    modules: tuple[str, ...]
    by_group: bool  # whether an item of work is a group or a thread
    may_gather: bool = False
    may_repeat: bool = False  # whether a variant with several `passes` is sound and would gain

    def code(self, exports: Collection[str], *, as_text: bool = False) -> bytes:
        processor = self.build.processor
        edit = partial(_after_vectorising, self.build) if self.may_gather and processor.is_x86 else None
        return processor.object_code(*self.modules, exports=exports, after_vectorising=edit, as_text=as_text)


def _after_vectorising(build: CpuBuild, ir: str) -> str:
    build.module = Module.parse(ir)
    return str(run_pipeline("cpu-vectorised", [version_gathers], build).module)


def lower(entry: Entry, variant: Variant, processor: Processor) -> Lowered:
    build = CpuBuild(
        name=entry.name,
        module=Module.parse(entry.ir()),
        entry=entry,
        target=processor.machine(),
        slots=Layout(entry, variant.inline).slots,
        known=dict(variant.known),
        privatized=variant.privatized,
        variant=variant,
        processor=processor,
    )
    module = run_pipeline("cpu", THREAD_PIPELINE, build).module
    length, tests = len(module.functions[THREAD]), has_boundary_tests(module)
    is_straight = len(module.functions[THREAD].blocks) == 1 and not tests and not build.by_group
    independent = build.independent and (bool(build.operations) or not has_local_memory(module))
    drop_convergence(run_pipeline("cpu-loops", LOOP_PIPELINE, build).module)
    settings = constants(
        independent=independent and variant.passes == 1,  # a later pass loads what an earlier one stored
        by_group=build.by_group,
        edge=build.edge,
        vector_edges=length <= _MAX_VECTOR_EDGE_INSTRUCTIONS,
        passes=variant.passes,
        first_barrier=1 + sum(operation != BARRIER for operation in build.operations),
        copies_start=THREADGROUP_CAPACITY + build.frame_bytes,
    )
    glue = ["resumable.cpp" if build.operations else "queued.cpp" if build.is_queued else "plain.cpp"]
    glue += ["private_copies.cpp"] if build.privatized else []
    modules = str(build.module), *(load_glue(_GLUE / name) for name in glue), settings + build.tables
    if build.operations or build.is_queued:
        return Lowered(build, modules, bool(build.operations))
    may_repeat = independent and is_straight and length <= _MAX_REPEATED_INSTRUCTIONS
    return Lowered(build, modules, build.by_group, independent and tests, may_repeat)


def listing(entry: Entry, variant: Variant | None = None, processor: Processor | None = None) -> str:
    """The assembly code."""
    lowered = lower(entry, variant or usual_variant(entry), processor or this_processor())
    return lowered.code([RUN], as_text=True).decode()
