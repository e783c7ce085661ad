// Runs a group's threads, one at a time, from rendezvous to rendezvous. _msl/passes/rendezvous.py says who goes first.
#pragma once

#include "../cpu/exchange.h"
#include "reductions.h"
#include "values.h"

static struct {
    uint count;
    ushort waiting[max_threads];  // the rendezvous at which each thread is
    uint tags[max_threads];       // a barrier's place << 8 and its flags; a shuffle's place + 1, if it has a line
    int operations[max_threads];
    Exchange exchange;
} group;

// In which tags travel: see passes/shadows.py.
INLINE bool has_spare_words(int operation) {
    const int kind = sync_kind_of(operation);
    return kind > __mt_meet_join && kind != __mt_meet_ballot && kind != __mt_meet_matrix;
}

static void on_offer(int operation, const uint (&words)[6]) {
    offer(group.exchange, running.index, operation, words);
    group.operations[running.index] = operation;
    group.tags[running.index] = words[sync_kind_of(operation) == __mt_meet_shuffle ? 2 : 0];
    if (!has_spare_words(operation)) return;
    lane_tags.offered[unset_value][running.index] = words[3], lane_tags.offered[non_finite_value][running.index] = words[4];
    lane_tags.operation[running.index] = words[5];
}

static ulong on_outcome(int operation) {
    const ulong tag = has_spare_words(operation) ? lane_tags.outcome[running.index] : 0;
    return tag << 32 | outcome(group.exchange, running.index, operation);
}

// Resumes the threads that wait at the numbers from `first` to `last`.
static void sweep(uint first, uint last) {
    const ulong frame_stride = launch.rendezvous_count ? launch.frame_bytes : 0;
    uint index = 0;
    for (uint z = 0; z < running.size[2]; z++) {
        for (uint y = 0; y < running.size[1]; y++) {
            for (uint x = 0; x < running.size[0]; x++, index++) {
                const uint number = last ? group.waiting[index] : 0;
                if (number < first || number > last) continue;
                place_in_group(running, x, y, z);
                running.context = launch.frames + index * frame_stride;
                const ushort next = launch.step(launch.arguments, &running, launch.threadgroup_memory, number, launch.saved);
                after_store();
                group.waiting[index] = next;
                if (next == finished) watchdog.has_progressed = true;
            }
        }
    }
    tick(group.count);
}

static void check_shuffle(uint first, uint active) {
    for (uint left = active; left; left &= left - 1) {
        const uint index = first + __builtin_ctz(left), source = group.exchange.words[1][index] % simd_width;
        if (!group.tags[index] || active >> source & 1) continue;
        Event& event = note(inactive_lane, -1, group.tags[index] - 1);
        if (event.count > 1) continue;
        event.thread = index, event.other_thread = first + source;
        event.detail = first + source >= group.count ? 0 : group.waiting[first + source] == finished ? 1 : 2;
    }
}

static void meet_in_simd_groups(uint number) {
    launch.epoch++;
    for (uint first = 0; first < group.count; first += simd_width) {
        const uint end = smaller(first + simd_width, group.count);
        uint active = 0;
        for (uint i = first; i < end; i++) active |= uint(group.waiting[i] == number) << (i - first);
        if (!active) continue;
        const uint leader = first + __builtin_ctz(active);
        const int operation = group.operations[leader];
        const uint tag = operation == __mt_meet_join ? group.tags[leader] : 0;
        if (operation == __mt_meet_join && !tag) continue;  // our own, at the top of a loop: it orders nothing
        const bool is_barrier = tag && !(tag & __mt_meet_implied);
        meet(order.simd[first / simd_width], is_barrier ? tag & 0xff : 0, is_barrier, first, end);
        if (operation == __mt_meet_shuffle) check_shuffle(first, active);
        if (operation == __mt_meet_join) continue;
        settle(group.exchange, operation, first, active);
        if (operation == __mt_meet_ballot) continue;
        settle_tags(operation, first, active, group.exchange.words[0] + first, group.exchange.outcomes[0] + first);
    }
    sweep(number, number);
}

// All the threads are at barriers or have returned.
static void meet_at_barrier(uint number) {
    uint leader = 0, flags = 0, absent = 0, first_absent = 0;
    while (group.waiting[leader] != number) leader++;
    const uint place = group.tags[leader] >> 8;
    for (uint i = 0; i < group.count; i++) {
        const bool has_returned = group.waiting[i] == finished;
        if (!has_returned) flags |= group.tags[i] & 0xff;
        if (!has_returned && group.tags[i] >> 8 == place) continue;
        if (!absent++) first_absent = i;
    }
    if (absent) {
        Event& event = note(skipped_barrier, -1, place);
        if (event.count == 1) {
            event.thread = leader, event.other_thread = first_absent, event.size = absent, event.offset = group.count;
            event.detail = group.waiting[first_absent] == finished ? 0 : 1 + (group.tags[first_absent] >> 8);
        }
    }
    launch.epoch++;
    order.last_barrier = place;
    meet(order.group, flags, true, 0, group.count);
    sweep(number, finished - 1);
}

static void run_group() {
    group.count = volume(running.size);
    __builtin_memset(lanes, 0, group.count * sizeof(Lane));
    __builtin_memset(launch.threadgroup_written, 0, launch.threadgroup_bytes);
    start_group_order();
    start_group_habits();
    start_group_reductions();
    sweep(0, 0);
    while (launch.rendezvous_count) {
        ushort lowest = finished;
        for (uint i = 0; i < group.count; i++) lowest = smaller(lowest, group.waiting[i]);
        if (lowest == finished) break;
        launch.operations[lowest - 1] == __mt_meet_barrier ? meet_at_barrier(lowest) : meet_in_simd_groups(lowest);
    }
    end_group_habits(group.count);
    end_group_reductions(group.count);
    end_group_order();
}
