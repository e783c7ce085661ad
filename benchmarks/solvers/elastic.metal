// Elastic waves in three dimensions: three velocities and six stresses on a staggered grid, updated in place.
#include <metal_stdlib>
using namespace metal;

struct Block { uint nx, ny, nz; float dt; };

static bool on_surface(uint3 p, constant Block& b) {
    return p.x == 0 || p.y == 0 || p.z == 0 || p.x + 1 >= b.nx || p.y + 1 >= b.ny || p.z + 1 >= b.nz;
}

kernel void move(device float* vx, device float* vy, device float* vz,
                 const device float* xx, const device float* yy, const device float* zz,
                 const device float* xy, const device float* xz, const device float* yz,
                 const device float* lightness, const device float* damping, constant Block& b,
                 uint3 p [[thread_position_in_grid]]) {
    if (on_surface(p, b)) return;
    uint row = b.nx, plane = b.nx * b.ny, i = p.z * plane + p.y * row + p.x;
    float k = b.dt * lightness[i], d = damping[i];
    vx[i] = d * (vx[i] + k * (xx[i + 1] - xx[i] + xy[i] - xy[i - row] + xz[i] - xz[i - plane]));
    vy[i] = d * (vy[i] + k * (xy[i] - xy[i - 1] + yy[i + row] - yy[i] + yz[i] - yz[i - plane]));
    vz[i] = d * (vz[i] + k * (xz[i] - xz[i - 1] + yz[i] - yz[i - row] + zz[i + plane] - zz[i]));
}

kernel void strain(const device float* vx, const device float* vy, const device float* vz,
                   device float* xx, device float* yy, device float* zz,
                   device float* xy, device float* xz, device float* yz,
                   const device float* lambda, const device float* mu, const device float* damping, constant Block& b,
                   uint3 p [[thread_position_in_grid]]) {
    if (on_surface(p, b)) return;
    uint row = b.nx, plane = b.nx * b.ny, i = p.z * plane + p.y * row + p.x;
    float ex = vx[i] - vx[i - 1], ey = vy[i] - vy[i - row], ez = vz[i] - vz[i - plane];
    float swell = b.dt * lambda[i] * (ex + ey + ez), m = b.dt * mu[i], d = damping[i];
    xx[i] = d * (xx[i] + swell + 2 * m * ex);
    yy[i] = d * (yy[i] + swell + 2 * m * ey);
    zz[i] = d * (zz[i] + swell + 2 * m * ez);
    xy[i] = d * (xy[i] + m * (vx[i + row] - vx[i] + vy[i + 1] - vy[i]));
    xz[i] = d * (xz[i] + m * (vx[i + plane] - vx[i] + vz[i + 1] - vz[i]));
    yz[i] = d * (yz[i] + m * (vy[i + plane] - vy[i] + vz[i + row] - vz[i]));
}

kernel void explode(device float* xx, device float* yy, device float* zz, const device uint* sources,
                    const device float* pulse, constant uint& step, uint s [[thread_position_in_grid]]) {
    uint i = sources[s];
    xx[i] += pulse[step];
    yy[i] += pulse[step];
    zz[i] += pulse[step];
}

kernel void listen(const device float* xx, const device float* yy, const device float* zz, const device uint* sensors,
                   device float* traces, constant uint& step,
                   uint s [[thread_position_in_grid]], uint count [[threads_per_grid]]) {
    uint i = sensors[s];
    traces[step * count + s] = -(xx[i] + yy[i] + zz[i]) / 3;
}

kernel void expose(const device float* xx, const device float* yy, const device float* zz, device float* dose,
                   uint i [[thread_position_in_grid]]) {
    float pressure = -(xx[i] + yy[i] + zz[i]) / 3;
    dose[i] += pressure * pressure;
}
