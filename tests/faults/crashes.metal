// Each kernel is sound while `bad` is 0.
#include <metal_stdlib>
using namespace metal;

#define KERNEL(name) kernel void name(device int* a, constant long& bad, uint i [[thread_position_in_grid]])
constant long far = 1l << 44;

KERNEL(bump) { a[i] += 1; }
KERNEL(wild_write) { a[i + bad * far] = 1; }
KERNEL(wild_read) { a[i] = a[i + bad * far]; }
KERNEL(null_write) {
    device int* p = nullptr;
    if (bad) p[i] = 1;
}
KERNEL(trap) { if (bad) __builtin_trap(); }
KERNEL(asserts) { assert(!bad); }

int depth(device int* a, long n) {
    volatile int kept[4] = {a[0]};
    return n ? depth(a, n - 1) ^ kept[n & 3] : 0;
}
KERNEL(recursion) { a[i] = depth(a, bad * far); }

int large(device int* a) {
    int local[1 << 26];
    for (int k = 0; k <= a[0]; k++) local[k] = k;
    return local[a[1]];
}
KERNEL(huge_local) { a[i] = large(a); }

KERNEL(roomy) {
    int local[1 << 18];
    for (int k = 0; k < 1 << 18; k++) local[k] = k;
    a[i] = local[a[i] + 200000];
}

// On arm64 only a function that calls another keeps its return address on the stack, where an overrun can reach it.
KERNEL(smashes_stack) {
    volatile int local[4];
    for (long k = 0; k < bad * 1000; k++) local[k] = -1;
    a[i] = depth(a, bad);
}

KERNEL(past_threadgroup) {
    threadgroup int tile[64];
    for (long k = i % 64; k < 64 + bad * far; k += 64) tile[k] = 1;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    a[i] = tile[63 - i % 64];
}

// Slow enough to be shared out, and only the last thread is wrong.
kernel void last_thread(device int* a, constant long& bad, uint i [[thread_position_in_grid]],
                        uint n [[threads_per_grid]]) {
    uint x = i;
    for (int k = 0; k < 200; k++) x = x * x + 1;
    a[i] = x + depth(a, i == n - 1 ? bad * far : 0);
}

KERNEL(traps_at_three) { if (++a[i] == 3) __builtin_trap(); }

kernel void fill_range(device int* a, constant long& first, constant long& last) {
    for (long k = first; k < last; k++) a[k] = -1;
}
