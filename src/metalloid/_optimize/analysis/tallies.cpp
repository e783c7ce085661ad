// The three things that are learnt from lists of accesses, each too slow for NumPy.

#include "accesses.h"

struct Site {
    uint size;
    unsigned char writes;
    unsigned char is_wild;  // so it is left out
    unsigned char taint;    // that its addresses have had
    unsigned char doubt;
};

// Which threads touch each piece of memory, over the stages of one run (dependences.py). A run can be merged in
// tiles of n threads if every piece that some stage writes is touched by one tile only.

// The threads from `lowest` to `lowest + span` have touched it, if `stamp` is of this run.
struct Cell {
    uint lowest;
    ushort span;
    ushort stamp;  // twice the run's number, plus 1 once it has been written
};

// An allocation. Its cells cover the views that are bound; the first and last stand for the rest of it too.
struct Window {
    Cell* cells;  // null if no stage may write it
    long bytes;
    long start;
    long last_cell;
    long cell_bits;
};

struct Tracker {
    Window* windows;
    ulong window_count;
    ushort* reach;  // for each thread, how many of the following ones must share its tile
    uint stamp;
    uint max_tile;
    // The widest dependence of a stage.
    uint widest;
    uint site;
    ulong window;
};

static INLINE void note(Tracker& tracker, Cell& cell, const Access& access, bool writes) {
    if ((cell.stamp & ~1u) != tracker.stamp) {
        cell = {access.thread, 0, ushort(tracker.stamp | writes)};
        return;
    }
    const uint lowest = smaller(cell.lowest, access.thread);
    const uint span = smaller(larger(cell.lowest + cell.span, access.thread) - lowest, 0xffffu);
    cell = {lowest, ushort(span), ushort(cell.stamp | writes)};
    if (!(cell.stamp & 1) || span <= tracker.reach[lowest]) return;
    tracker.reach[lowest] = span;
    if (span > tracker.widest) tracker.widest = span, tracker.site = access.site, tracker.window = access.window();
}

extern "C" void __mt_track(const List* list, Site* sites, Tracker* shared) {
    Tracker tracker = *shared;
    for (const Access* access = list->accesses; access < list->accesses + list->count; access++) {
        Site& site = sites[access->site];
        if (access->taint) site.taint |= access->taint;
        // An access outside its allocation stands under a guard that was tainted, or is the kernel's own mistake.
        if (access->taint || site.is_wild || access->window() >= tracker.window_count) continue;
        const Window& window = tracker.windows[access->window()];
        const long begin = access->place(), end = begin + site.size;
        if (!window.cells || end <= 0 || begin >= window.bytes) continue;
        auto cell_at = [&](long byte) { return smaller(larger((byte - window.start) >> window.cell_bits, 0l), window.last_cell); };
        const long last = cell_at(end - 1);
#pragma clang loop unroll(disable)
        for (long cell = cell_at(begin); cell <= last; cell++) note(tracker, window.cells[cell], *access, site.writes);
        if (tracker.widest >= tracker.max_tile) break;
    }
    *shared = tracker;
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

// Where each site reaches, seen from its thread (residuals.py).

constexpr uint max_residuals = 96;

using Lanes = int __attribute__((vector_size(16)));

// What is left of an address when the thread's position times the site's strides is taken off.
struct Residual {
    Lanes lowest, highest;  // of the positions of the threads that have it
    long place;
    uint threads;
    uint last_thread;
};

struct Residuals {
    long strides[3];  // all 0 for a site that is left out
    uint count;       // more than `max_residuals` if there are too many
    uint recent;
    Residual found[max_residuals];
};

extern "C" void __mt_find_residuals(const List* list, Site* sites, Residuals* all, uint width, uint height) {
    Lanes position = {};
    uint thread = 0;
    for (const Access* access = list->accesses; access < list->accesses + list->count; access++) {
        Residuals& own = all[access->site];
        if (access->taint | access->doubt) sites[access->site].taint |= access->taint, sites[access->site].doubt |= access->doubt;
        if (access->taint & from_data || !own.strides[0] || own.count > max_residuals) continue;
        if (access->thread != thread) {
            const bool is_next = access->thread == thread + 1 && position[0] + 1u < width;
            thread = access->thread;
            position = is_next ? position + Lanes{1} : Lanes{int(thread % width), int(thread / width % height), int(thread / width / height)};
        }
        const long place = access->place() - position[0] * own.strides[0] - position[1] * own.strides[1] - position[2] * own.strides[2];
        if (!own.count || own.found[own.recent].place != place) {
            for (own.recent = 0; own.recent < own.count && own.found[own.recent].place != place;) own.recent++;
            if (own.recent == own.count) {
                if (own.count++ == max_residuals) continue;
                own.found[own.recent] = {position, position, place, 0, ~0u};
            }
        }
        Residual& found = own.found[own.recent];
        found.lowest = __builtin_elementwise_min(found.lowest, position);
        found.highest = __builtin_elementwise_max(found.highest, position);
        found.threads += found.last_thread != thread;
        found.last_thread = thread;
    }
}

// The distinct bytes that a dispatch reads, and those that it writes (traffic.py).

struct Marks {
    ulong* bits[2];  // one for each byte of the views that are bound: read, then written
    long start, end;
};

// Gives how many more there are, or -1 unless every access is certain.
extern "C" long __mt_count_bytes(const List* list, const Site* sites, const Marks* windows, ulong window_count) {
    long total = 0;
    for (const Access* access = list->accesses; access < list->accesses + list->count; access++) {
        const Site& site = sites[access->site];
        if (access->taint || access->doubt || !site.size || access->window() >= window_count) return -1;
        const Marks& marks = windows[access->window()];
        if (access->place() < marks.start || access->place() + site.size > marks.end) return -1;
        for (ulong bit = access->place() - marks.start, bytes = site.size; bytes;) {
            const ulong count = smaller(bytes, 64 - bit % 64), mask = ~0ul >> (64 - count) << bit % 64;
            ulong& word = marks.bits[site.writes][bit / 64];
            total += __builtin_popcountl(mask & ~word);
            word |= mask;
            bit += count, bytes -= count;
        }
    }
    return total;
}
