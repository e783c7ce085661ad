"""Touches, beside a thread's first load, the memory that its later loads would each wait for in turn.

A small launch takes as long as its chain of trips to memory. Two idioms make that long: scalars in a buffer that are
read late, as at the end of a sum, and a guard on such a scalar, as in `if (state.done) return`. After the touches,
which are all in flight together, those loads find their data in the nearest cache. Touching every load costs more
than it saves, and so does PTX's own `prefetch`. So a touch is a load, kept inside its buffer.
"""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from metalloid._backends.cuda.shapes import MAX_PREFETCHING_THREADS, Form
from metalloid._msl.ir.cfg import edges_of, immediate_dominators, postorder, structure_of
from metalloid._msl.ir.instruction import POISON_FLAGS, SPECULATABLE, Instruction, instructions
from metalloid._msl.ir.module import Function
from metalloid._msl.ir.pointers import Pointers
from metalloid._msl.passes.symbols import BUFFER, BUILTIN_PREFIX, THREAD

from .build import CudaBuild

_MAX_TOUCHES = 12  # each holds a register
_SECTOR_BYTES = 32
_PURE = SPECULATABLE | {"getelementptr", "zext", "sext", "trunc", "freeze"}
_PURE_CALLS = (BUFFER, BUILTIN_PREFIX, "llvm.umin", "llvm.umax", "llvm.smin", "llvm.smax")
_TOUCH = (
    '{name} = call i32 asm sideeffect "{{ .reg .u64 at; sub.u64 at, $1, $2; min.u64 at, at, {last}; '
    'add.u64 at, at, $2; and.b64 at, at, -4; ld.relaxed.cta.global.u32 $0, [at]; }}", "=r,l,l"'
    "(ptr {pointer}, ptr {start})"
)
# NVIDIA's assembler deletes a load that nothing uses. This use cannot be ruled out, and does no harm.
_USE = 'call void asm sideeffect "{{ .reg .pred p; setp.eq.u32 p, $0, 0x9e3779b9; @p nanosleep.u32 0; }}", "r"(i32 {})'


class _Load(NamedTuple):
    instruction: Instruction
    first: Instruction  # the earliest load that every way to it passes, since the last atomic update
    is_apart: bool  # in another block than that
    is_guarded: bool  # a branch on a scalar comes before it


def prefetch_later_loads(build: CudaBuild) -> None:
    threads = prod(build.known_word(axis) or MAX_PREFETCHING_THREADS + 1 for axis in range(3))
    if (
        threads > MAX_PREFETCHING_THREADS
        or not build.extents
        or build.privatized
        or build.form == Form.COARSE
    ):
        return
    function = build.module.functions[THREAD]
    addresses = _Addresses(
        function, dict(zip((slot.offset for slot in build.slots), build.extents, strict=True))
    )
    wanted: dict[tuple[Instruction, object], str] = {}
    for load, first, is_apart, is_guarded in _loads(function, addresses):
        sector = addresses.sector(load.pointer)
        is_new = not sector or sector != addresses.sector(first.pointer)
        if is_apart and is_new and (sector or is_guarded) and addresses.is_known(load.pointer):
            wanted.setdefault((first, sector or load.pointer), load.pointer)
    if not 0 < len(wanted) <= _MAX_TOUCHES:
        return

    prologue, early = addresses.computed_early()
    before: dict[Instruction, list[str]] = {}
    uses: list[tuple[str, str]] = []
    for number, ((first, _), pointer) in enumerate(wanted.items()):
        name, slot, (start, extent) = f"%touch.{number}", f"%touched.{number}", addresses.buffers[pointer]
        touch = _TOUCH.format(name=name, pointer=early[pointer], start=early[start], last=extent - 1)
        prologue += instructions(f"{slot} = alloca i32", f"store i32 0, ptr {slot}")
        before.setdefault(first, []).extend([touch, f"store i32 {name}, ptr {slot}"])
        uses.append((name, slot))
    function.rewrite(lambda each: [*before[each], each] if each in before else None)
    function.blocks[0].instructions[:0] = prologue
    for number, block in enumerate(each for each in function.blocks if each.instructions[-1].opcode == "ret"):
        for name, slot in uses:
            value = f"{name}.at.{number}"
            block.instructions[-1:-1] = instructions(f"{value} = load i32, ptr {slot}", _USE.format(value))


