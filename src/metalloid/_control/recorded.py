"""What a recording holds beside a back end's own commands. None of these reaches a back end."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeAlias

from metalloid._backends.commands import Advance, Dispatch, Draw, Forbidden, Operation, Region

if TYPE_CHECKING:
    from metalloid._live import Counter

    from .counting import Limit


@dataclass(frozen=True, slots=True)
class Reset:
    counter: Counter
    value: int


@dataclass(frozen=True, slots=True)
class Within:
    """The next operation takes the Counter as an argument, whose type has these limits."""

    counter: Counter
    lowest: Limit
    highest: Limit


@dataclass(frozen=True, slots=True)
class While:
    """Makes up to `count` passes. With a flag, each pass needs it to be as `wanted`."""

    body: tuple[Recorded, ...]
    count: int
    flag: Region | None = None
    wanted: bool = False


Recorded: TypeAlias = Operation | Advance | Reset | Within | While


def operations_in(recorded: Iterable[Recorded], times: int = 1) -> Iterator[tuple[Operation, int]]:
    """Each with how often it runs at most."""
    for each in recorded:
        if isinstance(each, While):
            yield from operations_in(each.body, times * each.count)
        elif isinstance(each, Operation):
            yield each, times


def count_dispatches(recorded: Iterable[Recorded]) -> int:
    """The user's own. One with an origin stands for a fill or a copy."""
    return sum(
        times
        for each, times in operations_in(recorded)
        if isinstance(each, Draw) or (isinstance(each, Dispatch) and not each.origin)
    )


def has_flags(recorded: Iterable[Recorded]) -> bool:
    return any(isinstance(each, While) and (each.flag or has_flags(each.body)) for each in recorded)


def forbidding(forbidden: Forbidden, recorded: Iterable[Recorded]) -> Iterator[Recorded]:
    """Marks an inner graph's operations, so that the outer one leaves them alone."""
    for each in recorded:
        if isinstance(each, While):
            yield replace(each, body=tuple(forbidding(forbidden, each.body)))
        elif isinstance(each, Operation) and not isinstance(each, Draw) and each.forbids != "optimize":
            yield replace(each, forbids=forbidden)
        else:
            yield each
