"""An operation as it stands at this moment of a replay, for where the host runs operations one by one."""

import ctypes
from collections.abc import Hashable, Mapping
from dataclasses import replace

from metalloid._errors import KernelError

from .commands import (
    Binding,
    Copy,
    Dispatch,
    Fill,
    Grid,
    Operation,
    Region,
    Size,
    Value,
    bindings_of,
    with_bindings,
)

_LARGEST_SIDE = 2**32 - 1


def as_present(
    operation: Operation, variables: Mapping[Hashable, bytes], counters: Mapping[Hashable, int]
) -> Operation:
    """With no patch in a value, and no region that moves."""

    def placed(region: Region) -> Region:
        moved = sum(move.step * counters[move.counter] for move in region.moves)
        return replace(region, offset=region.offset + moved, moves=()) if region.moves else region

    def present(binding: Binding) -> Binding:
        if not isinstance(binding, Value) or not binding.patches:
            return placed(binding) if isinstance(binding, Region) else binding
        data = bytearray(binding.data)
        for patch in binding.patches:
            if patch.is_counter:
                live = ((counters[patch.key] + patch.ahead) % 2**64).to_bytes(8, "little")
            else:
                live = variables[patch.key]
            data[patch.offset : patch.offset + patch.size] = live[: patch.size]
        return replace(binding, data=bytes(data), patches=())

    match operation:
        case Fill(target):
            return replace(operation, target=placed(target))
        case Copy(target, source):
            return replace(operation, target=placed(target), source=placed(source))
    return with_bindings(operation, map(present, bindings_of(operation)))


def as_counted(dispatch: Dispatch, counts: bytes) -> Dispatch | None:
    """On the grid that those bytes of its `counts` give. None if that is empty."""
    groups, group = [*memoryview(counts).cast("I"), 1, 1][:3], dispatch.grid.group
    x, y, z = (count * size for count, size in zip(groups, group, strict=True))
    if 0 in groups:
        return None
    if max(x, y, z) > _LARGEST_SIDE:
        raise too_many_groups(dispatch.entry.signature.name, group, counts)
    return replace(dispatch, grid=Grid((x, y, z), group, is_counted_in_groups=True))


def too_many_groups(name: str, group: Size, counts: bytes) -> KernelError:
    return KernelError(
        f"{name}(): its groups= array holds {memoryview(counts).cast('I').tolist()}. With "
        f"group_size={group} that is more threads along one side than 32 bits can count.\n"
        "Look for a count that was never set, or that went below zero."
    )


class Refusals:
    """Where a GPU tells of counts that are too large: four words, the dispatch's number and then its counts."""

    NBYTES = 16

    def __init__(self, address: int) -> None:
        """The host's address of the words."""
        self._words = (ctypes.c_uint32 * 4).from_address(address)
        self._numbers: dict[tuple[str, Size, int], int] = {}

    def __bool__(self) -> bool:
        return bool(self._words[0])

    def number_of(self, name: str, grid: Grid) -> int:
        assert grid.counts
        return self._numbers.setdefault((name, grid.group, grid.counts.nbytes), len(self._numbers) + 1)

    def raise_any(self) -> None:
        """After a wait."""
        if number := self._words[0]:
            (name, group, nbytes), self._words[0] = list(self._numbers)[number - 1], 0
            raise too_many_groups(name, group, bytes(self._words)[4 : 4 + nbytes])
