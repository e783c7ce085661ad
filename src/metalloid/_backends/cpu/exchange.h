// SIMD-group functions on the CPU. Each lane leaves its words and returns; once all the active lanes have, their
// outcomes are worked out together, and each picks up its own when it is resumed.
#pragma once

#include "../lanes.h"

struct Exchange {
    alignas(64) uint words[6][max_threads];
    alignas(64) uint outcomes[2][max_threads];
};

INLINE void offer(Exchange& exchange, uint index, int operation, const uint (&words)[6]) {
    const int sync_kind = sync_kind_of(operation);
    const int count = sync_kind <= __mt_meet_join ? 0 : sync_kind == __mt_meet_shuffle ? 2 : sync_kind == __mt_meet_matrix ? 6 : 1;
#pragma unroll
    for (int i = 0; i < 6; i++) {
        if (i < count) exchange.words[i][index] = words[i];
    }
}

INLINE ulong outcome(const Exchange& exchange, uint index, int operation) {
    const ulong high = sync_kind_of(operation) == __mt_meet_matrix ? exchange.outcomes[1][index] : 0;
    return high << 32 | exchange.outcomes[0][index];
}

// In the order of a GPU's butterfly, so that float sums agree with it to the bit.
static INLINE uint reduce_all(int operation, const uint* values) {
    uint partial[simd_width / 2];
    for (uint lane = 0; lane < 16; lane++) partial[lane] = combine(operation, values[lane], values[lane + 16]);
#pragma unroll
    for (uint distance = 8; distance > 0; distance /= 2) {
        for (uint lane = 0; lane < distance; lane++) partial[lane] = combine(operation, partial[lane], partial[lane + distance]);
    }
    return partial[0];
}

// Likewise for a prefix: Hillis and Steele's scan.
static INLINE void scan_all(int operation, const uint* values, uint* outcomes) {
    uint sums[simd_width];
    for (uint lane = 0; lane < simd_width; lane++) sums[lane] = values[lane];
    for (uint distance = 1; distance < simd_width; distance *= 2) {
        for (uint lane = simd_width - 1; lane >= distance; lane--) sums[lane] = combine(operation, sums[lane - distance], sums[lane]);
    }
    const uint shift = sync_kind_of(operation) == __mt_meet_exclusive;
    for (uint lane = 0; lane < simd_width; lane++) outcomes[lane] = lane < shift ? empty_prefix(operation) : sums[lane - shift];
}

static __attribute__((noinline)) void multiply_matrices(const uint* words, uint* outcomes, uint stride) {
    float a[8][8], b[8][8], c[8][8];
#pragma unroll
    for (uint i = 0; i < 64; i++) {
        const uint row = i / 8, column = i % 8;
        const uint* own = words + i % 2 * stride + __mt_matrix_lane(row, column);
        a[row][column] = as_float(own[0]);
        b[row][column] = as_float(own[2 * stride]);
        c[row][column] = as_float(own[4 * stride]);
    }
    for (uint row = 0; row < 8; row++) {
        for (uint k = 0; k < 8; k++) {
            for (uint column = 0; column < 8; column++) c[row][column] += a[row][k] * b[k][column];
        }
    }
#pragma unroll
    for (uint i = 0; i < 64; i++) outcomes[i % 2 * stride + __mt_matrix_lane(i / 8, i % 8)] = as_bits(c[i / 8][i % 8]);
}

// A lane's words, and its outcomes, lie `stride` apart. Lanes that are not active get outcomes too, and never look.
static INLINE void settle_lanes(int operation, uint active, const uint* values, uint* outcomes, uint stride) {
    const int sync_kind = sync_kind_of(operation);
    if (sync_kind == __mt_meet_matrix) return multiply_matrices(values, outcomes, stride);
    if (sync_kind == __mt_meet_shuffle) {
#pragma clang loop unroll(disable)
        for (uint lane = 0; lane < simd_width; lane++) {
            const uint source = values[stride + lane] % simd_width;
            outcomes[lane] = values[source] & -(active >> source & 1);
        }
        return;
    }
    uint total = 0;
    if (sync_kind == __mt_meet_ballot) {
        for (uint lane = 0; lane < simd_width; lane++) total |= uint(values[lane] != 0) << lane;
        total &= active;
    } else if (active == ~0u) {
        if (sync_kind != __mt_meet_reduce) return scan_all(operation, values, outcomes);
        total = reduce_all(operation, values);
    } else {
        total = empty_prefix(operation);
        for (uint left = active; left; left &= left - 1) {
            const uint lane = __builtin_ctz(left), below = total;
            total = left == active ? values[lane] : combine(operation, total, values[lane]);
            outcomes[lane] = sync_kind == __mt_meet_exclusive ? below : total;
        }
        if (sync_kind != __mt_meet_reduce) return;
    }
    for (uint lane = 0; lane < simd_width; lane++) outcomes[lane] = total;
}

// For the SIMD group that starts at thread `first`.
static INLINE void settle(Exchange& exchange, int operation, uint first, uint active) {
    settle_lanes(operation, active, &exchange.words[0][0] + first, &exchange.outcomes[0][0] + first, max_threads);
}
