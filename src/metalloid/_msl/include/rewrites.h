// What rewritten source calls.
#pragma once
#pragma clang system_header

#include "atomics.h"
#include "base.h"

// The front end answers the first two when it extracts a kernel. The back ends define the last, and
// passes/thread.py gives it the thread's position.
extern "C" bool __mt_is_defined(const __mt_constant void* function_constant);
extern "C" void __mt_refuse(const char* error);
extern "C" void __mt_assert_failed(int line, const char* text, uint x = ~0u, uint y = ~0u, uint z = ~0u);

namespace metal {
using ::__mt_is_defined;
}

// Empty, so that `using namespace raytracing` does not stop a file's other kernels.
namespace metal::raytracing {}

namespace metal::__mt {

template <class T> constexpr bool in_thread = __is_same(plain_t<T>, __remove_cvref(T));

template <class T> struct without_atomics { using type = T; };
template <class T> struct without_atomics<atomic<T>> { using type = T; };
template <class T, size_t N> struct without_atomics<T[N]> { using type = typename without_atomics<T>::type[N]; };

template <class T> struct in_thread_memory;
template <class T> struct in_thread_memory<__mt_threadgroup T> : without_atomics<__remove_cv(T)> {};

// The type that holds a threadgroup variable's initialiser.
template <class Variable> using initial_value = typename in_thread_memory<__remove_reference_t(Variable)>::type;

template <class Variable, class T> __MT_FUNC void initialise(Variable& variable, const T& value) {
    __builtin_memcpy((void*)&variable, &value, sizeof(T));
}

// Marks a `threadgroup` default constructor, since C++ cannot overload constructors by address space.
struct in_threadgroup {};

template <class Variable> struct alignas(Variable) memory_for { char bytes[sizeof(Variable)]; };

template <class Variable> using element_of = plain_t<__remove_all_extents(__remove_reference_t(Variable))>;
template <class Variable> constexpr bool has_constructor = !__is_trivially_constructible(element_of<Variable>);

template <class Variable, class T = element_of<Variable>> __MT_FUNC void construct(Variable& variable) {
    if constexpr (__is_array(Variable)) {
        for (auto& element : variable) construct(element);
    } else if constexpr (requires { typename T::__mt_has_threadgroup_constructor; }) {
        initialise(variable, T(in_threadgroup()));
    } else if constexpr (has_constructor<T>) {
        initialise(variable, T());
    }
}

}  // namespace metal::__mt
