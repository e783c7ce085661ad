"""What each of a marked kernel's accesses depends on, and its address as a sum of terms.

This is for the addresses that a walk cannot know, such as `field[sources[s]]` and `traces[step * count + s]`.
"""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from metalloid._msl.ir.accesses import accesses
from metalloid._msl.ir.cfg import (
    edges_of,
    immediate_dominators,
    immediate_post_dominators,
    loops_in,
    postorder,
    reverse,
    structure_of,
)
from metalloid._msl.ir.instruction import Instruction
from metalloid._msl.ir.layout import integer_bits, measure, member_at, stored_size, struct_members
from metalloid._msl.ir.module import Module
from metalloid._msl.ir.pointers import Pointers
from metalloid._msl.ir.syntax import Operand
from metalloid._msl.passes.symbols import BUFFER, BUILTIN_PREFIX, THREAD

from .footprint import Footprint
from .marks import ACCESS
from .stages import FROM_LIVE_VALUE, Stage

# A source is a site that loads, by its number; a byte of the argument block, as a 1-tuple; or this.
POSITION = "position"
Sources = frozenset[Hashable]


class Flow:
    """Sources flow through operands, and through the branches that decide a phi or whether an access is made."""

    def __init__(self, footprint: Footprint) -> None:
        self.module = Module.parse(footprint.ir)
        function, self._block_bytes = self.module.functions[THREAD], footprint.layout.size
        self.pointers, self._edges = Pointers(function), edges_of(function)
        self._blocks = {block.label: block for block in function.blocks}
        self._dominators = immediate_dominators(self._edges, function.blocks[0].label)
        self._after, self._before = immediate_post_dominators(self._edges), reverse(self._edges)
        self.marks = {
            int(each.operands[0].value): (block.label, each)
            for block in function.blocks
            for each in block.instructions
            if each.callee == ACCESS
        }
        self._site_named = {str(mark.result): site for site, (_, mark) in self.marks.items()}
        self._sources: dict[str, Sources] = {}
        deciders = {
            label: self._deciders_of_phis(label) for label, block in self._blocks.items() if block.phi_count
        }
        is_changing = True
        while is_changing:
            is_changing = False
            for label, block in self._blocks.items():
                for each in (each for each in block.instructions if each.result):
                    found = self._own_sources(each) | self.of(
                        each.uses + (deciders[label] if each.opcode == "phi" else [])
                    )
                    is_changing |= self._sources.get(str(each.result)) != found
                    self._sources[str(each.result)] = found
        self.stored: dict[int, Sources] = {}  # for each site that writes, all that bears on it
        self.steering: Sources = frozenset()  # all that bears on an address or on a loop
        for access in accesses(function, self.module):
            self.steering |= self.of([access.pointer, str(access.size)])
            for site in self.sites_of(access.pointer) if access.writes else ():
                uses = access.instruction.uses + self._deciders(access.block.label)
                copied = (
                    self.sites_of(access.instruction.operands[1].value)
                    if access.instruction.opcode == "call"
                    else []
                )
                self.stored[site] = self.stored.get(site, frozenset()) | self.of(uses) | frozenset(copied)
        for loop in loops_in(structure_of(function)):
            header, inside = self._blocks[loop.header], set(loop.labels())
            leaving = [label for label in inside if set(self._edges[label]) - inside]
            self.steering |= self.of(
                [
                    *(str(phi.result) for phi in header.instructions[: header.phi_count]),
                    *self._conditions(leaving),
                ]
            )

    def of(self, names: Iterable[str]) -> Sources:
        return frozenset().union(*(self._sources.get(name, ()) for name in names))

    def sites_of(self, pointer: str) -> list[int]:
        return [
            self._site_named[origin]
            for origin in self.pointers.origins(pointer)
            if origin in self._site_named
        ]

    def comes_first(self, site: int, other: int) -> bool:
        """Whether a thread passes the one site on every way to the other."""
        (label, mark), (later, other_mark) = self.marks[site], self.marks[other]
        if label == later:
            return self._blocks[label].instructions.index(mark) < self._blocks[label].instructions.index(
                other_mark
            )
        return self._follows(self._dominators, later, label)

    def _own_sources(self, instruction: Instruction) -> Sources:
        if instruction.calls(BUILTIN_PREFIX):
            return frozenset(
                [POSITION]
                if "position" in str(instruction.callee) or "index" in str(instruction.callee)
                else []
            )
        if instruction.opcode != "load":
            return frozenset()
        if "%arguments" not in self.pointers.origins(instruction.pointer):
            return frozenset(self.sites_of(instruction.pointer))
        start = self.pointers.argument_offset(instruction)
        span = (
            range(self._block_bytes)
            if start is None
            else range(start, start + stored_size(self.module, instruction.type))
        )
        return frozenset((offset,) for offset in span)

    @staticmethod
    def _follows(tree: dict[str, str], label: str, ancestor: str) -> bool:
        while label != ancestor and tree.get(label, label) != label:
            label = tree[label]
        return label == ancestor

    def _conditions(self, labels: Iterable[str]) -> list[str]:
        return [
            operand.value for label in labels for operand in self._blocks[label].instructions[-1].operands
        ]

    def _deciders(self, label: str) -> list[str]:
        """The conditions that decide whether the block is reached."""
        earlier = postorder(self._before, label)[:-1]
        return self._conditions(each for each in earlier if not self._follows(self._after, each, label))

    def _deciders_of_phis(self, label: str) -> list[str]:
        top = self._dominators[label]
        return self._conditions(postorder(self._before, label, self._before[top] if top != label else ()))


