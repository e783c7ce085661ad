"""What both Python and C++ must know is defined in each, and compared here by having clang assert it."""

import ctypes
import re
import struct
from pathlib import Path
from typing import get_args

import pytest

import metalloid
from metalloid import _formats
from metalloid._arguments import call_cache
from metalloid._backends import assertions, block, commands, draws, linear, log
from metalloid._backends.check import records, tables
from metalloid._backends.check.passes import (
    instrument,
    marks,
    non_finite,
    overflow,
    reductions,
    unset,
    waiting,
)
from metalloid._backends.cpu import direct, faults, pool, replay, timing
from metalloid._backends.cpu.passes import state_machine
from metalloid._backends.cuda import shapes
from metalloid._backends.cuda.passes import hoist_loads
from metalloid._msl.ir import slots
from metalloid._msl.passes import symbols
from metalloid._msl.toolchain import clang
from metalloid._optimize.analysis import dependences, residuals, stages, tracers

PACKAGE = Path(metalloid.__file__).parent


def packed(name, layout, fields, *, start=0, is_whole=True):
    """A struct.Struct against a C++ struct. In `fields`, "a[3]" stands for three."""
    members = []
    for field in fields.split():
        member, _, count = field.removesuffix("]").partition("[")
        members += [f"{member}[{i}]" for i in range(int(count))] if count else [member]
    codes = "".join(code * int(count or 1) for count, code in re.findall(r"(\d*)(\w)", layout.format))
    found = {f"sizeof({name})": layout.size} if is_whole else {}
    for i, member in zip(range(len(codes.rstrip("x"))), members, strict=True):
        found[f"__builtin_offsetof({name}, {member})"] = start + struct.calcsize(f"<{codes[:i]}")
        found[f"sizeof({name}::{member})"] = struct.calcsize(f"<{codes[i]}")
    return found


def words(name, fields, **options):
    """For a struct that Python treats as an array of 64-bit words."""
    return packed(name, struct.Struct(f"<{len(fields.split())}Q"), fields, **options)


def mirrored(name, structure):
    found = {
        f"__builtin_offsetof({name}, {field})": getattr(structure, field).offset
        for field, _ in structure._fields_
    }
    return {f"sizeof({name})": ctypes.sizeof(structure), **found}


def numbered(names, prefix=""):
    return {f"int({prefix}{name})": number for number, name in enumerate(names)}


def enumerated(enum):
    return {member.name.lower(): member.value for member in enum}


def cpu_runtime():
    return {
        **packed("Step", pool.STEP, "kind run arguments items amount cost"),
        **enumerated(pool.Kind),
        **packed(
            "Progress",
            replay._PROGRESS,
            "step item passes_left has_new_values sets_pace refused",
            is_whole=False,
        ),
        "sizeof(Progress)": replay._PROGRESS.size + replay._PACE_BYTES,
        **packed("Field", replay._FIELD, "place bytes ahead"),
        **packed("Tiles", replay._TILES, "tile passes stage_count"),
        **packed(
            "Stage",
            replay._STAGE,
            "run arguments argument_bytes threads unit first_shift shift_count "
            "first_slab slab_threads lag range_offset",
        ),
        **packed("Bands", replay._BANDS, "slabs count stride lag passes stage_count is_ring are_gaps"),
        "__builtin_offsetof(Stage, threads)": replay._STAGE_THREADS_AT,
        "running_stage_at": pool.THREADGROUP_CAPACITY - 8,
        **packed("Shift", replay._SHIFT, "offset bytes ahead per_pass"),
        **mirrored("Fault", faults.Fault),
        **mirrored("Watch", direct._Watch),
        **numbered(("first", "changed", "mask", "assumed"), "Watch::"),
        "__builtin_offsetof(DirectCalls, watch)": 2 * pool.STEP.size,
        "start_count": pool.START_COUNT,
        "~wants_a_look": 2**64 - 1 - direct.WANTS_A_LOOK,
        **packed(
            "Pool",
            pool._SETTINGS,
            "scratch scratch_bytes stack_top stack_bytes size clock",
            start=ctypes.sizeof(faults.Fault),
            is_whole=False,
        ),
        **words("Platform", " ".join(faults._Layouts._fields), start=32, is_whole=False),
        "__builtin_offsetof(Pool, handlers_checked)": pool._HANDLERS_CHECKED_AT,
        "max_workers": pool._MAX_WORKERS,
        "sizeof(Cost)": pool.COST_BYTES,
        "__builtin_offsetof(Log, laps)": 8 * timing._HEAD_WORDS,
        "sizeof(Log::laps[0])": 8 * timing._LAP_WORDS,
    }


