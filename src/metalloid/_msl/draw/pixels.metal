// Runs the fragment function, one thread for each pixel.

// Built-ins at program scope are the only variables that each thread has to itself. The grid's origin is zero.
unsigned __mt_is_discarded [[grid_origin]];

void metal::discard_fragment() { __mt_is_discarded = 1; }

namespace metal {
namespace __mt_draw {

enum class Order {
    topmost,   // the function only gives a colour, so what a later triangle hides need not be shaded
    in_turn,   // it discards or writes to memory, or there are too few triangles to hide much
    in_quads,  // it takes derivatives or shares values, so each four threads shade 2 x 2 pixels, covered or not
};

constexpr constant Order order = Order::$order;

// The table always has room for two triangles. Given by reference, their planes may be read ahead of any pixel.
using FirstPlanes = array<float4, 2 * slot_count>;

// A pixel of a triangle.
struct Fragment {
    const device float4* planes;
    uint triangle;
    float2 centre;
    float w = 1.0f;

    float4 plane(uint slot) const { return planes[triangle * slot_count + slot]; }

    float change(float4 plane) const { return fma(plane.y, centre.x, fma(plane.z, centre.y, plane.w)); }

    template <Interpolation how, class T> T value(uint slot) const {
        float4 found = plane(slot);
        if constexpr (how == Interpolation::flat) return from_slot<T>(found.x);
        else if constexpr (how == Interpolation::no_perspective) return T(found.x + change(found));
        else return T(fma(change(found), w, found.x));
    }

    float inverse_w() const { return value<Interpolation::no_perspective, float>(inverse_w_slot); }

    // Most draws have no perspective, and a division is the slowest thing that they would do.
    Fragment in_perspective() const {
        const uint4 bits = as_type<uint4>(plane(inverse_w_slot));
        if (((bits.x ^ as_type<uint>(1.0f)) | (bits.y | bits.z | bits.w) << 1) == 0) return *this;
        return {planes, triangle, centre, 1.0f / inverse_w()};
    }
};

// All that the draw can give the fragment function. What it does not take is never computed.
template <class StageIn> struct Inputs {
    StageIn stage_in = {};
    float4 position;
    bool front_facing;
    uint primitive_id;

    Inputs(Fragment here) {
        float depth = here.value<Interpolation::no_perspective, float>(depth_slot);
        position = float4(here.centre, saturate(depth), here.inverse_w());
        front_facing = here.value<Interpolation::flat, bool>(front_facing_slot);
        primitive_id = here.value<Interpolation::flat, uint>(primitive_id_slot);
    }
};

inline bool covers(uint2 span, uint x) { return x - span.x < span.y; }

template <class T> vec<T, 4> widened(T colour) { return vec<T, 4>(colour); }
template <class T> vec<T, 4> widened(vec<T, 2> colour) { return vec<T, 4>(colour, colour); }
template <class T> vec<T, 4> widened(vec<T, 3> colour) { return vec<T, 4>(colour, colour.x); }
template <class T> vec<T, 4> widened(vec<T, 4> colour) { return colour; }

template <class Target, class Interpolate, class Shade>
void draw_pixel(Target target, const device float4* planes, const device uint2* spans, uint triangles, uint2 place,
                Interpolate interpolate, Shade shade) {
    uint2 pixel = place;
    if (order == Order::in_quads) pixel = uint2(place.x / 4 * 2 + place.x % 2, place.y * 2 + place.x / 2 % 2);
    const device uint2* row = spans + size_t(pixel.y) * triangles;
    Fragment here = {planes, 0, float2(float(int(pixel.x)), float(int(pixel.y))) + 0.5f};

    if constexpr (order == Order::topmost) {
        here.triangle = triangles;
        for (uint number = 0; number < triangles; number++) {
            if (covers(row[number], pixel.x)) here.triangle = number;
        }
        if (here.triangle != triangles) target.write(widened(shade(interpolate(here.in_perspective()))), pixel);
    } else {
        const device uint2* other_row = spans + size_t(pixel.y ^ 1) * triangles;
#pragma nounroll
        for (; here.triangle < triangles; here.triangle++) {
            bool is_covered = covers(row[here.triangle], pixel.x);
            bool is_shaded = is_covered;
            if (order == Order::in_quads) {
                uint2 own = row[here.triangle], other = other_row[here.triangle];
                is_shaded |= covers(own, pixel.x ^ 1) | covers(other, pixel.x) | covers(other, pixel.x ^ 1);
            }
            if (!is_shaded) continue;
            __mt_is_discarded = 0;
            auto colour = widened(shade(interpolate(here.in_perspective())));
            if (is_covered && !__mt_is_discarded) target.write(colour, pixel);
        }
    }
}

}  // namespace __mt_draw
}  // namespace metal

kernel void __mt_draw_pixels($parameters ::metal::texture2d<$channel, ::metal::access::write> target,
                             const device ::metal::__mt_draw::FirstPlanes& planes,
                             const device ::metal::vec<unsigned, 2>* spans,
                             constant unsigned& triangles,
                             ::metal::vec<unsigned, 2> place [[thread_position_in_grid]]) {
    namespace draw = ::metal::__mt_draw;
    using Inputs = draw::Inputs<$stage_in>;
    auto interpolate = [](draw::Fragment here) {
        Inputs inputs(here);
        $inputs
        return inputs;
    };
    auto shade = [&](Inputs inputs) { return draw::Function(&::$function)($arguments)$colour; };
    draw::draw_pixel(target, reinterpret_cast<const device ::metal::vec<float, 4>*>(&planes), spans, triangles, place, interpolate, shade);
}
