// Lets a draw's kernels call the user's vertex or fragment function, by naming its type and its parameters' types.

namespace metal {
namespace __mt_draw {

constexpr constant uint slot_count = $slot_count;

template <uint N, class First, class... Rest> struct nth_of : nth_of<N - 1, Rest...> {};
template <class First, class... Rest> struct nth_of<0, First, Rest...> { using type = First; };

template <uint N, class Pointer> struct parameter_of;
template <uint N, class Result, class... Parameters>
struct parameter_of<N, Result (*)(Parameters...)> : nth_of<N, Parameters...> {};

// The type tells our function from helpers of the same name. See frontend/rewrites/stages.py.
using Function = decltype(&::$twin);

template <uint N> using Parameter = typename parameter_of<N, Function>::type;
template <uint N> using ParameterValue = __remove_cvref(Parameter<N>);

// Stands for a parameter that a function constant has removed.
template <uint N> Parameter<N> absent() {
    if constexpr (__is_reference(Parameter<N>)) return *(__remove_reference_t(Parameter<N>)*)nullptr;
    else return {};
}

}  // namespace __mt_draw
}  // namespace metal
