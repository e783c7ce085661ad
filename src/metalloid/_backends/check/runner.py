"""Hands one dispatch to the native run time (runtime.cpp), and returns the events and counts that it gathered."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from math import prod
from pathlib import Path

from metalloid._backends.base import Backend
from metalloid._backends.commands import Dispatch
from metalloid._errors import KernelError
from metalloid._msl.toolchain.jit import load_runtime
from metalloid._util import clock_number

from .memory import Scratchpad
from .objects import Addresses, ObjectTable, Subject
from .program import CheckProgram
from .records import EPOCHS, HOOKS_BYTES, MAX_EVENTS, OPERANDS_BYTES, Event, Launch
from .tables import SHADOWED_BYTES

_RUN, _HOOKS = "__mt_check_run", "__mt_check_hooks"
_MAX_LOCAL_BYTES = 2 << 30  # for the threads that are under way at one time
_LONGEST_TIMEOUT = 1e9
_MAX_THREADS = 1024


@dataclass(frozen=True)
class Run:
    """Valid until the next dispatch."""

    dispatch: Dispatch
    program: CheckProgram
    subjects: list[Subject]
    events: list[Event]
    totals: Launch
    timeout: float


class Runner:
    """The run time's state is global, so there is one of these, used by one thread at a time."""

    def __init__(self) -> None:
        self._code = load_runtime(Path(__file__).with_name("runtime.cpp"), (_RUN, _HOOKS))
        self._run = ctypes.PYFUNCTYPE(None, ctypes.POINTER(Launch))(self._code.address(_RUN))
        self.hooks = ctypes.string_at(self._code.address(_HOOKS), HOOKS_BYTES)
        self._events = (Event * MAX_EVENTS)()
        self._epoch = 0
        self._stamps, self._arguments, self._threadgroup, self._written, self._saved, self._frames = (
            Scratchpad() for _ in range(6)
        )
        self._operands = Scratchpad()

    def run(self, backend: Backend, program: CheckProgram, dispatch: Dispatch, timeout: float) -> Run:
        if self._epoch > EPOCHS // 2:
            self._epoch, self._stamps = 0, Scratchpad()
        block, threadgroup_bytes = program.layout.pack(dispatch)
        addresses = Addresses(
            self._arguments.reserve(len(block)),
            self._reserve_threadgroup(program, threadgroup_bytes),
            self._written.reserve(threadgroup_bytes),
        )
        ctypes.memmove(addresses.arguments, bytes(block), len(block))
        table, facts = ObjectTable(backend, program, dispatch, addresses, self._stamps), program.facts
        launch = Launch(
            step=program.address,
            operations=ctypes.addressof(program.sync_kinds),
            rendezvous_count=len(facts.sync_kinds),
            objects=ctypes.addressof(table.records),
            object_count=len(table.subjects),
            threadgroup_bytes=threadgroup_bytes,
            saved=self._saved.reserve(facts.saved_bytes),
            frames=self._reserve_frames(program, dispatch),
            frame_bytes=facts.tables.frame_bytes,
            traces_outputs=table.mark_possible_states(),
            timeout=int(min(timeout, _LONGEST_TIMEOUT) * 1e9),
            clock=clock_number(),
            events=ctypes.addressof(self._events),
            operands=self._operands.reserve(len(facts.tables.operations) * _MAX_THREADS * OPERANDS_BYTES),
            operation_count=len(facts.tables.operations),
            reduction_count=len(facts.tables.reductions),
            is_counted_in_groups=dispatch.grid.is_counted_in_groups,
            epoch=self._epoch,
            **addresses._asdict(),
        )
        try:
            self._run(launch)
        finally:
            self._epoch = launch.epoch
        return Run(dispatch, program, table.subjects, self._events[: launch.event_count], launch, timeout)

    def _reserve_threadgroup(self, program: CheckProgram, nbytes: int) -> int:
        """With room for its tags, of which none may be left from another kernel."""
        address = self._threadgroup.reserve(max(nbytes, 9 * SHADOWED_BYTES))
        for start in (1, 5) if program.facts.tables.shadows_threadgroup else ():
            ctypes.memset(address + start * SHADOWED_BYTES, 0, 4 * min(nbytes, SHADOWED_BYTES))
        return address

    def _reserve_frames(self, program: CheckProgram, dispatch: Dispatch) -> int:
        each = program.facts.tables.frame_bytes
        total = each * (prod(dispatch.grid.group) if program.facts.sync_kinds else 1)
        if total > _MAX_LOCAL_BYTES:
            signature = dispatch.entry.signature
            raise KernelError(
                f"{signature.name}(): the kernel at {signature.file}:{signature.line} has {each:,} bytes of "
                "local variables in each thread, far more than any GPU gives.\n"
                "Keep large arrays in a device buffer."
            )
        return self._frames.reserve(total)
