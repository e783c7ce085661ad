"""A thread's built-ins in its own dispatch, from its number or position, for a generated kernel that stands in for it.

The arithmetic is that of thread.h. It is done on whatever stands for an integer in the code that is being written.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from metalloid._backends.commands import Grid

_SIMD_WIDTH, _QUAD_WIDTH = 32, 4


class Place(NamedTuple):
    position: Sequence[Any]
    group: Sequence[Any] | None = None  # these follow from the position, unless they are given
    local: Sequence[Any] | None = None
    number: Any = None  # in its group


def unfolded(number: Any, sides: Sequence[Any]) -> list[Any]:
    """The position that has this number, counting along x first. It must lie inside."""
    last = max((axis for axis, side in enumerate(sides) if side != 1), default=0)
    position = [0, 0, 0]
    for axis in range(last):
        position[axis], number = number % sides[axis], number // sides[axis]
    position[last] = number
    return position


class Places(NamedTuple):
    grid: Grid
    word: Callable[[int], Any]  # gives one of the grid's sizes
    least: Callable[[Any, Any], Any]

    def along_x(self, number: Any) -> Place:
        return Place(unfolded(number, list(map(self.word, self.grid.threads))))

    def in_group(self, group_number: Any, number: Any) -> tuple[Place, Any]:
        """Also gives the group's count of threads. The first numbers take the places of an edge group."""
        group = unfolded(group_number, list(map(self.word, self.grid.groups)))
        size = self._group_sides(group)
        local = unfolded(number, size)
        position = [
            at * self.word(side) + own for at, side, own in zip(group, self.grid.group, local, strict=True)
        ]
        return Place(position, group, local, number), size[0] * size[1] * size[2]

    def _group_sides(self, group: Sequence[Any]) -> list[Any]:
        word = self.word
        return [
            self.least(word(full), word(side) - number * word(full)) if side % full else word(full)
            for side, full, number in zip(self.grid.threads, self.grid.group, group, strict=True)
        ]

    def builtin(self, name: str, axis: int, place: Place) -> Any:
        grid = self.grid
        constants = {
            "threads_per_grid": grid.threads,
            "grid_size": grid.threads,
            "threadgroups_per_grid": grid.groups,
        }
        constants |= {"dispatch_threads_per_threadgroup": grid.group, "grid_origin": (0, 0, 0)}
        if name in constants or name == "thread_position_in_grid":
            return self.word(constants[name][axis]) if name in constants else place.position[axis]
        if name in ("threads_per_simdgroup", "thread_execution_width"):
            return _SIMD_WIDTH
        full = list(map(self.word, grid.group))
        group = place.group or [position // side for position, side in zip(place.position, full, strict=True)]
        local = place.local or [position % side for position, side in zip(place.position, full, strict=True)]
        size = full if name.startswith("dispatch_") else self._group_sides(group)
        vectors = {
            "threadgroup_position_in_grid": group,
            "thread_position_in_threadgroup": local,
            "threads_per_threadgroup": size,
        }
        if name in vectors:
            return vectors[name][axis]
        number = (
            (local[2] * size[1] + local[1]) * size[0] + local[0] if place.number is None else place.number
        )
        width = _QUAD_WIDTH if "quadgroup" in name else _SIMD_WIDTH
        if name.startswith("thread_index_in_"):
            return number if name.endswith("threadgroup") else number % width
        return (
            number // width
            if name.endswith("_index_in_threadgroup")
            else (size[0] * size[1] * size[2] + width - 1) // width
        )
