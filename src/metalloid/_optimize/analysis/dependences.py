"""Finds in which tiles of threads a run of stages can be merged, by listing what each thread may touch."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from metalloid._backends.base import MergeLimits
from metalloid._optimize.balance import Load
from metalloid._optimize.obstacles import Obstacle

from .stages import Stage, Window

_CELL_BYTES = 8
_MAX_CELLS = 1 << 24  # beyond this, a cell stands for more bytes
_MAX_RUNS = (1 << 15) - 1  # that a cell's stamp can tell apart
_MAX_WORK_IN_A_THREAD = 4096  # beside such a thread, a launch costs nothing
_WORK_PER_THREAD = 8  # of walking it, apart from its own
_SAMPLE_THREADS = 256
_SLICE_WORK = 1 << 26  # done between two chances for Ctrl-C
_PROBE_THREADS = 1 << 16


class _Failure(IntEnum):
    FROM_DATA = 1
    FROM_LIVE_VALUE = 2
    TOO_FAR = 3
    TOO_LONG = 4
    STRAY_WRITE = 5


class _Tracker(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_uint64) for name in ("windows", "window_count", "reach")),
        *((name, ctypes.c_uint32) for name in ("stamp", "max_tile", "max_work", "failure", "site", "widest")),
        *((name, ctypes.c_uint64) for name in ("window", "work")),
    )


@dataclass
class Budget:
    """Bounds the analysis of one graph to a second or two. It counts work, so a plan never depends on timing."""

    work: int = 1 << 32


@dataclass(frozen=True, eq=False)
class Run:
    """Stages that can be merged, in any order and any number of times."""

    load: Load
    earlier: Run | None = None
    stage: Stage | None = None  # the last to have joined
    work: float = 0.0  # of one of its threads, in instructions
    tiles: NDArray[np.uint16] | None = None  # the possible sizes; None if each thread keeps to itself
    constant: frozenset[int] = frozenset()
    writable: frozenset[int] = frozenset()

    def history(self) -> list[Run]:
        """The run as it was when each stage had joined."""
        run, runs = self, []
        while run.earlier:
            runs.append(run)
            run = run.earlier
        return runs[::-1]


class Dependences:
    def __init__(
        self, windows: Sequence[Window], most_threads: int, merging: MergeLimits, budget: Budget
    ) -> None:
        self.empty = Run(Load(merging))
        self._merging, self._budget = merging, budget
        self._cells, self._windows = _shadow(windows)
        self._reach = np.zeros(most_threads, np.uint16)
        self._reached = 0  # how much of it is in use
        self._tracker = _Tracker(self._windows.ctypes.data, len(windows), self._reach.ctypes.data)
        self._tracker.max_tile, self._tracker.max_work = merging.max_tile, _MAX_WORK_IN_A_THREAD
        self._tracked: Run | None = None  # what the cells show
        self._joins: dict[tuple[Run, Stage], Run | Obstacle] = {}
        self._probes: dict[tuple[Stage, Stage], Obstacle | None] = {}

    def join(self, run: Run, stage: Stage) -> Run | Obstacle:
        if (run, stage) not in self._joins:
            self._joins[run, stage] = _constant_clash(run, stage) or self._join(run, stage)
        return self._joins[run, stage]

    def probe(self, first: Stage, second: Stage) -> Obstacle | None:
        """Looks at the first threads only, which is enough to rule out a large stencil."""
        if first.threads <= 4 * _PROBE_THREADS:
            return None
        if (first, second) not in self._probes:
            self._forget()
            self._probes[first, second] = self._probe(first) or self._probe(second)
        return self._probes[first, second]

    def _probe(self, stage: Stage) -> Obstacle | None:
        if obstacle := self._walk(stage, _PROBE_THREADS):
            return obstacle
        if self._tracker.widest and not len(self._legal_tiles(stage, None)):
            return self._failure(stage, _Failure.TOO_FAR)
        return None

    def _join(self, run: Run, stage: Stage) -> Run | Obstacle:
        if self._tracked is not run:
            if run.stage and (obstacle := self.probe(run.stage, stage)):  # before walking the whole run again
                return obstacle
            self._forget()
            for earlier in run.history():
                if earlier.stage and (obstacle := self._walk(earlier.stage)):
                    return obstacle
        self._tracked = None
        if obstacle := self._walk(stage):
            return obstacle
        work = max(self._tracker.work / stage.threads, 1.0)
        tiles = self._legal_tiles(stage, run.tiles) if self._tracker.widest else run.tiles
        if tiles is not None and not len(tiles):
            return self._failure(stage, _Failure.TOO_FAR)
        load = run.load.with_stage(stage.threads, work)
        if load.is_lopsided:
            return stage.obstacle(
                f"would put a busy grid of {load.smallest_heavy_grid} threads in one launch with one of "
                f"{load.threads}, and leave the device idle"
            )
        if tiles is not None and not len(load.affordable(tiles)):
            return stage.obstacle(f"needs tiles of {tiles[0]} threads, which would leave the device idle")
        self._tracked = Run(
            load,
            earlier=run,
            stage=stage,
            work=work,
            tiles=tiles,
            constant=run.constant | stage.constant,
            writable=run.writable | stage.writable,
        )
        return self._tracked

    def _forget(self) -> None:
        """Empties the cells, by outdating their stamps."""
        self._tracked = None
        self._reach[: self._reached], self._reached = 0, 0
        if self._tracker.stamp == 2 * _MAX_RUNS:
            self._cells[:], self._tracker.stamp = 0, 0
        self._tracker.stamp += 2

    def _walk(self, stage: Stage, most_threads: int | None = None) -> Obstacle | None:
        tracker, threads = self._tracker, min(stage.threads, most_threads or stage.threads)
        tracker.failure = tracker.widest = tracker.work = 0
        self._reached = max(self._reached, threads)
        begin, end = 0, min(threads, _SAMPLE_THREADS)
        while begin < threads:
            before = tracker.work
            stage.tracer.walk(stage.block, ctypes.addressof(tracker), begin, end)
            spent = tracker.work - before + _WORK_PER_THREAD * (end - begin)
            self._budget.work -= spent
            if tracker.failure:
                return self._failure(stage, _Failure(tracker.failure))
            each = spent / (end - begin)
            if each * (threads - end) > self._budget.work:
                return stage.obstacle("is part of too much work to analyse")
            begin, end = end, min(threads, end + min(64 * end, int(_SLICE_WORK / each) + 1))
        return None

    def _legal_tiles(self, stage: Stage, tiles: NDArray[np.uint16] | None) -> NDArray[np.uint16]:
        """Those of the sizes that part no two threads which must share a tile. None stands for all."""
        possible, parted = np.zeros(self._merging.max_tile + 1, bool), np.empty(self._reached, bool)
        possible[slice(1, None) if tiles is None else tiles] = True
        stage.tracer.rule_out_tiles(
            ctypes.addressof(self._tracker), self._reached, possible.ctypes.data, parted.ctypes.data
        )
        self._budget.work -= 2 * (self._reached + len(possible))
        left = np.flatnonzero(possible).astype(np.uint16)
        return tiles if tiles is not None and len(left) == len(tiles) else left

    def _failure(self, stage: Stage, failure: _Failure) -> Obstacle:
        name = stage.names.get(self._tracker.window, "a buffer")
        reasons = {
            _Failure.FROM_DATA: "has an address that depends on loaded data, a local array or a float",
            _Failure.FROM_LIVE_VALUE: "has an address that depends on a Variable or a Counter",
            _Failure.TOO_FAR: f"shares elements of '{name}' between threads that no tile of up to "
            f"{self._merging.max_tile} keeps together",
            _Failure.TOO_LONG: "has a loop that is long, or whose length is not known beforehand",
            _Failure.STRAY_WRITE: f"writes to '{name}', which it declares read-only",
        }
        return stage.obstacle(reasons[failure], stage.tracer.sites[self._tracker.site])


def _constant_clash(run: Run, stage: Stage) -> Obstacle | None:
    """A GPU may keep `constant` data in a cache that no barrier refreshes."""
    for number in stage.constant & (run.writable | stage.writable):
        return stage.obstacle(f"reads '{stage.names[number]}' as constant, and a stage may write that buffer")
    for number in stage.writable & run.constant:
        return stage.obstacle(f"may write '{stage.names[number]}', and a stage reads that buffer as constant")
    return None


def _shadow(windows: Sequence[Window]) -> tuple[NDArray[np.uint64], NDArray[np.int64]]:
    """The cells, and the table of tracker.h's windows. Only the pages that are touched cost memory."""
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
