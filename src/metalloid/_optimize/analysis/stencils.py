"""Finds whether some stages make a stencil, and how far each reaches. It is the one analysis for all devices.

The stages share a *domain* of cells, whose opposite sides count as neighbours. A *dense* stage has a thread for about
each cell, and touches what any stage writes only near that cell. A *sparse* one has a few threads, such as a source,
some sensors or a boundary (sparse.py). What no stage writes may be read anywhere.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise
from math import gcd
from typing import Any

import numpy as np
from numpy.typing import NDArray

from metalloid._backends.commands import Size
from metalloid._optimize.obstacles import Blocked

from .fields import Box, Field, Reach, Vector, fields_over, hull
from .flow import Sums
from .guesses import Guesser
from .marks import Role
from .residuals import Residual, Survey, Surveyor, as_size
from .sparse import MAX_THREADS, Sparse, SparseStages
from .stages import FROM_DATA, Stage, Window
from .tracers import ACCESS

MIN_CELLS = 1024
_DENSE = (0.4, 2.5)  # its threads, over those of the first large stage
_MAX_ELEMENT_BYTES = 128
_MAX_REACH = 32
_MAX_BYTES = 2**32 - 1


@dataclass(eq=False)
class Dense:
    stage: Stage
    sides: Size  # of its grid, or of the rows that a flat one stands for
    axes: Size  # the axis of the grid that runs along each of the domain's
    work: float  # of one thread
    reaches: dict[int, list[Reach]]  # by site
    shift: Size = (0, 0, 0)  # from a thread's position to its own cell
    box: Box = field(default=Box((0, 0, 0), (0, 0, 0)))  # the cells whose threads do anything
    logged: NDArray[Any] = field(init=False)  # its writes to logs, as a walk lists them

    def cells_of(self, threads: NDArray[Any]) -> Vector:
        positions = np.unravel_index(threads, self.sides[::-1])[::-1]
        return np.stack([positions[axis] + by for axis, by in zip(self.axes, self.shift, strict=True)], 1)

    def all_reaches(self, *, writes: bool | None = None) -> Iterator[Reach]:
        sites = self.stage.footprint.sites
        return (
            each for site, own in self.reaches.items() if writes in (None, sites[site].writes) for each in own
        )


class Stencil:
    """Raises Blocked, whose culprit is the place of the first stage that cannot be in it."""

    def __init__(self, stages: Sequence[Stage], surveyor: Surveyor, guesser: Guesser) -> None:
        self._stages, self._surveyor, self._guesser = stages, surveyor, guesser
        self._writers: dict[Window, int] = {}
        for number, stage in enumerate(stages):
            self._writers |= {window: number for window in stage.writes if window not in self._writers}
        first = next((stage for stage in stages if stage.threads >= MIN_CELLS), stages[0])
        dense = [stage for stage in stages if _DENSE[0] <= stage.threads / first.threads <= _DENSE[1]]
        # These are only ever given atomic updates of one kind, so their order does not matter.
        self.sums, self._logs = self._summed(), set[Window]()
        self._check_sites(dense)
        self._strides: dict[Window, Size] = {}
        shapes = self._shapes(dense)
        self._logs = self._writers.keys() - self.sums - self._strides.keys()
        surveys = {stage: self._survey(stage, *shapes[stage]) for stage in dense}
        self.fields = self._fields(surveys, shapes)
        self.dense = {stage: self._dense(stage, *shapes[stage], surveys[stage]) for stage in dense}
        few = [stage for stage in stages if stage not in self.dense]
        self.shared = self._shared(few)  # the fields that one thread may write and another use
        sparse = SparseStages(self.shared, self._writers.keys() - self.sums, surveyor.walk, self._blocked)
        for each in self.dense.values():
            sparse.add_logs(each.stage, each.logged, each.cells_of)
        self.sparse: dict[Stage, Sparse] = sparse.analyse(few)
        self.most_steps, self.further = sparse.most_steps, sparse.further
        self._check_live_outputs(surveys)
        boxes = [each.box for each in self.fields if each.box] + [each.box for each in self.dense.values()]
        self.sides = as_size(np.add(hull(boxes).highest, 1))
        self.is_periodic = [False] * 3
        for stage in stages:
            self._check_reach(stage)

    @property
    def dimensions(self) -> int:
        return int(np.count_nonzero(self.fields[0].strides))

    def _blocked(
        self, stage: Stage, reason: str, site: int | None = None, window: Window | None = None
    ) -> Blocked:
        """With a window, it is an obstacle only once some stage writes that."""
        culprit = max(self._stages.index(stage), self._writers[window] if window else 0)
        return Blocked(stage.obstacle(reason.format(window and stage.name_of(window)), site), culprit)

    def _written_sites(self, stage: Stage) -> Iterator[tuple[int, Window]]:
        for number, site in enumerate(stage.footprint.sites):
            for window in stage.windows_at(number) if site.role != Role.IMPLIED else ():
                if window in self._writers and window not in self.sums and window not in self._logs:
                    yield number, window

    def _summed(self) -> set[Window]:
        kinds = defaultdict(set)
        for stage in self._stages:
            for number, site in enumerate(stage.footprint.sites):
                for window in stage.windows_at(number):
                    kinds[window].add((site.atomic if site.role == Role.MADE else "", site.size))
        return {
            window
            for window, own in kinds.items()
            if len(own) == 1 and min(own)[0] not in ("", "used", "xchg")
        }

    def _check_sites(self, dense: Sequence[Stage]) -> None:
        for stage in self._stages:
            if stage.footprint.facts.needs_group:
                raise self._blocked(stage, "has a barrier, threadgroup memory or a SIMD-group function")
            for number, window in self._written_sites(stage):
                site = stage.footprint.sites[number]
                if site.role == Role.LOST or not site.size:
                    raise self._blocked(
                        stage, "reaches '{}' through a pointer that cannot be followed", number, window
                    )
                if window.memory.nbytes > _MAX_BYTES:
                    raise self._blocked(
                        stage, "uses '{}', which is too large for 32-bit offsets", number, window
                    )
                if site.atomic in ("used", "xchg"):
                    raise self._blocked(stage, "depends on the order of atomics on '{}'", number, window)
                if site.is_wild and stage in dense:
                    raise self._blocked(
                        stage, "has an address in '{}' that depends on loaded data", number, window
                    )

    def _shapes(self, dense: Sequence[Stage]) -> dict[Stage, tuple[Size, Size]]:
        """The `sides` and the `axes` of each. Notes the strides of what they touch."""
        flat = [stage for stage in dense if stage.dispatch.grid.threads[0] == stage.threads]
        sides = {stage: stage.dispatch.grid.threads for stage in dense if stage not in flat}
        axes = {stage: self._axes(stage, own) for stage, own in sides.items()}
        for stage in flat:
            own = (self._strides.get(window) for _, window in self._written_sites(stage))
            if known := next(filter(None, chain(own, self._strides.values())), None):
                rows = [outer // inner for inner, outer in pairwise(known) if outer]
            else:
                rows = self._guesser.rows_in_memory(flat, self._writers)
            sides[stage] = self._guesser.sides_of_flat_grid(stage, rows)
            axes[stage] = self._axes(stage, sides[stage])
        # One whose threads nearly all do nothing, such as a boundary on the whole grid, is taken to be like the others.
        spans = {stage: tuple(side > 1 for side in own) for stage, own in sides.items()}
        usual = {spans[stage]: own for stage, own in axes.items() if own}
        for stage in (each for each in dense if spans[each] not in usual):
            raise self._blocked(stage, "has no cells of its own in what the stencil writes")
        return {stage: (sides[stage], axes[stage] or usual[spans[stage]]) for stage in dense}

    def _axes(self, stage: Stage, sides: Size) -> Size | None:
        sites = {window: site for site, window in self._written_sites(stage)}
        found, axes = self._guesser.strides(stage, sides), None
        for window in (each for each in sites if each in found):
            axes = axes or as_size(
                sorted(range(3), key=lambda axis: (found[window][axis] == 0, found[window][axis]))
            )
            strides = as_size(found[window][axis] for axis in axes)
            used = strides[: sum(side > 1 for side in sides)]
            is_nested = all(
                inner > 0 and outer > inner and outer % inner == 0 for inner, outer in pairwise(used)
            )
            is_alike = all(np.count_nonzero(each) == len(used) for each in self._strides.values())
            if (
                not (is_nested and is_alike and 0 < strides[0] <= _MAX_ELEMENT_BYTES)
                or self._strides.setdefault(window, strides) != strides
            ):
                raise self._blocked(
                    stage,
                    "steps through '{}' in another way than a stencil on this grid does",
                    sites[window],
                    window,
                )
        return axes

    def _survey(self, stage: Stage, sides: Size, axes: Size) -> Survey:
        in_grid = {
            window: as_size(strides[axes.index(axis)] for axis in range(3))
            for window, strides in self._strides.items()
        }
        try:
            survey = self._surveyor.survey(stage, sides, in_grid)
        except Blocked as blocked:
            raise Blocked(blocked.obstacle, self._stages.index(stage)) from None
        for site, window in self._written_sites(stage):
            if survey.residuals[site] is None:
                raise self._blocked(
                    stage, "reaches too many different places in '{}' for a stencil", site, window
                )
            if survey.taints[site] & FROM_DATA:
                raise self._blocked(
                    stage, "has an address in '{}' that depends on loaded data or a float", site, window
                )
        return survey

    def _spans(
        self, stage: Stage, axes: Size, survey: Survey
    ) -> Iterator[tuple[int, Window, Residual, tuple[range, range]]]:
        """Each residual in the order of memory, with its span. A guard that data decides keeps it in its view."""
        for site, window in self._written_sites(stage):
            view, strides = stage.view_at(site), self._strides[window]
            for found in survey.residuals[site] or ():
                low, high = (
                    as_size(corner[axis] for axis in axes) for corner in (found.lowest, found.highest)
                )
                first, last = (found.place + int(np.dot(corner, strides)) for corner in (low, high))
                end = last + stage.footprint.sites[site].size
                if (first < view.start or end > view.stop) and not survey.doubts[site]:
                    raise self._blocked(stage, "may reach outside '{}'", site, window)
                if first < view.stop and end > view.start:
                    yield (
                        site,
                        window,
                        found._replace(lowest=low, highest=high),
                        (view, range(max(first, view.start), min(end, view.stop))),
                    )

    def _fields(self, surveys: dict[Stage, Survey], shapes: dict[Stage, tuple[Size, Size]]) -> list[Field]:
        spans = defaultdict(list)
        for stage, survey in surveys.items():
            for _, window, _, span in self._spans(stage, shapes[stage][1], survey):
                spans[window].append(span)
        return [
            each for window, own in spans.items() for each in fields_over(window, self._strides[window], own)
        ]

    def _dense(self, stage: Stage, sides: Size, axes: Size, survey: Survey) -> Dense:
        dense = Dense(stage, sides, axes, survey.work, defaultdict(list))
        for site, window, residual, (_, span) in self._spans(stage, axes, survey):
            home = next(
                each for each in self.fields if each.window is window and each.start <= span.start < each.end
            )
            for reach in home.reaches(residual, is_doubted=bool(survey.doubts[site])):
                home.include(reach.box.moved(reach.offset))
                if reach.inner + stage.footprint.sites[site].size > home.element or home.end > window.extent:
                    raise self._blocked(
                        stage, "has an access that does not keep to one cell of '{}'", site, window
                    )
                dense.reaches[site].append(reach)
        sites = stage.footprint.sites
        usual = {
            site: max(own, key=lambda each: each.box.volume).offset
            for site, own in dense.reaches.items()
            if own
        }
        offsets = [offset for site, offset in usual.items() if sites[site].writes] or list(usual.values())
        if not offsets:
            raise self._blocked(stage, "has no cells of its own in what the stencil writes")
        box = hull(each.box for each in dense.all_reaches())
        dense.logged = self._logged(stage)
        if len(dense.logged):
            cells = dense.cells_of(dense.logged["thread"])
            box = hull([box, Box(as_size(cells.min(0)), as_size(cells.max(0)))])
        if stage.writes & self.sums:  # its other threads may only add
            box = Box((0, 0, 0), as_size(sides[axis] - 1 for axis in axes))
        dense.shift = shift = as_size(
            np.maximum(np.sort(offsets, axis=0)[len(offsets) // 2], np.negative(box.lowest))
        )
        dense.box = box.moved(shift)
        dense.reaches = {
            site: [
                each._replace(offset=as_size(np.subtract(each.offset, shift)), box=each.box.moved(shift))
                for each in own
            ]
            for site, own in dense.reaches.items()
        }
        return dense

    def _logged(self, stage: Stage) -> NDArray[Any]:
        """A dense stage's writes to logs, such as those of a probe or of one row of receivers."""
        sites = stage.footprint.sites
        own = [number for number in range(len(sites)) if self._logs.intersection(stage.windows_at(number))]
        if not own:
            return np.empty(0, ACCESS)
        odd = [number for number in own if not sites[number].writes or sites[number].role != Role.MADE]
        try:
            listed = None if odd else self._surveyor.listed_at(stage, tuple(own), MAX_THREADS)
        except Blocked as blocked:
            raise Blocked(blocked.obstacle, self._stages.index(stage)) from None
        if listed is None:
            site = (odd or own)[0]
            window = next(each for each in stage.windows_at(site) if each in self._logs)
            raise self._blocked(stage, "does not step through '{}' as a stencil does", site, window)
        return listed

    def _shared(self, few: Sequence[Stage]) -> list[Field]:
        """The others are outputs: nothing reads them, and each of their cells is written from one place."""
        used = {
            window for stage in self._stages for window in (stage.touches if stage in few else stage.reads)
        }
        offsets = defaultdict(set)
        for dense in self.dense.values():
            used |= {
                each
                for site, own in enumerate(dense.stage.footprint.sites)
                for each in dense.stage.windows_at(site)
                if own.atomic or own.role == Role.CHOSEN
            }
            for reach in dense.all_reaches():
                offsets[reach.field].add(reach.offset)
        used |= {each.window for each, own in offsets.items() if len(own) > 1}
        return [each for each in self.fields if each.window in used and each.box]

    def _check_live_outputs(self, surveys: dict[Stage, Survey]) -> None:
        """A Counter may move an output, as it does a film's frame, by no less than the length of its fields."""
        for stage, survey in surveys.items():
            for site, window in (each for each in self._written_sites(stage) if survey.taints[each[0]]):
                own = [each for each in self.fields if each.window is window]
                live = [(term, factor) for term, factor in Sums(stage).of_site(site).terms if term.is_live]
                step = gcd(*(factor for _, factor in live))
                is_frame = (
                    len(own) == 1 and own[0] not in self.shared and all(term.is_uniform for term, _ in live)
                )
                if not (is_frame and step and step % (own[0].end - own[0].start) == 0):
                    raise self._blocked(
                        stage, "has an address in '{}' that depends on a Variable or a Counter", site, window
                    )

    def wrapped(self, offset: Size) -> Size:
        """The shorter way round."""
        return as_size(
            (each + side // 2) % side - side // 2 if side > 2 else each
            for each, side in zip(offset, self.sides, strict=True)
        )

    def offsets(self, stage: Stage, *, writes: bool | None = None) -> list[Size]:
        """From a thread's cell to those in shared fields that it touches; for a sparse stage, from what it writes."""
        if stage in self.sparse:
            return [] if writes else self.sparse[stage].offsets
        return [
            each.offset for each in self.dense[stage].all_reaches(writes=writes) if each.field in self.shared
        ]

    def _check_reach(self, stage: Stage) -> None:
        for offset in set(self.offsets(stage)):
            short = self.wrapped(offset)
            self.is_periodic = [
                was or a != b for was, a, b in zip(self.is_periodic, offset, short, strict=True)
            ]
            if max(map(abs, short)) > _MAX_REACH:
                raise self._blocked(
                    stage,
                    f"reaches {max(map(abs, short))} cells from its own, which is too far for a stencil",
                )
