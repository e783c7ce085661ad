"""How many tasks fit the arguments of one generated kernel."""

from collections.abc import Hashable, Iterable

from metalloid._backends.base import MergeLimits
from metalloid._backends.commands import Image, Region, Value
from metalloid._msl.types import Pointer

from .tasks import Task

_MAX_TASKS = 128
_MAX_BUFFERS = {"source": 27, "ir": 96}  # Metal has 31, and the two tables may take two each
_MAX_TABLE_BYTES = 2048  # CUDA allows 4 KB for all of a launch's arguments


class Room:
    def __init__(self, merging: MergeLimits) -> None:
        self._form, self._tasks = merging.form, 0
        self._buffers: set[Hashable] = set()
        self._fields: dict[Hashable, int] = {}  # with the bytes of each

    def count_fitting(self, tasks: Iterable[Task]) -> int:
        """Takes them until one does not fit. The first always does."""
        for task in tasks:
            if self._form != "commands" and not self._take(task) and self._tasks:
                break
            self._tasks += 1
        return self._tasks

    def _take(self, task: Task) -> bool:
        dispatch = task.merged_dispatch
        self._fields[dispatch.grid] = 48
        for parameter, binding in zip(dispatch.entry.signature.parameters, dispatch.bindings, strict=True):
            space = parameter.type.space if isinstance(parameter.type, Pointer) else "device"
            if isinstance(binding, Value) and isinstance(parameter.type, Pointer):
                key = (binding, self._tasks) if binding.patches else binding
                self._fields[key] = len(binding.data) + max(parameter.type.target.alignment - 4, 0) + 3
            elif isinstance(binding, Region | Image):
                self._buffers.add((binding.memory.address, space))
                self._fields[binding.offset if isinstance(binding, Region) else 0] = 4
        has_room = self._tasks < _MAX_TASKS and len(self._buffers) <= _MAX_BUFFERS[self._form]
        return has_room and sum(self._fields.values()) <= _MAX_TABLE_BYTES
