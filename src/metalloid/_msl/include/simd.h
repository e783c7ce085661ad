// SIMD-group and quad-group functions. They cover the active lanes of a group of 32, or of 4.
#pragma once

#include "base.h"
#include "rendezvous.h"
#include "traits.h"
#include "vectors.h"

extern "C" __attribute__((convergent)) unsigned long __mt_simd(int operation, uint, uint, uint, uint, uint, uint);
extern "C" uint __mt_lane();

namespace metal {
namespace __mt {

__MT_FUNC uint meet(int operation, uint value, uint other = 0) { return __mt_simd(operation, value, other, 0, 0, 0, 0); }

template <class T> concept in_lanes = any_number<element_t<T>> && !is_matrix<T>;
template <class T> concept real_in_lanes = __is_floating_point(T) || __is_same(T, bfloat);

template <class T> struct unpacked_lanes { using type = T; };
template <class T, int N> struct unpacked_lanes<packed_vec<T, N>> { using type = vec<T, N>; };
template <class T> using lanes_t = typename unpacked_lanes<T>::type;

// Applies `f` to the first components of its arguments, then to the second...
template <class F, class T, class... Same>
__MT_FUNC lanes_t<T> by_component(F f, T v, Same... same) {
    if constexpr (length_v<T> == 1) return f(v, same...);
    else if constexpr (length_v<T> == 2) return {f(v.x, same.x...), f(v.y, same.y...)};
    else if constexpr (length_v<T> == 3) return {f(v.x, same.x...), f(v.y, same.y...), f(v.z, same.z...)};
    else return {f(v.x, same.x...), f(v.y, same.y...), f(v.z, same.z...), f(v.w, same.w...)};
}

struct from_lane {
    uint lane;
    template <class T> __MT_FUNC T operator()(T value) const {
        if constexpr (sizeof(T) == 8) {
            ulong low = (*this)(uint(value)), high = (*this)(uint(ulong(value) >> 32));
            return T(high << 32 | low);
        } else {
            using Bits = conditional_t<sizeof(T) == 4, uint, conditional_t<sizeof(T) == 2, ushort, uchar>>;
            return __builtin_bit_cast(T, Bits(meet(__mt_meet_shuffle, __builtin_bit_cast(Bits, value), lane)));
        }
    }
};

template <int Operation> struct over_simd {
    template <class T> __MT_FUNC T operator()(T value) const {
        static_assert(sizeof(T) <= 4, "Metal's SIMD-group reductions do not take 64-bit integers");
        if constexpr (real_in_lanes<T>) {
            return T(__builtin_bit_cast(float, meet(Operation | __mt_float, __builtin_bit_cast(uint, float(value)))));
        } else {
            return T(meet(Operation | (__is_signed(T) ? int(__mt_signed) : 0), uint(value)));
        }
    }
};

// The lanes of one's own group of Width, counted from 0.
template <uint Width> struct lanes {
    static __MT_FUNC uint own() { return __mt_lane() % Width; }
    static __MT_FUNC uint first() { return __mt_lane() - own(); }
    static __MT_FUNC uint ballot(bool flag) { return meet(__mt_meet_ballot, flag) >> first() & ~0u >> (32 - Width); }
    static __MT_FUNC uint lowest_active() { return __builtin_ctz(ballot(true)); }

    template <class T> static __MT_FUNC lanes_t<T> shuffle(T value, uint lane) {
        return by_component(from_lane{first() + lane % Width}, value);
    }

    // Lanes within each `modulo` take the value `delta` away, from the filling where that is past their ends.
    template <class T> static __MT_FUNC lanes_t<T> fill(T value, T filling, int delta, uint modulo) {
        const uint place = own() % modulo, lane = own() - place + (place + delta) % modulo;
        const lanes_t<T> inside = shuffle(value, lane), outside = shuffle(filling, lane);
        return place + delta < modulo ? inside : outside;
    }
};

template <int Operation> struct over_quad {
    static constexpr int sync_kind = Operation & __mt_meet_mask, combiner = Operation & __mt_combiner_mask;

    template <class T> static __MT_FUNC T combine(T a, T b) {
        if constexpr (combiner == __mt_add) return a + b;
        else if constexpr (combiner == __mt_multiply) return a * b;
        else if constexpr (combiner == __mt_min) return b < a || a != a ? b : a;
        else if constexpr (combiner == __mt_max) return b > a || a != a ? b : a;
        else if constexpr (combiner == __mt_and) return a & b;
        else if constexpr (combiner == __mt_or) return a | b;
        else return a ^ b;
    }

    template <class T> __MT_FUNC T operator()(T value) const {
        const uint own = lanes<4>::own(), active = lanes<4>::ballot(true);
        const uint wanted = active & (sync_kind == __mt_meet_reduce ? 15 : (1u << (own + (sync_kind == __mt_meet_inclusive))) - 1);
        T result = T(combiner == __mt_multiply ? 1 : 0);
        _Pragma("unroll") for (uint lane = 0; lane < 4; lane++) {
            const T other = lanes<4>::shuffle(value, (active >> lane & 1) ? lane : own);
            if (wanted >> lane & 1) result = wanted & ((1u << lane) - 1) ? combine(result, other) : other;
        }
        return result;
    }
};

template <class Bits, uint Width> class vote {
    Bits bits;

public:
    using vote_t = Bits;
    __MT_FUNC explicit constexpr vote(vote_t bits = 0) : bits(bits) {}
    __MT_FUNC explicit constexpr operator vote_t() const { return bits; }
    __MT_FUNC constexpr bool all() const { return uint(~bits) << (32 - Width) == 0; }
    __MT_FUNC constexpr bool any() const { return uint(bits) << (32 - Width) != 0; }
};

}  // namespace __mt

// Apple's private name for the types that its SIMD-group functions take. Published code asks it.
template <class T>
struct __is_valid_simdgroup_type
    : bool_constant<__is_arithmetic(__mt::element_t<T>) && sizeof(__mt::element_t<T>) <= 4 &&
                    !__is_same(__mt::element_t<T>, bool)> {};

using simd_vote = __mt::vote<ulong, 32>;
using quad_vote = __mt::vote<ushort, 4>;

#define __MT_LANEWISE(name, ...) template <__mt::in_lanes T> __MT_FUNC __mt::lanes_t<T> name(T value __VA_OPT__(,) __VA_ARGS__)

#define __MT_COMBINING(group, name, sync_kind, combiner)                                                              \
    __MT_LANEWISE(group##name) { return __mt::by_component(__mt::over_##group<int(sync_kind) | combiner>{}, value); }

#define __MT_GROUP_FUNCTIONS(group, width)                                                                            \
    __MT_COMBINING(group, _sum, __mt_meet_reduce, __mt_add)                                                           \
    __MT_COMBINING(group, _product, __mt_meet_reduce, __mt_multiply)                                                  \
    __MT_COMBINING(group, _min, __mt_meet_reduce, __mt_min)                                                           \
    __MT_COMBINING(group, _max, __mt_meet_reduce, __mt_max)                                                           \
    __MT_COMBINING(group, _and, __mt_meet_reduce, __mt_and)                                                           \
    __MT_COMBINING(group, _or, __mt_meet_reduce, __mt_or)                                                             \
    __MT_COMBINING(group, _xor, __mt_meet_reduce, __mt_xor)                                                           \
    __MT_COMBINING(group, _prefix_exclusive_sum, __mt_meet_exclusive, __mt_add)                                       \
    __MT_COMBINING(group, _prefix_inclusive_sum, __mt_meet_inclusive, __mt_add)                                       \
    __MT_COMBINING(group, _prefix_exclusive_product, __mt_meet_exclusive, __mt_multiply)                              \
    __MT_COMBINING(group, _prefix_inclusive_product, __mt_meet_inclusive, __mt_multiply)                              \
    __MT_LANEWISE(group##_shuffle, ushort lane) { return __mt::lanes<width>::shuffle(value, lane); }                  \
    __MT_LANEWISE(group##_broadcast, ushort lane) { return __mt::lanes<width>::shuffle(value, lane); }                \
    __MT_LANEWISE(group##_broadcast_first) { return group##_shuffle(value, __mt::lanes<width>::lowest_active()); }    \
    __MT_LANEWISE(group##_shuffle_xor, ushort mask) { return group##_shuffle(value, __mt_lane() ^ mask); }            \
    __MT_LANEWISE(group##_shuffle_rotate_up, ushort delta) { return group##_shuffle(value, __mt_lane() - delta); }    \
    __MT_LANEWISE(group##_shuffle_rotate_down, ushort delta) { return group##_shuffle(value, __mt_lane() + delta); }  \
    __MT_LANEWISE(group##_shuffle_up, ushort delta) {                                                                 \
        const uint own = __mt::lanes<width>::own();                                                                   \
        return __mt::lanes<width>::shuffle(value, own >= delta ? own - delta : own);                                  \
    }                                                                                                                 \
    __MT_LANEWISE(group##_shuffle_down, ushort delta) {                                                               \
        const uint own = __mt::lanes<width>::own();                                                                   \
        return __mt::lanes<width>::shuffle(value, own + delta < width ? own + delta : own);                           \
    }                                                                                                                 \
    __MT_LANEWISE(group##_shuffle_and_fill_up, __mt::plain_t<T> filling, ushort delta, ushort modulo = width) {       \
        return __mt::lanes<width>::fill(value, filling, -delta, modulo);                                              \
    }                                                                                                                 \
    __MT_LANEWISE(group##_shuffle_and_fill_down, __mt::plain_t<T> filling, ushort delta, ushort modulo = width) {     \
        return __mt::lanes<width>::fill(value, filling, delta, modulo);                                               \
    }                                                                                                                 \
    __MT_FUNC group##_vote group##_ballot(bool flag) { return group##_vote(__mt::lanes<width>::ballot(flag)); }       \
    __MT_FUNC group##_vote group##_active_threads_mask() { return group##_ballot(true); }                             \
    __MT_FUNC bool group##_any(bool flag) { return __mt::lanes<width>::ballot(flag) != 0; }                           \
    __MT_FUNC bool group##_all(bool flag) { return !group##_any(!flag); }                                             \
    __MT_FUNC bool group##_is_first() { return __mt::lanes<width>::own() == __mt::lanes<width>::lowest_active(); }    \
    __MT_FUNC bool group##_is_helper_thread() { return false; }

__MT_GROUP_FUNCTIONS(simd, 32)
__MT_GROUP_FUNCTIONS(quad, 4)

}  // namespace metal

#include "simd_matrix.h"