def cpu_glue():
    kinds = ("barrier", "join", "shuffle", "ballot", "reduce", "exclusive", "inclusive", "matrix")
    return {
        **packed("Grid", block.GRID, "threads[3] group_size[3] groups[3] first_group[3]"),
        **packed("Report", assertions._REPORT, "failure kernel"),
        **packed("FailedAssert", assertions.FAILURE, "count kernel line position[3] length text[1000]"),
        **packed("LogMessage", log.MESSAGE, "ticket value_bytes format_bytes bytes[1000]"),
        "sizeof(LogRing)": log.LOG_BYTES,
        "__builtin_offsetof(LogRing, messages)": log.COUNTS.size,
        **{f"__mt_meet_{kind}": getattr(symbols, kind.upper()) for kind in kinds},
        "__mt_meet_mask": symbols.KIND_MASK,
        "finished": state_machine.FINISHED,
        "max_threads": state_machine.MAX_THREADS,
    }


def cuda_runtime():
    driver = pytest.importorskip("metalloid._backends.cuda.driver", exc_type=metalloid.DeviceError)
    from metalloid._backends.cuda.program import LAUNCH

    calls = {
        "cuCtxGetCurrent": "current_context",
        "cuCtxPushCurrent": "push_context",
        "cuCtxPopCurrent": "pop_context",
        "cuLaunchKernel": "launch_kernel",
        "cuStreamQuery": "query_stream",
        "cuGraphAddKernelNode": "add_kernel_node",
        "cuGraphAddDependencies": "add_edges",
        "cuGraphLaunch": "launch_graph",
    }
    return {
        **packed(
            "Launch", LAUNCH, "driver function shape.grid[3] shape.block[3] shape.shared_bytes signal_offset"
        ),
        **words(
            "Driver",
            f"context stream {' '.join(calls[name] for name in driver._NATIVE_CALLS)} "
            "signal.word signal.finished",
            is_whole=False,
        ),
        "sizeof(Driver) - __builtin_offsetof(Driver, awaited)": driver._AWAITED_FROM_END,
        "__builtin_offsetof(Driver, signalled)": 8 * (len(calls) + 5),
        "__builtin_offsetof(Driver, forked)": 8 * (len(calls) + 7),
        "sizeof(Driver)": 8 * (len(calls) + 8),
        "sizeof(Signal)": shapes.SIGNAL_BYTES,
        "not_ready": driver.NOT_READY,
    }


def cuda_stamp():
    clock = pytest.importorskip("metalloid._backends.cuda.clock", exc_type=metalloid.DeviceError)
    return packed("Stamp", clock._STAMP, "slot gate ticket launch_gate turn")


def checker():
    return {
        **mirrored("Object", records.Object),
        **mirrored("Event", records.Event),
        **mirrored("Launch", records.Launch),
        **enumerated(records.Space),
        **enumerated(records.Cause),
        **enumerated(records.Mistake),
        **numbered(("reading", "writing", "atomic_reading", "atomic_writing")),
        **numbered(tables.FAST_FUNCTIONS, "fast_"),
        "atomic_writing": records.Kind.ATOMIC_WRITE,
        "max_events": records.MAX_EVENTS,
        "traced_objects": records.TRACED_OBJECTS,
        "sizeof(Stamp)": records.STAMP_BYTES,
        "sizeof(Hooks)": records.HOOKS_BYTES,
        "finished": state_machine.FINISHED,
        "dummy_bytes": instrument._DUMMY_BYTES,
        "[] { Stamp stamp{}; return --stamp.place + 1; }()": tables._MAX_PLACES,
        f"Site{{{1 << instrument._ALIGNMENT_SHIFT}}}.alignment()": 2,
        f"Site{{{instrument._ONLY_COPIED}}}.is_only_copied()": True,
        f"Site{{{instrument._READS}}}.reads()": True,
        f"Site{{{instrument._WRITES}}}.writes()": True,
        f"Site{{{instrument._RESULT_USED}}}.result_is_used()": True,
        f"Site{{{waiting._POLLS}}}.polls()": True,
        "sizeof(Operands)": records.OPERANDS_BYTES,
        "loop_bound": records.LOOP_BOUND,
        "(1 << variable_bits) - 1": marks.MAX_VARIABLES,
        "max_reductions": reductions.MAX_REDUCTIONS,
        "unset_value": unset.UnsetValues.shared_as,
        "non_finite_value": non_finite.NonFiniteValues.shared_as,
        "__mt_float": non_finite._SIMD_FLOAT,
        **{
            name: list(overflow._OPERATIONS).index(opcode)
            for name, opcode in {
                "adding": "add",
                "shifting": "shl",
                "narrowing": "trunc",
                "remainder": "urem",
            }.items()
        },
    }


