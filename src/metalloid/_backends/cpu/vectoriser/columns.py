"""Tabulates the values that depend only on a thread's column, where the width of the grid is known.

Guards, clamps, wrapped indices and a sampler's coordinates all look the same from one vector of a row to the next,
except near the edges. So the vectors fall into a few *classes*, and each class gets code of its own in which those
values are constants, or a base plus constants. They are evaluated, not solved, so it does not matter how the source
spells them.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from metalloid._msl.ir.accesses import SINGLE_ACCESSES
from metalloid._msl.ir.cfg import edges_of, postorder
from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.module import Function
from metalloid._msl.ir.syntax import Operand
from metalloid._msl.passes.symbols import RENDEZVOUS
from metalloid._util import ceil_div

Table: TypeAlias = NDArray[Any]  # a row for each vector, and a column for each lane

MAX_WIDTH = 1 << 21
_MAX_CELLS = 1 << 25  # in all the tables of a kernel
_TYPES = {
    "i1": np.bool_,
    "i8": np.uint8,
    "i16": np.uint16,
    "i32": np.uint32,
    "i64": np.uint64,
    "float": np.float32,
}
_COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "lt": np.less,
    "le": np.less_equal,
}


def signed(table: Table) -> Table:
    return -table.astype(np.int8) if table.dtype == bool else table.view(f"i{table.itemsize}")


def _on_signed(function: Callable[..., Table]) -> Callable[..., Table]:
    return lambda *tables: function(*map(signed, tables))


def _fused(a: Table, b: Table, c: Table) -> Table:
    """The sum is rounded to odd in doubles, so that rounding it to a float is the only rounding that counts."""
    product, addend = a.astype(float) * b, c.astype(float)
    total = product + addend
    share = total - product
    error = (product - (total - share)) + (addend - share)
    is_even = (total.view(np.uint64) & 1 == 0) & (error != 0) & np.isfinite(total)
    return np.asarray(np.where(is_even, np.nextafter(total, np.copysign(np.inf, error)), total))


_FUNCTIONS: dict[str, Callable[..., Table]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": np.left_shift,
    "lshr": np.right_shift,
    "ashr": _on_signed(np.right_shift),
    "udiv": np.floor_divide,
    "urem": np.remainder,
    "srem": _on_signed(np.fmod),
    "sdiv": _on_signed(lambda a, b: (a - np.fmod(a, b)) // b),
    "fadd": np.add,
    "fsub": np.subtract,
    "fmul": np.multiply,
    "fdiv": np.divide,
    "fneg": np.negative,
    "select": np.where,
    "freeze": np.asarray,
    "zext": np.asarray,
    "uitofp": np.asarray,
    "sext": signed,
    "sitofp": signed,
    "fptosi": lambda a: a.astype(np.int64),
    "llvm.umin": np.minimum,
    "llvm.umax": np.maximum,
    "llvm.smin": _on_signed(np.minimum),
    "llvm.smax": _on_signed(np.maximum),
    "llvm.abs": lambda a, _: np.abs(signed(a)),
    "llvm.usub.sat": lambda a, b: np.maximum(a, b) - b,
    "llvm.fabs": np.abs,
    "llvm.floor": np.floor,
    "llvm.ceil": np.ceil,
    "llvm.trunc": np.trunc,
    "llvm.rint": np.rint,
    "llvm.roundeven": np.rint,
    "llvm.minnum": np.fmin,
    "llvm.maxnum": np.fmax,
    "llvm.fma": _fused,
}


@dataclass(frozen=True)
class VectorClass:
    vectors: NDArray[np.intp]  # their numbers in the row
    lanes: int  # those that lie in the row, as bits


class Columns:
    def __init__(self, function: Function, sources: dict[str, Table], count: int, width: int) -> None:
        """`sources` has the tables of the built-ins, for `count` threads."""
        self.tables, self._function = dict(sources), function
        self._count, self._width = count, width
        blocks = {block.label: block for block in function.blocks}
        self._definitions = function.definitions()
        self._wanted = wanted = self._addressing(function)
        room = _MAX_CELLS // (ceil_div(count, width) * width)
        with np.errstate(all="ignore"):
            for label in reversed(postorder(edges_of(function), function.blocks[0].label)):
                for each in blocks[label].instructions:
                    if (
                        each.result in wanted
                        and len(self.tables) < room
                        and (table := self._evaluate(each)) is not None
                    ):
                        self.tables[str(each.result)] = table

    def _addressing(self, function: Function) -> set[str]:
        """The values that addresses and branches are computed from."""
        pending = [each.pointer for each in function if each.opcode in SINGLE_ACCESSES]
        deciding = (each for each in function if each.opcode == "br" or each.callee == RENDEZVOUS)
        pending += (operand.value for each in deciding for operand in each.operands)
        found: set[str] = set()
        while pending:
            if (name := pending.pop()) in self._definitions and name not in found:
                found.add(name)
                if self._definitions[name].opcode not in SINGLE_ACCESSES:
                    pending += (operand.value for operand in self._definitions[name].operands)
        return found

    def _table_of(self, operand: Operand) -> Table | None:
        if operand.value in self.tables or operand.type not in _TYPES:
            return self.tables.get(operand.value)
        if operand.integer is not None:
            return np.array([[operand.integer % 2**64]], np.uint64).astype(_TYPES[operand.type])
        if operand.type != "float" or not operand.value.removeprefix("-")[0].isdigit():
            return None
        is_hex = operand.value.startswith("0x")
        number = (
            struct.unpack(">d", bytes.fromhex(operand.value[2:].zfill(16)))[0]
            if is_hex
            else float(operand.value)
        )
        return np.array([[number]], np.float32)

    def _evaluate(self, instruction: Instruction) -> Table | None:
        opcode, type_, operands = instruction.opcode, instruction.type, instruction.operands
        if type_ not in _TYPES or not any(operand.value in self.tables for operand in operands):
            return None
        tables = [table for operand in operands if (table := self._table_of(operand)) is not None]
        name = (
            str(instruction.callee).rsplit(".", 1 + (".sat.i32.f" in str(instruction.callee)))[0]
            if opcode == "call"
            else opcode
        )
        if len(tables) < len(operands) or (type_ == "i1" and opcode in ("add", "sub", "mul")):
            return None
        result: Table
        if opcode in ("icmp", "fcmp"):
            predicate = str(instruction.predicate)
            if predicate[-2:] not in _COMPARISONS:
                return None
            result = _COMPARISONS[predicate[-2:]](*(map(signed, tables) if predicate[0] == "s" else tables))
            if opcode == "fcmp":
                result = np.where(np.isnan(tables[0]) | np.isnan(tables[1]), predicate[0] == "u", result)
        elif opcode == "bitcast":
            result = tables[0].view(_TYPES[type_])
        elif opcode == "trunc":
            result = tables[0] & 1 if type_ == "i1" else tables[0]
        elif name in ("llvm.fptosi.sat", "llvm.fptoui.sat"):
            limits = np.iinfo(np.int32 if "si" in name else np.uint32)
            result = np.clip(np.nan_to_num(tables[0].astype(float)), limits.min, limits.max).astype(np.int64)
        elif name in _FUNCTIONS:
            result = _FUNCTIONS[name](*tables)
        else:
            return None
        return result.astype(_TYPES[type_], copy=False)

    def _frontier(self) -> Iterator[Table]:
        """The tabulated integers and flags that something else is computed from."""
        used = {
            operand.value
            for each in self._function
            if each.result not in self.tables and (each.result in self._wanted or each.opcode == "br")
            for operand in each.operands
        }
        return (table for name, table in self.tables.items() if name in used and table.dtype != np.float32)

    def classes(self, most: int) -> list[VectorClass]:
        """In the order of their first vectors. If there are too many, the rarest share one that knows less."""
        vectors, rest = divmod(self._count, self._width)
        kinds = np.zeros(vectors, np.uint64)
        weights = np.random.default_rng(0).integers(1, 2**63, self._width, np.uint64)
        for table in self._frontier():
            rows = table[:vectors] if table.dtype == bool else table[:vectors] - table[:vectors, :1]
            kinds = kinds * np.uint64(0x9E3779B97F4A7C15) + rows.astype(np.uint64) @ weights
        _, kind_of, counts = np.unique(kinds, return_inverse=True, return_counts=True)
        rank = np.argsort(np.argsort(-counts, kind="stable"))[kind_of]
        rank = np.minimum(rank, most - 1 if len(counts) <= 2 * most or counts.max() > 1 else 0)
        found = [
            VectorClass(np.flatnonzero(rank == each), (1 << self._width) - 1) for each in np.unique(rank)
        ]
        found.sort(key=lambda each: each.vectors[0])
        return [*found, VectorClass(np.array([vectors]), (1 << rest) - 1)] if rest else found
