// Runs a kernel whose threads never wait at a barrier.

#include "queued_adds.h"

extern "C" const int __mt_by_group;     // an item is a group; else the kernel knows of none, and it is a thread
extern "C" const int __mt_has_classes;  // there is a `__mt_vectors`, and no `__mt_vector`
extern "C" const int __mt_is_short;
extern "C" const int __mt_passes;  // that each thread makes at once, with its data in registers

// See passes/vectorise.py.
extern "C" void __mt_vector(const char* arguments, const Thread* thread, char* scratch, uint x, uint lanes);
extern "C" void __mt_vectors(const char* arguments, const Thread* thread, char* scratch, uint first, uint end);

static INLINE uint vectors_before(uint x) { return (ulong(x) + __mt_lanes - 1) / __mt_lanes; }

static INLINE void run_row(const char* arguments, Thread& thread, uint begin, uint end, char* scratch) {
    if (__mt_lanes == 1) {
#pragma clang loop vectorize(disable)
        for (thread.position[0] = begin; thread.position[0] < end; thread.position[0]++) {
            for (int pass = 0; pass < __mt_passes; pass++) __mt_thread(arguments, &thread, scratch);
        }
        return;
    }
    // Here a vector goes with its first thread.
    if (__mt_has_classes) return __mt_vectors(arguments, &thread, scratch, vectors_before(begin), vectors_before(end));

    auto run = [&](uint vector, uint lanes) __attribute__((always_inline)) {
#pragma unroll
        for (int pass = 0; pass < __mt_passes; pass++) __mt_vector(arguments, &thread, scratch, vector * __mt_lanes, lanes);
    };
    const uint all = (1u << __mt_lanes) - 1, last = (end - 1) / __mt_lanes;
    for (uint vector = begin / __mt_lanes, lanes = all << begin % __mt_lanes; vector <= last; vector++, lanes = all) {
        if (__mt_is_short && lanes == all) {
            for (; vector < end / __mt_lanes; vector++) run(vector, all);
            if (vector > last) break;
        }
        run(vector, lanes & (vector == last ? all >> (__mt_lanes - 1 - (end - 1) % __mt_lanes) : all));
    }
}

extern "C" void __mt_run(const Block& __restrict block, ulong begin, ulong end, char* __restrict scratch) {
    const QueuedAdds queued(scratch);
    const char* arguments = block.bytes;
    Thread first;
    __mt_read_grid(arguments, &first.grid);
    if (!__mt_by_group) {
        each_row(first.grid, begin, end, [&](uint from, uint to, uint y, uint z) __attribute__((always_inline)) {
            Thread thread = {.grid = first.grid, .position = {0, y, z}};
            run_row(arguments, thread, from, to, scratch);
        });
        return;
    }
    for (ulong number = begin; number < end; number++) {
        enter_numbered_group(first, number);
        each_in_group(first, [&](const Thread& thread, uint) __attribute__((always_inline)) {
            __mt_thread(arguments, &thread, scratch);
        });
    }
}
