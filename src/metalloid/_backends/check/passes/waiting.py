"""Finds the loops that wait for memory to change, and flags the reads that they poll with.

Groups run in order here, so a wait for an earlier group is over at its first look, and only the code can show that it
is a wait. It is one if a thread can go round for as long as the memory stays as it is: by a way on which it looks at
the same address, changes nothing for others, and tests nothing that it counts.
"""

from collections.abc import Iterator

from metalloid._msl.ir.cfg import Cycle, loops_in, structure_of
from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.module import Block, Function

from .build import CheckBuild
from .flow import reached

_POLLS = 1 << 24  # in a site, as in check/hooks.h
_ACCESS_HOOKS = ("__mt_check_read", "__mt_check_atomic")
_MAX_STEPS = 2000  # of the search for ways round one loop
_NEUTRAL = {"add": 0, "sub": 0, "or": 0, "xor": 0, "umax": 0, "and": -1, "umin": -1}
_IDEMPOTENT = ("xchg", "or", "and")


def flag_polls(build: CheckBuild) -> None:
    for function in build.module.functions.values():
        if any(map(_may_poll, function)):
            _flag(function)


def _may_poll(instruction: Instruction) -> bool:
    is_read = instruction.opcode == "load" and (instruction.is_atomic or "volatile" in instruction.flags)
    return is_read or instruction.opcode in ("atomicrmw", "cmpxchg")


def _flag(function: Function) -> None:
    """Also the first look, which is often a copy before the loop."""
    definitions, blocks = function.definitions(), {block.label: block for block in function.blocks}
    polls = [
        poll
        for loop in loops_in(structure_of(function))
        if any(_may_poll(each) for label in loop.labels() for each in blocks[label].instructions)
        for way in _ways_round(loop, blocks)
        for poll in _Way(loop, way, blocks, definitions).polls()
    ]
    hooks = [
        hook for poll in polls if (hook := definitions.get(poll.pointer)) and hook.callee in _ACCESS_HOOKS
    ]
    addresses, sites = ({hook.operands[index].value for hook in hooks} for index in (0, 3))
    first_looks = {each.pointer for each in function if each.opcode == "load" and _may_poll(each)}

    def edit(call: Instruction) -> list[str] | None:
        if call.callee not in _ACCESS_HOOKS or (site := call.operands[3].integer) is None:
            return None
        if str(site) not in sites and not (
            call.result in first_looks and call.operands[0].value in addresses
        ):
            return None
        arguments = ", ".join([*call.arguments[:3], f"i32 {site | _POLLS}"])
        return [f"{call.result} = call ptr @{call.callee}({arguments}){call.attachments}"]

    function.rewrite(edit)


def _ways_round(loop: Cycle, blocks: dict[str, Block]) -> Iterator[list[str]]:
    inside, pending = set(loop.labels()), [[loop.header]]
    for _ in range(_MAX_STEPS):
        if not pending:
            return
        way = pending.pop()
        for label in blocks[way[-1]].successors:
            if label == loop.header:
                yield way
            elif label in inside and label not in way:
                pending.append([*way, label])


class _Way:
    """One turn of a loop. `_MEMORY` stands for all that it stores and loads plainly, such as a flag for its group."""

    _MEMORY = "memory"

    def __init__(
        self, loop: Cycle, way: list[str], blocks: dict[str, Block], definitions: dict[str, Instruction]
    ):
        self._definitions = definitions
        self._instructions = [each for label in way for each in blocks[label].instructions]
        inner = list(loops_in(loop.body))
        headers, nested = (
            {each.header for each in inner},
            {label for each in inner for label in each.labels()},
        )
        self._inputs: dict[str, list[str]] = {self._MEMORY: []}
        self._copies: dict[str, str] = {}
        self._counted: set[str] = set()
        for before, label in zip([way[-1], *way], way, strict=False):
            for each in blocks[label].instructions:
                self._note(each, before, is_counter=label in headers)
        inside = set(loop.labels())
        ends = (blocks[label].instructions[-1] for label in way)
        self._conditions = [  # but not those of a pause, which an inner loop counts out
            end.operands[0].value
            for label, end in zip(way, ends, strict=True)
            if end.operands and not (label in nested and inside.issuperset(end.targets))
        ]
        self._looks = {str(each.result) for each in self._instructions if _may_poll(each)}

    def _note(self, instruction: Instruction, before: str, *, is_counter: bool) -> None:
        name = str(instruction.result)
        if instruction.opcode == "phi":
            self._copies[name] = next(value for value, label in instruction.incoming if label == before)
            self._inputs[name] = [self._copies[name]]
            self._counted |= {name} if is_counter else set()
        elif instruction.opcode == "store" and not instruction.is_atomic:
            self._inputs[self._MEMORY] += instruction.uses
        elif instruction.result:
            is_plain = instruction.opcode == "load" and not _may_poll(instruction)
            self._inputs[name] = [*instruction.uses, *[self._MEMORY] * is_plain]

    def _sources(self, values: list[str]) -> set[str]:
        """What a look finds is taken to stay the same."""
        return reached(values, lambda name: () if name in self._looks else self._inputs.get(name, ()))

    def _changes(self, sources: set[str]) -> bool:
        """Whether one of them is computed from its own last value."""
        for name in sources & (self._copies.keys() | {self._MEMORY}):
            onward = reached([name], lambda each: [self._copies[each]] if each in self._copies else [])
            computed = [
                value for each in onward - self._copies.keys() for value in self._inputs.get(each, ())
            ]
            if name in self._counted or (onward.isdisjoint(self._looks) and name in self._sources(computed)):
                return True
        return False

    def _is_fixed(self, *values: str) -> bool:
        sources = self._sources(list(values))
        return sources.isdisjoint(self._looks) and not self._changes(sources)

    def _only_looks(self, access: Instruction) -> bool:
        """An update that would be the same each time round is an attempt to take a lock."""
        if access.opcode == "load":
            return True
        if access.opcode == "atomicrmw" and access.predicate not in _IDEMPOTENT:
            return access.operands[1].integer == _NEUTRAL.get(str(access.predicate), "")
        return self._is_fixed(access.operands[1].value)

    def polls(self) -> list[Instruction]:
        tested = self._sources(self._conditions)
        looks = [self._definitions[name] for name in sorted(tested & self._looks)]
        if self._changes(tested) or not all(
            self._only_looks(each) and self._is_fixed(each.pointer) for each in looks
        ):
            return []
        # A weak compare-and-swap that is tried again only if it failed for no reason also tests what it found.
        members = (self._definitions[name] for name in tested & self._definitions.keys())
        tested_twice = [each.operands[0].value for each in members if each.opcode == "extractvalue"]
        return [each for each in looks if tested_twice.count(str(each.result)) < 2]
