// Sound in two dimensions. Pressure lies at the centres of the cells, and each velocity on the face to the next cell.
// The two take turns, so each kernel may update its field in place: it reads only the other's neighbours.
#include <metal_stdlib>
using namespace metal;

kernel void accelerate(device float* vx, device float* vy, const device float* pressure, const device float* damping,
                       constant float& dt, uint2 p [[thread_position_in_grid]], uint2 n [[threads_per_grid]]) {
    uint i = p.y * n.x + p.x;
    if (p.x + 1 < n.x) vx[i] = damping[i] * (vx[i] - dt * (pressure[i + 1] - pressure[i]));
    if (p.y + 1 < n.y) vy[i] = damping[i] * (vy[i] - dt * (pressure[i + n.x] - pressure[i]));
}

kernel void compress(device float* pressure, const device float* vx, const device float* vy,
                     const device float* stiffness, const device float* damping, constant float& dt,
                     uint2 p [[thread_position_in_grid]], uint2 n [[threads_per_grid]]) {
    if (p.x == 0 || p.y == 0) return;
    uint i = p.y * n.x + p.x;
    pressure[i] = damping[i] * (pressure[i] - dt * stiffness[i] * (vx[i] - vx[i - 1] + vy[i] - vy[i - n.x]));
}

// One thread for each source. `step` is a Counter.
kernel void emit(device float* pressure, const device uint* sources, const device float* pulse, constant uint& step,
                 uint s [[thread_position_in_grid]]) {
    pressure[sources[s]] += pulse[step];
}

// One thread for each sensor.
kernel void listen(const device float* pressure, const device uint* sensors, device float* traces, constant uint& step,
                   uint s [[thread_position_in_grid]], uint count [[threads_per_grid]]) {
    traces[step * count + s] = pressure[sensors[s]];
}
