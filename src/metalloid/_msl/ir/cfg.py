"""A function's control-flow graph: its edges, its loops, and which blocks dominate which."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from .module import Function

Edges: TypeAlias = Mapping[str, Sequence[str]]

END = ""  # the label of no real block


@dataclass(frozen=True)
class Cycle:
    """A loop. Its body starts with the header."""

    header: str
    body: list[str | Cycle]

    def labels(self) -> Iterator[str]:
        for part in self.body:
            yield from part.labels() if isinstance(part, Cycle) else (part,)


def edges_of(function: Function) -> dict[str, list[str]]:
    return {block.label: block.successors for block in function.blocks}


def reverse(edges: Edges) -> dict[str, list[str]]:
    reversed_: dict[str, list[str]] = {label: [] for label in edges}
    for label, successors in edges.items():
        for successor in successors:
            reversed_[successor].append(label)
    return reversed_


def postorder(edges: Edges, start: str, avoiding: Iterable[str] = ()) -> list[str]:
    """The blocks that `start` reaches, itself last."""
    seen, order, stack = {start, *avoiding}, [], [(start, iter(edges[start]))]
    while stack:
        label, successors = stack[-1]
        unseen = next((successor for successor in successors if successor not in seen), None)
        if unseen is None:
            order.append(label)
            stack.pop()
        else:
            seen.add(unseen)
            stack.append((unseen, iter(edges[unseen])))
    return order


def nested_order(edges: Edges, start: str) -> list[str | Cycle]:
    """Blocks in an order in which only a loop's own back edges lead backwards, and each loop stays together."""
    forward = {
        label: [s for s in successors if s != start and s in edges] for label, successors in edges.items()
    }
    order = postorder(forward, start)[::-1]
    backward = reverse({label: forward[label] for label in order})
    placed: set[str] = set()
    parts: list[str | Cycle] = []
    for label in order:  # Kosaraju's algorithm
        if label in placed:
            continue
        component = postorder(backward, label, placed)
        placed.update(component)
        if len(component) > 1 or label in forward[label]:
            parts.append(Cycle(label, nested_order({member: forward[member] for member in component}, label)))
        else:
            parts.append(label)
    return parts


def structure_of(function: Function) -> list[str | Cycle]:
    """All of a function's blocks, in `nested_order`."""
    return nested_order(edges_of(function), function.blocks[0].label)


def loops_in(parts: Sequence[str | Cycle]) -> Iterator[Cycle]:
    """At every depth, each before those inside it."""
    for part in parts:
        if isinstance(part, Cycle):
            yield part
            yield from loops_in(part.body)


def has_loops(function: Function) -> bool:
    return any(isinstance(part, Cycle) for part in structure_of(function))


def is_irreducible(function: Function) -> bool:
    """Whether some loop can be entered at a block other than its header."""
    predecessors = reverse(edges_of(function))
    for loop in loops_in(structure_of(function)):
        inside = set(loop.labels())
        if any(not inside.issuperset(predecessors[label]) for label in inside - {loop.header}):
            return True
    return False


def immediate_dominators(edges: Edges, start: str) -> dict[str, str]:
    """Of each block that `start` reaches, by Cooper, Harvey and Kennedy's algorithm. `start` is its own."""
    order, predecessors = postorder(edges, start), reverse(edges)
    rank, nearest = {label: number for number, label in enumerate(order)}, {start: start}
    changed = True
    while changed:
        changed = False
        for label in reversed(order[:-1]):
            common, *others = (each for each in predecessors[label] if each in nearest)
            for other in others:
                while other != common:
                    other, common = (
                        (nearest[other], common) if rank[other] < rank[common] else (other, nearest[common])
                    )
            changed |= nearest.get(label) != common
            nearest[label] = common
    return nearest


def immediate_post_dominators(edges: Edges) -> dict[str, str]:
    """`END` follows every return. A block that never leads to one is left out."""
    ending = {label: successors or [END] for label, successors in edges.items()}
    return immediate_dominators(reverse({**ending, END: []}), END)
