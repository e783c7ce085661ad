"""Replays a graph by running its commands one by one as they were recorded, so that each dispatch is checked."""

from collections.abc import Callable, Hashable, Mapping, MutableMapping, Sequence
from dataclasses import replace

from metalloid._backends.base import Replay
from metalloid._backends.commands import (
    Advance,
    Binding,
    Command,
    Dispatch,
    Loop,
    Operation,
    Tiled,
    Value,
    Wavefront,
    unknown,
)


class CheckReplay(Replay):
    """`perform` tells whether the operation ran to its end. One that did not stops the replay."""

    def __init__(self, commands: Sequence[Command], perform: Callable[[Operation], bool]) -> None:
        self.commands, self._perform = commands, perform

    def run(
        self, repeat: int, variables: Mapping[Hashable, bytes], counters: MutableMapping[Hashable, int]
    ) -> None:
        def patched(binding: Binding) -> Binding:
            if not isinstance(binding, Value) or not binding.patches:
                return binding
            data = bytearray(binding.data)
            for patch in binding.patches:
                if patch.is_counter:
                    live = ((counters[patch.key] + patch.ahead) % 2**64).to_bytes(8, "little")
                else:
                    live = variables[patch.key]
                data[patch.offset : patch.offset + patch.size] = live[: patch.size]
            return replace(binding, data=bytes(data), patches=())

        def follow(command: Command) -> bool:
            match command:
                case Loop(body, count):
                    return not body or all(all(map(follow, body)) for _ in range(count))
                case Tiled() | Wavefront():
                    unknown(command)
                case Advance(key, amount):
                    counters[key] += amount
                    return True
                case Dispatch():
                    return self._perform(replace(command, bindings=tuple(map(patched, command.bindings))))
            return self._perform(command)

        follow(Loop(tuple(self.commands), repeat))

    def notes(self) -> list[str]:
        return ["The checker runs and watches each dispatch as it was recorded."]
