"""Sizes of tile that keep a device as busy as the separate dispatches would. One unit runs a tile."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from metalloid._backends.base import MergeLimits
from metalloid._util import align_up, ceil_div

_SIMD_WIDTH = 32
_NO_LIMIT = 1 << 32
# Units take neighbouring tiles, so a stage that lies in a smaller part of the launch would fall to a few of them.
_MAX_TIMES_SMALLER = 32
_MIN_PART = 512  # threads, for which calling a stage takes a small part of the time
_MISFIT_WEIGHT = 16  # halving a tile is worth it if that keeps a sixteenth more of the data on its core
_IDLE_PART = 1 / 8  # of its share, for which a core may wait on the last tile: the cache makes up for so much


@dataclass(frozen=True)
class Load:
    """What the stages of a run ask of the device. Work is counted in instructions of one thread."""

    merging: MergeLimits
    threads: int = 0  # of the largest grid
    work: float = 0.0  # of the longest thread
    largest_tile: int = _NO_LIMIT
    smallest_heavy_grid: int = _NO_LIMIT  # that is worth more than one unit

    def with_stage(self, threads: int, work: float, group: int = 0) -> Load:
        """More than a unit's share is worth giving it only while that takes less time than a launch."""
        merging = self.merging
        largest = max(ceil_div(threads, merging.units), int(merging.launch_work / work), _SIMD_WIDTH, group)
        is_heavy = largest < threads
        return Load(
            merging,
            max(self.threads, threads),
            max(self.work, work),
            min(self.largest_tile, largest if is_heavy else _NO_LIMIT),
            min(self.smallest_heavy_grid, threads if is_heavy else _NO_LIMIT),
        )

    @property
    def is_lopsided(self) -> bool:
        return self.threads > _MAX_TIMES_SMALLER * self.smallest_heavy_grid

    def affordable(self, tiles: NDArray[np.uint16]) -> NDArray[np.int64]:
        sizes, units = tiles.astype(np.int64), self.merging.units
        sizes = sizes[sizes <= self.largest_tile]
        if self.merging.form != "commands":  # a multiprocessor runs several tiles at once
            return sizes
        # 17 tiles take 16 cores as long as 32 do.
        rounds, share = -(-self.threads // (sizes * units)), self.threads / units
        most = share * (1 + _IDLE_PART) + self.merging.launch_work / self.work
        return np.compress((rounds == 1) | (rounds * sizes <= most), sizes)

    @property
    def _cores_part(self) -> int:
        """What one core, or 2, 4... of them, gets of a plain launch. With other tiles, data would change cores."""
        part = align_up(ceil_div(self.threads, self.merging.units), _SIMD_WIDTH)
        while part < _MIN_PART:
            part *= 2
        return part

    def _misfit(self, sizes: NDArray[np.int64]) -> NDArray[np.float64]:
        """For each size, the fraction of its part that a core loses to its neighbour by getting whole tiles."""
        cores = ceil_div(self.threads, self._cores_part)
        numbers, counts = np.arange(1, cores)[:, None], -(-self.threads // sizes)
        starts = np.minimum(-(-numbers * counts // np.minimum(cores, counts)) * sizes, self.threads)
        shifts: NDArray[np.float64] = np.abs(starts * cores / self.threads - numbers).sum(0)
        return shifts / max(cores - 1, 1)

    def best_tile(self, tiles: NDArray[np.uint16] | None) -> int:
        """`tiles` is None if any size is possible."""
        wanted = min(self.merging.preferred_tile, self.largest_tile, align_up(self.threads, _SIMD_WIDTH))
        if self.merging.form == "commands":
            wanted = min(wanted, self._cores_part)
        if tiles is not None:
            sizes = self.affordable(tiles)
            cost = np.abs(np.log2(sizes) - math.log2(wanted)) + (sizes % _SIMD_WIDTH != 0)
            if self.merging.form == "commands":
                cost += _MISFIT_WEIGHT * self._misfit(sizes)
            return int(sizes[np.argmin(cost)])
        whole_simd_groups, units = wanted // _SIMD_WIDTH * _SIMD_WIDTH, self.merging.units
        if self.merging.form != "commands" or self.threads <= units * whole_simd_groups:
            return whole_simd_groups
        rounds = ceil_div(self.threads, units * wanted)
        even = ceil_div(self.threads, units * rounds)
        return align_up(even, _SIMD_WIDTH if even >= 512 else 8)
