// The pieces of a V-cycle for Poisson's equation. A level has n x n points, and zeros on its boundary.
#include <metal_stdlib>
using namespace metal;

static bool on_boundary(uint2 p, uint n) { return p.x == 0 || p.y == 0 || p.x >= n - 1 || p.y >= n - 1; }

// Gauss-Seidel on the red points or on the black ones, in place.
kernel void relax(device float* u, const device float* f, constant uint& n, constant uint& colour,
                  uint2 p [[thread_position_in_grid]]) {
    if (on_boundary(p, n) || (p.x + p.y) % 2 != colour) return;
    uint i = p.y * n + p.x;
    u[i] = 0.25f * (u[i - 1] + u[i + 1] + u[i - n] + u[i + n] + f[i]);
}

kernel void residual(const device float* u, const device float* f, device float* r, constant uint& n,
                     uint2 p [[thread_position_in_grid]]) {
    if (on_boundary(p, n)) return;
    uint i = p.y * n + p.x;
    r[i] = f[i] + u[i - 1] + u[i + 1] + u[i - n] + u[i + n] - 4 * u[i];
}

// n is the coarse level's.
kernel void coarsen(const device float* fine, device float* coarse, constant uint& n,
                    uint2 p [[thread_position_in_grid]]) {
    if (on_boundary(p, n)) return;
    uint m = 2 * n - 1, i = 2 * p.y * m + 2 * p.x;
    coarse[p.y * n + p.x] = fine[i] + 0.5f * (fine[i - 1] + fine[i + 1] + fine[i - m] + fine[i + m])
                          + 0.25f * (fine[i - m - 1] + fine[i - m + 1] + fine[i + m - 1] + fine[i + m + 1]);
}

// n is the fine level's.
kernel void correct(const device float* coarse, device float* fine, constant uint& n,
                    uint2 p [[thread_position_in_grid]]) {
    if (on_boundary(p, n)) return;
    uint m = (n + 1) / 2;
    uint2 low = p / 2, high = (p + 1) / 2;
    fine[p.y * n + p.x] += 0.25f * (coarse[low.y * m + low.x] + coarse[low.y * m + high.x]
                                  + coarse[high.y * m + low.x] + coarse[high.y * m + high.x]);
}
