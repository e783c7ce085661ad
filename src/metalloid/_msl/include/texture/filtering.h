// From a sampler's coordinates to texels, and their blend. Positions stay floats until they are inside the
// texture, since converting a float of unknown size is slow, and so is the division that wrapping an integer takes.
#pragma once

#include "sampler.h"
#include "texels.h"

namespace metal::__mt::textures {

// A texel's place along one axis. Where it is on the border, `index` is still safe to load from.
struct tap {
    uint index;
    bool on_border;
};

// The two texels around a coordinate, or twice the nearest.
struct span {
    tap taps[2];
    float fraction;
};

__MT_FUNC float wrapped(float position, float period) {
    return position - period * __builtin_floorf((position + 0.5f) / period);
}

// Of a number that is known to fit. A cast would saturate.
__MT_FUNC uint truncated(float position) {
    using real = float __attribute__((ext_vector_type(1)));
    using whole = int __attribute__((ext_vector_type(1)));
    return __builtin_convertvector(real(position), whole)[0];
}

__MT_FUNC tap addressed(float position, float size, address mode) {
    if (mode == address::repeat) position = wrapped(position, size);
    if (mode == address::mirrored_repeat) position = wrapped(position + size, 2.0f * size) - size;
    if (mode == address::mirrored_repeat || mode == address::mirrored_clamp_to_edge) {
        position = position < 0.0f ? -1.0f - position : position;
    }
    const float inside = confined(position, 0.0f, size - 1.0f);
    const bool has_border = mode == address::clamp_to_zero || mode == address::clamp_to_border;
    return {uint(math::rounded_integer(inside + math::rounder)), has_border && inside != position};
}

__MT_FUNC span locate(float coordinate, int offset, uint texels, sampler_state state, int axis, bool linear) {
    __MT_NO_CONTRACTION
    const float size = int(texels);
    float position = state.in_pixels ? coordinate : coordinate * size;
    if (!linear && !offset && address(state.address_modes[axis]) == address::clamp_to_edge) {
        const tap nearest = {truncated(confined(position, 0.0f, size - 1.0f)), false};
        return {{nearest, nearest}, 0.0f};
    }
    if (linear) position -= 0.5f;
    const float first = __builtin_floorf(position);
    span result;
    result.fraction = confined(position - first, 0.0f, 1.0f);
#pragma unroll
    for (int i = 0; i < 2; i++) {
        const int step = offset + (linear ? i : 0);
        result.taps[i] = addressed(step ? first + float(step) : first, size, address(state.address_modes[axis]));
    }
    return result;
}

template <class Wide> __MT_FUNC Wide border_channel(sampler_state state, int axis, int channel) {
    if (address(state.address_modes[axis]) == address::clamp_to_zero) return 0;
    const border_color border = border_color(state.border);
    return border == border_color::opaque_white || (border == border_color::opaque_black && channel == 3);
}

// The texels that one sample or gather draws on. Bit n of a corner's number says which it is along axis n.
template <class Wide, int Axes> struct footprint {
    span spans[Axes];
    colour<Wide> corners[1 << Axes];

    __MT_FUNC footprint(const image& source, sampler_state state, const float* coordinates, const int* offsets,
                        uint layer, bool linear) {
        const uint sizes[3] = {source.width, source.height, source.depth};
#pragma unroll
        for (int axis = 0; axis < Axes; axis++) {
            spans[axis] = locate(coordinates[axis], offsets[axis], sizes[axis], state, axis, linear);
        }
#pragma unroll
        for (int corner = 0; corner < 1 << Axes; corner++) {
            corners[corner] = corner == 0 || linear ? fetch(source, state, corner, layer) : corners[0];
        }
    }

    __MT_FUNC colour<Wide> fetch(const image& source, sampler_state state, int corner, uint layer) const {
        uint at[3] = {0, Axes == 1 ? layer : 0, Axes == 2 ? layer : 0};
#pragma unroll
        for (int axis = 0; axis < Axes; axis++) at[axis] = spans[axis].taps[corner >> axis & 1].index;
        const void* texel = __mt_builtin_unchanging(source.texel({at[0], at[1], at[2]}));
        colour<Wide> result = unpack<Wide>(load(texel, source.format.bytes()), source.format);
#pragma unroll
        for (int i = 0; i < 4 * Axes; i++) {
            const int axis = i / 4, channel = i % 4;
            const bool replaced = spans[axis].taps[corner >> axis & 1].on_border && channel < source.format.channels;
            result.channel[channel] = replaced ? border_channel<Wide>(state, axis, channel) : result.channel[channel];
        }
        return result;
    }

    // Blends pairs along each axis in turn, which leaves the result in the first corner.
    __MT_FUNC void blend(reduction mode) {
#pragma unroll
        for (int axis = 0; axis < Axes; axis++) {
            const float fraction = spans[axis].fraction;
#pragma unroll
            for (int i = 0; i < 2 << Axes; i++) {
                const int pair = i / 4, channel = i % 4;
                if (pair >= 1 << (Axes - 1 - axis)) continue;
                const float a = corners[2 * pair].channel[channel], b = corners[2 * pair + 1].channel[channel];
                const bool second = fraction > 0.0f && (mode == reduction::minimum ? b < a : b > a);
                corners[pair].channel[channel] =
                    mode == reduction::weighted_average ? __builtin_fmaf(b - a, fraction, a) : second ? b : a;
            }
        }
    }
};

}  // namespace metal::__mt::textures
