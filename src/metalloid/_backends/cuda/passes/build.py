"""What CUDA's passes tell each other, and in the end tell the glue."""

from dataclasses import dataclass

from metalloid._backends.cuda.shapes import Form
from metalloid._msl.passes.thread import ThreadBuild


@dataclass(kw_only=True)
class CudaBuild(ThreadBuild):
    form: Form
    extents: tuple[int, ...] = ()  # see Assumed
    lanes_together: bool = False  # see uniformity.py
    fetches: bool = False  # whether hoist_loads.py has made a `__mt_fetch`
