"""A vector's addresses, loads and stores.

Within a block, the accesses to the members of one element are collected into a group and made together: loads where
the first stands, and stores where the last does. Only one thread's own accesses need keep their order. Their
metadata is dropped, since what it promises of one member, such as that a bool is 0 or 1, is untrue of the next.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.layout import measure, member_at, stored_size, struct_members
from metalloid._msl.ir.module import Module
from metalloid._msl.ir.pointers import Pointers
from metalloid._msl.passes.symbols import BUFFER, UNCHANGING

from . import words
from .gathers import Gather
from .masked import is_native
from .operations import MAX_OFFSET, Operations
from .values import Code, Lines, Mask, Unvectorisable, Value, constant
from .windows import Windows

_MAX_VERSIONED = 48  # gathers in a function, since each takes several copies of its code
_MAX_COLLECTED = 192
_MAX_RECORD_BYTES = 256
_SMALL_ADDENDS = range(-(2**24), 2**30)  # within the room that HUGE_BYTES leaves
_NEIGHBOURS_BYTES = 32


@dataclass(eq=False)
class _Access:
    address: Value
    size: int
    origins: frozenset[str]

    def shift_from(self, other: _Access) -> int | None:
        """The bytes by which each lane's address lies past the other's, if that is a constant."""
        ours, theirs = self.address, other.address
        if (ours.base, ours.vector, ours.scale) != (theirs.base, theirs.vector, theirs.scale):
            return None
        if (ours.index and ours.index.vector) != (theirs.index and theirs.index.vector):
            return None
        width = len(ours.offsets or theirs.offsets or (0,))
        shifts = {
            a - b for a, b in zip(ours.offsets or [0] * width, theirs.offsets or [0] * width, strict=True)
        }
        return shifts.pop() if len(shifts) == 1 else None


@dataclass(eq=False)
class _Group:
    first: _Access
    type: str
    mask: Mask
    members: dict[int, str] = field(default_factory=dict)  # a vector, by its shift from the first
    place: Lines = field(default_factory=list)  # of a load
    stores_since: list[_Access] = field(default_factory=list)
    is_sampled: bool = False  # see Gather

    def accesses(self) -> list[_Access]:
        address, width = self.first.address, len(self.first.address.offsets or ())
        return [
            replace(
                self.first,
                address=replace(
                    address, offsets=tuple(each + shift for each in address.offsets or [0] * width)
                ),
            )
            for shift in self.members
        ]

    def has_room(self, access: _Access) -> int | None:
        """The access's shift, if it is to the same element of an array."""
        shift, address = access.shift_from(self.first), self.first.address
        if shift is None or access.size != self.first.size or shift % access.size:
            return None
        if address.is_regular:
            offsets = sorted(set(address.offsets or ()))
            stride = min(map(int.__sub__, offsets[1:], offsets), default=0)
        else:
            stride = address.scale if address.index else 16
        shifts = [shift, *self.members]
        return shift if max(shifts) - min(shifts) < min(stride, _MAX_RECORD_BYTES) else None


