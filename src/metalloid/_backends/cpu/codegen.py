"""The CPU's pipeline: from a kernel to machine code that runs its threads, a vector at a time where it can."""

from collections.abc import Callable, Collection
from pathlib import Path

from metalloid._backends.assertions import REPORT_SYMBOL
from metalloid._backends.block import Layout, Variant, usual_variant
from metalloid._backends.log import LOG_SYMBOL
from metalloid._msl.compiler import Entry
from metalloid._msl.ir.module import Module
from metalloid._msl.passes.common import NUMBERING, SIMPLIFYING, drop_source_lines, inlining
from metalloid._msl.passes.hand_overs import fence_between_groups
from metalloid._msl.passes.pipeline import Pass, run_pipeline
from metalloid._msl.passes.symbols import BARRIER
from metalloid._msl.passes.thread import llvm_passes, uses_groups
from metalloid._msl.passes.unroll import unroll_for_vectors
from metalloid._msl.toolchain import clang
from metalloid._msl.toolchain.glue import constants, drop_convergence, load_glue, with_stack_probes
from metalloid._msl.toolchain.jit import VECTORISING, Processor, this_processor
from metalloid._util import align_up

from .passes.build import CpuBuild
from .passes.private_adds import make_adds_plain, redirect_adds
from .passes.scalarise import split_copies
from .passes.state_machine import make_resumable
from .passes.vectorise import vectorise
from .pool import THREADGROUP_CAPACITY
from .shapes import Shape

RUN = "__mt_run"
_EXPORTS = (RUN, REPORT_SYMBOL, LOG_SYMBOL)
PATIENCE_SECONDS = 6  # after which a build starts again in a hurry
_INSTRUCTIONS_A_SECOND = 3000  # a long kernel gets more, since hurrying helps little with what is merely long
_HURRIED = ("-O1", "-fno-unroll-loops")
QUEUES_BYTES = 8192
_GLUE = Path(__file__).parent


def find_use_of_groups(build: CpuBuild) -> None:
    build.by_group = uses_groups(build.module) or bool(build.operations)


PIPELINE: tuple[Pass[CpuBuild], ...] = (
    drop_source_lines,
    *inlining("instruction_combine"),
    fence_between_groups,  # before LLVM may move an access past a relaxed atomic
    *SIMPLIFYING,
    unroll_for_vectors,  # after simplifying, since it needs the loops' counts
    *NUMBERING,
    find_use_of_groups,  # before the next pass uses the worker's scratch memory
    redirect_adds,
    split_copies,
    llvm_passes("lower_switch", "lcssa"),  # as the vectoriser needs it. Neither moves a block out of its loop
    vectorise,
    make_adds_plain,
    make_resumable,  # last, so that what waits at a barrier is a whole vector
)


def lower(
    entry: Entry,
    variant: Variant,
    processor: Processor,
    *,
    is_hurried: bool = False,
    keeps_lines: bool = False,
) -> CpuBuild:
    build = CpuBuild(
        name=entry.name,
        module=Module.parse(entry.ir()),
        entry=entry,
        target=processor.machine(),
        fused_types=processor.fused_types,
        slots=Layout(entry, variant.inline).slots,
        known=dict(variant.known),
        held_formats=dict(variant.held_formats),
        privatized=variant.privatized,
        are_buffers_apart=variant.are_buffers_apart,
        processor=processor,
        shape=variant.shape if isinstance(variant.shape, Shape) else Shape(),
        passes=variant.passes,
        is_hurried=is_hurried,
        keeps_lines=keeps_lines,
    )
    drop_convergence(run_pipeline("cpu", PIPELINE, build).module)
    return build


def _queues_start(build: CpuBuild) -> int:
    """In a worker's scratch memory, after threadgroup memory and the private copies of buffers."""
    return THREADGROUP_CAPACITY + align_up(sum(each.nbytes for each in build.privatized), 4096)


def frames_start(build: CpuBuild) -> int:
    return _queues_start(build) + (QUEUES_BYTES if build.privatized else 0)


def _with_glue(build: CpuBuild) -> tuple[str, ...]:
    settings = constants(
        lanes=build.lanes,
        by_group=build.by_group,
        flat_groups=build.shape.is_flat,
        has_classes=build.has_classes,
        is_short=build.is_short,
        passes=build.passes,
        first_barrier=1 + sum(operation != BARRIER for operation in build.operations),
        queues_start=_queues_start(build) if build.privatized else 0,
        frames_start=frames_start(build),
    )
    glue = ("resumable.cpp" if build.operations else "straight.cpp"), "settle.cpp"
    return str(build.module), *(load_glue(_GLUE / name) for name in glue), settings


def machine_code(build: CpuBuild, exports: Collection[str], *, as_text: bool = False) -> bytes:
    modules = _with_glue(build)
    if build.is_hurried:
        return build.processor.object_code(*modules, exports=exports, options=_HURRIED, as_text=as_text)
    patience = PATIENCE_SECONDS + modules[0].count("\n") // _INSTRUCTIONS_A_SECOND
    options, effort = VECTORISING if build.lanes == 1 else (), None if as_text else patience
    return build.processor.object_code(
        *modules, exports=exports, options=options, effort=effort, as_text=as_text
    )


def listing(entry: Entry, variant: Variant | None = None, processor: Processor | None = None) -> str:
    """The assembly code."""
    build = lower(entry, variant or usual_variant(entry), processor or this_processor())
    return machine_code(build, _EXPORTS, as_text=True).decode()


def listing_with_lines(entry: Entry, numbered: Callable[[Module, str], str]) -> tuple[str, str]:
    """For line_costs.py: what the code is, and the assembly of what `numbered` makes of the optimised IR."""
    processor = this_processor()
    build = lower(entry, usual_variant(entry), processor, keeps_lines=True)
    target, options = (processor.triple, processor.cpu, processor.features), VECTORISING * (build.lanes == 1)
    linked = with_stack_probes(str(processor.linked(*_with_glue(build), exports=_EXPORTS)))
    optimised = clang.compile_ir(linked, *target, ["-emit-llvm", *options]).decode()
    final = ["-S", "-disable-llvm-passes", "-mllvm", "-trap-unreachable"]
    vectors = f", in vectors of {build.lanes} threads" if build.lanes > 1 else ""
    return f"for {processor.cpu}{vectors}", clang.compile_ir(
        numbered(build.module, optimised), *target, final
    ).decode()
