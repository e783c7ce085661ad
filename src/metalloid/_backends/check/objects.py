"""Builds the table of all the memory that a dispatch may touch, against which the run time checks each access."""

from __future__ import annotations

import ctypes
import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from metalloid._backends import linear
from metalloid._backends.base import Backend, Memory
from metalloid._backends.commands import Dispatch, Image, Region, ResourceArray, Scratch, Value
from metalloid._backends.cpu.memory import bytes_of
from metalloid._msl.types import FixedArray, Pointer, Struct, Type

from .memory import Scratchpad, shadow_bytes, written_flags
from .program import CheckProgram
from .records import BYTE_SLOTS, STAMP_BYTES, TRACED_OBJECTS, WORD_SLOTS, Object, Space
from .tables import Root

_LEAST_GENERATORS = 8


class Addresses(NamedTuple):
    arguments: int
    threadgroup_memory: int
    threadgroup_written: int


class _Resource(NamedTuple):
    name: str
    resource: Region | Image
    element: int
    is_writable: bool


@dataclass
class Subject:
    """An object as messages know it. `record` is the run time's, which holds its counts afterwards."""

    root: Root
    record: Object
    uses: list[str]
    region: Region | None = None
    image: Image | None = None
    hits: NDArray[np.uint32] | None = None


