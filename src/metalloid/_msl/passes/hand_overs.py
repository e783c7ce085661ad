"""Puts fences round the atomics through which one thread hands data to another, and round no others.

Metal's atomics are relaxed, yet the checker accepts a hand-over: a thread passes a fence or a `mem_device` barrier
and then updates an atomic, and another thread uses that atomic's result and then touches the data. arm64 and CUDA
keep that order only with a release fence before the update and an acquire fence after the result. Both sides are
in the one kernel, so a kernel that lacks either, or has no data on both sides of them, is left as it is.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Literal, TypeAlias

from metalloid._msl.ir.accesses import accesses
from metalloid._msl.ir.cfg import edges_of, postorder, reverse
from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.module import Function, Module
from metalloid._msl.ir.pointers import Pointers

from .symbols import BARRIER_CALL, BUFFER, SIMD_BARRIER_CALL, THREAD, UNCHANGING
from .thread import ThreadBuild

# As NVPTX names them. A CPU takes any name for the whole system.
Scope: TypeAlias = Literal["device", "block"]
Point: TypeAlias = tuple[str, int]  # a block's label, and an index in it
Fences: TypeAlias = dict[tuple[Point, str], Scope]  # by the point that each comes before, and its ordering

_MEM_DEVICE = 1
_THREADGROUP, _ANYWHERE = "threadgroup", "anywhere"


@dataclass(frozen=True)
class _Touch:
    """An access to memory that other threads can reach."""

    point: Point
    pointer: str
    buffers: frozenset[int | str]  # a buffer's place in the argument block, `_THREADGROUP` or `_ANYWHERE`
    writes: bool
    is_atomic: bool
    is_used: bool  # whether anything uses its result

    def may_meet(self, other: "_Touch") -> bool:
        return _ANYWHERE in self.buffers | other.buffers or not self.buffers.isdisjoint(other.buffers)


def fence_between_groups(build: ThreadBuild) -> None:
    """Enough for a device that runs each group on one core."""
    _fence(build, ["device"])


def fence_between_threads(build: ThreadBuild) -> None:
    _fence(build, ["block", "device"])


def spell_out_orders(build: ThreadBuild) -> None:
    """LLVM's NVPTX target drops the order of an `atomicrmw`, such as that of a fused kernel's ticket."""

    def edit(update: Instruction) -> list[str] | None:
        if update.opcode != "atomicrmw" or update.ordering == "monotonic":
            return None
        if (update.predicate, update.type, update.scope) == (
            "add",
            "i32",
            "device",
        ):  # one fence fewer than below
            pointer, amount = (each.value for each in update.operands)
            code = '"atom.acq_rel.gpu.add.u32 $0, [$1], $2;", "=r,l,r,~{memory}"'
            return [f"{update.result} = call i32 asm sideeffect {code}(ptr {pointer}, i32 {amount})"]
        fence = f'fence syncscope("{update.scope or "device"}")'
        return [f"{fence} release", update, f"{fence} acquire"]

    for function in build.module.functions.values():
        function.rewrite(edit)


def _fence(build: ThreadBuild, scopes: list[Scope]) -> None:
    """Of two scopes at one place, the later holds."""
    if build.entry.is_fused:  # its members have their fences, and the barriers between them hand nothing on
        return
    module, functions = build.module, build.module.functions.values()
    if not any(_publishes(each, "device") for function in functions for each in function):
        return
    thread = module.functions[THREAD]
    if any(each.callee in module.functions or each.called_pointer for each in thread):
        for (
            function
        ) in functions:  # a recursive function was not inlined, so the order of accesses is unknown
            _insert(function, _round_every_atomic(function))
        return
    touches, fences = list(_touches(thread, module)), Fences()
    for scope in scopes:
        fences |= dict.fromkeys(_needed(thread, touches, scope), scope)
    _insert(thread, fences)


def _publishes(instruction: Instruction, scope: Scope) -> bool:
    """Whether a later atomic may hand on what came before this. Within a group, its barrier has done so already."""
    if instruction.callee == SIMD_BARRIER_CALL or (instruction.callee == BARRIER_CALL and scope == "device"):
        flags = instruction.operands[0].integer
        return flags is None or bool(flags & _MEM_DEVICE)
    return instruction.opcode == "fence"


def _touches(function: Function, module: Module) -> Iterator[_Touch]:
    pointers, used = Pointers(function), {name for each in function for name in each.uses}
    for access in accesses(function, module):
        buffers = {_buffer(origin, pointers, module) for origin in pointers.origins(access.pointer)}
        if shared := frozenset(each for each in buffers if each is not None):
            point, is_used = (access.block.label, access.index), access.instruction.result in used
            yield _Touch(point, access.pointer, shared, access.writes, access.kind == "atomic", is_used)


def _buffer(origin: str, pointers: Pointers, module: Module) -> int | str | None:
    """None for memory that is the thread's own, or that nothing writes."""
    if origin == "%threadgroup":
        return _THREADGROUP
    if origin == "%arguments" or origin[1:] in module.variables or pointers.is_local(origin):
        return None
    call = pointers.definitions.get(origin)
    if call and call.callee == UNCHANGING:
        return None
    load = pointers.definitions.get(call.operands[0].value) if call and call.callee == BUFFER else None
    offset = pointers.argument_offset(load) if load else None
    return _ANYWHERE if offset is None else offset


