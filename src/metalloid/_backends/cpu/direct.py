"""Gives a direct call that is repeated the code that a graph would get, with its sizes and integers compiled in.

The calls of one kernel over one grid are watched for what they have in common. That code is taken as soon as it is
found built. Otherwise it is built once the calls have taken about as long as the build will, so that a short loop, or
one whose sizes keep changing, pays for nothing. Each call is then compared with what the code assumes.
"""

import ctypes
import weakref
from dataclasses import replace

import numpy as np

from metalloid._backends.base import PreparedLaunch
from metalloid._backends.block import Variant
from metalloid._backends.commands import Dispatch, ResourceArray
from metalloid._backends.programs import Programs
from metalloid._msl.types import Pointer, resources_in
from metalloid._util import align_up

from .pool import STEP, the_pool
from .program import CpuProgram
from .shapes import with_cut

WANTS_A_LOOK = 2**64 - 2
_FIRST_LOOK = 4  # calls
_SECONDS_WORTH_A_BUILD = 0.2
_FIRST, _CHANGED, _MASK, _ASSUMED = range(4)


class _Watch(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_uint64)
        for name in (
            "bytes",
            "address_count",
            "calls",
            "next_look",
            "were_apart",
            "is_promoted",
            "needs_apart",
            "pool",
            "suited",
        )
    )


class DirectCalls:
    """Its native part is watch.h."""

    def __init__(self, programs: Programs[CpuProgram], general: Variant, first: Dispatch) -> None:
        self._programs, self._variant, self._grid = programs, general, first.grid
        self._entry, self._pool = weakref.ref(first.entry), the_pool()
        self._general = self._promoted = programs.get(first.entry, general)
        self.layout = layout = self._general.layout
        offsets = [slot.offset for slot in layout.slots if slot.holds in ("address", "texture")]
        watch = _Watch(align_up(layout.size, 8), len(offsets), 0, _FIRST_LOOK, not _has_hidden_buffers(first))
        watch.pool = self._pool.address
        head = self._general.step_for(first.grid) * 2 + bytes(watch)
        self._memory = bytearray(head + bytes(4 * watch.bytes) + np.array(offsets, np.uint64).tobytes())
        self._watch = _Watch.from_buffer(self._memory, 2 * STEP.size)
        self._rows = np.frombuffer(self._memory, np.uint8, 4 * watch.bytes, len(head)).reshape(4, -1)
        self._address = (ctypes.addressof(self._watch) - 2 * STEP.size).to_bytes(8, "little")

    def launch_of(self, dispatch: Dispatch) -> bytes:
        return self._address + self.layout.pack(dispatch)[0].ljust(self._watch.bytes, b"\0")

    def send(self, launch: bytes) -> None:
        with self._pool.lock:
            if item := self._pool.dispatch(self._pool.address, launch, 0):
                self._finish(item, launch)

    def prepared(self, dispatch: Dispatch) -> PreparedLaunch:
        pool, offsets = self._pool, [len(self._address) + slot.offset for slot in self.layout.slots]
        return PreparedLaunch(
            self.launch_of(dispatch), offsets, self.send, pool.native_launch, self._finish, pool.lock
        )

    def _finish(self, item: int, launch: bytes) -> None:
        item %= 2**64  # the call cache gives it signed
        while self.goes_on(item) and (item := self._pool.dispatch(self._pool.address, launch, item)):
            pass

    def goes_on(self, item: int) -> bool:
        """Acts on what a native call gave. The caller holds the pool's lock."""
        self._pool.raise_fault()
        if item == WANTS_A_LOOK:
            self._look()
        return item != WANTS_A_LOOK

    def _look(self) -> None:
        entry, watch, rows = self._entry(), self._watch, self._rows
        assert entry
        watch.next_look = watch.calls + watch.calls // 2
        known = self.layout.unchanged_bytes(
            rows[_FIRST].tobytes(), set(np.flatnonzero(rows[_CHANGED]).tolist())
        )
        variant = replace(
            with_cut(self._variant, self._grid, ()),
            known=known,
            is_specialised=True,
            are_buffers_apart=bool(watch.were_apart),
        )
        is_earned = watch.calls * self._general.seconds_for(self._grid) >= _SECONDS_WORTH_A_BUILD
        is_built = self._programs.has(entry, variant) or CpuProgram.is_cached(entry, variant)
        if (is_built or is_earned) and self._programs.may_specialise(entry, variant):
            self._promoted, watch.is_promoted = self._programs.get(entry, variant), False
            self._memory[STEP.size : 2 * STEP.size] = self._promoted.step_for(self._grid)
            rows[_MASK], rows[_ASSUMED] = 0, rows[_FIRST]
            rows[_MASK, [at for at, _ in known]] = 0xFF
            watch.needs_apart, watch.is_promoted = watch.were_apart, True
            watch.calls, watch.next_look = 1, _FIRST_LOOK


def _has_hidden_buffers(dispatch: Dispatch) -> bool:
    types = (parameter.type for parameter in dispatch.entry.signature.parameters)
    return any(isinstance(each, ResourceArray) for each in dispatch.bindings) or any(
        any(resources_in(each.target)) for each in types if isinstance(each, Pointer)
    )
