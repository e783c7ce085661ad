"""What the CPU's passes tell each other, and in the end tell the glue."""

from dataclasses import dataclass

from metalloid._backends.block import Variant
from metalloid._msl.passes.thread import ThreadBuild
from metalloid._msl.toolchain.jit import Processor


@dataclass(kw_only=True)
class CpuBuild(ThreadBuild):
    variant: Variant
    processor: Processor
    unsimplified: str = ""  # the thread before LLVM unrolled its loops
    by_group: bool = False  # whether an item of work is a group or a thread
    independent: bool = False  # whether the vectoriser may take the threads to be so
    is_queued: bool = False  # see queue_atomics.py
    edge: int = 0  # the columns on each side that partition_loop.py has split off
