// The group with the last ticket adds up what the others wrote, in the form that the specification asks for.
#include <metal_stdlib>
using namespace metal;

#if __METAL_VERSION__ >= 320
kernel void last_adds_up(coherent(device) device uint* parts, device atomic_uint* ticket, device uint* totals,
                         constant uint& turn, uint group [[threadgroup_position_in_grid]],
                         uint groups [[threadgroups_per_grid]], uint local [[thread_index_in_threadgroup]]) {
    if (local != 0) return;
    parts[group] = group + turn;
    atomic_thread_fence(mem_flags::mem_device, memory_order_seq_cst, thread_scope_device);
    if (atomic_fetch_add_explicit(ticket, 1, memory_order_relaxed) != groups - 1) return;
    atomic_thread_fence(mem_flags::mem_device, memory_order_seq_cst, thread_scope_device);
    uint sum = 0;
    for (uint each = 0; each < groups; each++) sum += parts[each];
    totals[turn] = sum;
}
#endif
