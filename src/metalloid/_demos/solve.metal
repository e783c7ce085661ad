// Conjugate gradients for Poisson's equation. The scalars never leave the device, and no kernel tests `done`.
#include <metal_stdlib>
using namespace metal;

struct State { float residual, limit, alpha, beta; uint done; };

// The five-point matrix, with zeros beyond the edges.
kernel void apply(const device float* p, device float* q,
                  uint2 at [[thread_position_in_grid]], uint2 n [[threads_per_grid]]) {
    uint i = at.y * n.x + at.x;
    float left = at.x > 0 ? p[i - 1] : 0, right = at.x + 1 < n.x ? p[i + 1] : 0;
    float up = at.y > 0 ? p[i - n.x] : 0, down = at.y + 1 < n.y ? p[i + n.x] : 0;
    q[i] = 4 * p[i] - left - right - up - down;
}

// The first half of a dot product: one part for each group.
kernel void multiply(const device float* a, const device float* b, device float* parts, constant uint& count,
                     threadgroup float* sums, uint i [[thread_position_in_grid]],
                     uint group [[threadgroup_position_in_grid]], uint lane [[thread_index_in_simdgroup]],
                     uint simd [[simdgroup_index_in_threadgroup]], uint simds [[simdgroups_per_threadgroup]]) {
    float sum = simd_sum(i < count ? a[i] * b[i] : 0);
    if (lane == 0) sums[simd] = sum;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    sum = simd_sum(lane < simds ? sums[lane] : 0);
    if (lane == 0 && simd == 0) parts[group] = sum;
}

// The second half, for the three kernels below. Each is one SIMD group.
static float total(const device float* parts, uint count, uint lane) {
    float sum = 0;
    for (uint i = lane; i < count; i += 32) sum += parts[i];
    return simd_sum(sum);
}

kernel void start(const device float* parts, constant uint& count, device State& s, constant float& tolerance,
                  uint lane [[thread_position_in_grid]]) {
    float sum = total(parts, count, lane);
    if (lane == 0) s = {sum, tolerance * tolerance * sum, 0, 0, sum == 0};
}

kernel void find_alpha(const device float* parts, constant uint& count, device State& s,
                       uint lane [[thread_position_in_grid]]) {
    float sum = total(parts, count, lane);
    if (lane == 0) s.alpha = s.residual / sum;
}

kernel void find_beta(const device float* parts, constant uint& count, device State& s,
                      uint lane [[thread_position_in_grid]]) {
    float sum = total(parts, count, lane);
    if (lane != 0) return;
    s.beta = sum / s.residual;
    s.residual = sum;
    s.done = sum <= s.limit;
}

kernel void descend(device float* x, device float* r, const device float* p, const device float* q,
                    const device State& s, uint i [[thread_position_in_grid]]) {
    x[i] += s.alpha * p[i];
    r[i] -= s.alpha * q[i];
}

kernel void turn(device float* p, const device float* r, const device State& s, uint i [[thread_position_in_grid]]) {
    p[i] = r[i] + s.beta * p[i];
}
