// Types that Metalloid does not implement. They are only declared, so that the other kernels of a file build.
// reflect/kernels.py refuses, by name, a kernel that takes one.
#pragma once

#include "classes.h"

namespace metal {
namespace __mt::textures {

// Its methods take whatever they are given.
template <class Texel, class Four> struct declared_texture {
    const image* __mt_image = nullptr;

    template <class... A> Texel read(A...) const;
    template <class... A> void write(A...) const;
    template <class... A> Texel sample(A...) const;
    template <class... A> Texel sample_compare(A...) const;
    template <class... A> Four gather(A...) const;
    template <class... A> Four gather_compare(A...) const;
    uint get_width(uint lod = 0) const;
    uint get_height(uint lod = 0) const;
    uint get_array_size() const;
    uint get_num_mip_levels() const;
    uint get_num_samples() const;
    void fence() const;
};

}  // namespace __mt::textures

#define __MT_DECLARED_TEXTURE(name, default_access, ...)                                                     \
    template <class T, access Access = access::default_access, memory_coherence = memory_coherence_threadgroup> \
    struct name : __mt::textures::declared_texture<__VA_ARGS__, vec<T, 4>> {};

__MT_DECLARED_TEXTURE(texturecube, sample, vec<T, 4>)
__MT_DECLARED_TEXTURE(texturecube_array, sample, vec<T, 4>)
__MT_DECLARED_TEXTURE(texture2d_ms, read, vec<T, 4>)
__MT_DECLARED_TEXTURE(texture2d_ms_array, read, vec<T, 4>)
__MT_DECLARED_TEXTURE(depth2d, sample, T)
__MT_DECLARED_TEXTURE(depth2d_array, sample, T)
__MT_DECLARED_TEXTURE(depth2d_ms, read, T)
__MT_DECLARED_TEXTURE(depth2d_ms_array, read, T)
__MT_DECLARED_TEXTURE(depthcube, sample, T)
__MT_DECLARED_TEXTURE(depthcube_array, sample, T)
#undef __MT_DECLARED_TEXTURE

}  // namespace metal
