"""Finds a run of dispatches that take their groups from one array, and in which each group keeps to its own data."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from metalloid._backends.base import MergeLimits
from metalloid._optimize.analysis.dependences import constant_clash
from metalloid._optimize.analysis.stages import Stage, Window
from metalloid._optimize.analysis.strides import Linear, strides_of
from metalloid._optimize.obstacles import Obstacle
from metalloid._optimize.tasks import Task

from .tiles import Found, Tiles, link_obstacle

_HOST_TILE = 1024  # small enough to share out a count of a few thousand
_USUAL_THREADS = 1 << 20
_LOOP_TURNS = 16  # a guess, for the count of work


class _Use(NamedTuple):
    stage: Stage
    site: int
    place: Linear | None  # in the window

    @property
    def size(self) -> int:
        return self.stage.footprint.sites[self.site].size


def find(tasks: Sequence[Task], merging: MergeLimits) -> Found:
    """The tasks are the `counted` forms of consecutive ones, with the same grid."""
    uses: dict[Window, list[_Use]] = defaultdict(list)
    stages: dict[Stage, None] = {}
    constant, writes = frozenset[Window](), frozenset[Window]()
    length, obstacle, once = 0, None, None
    for task in tasks:
        if (stage := task.stage) in stages:
            if obstacle := once:
                break
        else:
            joined = {window: [*uses[window], *own] for window, own in _uses_of(stage).items()}
            shared = {each: joined[each] for each in joined if uses[each] and each in writes | stage.writes}
            obstacle = link_obstacle(tasks[0], task, merging) or next(_clashes(shared), None)
            if obstacle := obstacle or (
                constant_clash(constant, writes, stage) if merging.form == "source" else None
            ):
                break
            once = once or next(_clashes({each: joined[each] for each in stage.writes}), None)
            uses.update(joined)
            stages[stage], constant, writes = None, constant | stage.constant, writes | stage.writes
        length += 1
    if not length:
        return Found(1, obstacle=obstacle)

    grid, facts = tasks[0].stage.dispatch.grid, [stage.footprint.facts for stage in stages]
    group, written = grid.group[0], [uses[window] for window in writes]
    # No grid can be larger than what it writes has room for.
    room = (
        window.memory.nbytes * group // place.per_group
        for window in writes
        for _, _, place in uses[window]
        if place and place.per_group > 0
    )
    tiles = Tiles(
        tile=group * max(_HOST_TILE // group, 1) if merging.form == "commands" else group,
        barriers=any(each.needs_group for each in facts) or not all(_keeps_to(each, 1) for each in written),
        work=sum(each.instructions * (_LOOP_TURNS if each.has_loops else 1) for each in facts) / len(facts),
        is_repeatable=not once and not any(each.has_loops for each in facts),
        counted_threads=min(room, default=_USUAL_THREADS) or 1,
    )
    return Found(length, tiles, obstacle or (once if length == len(tasks) else None))


def _uses_of(stage: Stage) -> dict[Window, list[_Use]]:
    uses: dict[Window, list[_Use]] = defaultdict(list)
    for number, stride in enumerate(strides_of(stage.footprint, stage.dispatch.grid.group[0])):
        site = stage.footprint.sites[number]
        is_known = stride and site.size and len(site.parameters) == 1
        place = stride.plus(Linear(start=stage.view_at(number).start)) if stride and is_known else None
        for window in stage.windows_at(number):
            uses[window].append(_Use(stage, number, place))
    return uses


def _clashes(uses: dict[Window, list[_Use]]) -> Iterator[Obstacle]:
    for window, own in uses.items():
        stage, site, _ = next((each for each in own if not each.place), own[-1])
        if not _keeps_to(own, stage.dispatch.grid.group[0]):
            name = stage.name_of(window)
            yield stage.obstacle(
                f"takes its groups from an array, and they may share elements of '{name}'", site
            )


def _keeps_to(uses: Sequence[_Use], threads: int) -> bool:
    """Whether each group has bytes of its own, if `threads` is its size; or each thread, if that is 1."""
    group = uses[0].stage.dispatch.grid.group[0]
    strides, ends = set(), []
    for use in uses:
        if not (place := use.place) or (threads < group and place.per_group != group * place.per_thread):
            return False
        reach = place.per_thread * (threads - 1)
        strides.add(place.per_group * threads // group)
        ends += [place.start + min(reach, 0), place.start + max(reach, 0) + use.size]
    return len(strides) == 1 and max(ends) - min(ends) <= strides.pop()
