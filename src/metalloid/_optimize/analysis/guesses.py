"""Guesses, from a few of a stage's threads, how its addresses follow their positions.

residuals.py then holds every thread to the guess, so a wrong one costs a chance to tile and never a result.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from math import prod

import numpy as np

from metalloid._backends.commands import Size
from metalloid._util import ceil_div

from .residuals import as_size
from .stages import FROM_DATA, Stage, Window, regions_of
from .tracers import Walk

_SAMPLED = 4  # threads along each axis
_SPOTS = (0.4142, 0.5773, 0.2718)  # parts of the way through a grid, at which no row is likely to end
_CORNERS = (0, 2, 4)  # for an array that only an absorbing rim uses
_MAX_RADIUS = 16  # along a row of a flat grid. A longer step is taken to be to another row
_MAX_PADDING = 64  # cells of a row that have no thread


class Guesser:
    """`sides` is a stage's grid, or the rows and planes that a flat one stands for."""

    def __init__(self, walk: Walk) -> None:
        self._walk = walk
        self.strides, self._period = cache(self._find_strides), cache(self._find_period)

    def _sampled(self, stage: Stage, first: int, count: int) -> Iterator[tuple[int, int, Window, int]]:
        """The site, thread, window and place of each access whose address is not a matter of data."""
        found = self._walk.listed(stage, min(first, stage.threads), min(first + count, stage.threads))
        found = found[found["taint"] & FROM_DATA == 0]
        for site, thread, address in found[["site", "thread", "address"]].tolist():
            if len(windows := stage.windows_at(site)) == 1:
                yield site, thread, windows[0], address - windows[0].address_of(0)

    def _find_strides(self, stage: Stage, sides: Size) -> dict[Window, Size]:
        """For each window that some sample moves through along every axis."""
        inside = ([int(spot * side) for side in sides] for spot in _SPOTS)
        found: dict[Window, Size] = {}
        for start in itertools.chain(inside, ([each] * 3 for each in _CORNERS)):
            if not stage.touches <= found.keys():
                found = self._strides_at(stage, sides, start) | found
        return found

    def _strides_at(self, stage: Stage, sides: Size, start: Sequence[int]) -> dict[Window, Size]:
        x, y, z = (range(side)[: at + _SAMPLED][-_SAMPLED:] for side, at in zip(sides, start, strict=True))
        places: dict[tuple[int, int], tuple[Window, int]] = {}
        for row in (plane * sides[1] + line for plane in z for line in y):
            for site, thread, window, place in self._sampled(stage, row * sides[0] + x.start, len(x)):
                places.setdefault((site, thread), (window, place))
        votes: dict[Window, list[Counter[int]]] = defaultdict(lambda: [Counter() for _ in range(3)])
        for (site, thread), (window, place) in places.items():
            for axis, step in enumerate((1, sides[0], sides[0] * sides[1])):
                apart = 2 if sides[axis] > 3 else 1  # two apart, red and black points keep their colour
                if sides[axis] > 1 and (other := places.get((site, thread + apart * step))):
                    votes[window][axis][(other[1] - place) // apart] += 1
        return {
            window: as_size([max(each, key=each.__getitem__, default=0) for each in counts])
            for window, counts in votes.items()
            if all(each or side == 1 for each, side in zip(counts, sides, strict=True))
        }

    def rows_in_memory(self, stages: Sequence[Stage], windows: Collection[Window]) -> list[int]:
        """The cells of a row and the rows of a plane, if there are any, from how far apart a thread's accesses lie."""
        lengths, steps = {stage.threads for stage in stages}, set[int]()
        for stage in stages:
            count, strides = stage.threads, self.strides(stage, (stage.threads, 1, 1))
            elements = {each: own[0] for each, own in strides.items() if each in windows and own[0] > 0}
            regions = ((stage.windows[number], each) for number, each in regions_of(stage.dispatch))
            lengths |= {each.nbytes // elements[window] for window, each in regions if window in elements}
            cells = defaultdict[tuple[int, Window], set[int]](set)
            for spot in _SPOTS:
                for _, thread, window, place in self._sampled(stage, int(spot * count), 2):
                    cells[thread, window] |= {place // elements[window]} if window in elements else set()
            pairs = (pair for own in cells.values() for pair in itertools.combinations(own, 2))
            steps |= {min((a - b) % count, (b - a) % count) for a, b in pairs}
        if not (width := _divisor_near([step for step in steps if step > _MAX_RADIUS], lengths)):
            return []
        down = [rows for step in steps if (rows := round(step / width)) > _MAX_RADIUS // 2]
        height = _divisor_near(down, {ceil_div(each, width) for each in lengths})
        return [width, height] if height else [width]

    def sides_of_flat_grid(self, stage: Stage, in_memory: Sequence[int]) -> Size:
        """It may have fewer threads to a row than memory has cells, as when it leaves out the boundary."""
        sides: list[int] = []
        for guess in in_memory:
            sides.append(self._period(stage, guess, prod(sides)))
        return as_size([*sides, ceil_div(stage.threads, prod(sides)), 1, 1][:3])

    def _find_period(self, stage: Stage, guess: int, unit: int) -> int:
        """In that many threads, with which its addresses skip or its guards fail. Twice it keeps a point's colour."""
        length = 4 * (guess + _MAX_RADIUS)
        for spot in _SPOTS:
            first = int(spot * max(stage.threads - length * unit, 0))
            runs = [(0, length)] if unit == 1 else [(number * unit, 1) for number in range(length)]
            starts = ((min(first + start, stage.threads), count) for start, count in runs)
            found = np.concatenate(
                [self._walk.listed(stage, at, min(at + count, stage.threads)) for at, count in starts]
            )
            found = found[found["taint"] & FROM_DATA == 0]
            places = np.zeros((length, len(stage.footprint.sites)), np.int64)
            places[(found["thread"] - first) // unit, found["site"]] = found["address"]
            is_made = places > 0
            steps = np.where(is_made[2:] & is_made[:-2], places[2:] - places[:-2], is_made[2:])
            for period in _nearest_first(guess, _MAX_PADDING, _MAX_RADIUS):
                if (steps[2 * period :] == steps[: -2 * period]).all():
                    return period
        return guess


def _nearest_first(guess: int, below: int, above: int) -> list[int]:
    return sorted(range(max(2, guess - below), guess + above), key=lambda each: abs(each - guess))


def _divisor_near(steps: Sequence[int], lengths: Collection[int]) -> int:
    """Near the least of the steps, which may be a diagonal one. 0 if there is none."""
    near = _nearest_first(min(steps), 4, 9) if steps else []
    return next((each for each in near if any(length % each == 0 for length in lengths)), 0)