_flows: weakref.WeakKeyDictionary[Footprint, Flow] = weakref.WeakKeyDictionary()


def flow_of(footprint: Footprint) -> Flow:
    return _flows.get(footprint) or _flows.setdefault(footprint, Flow(footprint))


class Term(NamedTuple):
    """A value that is not taken apart. Equal terms are equal in threads of the same number, in any stage."""

    shape: Hashable
    is_live: bool  # it depends on a Variable or a Counter
    is_uniform: bool  # it depends on nothing but the argument block


class Sum(NamedTuple):
    terms: frozenset[tuple[Term, int]]  # each with its factor
    constant: int


class Sums:
    """An index that stays inside its array does not wrap, so the widths of 32 and 64 bits are not told apart."""

    def __init__(self, stage: Stage) -> None:
        self._stage, self._flow, self._found = stage, flow_of(stage.footprint), dict[Operand, Sum]()
        self._taints = stage.block[stage.footprint.layout.size :]

    def of_site(self, site: int) -> Sum:
        """Its bytes from the start of its buffer."""
        return self._of(self._flow.marks[site][1].operands[2])

    def _of(self, operand: Operand) -> Sum:
        if operand.integer is not None:
            return Sum(frozenset(), operand.integer)
        if operand not in self._found:
            definition = self._flow.pointers.definitions.get(operand.value)
            self._found[operand] = (definition and self._taken_apart(definition)) or self._whole(
                operand, definition
            )
        return self._found[operand]

    def _taken_apart(self, instruction: Instruction) -> Sum | None:
        opcode, operands, module = instruction.opcode, instruction.operands, self._flow.module
        if instruction.callee == BUFFER:
            return Sum(frozenset(), 0)
        if instruction.callee in (f"{BUILTIN_PREFIX}threads_per_grid", f"{BUILTIN_PREFIX}grid_size"):
            return Sum(frozenset(), self._stage.dispatch.grid.threads[int(operands[1].value)])
        if gep := instruction.gep:
            parts, type_ = [(self._of(gep.base), 1)], f"[0 x {gep.type}]"
            for index in gep.indices:
                is_member = struct_members(module, type_) is not None
                type_, offset = member_at(module, type_, (index.integer or 0) * is_member)
                parts.append(
                    (Sum(frozenset(), offset), 1)
                    if is_member
                    else (self._of(index), measure(module, type_)[0])
                )
            return _total(parts)
        if instruction.type not in ("i32", "i64"):
            return None
        if opcode == "load" and (start := self._flow.pointers.argument_offset(instruction)) is not None:
            span = slice(start, start + (integer_bits(instruction.type) or 0) // 8)
            value = int.from_bytes(self._stage.block[span], "little", signed=True)
            return None if any(self._taints[span]) else Sum(frozenset(), value)
        if opcode in ("zext", "sext", "freeze") and operands[0].type in ("i32", "i64"):
            return self._of(operands[0])
        if opcode in ("add", "sub") or "disjoint" in instruction.flags:
            return _total([(self._of(operands[0]), 1), (self._of(operands[1]), -1 if opcode == "sub" else 1)])
        if opcode in ("mul", "shl"):
            first, second = map(self._of, operands)
            if not second.terms:
                return _total([(first, second.constant if opcode == "mul" else 1 << second.constant % 64)])
            return None if first.terms or opcode == "shl" else _total([(second, first.constant)])
        return None

    def _whole(self, operand: Operand, definition: Instruction | None) -> Sum:
        flow, stage = self._flow, self._stage
        sources = flow.of([operand.value])
        shape: Hashable = stage, operand.value
        if definition and definition.calls(BUILTIN_PREFIX):
            shape = definition.callee, definition.operands[1], stage.dispatch.grid
        elif definition and definition.opcode == "load":
            base, offset = flow.pointers.base_and_offset(definition.pointer)
            if (start := flow.pointers.argument_offset(definition)) is not None:
                shape = stage, start
            elif flow.pointers.definitions.get(base, definition).callee == ACCESS:
                (site,) = flow.sites_of(base)
                bound = [stage.dispatch.bindings[number] for number in stage.footprint.sites[site].parameters]
                shape = definition.type, offset, self.of_site(site), *(bound if len(bound) == 1 else [shape])
        elif definition and definition.opcode != "phi":
            shape = (
                definition.opcode,
                definition.predicate,
                definition.callee,
                definition.type,
                *map(self._of, definition.operands),
            )
        is_live = any(
            isinstance(each, tuple) and self._taints[each[0]] == FROM_LIVE_VALUE for each in sources
        )
        return Sum(
            frozenset([(Term(shape, is_live, all(isinstance(each, tuple) for each in sources)), 1)]), 0
        )


def _total(parts: Iterable[tuple[Sum, int]]) -> Sum:
    factors, constant = Counter[Term](), 0
    for part, times in parts:
        constant += part.constant * times
        factors.update({term: factor * times for term, factor in part.terms})
    return Sum(frozenset((term, factor) for term, factor in factors.items() if factor), constant)
