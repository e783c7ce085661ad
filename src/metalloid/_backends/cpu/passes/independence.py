"""Whether LLVM's vectoriser may be told that a loop's threads are independent.

Metal promises that they are. But once told so, the vectoriser also stops looking at the order of one thread's own
accesses. It gathers the accesses to neighbouring members of an element into one, hoisting loads to the first and
sinking stores to the last, past whatever stands between them. This finds the threads in which that could show.
"""

from dataclasses import dataclass

from metalloid._msl.ir.accesses import Access, accesses
from metalloid._msl.ir.cfg import edges_of, postorder
from metalloid._msl.ir.module import Module
from metalloid._msl.ir.pointers import Pointers
from metalloid._msl.passes.symbols import RENDEZVOUS, THREAD

_MAX_ACCESSES = 300


@dataclass(frozen=True)
class _Touch:
    origins: frozenset[str]
    writes: bool
    base: str
    start: int
    end: int


@dataclass(frozen=True)
class _Parted:
    """Something stands after an access of this kind, past which the next one must not be joined to it."""

    origins: frozenset[str]
    writes: bool


def threads_may_vectorise(module: Module) -> bool:
    function = module.functions[THREAD]
    pointers = Pointers(function)
    steps: dict[str, list[tuple[int, _Touch | None]]] = {
        block.label: [(i, None) for i, call in enumerate(block.instructions) if call.callee == RENDEZVOUS]
        for block in function.blocks
    }
    found = [each for each in accesses(function, module) if pointers.origins(each.pointer) != {"%arguments"}]
    if len(found) > _MAX_ACCESSES:
        return False
    for access in found:
        steps[access.block.label].append((access.index, _touch(pointers, access)))

    edges = edges_of(function)
    order = postorder(edges, function.blocks[0].label)[::-1]
    before: dict[str, set[_Touch | _Parted]] = {label: set() for label in order}
    changed = True
    while changed:
        changed = False
        for label in order:
            state = set(before[label])
            for _, touch in sorted(steps[label], key=lambda step: step[0]):
                if touch is None:  # each stretch between two rendezvous is a loop of its own
                    state.clear()
                elif not _follows_safely(state, touch):
                    return False
            for successor in edges[label]:
                changed |= not state <= before[successor]
                before[successor] |= state
    return True


def _touch(pointers: Pointers, access: Access) -> _Touch:
    base, start = pointers.base_and_offset(access.pointer)
    size = access.size if isinstance(access.size, int) else 1 << 62
    return _Touch(pointers.origins(access.pointer), access.writes, base, start, start + size)


def _follows_safely(state: set[_Touch | _Parted], touch: _Touch) -> bool:
    for earlier in list(state):
        if isinstance(earlier, _Parted):
            if earlier.writes == touch.writes and earlier.origins & touch.origins:
                return False
        elif earlier.base == touch.base:
            if earlier.writes and earlier.start < touch.end and touch.start < earlier.end:
                return False
        elif earlier.writes or touch.writes:
            state.add(_Parted(earlier.origins, earlier.writes))
    state.add(touch)
    return True
