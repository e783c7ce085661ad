"""Cuts a recording into stretches, and the loops and conditions that the host must follow between them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from metalloid._backends.base import Backend
from metalloid._backends.commands import Advance, Command, Loop, Operation, Region, When, walk

from .counting import Counting, Limit
from .moving import Mover, may_alias, moving_regions
from .recorded import Recorded, Reset, While, Within

_MAX_TURNS = 2**63 - 1  # that a back end can count


@dataclass(eq=False)
class Stretch:
    commands: list[Command] = field(default_factory=list)
    countings: dict[Hashable, Counting] = field(default_factory=dict)
    recorded: list[Recorded] = field(default_factory=list)  # that it stands for
    has_conditions: bool = False
    is_direct: bool = False  # one operation, which the host submits

    def can_take(self, other: Stretch) -> bool:
        """A Counter can be set midway only if its value there is known, so that setting it is advancing it."""
        return not (self.is_direct or other.is_direct) and all(
            theirs.start is None or key not in self.countings or self.countings[key].start is not None
            for key, theirs in other.countings.items()
        )

    def take(self, other: Stretch) -> None:
        for key, theirs in other.countings.items():
            if (ours := self.countings.get(key)) is None:
                self.countings[key] = theirs
                continue
            if (
                ours.start is not None
                and theirs.start is not None
                and (gap := theirs.start - ours.start - ours.steps)
            ):
                self.commands.append(Advance(key, gap))
                ours = ours.then(Counting(gap))
            self.countings[key] = ours.then(theirs)
        self.commands += other.commands
        self.recorded += other.recorded
        self.has_conditions |= other.has_conditions

    def closed(self) -> Stretch:
        """So that a pass can follow another with nothing between: what it sets, it starts with as it leaves it."""
        rewinds, countings = list[Command](), dict(self.countings)
        for key, counting in self.countings.items():
            if counting.start is not None and counting.steps:
                rewinds.append(Advance(key, -counting.steps))
                countings[key] = Counting(-counting.steps, start=counting.start + counting.steps).then(
                    counting
                )
        return replace(self, commands=rewinds + self.commands, countings=countings)

    def starts(self, counters: Mapping[Hashable, int]) -> dict[Hashable, int]:
        return {
            key: counters[key] if each.start is None else each.start for key, each in self.countings.items()
        }

    def safe_passes(self, starts: Mapping[Hashable, int], most: int) -> int:
        """In which no Counter leaves a limit."""
        return min(
            (each.safe_passes(starts[key], most) for key, each in self.countings.items()), default=most
        )


@dataclass(eq=False)
class Steered:
    """A While that no stretch can hold."""

    parts: list[Part]
    count: int
    flag: Region | None
    wanted: bool
    stops_by_itself: bool  # it is one stretch, which the device can repeat until the flag is set


Part: TypeAlias = Stretch | Steered


class Cutter:
    def __init__(self, backend: Backend, *, has_conditions: bool = True, lowers_views: bool = False) -> None:
        """Without `has_conditions`, all of those are left to the host."""
        self._backend, self._has_conditions, self._mover = backend, has_conditions, Mover(backend)
        self._lowers_views = lowers_views or not backend.takes_moving_regions

    def parts(self, recorded: Iterable[Recorded]) -> list[Part]:
        """Each stretch is closed."""
        return [each.closed() if isinstance(each, Stretch) else each for each in self._open_parts(recorded)]

    def _open_parts(self, recorded: Iterable[Recorded]) -> list[Part]:
        parts: list[Part] = []
        for each in recorded:
            last = parts[-1] if parts else None
            if isinstance(last, Stretch) and not last.is_direct and _is_plain(each):  # as nearly all are
                last.commands.append(each)  # type: ignore[arg-type]
                last.recorded.append(each)
                continue
            part = self._part(each)
            if isinstance(last, Stretch) and isinstance(part, Stretch) and last.can_take(part):
                last.take(part)
            else:
                parts.append(part)
        return parts

    def _part(self, each: Recorded) -> Part:
        match each:
            case While():
                return self._while(each)
            case Advance(key, amount):
                return Stretch([each], {key: Counting.advancing(amount)}, [each])
            case Reset(counter, value):
                return Stretch([], {counter: Counting(start=value)}, [each])
            case Within(counter, lowest, highest):
                return Stretch([], {counter: Counting.within(lowest, highest)}, [each])
        if not (views := moving_regions(each)):
            return Stretch([each], {}, [each])
        stretch = Stretch([each], index_limits(views), [each])
        if self._lowers_views:
            stretch.is_direct = may_alias(each)
            stretch.commands = [each] if stretch.is_direct else list(self._mover.lowered(each))
        return stretch

    def _while(self, loop: While) -> Part:
        parts = self.parts(loop.body)
        if not parts:
            return Stretch(recorded=[loop])
        if len(parts) > 1 or not isinstance(body := parts[0], Stretch) or body.is_direct:
            return Steered(parts, loop.count, loop.flag, loop.wanted, stops_by_itself=False)
        if loop.flag is None:
            countings = {key: each.times(loop.count) for key, each in body.countings.items()}
            return Stretch(_looped(body.commands, loop.count), countings, [loop], body.has_conditions)
        behind_when, behind_stop = self._backend.most_gated
        size = sum(times for each, times in walk(body.commands) if not isinstance(each, Advance))
        is_still = not any(isinstance(each, Advance) for each, _ in walk(body.commands)) and all(
            each.start is None for each in body.countings.values()
        )
        if loop.wanted and is_still and size <= behind_when and self._has_conditions:
            return Stretch(
                [When(loop.flag, tuple(body.commands))], body.countings, [loop], has_conditions=True
            )
        return Steered(parts, loop.count, loop.flag, loop.wanted, not loop.wanted and size <= behind_stop)


def _is_plain(each: Recorded) -> bool:
    return isinstance(each, Operation) and not moving_regions(each)


def _looped(commands: Sequence[Command], count: int) -> list[Command]:
    match commands:
        case [Loop(inner, turns)] if turns * count <= _MAX_TURNS:
            return [Loop(inner, turns * count)]
    return [Loop(tuple(commands), count)] if commands and count > 1 else list(commands)


def index_limits(views: Iterable[Region]) -> dict[Hashable, Counting]:
    countings: dict[Hashable, Counting] = {}
    for counter, _, length in (move for view in views for move in view.moves):
        cause = f"but it is an index of an axis of length {length}"
        own = Counting.within(Limit(0, cause), Limit(min(length, 2**32) - 1, cause))
        countings[counter] = countings.get(counter, own).then(own)
    return countings


def stretches_in(parts: Iterable[Part]) -> Iterator[tuple[Stretch, Steered | None]]:
    """Each with the loop that the device repeats it in, if any."""
    for part in parts:
        if isinstance(part, Stretch):
            yield part, None
        else:
            yield from (
                (each, part if part.stops_by_itself else loop) for each, loop in stretches_in(part.parts)
            )
