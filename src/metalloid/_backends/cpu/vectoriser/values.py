"""What is known of a value across the lanes of a vector, and the code that is being written for it.

The lanes that are masked off hold anything, poison included. So flags that promise something are dropped, and a
mask is only ever narrowed with a `select`.
"""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from metalloid._msl.ir.layout import integer_bits
from metalloid._msl.ir.syntax import Operand

Lines: TypeAlias = list["str | Lines"]  # an inner list is a place that is filled in later
Offsets: TypeAlias = tuple[int, ...]


class Unvectorisable(Exception):
    """The thread has something that only scalar code can do."""


class Widened(NamedTuple):
    """A 64-bit value as `addend + scale * cast(narrow)`. Vectors of 32-bit indices are half the work."""

    narrow: Value
    cast: str
    scale: int = 1
    addend: str = "0"


@dataclass(frozen=True, eq=False)
class Value:
    """One of three kinds.

    - Uniform: `base` in every lane.
    - Regular: `base + offsets[lane]`, wrapping as the type does. A pointer's offsets are bytes.
    - Varying: only `vector` is known. A pointer may instead be `base + scale * index[lane] + offsets[lane]`.
    """

    type: str
    base: str | None = None
    offsets: Offsets | None = None
    vector: str | None = None
    index: Value | None = None
    scale: int = 1
    zeros: int = 0  # how many of the base's lowest bits are known to be 0
    widened: Widened | None = None
    patterns: frozenset[int] | None = None  # of a varying i1: all that its lanes can be, as bits
    in_any_lane: str | None = None  # of a varying i1, where scalar code can tell
    members: tuple[Value, ...] = ()  # of a struct
    is_data: bool = False  # whether it rests on what the lanes have loaded

    @property
    def is_uniform(self) -> bool:
        return self.base is not None and self.offsets is None and self.index is None

    @property
    def is_regular(self) -> bool:
        """Uniform values are regular too."""
        return self.base is not None and self.index is None

    @property
    def integer(self) -> int | None:
        return Operand(self.type, self.base).integer if self.base and self.is_uniform else None

    @property
    def scalar(self) -> str:
        return f"{self.type} {self.base}"


@dataclass(frozen=True, eq=False)
class Mask:
    """The lanes that run a block. Two blocks with the same object have the same lanes.

    It is empty only in a short block that control.py has left unguarded.
    """

    vector: str
    bits: int | None = None  # if it is a constant
    is_data: bool = False  # the latest branch that narrowed it was on loaded data, and so is hard to predict


def wrapped(number: int, type_: str) -> int:
    """As a signed integer of that type."""
    half = 1 << (integer_bits(type_) or 64) - 1
    return (number + half) % (2 * half) - half


def trailing_zeros(number: int) -> int:
    return (number & -number).bit_length() - 1 if number else 64


def constant(type_: str, number: int) -> Value:
    text = ("false", "true")[number & 1] if type_ == "i1" else str(wrapped(number, type_))
    return Value(type_, text, zeros=trailing_zeros(number))


@dataclass(frozen=True)
class Machine:
    """What the vectoriser must know of the processor."""

    width: int  # lanes in a vector, unless the kernel needs a whole SIMD group
    has_avx512: bool  # and so cheap masks for every access
    has_masked_loads: bool  # of elements of 32 bits or more

    @property
    def has_only_avx2(self) -> bool:
        return self.has_masked_loads and not self.has_avx512


