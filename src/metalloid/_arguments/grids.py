"""`threads=`, `groups=` and `group_size=` to a Grid."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from metalloid._backends.base import Limits
from metalloid._backends.commands import Grid, Size
from metalloid._errors import ArgumentError
from metalloid._msl.signature import Signature
from metalloid._msl.types import Vector

from .wording import describe

DEFAULT_GROUP_THREADS = 256
_LARGEST_SIDE = 2**32 - 1

# A default group grows towards each of these in turn. Wide rows come first, because neighbours in x
# are neighbours in memory.
_GROWTH = ((32, 4, 2), (32, 8, 2), (256, 256, 256))

GRID_CHOICES = (
    "Pass threads=, the exact number of threads (Metal's dispatchThreads), or groups= and group_size=, "
    "the number of threadgroups and the threads in each (dispatchThreadgroups, or CUDA's grid and block)."
)


def make_grid(
    signature: Signature,
    limits: Limits,
    built_limit: Callable[[], int],
    threads: object,
    groups: object,
    group_size: object,
) -> Grid | None:
    """None for an empty grid. `built_limit` builds the kernel, so only large groups ask it."""
    caller = f"{signature.name}()"
    if (threads is None) == (groups is None):
        problem = "neither threads= nor groups= is" if threads is None else "both threads= and groups= are"
        raise ArgumentError(f"{caller}: {problem} given.\n{GRID_CHOICES}")
    group = None
    if group_size is not None:
        group = _size(caller, "group_size", group_size)
        _check_group(signature, limits, built_limit, group)

    if threads is not None:
        total = _size(caller, "threads", threads)
    elif group is None:
        raise ArgumentError(f"{caller}: groups= needs group_size=.\n{GRID_CHOICES}")
    else:
        x, y, z = _size(caller, "groups", groups)
        total = x * group[0], y * group[1], z * group[2]
        if max(total) > _LARGEST_SIDE:
            raise ArgumentError(
                f"{caller}: groups={groups} with group_size={group_size} is {max(total)} threads along one "
                f"side, but positions in the grid have 32 bits.\n"
                "If that is a number of threads, pass it as threads=."
            )
    if 0 in total:
        return None
    _check_positions(signature, total)
    return Grid(
        total, group or default_group(total, signature.max_group_size), None, threads is None, group is None
    )


def default_group(threads: Size, kernel_limit: int | None) -> Size:
    most = min(DEFAULT_GROUP_THREADS, kernel_limit or DEFAULT_GROUP_THREADS)
    sides = [1, 1, 1]
    count = 1
    for ceilings in _GROWTH:
        for axis, ceiling in enumerate(ceilings):
            while sides[axis] < min(ceiling, threads[axis]) and 2 * count <= most:
                sides[axis] *= 2
                count *= 2
    # A side that overhangs the grid makes every group an edge group, so trim it unless that splits a
    # SIMD-group.
    trimmed = min(sides[0], threads[0]), min(sides[1], threads[1]), min(sides[2], threads[2])
    if trimmed == threads or prod(trimmed) % 32 == 0:
        return trimmed
    return sides[0], sides[1], sides[2]


def _size(caller: str, name: str, given: Any) -> Size:
    sides = list(given) if isinstance(given, tuple | list) else [given]
    if not 1 <= len(sides) <= 3:
        raise ArgumentError(f"{caller}: {name}= has {len(sides)} sides. Pass an int, (x, y) or (x, y, z).")
    for side in sides:
        if isinstance(side, bool) or not isinstance(side, int):
            fix = "Pass an int, (x, y) or (x, y, z)"
            if isinstance(side, float | np.floating):
                fix = "Counts are integers: round with int(), or divide with //"
            raise ArgumentError(f"{caller}: {name}= has {describe(side)}. {fix}.")
        if side < 0:
            raise ArgumentError(f"{caller}: {name}= has {describe(side)}. A count cannot be negative.")
        if side > _LARGEST_SIDE:
            raise ArgumentError(
                f"{caller}: {name}= has {describe(side)}, but positions in the grid have 32 bits.\n"
                "Spread the grid over x and y, or loop in the kernel."
            )
    x, y, z = (*map(int, sides), 1, 1)[:3]
    return x, y, z


def _check_group(signature: Signature, limits: Limits, built_limit: Callable[[], int], group: Size) -> None:
    count = prod(group)
    if count == 0:
        raise ArgumentError(f"{signature.name}(): group_size={group} is empty. Each side must be at least 1.")
    if count > limits.max_group_size:
        limit, reason = limits.max_group_size, "Metal allows"
    elif signature.max_group_size is not None and count > signature.max_group_size:
        limit = signature.max_group_size
        reason = f"max_total_threads_per_threadgroup at {signature.file}:{signature.line} allows"
    elif count > DEFAULT_GROUP_THREADS and count > built_limit():
        limit, reason = built_limit(), "on this device the kernel's registers allow"
    else:
        return
    raise ArgumentError(
        f"{signature.name}(): group_size={group} is {count} threads, but {reason} {limit} in a group.\n"
        "Use a smaller group: kernel.max_group_size gives the limit."
    )


def _check_positions(signature: Signature, threads: Size) -> None:
    for builtin in signature.builtins:
        if builtin.attribute != "thread_position_in_grid":
            continue
        scalar = builtin.type.element if isinstance(builtin.type, Vector) else builtin.type
        if max(threads) > 1 << (8 * scalar.size):
            raise ArgumentError(
                f"{signature.name}(): the grid is {max(threads)} threads long, but {signature.file}:"
                f"{signature.line} declares thread_position_in_grid '{builtin.type}', which would wrap.\n"
                "Declare it with 'uint'."
            )