class ObjectTable:
    """Objects are numbered as the program's roots, and what argument buffers hold comes after those."""

    def __init__(
        self,
        backend: Backend,
        program: CheckProgram,
        dispatch: Dispatch,
        addresses: Addresses,
        stamps: Scratchpad,
    ) -> None:
        self._program, self._dispatch, self._addresses = program, dispatch, addresses
        roots, held = program.facts.tables.roots, _held_resources(backend, dispatch)
        self.records = (Object * (len(roots) + len(held)))()
        self.subjects = [self._of_root(number, root) for number, root in enumerate(roots)]
        for number, (name, resource, element, is_writable) in enumerate(held, len(roots)):
            subject = Subject(Root("buffer", name), self.records[number], self._untraced_uses(is_writable))
            subject.record.element = element
            self._bind(subject, resource)
            self.subjects.append(subject)
        self._writers: list[Memory] = []
        self._give_stamps(stamps)

    def _untraced_uses(self, is_writable: bool) -> list[str]:
        uses = self._program.facts.tables.unknown_uses
        return [use for use in uses if is_writable or use not in ("written", "atomic")]

    def _of_root(self, number: int, root: Root) -> Subject:
        record, addresses = self.records[number], self._addresses
        subject = Subject(root, record, root.uses)
        record.size, record.element, record.space = root.size, root.element, Space.CONSTANT
        if root.kind == "constant":
            record.base, record.is_fixed = self._program.constant_addresses[number], root.is_fixed
        elif root.kind == "local":  # one that is on the stack is never looked for
            record.space, record.base, record.size = Space.LOCAL, root.offset, root.size * (root.offset >= 0)
        elif root.kind == "threadgroup":
            self._in_threadgroup(subject, root.offset)
        elif root.kind in ("value", "descriptor"):
            record.base, record.element, record.is_fixed = addresses.arguments + root.offset, root.size, True
        else:
            self._bind_parameter(subject)
        return subject

    def _bind_parameter(self, subject: Subject) -> None:
        root, record = subject.root, subject.record
        binding = self._dispatch.bindings[root.parameter]
        binding = binding.items[root.item] if isinstance(binding, ResourceArray) else binding
        type_ = self._dispatch.entry.signature.parameters[root.parameter].type
        record.element = root.size or 1
        if isinstance(binding, Scratch):
            record.size = binding.nbytes
            self._in_threadgroup(
                subject, ctypes.c_uint32.from_address(self._addresses.arguments + root.offset).value
            )
        else:
            assert isinstance(binding, Region | Image)
            subject.uses = root.uses + self._untraced_uses(not isinstance(type_, Pointer) or type_.writable)
            self._bind(subject, binding)

    def _in_threadgroup(self, subject: Subject, offset: int) -> None:
        subject.uses = [*subject.root.uses, *self._untraced_uses(True), "written"]
        subject.record.space = Space.THREADGROUP
        subject.record.base = self._addresses.threadgroup_memory + offset
        subject.record.written = self._addresses.threadgroup_written + offset

    def _bind(self, subject: Subject, resource: Region | Image) -> None:
        record = subject.record
        record.space = Space.DEVICE
        if isinstance(resource, Image):
            # The code for every format is there until the format is pinned.
            narrow = ["narrow"] if resource.format.texel_bytes < 4 else []
            subject.uses = [use for use in subject.uses if use == "written"] + narrow
            record.space, record.element = Space.TEXTURE, resource.format.texel_bytes
            subject.image, resource = resource, resource.region
        subject.region, record.base, record.size = resource, resource.address, resource.nbytes
        flags = written_flags(resource)
        record.written = 0 if flags is None else flags.ctypes.data
        if "atomic" in subject.uses:
            subject.hits = shadow_bytes(resource.nbytes // 4 * 4 + 4).bytes.view(np.uint32)
            record.hits = subject.hits.ctypes.data

    def _give_stamps(self, stamps: Scratchpad) -> None:
        """Views of one allocation share its stamps, and memory that no thread can write needs none."""
        sharing: dict[tuple[int, int] | None, list[Subject]] = defaultdict(list)
        for subject in self.subjects:
            if subject.record.space < Space.CONSTANT:
                memory = subject.region.memory if subject.region else None
                # Not by identity: each view of another library's array comes with a Memory of its own.
                sharing[(memory.address, memory.nbytes) if memory else None].append(subject)
        placed, total = [], 0
        for subjects in sharing.values():
            uses = {use for subject in subjects for use in subject.uses}
            if "written" in uses:
                slots = BYTE_SLOTS if "narrow" in uses else WORD_SLOTS
                first = min(subject.record.base for subject in subjects) // 4
                last = max(subject.record.base + subject.record.size for subject in subjects) // 4
                placed += [
                    (each.record, slots, total + (each.record.base // 4 - first) * slots) for each in subjects
                ]
                total += (last + 1 - first) * slots
                self._watch_aliases([each for each in subjects if each.region and each.root.parameter >= 0])
        address = stamps.reserve(total * STAMP_BYTES)
        for record, slots, index in placed:
            record.slots, record.stamps = slots, address + index * STAMP_BYTES

    def _watch_aliases(self, arguments: list[Subject]) -> None:
        records = [each.record for each in arguments]
        pairs = itertools.permutations(records, 2)
        if overlapping := [a for a, b in pairs if a.base < b.base + b.size and b.base < a.base + a.size]:
            start = min(each.base for each in overlapping)
            self._writers.append(
                writers := shadow_bytes(max(each.base + each.size for each in overlapping) - start)
            )
            for record in overlapping:
                record.last_writers = writers.address + record.base - start

    def mark_possible_states(self) -> bool:
        """Marks the buffers of zeros that could hold a random generator for each thread. Tells if there is one."""
        threads = self._dispatch.grid.thread_count
        for subject in self.subjects[:TRACED_OBJECTS] if threads >= _LEAST_GENERATORS else ():
            uses = subject.root.uses
            is_large = "integers" in uses and subject.record.size >= 8 * threads
            if subject.region and (is_large or "stirred" in uses):
                data = bytes_of(subject.region)
                subject.record.may_be_state = not (data[:4096].any() or data.any())
        return any(subject.record.may_be_state for subject in self.subjects[:TRACED_OBJECTS])


def _held_resources(backend: Backend, dispatch: Dispatch) -> list[_Resource]:
    found: list[_Resource] = []
    for parameter, binding in zip(dispatch.entry.signature.parameters, dispatch.bindings, strict=True):
        if isinstance(binding, Region | Value) and binding.held:
            found += _held_in(backend, binding, parameter.name, parameter.type)
    return found


def _held_in(backend: Backend, buffer: Region | Value, name: str, pointer: Type) -> Iterator[_Resource]:
    target = pointer.target if isinstance(pointer, Pointer) else pointer
    for held in buffer.held:
        index, offset = divmod(held.offset, target.size)
        path, member = member_at(target, offset)
        resource, label = held.resource, f"{name}{f'[{index}]' if index else ''}{path}"
        if isinstance(resource, Image):
            yield _Resource(label, resource, 1, held.writable)
            yield _Resource(label, linear.stored_descriptor(backend, resource), 1, False)
        elif isinstance(resource, Region):
            yield _Resource(
                label, resource, member.target.size if isinstance(member, Pointer) else 1, held.writable
            )
            yield from _held_in(backend, resource, label, member)


def member_at(type_: Type, offset: int) -> tuple[str, Type]:
    """The path to the innermost field or item that holds a byte, such as ".tints[2]", and its type."""
    if isinstance(type_, FixedArray) and type_.element.size:
        index, offset = divmod(offset, type_.element.size)
        path, member = member_at(type_.element, offset)
        return f"[{index}]{path}", member
    for field in type_.fields if isinstance(type_, Struct) else ():
        if 0 <= offset - field.offset < field.type.size:
            path, member = member_at(field.type, offset - field.offset)
            return f".{field.name}{path}", member
    return "", type_
