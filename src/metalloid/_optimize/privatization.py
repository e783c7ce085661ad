"""Chooses the buffers whose atomic adds go to private copies."""

import weakref
from dataclasses import replace
from typing import NamedTuple

from metalloid._backends.base import PrivatizationLimits
from metalloid._backends.block import Layout, usual_variant
from metalloid._backends.commands import Binding, Dispatch, Image, Region, ResourceArray, held_by
from metalloid._msl.compiler import Entry
from metalloid._msl.ir.slots import Privatized
from metalloid._msl.toolchain import cache
from metalloid._msl.types import Pointer

_CELL_BYTES = 4
_MIN_THREADS = 1 << 14
_MAX_THREADS = 1 << 31  # so that a GPU can count its groups in 32 bits
_MAX_LIGHT_INSTRUCTIONS = 400


class _Sums(NamedTuple):
    kinds: dict[str, str]  # by the parameter's number
    is_light: bool  # short, and with threads that never meet
    may_be_rare: bool


_found: weakref.WeakKeyDictionary[Entry, _Sums] = weakref.WeakKeyDictionary()


def privatize(dispatch: Dispatch, limits: PrivatizationLimits) -> Dispatch:
    threads = dispatch.grid.thread_count
    if (
        not _MIN_THREADS <= threads < _MAX_THREADS
        or dispatch.merged
        or dispatch.forbids == "optimize"
        or dispatch.grid.counts
    ):
        return dispatch
    # Clearing and combining the copies must cost less than it saves.
    cells = int(threads / limits.threads_per_cell)
    room = min(limits.max_bytes, _CELL_BYTES * cells)
    parameters = dispatch.entry.signature.parameters
    small = {
        index: binding
        for index, (parameter, binding) in enumerate(zip(parameters, dispatch.bindings, strict=True))
        if isinstance(binding, Region) and isinstance(parameter.type, Pointer) and parameter.type.writable
        if 0 < binding.nbytes <= room and binding.nbytes % _CELL_BYTES == binding.address % _CELL_BYTES == 0
    }
    if not small:
        return dispatch
    sums, chosen = _sums(dispatch.entry), []
    if limits.only_light_kernels and not sums.is_light:
        return dispatch
    if sums.may_be_rare:
        room = min(room, _CELL_BYTES * (cells // limits.rarity))
    for index, region in small.items():
        others = dispatch.bindings[:index] + dispatch.bindings[index + 1 :]
        if (
            str(index) in sums.kinds
            and region.nbytes <= room
            and not any(_reaches(b, region) for b in others)
        ):
            chosen.append(Privatized(index, region.nbytes, sums.kinds[str(index)] == "float"))
            room -= region.nbytes
    return replace(dispatch, privatized=tuple(chosen)) if chosen else dispatch


def _reaches(binding: Binding, region: Region) -> bool:
    if isinstance(binding, Image | ResourceArray):
        return False
    reached = [binding, *(held.resource for held in held_by(binding))]
    return any(
        other.address < region.address + region.nbytes and region.address < other.address + other.nbytes
        for other in reached
        if isinstance(other, Region)
    )


def _sums(entry: Entry) -> _Sums:
    if entry not in _found:
        _found[entry] = _Sums(*cache.cached_json("sums", [entry.key], lambda: _analyse(entry)))
    return _found[entry]


def _analyse(entry: Entry) -> _Sums:
    from metalloid._msl.ir.module import Module
    from metalloid._msl.passes import privatize_atomics, thread
    from metalloid._msl.passes.common import NUMBERING, SIMPLIFYING, drop_source_lines, inlining
    from metalloid._msl.passes.pipeline import run_pipeline
    from metalloid._msl.passes.symbols import THREAD
    from metalloid._msl.toolchain.jit import this_processor

    if not privatize_atomics.has_atomic_updates(entry.extract.module):
        return _Sums({}, False, False)
    slots, target = Layout(entry, usual_variant(entry).inline).slots, this_processor().machine()
    build = thread.ThreadBuild(
        name=entry.name, module=Module.parse(entry.ir()), entry=entry, target=target, slots=slots
    )
    passes = (drop_source_lines, *inlining("instruction_combine"), *SIMPLIFYING, *NUMBERING)
    module = run_pipeline("atomics", passes, build).module
    kinds = {str(index): kind for index, kind in privatize_atomics.summed_parameters(module, slots).items()}
    is_light = (
        len(module.functions[THREAD]) <= _MAX_LIGHT_INSTRUCTIONS
        and privatize_atomics.loops_only_to_add(module)
        and not thread.uses_threadgroup_memory(module)
        and not build.operations
    )
    return _Sums(kinds, is_light, privatize_atomics.adds_may_be_rare(module))
