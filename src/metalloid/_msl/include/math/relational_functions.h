// Tests that give a bool for each component, and the functions that consume such bools.
#pragma once

#include "float_bits.h"
#include "overloads.h"

namespace metal::__mt::math {

template <class T> __MT_FUNC constexpr T select(T otherwise, T chosen, bool condition) {
    return condition ? chosen : otherwise;
}

// select computes nothing, so two bfloats stay bfloat; and a vector of conditions widens two scalars.
template <class A, class B, class Condition>
using selected_t =
    shaped_t<conditional_t<__is_same(element_t<A>, bfloat) && __is_same(element_t<B>, bfloat), bfloat,
                           element_t<number_t<A, B>>>,
             (length_v<Condition> > 1 ? length_v<Condition> : length_v<number_t<A, B>>)>;

// A vector of bools, or a scalar that can be tested.
template <class A> concept conditions = numbers<A> && (length_v<A> == 1 || __is_same(element_t<A>, bool));

}  // namespace metal::__mt::math

#define __MT_TEST1(name, scalar)                                                        \
    template <class A>                                                                  \
        requires __mt::math::reals<A>                                                   \
    __MT_FUNC constexpr auto name(A a) {                                                \
        using V = __mt::math::real_t<A>;                                                \
        return __mt::math::each<__mt::math::like_t<bool, V>, __mt::math::scalar>(V(a)); \
    }
#define __MT_TEST2(name)                                                                    \
    template <class A, class B = A>                                                         \
        requires __mt::math::reals<A, B>                                                    \
    __MT_FUNC constexpr auto name(A a, B b) {                                               \
        using V = __mt::math::real_t<A, B>;                                                 \
        return __mt::math::each<__mt::math::like_t<bool, V>, __mt::math::name>(V(a), V(b)); \
    }

namespace metal {

__MT_TEST1(isfinite, isfinite)
__MT_TEST1(isinf, isinf)
__MT_TEST1(isnan, isnan)
__MT_TEST1(isnormal, isnormal<__MT_ELEMENT>)
__MT_TEST1(signbit, signbit)
__MT_TEST2(isordered)
__MT_TEST2(isunordered)

template <class A>
    requires __mt::math::conditions<A>
__MT_FUNC constexpr bool all(A a) {
    if constexpr (__mt::length_v<A> == 1) return bool(a);
    else if constexpr (__mt::length_v<A> == 2) return a.x & a.y;
    else if constexpr (__mt::length_v<A> == 3) return a.x & a.y & a.z;
    else return a.x & a.y & a.z & a.w;
}

template <class A>
    requires __mt::math::conditions<A>
__MT_FUNC constexpr bool any(A a) {
    if constexpr (__mt::length_v<A> == 1) return bool(a);
    else if constexpr (__mt::length_v<A> == 2) return a.x | a.y;
    else if constexpr (__mt::length_v<A> == 3) return a.x | a.y | a.z;
    else return a.x | a.y | a.z | a.w;
}

// Apple's take vectors, so a list in braces will do.
template <int N>
    requires(N <= 4)
__MT_FUNC constexpr bool all(const bool (&a)[N]) {
    return a[0] & a[1 % N] & a[2 % N] & a[3 % N];
}
template <int N>
    requires(N <= 4)
__MT_FUNC constexpr bool any(const bool (&a)[N]) {
    return a[0] | a[1 % N] | a[2 % N] | a[3 % N];
}

template <class A, class B = A, class Condition>
    requires __mt::math::numbers<A, B> && __mt::math::conditions<Condition> &&
             (__mt::length_v<__mt::math::number_t<A, B>> == 1 ||
              __mt::math::fits<Condition, bool, __mt::math::number_t<A, B>>)
__MT_FUNC constexpr auto select(A a, B b, Condition condition) {
    using V = __mt::math::selected_t<A, B, Condition>;
    using Mask = __mt::math::like_t<bool, V>;
    return __mt::math::each<V, __mt::math::select<__MT_ELEMENT>>(V(a), V(b), Mask(condition));
}

}  // namespace metal

#undef __MT_TEST1
#undef __MT_TEST2
