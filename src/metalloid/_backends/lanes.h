// The arithmetic of SIMD-group reductions, on values held as 32 bits.
#pragma once

#include "../_msl/include/rendezvous.h"
#include "basics.h"

INLINE float as_float(uint bits) { return __builtin_bit_cast(float, bits); }
INLINE uint as_bits(float value) { return __builtin_bit_cast(uint, value); }
INLINE int sync_kind_of(int operation) { return operation & __mt_meet_mask; }

// What an exclusive prefix gives the first lane.
INLINE uint empty_prefix(int operation) {
    if ((operation & __mt_combiner_mask) != __mt_multiply) return 0;
    return operation & __mt_float ? as_bits(1) : 1;
}

INLINE uint combine(int operation, uint a, uint b) {
    const bool real = operation & __mt_float, is_signed = operation & __mt_signed;
    switch (operation & __mt_combiner_mask) {
    case __mt_add:
        return real ? as_bits(as_float(a) + as_float(b)) : a + b;
    case __mt_multiply:
        return real ? as_bits(as_float(a) * as_float(b)) : a * b;
    case __mt_min:
        return real ? as_bits(__builtin_fminf(as_float(a), as_float(b))) : is_signed ? smaller<int>(a, b) : smaller(a, b);
    case __mt_max:
        return real ? as_bits(__builtin_fmaxf(as_float(a), as_float(b))) : is_signed ? larger<int>(a, b) : larger(a, b);
    case __mt_and:
        return a & b;
    case __mt_or:
        return a | b;
    default:
        return a ^ b;
    }
}
