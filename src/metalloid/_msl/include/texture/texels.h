// A texture as linear memory, and its texels as numbers.
//
// Every format's code is inlined at each access, and folds away once the back end has pinned the format. So the
// channels are loops, which keep that code small until they are unrolled.
#pragma once

#include "../math/float_bits.h"
#include "../math/pack_functions.h"
#include "../vectors.h"

// Both give back their argument. They tell a GPU that it is in global memory, and that no thread writes there.
extern "C" __attribute__((const)) void* __mt_builtin_buffer(void*);
extern "C" __attribute__((const)) const void* __mt_builtin_unchanging(const void*);
// Gives back the format, or what it is known to be for this sort of texture: see passes/held_formats.py.
extern "C" __attribute__((const)) unsigned __mt_format(unsigned format, int sort);

namespace metal::__mt::textures {

enum class encoding : uchar { unorm, snorm, srgb, real, unsigned_integer, signed_integer };

// A null texture has no channels.
struct texel_format {
    uchar channels = 0;
    uchar bits = 8;  // in a channel
    encoding code = encoding::unorm;
    uchar flags = 0;  // the second bit is for ir/slots.py

    __MT_FUNC bool is_bgra() const { return flags & 1; }
    __MT_FUNC uint bytes() const { return channels * bits / 8; }
    __MT_FUNC uint mask() const { return ~0u >> (32 - bits); }
    __MT_FUNC int sign_extended(uint field) const { return int(field << (32 - bits)) >> (32 - bits); }
    __MT_FUNC uint first_bit(int channel) const {
        return bits * (is_bgra() && channel % 2 == 0 ? 2 - channel : channel);
    }
};

struct location {
    uint x, y, z;
};

// Rows follow each other without gaps. Layers lie along the first axis that the texture lacks.
struct image {
    void* data = nullptr;
    uint width = 0, height = 0, depth = 0;
    texel_format format;

    __MT_FUNC void* texel(location at) const {
        // A layer has at most 2^28 texels, and 32-bit indices are half the work.
        char* layer = static_cast<char*>(__mt_builtin_buffer(data)) + ulong(at.z) * (height * width) * format.bytes();
        return layer + ulong(at.y * width + at.x) * format.bytes();
    }
};

// The bits of one texel.
struct words {
    uint word[4];
};
typedef uint __attribute__((may_alias)) any_uint;
typedef ushort __attribute__((may_alias)) any_ushort;

// The words of a wide texel are separate accesses, which the CPU can vectorise and a GPU merges by their alignment.
__MT_FUNC words load(const void* texel, uint bytes) {
    if (bytes == 1) return {{*static_cast<const uchar*>(texel)}};
    if (bytes == 2) return {{*static_cast<const any_ushort*>(texel)}};
    if (bytes == 4) return {{*static_cast<const any_uint*>(texel)}};
    if (bytes == 8) {
        auto pair = static_cast<const uint2*>(texel);
        return {{pair->x, pair->y}};
    }
    if (bytes == 16) {
        auto four = static_cast<const uint4*>(texel);
        return {{four->x, four->y, four->z, four->w}};
    }
    return {};
}

__MT_FUNC void store(void* texel, uint bytes, const words& raw) {
    if (bytes == 1) *static_cast<uchar*>(texel) = raw.word[0];
    if (bytes == 2) *static_cast<any_ushort*>(texel) = raw.word[0];
    if (bytes == 4) *static_cast<any_uint*>(texel) = raw.word[0];
    if (bytes == 8) {
        auto pair = static_cast<uint2*>(texel);
        pair->x = raw.word[0], pair->y = raw.word[1];
    }
    if (bytes == 16) {
        auto four = static_cast<uint4*>(texel);
        four->x = raw.word[0], four->y = raw.word[1], four->z = raw.word[2], four->w = raw.word[3];
    }
}

// NaN gives `low`.
template <class T> __MT_FUNC T confined(T x, T low, T high) {
    x = x > low ? x : low;
    return x < high ? x : high;
}

// Confines `x` to `low`...1 first. NaN gives `low`, and ties go to even.
__MT_FUNC int scaled_and_rounded(float x, float low, float scale) {
    return math::rounded_integer(__builtin_fminf(__builtin_fmaxf(x * scale, low * scale), scale) + math::rounder);
}

// Texels are computed in 32 bits, whatever the texture's own type.
template <class T> using wide_t = conditional_t<is_floating_point_v<T>, float, conditional_t<is_signed_v<T>, int, uint>>;

template <class Wide> __MT_FUNC Wide decode(uint field, texel_format format, int channel) {
    if constexpr (__is_same(Wide, uint)) return field;
    if constexpr (__is_same(Wide, int)) return format.sign_extended(field);
    if constexpr (__is_same(Wide, float)) {
        if (format.code == encoding::real) {
            return format.bits == 16 ? float(__builtin_bit_cast(half, ushort(field))) : math::from_bits(field);
        }
        if (format.code == encoding::snorm) {
            float x = float(format.sign_extended(field)) * (1.0f / float(format.mask() >> 1));
            return x < -1.0f ? -1.0f : x;
        }
        if (format.code == encoding::srgb && channel < 3) return math::srgb::decode(field, 8);
        return float(int(field)) * (1.0f / float(format.mask()));
    }
}

template <class Wide> __MT_FUNC uint encode(Wide x, texel_format format, int channel) {
    const uint mask = format.mask();
    if constexpr (__is_same(Wide, uint)) return x < mask ? x : mask;
    if constexpr (__is_same(Wide, int)) return confined(x, ~int(mask >> 1), int(mask >> 1)) & mask;
    if constexpr (__is_same(Wide, float)) {
        if (format.code == encoding::real) {
            return format.bits == 16 ? __builtin_bit_cast(ushort, half(x)) : math::bits_of(x);
        }
        if (format.code == encoding::snorm) {
            return x == x ? scaled_and_rounded(x, -1.0f, mask >> 1) & mask : 0;
        }
        if (format.code == encoding::srgb && channel < 3) return math::srgb::encode(x, 8);
        return scaled_and_rounded(x, 0.0f, mask);
    }
}

template <class Wide> struct colour {
    Wide channel[4];

    template <class T> __MT_FUNC vec<T, 4> as() const { return {channel[0], channel[1], channel[2], channel[3]}; }
};

template <class Wide> __MT_FUNC colour<Wide> unpack(const words& raw, texel_format format) {
    colour<Wide> result = {{0, 0, 0, 1}};
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const uint bit = format.first_bit(i), field = raw.word[bit / 32] >> bit % 32 & format.mask();
        if (i < format.channels) result.channel[i] = decode<Wide>(field, format, i);
    }
    return result;
}

template <class Wide> __MT_FUNC words pack(const colour<Wide>& value, texel_format format) {
    words raw = {};
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const uint bit = format.first_bit(i);
        if (i < format.channels) raw.word[bit / 32] |= encode(value.channel[i], format, i) << bit % 32;
    }
    return raw;
}

}  // namespace metal::__mt::textures
