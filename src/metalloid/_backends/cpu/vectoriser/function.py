"""Writes the body of a function that runs a vector of threads, one instruction of the thread's at a time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from metalloid._backends.cpu.passes import keep_lines
from metalloid._backends.cpu.passes.build import CpuBuild
from metalloid._msl.ir.accesses import accessed_type
from metalloid._msl.ir.cfg import loops_in
from metalloid._msl.ir.instruction import FAST_MATH_FLAGS, Instruction, vector_shape
from metalloid._msl.ir.layout import stored_size, struct_members
from metalloid._msl.ir.module import Block
from metalloid._msl.ir.pointers import Pointers, derived_from
from metalloid._msl.ir.syntax import Operand
from metalloid._msl.passes import symbols
from metalloid._msl.passes.symbols import BUILTIN_PREFIX, RENDEZVOUS, THREAD

from .barriers import Barriers
from .columns import Columns, Table, VectorClass, signed
from .control import Assumptions, Lineariser
from .costs import Costs
from .invariants import Invariants
from .lanes import LaneByLane
from .memory import Memory, is_ordinary
from .operations import HINTS, Operations, is_elementwise, is_harmless, with_pattern
from .rows import MAX_GUESSES
from .simd import SimdFunctions
from .values import Code, Machine, Mask, Unvectorisable, Value, constant

LANE_BUILTIN = f"{BUILTIN_PREFIX}thread_index_in_simdgroup"
_MAX_PATTERNS = 4
_MAX_SINGLE_ACCESSES = 512
_READABLE_BYTES = 4096  # of any argument block: see Block in loops.h


class Vectoriser:
    def __init__(self, build: CpuBuild, machine: Machine, width: int, columns: Columns | None) -> None:
        self._build, self._machine, self._width, self._columns = build, machine, width, columns
        self._module, self._function = build.module, build.module.functions[THREAD]
        self._pointers, self._barriers = Pointers(self._function), Barriers(self._function)
        self._invariants = Invariants(build, self._function, self._pointers)
        self._class = VectorClass(np.zeros(1, np.intp), (1 << width) - 1)

    def for_any_lanes(self) -> str:
        def start() -> Mask:
            bits = self._code.emit(f"trunc i32 %lanes to i{self._width}")
            return Mask(self._code.emit(f"bitcast i{self._width} {bits} to {self._code.of('i1')}"))

        return self._write(start)

    def for_class(self, class_: VectorClass) -> str:
        self._class = class_

        def start() -> Mask:
            self._code.guesses_left = MAX_GUESSES if len(class_.vectors) > 2 else 0
            return self._code.mask(class_.lanes)

        return self._write(start)

    def for_group(self) -> str:
        def start() -> Mask:
            code = self._code
            if self._build.shape.is_whole:
                return code.mask(code.all_lanes)
            x, y, z = (self._scalar_builtin("threads_per_threadgroup", axis) for axis in range(3))
            count = code.splat("i32", code.pure(f"mul i32 {code.pure(f'mul i32 {x}, {y}')}, {z}"))
            return Mask(
                code.pure(f"icmp ult {code.typed(self._builtin('thread_index_in_threadgroup', 0))}, {count}")
            )

        return self._write(start)

    def _write(self, start: Callable[[], Mask]) -> str:
        self._assumptions = assumptions = Assumptions()
        corrections = -1
        while corrections < len(assumptions):
            corrections = len(assumptions)
            self._code = code = Code(self._width, self._machine)
            code.lanes_to_spell_out = 0 if self._build.is_hurried else _MAX_SINGLE_ACCESSES
            self._operations, self._simd = Operations(code), SimdFunctions(code)
            self._memory = Memory(
                code,
                self._module,
                self._pointers,
                has_huge_buffers=self._build.shape.has_huge_buffers,
                apart=self._apart,
                # A prefetch would keep LLVM from dropping the stores of the earlier passes.
                prefetches=self._build.passes == 1,
            )
            self._memory.interleaved = self._interleaved
            self._values: dict[str, Value] = {}
            self._written: set[str] = set()  # blocks
            self._waits: list[str] = []  # the block of each barrier
            self._control = Lineariser(
                self._function,
                code,
                assumptions,
                self._values,
                self._value_of,
                self._write_block,
                self._is_safe,
            )
            self._invariants.state_sizes(code)
            self._control.run(self._barriers.order, start())
        for loop in loops_in(self._barriers.order) if self._waits else ():
            inside = set(loop.labels())
            if loop.header in assumptions.divergent_loops and inside.intersection(self._waits):
                self._barriers.part_in(inside)
        self._divergent_loops = assumptions.divergent_loops
        for name in sorted(code.helpers.keys() - self._module.functions.keys()):
            self._module.add(code.helpers[name])
        code.do("ret void")
        return code.text()

    def check_that_it_pays(self) -> None:
        """Of the code that has been written."""
        costs = Costs(self._module, self._function, self._pointers, self._machine)
        if costs.favour_scalar(self._barriers.order, self._written, self._values, self._divergent_loops):
            raise Unvectorisable("mostly gathers and scatters")

    @property
    def rereads(self) -> bool:
        return self._memory.rereads

    @cached_property
    def _apart(self) -> set[str]:
        """The origins of pointers that no other origin overlaps."""
        definitions = self._pointers.definitions
        own = {
            "%arguments",
            "%threadgroup",
            *(name for name, each in definitions.items() if each.opcode == "alloca"),
        }
        return own | self._build.distinct_buffers(self._pointers)

    @cached_property
    def _interleaved(self) -> set[str]:
        """The local arrays that are only ever accessed in whole words, through pointers to nothing else."""
        pointers = self._pointers
        found = {
            name
            for name, each in pointers.definitions.items()
            if each.opcode == "alloca" and each.alignment >= 4
        }
        for instruction in self._function if found else ():
            operands = [operand.value for operand in instruction.operands if operand.type == "ptr"]
            if instruction.opcode in ("load", "store"):
                is_word = (
                    instruction.alignment >= 4 and stored_size(self._module, accessed_type(instruction)) == 4
                )
                operands = operands[:-1] if is_word else operands
            elif derived_from(instruction):
                operands = operands if len(pointers.origins(str(instruction.result))) > 1 else []
            elif instruction.calls(*HINTS):
                operands = []
            found -= {origin for pointer in operands for origin in pointers.origins(pointer)}
        return found

    def _value_of(self, operand: Operand) -> Value:
        if operand.value in self._values:
            return self._values[operand.value]
        if members := struct_members(self._module, operand.type):
            if operand.value not in ("undef", "poison", "zeroinitializer"):
                raise Unvectorisable("a struct as a value")
            return Value(
                operand.type, members=tuple(self._value_of(Operand(each, operand.value)) for each in members)
            )
        if vector_shape(operand.type) or operand.type.startswith("["):
            raise Unvectorisable(f"a value of type {operand.type}")
        return Value(*operand) if operand.integer is None else constant(operand.type, operand.integer)

    def _write_block(self, block: Block, mask: Mask, is_guarded: bool) -> None:
        self._label, self._memory.has_a_lane = block.label, is_guarded
        self._written.add(block.label)
        for instruction in block.instructions[block.phi_count :]:
            if self._build.keeps_lines and instruction.location:
                self._code.do(keep_lines.COMMENT + instruction.location)
            if instruction.opcode == "unreachable":
                self._memory.finish()
                self._code.do("call void @llvm.trap()")
            elif instruction.opcode not in ("br", "ret") and not instruction.calls(*HINTS):
                if vector_shape(instruction.type):
                    raise Unvectorisable(f"a value of type {instruction.type}")
                values = [self._value_of(each) for each in instruction.operands]
                if not (
                    is_guarded
                    or self._is_safe(instruction)
                    or self._memory.needs_no_lane(instruction, values[0])
                ):
                    self._assumptions.guarded_blocks.add(block.label)
                value = self._write_instruction(instruction, values, mask)
                if instruction.result and value:
                    self._values[instruction.result] = value
        self._memory.finish()

    def _is_safe(self, instruction: Instruction) -> bool:
        """Whether it may run under an empty mask, whatever its operands."""
        if (offset := self._pointers.argument_offset(instruction)) is not None:
            return offset + stored_size(self._module, instruction.type) <= _READABLE_BYTES
        return instruction.callee in (symbols.BUFFER, symbols.UNCHANGING) or is_harmless(instruction)

    def _write_instruction(self, instruction: Instruction, values: list[Value], mask: Mask) -> Value | None:
        opcode, memory = instruction.opcode, self._memory
        if self._columns and instruction.result in self._columns.tables:
            table = self._columns.tables[str(instruction.result)]
            if table.dtype != np.float32:
                return self._tabulated(instruction, values, mask, table[self._class.vectors])
            # It must be rounded as in its table: a sampler's weights belong with the texels that were tabulated.
            instruction = instruction.without_flags(FAST_MATH_FLAGS)
        if is_elementwise(instruction):
            return self._operations.apply(instruction, values, mask)
        if instruction.gep:
            return memory.address(instruction, values[0], values[1:])
        if opcode == "alloca":
            return memory.allocate(instruction)
        if opcode == "extractvalue" and len(instruction.member_path) == 1:
            return values[0].members[instruction.member_path[0]]
        if (
            opcode in ("load", "store")
            and is_ordinary(instruction, values[-1])
            and not struct_members(self._module, accessed_type(instruction))
        ):
            if opcode == "load":
                return memory.load(instruction, values[0], mask, self._invariants.has(instruction))
            memory.store(instruction, values[0], values[1], mask)
            return None
        if instruction.callee in (symbols.BUFFER, symbols.UNCHANGING):
            return values[0]
        if instruction.calls(BUILTIN_PREFIX):
            return self._builtin(
                str(instruction.callee).removeprefix(BUILTIN_PREFIX), int(instruction.operands[1].value)
            )
        memory.finish()
        if instruction.callee == RENDEZVOUS:
            return self._rendezvous(int(instruction.operands[2].value), values[3:], mask)
        if opcode == "fence":
            self._code.do(instruction.bare)
            return None
        return LaneByLane(self._code, self._module, instruction, values).run(mask)

    def _scalar_builtin(self, name: str, axis: int) -> str:
        """For the thread in the first lane."""
        self._module.declarations.setdefault(
            BUILTIN_PREFIX + name, f"declare i32 @{BUILTIN_PREFIX}{name}(ptr, i32)"
        )
        return self._code.pure(f"call i32 @{BUILTIN_PREFIX}{name}(ptr %thread, i32 {axis})")

    def _builtin(self, name: str, axis: int) -> Value:
        code, shape, lanes = self._code, self._build.shape, range(self._width)
        bits = self._width.bit_length() - 1
        if not self._build.by_group:
            is_x = name == "thread_position_in_grid" and axis == 0
            return (
                code.regular("i32", "%x", lanes, bits)
                if is_x
                else Value("i32", self._scalar_builtin(name, axis))
            )
        if name in ("thread_index_in_simdgroup", "thread_index_in_quadgroup"):
            return code.regular("i32", "0", (lane % (4 if "quad" in name else 32) for lane in lanes))
        base = self._scalar_builtin(name, axis)
        if name == "thread_index_in_threadgroup":
            return code.regular("i32", base, lanes, bits)
        if name == "quadgroup_index_in_threadgroup":
            return code.regular("i32", base, (lane // 4 for lane in lanes))
        if name not in ("thread_position_in_grid", "thread_position_in_threadgroup"):
            return Value("i32", base)
        if not shape.row:
            return self._in_uneven_rows(base, axis)
        row = min(shape.row, self._width)
        is_aligned = shape.is_whole or not shape.is_flat or name.endswith("threadgroup")
        offsets = ((lane % row, lane // row, 0)[axis] for lane in lanes)
        return code.regular("i32", base, offsets, row.bit_length() - 1 if is_aligned and axis == 0 else 0)

    def _in_uneven_rows(self, first: str, axis: int) -> Value:
        """A position in the grid or the group, given the first lane's, where a vector may start anywhere in a row."""
        code, apply = self._code, self._operations.apply
        everywhere, place = code.mask(code.all_lanes), self._builtin("thread_index_in_threadgroup", 0)
        for each in range(axis + 1):
            size = Value("i32", self._scalar_builtin("threads_per_threadgroup", each))
            place = apply(
                Instruction(f"%r = {'urem' if each == axis else 'udiv'} i32 %a, %b"),
                [place, size],
                everywhere,
            )
        origin = code.pure(f"sub i32 {first}, {self._scalar_builtin('thread_position_in_threadgroup', axis)}")
        return apply(Instruction("%r = add i32 %a, %b"), [place, Value("i32", origin)], everywhere)

    def _tabulated(self, instruction: Instruction, values: list[Value], mask: Mask, rows: Table) -> Value:
        """With all that its table tells of it in the vectors of this class."""
        code, type_, vectors, lanes = self._code, instruction.type, self._class.vectors, self._class.lanes

        def computed() -> Value:
            if instruction.calls(BUILTIN_PREFIX):
                return self._builtin(str(instruction.callee).removeprefix(BUILTIN_PREFIX), 0)
            return self._operations.apply(instruction, values, mask)

        if type_ == "i1":
            patterns = frozenset(map(int, np.unique(rows @ (1 << np.arange(self._width)))))
            if len(patterns) == 1:
                return with_pattern(code, min(patterns), lanes)
            if patterns == {0, lanes}:
                return Value("i1", code.in_some_lane(mask, "i1", code.vector(computed())))
            return replace(computed(), patterns=patterns) if len(patterns) <= _MAX_PATTERNS else computed()
        offsets = signed(rows - rows[:, :1])
        if (offsets != offsets[0]).any():
            return computed()
        firsts = signed(rows[:, 0]).astype(np.int64)
        step = (int(firsts[1]) - int(firsts[0])) // int(vectors[1] - vectors[0]) if len(rows) > 1 else 0
        start = int(firsts[0]) - step * int(vectors[0])
        if abs(step) >= 2**31 or abs(start) >= 2**62 or (firsts != start + step * vectors).any():
            if (value := computed()).is_regular:
                return value
            bases = code.pure(f"sub {code.typed(value)}, {code.literal(type_, offsets[0].tolist())}")
            return code.regular(type_, code.in_some_lane(mask, type_, bases), offsets[0].tolist())
        pattern = code.regular(type_, str(start), offsets[0].tolist())
        if not step:
            return pattern
        shift = self._width.bit_length() - 1 if step % self._width else 0
        number = code.pure(f"lshr i32 %x, {shift}") if shift else "%x"
        if type_ != "i32":
            number = code.pure(f"{'zext' if type_ == 'i64' else 'trunc'} i32 {number} to {type_}")
        base = Value(type_, number, zeros=0 if shift else self._width.bit_length() - 1)
        return self._operations.sum(
            self._operations.scaled(base, step if shift else step // self._width), pattern
        )

    def _rendezvous(self, operation: int, words: list[Value], mask: Mask) -> Value:
        if operation != symbols.BARRIER:
            return self._simd.call(operation, words, mask)
        waiting = self._control.waiting
        self._barriers.leave_behind(
            to for to, edges in waiting.items() if any(edge.mask is not mask for edge in edges)
        )
        self._waits.append(self._label)
        self._code.emit(f"call i64 @{RENDEZVOUS}(ptr %thread, i32 {len(self._waits)}{', i32 0' * 7})")
        return constant("i64", 0)
