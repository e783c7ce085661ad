"""Chooses how a stencil that is too large for the cache is run in place, each slab through several passes at once.

A *slab* is a row of a plane, or a plane of a block. Each stage runs a few slabs behind the one before: its *lag*.
Each unit has a band of slabs, of which it does less with every lag, and then the gaps between the bands are filled.
Nothing is copied or done twice, and only the order of the kernels' own accesses changes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from metalloid._backends.base import MergeLimits
from metalloid._backends.commands import Slabs
from metalloid._optimize.analysis.fields import Field
from metalloid._optimize.analysis.stages import Stage, regions_of
from metalloid._optimize.analysis.stencils import Stencil
from metalloid._optimize.obstacles import Blocked
from metalloid._util import ceil_div

_MAX_STAGES = 32  # in a launch. Memory's share of the time is small by then
_MIN_STAGES = 4  # that are worth fitting into a core's own cache
_MIN_THREADS = 4096  # that a stage runs at a time
_SPARSE_SHARE = 1 / 16  # of those, that a sparse stage may have, since all of its threads run each time


@dataclass(frozen=True, eq=False)
class Waves:
    stencil: Stencil
    slabs: int
    is_ring: bool
    stride: int
    lag: int
    places: tuple[Slabs, ...]
    passes: int  # the most in one launch


def used_bytes(stages: Sequence[Stage]) -> int:
    """By the stages that have many threads."""
    most = max(stage.threads for stage in stages)
    return sum(
        each.nbytes
        for each in {
            each
            for stage in set(stages)
            if 4 * stage.threads > most
            for _, each in regions_of(stage.dispatch)
        }
    )


def schedule(stencil: Stencil, stages: Sequence[Stage], merging: MergeLimits, depth: float = 1) -> Waves:
    """Raises Blocked. `depth` scales the passes in a launch."""
    axis = stencil.dimensions - 1
    slabs, cells = stencil.sides[axis], prod(stencil.sides[:axis])
    stride = ceil_div(_MIN_THREADS, cells)
    for number, stage in enumerate(stages):
        if dense := stencil.dense.get(stage):
            if (
                dense.axes[axis] != max(each for each in range(3) if dense.sides[each] > 1)
                or stage.footprint.facts.knows_group
            ):
                raise Blocked(stage.obstacle("does not number its threads slab by slab"), number)
        elif (
            merging.form != "commands"
            or stage.threads > _SPARSE_SHARE * stride * cells
            or any(each[axis] for each in stencil.offsets(stage))
        ):
            raise Blocked(stage.obstacle("would have to be run again for each slab"), number)
    reaches = {stage: _reaches(stencil, stage) for stage in set(stages)}
    apart = {(a, b): _distance(reaches[a], reaches[b]) for a in reaches for b in reaches}
    lags: list[int] = []
    for stage in stages:
        lags.append(
            max((lag + apart[earlier, stage] for earlier, lag in zip(stages, lags, strict=False)), default=0)
        )
    pairs = [(a, b) for a in zip(stages, lags, strict=True) for b in zip(stages, lags, strict=True)]
    lag = max(first + apart[a, b] - second for (a, first), (b, second) in pairs)

    dense_stages, slab_bytes = sum(stage in stencil.dense for stage in stages), used_bytes(stages) / slabs
    room = merging.chip_bytes / slab_bytes - stride
    if room * dense_stages < _MIN_STAGES * max(lag, 1):
        room = merging.cache_bytes / min(merging.units, 4) / slab_bytes - stride
    passes = int(depth * min(room / max(lag, 1), _MAX_STAGES / dense_stages))
    passes = min(max(passes, 1), (slabs // merging.units - stride) // (2 * max(lag, 1)) - 1)
    if passes * dense_stages < 2:
        raise Blocked(
            stages[0].obstacle(
                "has too few slabs, or too large ones, to gain from keeping them in the cache"
            ),
            0,
        )

    def place(stage: Stage, own_lag: int) -> Slabs:
        if not (dense := stencil.dense.get(stage)):
            return Slabs(0, 0, own_lag)
        return Slabs(dense.shift[axis], prod(dense.sides[: dense.axes[axis]]), own_lag)

    # A ring has as many gaps as bands, so no unit waits while the others fill theirs.
    is_ring = stencil.is_periodic[axis] or merging.units > 1
    return Waves(stencil, slabs, is_ring, stride, lag, tuple(map(place, stages, lags)), passes)


def _reaches(stencil: Stencil, stage: Stage) -> dict[tuple[Field, bool], set[int]]:
    """The slabs, from a thread's own, that it touches in each field, by whether it writes."""
    found, sites = defaultdict(set), stage.footprint.sites
    if sparse := stencil.sparse.get(stage):
        return {
            (field, sites[site].writes): {0} for site, fields in sparse.fields.items() for field in fields
        }
    for site, reaches in stencil.dense[stage].reaches.items():
        for each in reaches:
            offset = stencil.wrapped(each.offset) if each.field in stencil.shared else each.offset
            found[each.field, sites[site].writes].add(offset[stencil.dimensions - 1])
    return found


def _distance(first: dict[tuple[Field, bool], set[int]], second: dict[tuple[Field, bool], set[int]]) -> int:
    """The most slabs between two threads of which one writes what the other touches."""
    pairs = (
        (ours, second.get((field, other), set()))
        for (field, writes), ours in first.items()
        for other in ((False, True) if writes else (True,))
    )
    return max((abs(a - b) for ours, theirs in pairs for a in ours for b in theirs), default=0)
