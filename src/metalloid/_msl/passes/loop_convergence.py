"""Keeps each SIMD-group function in its own round of every loop that it is written in.

    do { if (mine) n = simd_sum(1); } while (!mine);

LLVM knows loops only by their edges. To it, a path that is sure to leave a loop lies after the loop, where the lanes
of all rounds meet. So wherever a round may skip such a call, two things pin the call to the loop:

- The loop starts with an anchor, which cannot be copied. No path can then be threaded through the loop's test.
- If the loop can be left after the call, the call gets an edge back to the start. It is never taken.

Both go once the rendezvous have been numbered.
"""

from collections.abc import Mapping, Sequence

from metalloid._msl.ir.cfg import edges_of, postorder
from metalloid._msl.ir.instruction import Instruction, instructions
from metalloid._msl.ir.module import Block, Function
from metalloid._msl.ir.syntax import mentioned_globals

from .pipeline import Build, KernelBuild
from .symbols import SIMD_SYNC_CALLS

_NEVER, _ANCHOR = "__mt_never", "__mt_round"
_OPAQUE = "nounwind willreturn memory(inaccessiblemem: readwrite)"


def hold_in_rounds(build: KernelBuild) -> None:
    """For IR as clang wrote it, whose blocks are in the order of the source."""
    module = build.module
    syncing = module.declarations.keys() & SIMD_SYNC_CALLS
    if not syncing:
        return
    callees = {name: set(mentioned_globals(str(function))) for name, function in module.functions.items()}
    while more := {name for name, called in callees.items() if called & syncing} - syncing:
        syncing |= more
    functions = [function for name, function in module.functions.items() if name in syncing]
    skipping: set[str] = set()  # the functions that may return without having made all their calls
    while more := {each.name for each in functions if _may_skip(each, syncing, skipping)} - skipping:
        skipping |= more
    for function in functions:
        if _hold(function, syncing, skipping, build.loop_ends.get(function.name, {})):
            module.add(f"declare i1 @{_NEVER}() {_OPAQUE}\ndeclare void @{_ANCHOR}() convergent {_OPAQUE}")


def release_rounds(build: Build) -> None:
    def release(call: Instruction) -> list[str] | None:
        if call.callee == _NEVER:
            return [f"{call.result} = or i1 false, false"]
        return [] if call.callee == _ANCHOR else None

    if [build.module.declarations.pop(name) for name in build.module.declarations.keys() & {_NEVER, _ANCHOR}]:
        for function in build.module.functions.values():
            function.rewrite(release)


def _calls(block: Block, callees: set[str]) -> list[int]:
    return [index for index, call in enumerate(block.instructions) if call.callee in callees]


def _may_skip(function: Function, syncing: set[str], skipping: set[str]) -> bool:
    edges, first = edges_of(function), function.blocks[0].label
    return any(
        _calls(block, skipping)
        or (
            block.label != first and any(not edges[label] for label in postorder(edges, first, [block.label]))
        )
        for block in function.blocks
        if _calls(block, syncing)
    )


def _loops(blocks: Sequence[Block], ends: Mapping[str, str]) -> dict[int, int]:
    """The places of the first and the last block of each loop, as the source has it."""
    places = {block.label: place for place, block in enumerate(blocks)}
    back = (
        (to, place) for place, block in enumerate(blocks) for to in block.successors if places[to] <= place
    )
    return {places[to]: max(place, places[ends.get(to, to)]) for to, place in back}


def _hold(function: Function, syncing: set[str], skipping: set[str], ends: Mapping[str, str]) -> bool:
    blocks, edges = list(function.blocks), edges_of(function)
    loops, anchored = _loops(blocks, ends), set[int]()
    for place, block in enumerate(blocks):
        if not (calls := _calls(block, syncing)):
            continue
        around = sorted((start for start, end in loops.items() if start <= place <= end), reverse=True)
        for start in around:
            header = blocks[start].label
            inside = {each.label for each in blocks[start : loops[start] + 1]}
            within = {label: [to for to in edges[label] if to in inside] for label in inside}
            avoids = place != start and any(
                header in within[label] for label in postorder(within, header, [block.label])
            )
            if blocks[start].phi_count or not (avoids or start != around[0] or _calls(block, skipping)):
                continue
            anchored.add(start)
            after = postorder(within, block.label, [header])
            if any(within[label] != edges[label] or not edges[label] for label in after):
                name, location = f"held.{place}.{start}", block.instructions[calls[-1]].location
                function.split(block, calls[-1] + 1, name)
                block.instructions[-1:] = instructions(
                    f"%{name}.never = call i1 @{_NEVER}(){location}",
                    f"br i1 %{name}.never, label %{header}, label %{name}",
                )
    for start in anchored:
        blocks[start].instructions.insert(0, Instruction(f"call void @{_ANCHOR}()"))
    return bool(anchored)
