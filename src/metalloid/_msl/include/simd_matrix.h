// 8 x 8 matrices that a SIMD group holds together, two elements in each lane.
#pragma once

namespace metal {

template <class T, int Cols, int Rows = Cols> struct simdgroup_matrix {
    static_assert(Cols == 8 && Rows == 8, "Metal's simdgroup_matrix is 8 x 8");

    // Apple declares a vector of all 64 elements, of which a lane has the first two.
    using storage_type = vec<T, 2>;
    storage_type __elements;

    simdgroup_matrix() = default;

    template <__mt::any_number U> __MT_FUNC explicit simdgroup_matrix(U diagonal) {
        const uint row = __mt_matrix_row(__mt_lane()), column = __mt_matrix_column(__mt_lane());
        __elements = storage_type(row == column ? T(diagonal) : T(0), row == column + 1 ? T(diagonal) : T(0));
    }

    __MT_FUNC storage_type& thread_elements() { return __elements; }
    __MT_FUNC const storage_type& thread_elements() const { return __elements; }
};

using simdgroup_float8x8 = simdgroup_matrix<float, 8, 8>;
using simdgroup_half8x8 = simdgroup_matrix<half, 8, 8>;
using simdgroup_bfloat8x8 = simdgroup_matrix<bfloat, 8, 8>;

namespace __mt {

template <class T> using eight_by_eight = simdgroup_matrix<T, 8, 8>;

__MT_FUNC ulong matrix_offset(uint element, ulong elements_per_row, vec<ulong, 2> origin, bool transposed) {
    const uint row = __mt_matrix_row(__mt_lane()), column = __mt_matrix_column(__mt_lane()) + element;
    return (origin.y + (transposed ? column : row)) * elements_per_row + origin.x + (transposed ? row : column);
}

template <class T> __MT_FUNC uint float_bits(T value) { return __builtin_bit_cast(uint, float(value)); }

}  // namespace __mt

template <class T, int Cols, int Rows = Cols, class U>
__MT_FUNC simdgroup_matrix<T, Cols, Rows> make_filled_simdgroup_matrix(U value) {
    simdgroup_matrix<T, Cols, Rows> filled;
    filled.__elements = vec<T, 2>(T(value), T(value));
    return filled;
}

// Lanes read and write each other's elements here, so each of these is also a barrier of the SIMD group. Metal does
// not promise that, so the flags tell the checker that it is ours.
constexpr int __mt_implied_barrier = int(mem_flags::mem_device | mem_flags::mem_threadgroup) | __mt_meet_implied;

template <class T>
__MT_FUNC void simdgroup_load(__mt::eight_by_eight<T>& matrix, const __mt::plain_t<T>* source, ulong elements_per_row = 8,
                              vec<ulong, 2> origin = vec<ulong, 2>(0), bool transposed = false) {
    __mt_simd_barrier(__mt_implied_barrier);
    matrix.__elements.x = source[__mt::matrix_offset(0, elements_per_row, origin, transposed)];
    matrix.__elements.y = source[__mt::matrix_offset(1, elements_per_row, origin, transposed)];
}

template <class T>
__MT_FUNC void simdgroup_store(__mt::eight_by_eight<T> matrix, __mt::plain_t<T>* target, ulong elements_per_row = 8,
                               vec<ulong, 2> origin = vec<ulong, 2>(0), bool transposed = false) {
    __mt_simd_barrier(__mt_implied_barrier);
    target[__mt::matrix_offset(0, elements_per_row, origin, transposed)] = matrix.__elements.x;
    target[__mt::matrix_offset(1, elements_per_row, origin, transposed)] = matrix.__elements.y;
    __mt_simd_barrier(__mt_implied_barrier);
}

template <class D, class A, class B, class C>
__MT_FUNC void simdgroup_multiply_accumulate(__mt::eight_by_eight<D>& d, __mt::eight_by_eight<A> a,
                                             __mt::eight_by_eight<B> b, __mt::eight_by_eight<C> c) {
    using __mt::float_bits;
    const ulong pair = __mt_simd(__mt_meet_matrix, float_bits(a.__elements.x), float_bits(a.__elements.y),
                                 float_bits(b.__elements.x), float_bits(b.__elements.y),
                                 float_bits(c.__elements.x), float_bits(c.__elements.y));
    d.__elements.x = D(__builtin_bit_cast(float, uint(pair)));
    d.__elements.y = D(__builtin_bit_cast(float, uint(pair >> 32)));
}

template <class D, class A, class B>
__MT_FUNC void simdgroup_multiply(__mt::eight_by_eight<D>& d, __mt::eight_by_eight<A> a, __mt::eight_by_eight<B> b) {
    simdgroup_multiply_accumulate(d, a, b, make_filled_simdgroup_matrix<float, 8>(0));
}

template <class T> __MT_FUNC __mt::eight_by_eight<T> operator*(__mt::eight_by_eight<T> a, __mt::eight_by_eight<T> b) {
    __mt::eight_by_eight<T> product;
    simdgroup_multiply(product, a, b);
    return product;
}

}  // namespace metal
