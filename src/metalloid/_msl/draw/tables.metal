// What the three kernels of a draw leave for each other:
//   corners[vertex][slot]   the scalars that the vertex function returned, the position's four first
//   planes[triangle][slot]  how each varies over a triangle: (base, a, b, c) is base + (a x + b y + c)
//   spans[row][triangle]    the pixels of a row that a triangle covers: (first, count)
//
// The files here may follow the user's preprocessed source, so they have no macros and keep to their own namespace.
// kernels.py joins them and fills in their placeholders.

namespace metal {
namespace __mt_draw {

// The planes in the position's slots hold the fragment function's built-ins.
enum Slot : uint { inverse_w_slot, depth_slot, front_facing_slot, primitive_id_slot, first_varying_slot };
enum class Interpolation : uchar { flat, perspective, no_perspective };  // in the order of interface.py

// An integer travels as bits, so that it stays exact.
template <class T> float to_slot(T value) { return as_type<float>(int(value)); }
inline float to_slot(float value) { return value; }
inline float to_slot(half value) { return value; }

template <class T> T from_slot(float bits) { return T(as_type<int>(bits)); }
template <> inline float from_slot<float>(float bits) { return bits; }
template <> inline half from_slot<half>(float bits) { return half(bits); }

}  // namespace __mt_draw
}  // namespace metal
