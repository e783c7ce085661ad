// Finds a reduction that every SIMD group makes of its own data, but only one uses (passes/reductions.py).
#pragma once

#include "state.h"

constexpr uint max_reductions = 64, max_simd_groups = max_threads / simd_width;

// What one SIMD group has given to a reduction.
struct Contribution {
    ulong own_reads;  // of addresses that no thread of the group had read for one before
    ulong sum;        // of the lanes' bits
    uint first, count;
    bool do_lanes_differ, is_used;
};

static struct {
    Contribution by[max_reductions][max_simd_groups];
    struct { const char* address; ulong group; } read[1 << 16];
    ulong group;  // counts all that ever ran
} reductions;

INLINE Contribution& contribution_to(uint reduction) { return reductions.by[reduction][running.index / simd_width]; }

static void on_feeds(ulong mask, const char* address) {
    auto& read = reductions.read[ushort(ulong(address) / 2 + (ulong(address) >> 17) * 40503)];
    if (read.address == address && read.group == reductions.group) return;
    read = {address, reductions.group};
    for (; mask; mask &= mask - 1) contribution_to(__builtin_ctzl(mask)).own_reads++;
}

static void on_reduces(uint reduction, uint value) {
    Contribution& own = contribution_to(reduction);
    if (own.count++ == 0) own.first = value;
    own.sum += value, own.do_lanes_differ |= own.count <= simd_width && value != own.first;
}

static void on_uses(ulong mask) {
    for (; mask; mask &= mask - 1) contribution_to(__builtin_ctzl(mask)).is_used = true;
}

INLINE void start_group_reductions() {
    reductions.group++;
    __builtin_memset(reductions.by, 0, launch.reduction_count * sizeof reductions.by[0]);
}

static void end_group_reductions(uint threads) {
    const uint count = parts(threads, simd_width);
    for (uint reduction = 0; reduction < launch.reduction_count; reduction++) {
        const Contribution* all = reductions.by[reduction];
        uint users = 0, user = 0, lost = 0;
        for (uint i = 0; i < count; i++) {
            if (all[i].is_used && all[i].count) users++, user = i;
        }
        if (users > 1) launch.whole_reductions |= 1ul << reduction;
        // Where the values are computed and not read, only their difference shows that they are not all the same sum.
        const bool is_read = all[user].own_reads >= simd_width / 2;
        for (uint i = 0; users == 1 && i < count; i++) {
            const bool has_own = is_read ? all[i].own_reads : all[i].do_lanes_differ && all[i].sum != all[user].sum;
            lost += i != user && all[i].count && has_own;
        }
        if (!lost) continue;
        Event& event = note(partial_reduction, -1, 0, reduction);
        if (event.count == 1) event.thread = user * simd_width, event.size = threads, event.offset = lost;
    }
}
