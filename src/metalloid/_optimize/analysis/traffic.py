"""The bytes that a dispatch moves, where its addresses follow from the grid and from integer arguments alone."""

import numpy as np

from metalloid._backends.commands import Dispatch
from metalloid._optimize.obstacles import Blocked

from .footprint import Footprint
from .stages import Stage, Stages
from .tracers import Budget, Walk, site_table, tallies

_MAX_WORK = 1 << 31  # instructions to walk through: a second or two


class Traffic:
    """Counts for as long as its budget lasts."""

    def __init__(self) -> None:
        self._walk = Walk(Budget(_MAX_WORK), trusts_floats=False)
        self._counted: dict[tuple[Footprint, bytes], int | None] = {}

    def bytes_of(self, dispatch: Dispatch) -> int | None:
        """The distinct bytes read plus the distinct bytes written; None unless every access is certain."""
        stages = Stages([dispatch])
        (stage,) = stages.in_order
        if not isinstance(stage, Stage):
            return None
        key = stage.footprint, stage.block
        if key not in self._counted:
            try:
                self._counted[key] = self._count(stage, stages)
            except Blocked:
                self._counted[key] = None
        return self._counted[key]

    def _count(self, stage: Stage, stages: Stages) -> int | None:
        bits = [np.zeros((2, (window.end - window.start) // 64 + 1), np.uint64) for window in stages.windows]
        marks = np.array(
            [
                (pair[0].ctypes.data, pair[1].ctypes.data, window.start, window.end)
                for pair, window in zip(bits, stages.windows, strict=True)
            ],
            np.int64,
        )
        sites, total = site_table(stage.footprint), 0
        for accesses in self._walk.lists(stage, 0, stage.threads):
            more: int = tallies().count_bytes(accesses, sites.ctypes.data, marks.ctypes.data, len(marks))
            if more < 0:
                return None
            total += more
        return total
