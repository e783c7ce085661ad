// Conjugate gradients for Poisson's equation on five points. The scalars never leave the device.
#include <metal_stdlib>
using namespace metal;

struct Scalars { float residual, alpha, beta, limit; uint iterations, done; };

enum Use : uint { to_start, for_alpha, for_beta };

static float sum_of_group(float value, threadgroup float* sums, uint lane, uint simd, uint simds) {
    value = simd_sum(value);
    if (lane == 0) sums[simd] = value;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    return simd_sum(lane < simds ? sums[lane] : 0.0f);
}

kernel void apply(const device float* p, device float* q, const device Scalars& s,
                  uint2 at [[thread_position_in_grid]], uint2 n [[threads_per_grid]]) {
    if (s.done) return;
    uint i = at.y * n.x + at.x;
    float left = at.x > 0 ? p[i - 1] : 0, right = at.x + 1 < n.x ? p[i + 1] : 0;
    float up = at.y > 0 ? p[i - n.x] : 0, down = at.y + 1 < n.y ? p[i + n.x] : 0;
    q[i] = 4 * p[i] - left - right - up - down;
}

kernel void multiply(const device float* a, const device float* b, device float* parts, const device Scalars& s,
                     uint i [[thread_position_in_grid]], uint group [[threadgroup_position_in_grid]],
                     uint lane [[thread_index_in_simdgroup]], uint simd [[simdgroup_index_in_threadgroup]],
                     uint simds [[simdgroups_per_threadgroup]]) {
    threadgroup float sums[32];
    if (s.done) return;
    float sum = sum_of_group(a[i] * b[i], sums, lane, simd, simds);
    if (lane == 0 && simd == 0) parts[group] = sum;
}

kernel void finish(const device float* parts, device Scalars& s, constant uint& use, constant float& tolerance,
                   uint i [[thread_position_in_grid]], uint lane [[thread_index_in_simdgroup]],
                   uint simd [[simdgroup_index_in_threadgroup]], uint simds [[simdgroups_per_threadgroup]]) {
    threadgroup float sums[32];
    float sum = sum_of_group(parts[i], sums, lane, simd, simds);
    if (i != 0 || s.done) return;
    if (use == to_start) {
        s.residual = sum;
        s.limit = tolerance * tolerance * sum;
    } else if (use == for_alpha) {
        s.alpha = s.residual / sum;
    } else {
        s.beta = sum / s.residual;
        s.residual = sum;
        s.iterations++;
        s.done = sum <= s.limit;
    }
}

kernel void descend(device float* x, device float* r, const device float* p, const device float* q,
                    const device Scalars& s, uint i [[thread_position_in_grid]]) {
    if (s.done) return;
    x[i] += s.alpha * p[i];
    r[i] -= s.alpha * q[i];
}

kernel void turn(device float* p, const device float* r, const device Scalars& s, uint i [[thread_position_in_grid]]) {
    if (s.done) return;
    p[i] = r[i] + s.beta * p[i];
}
