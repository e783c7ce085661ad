// A kernel for each way in which the planner rewrites a graph. plans.py has what each should give.
#include <metal_stdlib>
using namespace metal;

kernel void step(device uint* a, uint i [[thread_position_in_grid]]) { a[i] = a[i] * 3 + i; }

kernel void group_sums(device uint* sums, const device uint* in, threadgroup uint* parts,
                       uint i [[thread_position_in_grid]], uint group [[threadgroup_position_in_grid]],
                       uint local [[thread_position_in_threadgroup]], uint lane [[thread_index_in_simdgroup]],
                       uint part [[simdgroup_index_in_threadgroup]], uint count [[simdgroups_per_threadgroup]]) {
    uint sum = simd_sum(in[i]);
    if (lane == 0) parts[part] = sum;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (local != 0) return;
    for (uint each = 0; each < count; each++) sums[group] += parts[each];
}

// Its addresses come from data.
kernel void chase(device uint* out, const device uint* in, uint i [[thread_position_in_grid]],
                  uint count [[threads_per_grid]]) {
    out[i] = in[in[i] % count] + i;
}

kernel void spread(device uint* next, const device uint* u, uint2 p [[thread_position_in_grid]],
                   uint2 size [[threads_per_grid]]) {
    if (any(p == 0) || any(p == size - 1)) return;
    uint i = p.y * size.x + p.x;
    next[i] = u[i] + 2 * u[i - 1] + 3 * u[i + 1] + 5 * u[i - size.x] + 7 * u[i + size.x];
}
