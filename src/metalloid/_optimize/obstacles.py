"""What stands in the way of an optimisation, and where."""

from typing import NamedTuple


class Site(NamedTuple):
    """A line of the user's source. The line is 0 where it is not known."""

    file: str
    line: int


class Obstacle(NamedTuple):
    reason: str  # goes on from the kernel's name: "has a barrier"
    site: Site


def summary(error: Exception) -> str:
    """One line, for a failure that costs only an optimisation."""
    return f"{type(error).__name__}: {error}".splitlines()[0]
