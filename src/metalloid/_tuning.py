"""What `graph.tune()` found."""

from collections.abc import Sequence

from ._arguments.wording import counted


class Tuning:
    """The plans that were timed. Print it."""

    __module__ = "metalloid"

    def __init__(self, trials: Sequence[tuple[str, float, bool]], why_none: str = "") -> None:
        self._trials, self._why_none = trials, why_none

    @property
    def seconds(self) -> float | None:
        """Of one pass with the plan that was kept. None if there was nothing to choose from."""
        return next((seconds for _, seconds, is_kept in reversed(self._trials) if is_kept), None)

    @property
    def speedup(self) -> float:
        """Over the plan that the graph has without tuning."""
        return self._trials[0][1] / self.seconds if self.seconds else 1.0

    def __repr__(self) -> str:
        if not self._trials:
            return f"Nothing to tune: {self._why_none}."
        rows = (
            f"{seconds * 1e6:12.2f} us  {'kept' * is_kept:4}  {change}"
            for change, seconds, is_kept in self._trials
        )
        count, speedup = len(self._trials), self.speedup
        heading = (
            f"Timed {counted(count, 'plan')}, and kept one that is {speedup:.2f} times as fast as the first."
        )
        return "\n".join([heading, f"{'A pass':>15}        What changes from the last that was kept", *rows])
