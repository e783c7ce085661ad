// The happens-before relation, by which races.h tells whether two accesses are ordered.
//
// Groups run one after another, and time is counted in epochs: a new one begins with each group, each rendezvous
// and each fence. The count goes on from dispatch to dispatch, so old stamps need no clearing.
#pragma once

#include "state.h"

extern "C" void* realloc(void*, ulong);

// An access to some bytes of a word.
struct Stamp {
    ulong bytes : 4, kind : 2, thread : 10, place : 14, epoch : 33;
    ulong initialises : 1;  // an atomic store to unwritten memory, which even atomics must wait for
};

// A list that only grows during a dispatch, sorted by `start`.
template <class Entry>
struct Timeline {
    Entry* entries;
    ulong count, capacity;

    void add(Entry entry) {
        if (count == capacity) {
            void* grown = realloc(entries, (2 * capacity + 64) * sizeof(Entry));
            if (!grown) return;
            entries = static_cast<Entry*>(grown), capacity = 2 * capacity + 64;
        }
        entries[count++] = entry;
    }

    const Entry* at(ulong epoch) const {
        ulong low = 0, high = count;
        while (low < high) {
            const ulong middle = (low + high) / 2;
            if (entries[middle].start <= epoch) low = middle + 1; else high = middle;
        }
        return low ? &entries[low - 1] : nullptr;
    }
};

struct Groups { ulong start, first, epochs_each; };
struct Release { ulong start, end; };  // a group's accesses that a fence and then an atomic have published

// For each space, the epoch that began when a rendezvous last ordered it.
struct SyncEpochs {
    ulong ordered[3];
    ulong barrier;  // whatever its flags
    ulong any;      // shuffles and reductions too
};

static struct {
    ulong dispatch_start, group_start, released;
    ulong last_barrier;  // its place, or 0 if the group has passed none
    SyncEpochs group, simd[max_threads / simd_width];
    Timeline<Groups> groups;
    Timeline<Release> releases;
} order;

static void start_order() {
    order.dispatch_start = launch.epoch + 1;
    order.groups.count = order.releases.count = 0;
}

INLINE void start_group_order() { order.group_start = ++launch.epoch, order.last_barrier = 0; }

static void end_group_order() {
    const ulong epochs = launch.epoch + 1 - order.group_start;
    if (!order.groups.count || order.groups.entries[order.groups.count - 1].epochs_each != epochs) {
        order.groups.add({order.group_start, group_number, epochs});
    }
    if (order.released > order.group_start) order.releases.add({order.group_start, order.released});
}

static ulong group_of(Stamp stamp) {
    const Groups* run = stamp.epoch < order.group_start ? order.groups.at(stamp.epoch) : nullptr;
    return run ? run->first + (stamp.epoch - run->start) / run->epochs_each : group_number;
}

// In a new epoch. `flags` are Metal's mem_flags, whose bits follow the spaces.
static void meet(SyncEpochs& epochs, uint flags, bool is_barrier, uint first, uint end) {
    for (uint space = 0; space < 3; space++) {
        if (flags >> space & 1) epochs.ordered[space] = launch.epoch;
    }
    epochs.any = launch.epoch;
    if (is_barrier) epochs.barrier = launch.epoch;
    ulong acquired = 0;
    for (uint i = first; i < end; i++) acquired = larger(acquired, lanes[i].acquired);
    for (uint i = first; acquired && i < end; i++) lanes[i].acquired = acquired;
}

static void on_fence() { lanes[running.index].fenced = ++launch.epoch; }

// Atomics hand data on, as when the last group to take a ticket adds up the others' results. Which atomic it was
// is not kept: that may hide a race, but never invents one.
INLINE void synchronise(Site site) {
    Lane& lane = lanes[running.index];
    if (site.writes()) {
        const ulong barrier = larger(order.group.ordered[device], order.simd[running.index / simd_width].ordered[device]);
        order.released = larger(order.released, larger(lane.fenced, barrier));
    }
    if (site.result_is_used()) lane.acquired = launch.epoch;
}

static COLD bool is_handed_on(Stamp stamp) {
    if (stamp.kind >= atomic_reading && !stamp.initialises) return true;
    if (stamp.epoch >= order.group_start) return stamp.epoch < order.released;
    const Release* release = order.releases.at(stamp.epoch);
    return release && stamp.epoch < release->end;
}

// A read is over once its thread has met the others, whatever the flags. A write needs the flag of its space.
INLINE bool has_ordered(const SyncEpochs& epochs, Stamp stamp, Space space) {
    return stamp.epoch < (stamp.kind & writing ? epochs.ordered[space] : epochs.any);
}

// Whether the access happens before what the running thread does now.
INLINE bool precedes(Stamp stamp, Space space) {
    const uint simd = running.index / simd_width;
    if (stamp.epoch >= order.group_start) {
        if (stamp.thread == running.index || has_ordered(order.group, stamp, space)) return true;
        if (stamp.thread / simd_width == simd && has_ordered(order.simd[simd], stamp, space)) return true;
    }
    return lanes[running.index].acquired >= stamp.epoch && is_handed_on(stamp);
}
