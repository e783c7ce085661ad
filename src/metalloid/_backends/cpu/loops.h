// What the two ways of running a kernel on the CPU share. Each defines
//
//     void __mt_run(const char* arguments, ulong begin, ulong end, char* scratch)
//
// which runs items begin to end of a dispatch. `scratch` belongs to the calling worker.
#pragma once

#include "../thread.h"

constexpr ulong threadgroup_capacity = 40960;  // Metal's 32 KB, and room for alignment

// Set by codegen.py where the vectoriser may take threads to be independent, as Metal does. It may not where
// they have local arrays, since all the iterations of a loop share one stack, or where passes/independence.py objects.
extern "C" const int __mt_independent;

// A reference tells LLVM that the block can always be read, so an argument that is used only under a guard is
// still loaded once, outside the loop. A shorter block has the stack or an allocation's margin behind it.
struct alignas(16) Block {
    char bytes[4096];
};

EXPORT void* __mt_builtin_buffer(void* address) { return address; }

template <class Body>
INLINE void each_thread(uint begin, uint end, Body body) {
    if (__mt_independent) {
#pragma clang loop vectorize(assume_safety)
        for (uint x = begin; x < end; x++) [[clang::always_inline]] body(x);
    } else {
        for (uint x = begin; x < end; x++) [[clang::always_inline]] body(x);
    }
}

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
