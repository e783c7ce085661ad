// Samplers, and the options of a sample.
#pragma once

#include "../vectors.h"

namespace metal {

// The values are those of _backends/commands.py.
enum class coord { normalized, pixel };
enum class address { clamp_to_edge, repeat, mirrored_repeat, clamp_to_zero, clamp_to_border, mirrored_clamp_to_edge };
enum class s_address { clamp_to_edge, repeat, mirrored_repeat, clamp_to_zero, clamp_to_border, mirrored_clamp_to_edge };
enum class t_address { clamp_to_edge, repeat, mirrored_repeat, clamp_to_zero, clamp_to_border, mirrored_clamp_to_edge };
enum class r_address { clamp_to_edge, repeat, mirrored_repeat, clamp_to_zero, clamp_to_border, mirrored_clamp_to_edge };
enum class border_color { transparent_black, opaque_black, opaque_white };
enum class filter { nearest, linear };
enum class mag_filter { nearest, linear };
enum class min_filter { nearest, linear };
enum class mip_filter { none, nearest, linear };
enum class compare_func { none, less, less_equal, greater, greater_equal, equal, not_equal, always, never };
enum class reduction { weighted_average, minimum, maximum };
enum class component { x, y, z, w };

struct max_anisotropy {
    int value;
    __MT_FUNC constexpr max_anisotropy(int value) : value(value) {}
};
struct lod_clamp {
    float min, max;
    __MT_FUNC constexpr lod_clamp(float min, float max) : min(min), max(max) {}
};
struct level {
    float lod;
    __MT_FUNC constexpr level(float lod) : lod(lod) {}
};
struct bias {
    float value;
    __MT_FUNC constexpr bias(float value) : value(value) {}
};
struct min_lod_clamp {
    float lod;
    __MT_FUNC constexpr min_lod_clamp(float lod) : lod(lod) {}
};

namespace __mt::textures {

template <int N> struct gradient {
    vec<float, N> dPdx, dPdy;
    __MT_FUNC constexpr gradient(vec<float, N> dPdx, vec<float, N> dPdy) : dPdx(dPdx), dPdy(dPdy) {}
};

struct alignas(8) sampler_state {
    uchar address_modes[3] = {};
    uchar magnifies_linearly = 0, minifies_linearly = 0;
    uchar in_pixels = 0;
    uchar border = 0;
    uchar reduces = 0;

    constexpr void set(coord mode) { in_pixels = mode == coord::pixel; }
    constexpr void set(address mode) { address_modes[0] = address_modes[1] = address_modes[2] = uchar(mode); }
    constexpr void set(s_address mode) { address_modes[0] = uchar(mode); }
    constexpr void set(t_address mode) { address_modes[1] = uchar(mode); }
    constexpr void set(r_address mode) { address_modes[2] = uchar(mode); }
    constexpr void set(border_color colour) { border = uchar(colour); }
    constexpr void set(filter mode) { magnifies_linearly = minifies_linearly = uchar(mode); }
    constexpr void set(mag_filter mode) { magnifies_linearly = uchar(mode); }
    constexpr void set(min_filter mode) { minifies_linearly = uchar(mode); }
    constexpr void set(reduction mode) { reduces = uchar(mode); }
    // These concern depth textures, or choose among mipmaps.
    constexpr void set(compare_func) {}
    constexpr void set(mip_filter) {}
    constexpr void set(max_anisotropy) {}
    constexpr void set(bias) {}
    constexpr void set(lod_clamp) {}

    // With one level, all that the level of detail decides is which filter applies.
    template <class Option> constexpr void limit(Option option) {
        if constexpr (__is_same(Option, lod_clamp)) {
            if (option.min > 0) magnifies_linearly = minifies_linearly;
            if (option.max <= 0) minifies_linearly = magnifies_linearly;
        }
    }
};

template <class Option> concept sampler_option = requires(sampler_state state, Option option) { state.set(option); };

}  // namespace __mt::textures

using gradient2d = __mt::textures::gradient<2>;
using gradient3d = __mt::textures::gradient<3>;
using gradientcube = __mt::textures::gradient<3>;

struct sampler {
    __mt::textures::sampler_state __mt_state;

    constexpr sampler() = default;
    template <__mt::textures::sampler_option... Options> __MT_FUNC constexpr sampler(Options... options) {
        (__mt_state.set(options), ...);
        (__mt_state.limit(options), ...);
    }
};

}  // namespace metal
