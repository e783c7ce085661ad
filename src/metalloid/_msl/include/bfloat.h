// bfloat: the upper half of a float. It is a class because clang's __bf16 does not cast to half.
#pragma once

#include "traits.h"

namespace metal {
namespace __mt {

// The type in which bfloat meets another scalar: itself against integers, float against float, none against half.
template <class A, class B> struct bfloat_result {};
template <class T> concept yields_to_bfloat = __is_integral(T) || __is_enum(T);
template <> struct bfloat_result<bfloat, bfloat> { using type = bfloat; };
template <> struct bfloat_result<bfloat, float> { using type = float; };
template <> struct bfloat_result<float, bfloat> { using type = float; };
template <yields_to_bfloat T> struct bfloat_result<bfloat, T> { using type = bfloat; };
template <yields_to_bfloat T> struct bfloat_result<T, bfloat> { using type = bfloat; };
template <class A, class B> using bfloat_result_t = typename bfloat_result<A, B>::type;

// Rounds to nearest, ties to even. A NaN is quieted, since rounding could carry it into infinity.
__MT_FUNC constexpr ushort bfloat_bits(float value) {
    uint bits = __builtin_bit_cast(uint, value);
    uint rounded = bits + 0x7fff + ((bits >> 16) & 1);
    return ushort((value != value ? bits | 0x400000 : rounded) >> 16);
}

}  // namespace __mt

struct bfloat {
    ushort __mt_bits;

    bfloat() = default;

    template <class T>
        requires(__is_arithmetic(T) || __is_enum(T))
    __MT_FUNC constexpr explicit(__is_floating_point(T)) bfloat(T value)
        : __mt_bits(__mt::bfloat_bits(float(value))) {}

    // A built-in number can be cast from what converts to any other number.
    template <class Source>
        requires(__is_class(__mt::plain_t<Source>) && !__is_same(__mt::plain_t<Source>, bfloat) &&
                 !__is_convertible(Source, bfloat) && __is_convertible(Source, float))
    __MT_FUNC constexpr explicit bfloat(Source&& source) : bfloat(float(source)) {}

    // Being templates, the volatile forms leave the class trivially copyable.
    template <class = void> __MT_FUNC bfloat(const volatile bfloat& other) : __mt_bits(other.__mt_bits) {}
    template <class Self>
        requires(__is_volatile(Self))
    __MT_FUNC void operator=(this Self& self, bfloat value) {
        self.__mt_bits = value.__mt_bits;
    }
    template <class Self, class Source>
        requires(__is_volatile(Source) && !__is_volatile(Self))
    __MT_FUNC Self& operator=(this Self& self, Source& source) {
        bfloat value = source;
        self = value;
        return self;
    }
    // A built-in number would take what converts to any other number.
    template <class Self, class Source>
        requires(__is_class(Source) && !__is_convertible(Source&, bfloat) && __is_convertible(Source&, float))
    __MT_FUNC Self& operator=(this Self& self, Source& source) {
        self = bfloat(float(source));
        return self;
    }

    template <class T>
        requires(__is_arithmetic(T))
    __MT_FUNC constexpr explicit(!__is_same(__mt::plain_t<T>, float)) operator T(this bfloat self) {
        return __mt::plain_t<T>(__builtin_bit_cast(float, uint(self.__mt_bits) << 16));
    }

    __MT_FUNC constexpr bfloat operator+(this bfloat self) { return self; }
    __MT_FUNC constexpr bfloat operator-(this bfloat self) {
        self.__mt_bits ^= 0x8000;
        return self;
    }

#define __MT_ARITHMETIC(op)                                                         \
    template <class A, class B, class Result = __mt::bfloat_result_t<A, B>>         \
    friend __MT_FUNC constexpr Result operator op(A a, B b) {                       \
        return Result(float(Result(a)) op float(Result(b)));                        \
    }                                                                               \
    template <class A, class B, class = __mt::bfloat_result_t<__mt::plain_t<A>, B>> \
    friend __MT_FUNC constexpr A& operator op##=(A& a, B b) {                       \
        a = __mt::plain_t<A>(a op b);                                               \
        return a;                                                                   \
    }
#define __MT_COMPARISON(op)                                                 \
    template <class A, class B, class Common = __mt::bfloat_result_t<A, B>> \
    friend __MT_FUNC constexpr bool operator op(A a, B b) {                 \
        return float(Common(a)) op float(Common(b));                        \
    }
#define __MT_STEP(op, step)                                                              \
    template <class Self> __MT_FUNC constexpr Self& operator op(this Self& self) {       \
        return self += step;                                                             \
    }                                                                                    \
    template <class Self> __MT_FUNC constexpr bfloat operator op(this Self& self, int) { \
        bfloat before = self;                                                            \
        self += step;                                                                    \
        return before;                                                                   \
    }

    __MT_ARITHMETIC(+)
    __MT_ARITHMETIC(-)
    __MT_ARITHMETIC(*)
    __MT_ARITHMETIC(/)
    __MT_COMPARISON(==)
    __MT_COMPARISON(!=)
    __MT_COMPARISON(<)
    __MT_COMPARISON(<=)
    __MT_COMPARISON(>)
    __MT_COMPARISON(>=)
    __MT_STEP(++, 1)
    __MT_STEP(--, -1)

#undef __MT_ARITHMETIC
#undef __MT_COMPARISON
#undef __MT_STEP
};

namespace __mt {

// A bfloat that converts through float to any number. The front end asks for one where clang needs it.
struct number_from_bfloat {
    bfloat value;

    __MT_FUNC constexpr operator float() const { return float(value); }
};

template <class T> __MT_FUNC constexpr decltype(auto) as_number(T&& value) {
    if constexpr (__is_same(plain_t<T>, bfloat)) return number_from_bfloat{value};
    else return static_cast<T&&>(value);
}

}  // namespace __mt
}  // namespace metal
