// What the two ways of running a kernel on the CPU share. Each defines
//
//     void __mt_run(const char* arguments, ulong begin, ulong end, char* scratch)
//
// which runs items begin to end of a dispatch. `scratch` belongs to the calling worker.
#pragma once

#include "../thread.h"

// Set by codegen.py.
extern "C" const uint __mt_lanes;  // the threads that run at once: 1 unless they have been vectorised
extern "C" const int __mt_flat_groups;

// A reference tells LLVM that the block can always be read, so an argument that is used only under a guard is
// still loaded once, outside the loop. A shorter block has the stack or an allocation's margin behind it.
struct alignas(16) Block {
    char bytes[4096];
};

EXPORT void* __mt_builtin_buffer(void* address) { return address; }

// Calls `body(first, last, y, z)` for each part of a row that threads `begin` to `end` take up.
template <class Body>
INLINE void each_row(const Grid& grid, ulong begin, ulong end, Body body) {
    const uint width = grid.threads[0];
    uint x = begin, y = 0, z = 0;
    if (begin >= width) {
        ulong row = begin / width;
        x = begin % width, y = row % grid.threads[1], z = row / grid.threads[1];
    }
    for (ulong left = end - begin; left > 0; x = 0) {
        uint count = smaller<ulong>(width - x, left);
        __builtin_assume(x + count <= width);
        __builtin_assume(y < grid.threads[1]);
        __builtin_assume(z < grid.threads[2]);
        [[clang::always_inline]] body(x, x + count, y, z);
        left -= count;
        if (++y == grid.threads[1]) y = 0, z++;
    }
}

INLINE void enter_numbered_group(Thread& thread, ulong number) {
    const uint* groups = thread.grid.groups;
    if (groups[1] == 1 && groups[2] == 1) return enter_group(thread, number, 0, 0);
    ulong row = number / groups[0];
    enter_group(thread, number % groups[0], row % groups[1], row / groups[1]);
}

// Calls `body(thread, number)` for each vector of a group, with the thread in its first lane.
template <class Body>
INLINE void each_in_group(const Thread& first, Body body) {
    const uint* size = first.size;
    uint x = 0, y = 0, z = 0;
#pragma clang loop vectorize(disable) unroll(disable)
    for (uint number = 0; number < parts(volume(size), __mt_lanes); number++) {
        Thread thread = first;
        place_in_group(thread, x, y, z);
        [[clang::always_inline]] body(thread, number);
        for (x += __mt_lanes; !__mt_flat_groups && x >= size[0]; x -= size[0]) {
            if (++y == size[1]) y = 0, z++;
        }
    }
}
