// Counts the distinct bytes that a dispatch reads and those that it writes, by walking its trace.

#include "tracker.h"

struct Marks {
    ulong* bits[2];  // one for each byte of the views that are bound: read, then written
    long start, end;
};

struct Walk {
    Marks* windows;
    ulong window_count;
    ulong work_left;
    ulong bytes;
    ulong is_unknown;
};

extern "C" void __mt_trace(const char* arguments, const Thread* thread, Walk* walk);

EXPORT void __mt_spend(Walk* walk, uint work) {
    if (work > walk->work_left) walk->is_unknown = true;
    else walk->work_left -= work;
}

EXPORT void __mt_touch(Walk* walk, uint, int writes, ulong address, ulong bytes, uint taint) {
    const ulong number = (address >> window_bits) - first_window;
    if (taint || number >= walk->window_count || bytes >> window_bits) return void(walk->is_unknown = true);
    const Marks& marks = walk->windows[number];
    const long first = long(address % (1ul << window_bits)) - (1l << (window_bits - 1));
    if (first < marks.start || first + long(bytes) > marks.end) return void(walk->is_unknown = true);
    for (ulong bit = first - marks.start; bytes;) {
        const ulong count = smaller(bytes, 64 - bit % 64), mask = ~0ul >> (64 - count) << bit % 64;
        ulong& word = marks.bits[writes != 0][bit / 64];
        walk->bytes += __builtin_popcountl(mask & ~word);
        word |= mask;
        bit += count, bytes -= count;
    }
}

EXPORT int __mt_may_loop(Walk* walk, uint) { return !walk->is_unknown; }

extern "C" void __mt_count(const char* __restrict arguments, Walk* totals) {
    Walk walk = *totals;
    Thread thread;
    __mt_read_grid(arguments, &thread.grid);
    const uint* size = thread.grid.threads;
    uint* position = thread.position;
    for (position[2] = 0; position[2] < size[2]; position[2]++) {
        for (position[1] = 0; position[1] < size[1]; position[1]++) {
            for (position[0] = 0; position[0] < size[0] && !walk.is_unknown; position[0]++) {
                __mt_trace(arguments, &thread, &walk);
            }
        }
    }
    *totals = walk;
}
