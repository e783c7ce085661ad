"""Replays a graph by running its commands one by one as they were recorded, so that each dispatch is checked."""

from collections.abc import Callable, Hashable, Mapping, MutableMapping, Sequence

from metalloid._backends.base import AbandonedError, Replay
from metalloid._backends.commands import Advance, Command, Loop, Operation, Region, Stop, When, unknown
from metalloid._backends.cpu.memory import bytes_of
from metalloid._backends.present import as_present


class CheckReplay(Replay):
    """`perform` tells whether the operation ran to its end. One that did not stops the replay."""

    def __init__(
        self,
        commands: Sequence[Command],
        perform: Callable[[Operation], bool],
        raise_failure: Callable[[], None] = lambda: None,
    ) -> None:
        self.commands, self._perform, self._raise_failure = commands, perform, raise_failure

    def run(
        self, repeat: int, variables: Mapping[Hashable, bytes], counters: MutableMapping[Hashable, int]
    ) -> None:
        def follow(commands: Sequence[Command], count: int) -> None:
            for _ in range(count if commands else 0):
                for command in commands:
                    match command:
                        case Loop(body, turns):
                            follow(body, turns)
                        case When(flag, body):
                            follow(body, _is_set(flag))
                        case Stop(flag):
                            if _is_set(flag):
                                return
                            self._raise_failure()  # after which the flag may never be set
                        case Advance(key, amount):
                            counters[key] += amount
                        case _ if not isinstance(command, Operation):
                            unknown(command)
                        case _ if not self._perform(as_present(command, variables, counters)):
                            raise AbandonedError

        follow(self.commands, repeat)

    def notes(self) -> list[str]:
        return ["The checker runs and watches each dispatch as it was recorded."]


def _is_set(flag: Region) -> bool:
    return bool(bytes_of(flag).any())
