// Solvers as others would write them, for test_stencil_plans.py.
#include <metal_stdlib>
using namespace metal;

// Maxwell's equations on Yee's grid, as ported from C. A cell's thread is the source, and another the probe.
typedef struct { int nx, ny, source_x, source_y; float courant; uint step; } Params;
struct Material { float keep, gain; };
#define AT(i, j) ((j) * P.nx + (i))
#define EZ(i, j) ez[AT(i, j)]
#define HX(i, j) hx[AT(i, j)]
#define HY(i, j) hy[(j) * (P.nx - 1) + (i)]
#define FIELDS device float* ez, device float* hx, device float* hy, constant Params& P

kernel void update_h(FIELDS, uint2 gid [[thread_position_in_grid]]) {
    const int i = gid.x, j = gid.y;
    if (i < P.nx && j < P.ny - 1) HX(i, j) -= P.courant * (EZ(i, j + 1) - EZ(i, j));
    if (i < P.nx - 1 && j < P.ny) HY(i, j) += P.courant * (EZ(i + 1, j) - EZ(i, j));
}

kernel void update_e(FIELDS, const device uchar* kinds, constant Material* materials, device float* probe,
                     device float* memory, uint2 gid [[thread_position_in_grid]]) {
    const int i = gid.x, j = gid.y;
    if (i < 1 || j < 1 || i >= P.nx - 1 || j >= P.ny - 1) return;
    float curl = HY(i, j) - HY(i - 1, j) - HX(i, j) + HX(i, j - 1);
    if (i < 10) curl += memory[AT(i, j)] = 0.9f * memory[AT(i, j)] - 0.1f * curl;
    Material m = materials[kinds[AT(i, j)]];
    EZ(i, j) = m.keep * EZ(i, j) + m.gain * curl;
    if (i == P.source_x && j == P.source_y) EZ(i, j) += sin(0.2f * P.step);
    if (i == P.source_x + 5 && j == P.source_y) probe[P.step] = EZ(i, j);
}

// Red-black over-relaxation on a flat index: with a thread for each point, and for each inner one of its colour.
static void relax(device float* u, uint k, uint n) {
    u[k] += 1.5f * (0.25f * (u[k - 1] + u[k + 1] + u[k - n] + u[k + n]) - u[k]);
}

kernel void sor(device float* u, constant uint& n, constant uint& colour, uint id [[thread_position_in_grid]]) {
    uint row = id / n, column = id % n;
    if (row > 0 && row < n - 1 && column > 0 && column < n - 1 && (row + column) % 2 == colour) relax(u, id, n);
}

kernel void sor_half(device float* u, constant uint& n, constant uint& colour, uint id [[thread_position_in_grid]]) {
    uint pairs = n / 2 - 1, row = id / pairs + 1;
    relax(u, row * n + 2 * (id % pairs) + 1 + (row + colour) % 2, n);
}

// The flow's sign chooses a neighbour.
kernel void upwind(device float* to, const device float* from, constant uint& n, uint2 p [[thread_position_in_grid]]) {
    uint i = (p.y + 1) * n + p.x + 1, j = i + n;
    if (from[i] > 0) j -= 2 * n;
    to[i] = from[i] - 0.1f * abs(from[i]) * (2 * from[i] - from[from[i] > 0 ? i - 1 : i + 1] - from[j]);
}

// Neighbours write the same element of the log, a step apart.
kernel void stack(device float* log, const device float* u, constant uint& n, constant uint& step,
                  uint2 p [[thread_position_in_grid]]) {
    if (p.y == 7) log[step + p.x] = u[p.y * n + p.x];
}
