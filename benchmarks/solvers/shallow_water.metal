// Shallow water in a basin with walls, by finite volumes with Rusanov's flux.
// A cell holds its depth, its two momenta and the dye in it.
#include <metal_stdlib>
using namespace metal;

struct Basin {
    int2 size;
    float gravity;
    float rate;  // the time step over a cell's width
};

// Beyond a wall lies the cell's mirror image.
static float4 cell_at(const device float4* water, int2 at, int2 size) {
    int2 inside = clamp(at, int2(0), size - 1);
    float4 cell = water[inside.y * size.x + inside.x];
    if (inside.x != at.x) cell.y = -cell.y;
    if (inside.y != at.y) cell.z = -cell.z;
    return cell;
}

static float4 flux(float4 cell, float2 normal, float gravity, thread float& speed) {
    float across = dot(cell.yz, normal) / cell.x;
    speed = max(speed, abs(across) + sqrt(gravity * cell.x));
    return cell * across + float4(0, 0.5f * gravity * cell.x * cell.x * normal, 0);
}

static float4 through_face(float4 before, float4 after, float2 normal, float gravity) {
    float speed = 0;
    float4 sum = flux(before, normal, gravity, speed) + flux(after, normal, gravity, speed);
    return 0.5f * (sum - speed * (after - before));
}

kernel void flow(device float4* next [[buffer(0)]], const device float4* water [[buffer(1)]],
                 constant Basin& basin [[buffer(2)]], uint2 gid [[thread_position_in_grid]]) {
    int2 at = int2(gid);
    if (any(at >= basin.size)) return;
    float4 here = cell_at(water, at, basin.size), outflow = 0;
    for (int axis = 0; axis < 2; axis++) {
        int2 step = int2(axis == 0, axis == 1);
        outflow += through_face(here, cell_at(water, at + step, basin.size), float2(step), basin.gravity);
        outflow -= through_face(cell_at(water, at - step, basin.size), here, float2(step), basin.gravity);
    }
    next[at.y * basin.size.x + at.x] = here - basin.rate * outflow;
}
