"""Whether the lanes of a full SIMD group always reach a rendezvous all together, so that none need ask who is there."""

from metalloid._backends.cuda.shapes import Form
from metalloid._msl.passes.symbols import BARRIER, RENDEZVOUS
from metalloid._msl.passes.uniformity import reach_together

from .build import CudaBuild


def find_uniformity(build: CudaBuild) -> None:
    if build.form == Form.FULL_BLOCKS and set(build.operations) - {BARRIER}:
        build.lanes_together = reach_together(build.module, RENDEZVOUS, in_simd_group=True)
