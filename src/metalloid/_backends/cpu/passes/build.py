"""What the CPU's passes tell each other, and in the end tell the glue."""

from dataclasses import dataclass

from metalloid._backends.cpu.shapes import Shape
from metalloid._msl.passes.thread import ThreadBuild
from metalloid._msl.toolchain.jit import Processor


@dataclass(kw_only=True)
class CpuBuild(ThreadBuild):
    processor: Processor
    shape: Shape
    passes: int = 1  # of a merged launch, which each thread makes at once
    by_group: bool = False  # whether an item of work is a group or a thread
    may_repeat: bool = False  # whether a build with several passes would gain
    has_classes: bool = False  # see vectoriser/columns.py
    is_short: bool = False  # enough to have a copy for full vectors and another for the rest
    why_scalar: str = ""
