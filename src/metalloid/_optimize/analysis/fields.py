"""The arrays that a stencil writes, as cells in rows and planes, and where each site reaches among them.

All positions here run in the order of memory: x is the axis with the shortest stride.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from metalloid._backends.commands import Size
from metalloid._util import align_up, ceil_div

from .residuals import Residual, as_size
from .stages import Window

Vector: TypeAlias = NDArray[np.int64]


class Box(NamedTuple):
    lowest: Size
    highest: Size  # which is inside

    @property
    def volume(self) -> int:
        return int(np.prod(np.subtract(self.highest, self.lowest) + 1))

    def moved(self, offset: Iterable[int]) -> Box:
        return Box(*(as_size(map(int.__add__, corner, map(int, offset))) for corner in self))

    def holds(self, other: Box) -> bool:
        return hull([self, other]) == self


def hull(boxes: Iterable[Box]) -> Box:
    lows, highs = zip(*boxes, strict=True)
    return Box(as_size(map(min, zip(*lows, strict=True))), as_size(map(max, zip(*highs, strict=True))))


class Reach(NamedTuple):
    """The threads in `box` touch the cell that lies `offset` from their own, from the byte `inner` of it on."""

    field: Field
    offset: Size
    inner: int
    box: Box
    is_sure: bool  # every one of them does


@dataclass(eq=False)
class Field:
    """A part of an allocation. One that holds several, such as the nine planes of a lattice, has a field for each."""

    window: Window
    start: int  # the places of its first cell and of its end
    end: int
    strides: Size  # 0 for an axis that it lacks
    box: Box | None = None  # the cells that are touched

    @property
    def element(self) -> int:
        return self.strides[0]

    @property
    def slab_bytes(self) -> int:
        return max(self.strides)

    @property
    def sides(self) -> Size:
        ends = [*(stride for stride in self.strides if stride), self.end - self.start]
        return as_size([*map(int.__floordiv__, ends[1:], ends), 1, 1][:3])

    def cells_at(self, places: Vector) -> tuple[Vector, Vector]:
        """The cell and the byte within it. Only the slowest axis is unbounded."""
        rest, cells = places - self.start, []
        for stride in reversed(self.strides):
            cell, rest = np.divmod(rest, stride) if stride else (np.zeros_like(rest), rest)
            cells.append(cell)
        return np.stack(cells[::-1], -1), rest

    def include(self, box: Box) -> None:
        self.box = hull([self.box or box, box])

    def reaches(self, residual: Residual, *, is_doubted: bool) -> Iterator[Reach]:
        """Cut where it runs over the end of a row, as `a[i + 1]` can. What lies outside the field is left out."""
        box, sides, slowest = (
            Box(residual.lowest, residual.highest),
            self.sides,
            np.count_nonzero(self.strides) - 1,
        )
        first, inner = self.cells_at(np.array(residual.place + np.dot(box.lowest, self.strides)))
        pending = [(first - box.lowest, np.array(box.lowest), np.array(box.highest))]
        is_sure = not is_doubted and residual.threads == box.volume
        while pending:
            offset, low, high = pending.pop()
            over = next((axis for axis in range(slowest) if high[axis] + offset[axis] >= sides[axis]), None)
            if over is None:
                low[slowest], high[slowest] = (
                    max(low[slowest], -offset[slowest]),
                    min(high[slowest], sides[slowest] - 1 - offset[slowest]),
                )
                if (low <= high).all():
                    yield Reach(self, as_size(offset), int(inner), Box(as_size(low), as_size(high)), is_sure)
                continue
            cut, beyond, before, after = sides[over] - offset[over], offset.copy(), high.copy(), low.copy()
            beyond[over : over + 2] += -sides[over], 1
            before[over], after[over] = cut - 1, max(cut, low[over])
            pending += [(beyond, after, high), *([(offset, low, before)] if cut > low[over] else [])]


def fields_over(window: Window, strides: Size, spans: Iterable[tuple[range, range]]) -> list[Field]:
    """Each span is the places of a view, and those in it that a site touches. Spans that overlap make one field."""
    slab, by_view = max(strides), defaultdict(list)
    for view, touched in spans:
        by_view[view].append(
            range((touched.start - view.start) // slab, ceil_div(touched.stop - view.start, slab))
        )
    pieces = [
        range(view.start + slab * each.start, view.start + slab * each.stop)
        for view, slabs in by_view.items()
        for each in _as_planes(_joined(slabs), len(view) // slab)
    ]
    return [
        Field(window, each.start, each.start + align_up(len(each), slab), strides)
        for each in _joined(pieces, slab)
    ]


def _joined(spans: Iterable[range], unit: int = 1) -> list[range]:
    joined: list[range] = []
    for span in sorted(spans, key=lambda each: each.start):
        if joined and span.start < joined[-1].start + align_up(len(joined[-1]), unit):
            span = range(joined[-1].start, max(span.stop, joined.pop().stop))
        joined.append(span)
    return joined


def _as_planes(touched: list[range], slabs: int) -> list[range]:
    """Equal parts of a view, if each is little more than what is touched. Then all fields start at the same cell."""
    longest = max(map(len, touched))
    for count in range(slabs // longest, slabs // (longest * 3 // 2 + 8), -1):
        size = slabs // count
        if slabs % count == 0 and all(each.start // size == (each.stop - 1) // size for each in touched):
            return [range(each.start // size * size, (each.start // size + 1) * size) for each in touched]
    return touched
