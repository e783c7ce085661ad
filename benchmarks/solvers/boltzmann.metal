// Lattice Boltzmann (D2Q9) with periodic sides: a force drives the fluid past solid cells, which bounce it back.
#include <metal_stdlib>
using namespace metal;

constant int cx[9] = {0, 1, 0, -1, 0, 1, -1, -1, 1};
constant int cy[9] = {0, 0, 1, 0, -1, 1, 1, -1, -1};
constant int opposite[9] = {0, 3, 4, 1, 2, 7, 8, 5, 6};
constant float weight[9] = {4.f / 9, 1.f / 9, 1.f / 9, 1.f / 9, 1.f / 9, 1.f / 36, 1.f / 36, 1.f / 36, 1.f / 36};

kernel void collide(const device float* f, device float* after, const device uchar* solid, constant float& omega,
                    constant float& force, uint2 p [[thread_position_in_grid]], uint2 n [[threads_per_grid]]) {
    uint cells = n.x * n.y, i = p.y * n.x + p.x;
    float here[9], density = 0;
    float2 u = 0;
    for (int k = 0; k < 9; k++) {
        here[k] = f[k * cells + i];
        density += here[k];
        u += here[k] * float2(cx[k], cy[k]);
    }
    u = u / density + float2(force, 0);
    for (int k = 0; k < 9; k++) {
        float along = 3 * (cx[k] * u.x + cy[k] * u.y);
        float settled = weight[k] * density * (1 + along + 0.5f * along * along - 1.5f * dot(u, u));
        after[k * cells + i] = solid[i] ? here[opposite[k]] : here[k] + omega * (settled - here[k]);
    }
}

kernel void stream(const device float* after, device float* f,
                   uint2 p [[thread_position_in_grid]], uint2 n [[threads_per_grid]]) {
    uint cells = n.x * n.y;
    for (int k = 0; k < 9; k++) {
        uint x = (p.x + n.x - cx[k]) % n.x, y = (p.y + n.y - cy[k]) % n.y;
        f[k * cells + p.y * n.x + p.x] = after[k * cells + y * n.x + x];
    }
}
