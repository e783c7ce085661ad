// Explicit steps of the heat equation on a plate whose edges keep their temperature.
#include <metal_stdlib>
using namespace metal;

kernel void diffuse(const device float* u, device float* next, constant uint& n, constant float& rate,
                    uint2 p [[thread_position_in_grid]]) {
    if (p.x == 0 || p.y == 0 || p.x >= n - 1 || p.y >= n - 1) return;
    uint i = p.y * n + p.x;
    next[i] = u[i] + rate * (u[i - 1] + u[i + 1] + u[i - n] + u[i + n] - 4 * u[i]);
}
