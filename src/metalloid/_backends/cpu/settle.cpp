// The SIMD-group functions that vectoriser/simd.py does not spell out: those with idle lanes, and matrices.

#include "exchange.h"

extern "C" __attribute__((noinline)) void __mt_settle_vector(int operation, uint active, const uint* words, uint* outcomes) {
    settle_lanes(operation, active, words, outcomes, simd_width);
}
