// Ways in which groups hand data on within one dispatch. In each, the group with the last ticket writes the sum of
// `g + round` over all groups g.
#include <metal_stdlib>
using namespace metal;

#define RELAXED memory_order_relaxed
#define PLACES constant uint& round, uint g [[threadgroup_position_in_grid]], uint n [[threadgroups_per_grid]], \
               uint l [[thread_index_in_threadgroup]]

template <class Parts> uint sum_of(Parts parts, uint n) {
    uint sum = 0;
    for (uint i = 0; i < n; i++) sum += parts[i];
    return sum;
}

kernel void after_barrier(device uint* parts, device atomic_uint* ticket, device uint* total, PLACES) {
    if (l == 33) parts[g] = g + round;
    threadgroup_barrier(mem_flags::mem_device);
    if (l == 0 && atomic_fetch_add_explicit(ticket, 1, RELAXED) == n - 1) *total = sum_of(parts, n);
}

kernel void after_simd_barrier(device uint* parts, device atomic_uint* ticket, device uint* total, PLACES) {
    if (l == 1) parts[g] = g + round;
    simdgroup_barrier(mem_flags::mem_device);
    if (l == 0 && atomic_fetch_add_explicit(ticket, 1, RELAXED) == n - 1) *total = sum_of(parts, n);
}

// One thread takes the ticket, and another reads.
kernel void after_fence(device uint* parts, device atomic_uint* ticket, device uint* total, PLACES) {
    threadgroup bool is_last;
    if (l == 0) {
        parts[g] = g + round;
        atomic_thread_fence(mem_flags::mem_device, memory_order_seq_cst);
        is_last = atomic_fetch_add_explicit(ticket, 1, RELAXED) == n - 1;
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (is_last && l == 40) *total = sum_of(parts, n);
}

kernel void by_compare_exchange(device uint* parts, device atomic_uint* ticket, device uint* total, PLACES) {
    if (l == 33) parts[g] = g + round;
    threadgroup_barrier(mem_flags::mem_device | mem_flags::mem_threadgroup);
    uint mine = 0;
    while (l == 0 && !atomic_compare_exchange_weak_explicit(ticket, &mine, mine + 1, RELAXED, RELAXED)) {}
    if (l == 0 && mine == n - 1) *total = sum_of(parts, n);
}

// The data are atomics too, and lie in the ticket's buffer.
kernel void of_atomics(device uint*, device atomic_uint* ticket, device uint* total, PLACES) {
    if (l == 33) atomic_fetch_add_explicit(ticket + 64, g + round, RELAXED);
    threadgroup_barrier(mem_flags::mem_device);
    if (l == 0 && atomic_fetch_add_explicit(ticket, 1, RELAXED) == n - 1) {
        *total = atomic_load_explicit(ticket + 64, RELAXED);
    }
}

void take_ticket(device uint* parts, device atomic_uint* ticket, device uint* total, uint n, uint depth) {
    if (depth) take_ticket(parts, ticket, total, n, depth - 1);
    else if (atomic_fetch_add_explicit(ticket, 1, RELAXED) == n - 1) *total = sum_of(parts, n);
}

kernel void in_recursion(device uint* parts, device atomic_uint* ticket, device uint* total, PLACES) {
    if (l == 33) parts[g] = g + round;
    threadgroup_barrier(mem_flags::mem_device);
    if (l == 0) take_ticket(parts, ticket, total, n, g % 2);
}
