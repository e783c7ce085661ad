// What all the glue needs, since it has no standard library.
#pragma once

using uint = unsigned int;
using ushort = unsigned short;
using ulong = unsigned long;

constexpr uint simd_width = 32;
constexpr uint quad_width = 4;
constexpr uint max_threads = 1024;

#define INLINE inline __attribute__((always_inline))
#define EXPORT extern "C" __attribute__((always_inline))

template <class T>
INLINE T smaller(T a, T b) { return a < b ? a : b; }

template <class T>
INLINE T larger(T a, T b) { return a > b ? a : b; }
