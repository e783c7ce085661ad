"""The stages of a stencil that have only a few threads: sources, sensors and boundaries.

Whoever has a part of the domain runs all their threads, and makes only the writes to its own part. That is right if
each write depends only on cells near the one that it writes. A write to anything else, such as a log, is made by the
owner of a cell that it depends on: its *anchor*. Which cell an index array names is left to run time, so no plan rests
on an array's contents.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from math import gcd
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from metalloid._backends.commands import Size, Value
from metalloid._optimize.obstacles import Blocked

from .fields import Box, Field
from .flow import Sum, Sums, flow_of
from .marks import Role
from .residuals import as_size
from .stages import FROM_DATA, Stage, Window
from .tracers import Walk

MAX_THREADS = 1 << 13


@dataclass(eq=False)
class Sparse:
    stage: Stage
    work: float  # of one thread
    fields: dict[int, list[Field]] = field(default_factory=dict)  # that each site may touch
    anchors: dict[int, int | None] = field(default_factory=dict)  # of each other write, if it has one
    # From a write's cell, or its anchor, to the cells that it needs.
    offsets: list[Size] = field(default_factory=list)


class _Logged(NamedTuple):
    """The writes of one site to a log, with each Counter taken as 0."""

    stage: Stage
    site: int
    places: NDArray[np.int64]
    owners: Sequence[Hashable]  # equal for writes that the same owner makes
    # Each term that moves it, with its factor. Its Counter, if it is just that.
    steps: list[tuple[Hashable, int]]


class SparseStages:
    def __init__(
        self,
        shared: Sequence[Field],
        written: Collection[Window],
        walk: Walk,
        blocked: Callable[..., Blocked],
    ) -> None:
        self._shared, self._written, self._walk, self._blocked = shared, written, walk, blocked
        self._logs: dict[Window, list[_Logged]] = defaultdict(list)
        self.most_steps = 2**63  # by which a Counter may move in one launch
        self.further: Blocked | None = None  # why no more

    def add_logs(
        self, stage: Stage, listed: NDArray[Any], cells_of: Callable[[NDArray[Any]], NDArray[np.int64]]
    ) -> None:
        """Those of a dense stage, in which each write is made by the owner of its thread's cell."""
        for site in np.unique(listed["site"]).tolist():
            own = listed[listed["site"] == site]
            self._log(stage, Sums(stage), site, own, list(map(as_size, cells_of(own["thread"]))))

    def analyse(self, stages: Sequence[Stage]) -> dict[Stage, Sparse]:
        found = {stage: self._analyse(stage) for stage in stages}
        for window, logged in self._logs.items():
            self._check_log(window, logged)
        return found

    def _analyse(self, stage: Stage) -> Sparse:
        if stage.threads > MAX_THREADS or stage.footprint.facts.has_local_memory:
            raise self._blocked(
                stage, "has neither a thread for each cell of the stencil nor just a few simple ones"
            )
        try:
            listed = self._walk.listed(stage, 0, stage.threads)
        except Blocked:
            raise self._blocked(
                stage, "has a loop that is long, or whose length is not known beforehand"
            ) from None
        sparse, flow, sums = (
            Sparse(stage, self._walk.work / stage.threads),
            flow_of(stage.footprint),
            Sums(stage),
        )
        sites = {
            number: site for number, site in enumerate(stage.footprint.sites) if site.role != Role.IMPLIED
        }
        rows = {number: np.flatnonzero(listed["site"] == number) for number in sites}
        cells = np.zeros((len(listed), 3), np.int64)
        for number, site in sites.items():
            for window in (each for each in stage.windows_at(number) if each in self._written):
                own = [each for each in self._shared if each.window is window]
                if site.role != Role.MADE or not (own or site.writes):
                    raise self._blocked(
                        stage,
                        "reads '{}', which is written, but not cell by cell on the stencil's grid",
                        number,
                        window,
                    )
                if own:
                    sparse.fields[number] = self._place(
                        stage, number, own, listed[rows[number]], cells, rows[number]
                    )
        if steering := flow.steering & sparse.fields.keys():
            raise self._blocked(
                stage, "has an address or a loop that depends on a field", next(iter(steering))
            )
        is_known = {number: not listed["taint"][rows[number]].any() for number in sites}
        for number in (number for number, site in sites.items() if site.writes):
            needed = sorted(each for each in sparse.fields if each in flow.stored.get(number, ()))
            centre: int | None = number
            if number not in sparse.fields:
                centre = sparse.anchors[number] = next(
                    (each for each in needed if flow.comes_first(each, number)), None
                )
                if needed and centre is None:
                    raise self._blocked(
                        stage, "writes a value that may come from any of several cells", number
                    )
                if stage.windows_at(number)[0] in self._written:
                    own_writes = listed[rows[number]]
                    self._log(stage, sums, number, own_writes, self._owners(sparse, sums, centre, own_writes))
            for other in needed if centre is not None else ():
                assert centre is not None
                if is_known[centre] and is_known[other]:
                    sparse.offsets += _offsets(listed, cells, rows[number], rows[centre], rows[other])
                elif self._cell(sparse, sums, centre) != self._cell(sparse, sums, other):
                    raise self._blocked(stage, "combines different cells whose places depend on data", number)
        has_wild_writes = any(sites[number].writes and not is_known[number] for number in sparse.fields)
        if any(map(any, sparse.offsets)) and (
            has_wild_writes or _rereads(listed, [each.writes for each in stage.footprint.sites])
        ):
            raise self._blocked(stage, "passes a value on from cell to cell")
        return sparse

    def _place(
        self,
        stage: Stage,
        site: int,
        fields: list[Field],
        listed: NDArray[Any],
        cells: NDArray[np.int64],
        rows: NDArray[np.intp],
    ) -> list[Field]:
        """The fields that the site may touch, whose boxes grow to hold it. Fills in its rows of `cells`."""
        view, window, size = stage.view_at(site), fields[0].window, stage.footprint.sites[site].size
        if listed["taint"].any():
            inside = [each for each in fields if each.start < view.stop and each.end > view.start]
            if sum(each.end - each.start for each in inside) < len(view):
                raise self._blocked(
                    stage,
                    "may reach any part of '{}', which holds more than the stencil's fields",
                    site,
                    window,
                )
            for each in inside:
                each.include(Box((0, 0, 0), as_size(np.subtract(each.sides, 1))))
            return inside
        places, inside = (listed["address"] - np.uint64(window.address_of(0))).astype(np.int64), []
        is_placed = (listed["doubt"] != 0) & ((places < view.start) | (places >= view.stop))
        for each in fields:
            if (is_own := (each.start <= places) & (places < each.end)).any():
                own, inner = each.cells_at(places[is_own])
                each.include(Box(as_size(own.min(0)), as_size(own.max(0))))
                cells[rows[is_own]], is_placed = (
                    own,
                    is_placed | (is_own & (inner.max() + size <= each.element)),
                )
                inside.append(each)
        if not is_placed.all():
            raise self._blocked(stage, "touches a part of '{}' that lies outside the stencil", site, window)
        return inside

    @staticmethod
    def _cell(sparse: Sparse, sums: Sums, site: int) -> Hashable:
        """Equal for two sites whose cells are sure to be the same."""
        fields, start, (terms, constant) = (
            sparse.fields[site],
            sparse.stage.view_at(site).start,
            sums.of_site(site),
        )
        element = fields[0].element if fields else 1
        if any(factor % element for _, factor in terms) or any(
            (each.start - start) % element for each in fields
        ):
            return sparse.stage, site
        in_cells = Sum(frozenset((term, factor // element) for term, factor in terms), constant // element)
        return in_cells, tuple(((each.start - start) // element, each.sides) for each in fields)

    def _owners(
        self, sparse: Sparse, sums: Sums, anchor: int | None, listed: NDArray[Any]
    ) -> list[Hashable] | None:
        """None if they change from pass to pass."""
        if anchor is None:
            return [None] * len(listed)
        if any(term.is_live for term, _ in sums.of_site(anchor).terms):
            return None
        threads, cell = listed["thread"].astype(np.int64), self._cell(sparse, sums, anchor)
        turns = np.arange(len(threads)) - np.searchsorted(threads, threads)
        return [(cell, *each) for each in zip(threads.tolist(), turns.tolist(), strict=True)]

    def _log(
        self, stage: Stage, sums: Sums, site: int, listed: NDArray[Any], owners: Sequence[Hashable] | None
    ) -> None:
        window = stage.windows_at(site)[0]
        live = [(term, factor) for term, factor in sums.of_site(site).terms if term.is_live]
        is_wild = (listed["taint"] & FROM_DATA).any() or (listed["taint"].any() and not live)
        if (
            is_wild
            or owners is None
            or stage.footprint.sites[site].atomic
            or not all(term.is_uniform for term, _ in live)
        ):
            raise self._blocked(stage, "writes to '{}' in an order that tiles could not keep", site, window)
        slots = zip(stage.footprint.layout.slots, stage.dispatch.bindings, strict=True)
        counters: dict[Hashable, Hashable] = {
            (stage, slot.offset + patch.offset): patch.key
            for slot, binding in slots
            for patch in (binding.patches if isinstance(binding, Value) else ())
            if patch.is_counter
        }
        places = (listed["address"] - np.uint64(window.address_of(0))).astype(np.int64)
        steps = [(counters.get(term.shape), factor) for term, factor in live]
        self._logs[window].append(_Logged(stage, site, places, owners, steps))

    def _check_log(self, window: Window, logged: list[_Logged]) -> None:
        """No two owners may ever write the same bytes in one launch, since nothing orders them."""
        steps = {step for each in logged for step in each.steps}
        period = gcd(*(factor for _, factor in steps))
        is_counted = len(steps) == 1 and all(each.steps and each.steps[0][0] is not None for each in logged)
        sizes = {each.stage.footprint.sites[each.site].size for each in logged}
        size, last = max(sizes), dict[int, tuple[int, Hashable]]()
        writes = [
            (place, number, owner)
            for number, each in enumerate(logged)
            for place, owner in zip(each.places.tolist(), each.owners, strict=True)
        ]
        for place, number, owner in sorted(writes, key=lambda each: each[:2]):
            key = place % period if period else place
            before, other = last.get(key, (place, owner))
            most = (place - before) // period - 1 if is_counted else -1
            is_uneven = len(sizes) > 1 or period % size or (place - writes[0][0]) % size
            if is_uneven or (other != owner and most < self.most_steps):
                reason = "writes to '{}' in an order that tiles could not keep"
                self.most_steps = most
                self.further = self._blocked(logged[number].stage, reason, logged[number].site, window)
                if is_uneven or most < 0:
                    raise self.further
            last[key] = place, owner


def _offsets(
    listed: NDArray[Any],
    cells: NDArray[np.int64],
    writes: NDArray[np.intp],
    centres: NDArray[np.intp],
    others: NDArray[np.intp],
) -> list[Size]:
    """Each write rests on what its thread last did at the other two sites, which are given by their rows too."""
    if not (len(centres) and len(others)):
        return []
    centre, other = (
        rows[np.maximum(np.searchsorted(rows, writes, "right") - 1, 0)] for rows in (centres, others)
    )
    threads = listed["thread"]
    is_own = (threads[centre] == threads[writes]) & (threads[other] == threads[writes]) & (other <= writes)
    return [as_size(each) for each in np.unique((cells[other] - cells[centre])[is_own], axis=0)]


def _rereads(listed: NDArray[Any], writing_sites: Sequence[bool]) -> bool:
    """Whether a thread loads what it has stored."""
    ordered = listed[np.lexsort((listed["address"], listed["thread"]))]
    writes = np.array(writing_sites)[ordered["site"]]
    is_same = (np.diff(ordered["address"]) == 0) & (np.diff(ordered["thread"]) == 0)
    return bool((is_same & writes[:-1] & ~writes[1:]).any())
