// What only fragment functions may call. A draw defines the two functions that are only declared here (see
// draw/), so a file may hold fragment functions beside its kernels, and a kernel that calls one fails to link.
#pragma once
#pragma clang system_header

namespace metal {

void discard_fragment();
float __fragment_derivative(float value, int axis);

namespace __mt {

__MT_FUNC float derivative(float value, int axis) { return __fragment_derivative(value, axis); }
__MT_FUNC half derivative(half value, int axis) { return half(__fragment_derivative(value, axis)); }

template <class T, auto N> __MT_FUNC vec<T, N> derivative(vec<T, N> value, int axis) {
#pragma unroll
    for (int i = 0; i < N; i++) value[i] = derivative(T(value[i]), axis);
    return value;
}

}  // namespace __mt

template <class T> __MT_FUNC T dfdx(T value) { return __mt::derivative(value, 0); }
template <class T> __MT_FUNC T dfdy(T value) { return __mt::derivative(value, 1); }
template <class T> __MT_FUNC T fwidth(T value) { return fabs(dfdx(value)) + fabs(dfdy(value)); }

}  // namespace metal