def textures():
    inside = "metal::__mt::textures::"
    cpp_names = {"unorm_srgb": "srgb", "float": "real", "uint": "unsigned_integer", "sint": "signed_integer"}
    return {
        **packed(f"{inside}image", linear._ADDRESS_AND_SIZES, "data width height depth", is_whole=False),
        **numbered(get_args(commands.AddressMode), "metal::address::"),
        **numbered(get_args(commands.BorderColour), "metal::border_color::"),
        **packed(
            f"{inside}sampler_state",
            struct.Struct(f"<{slots.SAMPLER_BYTES}B"),
            "address_modes[3] magnifies_linearly minifies_linearly in_pixels border reduces",
        ),
        **numbered(
            (cpp_names.get(name, name) for name in get_args(_formats.Encoding)), f"{inside}encoding::"
        ),
        f"sizeof({inside}image)": slots.DESCRIPTOR_BYTES,
        f"__builtin_offsetof({inside}image, format)": slots.FORMAT_BYTES.start,
    }


def typed(name, dtype):
    found = {f"__builtin_offsetof({name}, {field})": dtype.fields[field][1] for field in dtype.names}
    return {f"sizeof({name})": dtype.itemsize, **found}


def tallies():
    return {
        **mirrored("Tracker", dependences._Tracker),
        **mirrored("List", tracers.List),
        **typed("Access", tracers.ACCESS),
        **typed("Site", tracers.SITE),
        **typed("Residual", residuals.RESIDUAL),
        **typed("Residuals", residuals.RESIDUALS),
        **words("Window", "cells bytes start last_cell cell_bits"),
        **packed("Marks", struct.Struct("<4q"), "bits[2] start end"),
        "sizeof(Cell)": dependences._CELL_BYTES,
        "window_bits": stages._WINDOW_BITS,
        "max_residuals": residuals.MAX_RESIDUALS,
        "int(from_data)": stages.FROM_DATA,
        "int(from_live_value)": stages.FROM_LIVE_VALUE,
    }


SHARED = {
    "_arguments/call_cache.cpp": lambda: {
        **packed(
            "CachedCall",
            call_cache._CACHED_CALL,
            "blank launch native_launch on_status acquire release count",
        ),
        **packed("Step", call_cache._STEP, "kind offset size low high helper"),
        **{
            kind: getattr(call_cache, f"_{kind.upper()}")
            for kind in ("array", "integer", "real", "other", "texture")
        },
    },
    "_backends/cpu/runtime.cpp": cpu_runtime,
    "_backends/cpu/resumable.cpp": cpu_glue,
    "_backends/cuda/runtime.cpp": cuda_runtime,
    "_backends/cuda/stamp.cpp": cuda_stamp,
    "_backends/cuda/timing.cpp": lambda: words("Bracket", "launch gate clock sending submitted"),
    "_backends/cuda/entry.cpp": lambda: {
        "max_block_depth": shapes._MAX_BLOCK_DEPTH,
        "max_threads": shapes.MAX_THREADS,
    },
    "_backends/cuda/steering.h": lambda: packed(
        "Steering", shapes.STEERING, "gate counts refusal turn axes number only_opens"
    ),
    "_backends/cuda/fetched.h": lambda: {
        "coarseness": shapes._COARSENESS,
        "sizeof(Fetched::places[0])": hoist_loads.PLACE_BYTES,
        "sizeof(Fetched)": hoist_loads.MAX_FETCHED * hoist_loads.PLACE_BYTES,
    },
    "_backends/check/runtime.cpp": checker,
    "_msl/include/prelude.h": textures,
    "_optimize/analysis/tallies.cpp": tallies,
}


def disagreements(file, expected):
    asserts = "".join(
        f"static_assert(({expression}) == {int(value)});\n" for expression, value in expected.items()
    )
    arguments = [*clang.IR_FLAGS, "-fsyntax-only", "-D__MT_FAST_MATH=0", "-D__MT_SWIZZLES=", "-w", "-"]
    result = clang.run(arguments, subject=file, text=f'#include "{PACKAGE / file}"\n{asserts}')
    return "" if result.succeeded else result.messages


@pytest.mark.parametrize("file", SHARED)
def test_python_and_cpp_agree(file):
    assert disagreements(file, SHARED[file]()) == ""


def test_a_disagreement_is_seen():
    swapped = packed("Field", replay._FIELD, "bytes place ahead")
    assert "static assertion failed" in disagreements("_backends/cpu/runtime.cpp", swapped)


def test_a_draws_pass_is_as_its_kernel_declares_it(cpu):
    text = (PACKAGE / "_msl/draw/setup.metal").read_text()
    declared = re.search(r"struct Pass \{(.*?)Interpolation", text, re.DOTALL)[1]
    lib = cpu.compile(f"struct Pass {{{declared}}}; kernel void k(constant Pass& p) {{}}")
    assert lib.dtype("Pass").names == ("width", "height", "triangles", "is_strip", "slot_count")
    assert lib.dtype("Pass").itemsize == draws._PASS.size
