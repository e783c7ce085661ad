// Barriers and SIMD-group functions on a warp.
//
// NVIDIA does not promise that lanes come together again after a branch, so `activemask` alone cannot say who is
// active. When all 32 are at one instruction there is no doubt. Otherwise the lanes hold a vote on which
// rendezvous goes first, by the rule of _msl/passes/rendezvous.py, and the others wait for a later vote.
#pragma once

#include "../lanes.h"

extern "C" const int __mt_lanes_together;  // set by codegen.py where passes/uniformity.py has shown it

constexpr uint whole_warp = ~0u;
constexpr uint number_bits = 16;
constexpr uint barrier_number = (1 << number_bits) - 1;

INLINE uint own_lane() { return __nvvm_read_ptx_sreg_laneid(); }

INLINE bool warp_is_together() {
    if (__mt_lanes_together) return true;  // or will be, since each `.sync` instruction waits for all
    uint mask;
    asm volatile("activemask.b32 %0;" : "=r"(mask));
    return mask == whole_warp;
}

// Waits for the lanes of `mask` that have not exited.
INLINE uint ballot(uint mask, bool flag) {
    uint bits;
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.ballot.b32 %0, p, %2; }" : "=r"(bits) : "r"(uint(flag)), "r"(mask));
    return bits;
}

INLINE uint shuffle(uint mask, uint value, uint lane) {
    asm volatile("shfl.sync.idx.b32 %0, %0, %1, 31, %2;" : "+r"(value) : "r"(lane), "r"(mask));
    return value;
}

INLINE uint shuffle_xor(uint value, uint distance) {
    uint other;
    asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=r"(other) : "r"(value), "r"(distance));
    return other;
}

INLINE void join(uint mask) { asm volatile("bar.warp.sync %0;" ::"r"(mask) : "memory"); }

INLINE ulong multiply_matrices(const uint (&words)[6]) {
    const uint row = __mt_matrix_row(own_lane()), column = __mt_matrix_column(own_lane());
    float left = as_float(words[4]), right = as_float(words[5]);
#pragma unroll
    for (uint k = 0; k < 8; k++) {
        const float a = as_float(shuffle(whole_warp, words[k % 2], __mt_matrix_lane(row, k)));
        left += a * as_float(shuffle(whole_warp, words[2], __mt_matrix_lane(k, column)));
        right += a * as_float(shuffle(whole_warp, words[3], __mt_matrix_lane(k, column)));
    }
    return ulong(as_bits(right)) << 32 | as_bits(left);
}

INLINE uint meet_whole_warp(int operation, uint value, uint source) {
    const int sync_kind = sync_kind_of(operation);
    if (sync_kind == __mt_meet_shuffle) return shuffle(whole_warp, value, source);
    if (sync_kind == __mt_meet_ballot) return ballot(whole_warp, value);
    if (sync_kind == __mt_meet_reduce) {
#pragma unroll
        for (uint distance = 16; distance > 0; distance /= 2) value = combine(operation, value, shuffle_xor(value, distance));
    } else if (sync_kind == __mt_meet_exclusive || sync_kind == __mt_meet_inclusive) {
#pragma unroll
        for (uint distance = 1; distance < simd_width; distance *= 2) {
            const uint below = shuffle(whole_warp, value, own_lane() - distance);
            if (own_lane() >= distance) value = combine(operation, below, value);
        }
        if (sync_kind == __mt_meet_inclusive) return value;
        value = shuffle(whole_warp, value, own_lane() - 1);
        return own_lane() ? value : empty_prefix(operation);
    } else if (sync_kind == __mt_meet_join) {
        join(whole_warp);
    }
    return value;
}

// Returns, with the lanes that wait at `number`, once no lane waits at a lower one.
INLINE uint await_turn(uint number) {
    for (;;) {
        uint lowest = ballot(whole_warp, true), alike;
        asm volatile("match.any.sync.b32 %0, %1, -1;" : "=r"(alike) : "r"(number));
        if ((alike & lowest) == lowest) return lowest;
#pragma clang loop unroll(disable)
        for (int bit = number_bits - 1; bit >= 0; bit--) {
            if (uint lower = lowest & ballot(whole_warp, !(number >> bit & 1))) lowest = lower;
        }
        if (lowest >> own_lane() & 1) return lowest;
    }
}

static __attribute__((noinline)) uint meet_part_of_warp(uint number, int operation, uint value, uint source) {
    const uint active = await_turn(number);
    const int sync_kind = sync_kind_of(operation);
    if (active == whole_warp) return meet_whole_warp(operation, value, source);
    if (sync_kind == __mt_meet_shuffle) return shuffle(active, value, source) & -(active >> source & 1);
    if (sync_kind == __mt_meet_ballot) return ballot(active, value) & active;
    if (sync_kind < __mt_meet_reduce || sync_kind == __mt_meet_matrix) return join(active), 0;
    uint total = empty_prefix(operation);
    for (uint left = active; left; left &= left - 1) {
        const uint lane = __builtin_ctz(left), other = shuffle(active, value, lane);
        if (sync_kind == __mt_meet_reduce || lane < own_lane() + (sync_kind == __mt_meet_inclusive)) {
            total = left == active ? other : combine(operation, total, other);
        }
    }
    return total;
}

// Lanes on their way to a barrier must still take part in the others' votes.
INLINE void gather_for_barrier(bool kernel_has_simd_functions) {
    if (kernel_has_simd_functions && !warp_is_together()) meet_part_of_warp(barrier_number, __mt_meet_barrier, 0, 0);
}

INLINE ulong meet(uint number, int operation, const uint (&words)[6], bool kernel_has_simd_functions) {
    if (operation == __mt_meet_barrier) {
        gather_for_barrier(kernel_has_simd_functions);
        // Unlike bar.sync, this form allows a warp's threads to arrive apart. Those that have exited do not count.
        asm volatile("barrier.sync 0;" ::: "memory");
        return 0;
    }
    if (operation == __mt_meet_matrix) {
        if (!warp_is_together()) meet_part_of_warp(number, operation, 0, 0);
        return multiply_matrices(words);
    }
    if (__builtin_expect(warp_is_together(), true)) return meet_whole_warp(operation, words[0], words[1]);
    return meet_part_of_warp(number, operation, words[0], words[1]);
}
