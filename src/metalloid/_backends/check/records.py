"""Mirrors the structs and enumerations of state.h and races.h in ctypes, so that Python can drive the run time."""

import ctypes
from enum import IntEnum
from typing import Any

Space = IntEnum("Space", "DEVICE THREADGROUP TEXTURE CONSTANT LOCAL", start=0)
Kind = IntEnum("Kind", "READ WRITE ATOMIC_READ ATOMIC_WRITE", start=0)
Cause = IntEnum("Cause", "WRONG_FLAGS SIMD_BARRIER_ONLY NO_BARRIER OTHER_GROUP NO_FENCE", start=0)
Mistake = IntEnum(
    "Mistake",
    "OUT_OF_BOUNDS MISALIGNED UNINITIALISED RACE REPEATED_WRITE ENDLESS_LOOP DEEP_RECURSION BAD_CALL "
    "SKIPPED_BARRIER INACTIVE_LANE FAST_MATH PAST_MEMBER UNSET_VARIABLE NON_FINITE WRAPPED_INTEGER "
    "PARTIAL_REDUCTION WAITING_FOR_GROUP ALIASED PAST_LAST_LAYER",
    start=0,
)

MAX_EVENTS = 256
TRACED_OBJECTS = 64
# Three stamps hold a write and two readers. Where each byte may have a writer of its own, there are four more.
WORD_SLOTS, BYTE_SLOTS = 3, 7
STAMP_BYTES = 8
EPOCHS = 1 << 33  # that a stamp can tell apart
HOOKS_BYTES = 26 * 8
OPERANDS_BYTES = 32
LOOP_BOUND = -2  # in place of an object


def _words(*lines: str) -> list[tuple[str, Any]]:
    return [(name, ctypes.c_int64) for line in lines for name in line.split()]


class Object(ctypes.Structure):
    _fields_ = _words(
        "base size space element is_fixed written stamps slots hits may_be_state last_writers",
        "low high writers write_place bytes_written bytes_read updates hottest update_place",
        "readers first_read last_read stride is_shared read_place output outputs_differ",
    )


class Event(ctypes.Structure):
    _fields_ = (
        *_words(
            "mistake object place other_place count group thread other_group other_thread kind other_kind",
            "offset size detail farthest inner_groups overwrites last_barrier target",
        ),
        ("operands", ctypes.c_int64 * 4),
    )


class Launch(ctypes.Structure):
    _fields_ = _words(
        "step arguments operations rendezvous_count objects object_count",
        "threadgroup_memory threadgroup_written threadgroup_bytes saved frames frame_bytes",
        "traces_outputs timeout clock events operands operation_count reduction_count is_counted_in_groups",
        "epoch event_count is_stopped",
        "writing_groups busy_groups last_busy_group redundant_threads repeats updates whole_reductions",
    )
