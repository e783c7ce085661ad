"""The fences that keep a hand-over in order on arm64 and CUDA, which no run on x86 can miss."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from metalloid._backends.base import MergeLimits
from metalloid._backends.block import usual_variant
from metalloid._backends.cpu.codegen import listing
from metalloid._backends.cuda.codegen import generate_ptx
from metalloid._msl.toolchain.jit import Processor
from metalloid._optimize.plan import Plan

M1 = Processor("arm64-apple-darwin24.0.0", "apple-m1")
SOURCE = (
    (Path(__file__).parents[1] / "conformance" / "hand_overs.metal").read_text()
    + """
#define DEVICE_BARRIER threadgroup_barrier(mem_flags::mem_device)
#define TICKET atomic_fetch_add_explicit(ticket, 1, RELAXED)
#define KERNEL(name) kernel void name(device uint* a, device uint* b, device atomic_uint* ticket, PLACES)
struct Held { device uint* parts; device atomic_uint* ticket; };

kernel void in_argument_buffer(constant Held& held, PLACES) {
    held.parts[g] = g;
    DEVICE_BARRIER;
    if (atomic_fetch_add_explicit(held.ticket, 1, RELAXED) == n) held.parts[n] = held.parts[l];
}
KERNEL(by_flag) {
    if (g == 0) a[l] = l;
    DEVICE_BARRIER;
    if (g == 0) atomic_store_explicit(ticket, 1, RELAXED);
    else if (atomic_load_explicit(ticket, RELAXED)) b[g] = a[l];
}
KERNEL(clears_what_was_read) { b[g] = a[0]; DEVICE_BARRIER; if (TICKET == n) a[0] = 0; }
KERNEL(one_array_twice) { a[g] = g; DEVICE_BARRIER; if (TICKET == n) a[n] = b[l]; }
KERNEL(within_a_group) {
    threadgroup atomic_uint arrived;
    threadgroup uint tile[64];
    tile[l] = a[l];
    atomic_thread_fence(mem_flags::mem_threadgroup, memory_order_seq_cst, thread_scope_threadgroup);
    if (atomic_fetch_add_explicit(&arrived, 1, RELAXED) == 63) b[g] = tile[round];
}

kernel void bump(device uint* a, uint i [[thread_position_in_grid]]) { a[i]++; }
kernel void first(device uint* total, const device uint* a) { *total = a[0] + a[4095]; }
kernel void slot(device uint* out, const device uint* a, device atomic_uint* ticket,
                 uint i [[thread_position_in_grid]]) {
    out[i] = a[i ^ 1] + TICKET;
}

KERNEL(no_atomic) { a[l] = l; DEVICE_BARRIER; b[l] = a[63 - l]; }
KERNEL(no_device_barrier) { a[g] = g; threadgroup_barrier(mem_flags::mem_threadgroup); b[TICKET] = a[g]; }
KERNEL(result_unused) { a[l] = l; DEVICE_BARRIER; TICKET; b[l] = a[63 - l]; }
KERNEL(ticket_comes_first) { uint t = TICKET; a[t] = l; DEVICE_BARRIER; b[l] = a[t ^ 1]; }
KERNEL(compaction) {
    threadgroup uint tile[64];
    tile[l] = a[64 * g + l];
    threadgroup_barrier(mem_flags::mem_device | mem_flags::mem_threadgroup);
    if (tile[63 - l]) b[TICKET] = tile[63 - l] + a[l];
}
KERNEL(sum_by_compare_exchange) {
    a[g] = g;
    DEVICE_BARRIER;
    uint old = 0;
    while (!atomic_compare_exchange_weak_explicit(ticket, &old, old + l, RELAXED, RELAXED)) {}
}
KERNEL(slots_in_a_group) {
    threadgroup atomic_uint next;
    a[l] = l;
    threadgroup_barrier(mem_flags::mem_device | mem_flags::mem_threadgroup);
    b[atomic_fetch_add_explicit(&next, 1, RELAXED)] = a[63 - l];
}
"""
)
BETWEEN_GROUPS = """after_barrier after_simd_barrier after_fence by_compare_exchange of_atomics in_recursion
    in_argument_buffer by_flag clears_what_was_read one_array_twice""".split()  # noqa: SIM905
NOTHING_HANDED_ON = """no_atomic no_device_barrier result_unused ticket_comes_first compaction
    sum_by_compare_exchange slots_in_a_group""".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def lib(cpu):
    return cpu.compile(SOURCE)


def ptx_steps(entry):
    """F for a fence of the device, f for one of the block, and A for an atomic, in the order of the text."""
    ptx = generate_ptx(entry, usual_variant(entry), 70, "k")
    ptx = ptx.replace("atom.acq_rel.gpu.", "fence.gpu;\natom.\nfence.gpu;")
    steps = re.findall(r"^\s*(?:(atom|red|ld\.relaxed|st\.relaxed)\.|(?:fence|membar)\S*\.(\w+);)", ptx, re.M)
    return "".join("A" if atomic else "f" if scope == "cta" else "F" for atomic, scope in steps)


def arm_fences(kernel):
    return set(re.findall(r"^\tdmb\t(\w+)", listing(kernel._entry, processor=M1), re.M))


@pytest.mark.parametrize("name", BETWEEN_GROUPS)
def test_a_hand_over_is_released_and_acquired(lib, name):
    steps = ptx_steps(lib[name]._entry)
    assert "FA" in steps and "AF" in steps
    assert arm_fences(lib[name]) == {"ish", "ishld"}


def test_the_kernels_own_fence_is_not_doubled(lib):
    assert ptx_steps(lib.after_fence._entry) == "FAF"


def test_a_hand_over_within_a_group_is_acquired_where_its_threads_run_apart(lib):
    assert ptx_steps(lib.within_a_group._entry) == "FAf"
    assert "ishld" not in arm_fences(lib.within_a_group)


@pytest.mark.parametrize("name", NOTHING_HANDED_ON)
def test_a_kernel_that_hands_nothing_on_has_no_fence(lib, name):
    assert set(ptx_steps(lib[name]._entry)) <= {"A"}


def fused_steps(cpu, work):
    """Of the one kernel that a GPU would get for the work."""
    with cpu.record(optimize=False) as graph:
        work()
    limits = MergeLimits(
        "ir", 1024, 256, units=100, launch_work=200_000, chip_bytes=32 << 10, cache_bytes=1 << 25
    )
    allocate = partial(cpu._backend.allocate, zeroed=True)
    (launch,) = Plan(graph._recording.commands, limits, None, allocate=allocate).commands
    return ptx_steps(launch.entry)


def test_a_fused_kernels_own_ticket_is_fenced(cpu, lib):
    a, total = cpu.zeros(1 << 16, np.uint32), cpu.zeros(1, np.uint32)
    assert "FAF" in fused_steps(cpu, lambda: (lib.bump(a, threads=a.size), lib.first(total, a, threads=1)))


def test_the_barriers_between_fused_kernels_bring_no_fence(cpu, lib):
    a, out, ticket = (cpu.zeros(count, np.uint32) for count in (256, 256, 1))
    steps = fused_steps(cpu, lambda: (lib.bump(a, threads=256), lib.slot(out, a, ticket, threads=256)))
    assert steps == "A"


def test_a_hand_over_keeps_its_fences_in_a_fused_kernel(cpu, lib):
    a, parts, ticket, total = (cpu.zeros(count, np.uint32) for count in (256, 4, 1, 1))

    def work():
        lib.bump(a, threads=256)
        lib.after_barrier(parts, ticket, total, 0, groups=4, group_size=64)

    assert "FAF" in fused_steps(cpu, work)