def _needed(function: Function, touches: list[_Touch], scope: Scope) -> Iterator[tuple[Point, str]]:
    """A release before each update that may hand data on, and an acquire after each result that may receive it."""
    if scope == "device":
        touches = [each for each in touches if each.buffers != {_THREADGROUP}]
    order = _Order(function)
    barriers = {
        (block.label, index): instruction
        for block in function.blocks
        for index, instruction in enumerate(block.instructions)
        if _publishes(instruction, scope)
    }
    atomics = [each for each in touches if each.is_atomic]
    published, released = {}, set()
    for update in (each for each in atomics if each.writes):
        passed = [barrier for barrier in barriers if order.leads(barrier, update.point)]
        published[update] = [each for each in touches if any(order.leads(each.point, b) for b in passed)]
        if all(barriers[each].opcode == "fence" for each in passed):  # the kernel's own, which is a full one
            released.add(update)
    for result in (each for each in atomics if each.is_used):
        later = [each for each in touches if order.leads(result.point, each.point)]
        # The atomic itself, as in a compare-and-swap loop, needs no fence to be seen in order.
        later = [each for each in later if not (each.is_atomic and each.pointer == result.pointer)]
        for update, earlier in published.items():
            if update.may_meet(result) and any(_depends(*pair) for pair in product(earlier, later)):
                yield (result.point[0], result.point[1] + 1), "acquire"
                if update not in released:
                    yield update.point, "release"


def _depends(earlier: _Touch, later: _Touch) -> bool:
    if earlier.may_meet(later):
        return earlier.writes or later.writes
    # One array may have been passed twice, to be written through one parameter and read through the other.
    are_plain_buffers = not any(each.is_atomic or _THREADGROUP in each.buffers for each in (earlier, later))
    return are_plain_buffers and earlier.writes and not later.writes


class _Order:
    def __init__(self, function: Function) -> None:
        self._backward = reverse(edges_of(function))
        self._earlier: dict[str, set[str]] = {}

    def leads(self, first: Point, then: Point) -> bool:
        """Whether a thread can get from one to the other."""
        if then[0] not in self._earlier:
            sources = self._backward[then[0]]
            self._earlier[then[0]] = {
                each for source in sources for each in postorder(self._backward, source)
            }
        return first[0] in self._earlier[then[0]] or (first[0] == then[0] and first[1] < then[1])


def _round_every_atomic(function: Function) -> Fences:
    return {
        ((block.label, index + offset), ordering): "device"
        for block in function.blocks
        for index, instruction in enumerate(block.instructions)
        for offset, ordering in enumerate(("release", "acquire"))
        if instruction.is_atomic and instruction.opcode != "fence"
    }


def _insert(function: Function, fences: Fences) -> None:
    blocks = {block.label: block.instructions for block in function.blocks}
    for ((label, index), ordering), scope in sorted(fences.items(), reverse=True):
        blocks[label].insert(index, Instruction(f'fence syncscope("{scope}") {ordering}'))
