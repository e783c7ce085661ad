// The texture types. Each has one level: any other is out of bounds to read and write.
#pragma once

#include "filtering.h"
#include "watched.h"

namespace metal {

enum class access { sample, read, write, read_write };  // in the order of _msl/types.py
enum memory_coherence { memory_coherence_threadgroup, memory_coherence_device };

// The square of the most texels that lie between a pixel's sample and its neighbours'. A draw defines this where it
// shades in quads (see draw/). Elsewhere it gives 1, which is level 0.
float __fragment_squared_step(float x, float y, float z);

// No texture is sparse, so every texel is resident.
template <class T> struct sparse_color {
    T __mt_value;

    __MT_FUNC constexpr T value() const { return __mt_value; }
    __MT_FUNC constexpr bool resident() const { return true; }
};

namespace __mt::textures {

template <class T, int N> struct point_type { using type = vec<T, N>; };
template <class T> struct point_type<T, 1> { using type = T; };
template <class T, int N> using point = typename point_type<T, N>::type;

template <class T> struct triple {
    T along[3];

    __MT_FUNC triple(T x) : along{x, 0, 0} {}
    __MT_FUNC triple(vec<T, 2> v) : along{v.x, v.y, 0} {}
    __MT_FUNC triple(vec<T, 3> v) : along{v.x, v.y, v.z} {}
};

template <class V, int N> concept short_point = N > 1 && length_v<V> == N && __is_same(element_t<V>, ushort);
template <class L>
concept lod_option = __is_same(L, level) || __is_same(L, bias) || __is_same(L, min_lod_clamp) ||
                     __is_same(L, gradient<2>) || __is_same(L, gradient<3>);

template <class T, access Access, int Axes, bool Layered> struct texture {
    using __mt_wide = wide_t<T>;
    using __mt_texel = vec<T, 4>;
    using __mt_index = point<uint, Axes>;
    using __mt_coord = point<float, Axes>;
    using __mt_offset = point<int, Axes>;

    // Eight bytes, as in Metal, so that a struct that holds a texture has the same layout on every device.
    const image* __mt_image = nullptr;

    __MT_FUNC uint get_width(uint lod = 0) const { return __mt_side(__mt_image->width, lod); }
    __MT_FUNC uint get_height(uint lod = 0) const requires(Axes > 1) { return __mt_side(__mt_image->height, lod); }
    __MT_FUNC uint get_depth(uint lod = 0) const requires(Axes > 2) { return __mt_side(__mt_image->depth, lod); }
    __MT_FUNC uint get_array_size() const requires Layered { return Axes == 1 ? __mt_image->height : __mt_image->depth; }
    __MT_FUNC uint get_num_mip_levels() const { return 1; }

    // A thread's own accesses are always in order.
    __MT_FUNC void fence() const {}

    __MT_FUNC __mt_texel read(__mt_index at, uint lod = 0) const requires(!Layered) { return __mt_read(at, 0, lod); }
    __MT_FUNC __mt_texel read(__mt_index at, uint layer, uint lod = 0) const requires Layered {
        return __mt_read(at, layer, lod);
    }
    template <short_point<Axes> V, class... Rest> __MT_FUNC __mt_texel read(V at, Rest... rest) const {
        return read(__mt_index(at), rest...);
    }

    __MT_FUNC void write(__mt_texel value, __mt_index at, uint lod = 0) const requires(!Layered) {
        __mt_write(value, at, 0, lod);
    }
    __MT_FUNC void write(__mt_texel value, __mt_index at, uint layer, uint lod = 0) const requires Layered {
        __mt_write(value, at, layer, lod);
    }
    template <short_point<Axes> V, class... Rest> __MT_FUNC void write(__mt_texel value, V at, Rest... rest) const {
        write(value, __mt_index(at), rest...);
    }

    __MT_FUNC __mt_texel sample(sampler s, __mt_coord at, __mt_offset offset = 0) const requires(!Layered) {
        return __mt_sample(s, at, 0, __mt_squared_step(s, at) > 1.0f, offset);
    }
    template <lod_option L>
    __MT_FUNC __mt_texel sample(sampler s, __mt_coord at, L lod, __mt_offset offset = 0) const requires(!Layered) {
        return __mt_sample(s, at, 0, __mt_minifies(s, at, lod), offset);
    }
    template <lod_option L>
    __MT_FUNC __mt_texel sample(sampler s, __mt_coord at, L lod, min_lod_clamp least, __mt_offset offset = 0) const
        requires(!Layered) {
        return __mt_sample(s, at, 0, __mt_minifies(s, at, lod) || least.lod > 0, offset);
    }
    __MT_FUNC __mt_texel sample(sampler s, __mt_coord at, uint layer, __mt_offset offset = 0) const requires Layered {
        return __mt_sample(s, at, layer, __mt_squared_step(s, at) > 1.0f, offset);
    }
    template <lod_option L>
    __MT_FUNC __mt_texel sample(sampler s, __mt_coord at, uint layer, L lod, __mt_offset offset = 0) const
        requires Layered {
        return __mt_sample(s, at, layer, __mt_minifies(s, at, lod), offset);
    }
    template <lod_option L>
    __MT_FUNC __mt_texel sample(sampler s, __mt_coord at, uint layer, L lod, min_lod_clamp least,
                                __mt_offset offset = 0) const requires Layered {
        return __mt_sample(s, at, layer, __mt_minifies(s, at, lod) || least.lod > 0, offset);
    }

    __MT_FUNC __mt_texel gather(sampler s, __mt_coord at, __mt_offset offset = 0, metal::component c = {}) const
        requires(Axes == 2 && !Layered) {
        return __mt_gather(s, at, 0, offset, c);
    }
    __MT_FUNC __mt_texel gather(sampler s, __mt_coord at, uint layer, __mt_offset offset = 0,
                                metal::component c = {}) const requires(Axes == 2 && Layered) {
        return __mt_gather(s, at, layer, offset, c);
    }

    template <class... A> __MT_FUNC sparse_color<__mt_texel> sparse_read(A... a) const { return {read(a...)}; }
    template <class... A> __MT_FUNC sparse_color<__mt_texel> sparse_sample(A... a) const { return {sample(a...)}; }
    template <class... A> __MT_FUNC sparse_color<__mt_texel> sparse_gather(A... a) const { return {gather(a...)}; }

    static __MT_FUNC uint __mt_side(uint side, uint lod) {
        return lod == 0 ? side : lod < 32 && side >> lod ? side >> lod : 1;
    }

    static __MT_FUNC location __mt_locate(triple<uint> at, uint layer) {
        if constexpr (Layered) at.along[Axes] = layer;
        return {at.along[0], at.along[1], at.along[2]};
    }

    __MT_FUNC image __mt_described() const {
        constexpr int sort = 3 * (Layered ? 5 - Axes : Axes - 1) + (is_floating_point_v<T> ? 0 : is_signed_v<T> ? 2 : 1);
        const uint format = __mt_format(*reinterpret_cast<const any_uint*>(&__mt_image->format), sort);
        const image& own = *__mt_image;
        return {own.data, own.width, own.height, own.depth, __builtin_bit_cast(texel_format, format)};
    }

    __MT_FUNC bool __mt_holds(location at) const {
        constexpr int sides = Axes + Layered;
        return (at.x < __mt_image->width) & (sides < 2 || at.y < __mt_image->height) &
               (sides < 3 || at.z < __mt_image->depth);
    }

    __MT_FUNC void __mt_watch(location at, uint use) const {
        if (__mt_holds(at)) watched::index(at.x), watched::index(at.y), watched::index(at.z);
        if constexpr (Layered) {
            const uint layer = Axes == 1 ? at.y : at.z, layers = get_array_size();
            const bool is_in_a_layer = __mt_holds({at.x, Axes == 1 ? 0 : at.y, 0});
            if (is_in_a_layer & (layer >= layers)) watched::layer(__mt_image->data, layer, layers, use);
        }
    }

    __MT_FUNC __mt_texel __mt_read(__mt_index index, uint layer, uint lod) const {
        static_assert(Access != access::write, "this texture is access::write: declare it access::read_write to read");
        const location at = __mt_locate(index, layer);
        const image source = __mt_described();
        const texel_format format = source.format;
        const void* texel = source.texel(at);
        if constexpr (Access != access::read_write) texel = __mt_builtin_unchanging(texel);
        words raw = {};
        if (__mt_holds(at) & (lod == 0)) raw = load(texel, format.bytes());
        __mt_watch(at, watched::reads);
        return unpack<__mt_wide>(raw, format).template as<T>();
    }

    __MT_FUNC void __mt_write(__mt_texel value, __mt_index index, uint layer, uint lod) const {
        static_assert(Access == access::write || Access == access::read_write,
                      "to write this texture, declare it access::write or access::read_write");
        const location at = __mt_locate(index, layer);
        const image target = __mt_described();
        const texel_format format = target.format;
        const words raw = pack(colour<__mt_wide>{{value.x, value.y, value.z, value.w}}, format);
        if (__mt_holds(at) & (lod == 0)) {
            void* texel = target.texel(at);
            store(texel, format.bytes(), raw);
            const bool is_half = (format.code == encoding::real) & (format.bits == 16);
            watched::written(texel, value.x, true, is_half);
            watched::written(texel, value.y, format.channels > 1, is_half);
            watched::written(texel, value.z, format.channels > 2, is_half);
            watched::written(texel, value.w, format.channels > 3, is_half);
        }
        __mt_watch(at, watched::writes);
    }

    __MT_FUNC float __mt_squared_step(sampler s, triple<float> at) const {
        if (s.__mt_state.minifies_linearly == s.__mt_state.magnifies_linearly) return 1.0f;  // it decides nothing
        return __fragment_squared_step(at.along[0] * __mt_image->width, at.along[1] * __mt_image->height,
                                       at.along[2] * __mt_image->depth);
    }

    __MT_FUNC bool __mt_minifies(sampler, __mt_coord, level option) const { return option.lod > 0; }
    __MT_FUNC bool __mt_minifies(sampler s, __mt_coord at, bias option) const {
        return log2(__mt_squared_step(s, at)) + 2.0f * option.value > 0;
    }
    __MT_FUNC bool __mt_minifies(sampler s, __mt_coord at, min_lod_clamp option) const {
        return __mt_squared_step(s, at) > 1.0f || option.lod > 0;
    }
    template <int N> __MT_FUNC bool __mt_minifies(sampler, __mt_coord, gradient<N> option) const {
        return __mt_skips_texels(option.dPdx) || __mt_skips_texels(option.dPdy);
    }
    __MT_FUNC bool __mt_skips_texels(triple<float> step) const {
        const float x = step.along[0] * __mt_image->width, y = step.along[1] * __mt_image->height;
        const float z = step.along[2] * __mt_image->depth;
        return x * x + y * y + z * z > 1.0f;
    }

    __MT_FUNC auto __mt_footprint(sampler s, triple<float> at, uint layer, triple<int> offset, bool linear) const {
        static_assert(Access == access::sample, "to sample this texture, declare it access::sample");
        if constexpr (Layered) __mt_watch({0, Axes == 1 ? layer : 0, Axes == 2 ? layer : 0}, watched::samples);
        if constexpr (Layered) layer = layer < get_array_size() ? layer : get_array_size() - 1;
        return footprint<__mt_wide, Axes>(__mt_described(), s.__mt_state, at.along, offset.along, layer, linear);
    }

    __MT_FUNC __mt_texel __mt_sample(sampler s, __mt_coord at, uint layer, bool minifies, __mt_offset offset) const {
        const bool linear = minifies ? s.__mt_state.minifies_linearly : s.__mt_state.magnifies_linearly;
        auto texels = __mt_footprint(s, at, layer, offset, is_floating_point_v<T> && linear);
        if constexpr (is_floating_point_v<T>) {
            if (linear) texels.blend(reduction(s.__mt_state.reduces));
        }
        return texels.corners[0].template as<T>();
    }

    __MT_FUNC __mt_texel __mt_gather(sampler s, __mt_coord at, uint layer, __mt_offset offset,
                                     metal::component c) const {
        const auto texels = __mt_footprint(s, at, layer, offset, true);
        const int i = int(c) & 3;
        return {texels.corners[2].channel[i], texels.corners[3].channel[i], texels.corners[1].channel[i],
                texels.corners[0].channel[i]};
    }
};

}  // namespace __mt::textures

#define __MT_TEXTURE(name, default_access, axes, layered)                                                    \
    template <class T, access Access = access::default_access, memory_coherence = memory_coherence_threadgroup> \
    struct name : __mt::textures::texture<T, Access, axes, layered> {};

__MT_TEXTURE(texture1d, sample, 1, false)
__MT_TEXTURE(texture1d_array, sample, 1, true)
__MT_TEXTURE(texture2d, sample, 2, false)
__MT_TEXTURE(texture2d_array, sample, 2, true)
__MT_TEXTURE(texture3d, sample, 3, false)
__MT_TEXTURE(texture_buffer, read, 1, false)
#undef __MT_TEXTURE

template <class Texture> __MT_FUNC bool is_null_texture(Texture texture) {
    return !texture.__mt_image || texture.__mt_image->width == 0;
}

}  // namespace metal
