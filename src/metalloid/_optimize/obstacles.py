"""What stands in the way of an optimisation, and where."""

import os
from typing import NamedTuple

from metalloid._msl.ir.debuginfo import Position


class Obstacle(NamedTuple):
    reason: str  # goes on from the kernel's name: "has a barrier"
    site: Position


class Blocked(Exception):
    """Ends an analysis that has met an obstacle."""

    def __init__(self, obstacle: Obstacle, culprit: int = 0) -> None:
        """`culprit` is the place, among the stages that were given, of the first that must be left out."""
        self.obstacle, self.culprit = obstacle, culprit


def survived(fault: Exception) -> str:
    """The summary of a fault in the planner, which for a user costs only speed. Under the tests it is raised."""
    if os.environ.get("METALLOID_RAISE_PLANNER_FAULTS"):
        raise fault
    return summary(fault)


def summary(error: Exception) -> str:
    """One line, for a failure that costs only an optimisation."""
    return f"{type(error).__name__}: {error}".splitlines()[0]