@dataclass
class Code:
    width: int
    machine: Machine
    lines: Lines = field(default_factory=list)
    allocations: list[str] = field(default_factory=list)
    helpers: dict[str, str] = field(default_factory=dict)  # the functions that it calls, by name
    lanes_to_spell_out: int = 0  # how many more accesses of single elements it may have
    guesses_left: int = 0  # words at %guesses, which keep their values from one vector of a row to the next
    knows_parity: bool = False  # it has asked whether an index is odd, so a mask may be every other lane
    _numbers: Iterator[int] = field(default_factory=itertools.count)
    _known: ChainMap[str, str] = field(default_factory=ChainMap)  # the results that dominate this point
    _masks: dict[int, Mask] = field(default_factory=dict)

    def name(self) -> str:
        return f"v.{next(self._numbers)}"

    def may_spell_out(self, lanes: int = 0) -> bool:
        self.lanes_to_spell_out -= lanes or self.width
        return self.lanes_to_spell_out >= 0

    def do(self, *lines: str) -> None:
        self.lines += lines

    def emit(self, expression: str) -> str:
        name = f"%{self.name()}"
        self.lines.append(f"{name} = {expression}")
        return name

    def pure(self, expression: str) -> str:
        """Computes it once, so that equal bases have equal names."""
        if expression not in self._known:
            self._known[expression] = self.emit(expression)
        return self._known[expression]

    def slot(self, type_: str) -> str:
        """A variable, for LLVM to turn into phis."""
        name = f"%{self.name()}"
        self.allocations.append(f"{name} = alloca {type_}")
        return name

    def place(self) -> Lines:
        later: Lines = []
        self.lines.append(later)
        return later

    @contextmanager
    def at(self, place: Lines) -> Iterator[None]:
        outer = self.lines, self._known
        self.lines, self._known = place, ChainMap()
        yield
        self.lines, self._known = outer

    def begin_scope(self) -> None:
        self._known = self._known.new_child()

    def end_scope(self) -> None:
        self._known = self._known.parents

    def begin_if(self, condition: str) -> str:
        """Gives the label that `end_if` takes."""
        label = self.name()
        self.do(f"br i1 {condition}, label %{label}.then, label %{label}", f"{label}.then:")
        self.begin_scope()
        return label

    def end_if(self, label: str, jump: str | None = None) -> None:
        self.end_scope()
        self.do(f"br label %{jump or label}", f"{label}:")

    @contextmanager
    def when(self, condition: str, *, then: str | None = None) -> Iterator[None]:
        """With `then`, the block ends in a jump to that label."""
        label = self.begin_if(condition)
        yield
        self.end_if(label, then)

    @contextmanager
    def alternatives(self) -> Iterator[str]:
        """Gives the label after them, which each `when` but the last goes on to."""
        label = self.name()
        self.begin_scope()
        yield label
        self.end_if(label)

    def of(self, type_: str, length: int | None = None) -> str:
        return f"<{length or self.width} x {type_}>"

    def literal(self, type_: str, numbers: Iterable[int | None]) -> str:
        return f"<{', '.join(f'{type_} ' + ('poison' if n is None else str(wrapped(n, type_))) for n in numbers)}>"

    def splat(self, type_: str, scalar: str) -> str:
        if not scalar.startswith("%") and type_ != "ptr":
            return scalar if scalar in ("undef", "poison", "zeroinitializer") else f"splat ({type_} {scalar})"
        first = self.pure(f"insertelement {self.of(type_)} poison, {type_} {scalar}, i64 0")
        return self.pure(
            f"shufflevector {self.of(type_)} {first}, {self.of(type_)} poison, {self.of('i32')} zeroinitializer"
        )

    def shuffle(self, type_: str, first: str, second: str, order: Sequence[int | None]) -> str:
        """`type_` is that of the two vectors."""
        return self.pure(
            f"shufflevector {type_} {first}, {type_} {second}, <{len(order)} x i32> {self.literal('i32', order)}"
        )

    def vector(self, value: Value) -> str:
        """All its lanes, without the type."""
        type_ = value.type
        if value.vector:
            return value.vector
        if value.base is None:
            raise Unvectorisable(f"a value of type {type_}")
        if value.is_uniform:
            return self.splat(type_, value.base)
        if type_ == "ptr":
            pointers = f"ptr {value.base}"
            if value.index:
                pointers = f"{self.of('ptr')} " + self.pure(
                    f"getelementptr [{value.scale} x i8], {pointers}, {self.typed(value.index)}"
                )
            offsets = self.literal("i64", value.offsets or [0] * self.width)
            return self.pure(f"getelementptr i8, {pointers}, {self.of('i64')} {offsets}")
        offsets = self.literal(type_, value.offsets or ())
        if value.base == "0":
            return offsets
        return self.pure(f"add {self.of(type_)} {self.splat(type_, value.base)}, {offsets}")

    def as_integers(self, pointer: Value, type_: str) -> str:
        """As `ptrtoint`, but as a sum where it can be, so that LLVM cancels the base out of a difference."""
        integers, index = self.of(type_), pointer.index
        if index is None or type_ not in ("i32", "i64"):
            return self.pure(f"ptrtoint {self.typed(pointer)} to {integers}")
        cast = "bitcast" if index.type == type_ else "sext" if type_ == "i64" else "trunc"
        steps = self.pure(f"{cast} {self.typed(index)} to {integers}")
        steps = self.pure(f"mul {integers} {steps}, splat ({type_} {wrapped(pointer.scale, type_)})")
        start = Value(type_, self.pure(f"ptrtoint ptr {pointer.base} to {type_}"), pointer.offsets)
        return self.pure(f"add {self.typed(start)}, {steps}")

    def typed(self, value: Value) -> str:
        return f"{self.of(value.type)} {self.vector(value)}"

    def regular(self, type_: str, base: str, offsets: Iterable[int], zeros: int = 0) -> Value:
        """In its normal form: a constant base is part of the offsets, and equal offsets are part of the base."""
        start = Operand(type_, base).integer
        listed = tuple(wrapped(offset + (start or 0), type_) for offset in offsets)
        if len(set(listed)) > 1:
            return (
                Value(type_, base, listed, zeros=zeros)
                if start is None
                else Value(type_, "0", listed, zeros=64)
            )
        if start is not None:
            return constant(type_, listed[0])
        return Value(type_, self.moved(type_, base, listed[0]), zeros=min(zeros, trailing_zeros(listed[0])))

    def moved(self, type_: str, base: str, offset: int) -> str:
        if not offset:
            return base
        if type_ == "ptr":
            return self.pure(f"getelementptr i8, ptr {base}, i64 {offset}")
        return self.pure(f"add {type_} {base}, {wrapped(offset, type_)}")

    def offsets(self, value: Value) -> Offsets:
        return value.offsets or (0,) * self.width

    def rebased(self, value: Value, offsets: Offsets | None) -> str | None:
        """The base with which a value has these offsets, if they differ from its own by a constant."""
        if not value.is_regular or (value.offsets is None) != (offsets is None):
            return None
        assert value.base
        steps = {
            wrapped(own - other, value.type)
            for own, other in zip(value.offsets or (0,), offsets or (0,), strict=True)
        }
        return self.moved(value.type, value.base, steps.pop()) if len(steps) == 1 else None

    @property
    def all_lanes(self) -> int:
        return (1 << self.width) - 1

    def lanes_of(self, bits: int | None) -> list[int]:
        """Those that may be on."""
        return [lane for lane in range(self.width) if bits is None or bits >> lane & 1]

    def flags(self, bits: int, length: int | None = None) -> str:
        return f"<{', '.join(f'i1 {bits >> lane & 1}' for lane in range(length or self.width))}>"

    def mask(self, bits: int) -> Mask:
        return self._masks.setdefault(bits, Mask(self.flags(bits), bits))

    def bits(self, flags: str) -> str:
        return self.pure(f"bitcast {self.of('i1')} {flags} to i{self.width}")

    def any(self, flags: str) -> str:
        return self.pure(f"icmp ne i{self.width} {self.bits(flags)}, 0")

    def all(self, flags: str) -> str:
        return self.are_on(flags, self.all_lanes)

    def are_on(self, flags: str, bits: int) -> str:
        """Those lanes, and no others."""
        return self.pure(f"icmp eq i{self.width} {self.bits(flags)}, {wrapped(bits, f'i{self.width}')}")

    def all_within(self, mask: Mask, flags: str) -> str:
        return self.all(self.select("i1", mask.vector, flags, "splat (i1 true)"))

    def in_some_lane(self, mask: Mask, type_: str, vector: str) -> str:
        """Its element in the first lane that is on."""
        bits = f"i{self.width}"
        lane = self.pure(f"call {bits} @llvm.cttz.{bits}({bits} {self.bits(mask.vector)}, i1 true)")
        element = self.pure(f"extractelement {self.of(type_)} {vector}, {bits} {lane}")
        return self.pure(f"freeze {type_} {element}")  # there may be none

    def select(self, type_: str, flags: str, first: str, second: str) -> str:
        return self.pure(
            f"select {self.of('i1')} {flags}, {self.of(type_)} {first}, {self.of(type_)} {second}"
        )

    def text(self) -> str:
        flat, pending = [], [iter(self.lines)]
        while pending:
            line = next(pending[-1], None)
            if line is None:
                pending.pop()
            elif isinstance(line, list):
                pending.append(iter(line))
            else:
                flat.append(line if line.endswith(":") else f"  {line}")
        return "\n".join(["start:", *(f"  {line}" for line in self.allocations), *flat])
