// Gray and Scott's reaction, on textures with two channels. A repeating sampler makes the sides periodic.
#include <metal_stdlib>
using namespace metal;

struct Rates { float2 diffusion; float feed, kill; };

kernel void react(texture2d<float> now, texture2d<float, access::write> next, constant Rates& rates,
                  uint2 p [[thread_position_in_grid]]) {
    constexpr sampler wrapping(address::repeat, filter::nearest);
    float2 texel = 1 / float2(now.get_width(), now.get_height()), at = (float2(p) + 0.5f) * texel;
    float2 across = float2(texel.x, 0), down = float2(0, texel.y);
    float2 c = now.sample(wrapping, at).xy;
    float2 around = now.sample(wrapping, at - across).xy + now.sample(wrapping, at + across).xy
                  + now.sample(wrapping, at - down).xy + now.sample(wrapping, at + down).xy;
    float reacted = c.x * c.y * c.y;
    float2 change = float2(rates.feed * (1 - c.x) - reacted, reacted - (rates.feed + rates.kill) * c.y);
    next.write(float4(c + rates.diffusion * (around - 4 * c) + change, 0, 1), p);
}

kernel void photograph(texture2d<float> now, texture2d_array<float, access::write> film, constant uint& frame,
                       uint2 p [[thread_position_in_grid]]) {
    film.write(now.read(p).y, p, frame);
}
