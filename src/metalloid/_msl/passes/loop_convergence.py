"""Keeps a SIMD-group function in its own round of a loop, as in `if (mine) { n = simd_sum(1); break; }`.

To LLVM, a branch that always leaves a loop lies after the loop, where the lanes of all rounds meet. So such a call
gets an edge back to the loop's start, which is never taken and goes once the rendezvous have been numbered.
"""

from metalloid._msl.ir.cfg import edges_of, postorder
from metalloid._msl.ir.instruction import Instruction, instructions
from metalloid._msl.ir.module import Function
from metalloid._msl.ir.syntax import mentioned_globals

from .pipeline import Build
from .symbols import SIMD_SYNC_CALLS

_NEVER = "__mt_never"


def hold_in_rounds(build: Build) -> None:
    """For IR as clang wrote it, whose blocks are in the order of the source."""
    module = build.module
    syncing, callees = module.declarations.keys() & SIMD_SYNC_CALLS, {}
    if syncing:
        callees = {name: set(mentioned_globals(str(function))) for name, function in module.functions.items()}
    while more := {name for name, called in callees.items() if called & syncing} - syncing:
        syncing |= more
    for name in syncing & module.functions.keys():
        if _hold(module.functions[name], syncing):
            module.add(f"declare i1 @{_NEVER}() nounwind willreturn memory(inaccessiblemem: readwrite)")


def release_rounds(build: Build) -> None:
    if build.module.declarations.pop(_NEVER, None):
        for function in build.module.functions.values():
            function.rewrite(
                lambda call: [f"{call.result} = or i1 false, false"] if call.callee == _NEVER else None
            )


def _sets_a_flag(instruction: Instruction) -> bool:
    """As clang's own `break` does, where variables go out of scope."""
    return instruction.opcode == "store" and instruction.operands[0].integer is not None


def _hold(function: Function, syncing: set[str]) -> bool:
    blocks, edges = list(function.blocks), edges_of(function)
    places = {block.label: place for place, block in enumerate(blocks)}
    ends = {
        places[to]: place
        for place, block in enumerate(blocks)
        for to in edges[block.label]
        if places[to] <= place
    }
    held = False
    for place, block in enumerate(blocks):
        calls = [index for index, call in enumerate(block.instructions) if call.callee in syncing]
        start = max((start for start, end in ends.items() if start < place < end), default=None)
        if not calls or start is None or blocks[start].phi_count:
            continue
        inside = {each.label for each in blocks[start : ends[start] + 1]}
        within = {label: [to for to in edges[label] if to in inside] for label in inside}
        without = set(postorder(within, blocks[start].label, avoiding=[block.label]))
        if blocks[ends[start]].label not in without:  # every round makes the call
            continue
        branch = postorder(within, block.label, avoiding=without)
        leaves = any(within[label] != edges[label] or not edges[label] for label in branch)
        if leaves or any(
            _sets_a_flag(each) for label in branch for each in blocks[places[label]].instructions
        ):
            tail = function.split(block, calls[-1] + 1, f"held.{place}")
            block.instructions[-1:] = instructions(
                f"%never.{place} = call i1 @{_NEVER}(){block.instructions[-2].attachments}",
                f"br i1 %never.{place}, label %{blocks[start].label}, label %{tail.label}",
            )
            held = True
    return held
