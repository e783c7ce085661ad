// For mt.metal_kernel. Metal's functions make a float of a bfloat; as in MLX, these give a bfloat back.
#pragma once

#include "indexing.h"

// An integer converts to a bfloat, so a call with integers alone must be kept from these.
#define METALLOID_BFLOAT template <typename T> METALLOID_HELPER enable_if_t<is_same_v<T, bfloat>, T>
#define METALLOID_PLAIN(name) METALLOID_HELPER bfloat name(bfloat a) { return bfloat(name(float(a))); }
#define METALLOID_OF_1(name) \
    METALLOID_PLAIN(name)    \
    template <typename T> METALLOID_HELPER enable_if_t<is_integral_v<T>, float> name(T a) { return name(float(a)); }
#define METALLOID_OF_2(name)                                                \
    METALLOID_BFLOAT name(T a, T b) { return T(name(float(a), float(b))); } \
    METALLOID_BFLOAT name(T a, int b) { return name(a, T(b)); }             \
    METALLOID_BFLOAT name(int a, T b) { return name(T(a), b); }
#define METALLOID_OF_3(name) METALLOID_BFLOAT name(T a, T b, T c) { return T(name(float(a), float(b), float(c))); }
#define METALLOID_FROM_LANE(name) \
    METALLOID_HELPER bfloat name(bfloat a, ushort lane) { return as_type<bfloat>(name(as_type<ushort>(a), lane)); }

#define METALLOID_MATH                                                                                              \
    METALLOID_PLAIN(abs) METALLOID_OF_1(fabs) METALLOID_OF_1(sqrt) METALLOID_OF_1(rsqrt) METALLOID_OF_1(fract)      \
    METALLOID_OF_1(floor) METALLOID_OF_1(ceil) METALLOID_OF_1(trunc) METALLOID_OF_1(round) METALLOID_OF_1(rint)     \
    METALLOID_OF_1(exp) METALLOID_OF_1(exp2) METALLOID_OF_1(exp10)                                                  \
    METALLOID_OF_1(log) METALLOID_OF_1(log2) METALLOID_OF_1(log10)                                                  \
    METALLOID_OF_1(sin) METALLOID_OF_1(sinh) METALLOID_OF_1(sinpi) METALLOID_OF_1(asin) METALLOID_OF_1(asinh)       \
    METALLOID_OF_1(cos) METALLOID_OF_1(cosh) METALLOID_OF_1(cospi) METALLOID_OF_1(acos) METALLOID_OF_1(acosh)       \
    METALLOID_OF_1(tan) METALLOID_OF_1(tanh) METALLOID_OF_1(tanpi) METALLOID_OF_1(atan) METALLOID_OF_1(atanh)       \
    METALLOID_OF_2(min) METALLOID_OF_2(max) METALLOID_OF_2(fmin) METALLOID_OF_2(fmax) METALLOID_OF_2(fdim)          \
    METALLOID_OF_2(pow) METALLOID_OF_2(powr) METALLOID_OF_2(atan2) METALLOID_OF_2(fmod) METALLOID_OF_2(divide)      \
    METALLOID_OF_3(fma) METALLOID_OF_3(min3) METALLOID_OF_3(max3) METALLOID_OF_3(median3)                           \
    METALLOID_OF_3(fmin3) METALLOID_OF_3(fmax3) METALLOID_OF_3(fmedian3)

namespace metal {

METALLOID_MATH
namespace fast { METALLOID_MATH }
namespace precise { METALLOID_MATH }

// Apple's SIMD-group functions take no bfloat at all.
METALLOID_PLAIN(simd_sum) METALLOID_PLAIN(simd_product) METALLOID_PLAIN(simd_min) METALLOID_PLAIN(simd_max)
METALLOID_PLAIN(simd_prefix_inclusive_sum) METALLOID_PLAIN(simd_prefix_inclusive_product)
METALLOID_PLAIN(simd_prefix_exclusive_sum) METALLOID_PLAIN(simd_prefix_exclusive_product)
METALLOID_FROM_LANE(simd_broadcast) METALLOID_FROM_LANE(simd_shuffle) METALLOID_FROM_LANE(simd_shuffle_xor)
METALLOID_FROM_LANE(simd_shuffle_up) METALLOID_FROM_LANE(simd_shuffle_rotate_up)
METALLOID_FROM_LANE(simd_shuffle_down) METALLOID_FROM_LANE(simd_shuffle_rotate_down)

}  // namespace metal

METALLOID_HELPER ushort bfloat16_to_uint16(bfloat value) { return as_type<ushort>(value); }
METALLOID_HELPER bfloat uint16_to_bfloat16(ushort bits) { return as_type<bfloat>(bits); }

#undef METALLOID_BFLOAT
#undef METALLOID_OF_1
#undef METALLOID_OF_2
#undef METALLOID_OF_3
#undef METALLOID_PLAIN
#undef METALLOID_FROM_LANE
#undef METALLOID_MATH
