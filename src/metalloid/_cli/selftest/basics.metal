// A little of everything that a back end must do. cases.py has what each kernel should give.
#include <metal_stdlib>
#include <metalloid/random.h>
using namespace metal;

#define THREAD uint i [[thread_position_in_grid]]

struct Settings { float3 gain; uint shift; half bias; };
struct Parts { const device float* values; device float* sums; };

constant uint factor [[function_constant(0)]];

kernel void arithmetic(device float4* out, const device float* in, constant Settings& settings, THREAD) {
    float x = in[i] + settings.bias;
    out[i] = float4(float3(sin(x), exp(x), sqrt(abs(x))) * settings.gain, i >> settings.shift);
}

kernel void positions(device uint* out, uint2 p [[thread_position_in_grid]], uint2 size [[threads_per_grid]],
                      uint2 group [[threads_per_threadgroup]]) {
    out[p.y * size.x + p.x] = p.x + 100 * p.y + 10000 * group.x * group.y;
}

kernel void sums(device uint* out, const device uint* in, threadgroup uint* parts, THREAD,
                 uint lane [[thread_index_in_simdgroup]], uint part [[simdgroup_index_in_threadgroup]],
                 uint count [[simdgroups_per_threadgroup]]) {
    uint sum = simd_sum(in[i]);
    if (lane == 0) parts[part] = sum;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    out[i] = 0;
    for (uint each = 0; each < count; each++) out[i] += parts[each];
}

kernel void histogram(device atomic_uint* bins, constant uint& seed, THREAD) {
    uint4 bits = metalloid::philox4x32(uint4(0), uint2(seed));
    atomic_fetch_add_explicit(bins + i / 7 % 16, bits[i % 4], memory_order_relaxed);
}

kernel void empty() {}

kernel void scale(device uint* a, THREAD) { a[i] *= factor; }

kernel void gather(constant Parts& parts, THREAD) { parts.sums[i] = parts.values[i] + parts.values[i + 1]; }

kernel void mix_in(device uint* a, constant uint& key, THREAD) { a[i] = a[i] * 31 + key + i; }

kernel void reverse(device uint* out, const device uint* in, THREAD, uint count [[threads_per_grid]]) {
    out[i] += in[count - 1 - i];
}

kernel void resample(texture2d<float> in, sampler how, texture2d<float, access::write> out,
                     uint2 p [[thread_position_in_grid]], uint2 size [[threads_per_grid]]) {
    out.write(in.sample(how, (float2(p) + 0.5f) / float2(size)), p);
}

struct Corner { float4 position [[position]]; float2 uv; };

vertex Corner cover(uint id [[vertex_id]]) {
    float2 uv = float2(id & 2, (id << 1) & 2);
    return Corner{float4(2 * uv - 1, 0, 1), uv};
}

fragment float4 shade(Corner in [[stage_in]], constant float& blue) { return float4(in.uv, blue, 1); }