class _Addresses:
    def __init__(self, function: Function, extents: dict[int, int]) -> None:
        """`extents` are by offset in the argument block."""
        self.pointers, self._extents = Pointers(function), extents
        self.buffers: dict[str, tuple[str, int]] = {}  # the start and the extent for each pointer
        self._pure: dict[str, Instruction | None] = {}

    def is_in_a_buffer(self, pointer: str) -> bool:
        definitions = self.pointers.definitions
        start, *others = self.pointers.origins(pointer) or [""]
        call = definitions.get(start)
        load = (
            definitions.get(call.operands[0].value) if call and call.callee == BUFFER and not others else None
        )
        if load and (extent := self._extents.get(self.pointers.argument_offset(load) or -1)):
            self.buffers[pointer] = start, extent
        return pointer in self.buffers

    def sector(self, pointer: str) -> tuple[str, int] | None:
        """Of a scalar, whose address is the same for all threads."""
        base, offset = self.pointers.base_and_offset(pointer)
        return (base, offset // _SECTOR_BYTES) if base == self.buffers[pointer][0] else None

    def is_known(self, name: str) -> bool:
        """Whether it can be computed at the start."""
        if name not in self._pure and (made := self.pointers.definitions.get(name)):
            is_pure = made.opcode in _PURE or made.calls(*_PURE_CALLS) or self.pointers.argument_offset(made)
            is_pure = is_pure or (made.opcode in ("udiv", "urem") and made.operands[1].integer)
            self._pure[name] = made if is_pure and all(map(self.is_known, made.uses)) else None
        return self._pure.get(name, True) is not None

    def computed_early(self) -> tuple[list[Instruction], dict[str, str]]:
        """Copies of all that `is_known` has accepted, and their names."""
        names = {name: f"%early.{number}" for number, name in enumerate(self._pure)}
        kept = (
            (names[name], made.bare.without_flags(POISON_FLAGS)) for name, made in self._pure.items() if made
        )
        return [made.with_values(names).renamed(name) for name, made in kept], names


def _loads(function: Function, addresses: _Addresses) -> Iterator[_Load]:
    edges, start = edges_of(function), function.blocks[0].label
    blocks, above = {block.label: block for block in function.blocks}, immediate_dominators(edges, start)
    ends: dict[
        str, tuple[tuple[Instruction, str] | None, bool]
    ] = {}  # the first load, and whether it is guarded
    outside_loops = {part for part in structure_of(function) if isinstance(part, str)}
    from_scalars: set[str] = set()
    after_atomic: set[str] = set()
    for label in reversed(postorder(edges, start)):
        first, is_guarded = ends.get(above[label], (None, False))
        if label in after_atomic and first and first[1] not in after_atomic:
            first, is_guarded = None, False
        for each in blocks[label].instructions:
            if each.opcode in ("atomicrmw", "cmpxchg", "fence") or (
                each.opcode == "call" and not each.callee
            ):
                first, is_guarded = None, False
                after_atomic.add(label)
            elif each.opcode == "load" and not each.flags and addresses.is_in_a_buffer(each.pointer):
                if not first and label not in outside_loops:  # where the touches would be repeated
                    continue
                first = first or (each, label)
                from_scalars.update([str(each.result)] if addresses.sector(each.pointer) else ())
                yield _Load(each, first[0], first[1] != label, is_guarded)
            elif not from_scalars.isdisjoint(each.uses):
                from_scalars.update([each.result] if each.result and each.opcode in _PURE else ())
                is_guarded |= each.opcode == "br"
        ends[label] = first, is_guarded
        after_atomic.update(edges[label] if label in after_atomic else ())
