"""Turns a thread's branches and loops into a vector's: partial linearisation.

Blocks run in one fixed order, each under a mask of the lanes that have reached it, and are skipped if there are
none. A branch on a uniform value stays a branch and keeps the mask. Where lanes that have parted meet again, a phi
becomes a blend.

A loop is first taken to keep its lanes together, and each of its phis to stay as regular as it starts. A short block
is taken to be harmless for no lane, since a branch on data would often be mispredicted. Where any of that
proves wrong, it is noted in `Assumptions` and the whole function is written again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from metalloid._msl.ir.cfg import END, Cycle, immediate_dominators, immediate_post_dominators, postorder
from metalloid._msl.ir.instruction import FLOAT_ARITHMETIC, INTEGER_ARITHMETIC, Instruction
from metalloid._msl.ir.module import Block, Function
from metalloid._msl.ir.syntax import Operand

from .values import Code, Lines, Mask, Offsets, Value, Widened, constant

# Yields what would be a recursive call, since dominator trees are deeper than Python's stack.
_Work: TypeAlias = Generator["_Work", None, None]

_MAX_UNGUARDED = 24  # instructions that are cheaper run for no lane than branched around
_MAX_UNGUARDED_LOADS = 2


@dataclass
class Assumptions:
    divergent_loops: set[str] = field(default_factory=set)
    varying_phis: set[str] = field(default_factory=set)
    # Each has a load that is unsafe or slow for no lane.
    guarded_blocks: set[str] = field(default_factory=set)

    def __len__(self) -> int:
        return len(self.divergent_loops) + len(self.varying_phis) + len(self.guarded_blocks)


@dataclass(eq=False)
class Edge:
    source: str
    target: str
    mask: Mask
    taken: str  # an i1
    values: list[Value]  # for the target's phis
    place: Lines  # at the end of its block
    is_masked: bool  # whether the mask is empty when it is not taken
    repeats: bool = False  # it leaves a loop that lanes leave in different rounds


class _Level:
    """A loop's body, or the function's, with each inner loop as one node."""

    def __init__(self, parts: Sequence[str | Cycle], blocks: dict[str, Block]) -> None:
        self.parts = {part.header if isinstance(part, Cycle) else part: part for part in parts}
        self.first = next(iter(self.parts))
        inside = self.parts.keys() - {self.first}
        edges: dict[str, list[str]] = {"exit.": []}
        for node, part in self.parts.items():
            labels = set(part.labels()) if isinstance(part, Cycle) else {part}
            targets = {to for label in labels for to in blocks[label].successors}
            targets -= labels if isinstance(part, Cycle) else set()
            edges[node] = sorted({to if to in inside else "exit." for to in targets})
        self.children: dict[str, list[str]] = defaultdict(list)
        dominators, self._after = immediate_dominators(edges, self.first), immediate_post_dominators(edges)
        for node in list(self.parts)[1:]:
            self.children[dominators[node]].append(node)

    def always_follows(self, node: str, earlier: str) -> bool:
        while earlier not in (node, END):
            earlier = self._after.get(earlier, END)
        return earlier == node


class Lineariser:
    def __init__(
        self,
        function: Function,
        code: Code,
        assumptions: Assumptions,
        values: dict[str, Value],
        value_of: Callable[[Operand], Value],
        write_block: Callable[[Block, Mask, bool], None],
        is_safe: Callable[[Instruction], bool],
    ) -> None:
        """The function has two-way branches only, and a phi for each value that leaves a loop."""
        self._code, self._assumptions, self._is_safe = code, assumptions, is_safe
        self._values, self._value_of, self._write_block = values, value_of, write_block
        self._blocks = {block.label: block for block in function.blocks}
        self.waiting: dict[str, list[Edge]] = defaultdict(list)  # by their target, which is yet to be written

    def run(self, order: Sequence[str | Cycle], mask: Mask) -> None:
        level = _Level(order, self._blocks)
        stack = [self._node(level, level.first, mask, [])]
        while stack:
            if (inner := next(stack[-1], None)) is None:
                stack.pop()
            else:
                stack.append(inner)

    def _node(
        self, level: _Level, node: str, mask: Mask, incoming: list[Value], is_guarded: bool = True
    ) -> _Work:
        """The node, and then all that it dominates."""
        code, part = self._code, level.parts[node]
        before = code.place()
        if isinstance(part, Cycle):
            yield self._loop(part, mask, incoming)
        else:
            block = self._blocks[part]
            self._values.update(zip((str(phi.result) for phi in _phis(block)), incoming, strict=True))
            self._write_block(block, mask, is_guarded)
            self._branch(block, mask, is_guarded)
        for child in level.children[node]:
            if not (edges := self.waiting.pop(child, None)):
                continue
            if len(edges) == 1 and edges[0].source == part:
                own, taken, values = edges[0].mask, edges[0].taken, edges[0].values
                is_masked = edges[0].is_masked
            else:
                always = level.always_follows(child, node)
                own, taken, values = self._join(child, edges, before, mask, always)
                if always and not is_guarded:
                    taken = code.any(mask.vector)
                # It has either this node's own mask, which may be empty unless it was guarded, or its edges' lanes.
                is_masked = own.bits is None and (not is_guarded if always else own is not mask)
            if is_masked and self._is_cheap(level, child, _MAX_UNGUARDED_LOADS * own.is_data):
                yield self._node(level, child, own, values, is_guarded=False)
                continue
            label = None if taken == "true" else code.begin_if(taken)
            yield self._node(level, child, own, values)
            if label:
                code.end_if(label)

    def _is_cheap(self, level: _Level, node: str, most_loads: int) -> bool:
        """Whether it and all that it dominates may run for no lane, and are too short to branch around."""
        pending, instructions = [node], list[Instruction]()
        while pending and len(instructions) <= _MAX_UNGUARDED:
            node = pending.pop()
            if isinstance(level.parts[node], Cycle) or node in self._assumptions.guarded_blocks:
                return False
            instructions += self._blocks[node].instructions
            pending += level.children[node]
        others = [each for each in instructions if not self._is_safe(each)]
        return (
            len(instructions) <= _MAX_UNGUARDED
            and len(others) <= most_loads
            and all(each.opcode == "load" and not each.flags for each in others)
        )

    def _branch(self, block: Block, mask: Mask, is_guarded: bool) -> None:
        code, last = self._code, block.instructions[-1]
        if len(block.successors) < 2:
            ways = [(mask, "true" if is_guarded else code.any(mask.vector), not is_guarded)]
        else:
            condition = self._value_of(last.operands[0])
            ways = [self._way(mask, condition, wanted) for wanted in (True, False)]
        for target, (own, taken, is_masked) in zip(block.successors, ways, strict=False):
            if taken != "false":
                if not is_guarded and not is_masked:
                    taken = code.pure(f"select i1 {code.any(mask.vector)}, i1 {taken}, i1 false")
                values = [
                    self._value_of(Operand(phi.type, value))
                    for phi in _phis(self._blocks[target])
                    for value in [next(value for value, source in phi.incoming if source == block.label)]
                ]
                self.waiting[target].append(
                    Edge(block.label, target, own, taken, values, code.place(), is_masked)
                )

    def _way(self, mask: Mask, condition: Value, wanted: bool) -> tuple[Mask, str, bool]:
        """The `mask`, `taken` and `is_masked` of one edge of a branch."""
        code = self._code
        if condition.integer is not None:
            return mask, "true" if bool(condition.integer) == wanted else "false", False
        if condition.is_uniform:
            return mask, str(condition.base) if wanted else code.pure(f"xor {condition.scalar}, true"), False
        flags = (
            code.vector(condition) if wanted else code.pure(f"xor {code.typed(condition)}, splat (i1 true)")
        )
        flags = code.select("i1", mask.vector, flags, "zeroinitializer")
        if condition.patterns:
            lanes = code.all_lanes if mask.bits is None else mask.bits
            possible = {lanes & (bits if wanted else ~bits) for bits in condition.patterns}
            if possible == {0}:
                return mask, "false", False
            if possible <= {0, lanes} or (len(possible - {0}) == 1 and mask.bits is not None):
                own = mask if lanes in possible else code.mask(max(possible))
                return own, code.any(flags) if 0 in possible else "true", False
        if wanted and condition.in_any_lane and mask.bits == code.all_lanes:
            return Mask(flags), condition.in_any_lane, True
        return Mask(flags, is_data=condition.is_data), code.any(flags), True

    def _join(
        self, target: str, edges: list[Edge], before: Lines, outer: Mask, always: bool
    ) -> tuple[Mask, str, list[Value]]:
        """The target's mask, whether it is reached, and its phis. `outer` is the mask of its dominator."""
        code = self._code
        is_exclusive = all(edge.mask is edges[0].mask and not edge.repeats for edge in edges)
        # A mask that is made after the paths have forked does not dominate the target, so it too needs a variable.
        mask = outer if always else None
        if not always and is_exclusive and (edges[0].mask is outer or edges[0].mask.bits is not None):
            mask = edges[0].mask
        casts = [_narrow(edges, i) for i in range(len(edges[0].values))]
        carried = [
            self._carrier([edge.values[i] for edge in edges], edges, is_exclusive) for i in range(len(casts))
        ]
        reached = code.slot("i1") if mask and not always else None
        lanes = None if mask else code.slot(code.of("i1"))
        with code.at(before):
            if reached:
                code.do(f"store i1 false, ptr {reached}")
            if lanes:
                code.do(f"store {code.of('i1')} zeroinitializer, ptr {lanes}")
            code.do(*(f"store {each.stored_type} poison, ptr {each.slot}" for each in carried))
        for edge in edges:
            self._carry(edge, carried, lanes, reached, blends=not is_exclusive)
        values = [self._widened(each.load(), cast) for each, cast in zip(carried, casts, strict=True)]
        if mask:
            return mask, code.emit(f"load i1, ptr {reached}") if reached else "true", values
        loaded = code.emit(f"load {code.of('i1')}, ptr {lanes}")
        return Mask(loaded, is_data=any(edge.mask.is_data for edge in edges)), code.any(loaded), values

    def _widened(self, value: Value, cast: str | None) -> Value:
        if not cast:
            return value
        vector = self._code.pure(f"{cast} {self._code.typed(value)} to {self._code.of('i64')}")
        return Value("i64", vector=vector, widened=Widened(value, cast), is_data=value.is_data)

    def _carrier(self, values: list[Value], edges: list[Edge], is_exclusive: bool) -> _Carrier:
        code, first = self._code, values[0]
        with code.at([]):
            if is_exclusive and all(code.rebased(value, first.offsets) for value in values):
                return _Carrier(code, first.type, values, first.offsets)
        merged, seen = list(code.offsets(first)), 0
        for value, edge in zip(values, edges, strict=True):
            if (
                not value.is_regular
                or value.base != first.base
                or edge.mask.bits is None
                or edge.mask.bits & seen
                or edge.repeats
            ):
                return _Carrier(code, first.type, values, None, is_varying=True)
            seen |= edge.mask.bits
            for lane in code.lanes_of(edge.mask.bits):
                merged[lane] = code.offsets(value)[lane]
        # As at a clamped edge, where each lane is known to take one way.
        return _Carrier(code, first.type, values, tuple(merged) if any(merged) else None, has_one_base=True)

    def _carry(
        self, edge: Edge, carried: list[_Carrier], lanes: str | None, reached: str | None, *, blends: bool
    ) -> None:
        """Writes what taking the edge does."""
        code = self._code
        with code.at(edge.place):
            is_plain = edge.taken == "true" or (
                blends and edge.is_masked and all(each.is_varying for each in carried)
            )
            label = None if is_plain else code.begin_if(edge.taken)
            for each, value in zip(carried, edge.values, strict=True):
                each.store(value, edge.mask if blends else None)
            if lanes:
                earlier = code.emit(f"load {code.of('i1')}, ptr {lanes}")
                joined = code.emit(f"or {code.of('i1')} {earlier}, {edge.mask.vector}")
                code.do(f"store {code.of('i1')} {joined}, ptr {lanes}")
            if reached:
                code.do(f"store i1 true, ptr {reached}")
            if label:
                code.end_if(label)

    def _loop(self, loop: Cycle, mask: Mask, incoming: list[Value]) -> _Work:
        code, assumptions, phis = self._code, self._assumptions, _phis(self._blocks[loop.header])
        is_divergent = loop.header in assumptions.divergent_loops
        carried = [
            _Carrier(
                code,
                phi.type,
                [value],
                value.offsets,
                not value.is_regular or phi.result in assumptions.varying_phis,
            )
            for phi, value in zip(phis, incoming, strict=True)
        ]
        for each, value in zip(carried, incoming, strict=True):
            each.store(value, None)
        lanes, top = code.slot(code.of("i1")), code.name()
        code.do(f"store {code.of('i1')} {mask.vector}, ptr {lanes}", f"br label %{top}", f"{top}:")
        code.begin_scope()
        own = Mask(code.emit(f"load {code.of('i1')}, ptr {lanes}")) if is_divergent else mask
        code.do(f"store {code.of('i1')} zeroinitializer, ptr {lanes}")
        earlier = {edge for edges in self.waiting.values() for edge in edges}
        level = _Level(loop.body, self._blocks)
        yield self._node(level, level.first, own, [each.load() for each in carried])

        leaving = [edge for edges in self.waiting.values() for edge in edges if edge not in earlier]
        back = self.waiting.pop(loop.header, [])
        if any(edge.mask is not own or edge.repeats for edge in leaving):
            assumptions.divergent_loops.add(loop.header)
        blends = any(edge.mask is not back[0].mask or edge.repeats for edge in back)
        mistaken = []
        for i, (phi, each) in enumerate(zip(phis, carried, strict=True)):
            with code.at([]):
                if not each.is_varying and (
                    blends or not all(code.rebased(edge.values[i], each.offsets) for edge in back)
                ):
                    each.is_varying = True
                    mistaken.append(str(phi.result))
        if mistaken:
            self._note_varying(mistaken, loop)
        for edge in back:
            self._carry(edge, carried, lanes if is_divergent else None, None, blends=blends)
        for edge in leaving:  # for the loops after it
            edge.repeats = edge.repeats or loop.header in assumptions.divergent_loops
            if not is_divergent:  # all the lanes take it, so nothing else in the round is left to run
                with code.at(edge.place):
                    edge.place = code.place()
                    with code.when(edge.taken, then=top if edge in back else f"{top}.end"):
                        pass
        again = code.any(code.emit(f"load {code.of('i1')}, ptr {lanes}")) if is_divergent else "false"
        code.end_scope()
        code.do(f"br i1 {again}, label %{top}, label %{top}.end", f"{top}.end:")

    def _note_varying(self, phis: list[str], loop: Cycle) -> None:
        """With the phis that follow from them, or each link of a chain of them would cost a rewriting."""
        users = defaultdict(list, {"": phis})
        for each in (each for label in loop.labels() for each in self._blocks[label].instructions):
            if each.opcode in ("phi", *INTEGER_ARITHMETIC, *FLOAT_ARITHMETIC):
                for operand in each.operands:
                    users[operand.value].append(str(each.result))
        self._assumptions.varying_phis.update(postorder(users, ""))


