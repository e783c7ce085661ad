// A thread's place in its dispatch, and Metal's built-ins as functions of it. Shared by the back ends' glue.
#pragma once

#include "../_msl/include/rendezvous.h"
#include "basics.h"
#include "grid.h"
#include "reports.h"

struct Thread {
    Grid grid;
    uint position[3];
    uint local[3];
    uint group[3];
    uint size[3];  // of this group, which is smaller at the grid's edge
    uint index;    // in the group
    void* context;
};

extern "C" void __mt_read_grid(const char* arguments, Grid* grid);
extern "C" void __mt_thread(const char* arguments, const Thread* thread, char* threadgroup_memory);

EXPORT const void* __mt_builtin_unchanging(const void* address) { return address; }

INLINE uint volume(const uint* size) { return size[0] * size[1] * size[2]; }

INLINE uint parts(uint count, uint width) { return (count + width - 1) / width; }

INLINE void enter_group(Thread& thread, uint x, uint y, uint z) {
    const uint group[3] = {x, y, z};
#pragma unroll
    for (int axis = 0; axis < 3; axis++) {
        uint full = thread.grid.group_size[axis];
        thread.group[axis] = group[axis];
        thread.size[axis] = smaller(full, thread.grid.threads[axis] - group[axis] * full);
    }
}

INLINE void place_in_group(Thread& thread, uint x, uint y, uint z) {
    const uint local[3] = {x, y, z};
#pragma unroll
    for (int axis = 0; axis < 3; axis++) {
        thread.local[axis] = local[axis];
        thread.position[axis] = thread.group[axis] * thread.grid.group_size[axis] + local[axis];
    }
    thread.index = (z * thread.size[1] + y) * thread.size[0] + x;
}

#define BUILTIN(name, value) \
    EXPORT uint __mt_builtin_##name(const Thread* thread, int axis) { return value; }

BUILTIN(thread_position_in_grid, thread->position[axis])
BUILTIN(threads_per_grid, thread->grid.threads[axis])
BUILTIN(threadgroup_position_in_grid, thread->group[axis])
BUILTIN(thread_position_in_threadgroup, thread->local[axis])
BUILTIN(threadgroups_per_grid, thread->grid.groups[axis])
BUILTIN(threads_per_threadgroup, thread->size[axis])
BUILTIN(dispatch_threads_per_threadgroup, thread->grid.group_size[axis])
BUILTIN(grid_origin, 0)
BUILTIN(grid_size, thread->grid.threads[axis])
BUILTIN(thread_index_in_threadgroup, thread->index)
BUILTIN(threads_per_simdgroup, simd_width)
BUILTIN(thread_execution_width, simd_width)
BUILTIN(thread_index_in_simdgroup, thread->index % simd_width)
BUILTIN(simdgroup_index_in_threadgroup, thread->index / simd_width)
BUILTIN(simdgroups_per_threadgroup, parts(volume(thread->size), simd_width))
BUILTIN(dispatch_simdgroups_per_threadgroup, parts(volume(thread->grid.group_size), simd_width))
BUILTIN(thread_index_in_quadgroup, thread->index % quad_width)
BUILTIN(quadgroup_index_in_threadgroup, thread->index / quad_width)
BUILTIN(quadgroups_per_threadgroup, parts(volume(thread->size), quad_width))
BUILTIN(dispatch_quadgroups_per_threadgroup, parts(volume(thread->grid.group_size), quad_width))
