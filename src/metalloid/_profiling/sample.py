"""Finds medians and spreads in bounded memory, by keeping a random sample once there are too many values."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, NDArray

_MAX_KEPT = 1 << 16


def median_and_spread(values: ArrayLike) -> tuple[float, float]:
    """The spread is the width of the middle half, which a few slow runs do not move."""
    low, median, high = np.percentile(np.asarray(values, np.float64), [25, 50, 75])
    return float(median), float(high - low)


class Sample:
    """All the values, or an even random share of them once there are many."""

    def __init__(self) -> None:
        self._parts: list[NDArray[np.float64]] = []
        self._count = 0
        self._share = 1.0
        self._random: np.random.Generator | None = None

    def add(self, values: NDArray[np.float64]) -> None:
        self._parts.append(values if self._share == 1 else self._thinned(values, self._share))
        self._count += len(self._parts[-1])
        if self._count > _MAX_KEPT:
            self._share /= 2
            self._parts = [self._thinned(self.values(), 0.5)]
            self._count = len(self._parts[0])
        elif len(self._parts) > 256:
            self._parts = [self.values()]

    def values(self) -> NDArray[np.float64]:
        return np.concatenate(self._parts) if self._parts else np.empty(0)

    def _thinned(self, values: NDArray[np.float64], share: float) -> NDArray[np.float64]:
        self._random = self._random or np.random.default_rng(0)
        return values[self._random.random(len(values)) < share]
