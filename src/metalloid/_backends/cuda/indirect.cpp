// Runs a grid whose groups are counted in the device's memory. CUDA fixes the blocks at the launch, so each of them
// takes one group after another.

#include "steering.h"
#include "warps.h"

// Set by codegen.py.
extern "C" const int __mt_counts_lanes;
extern "C" const int __mt_threads_meet;  // or share threadgroup memory

// A thread that has finished its group cannot exit, so it goes through the others' barriers with them.
static INLINE bool meet_at_barrier(bool is_running) {
    gather_for_barrier(__mt_counts_lanes);
    uint any;
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; barrier.red.or.pred p, 0, p; selp.u32 %0, 1, 0, p; }"
                 : "=r"(any) : "r"(uint(is_running)) : "memory");
    return any;
}

EXPORT ulong __mt_rendezvous(const Thread*, int number, int operation, uint a, uint b, uint c, uint d, uint e, uint f) {
    if (operation == __mt_meet_barrier) return meet_at_barrier(true), 0;
    return meet(number, operation, {a, b, c, d, e, f}, __mt_counts_lanes);
}

// Gives how many groups there are.
static INLINE ulong count_groups(Grid& grid, const Steering& steering) {
    bool fits = true;
#pragma unroll
    for (uint axis = 0; axis < 3; axis++) {
        grid.groups[axis] = axis < steering.axes ? in_global_memory(steering.counts)[axis] : 1;
        fits &= !__builtin_mul_overflow(grid.groups[axis], grid.group_size[axis], &grid.threads[axis]);
    }
    if (!grid.groups[0] || !grid.groups[1] || !grid.groups[2]) return 0;
    if (fits) return ulong(grid.groups[0]) * grid.groups[1] * grid.groups[2];
    if (__nvvm_read_ptx_sreg_ctaid_x() == 0 && __nvvm_read_ptx_sreg_tid_x() == 0 && !steering.refusal[0]) {
        steering.refusal[0] = steering.number;
#pragma unroll
        for (int axis = 0; axis < 3; axis++) steering.refusal[1 + axis] = grid.groups[axis];
    }
    return 0;
}

EXPORT void __mt_main(const char* arguments) {
    Thread thread;
    __mt_read_grid(arguments, &thread.grid);
    const uint *size = thread.grid.group_size, *groups = thread.grid.groups;
    const uint index = __nvvm_read_ptx_sreg_tid_x(), step = __nvvm_read_ptx_sreg_nctaid_x();
    const uint x = index % size[0], y = index / size[0] % size[1], z = index / size[0] / size[1];
    if (!wait_for_turn(arguments)) return;
    const ulong count = count_groups(thread.grid, steering_of(arguments));
#pragma clang loop unroll(disable)
    for (ulong number = __nvvm_read_ptx_sreg_ctaid_x(); number < count; number += step) {
        const ulong row = number < groups[0] ? 0 : number / groups[0], layer = row < groups[1] ? 0 : row / groups[1];
        thread.group[0] = number - row * groups[0], thread.group[1] = row - layer * groups[1], thread.group[2] = layer;
#pragma unroll
        for (int axis = 0; axis < 3; axis++) thread.size[axis] = size[axis];
        place_in_group(thread, x, y, z);
        __mt_thread(arguments, &thread, (char*)__mt_shared);
        while (__mt_threads_meet && number + step < count && meet_at_barrier(false)) {}
    }
}
