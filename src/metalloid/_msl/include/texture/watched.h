// Calls that do nothing, which the checker knows by their names (check/passes/marks.py). They show it what a texture
// is given, before that is clamped or packed into bits.
#pragma once

#include "../base.h"
#include "../scalars.h"

namespace metal::__mt::watched {

enum : uint { reads, writes, samples };

__MT_FUNC void index(uint) {}
__MT_FUNC void layer(const void* texels, uint layer, uint layers, uint use) {}  // that is past the last
template <class T> __MT_FUNC void channel(const void* texel, T value) {}

template <class T> __MT_FUNC void written(const void* texel, T value, bool is_stored, bool is_half) {
    if constexpr (__is_same(T, float)) value = is_half ? float(half(value)) : value;
    watched::channel(texel, is_stored ? value : T(0));
}

}  // namespace metal::__mt::watched
