// Walks the threads of one dispatch through their trace (address_slice.py), and notes what they touch.

#include "tracker.h"

struct Walk {
    Tracker tracker;
    uint thread;
    uint work;
};

extern "C" void __mt_trace(const char* arguments, const Thread* thread, Walk* walk);

static INLINE void give_up(Tracker& tracker, Failure failure, uint site, ulong window) {
    if (!tracker.failure) tracker.failure = failure, tracker.site = site, tracker.window = window;
}

static INLINE void note(Walk& walk, Cell& cell, bool writes, uint site, ulong window) {
    Tracker& tracker = walk.tracker;
    if ((cell.stamp & ~1u) != tracker.stamp) {
        cell = {walk.thread, 0, ushort(tracker.stamp | writes)};
        return;
    }
    const uint lowest = smaller(cell.lowest, walk.thread);
    const uint span = smaller(larger(cell.lowest + cell.span, walk.thread) - lowest, 0xffffu);
    cell = {lowest, ushort(span), ushort(cell.stamp | writes)};
    if (!span || !(cell.stamp & 1)) return;
    if (span >= tracker.max_tile) return give_up(tracker, too_far, site, window);
    if (span <= tracker.reach[lowest]) return;
    tracker.reach[lowest] = span;
    if (span > tracker.widest && !tracker.failure) tracker.widest = span, tracker.site = site, tracker.window = window;
}

EXPORT void __mt_touch(Walk* walk, uint site, int writes, ulong address, ulong bytes, uint taint) {
    Tracker& tracker = walk->tracker;
    const ulong number = (address >> window_bits) - first_window;
    if (taint) return give_up(tracker, taint & from_data ? from_data : from_live_value, site, ~0ul);
    // An access outside its allocation stands under a guard that was tainted, or is the kernel's own mistake.
    if (number >= tracker.window_count) return;
    const Window& window = tracker.windows[number];
    const long begin = long(address % (1ul << window_bits)) - (1l << (window_bits - 1));
    const long end = begin + smaller(bytes, 1ul << window_bits);
    if (end <= larger(begin, 0l) || begin >= window.bytes) return;
    if (!window.cells) return writes ? give_up(tracker, stray_write, site, number) : void();
    auto cell_at = [&](long byte) { return smaller(larger((byte - window.start) >> window.cell_bits, 0l), window.last_cell); };
    long cell = cell_at(begin);
    const long last = cell_at(end - 1);
    note(*walk, window.cells[cell], writes, site, number);
    walk->work += last - cell;
#pragma clang loop unroll(disable)
    while (__builtin_expect(cell++ < last, false)) note(*walk, window.cells[cell], writes, site, number);
}

EXPORT void __mt_spend(Walk* walk, uint work) { walk->work += work; }

EXPORT int __mt_may_loop(Walk* walk, uint site) {
    if (walk->work > walk->tracker.max_work) give_up(walk->tracker, too_long, site, ~0ul);
    return !walk->tracker.failure;
}

// Goes through threads `begin` to `end`, counted along x first.
extern "C" void __mt_walk(const char* __restrict arguments, Tracker* tracker, uint begin, uint end) {
    Walk walk = {*tracker};
    Thread thread;
    __mt_read_grid(arguments, &thread.grid);
    const uint* size = thread.grid.threads;
    uint* position = thread.position;
    position[0] = begin % size[0], position[1] = begin / size[0] % size[1], position[2] = begin / size[0] / size[1];
    for (walk.thread = begin; walk.thread < end && !walk.tracker.failure; walk.thread++) {
        walk.work = 0;
        __mt_trace(arguments, &thread, &walk);
        walk.tracker.work += walk.work;
        if (++position[0] < size[0]) continue;
        position[0] = 0;
        if (++position[1] == size[1]) position[1] = 0, position[2]++;
    }
    *tracker = walk.tracker;
}

// Rules out the sizes of tile that would part two threads which must share one.
extern "C" void __mt_rule_out_tiles(const Tracker* tracker, uint threads, bool* possible, bool* parted) {
    uint joined_until = 0;
    for (uint thread = 0; thread < threads; thread++) {
        parted[thread] = joined_until >= thread;
        joined_until = larger(joined_until, thread + tracker->reach[thread]);
    }
    for (uint tile = 1; tile <= tracker->max_tile; tile++) {
        for (uint cut = tile; possible[tile] && cut < threads; cut += tile) possible[tile] = !parted[cut];
    }
}
