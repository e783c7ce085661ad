"""What a stretch does with a Counter, and so which values it may start a pass with."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from metalloid._arguments.wording import Mismatch
from metalloid._errors import ArgumentError, OutOfRangeError

if TYPE_CHECKING:
    from metalloid._arguments.wording import ParameterSite


class Use(NamedTuple):
    """A part of an argument that a Variable or a Counter stands for."""

    site: ParameterSite
    path: str


class Limit(NamedTuple):
    value: int
    cause: Use | str  # a str ends the sentence "A Counter would reach 10, ..."


LOWEST, HIGHEST = (Limit(value, "which is beyond 64 bits") for value in (-(2**63), 2**63 - 1))


class Bound(NamedTuple):
    """The furthest that a Counter may be at the start of a pass, and the limit that it would then reach."""

    start: int
    limit: Limit

    def after(self, steps: int) -> Bound:
        return Bound(self.start - steps, self.limit)

    def refusal(self, start: int, repeat: int) -> ArgumentError:
        limit, cause = self.limit
        problem = f"would reach {start + limit - self.start} in graph.run(repeat={repeat})"
        if isinstance(cause, str):
            return OutOfRangeError(
                f"A Counter {problem}, {cause}. Set its .value back, or make fewer passes."
            )
        fix = f"That is out of range: the type stops at {limit}. Set .value back, or declare a wider type."
        return cause.site.refusal(Mismatch(f"is a Counter that {problem}", fix), cause.path)


@dataclass(frozen=True)
class Counting:
    steps: int = 0
    lowest: Bound = Bound(LOWEST.value, LOWEST)  # noqa: RUF009
    highest: Bound = Bound(HIGHEST.value, HIGHEST)  # noqa: RUF009
    # If the stretch sets the Counter before it uses it, so that no earlier value matters.
    start: int | None = None

    @staticmethod
    def within(lowest: Limit, highest: Limit) -> Counting:
        return Counting(0, Bound(lowest.value, lowest), Bound(highest.value, highest))

    @staticmethod
    def advancing(steps: int) -> Counting:
        return Counting(steps).then(Counting())

    def then(self, other: Counting) -> Counting:
        return Counting(
            self.steps + other.steps,
            max(self.lowest, other.lowest.after(self.steps), key=_start),
            min(self.highest, other.highest.after(self.steps), key=_start),
            self.start,
        )

    def times(self, count: int) -> Counting:
        """Its first pass and its last go furthest."""
        return self.then(Counting((count - 2) * self.steps)).then(self) if count > 1 else self

    def safe_passes(self, value: int, most: int) -> int:
        if not self.lowest.start <= value <= self.highest.start:
            return 0
        room = (self.highest.start if self.steps > 0 else self.lowest.start) - value
        return min(most, room // self.steps + 1) if self.steps else most

    def check(self, value: int, passes: int, repeat: int) -> None:
        """`repeat` is that of the whole run, which these passes may be a part of."""
        for start in (value, value + (passes - 1) * self.steps):
            if start < self.lowest.start:
                raise self.lowest.refusal(start, repeat)
            if start > self.highest.start:
                raise self.highest.refusal(start, repeat)


def _start(bound: Bound) -> int:
    return bound.start
