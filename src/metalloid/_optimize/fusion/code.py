"""Writes the body of a function in LLVM IR, with Python's operators for its integers and `with` for its blocks."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from metalloid._msl.passes.symbols import BARRIER_CALL

_ALL_MEMORY = 7  # as mem_flags
_FOLDED: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "udiv": operator.floordiv,
    "urem": operator.mod,
}


@dataclass(frozen=True)
class Value:
    """A 32-bit integer, which `//` and `%` take to be unsigned. The same class serves for a flag."""

    code: Code
    name: str

    def __str__(self) -> str:
        return self.name

    def __add__(self, other: Int) -> Int:
        return self.code.arithmetic("add", self, other)

    def __radd__(self, other: Int) -> Int:
        return self + other

    def __sub__(self, other: Int) -> Int:
        return self.code.arithmetic("sub", self, other)

    def __rsub__(self, other: Int) -> Int:
        return self.code.arithmetic("sub", other, self)

    def __mul__(self, other: Int) -> Int:
        return self.code.arithmetic("mul", self, other)

    def __rmul__(self, other: Int) -> Int:
        return self * other

    def __floordiv__(self, other: Int) -> Int:
        return self.code.arithmetic("udiv", self, other)

    def __rfloordiv__(self, other: Int) -> Int:
        return self.code.arithmetic("udiv", other, self)

    def __mod__(self, other: Int) -> Int:
        return self.code.arithmetic("urem", self, other)

    def __rmod__(self, other: Int) -> Int:
        return self.code.arithmetic("urem", other, self)


Int: TypeAlias = int | Value  # a flag that is known is 0 or 1


class Code:
    def __init__(self, prefix: str = "f") -> None:
        self.lines: list[str] = []
        self.allocations: list[str] = []
        self._names = (f"{prefix}.{number}" for number in itertools.count())

    def do(self, *lines: str) -> None:
        self.lines += lines

    def emit(self, expression: str) -> Value:
        name = f"%{next(self._names)}"
        self.lines.append(f"{name} = {expression}")
        return Value(self, name)

    def slot(self, type_: str, alignment: int = 4) -> Value:
        name = f"%{next(self._names)}"
        self.allocations.append(f"{name} = alloca {type_}, align {alignment}")
        return Value(self, name)

    def arithmetic(self, opcode: str, left: Int, right: Int) -> Int:
        if isinstance(left, int) and isinstance(right, int):
            return _FOLDED[opcode](left, right)
        if right == (1 if opcode in ("mul", "udiv") else 0) and opcode != "urem":
            return left
        return (
            0 if (opcode, right) in (("mul", 0), ("urem", 1)) else self.emit(f"{opcode} i32 {left}, {right}")
        )

    def below(self, left: Int, right: Int) -> Int:
        """As unsigned numbers."""
        if isinstance(left, int) and isinstance(right, int):
            return int(left % 2**32 < right)
        return self.emit(f"icmp ult i32 {left}, {right}")

    def within(self, value: Int, lowest: Int, end: Int) -> Int:
        """`end` must not lie below `lowest`."""
        return self.below(value - lowest, end - lowest)

    def is_zero(self, value: Int) -> Int:
        return self.below(value, 1)

    def all(self, *flags: Int) -> Int:
        total: Int = 1
        for flag in (flag for flag in flags if flag != 1):
            total = 0 if 0 in (total, flag) else flag if total == 1 else self.emit(f"and i1 {total}, {flag}")
        return total

    def negated(self, flag: Int) -> Int:
        return 1 - flag if isinstance(flag, int) else self.emit(f"xor i1 {flag}, true")

    def choose(self, flag: Int, first: Int, second: Int) -> Int:
        if isinstance(flag, int):
            return first if flag else second
        return self.emit(f"select i1 {flag}, i32 {first}, i32 {second}")

    def extreme(self, which: str, left: Int, right: Int) -> Int:
        """`which` is smin, smax or umin."""
        if isinstance(left, int) and isinstance(right, int):
            return (max if which == "smax" else min)(left, right)
        return self.emit(f"call i32 @llvm.{which}.i32(i32 {left}, i32 {right})")

    def at(self, pointer: object, index: Int, size: int = 1) -> Value:
        """`index` is signed, and counts elements of `size` bytes."""
        type_ = "i64" if isinstance(index, int) else "i32"
        return self.emit(f"getelementptr [{size} x i8], ptr {pointer}, {type_} {index}")

    def assume(self, flag: Int) -> None:
        self.do(f"call void @llvm.assume(i1 {flag})")

    def barrier(self) -> None:
        self.do(f"call void @{BARRIER_CALL}(i32 {_ALL_MEMORY})")

    @contextmanager
    def when(self, flag: Int) -> Iterator[None]:
        if flag == 1:
            yield
            return
        label = next(self._names)
        self.do(f"br i1 {flag}, label %{label}.then, label %{label}", f"{label}.then:")
        yield
        self.do(f"br label %{label}", f"{label}:")

    @contextmanager
    def loop(self, count: Int, *, unrolled: bool = False) -> Iterator[Int]:
        """Gives the number of the turn."""
        if count == 1:
            yield 0
            return
        counter, label = self.slot("i32"), next(self._names)
        self.do(f"store i32 0, ptr {counter}", f"br label %{label}", f"{label}:")
        turn = self.emit(f"load i32, ptr {counter}")
        self.do(f"br i1 {self.below(turn, count)}, label %{label}.body, label %{label}.end", f"{label}.body:")
        yield turn
        self.do(f"store i32 {turn + 1}, ptr {counter}")
        self.do(f"br label %{label}, !llvm.loop !{int(unrolled)}", f"{label}.end:")

    @contextmanager
    def until_clear(self) -> Iterator[list[Int]]:
        """Runs the block again for as long as the flag that it puts in the list is set."""
        label, flags = next(self._names), list[Int]()
        self.do(f"br label %{label}", f"{label}:")
        yield flags
        self.do(f"br i1 {flags[0]}, label %{label}, label %{label}.end", f"{label}.end:")

    def function(self, header: str) -> str:
        """A module that defines it."""
        lines = ["start:", *self.allocations, *self.lines, "ret void"]
        body = "\n".join(line if line.endswith(":") else f"  {line}" for line in lines)
        hints = '!0 = distinct !{!0, !2}\n!1 = distinct !{!1}\n!2 = !{!"llvm.loop.unroll.disable"}'
        return f"{header} {{\n{body}\n}}\ndeclare void @{BARRIER_CALL}(i32) convergent nounwind\n{hints}\n"
