// For mt.metal_kernel: log1p, and shuffles of the types that Apple's do not take. This file is plain MSL.
#pragma once

#include "indexing.h"

// The second term gives back what was lost in rounding 1 + x.
METALLOID_HELPER float log1p(float x) {
    float sum = 1 + x;
    if (sum == 1) return x;
    return sum > 0 && x < 0x1p24f ? precise::log(sum) + (x - (sum - 1)) / sum : precise::log(sum);
}

template <typename T> METALLOID_HELPER enable_if_t<is_same_v<T, bfloat>, T> log1p(T x) { return T(log1p(float(x))); }

#define METALLOID_SHUFFLE(name, T, Bits, convert) \
    METALLOID_HELPER T name(T value, ushort lane) { return convert<T>(metal::name(convert<Bits>(value), lane)); }
#define METALLOID_SHUFFLES(T, Bits, convert)                                                                   \
    METALLOID_SHUFFLE(simd_shuffle, T, Bits, convert)                                                          \
    METALLOID_SHUFFLE(simd_shuffle_up, T, Bits, convert)                                                       \
    METALLOID_SHUFFLE(simd_shuffle_down, T, Bits, convert)                                                     \
    METALLOID_HELPER T simd_shuffle_and_fill_up(T value, T filling, ushort lane) {                             \
        return convert<T>(metal::simd_shuffle_and_fill_up(convert<Bits>(value), convert<Bits>(filling), lane)); \
    }

namespace metalloid_shuffles {
METALLOID_SHUFFLES(int64_t, uint2, as_type)
METALLOID_SHUFFLES(uint64_t, uint2, as_type)
METALLOID_SHUFFLES(bool, uint, static_cast)
}  // namespace metalloid_shuffles
using namespace metalloid_shuffles;

#undef METALLOID_SHUFFLE
#undef METALLOID_SHUFFLES
