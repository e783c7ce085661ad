// The two kinds of texture that Metal makes and copies in ways of their own.
#include <metal_stdlib>
using namespace metal;

kernel void flatten(texture1d_array<uint> rows, texture_buffer<uint, access::write> out,
                    uint2 p [[thread_position_in_grid]]) {
    out.write(rows.read(p.x, p.y), p.y * rows.get_width() + p.x);
}