@dataclass
class _Carrier:
    """The variable that takes a phi's value along its edges: a base, unless it is varying."""

    code: Code
    type: str
    values: list[Value]
    offsets: Offsets | None
    is_varying: bool = False
    has_one_base: bool = False

    def __post_init__(self) -> None:
        self.slot = self.code.slot(self.stored_type)

    @property
    def stored_type(self) -> str:
        return self.code.of(self.type) if self.is_varying else self.type

    def store(self, value: Value, mask: Mask | None) -> None:
        code = self.code
        if not self.is_varying:
            stored = value.base if self.has_one_base else code.rebased(value, self.offsets)
        elif mask:
            earlier = code.emit(f"load {self.stored_type}, ptr {self.slot}")
            stored = code.select(self.type, mask.vector, code.vector(value), earlier)
        else:
            stored = code.vector(value)
        code.do(f"store {self.stored_type} {stored}, ptr {self.slot}")

    def load(self) -> Value:
        loaded = self.code.emit(f"load {self.stored_type}, ptr {self.slot}")
        if self.is_varying:
            return Value(self.type, vector=loaded, is_data=any(value.is_data for value in self.values))
        return Value(self.type, loaded, self.offsets)


def _narrow(edges: list[Edge], phi: int) -> str | None:
    """If each edge brings the same cast of a 32-bit value, has them bring those values, and gives the cast.

    A small constant, such as the index at a periodic edge, is any cast of itself.
    """
    values = [edge.values[phi] for edge in edges]
    forms = [
        each.widened[1:] if each.widened else None
        for each in values
        if each.integer is None or not 0 <= each.integer < 2**31
    ]
    if set(forms) not in ({("zext", 1, "0")}, {("sext", 1, "0")}):
        return None
    for edge, each in zip(edges, values, strict=True):
        edge.values[phi] = each.widened.narrow if each.widened else constant("i32", each.integer or 0)
    return next(each.widened.cast for each in values if each.widened)


def _phis(block: Block) -> list[Instruction]:
    return block.instructions[: block.phi_count]
