"""Finds in which tiles of threads a run of stages can be merged, by listing what each thread may touch."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import prod

import numpy as np
from numpy.typing import NDArray

from metalloid._backends.base import MergeLimits
from metalloid._optimize.obstacles import Blocked, Obstacle
from metalloid._optimize.schedules.balance import Load

from .stages import FROM_LIVE_VALUE, Stage, Window
from .tracers import Walk, site_table, tallies

_CELL_BYTES = 8
_MAX_CELLS = 1 << 24  # beyond this, a cell stands for more bytes
_MAX_RUNS = (1 << 15) - 1  # that a cell's stamp can tell apart
_PROBE_THREADS = 1 << 16


class _Tracker(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_uint64) for name in ("windows", "window_count", "reach")),
        *((name, ctypes.c_uint32) for name in ("stamp", "max_tile", "widest", "site")),
        ("window", ctypes.c_uint64),
    )


@dataclass(frozen=True, eq=False)
class Run:
    """Stages that can be merged, in any order. Those that are not `once` can also come any number of times."""

    load: Load
    earlier: Run | None = None
    stage: Stage | None = None  # the last to have joined
    work: float = 0.0  # of one of its threads, in instructions
    tiles: NDArray[np.uint16] | None = None  # the possible sizes; None for any
    barriers: bool = False
    touches: frozenset[Window] = frozenset()
    writes: frozenset[Window] = frozenset()
    constant: frozenset[Window] = frozenset()
    # Accesses whose addresses are not known beforehand, by their window and whether they write.
    wild: dict[tuple[Window, bool], Obstacle] = field(default_factory=dict)
    once: dict[Stage, Obstacle] = field(default_factory=dict)

    def history(self) -> list[Run]:
        """The run as it was when each stage had joined."""
        run, runs = self, []
        while run.earlier:
            runs.append(run)
            run = run.earlier
        return runs[::-1]


class Dependences:
    def __init__(
        self, windows: Sequence[Window], most_threads: int, merging: MergeLimits, walk: Walk
    ) -> None:
        self.empty = Run(Load(merging))
        self._merging, self._walk, self._all_windows = merging, walk, windows
        self._cells, self._windows = _shadow(windows)
        self._reach = np.zeros(most_threads, np.uint16)
        self._reached = 0  # how much of it is in use
        self._tracker = _Tracker(self._windows.ctypes.data, len(windows), self._reach.ctypes.data)
        self._tracker.max_tile = merging.max_tile
        self._tracked: Run | None = None  # what the cells show
        self._taints: dict[Stage, list[int]] = {}  # of each site, once it has been walked
        self._joins: dict[tuple[Run, Stage], Run | Obstacle] = {}
        self._probes: dict[tuple[Stage, Stage], Obstacle | None] = {}

    def join(self, run: Run, stage: Stage) -> Run | Obstacle:
        if (run, stage) not in self._joins:
            try:
                self._joins[run, stage] = self._join(run, stage)
            except Blocked as blocked:
                self._joins[run, stage] = blocked.obstacle
        return self._joins[run, stage]

    def probe(self, first: Stage, second: Stage) -> Obstacle | None:
        """Looks at the kernels and at their first threads only, which is enough to rule out a large stencil."""
        if (first, second) not in self._probes:
            self._probes[first, second] = None
            try:
                self._check_clashes(self._with(self.empty, first), second)
                if first.threads > 4 * _PROBE_THREADS:
                    self._forget()
                    for stage in (first, second):
                        self._track(stage, _PROBE_THREADS)
                        self._legal_tiles(stage, None)
            except Blocked as blocked:
                self._probes[first, second] = blocked.obstacle
        return self._probes[first, second]

    def _join(self, run: Run, stage: Stage) -> Run:
        self._check_clashes(run, stage)
        if self._tracked is not run:
            if run.stage and (obstacle := self.probe(run.stage, stage)):  # before walking the whole run again
                raise Blocked(obstacle)
            self._forget()
            for earlier in run.history():
                assert earlier.stage
                self._track(earlier.stage)
        self._tracked = None
        self._track(stage)
        self._check_clashes(run, stage)  # again, with what the walk has shown
        work, is_shared = max(self._walk.work / stage.threads, 1.0), bool(self._tracker.widest)
        tiles, group = self._legal_tiles(stage, run.tiles), self._group_of(stage)
        if group:
            sizes = np.arange(
                group, (self._merging.max_tile if self._merging.form == "commands" else group) + 1, group
            )
            tiles = (sizes if tiles is None else np.intersect1d(tiles, sizes)).astype(np.uint16)
            if not len(tiles):
                raise Blocked(
                    stage.obstacle(f"needs tiles of its groups of {group}, which the others rule out")
                )
        load = run.load.with_stage(stage.numbers, work, group)
        if load.is_lopsided:
            reason = f"would put a busy grid of {load.smallest_heavy_grid} threads with one of {load.threads}"
            raise Blocked(stage.obstacle(f"{reason}, and leave the device idle"))
        if tiles is not None and not len(load.affordable(tiles)):
            raise Blocked(
                stage.obstacle(f"needs tiles of {tiles[0]} threads, which would leave the device idle")
            )
        barriers = run.barriers or is_shared or stage.footprint.facts.needs_group
        self._tracked = replace(self._with(run, stage), load=load, work=work, tiles=tiles, barriers=barriers)
        return self._tracked

    def _group_of(self, stage: Stage) -> int:
        """0 if a tile may part its groups."""
        facts = stage.footprint.facts
        is_whole = facts.knows_group if self._merging.form == "commands" else facts.needs_group
        return prod(stage.dispatch.grid.group) * is_whole

    def _wild(self, stage: Stage) -> dict[tuple[Window, bool], Obstacle]:
        found: dict[tuple[Window, bool], Obstacle] = {}
        for number, site in enumerate(stage.footprint.sites):
            taint = self._taints[stage][number] if stage in self._taints else 0
            for window in stage.windows_at(number) if taint or site.is_wild or site.atomic else ():
                name, source = (
                    stage.name_of(window),
                    "a Variable or a Counter" if taint == FROM_LIVE_VALUE else "loaded data or a local array",
                )
                reason = (
                    f"uses atomics on '{name}'"
                    if site.atomic
                    else f"has an address in '{name}' that depends on {source}"
                )
                found.setdefault(
                    (window, site.writes), stage.obstacle(f"{reason}, and another stage uses it too", number)
                )
        return found

    def _with(self, run: Run, stage: Stage) -> Run:
        wild = self._wild(stage)
        clashes = [obstacle for (window, _), obstacle in wild.items() if window in stage.writes]
        once = {stage: clashes[0]} if clashes else {}
        unions = run.touches | stage.touches, run.writes | stage.writes, run.constant | stage.constant
        return Run(run.load, run, stage, 0.0, None, False, *unions, wild | run.wild, run.once | once)

    def _check_clashes(self, run: Run, stage: Stage) -> None:
        for wild, other in ((self._wild(stage), run), (run.wild, stage)):
            for (window, writes), obstacle in wild.items():
                if window in (other.touches if writes else other.writes):
                    raise Blocked(obstacle)
        if self._merging.form == "source" and (clash := constant_clash(run.constant, run.writes, stage)):
            raise Blocked(clash)

    def _forget(self) -> None:
        """Empties the cells, by outdating their stamps."""
        self._tracked = None
        self._reach[: self._reached], self._reached = 0, 0
        if self._tracker.stamp == 2 * _MAX_RUNS:
            self._cells[:], self._tracker.stamp = 0, 0
        self._tracker.stamp += 2

    def _track(self, stage: Stage, most_threads: int | None = None) -> None:
        tracker, threads = self._tracker, min(stage.numbers, most_threads or stage.numbers)
        tracker.widest, self._reached, sites = 0, max(self._reached, threads), site_table(stage.footprint)
        for accesses in self._walk.lists(stage, 0, threads, by_group=stage.by_group):
            tallies().track(accesses, sites.ctypes.data, ctypes.addressof(tracker))
            if tracker.widest >= tracker.max_tile:
                raise self._too_far(stage)
        if not most_threads:
            self._taints[stage] = sites["taint"].tolist()

    def _legal_tiles(self, stage: Stage, tiles: NDArray[np.uint16] | None) -> NDArray[np.uint16] | None:
        """Those of the sizes that part no two threads which must share a tile. None stands for all."""
        if not self._tracker.widest:
            return tiles
        possible, parted = np.zeros(self._merging.max_tile + 1, bool), np.empty(self._reached, bool)
        possible[slice(1, None) if tiles is None else tiles] = True
        tallies().rule_out_tiles(
            ctypes.addressof(self._tracker), self._reached, possible.ctypes.data, parted.ctypes.data
        )
        self._walk.budget.work -= 2 * (self._reached + len(possible))
        if not len(left := np.flatnonzero(possible).astype(np.uint16)):
            raise self._too_far(stage)
        return tiles if tiles is not None and len(left) == len(tiles) else left

    def _too_far(self, stage: Stage) -> Blocked:
        name = stage.name_of(self._all_windows[self._tracker.window])
        most = self._merging.max_tile
        reason = f"shares elements of '{name}' between threads that no tile of up to {most} keeps together"
        return Blocked(stage.obstacle(reason, self._tracker.site))


def constant_clash(constant: frozenset[Window], writes: frozenset[Window], stage: Stage) -> Obstacle | None:
    """Apple's GPUs may keep `constant` data in a cache that no barrier refreshes."""
    for window in stage.constant & (writes | stage.writes):
        return stage.obstacle(f"reads '{stage.name_of(window)}' as constant, and a stage writes that buffer")
    for window in stage.writes & constant:
        return stage.obstacle(f"writes '{stage.name_of(window)}', and a stage reads that buffer as constant")
    return None


def _shadow(windows: Sequence[Window]) -> tuple[NDArray[np.uint64], NDArray[np.int64]]:
    """The cells, and the table of tallies.cpp's windows. Only the pages that are touched cost memory."""
    writable = [window for window in windows if window.writable]
    least_bits = 0

    def bits(window: Window) -> int:
        return max(window.grain.bit_length() - 1, least_bits)

    def count(window: Window) -> int:
        return (window.end >> bits(window)) - (window.start >> bits(window)) + 3

    while sum(map(count, writable)) > _MAX_CELLS + 4 * len(writable):
        least_bits += 1
    cells = np.zeros(sum(map(count, writable)), np.uint64)
    table, address = np.zeros((len(windows), 5), np.int64), cells.ctypes.data
    table[:, 1] = [window.extent for window in windows]
    for window in writable:
        start = ((window.start >> bits(window)) - 1) << bits(window)
        table[window.number] = address, window.extent, start, count(window) - 1, bits(window)
        address += count(window) * _CELL_BYTES
    return cells, table
