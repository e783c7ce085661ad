"""From a kernel to machine code with its thread loops."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from metalloid._backends.block import Layout, Variant, usual_variant
from metalloid._msl.compiler import Entry
from metalloid._msl.ir.module import Module
from metalloid._msl.ir.slots import Slot
from metalloid._msl.passes import thread
from metalloid._msl.passes.arithmetic import expand_saturation
from metalloid._msl.passes.privatize_atomics import queue_sums, redirect_sums
from metalloid._msl.passes.rendezvous import BARRIER, count_meetings, keep_meetings_rolled, number_rendezvous
from metalloid._msl.toolchain.glue import constants, load_glue, without_convergence
from metalloid._msl.toolchain.jit import Processor, this_processor
from metalloid._msl.toolchain.llvm import Machine

from .passes.independence import order_cannot_show
from .passes.state_machine import make_resumable
from .passes.unroll import without_short_loops
from .pool import THREADGROUP_CAPACITY

RUN = "__mt_run"
_GLUE = Path(__file__).parent
# Splitting off a grid's edges makes two copies of the kernel, and vectorising them two more.
_MAX_SPLIT_INSTRUCTIONS = 2500
_MAX_VECTOR_EDGE_INSTRUCTIONS = 150
_MIN_SPLIT_WIDTH = 32
_MAX_REPEATED_INSTRUCTIONS = 40  # beyond this, loads and stores are not what takes the time
# Each place where threads meet becomes a loop of its own, which is slow to compile.
_MAX_UNROLLED_MEETINGS = 32


@dataclass(frozen=True)
class Lowered:
    modules: tuple[str, ...]
    by_group: bool  # whether an item of work is a group or a thread
    frame_bytes: int = 0
    may_gather: bool = False
    may_repeat: bool = False  # whether a variant with several `passes` is sound and would gain


def lower(entry: Entry, variant: Variant, processor: Processor) -> Lowered:
    target, known = processor.machine(), dict(variant.known)
    slots = Layout(entry, variant.inline).slots
    module = _thread_module(entry, target, slots, known)
    if processor.is_x86:
        expand_saturation(module)
    by_group, operations = thread.knows_of_groups(module), number_rendezvous(module)
    has_own_state = by_group or operations or thread.has_local_memory(module)
    if variant.spread and not has_own_state and (table := queue_sums(module, slots, variant.spread)):
        settings = constants(independent=order_cannot_show(module), copies_start=THREADGROUP_CAPACITY)
        return Lowered(
            (without_convergence(str(module)), load_glue(_GLUE / "queued.cpp"), settings + table), False
        )

    table = redirect_sums(module, slots, variant.spread) if variant.spread else None
    independent = table is None and order_cannot_show(module)
    if operations:
        lowered = _as_state_machine(module, target, operations, independent)
    else:
        lowered = _as_loop(module, target, variant, by_group, independent)
    if table is None:
        return lowered
    start = constants(copies_start=THREADGROUP_CAPACITY + lowered.frame_bytes)
    return replace(lowered, modules=(*lowered.modules, load_glue(_GLUE / "spread.cpp"), table + start))


def _as_state_machine(module: Module, target: Machine, operations: list[int], independent: bool) -> Lowered:
    resumable = make_resumable(module, target, operations)
    first_barrier = 1 + sum(operation != BARRIER for operation in operations)
    settings = constants(independent=independent, first_barrier=first_barrier)
    modules = without_convergence(str(resumable.module)), load_glue(_GLUE / "resumable.cpp"), settings
    return Lowered(modules, True, resumable.frame_bytes)


def _as_loop(module: Module, target: Machine, variant: Variant, by_group: bool, independent: bool) -> Lowered:
    known = dict(variant.known)
    width = int.from_bytes(bytes(known[i] for i in range(4)), "little") if known.keys() >= {0, 1, 2, 3} else 0
    length, has_choices = thread.instruction_count(module), thread.has_choices(module)
    independent = independent and not thread.has_local_memory(module)
    edge = 0
    if has_choices and not by_group and width >= _MIN_SPLIT_WIDTH and length <= _MAX_SPLIT_INSTRUCTIONS:
        edge = 16 if width >= 1024 else 8  # a whole vector, where a row can afford it
        module = thread.with_interior_thread(module, target, range(edge, width - edge))
    settings = constants(
        independent=independent and variant.passes == 1,  # a later pass loads what an earlier one stored
        by_group=by_group,
        edge=edge,
        vector_edges=length <= _MAX_VECTOR_EDGE_INSTRUCTIONS,
        passes=variant.passes,
    )
    modules = without_convergence(str(module)), load_glue(_GLUE / "plain.cpp"), settings
    is_straight = len(module.functions[thread.THREAD].blocks) == 1 and not has_choices and not by_group
    may_repeat = independent and is_straight and length <= _MAX_REPEATED_INSTRUCTIONS
    return Lowered(modules, by_group, may_gather=independent and has_choices, may_repeat=may_repeat)


def _thread_module(entry: Entry, target: Machine, slots: Sequence[Slot], known: Mapping[int, int]) -> Module:
    module = thread.thread_module(entry, target, slots, known)
    if not thread.knows_of_groups(module) and not count_meetings(module):
        return without_short_loops(module, target)
    if count_meetings(module) <= _MAX_UNROLLED_MEETINGS:
        return module
    module = thread.inlined_module(entry, target, slots, entry.ir(), "instruction_combine", keep_lines=False)
    keep_meetings_rolled(module)
    return thread.simplified_module(module, target, known, keep_lines=False)


def listing(entry: Entry, variant: Variant | None = None, processor: Processor | None = None) -> str:
    """The assembly code."""
    processor = processor or this_processor()
    lowered = lower(entry, variant or usual_variant(entry), processor)
    return processor.assembly(*lowered.modules, exports=[RUN], may_gather=lowered.may_gather)
