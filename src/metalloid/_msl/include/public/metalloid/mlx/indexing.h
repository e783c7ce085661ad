// What the body of every mt.metal_kernel can use: MLX's names for types, limits and indexing. This file is plain MSL.
#pragma once

#include <metal_stdlib>

using namespace metal;

// Without lines of its own, so that a finding in a helper points at the call.
#define METALLOID_HELPER METAL_FUNC __attribute__((nodebug))
#define MLX_MTL_PRAGMA_UNROLL _Pragma("clang loop unroll(full)")

typedef half float16_t;
typedef bfloat bfloat16_t;

namespace metalloid {

// An input's shape or its strides.
template <typename T, int N> struct Axes { T axes[N]; };

}  // namespace metalloid

template <bool First, typename A, typename B> struct ConditionalType { typedef A type; };
template <typename A, typename B> struct ConditionalType<false, A, B> { typedef B type; };

template <typename T> struct WorkPerThread { static constexpr constant int n = 8 / sizeof(T); };

// For a floating-point type, `min` and `max` are the infinities.
template <typename T> struct Limits {
    static constexpr constant T finite_min = numeric_limits<T>::lowest();
    static constexpr constant T finite_max = numeric_limits<T>::max();
    static constexpr constant T min = numeric_limits<T>::has_infinity ? T(-numeric_limits<T>::infinity()) : finite_min;
    static constexpr constant T max = numeric_limits<T>::has_infinity ? numeric_limits<T>::infinity() : finite_max;
};

template <typename T, typename U> METALLOID_HELPER T ceildiv(T count, U size) { return (count + size - 1) / size; }

template <typename To, typename From> METALLOID_HELPER To cast_to(From value) { return static_cast<To>(value); }

// Where an array keeps the element that is number `element` in row order.
template <typename Index = int64_t>
METALLOID_HELPER Index elem_to_loc(Index element, constant const int* shape, constant const int64_t* strides,
                                   int ndim) {
    Index place = 0;
    for (int axis = ndim; axis-- > 0; element /= shape[axis]) place += element % shape[axis] * Index(strides[axis]);
    return place;
}

// In a position, x counts along the last axis, y along the one before, and z through all the others.
template <typename Index = int64_t>
METALLOID_HELPER Index elem_to_loc(uint3 at, constant const int* shape, constant const int64_t* strides, int ndim) {
    Index plane = elem_to_loc<Index>(Index(at.z), shape, strides, ndim - 2);
    return plane + at.y * Index(strides[ndim - 2]) + at.x * Index(strides[ndim - 1]);
}

template <typename Index = int64_t> METALLOID_HELPER Index elem_to_loc_1(uint at, int64_t stride) {
    return at * Index(stride);
}

template <typename Index = int64_t> METALLOID_HELPER Index elem_to_loc_2(uint2 at, constant const int64_t* strides) {
    return at.y * Index(strides[0]) + at.x * Index(strides[1]);
}

template <typename Index = int64_t> METALLOID_HELPER Index elem_to_loc_3(uint3 at, constant const int64_t* strides) {
    return at.z * Index(strides[0]) + elem_to_loc_2<Index>(at.xy, strides + 1);
}

// The same position in two or three arrays of one shape.
template <typename Index = int64_t>
METALLOID_HELPER vec<Index, 2> elem_to_loc_2_nd(uint3 at, constant const int* shape, constant const int64_t* first,
                                                constant const int64_t* second, int ndim) {
    return vec<Index, 2>(elem_to_loc<Index>(at, shape, first, ndim), elem_to_loc<Index>(at, shape, second, ndim));
}

template <typename Index = int64_t>
METALLOID_HELPER vec<Index, 3> elem_to_loc_3_nd(uint3 at, constant const int* shape, constant const int64_t* first,
                                                constant const int64_t* second, constant const int64_t* third,
                                                int ndim) {
    return vec<Index, 3>(elem_to_loc_2_nd<Index>(at, shape, first, second, ndim),
                         elem_to_loc<Index>(at, shape, third, ndim));
}