class Memory:
    def __init__(
        self,
        code: Code,
        module: Module,
        pointers: Pointers,
        *,
        has_huge_buffers: bool,
        apart: set[str],
        prefetches: bool,
    ) -> None:
        """`apart` has the origins that no other origin overlaps."""
        self._code, self._module, self._pointers = code, module, pointers
        self._has_huge_buffers, self._apart, self._prefetches = has_huge_buffers, apart, prefetches
        self._operations = Operations(code)
        self._loads: list[_Group] = []
        self._stores: list[_Group] = []
        self._collected = self._versioned = 0
        self._made: dict[bool, list[_Access]] = {False: [], True: []}  # the regular loads, and stores
        self.has_a_lane = True  # false in a block whose mask may be empty
        # Local arrays in which the lanes' copies of each word lie side by side.
        self.interleaved: set[str] = set()

    @property
    def rereads(self) -> bool:
        """Whether it loads what the vector before it in the row may have stored."""
        shifts = (load.shift_from(store) for load in self._made[False] for store in self._made[True])
        return any(shift and -_NEIGHBOURS_BYTES <= shift < 0 for shift in shifts)

    def needs_no_lane(self, load: Instruction, address: Value) -> bool:
        """Whether it becomes the processor's own masked load, which is safe under an empty mask."""
        is_plain = (
            address.is_regular and not address.is_uniform and not struct_members(self._module, load.type)
        )
        return is_plain and is_native(self._code, "load", stored_size(self._module, load.type))

    def allocate(self, alloca: Instruction) -> Value:
        code, name = self._code, str(alloca.result)
        if not alloca.has_fixed_length or len(alloca.fields) > 2:
            raise Unvectorisable("a local array of no fixed length")
        size = -(-measure(self._module, alloca.allocated_type)[0] // alloca.alignment) * alloca.alignment
        slot = code.slot(f"[{size * code.width} x i8], align {max(alloca.alignment, 64)}")
        stride = 4 if name in self.interleaved else size
        return code.regular("ptr", slot, (stride * lane for lane in range(code.width)))

    def address(self, instruction: Instruction, pointer: Value, indices: list[Value]) -> Value:
        gep = instruction.gep
        assert gep
        spacing = self._code.width if self._pointers.origins(gep.base.value) & self.interleaved else 1
        # An index that stays inside an array of less than 2 GB fits 31 bits, so it does not matter how it is widened.
        is_small = not self._has_huge_buffers and self._stays_near(instruction)
        type_ = f"[0 x {gep.type}]"
        for index in indices:
            if struct_members(self._module, type_) is not None:
                type_, offset = member_at(self._module, type_, int(str(index.base)))
                pointer = self._stepped(pointer, constant("i64", offset), spacing, is_small)
            else:
                type_ = member_at(self._module, type_, 0)[0]
                pointer = self._stepped(pointer, index, spacing * measure(self._module, type_)[0], is_small)
        return pointer

    def _stays_near(self, step: Instruction) -> bool:
        """LLVM splits `a[i - 1]` into two steps, and then no longer says that either stays inside the array."""
        if "inbounds" in step.flags:
            return True
        later = (self._pointers.definitions[name] for name in self._pointers.derived([str(step.result)]))
        is_last = all(_is_short_step(each) for each in later if each is not step)
        return is_last and step.operands[0].value not in self._adrift

    @cached_property
    def _adrift(self) -> set[str]:
        """The pointers that may lie far outside their arrays."""
        steps = (
            each for each in self._pointers.definitions.values() if each.gep and "inbounds" not in each.flags
        )
        return self._pointers.derived(str(each.result) for each in steps if not _is_short_step(each))

    @cached_property
    def _rounded(self) -> set[str]:
        """All that is computed from a float's conversion to an integer."""
        found: set[str] = set()
        for name, each in self._pointers.definitions.items():
            if (
                each.opcode in ("fptosi", "fptoui")
                or each.calls("llvm.fpto")
                or found.intersection(each.uses)
            ):
                found.add(name)
        return found

    def _stepped(self, pointer: Value, index: Value, size: int, is_small: bool) -> Value:
        code = self._code
        if widened := index.widened:
            narrow, cast, scale, addend = widened
            # The narrow part of `f[16000 * plane + i]` is nearly as small as the whole.
            is_small = (
                is_small and (known := Value("i64", addend).integer) is not None and known in _SMALL_ADDENDS
            )
            if (cast == "sext" and not narrow.is_regular) or is_small:
                if addend != "0":
                    pointer = self._stepped(pointer, Value("i64", addend), size, False)
                index, size = narrow, size * scale
        if (
            index.type == "i32" and index.offsets and index.base != "0"
        ):  # a large constant belongs to the base
            anchor = round(index.offsets[0] / MAX_OFFSET) * MAX_OFFSET
            index = Value(
                "i32",
                code.moved("i32", str(index.base), anchor),
                tuple(each - anchor for each in index.offsets),
            )
        if index.is_regular and (
            index.type == "i64"
            or index.is_uniform
            or (is_small and index.type == "i32" and max(map(abs, code.offsets(index))) < 4 * MAX_OFFSET)
        ):
            steps = [size * each + size * (index.integer or 0) for each in code.offsets(index)]
            if index.integer is None and index.base != "0":
                pointer = self._with_base(pointer, f"[{size} x i8]", index.scalar)
            if not any(steps):
                return pointer
            offsets = tuple(map(int.__add__, code.offsets(pointer), steps))
            if pointer.is_regular:
                return code.regular("ptr", str(pointer.base), offsets)
            if len(set(offsets)) == 1 and pointer.index:
                return replace(pointer, offsets=offsets)
            return self._varying(
                f"getelementptr i8, {code.typed(pointer)}, {code.of('i64')} {code.literal('i64', steps)}",
                pointer,
            )
        if pointer.is_uniform and index.type in ("i32", "i64"):
            index = replace(index, base=None, offsets=None, vector=code.vector(index))
            return Value(
                "ptr", pointer.base, index=index, scale=size, offsets=(0,) * code.width, is_data=index.is_data
            )
        return self._varying(
            f"getelementptr [{size} x i8], {code.typed(pointer)}, {code.typed(index)}", pointer, index
        )

    def _with_base(self, pointer: Value, element: str, index: str) -> Value:
        if pointer.base is None:
            return self._varying(f"getelementptr {element}, {self._code.typed(pointer)}, {index}", pointer)
        return replace(pointer, base=self._code.pure(f"getelementptr {element}, ptr {pointer.base}, {index}"))

    def _varying(self, expression: str, *sources: Value) -> Value:
        return Value("ptr", vector=self._code.pure(expression), is_data=any(each.is_data for each in sources))

    def _access(self, instruction: Instruction, address: Value, type_: str) -> _Access:
        if type_ == "i1" or stored_size(self._module, type_) not in (1, 2, 4, 8, 16):
            raise Unvectorisable(f"an access of type {type_}")
        return _Access(address, stored_size(self._module, type_), self._pointers.origins(instruction.pointer))

    def _may_overlap(self, first: _Access, second: _Access) -> bool:
        if (shift := first.shift_from(second)) is not None:
            return -first.size < shift < second.size
        if first.origins & second.origins:
            return True
        return not (first.origins <= self._apart or second.origins <= self._apart) or not self._are_known(
            first, second
        )

    def _are_known(self, *accesses: _Access) -> bool:
        """A pointer that was loaded, or that some function gave, may point anywhere."""
        pointers = self._pointers
        return all(
            origin not in pointers.definitions or pointers.is_local(origin) or self._is_buffer(origin)
            for each in accesses
            for origin in each.origins
        )

    def _is_buffer(self, origin: str) -> bool:
        """Or a texture's storage: memory that all the workers share, and whose size LLVM cannot know."""
        definition = self._pointers.definitions.get(origin)
        return definition is not None and definition.callee in (BUFFER, UNCHANGING)

    def _make_stores_before(self, access: _Access, but: _Group | None = None) -> None:
        for group in self._stores[:]:
            if group is not but and any(self._may_overlap(access, each) for each in group.accesses()):
                self._stores.remove(group)
                self._make(group, is_store=True)

    def _keep_few_open(self) -> None:
        """Each access is compared with all that has been collected."""
        self._collected += 1
        if self._collected > _MAX_COLLECTED:
            self.finish()

    def load(self, instruction: Instruction, address: Value, mask: Mask, is_invariant: bool) -> Value:
        code, type_ = self._code, instruction.type
        access = self._access(instruction, address, type_)
        self._keep_few_open()
        self._make_stores_before(access)
        if address.is_uniform:
            load = f"load {type_}, ptr {address.base}, align 1"
            if is_invariant:
                # Unless it is frozen, LLVM widens a load that goes straight into a vector, and drops the metadata.
                load = f"freeze {type_} {code.emit(load + ', !invariant.load !{}')}"
            return Value(type_, code.emit(load))
        for group in self._loads:
            shift = group.has_room(access) if _are_alike(group.type, type_) else None
            if shift is not None and not any(self._may_overlap(access, each) for each in group.stores_since):
                break
        else:
            group, shift = _Group(access, type_, mask, place=code.place()), 0
            group.is_sampled = instruction.pointer in self._rounded
            # The stores that are still held back will be made after this place.
            group.stores_since = [each for held in self._stores for each in held.accesses()]
            self._loads.append(group)
        vector = group.members.setdefault(shift, f"%{code.name()}")
        return Value(type_, vector=self._cast(vector, group.type, type_), is_data=True)

    def store(self, instruction: Instruction, value: Value, address: Value, mask: Mask) -> None:
        code, access = self._code, self._access(instruction, address, value.type)
        self._keep_few_open()
        for group in self._loads:
            group.stores_since.append(access)
        if address.is_uniform:
            self._make_stores_before(access)
            last = self._of_last_lane(value, mask)
            code.do(f"store {value.type} {last}, ptr {address.base}, align 1")
            return
        fitting = (
            each
            for each in self._stores
            if _are_alike(each.type, value.type) and each.has_room(access) is not None
        )
        own = next(fitting, None)
        self._make_stores_before(access, but=own)
        if own is None:
            self._stores.append(own := _Group(access, value.type, mask))
        own.members[access.shift_from(own.first) or 0] = self._cast(code.vector(value), value.type, own.type)

    def _of_last_lane(self, value: Value, mask: Mask) -> str:
        code = self._code
        if value.is_uniform:
            return str(value.base)
        type_ = f"i{code.width}"
        above = code.pure(f"call {type_} @llvm.ctlz.{type_}({type_} {code.bits(mask.vector)}, i1 true)")
        return code.pure(
            f"extractelement {code.typed(value)}, {type_} {code.pure(f'sub {type_} {code.width - 1}, {above}')}"
        )

    def _cast(self, vector: str, source: str, target: str) -> str:
        code = self._code
        return (
            vector
            if source == target
            else code.pure(f"bitcast {code.of(source)} {vector} to {code.of(target)}")
        )

    def finish(self) -> None:
        """Makes all that has been collected: at the end of a block, and before what other threads can see."""
        for group in self._loads:
            with self._code.at(group.place):
                self._make(group, is_store=False)
        for group in self._stores:
            self._make(group, is_store=True)
        self._loads, self._stores, self._collected = [], [], 0

    def _make(self, group: _Group, *, is_store: bool) -> None:
        code, address, size = self._code, group.first.address, group.first.size
        shifts = sorted(group.members)
        vectors = [group.members[shift] for shift in shifts]
        if address.is_regular:
            self._made[is_store] += group.accesses()
        is_in_step = len({each % words.BYTES for each in code.offsets(address)}) == 1
        if is_in_step and (starts := words.starts_of(shifts, size)):
            way = self._way(group, "i32", words.BYTES, starts, is_store)
            if is_store:
                return way.store(words.joined(code, vectors, group.type, size))
            loaded = words.split(code, way.load(), group.type, size)
        else:
            way = self._way(group, group.type, size, shifts, is_store)
            if is_store:
                return way.store(vectors)
            loaded = way.load()
        for name, each in zip(vectors, loaded, strict=True):
            code.do(f"{name} = bitcast {code.of(group.type)} {each} to {code.of(group.type)}")

    def _at_hand(self, group: _Group) -> str:
        """Its base, or a place in the argument block if no lane is on.

        An empty mask makes a load safe, but a hundred times slower if its page is absent, as beyond an array's end.
        """
        code, address = self._code, group.first.address
        block = code.moved("ptr", "%arguments", -min(code.offsets(address)) - min(group.members))
        return code.emit(
            f"select i1 {code.any(group.mask.vector)}, {address.scalar}, ptr {block}, !unpredictable !{{}}"
        )

    def _way(
        self, group: _Group, type_: str, size: int, shifts: Sequence[int], is_store: bool
    ) -> Windows | Gather:
        code, address = self._code, group.first.address
        if address.is_regular:
            members = [tuple(each + shift for each in code.offsets(address)) for shift in shifts]
            is_buffer = all(map(self._is_buffer, group.first.origins))
            base = str(address.base) if self.has_a_lane else self._at_hand(group)
            windows = Windows(code, base, type_, size, members, group.mask, is_buffer)
            if is_store and is_buffer and self._prefetches:
                windows.prefetch()
            if windows.are_worthwhile and (windows.can_store or not is_store):
                return windows
        start = code.offsets(address)[0] if address.index else 0
        self._versioned += address.index is not None
        offsets = [start + shift for shift in shifts]
        is_versioned, is_sampled = self._versioned <= _MAX_VERSIONED, group.is_sampled
        return Gather(code, address, type_, size, offsets, group.mask, is_versioned, is_sampled)


def is_ordinary(access: Instruction, address: Value) -> bool:
    """A relaxed atomic counts too where the lanes have elements of their own, since no vector access tears one."""
    return not access.flags or (access.is_relaxed and address.is_regular and not address.is_uniform)


def _is_short_step(step: Instruction) -> bool:
    indices = (index.integer for index in step.operands[1:])
    return step.gep is not None and all(each is not None and abs(each) < MAX_OFFSET for each in indices)


def _are_alike(first: str, second: str) -> bool:
    return first == second or "ptr" not in (first, second)
