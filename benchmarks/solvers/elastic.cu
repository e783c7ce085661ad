struct Block { unsigned nx, ny, nz; float dt; };

__device__ bool on_surface(uint3 p, Block b) {
    return p.x == 0 || p.y == 0 || p.z == 0 || p.x + 1 >= b.nx || p.y + 1 >= b.ny || p.z + 1 >= b.nz;
}

KERNEL move(float* vx, float* vy, float* vz, const float* xx, const float* yy, const float* zz, const float* xy,
            const float* xz, const float* yz, const float* lightness, const float* damping, Block b, uint3 size) {
    THREAD;
    if (on_surface(p, b)) return;
    unsigned row = b.nx, plane = b.nx * b.ny, i = p.z * plane + p.y * row + p.x;
    float k = b.dt * lightness[i], d = damping[i];
    vx[i] = d * (vx[i] + k * (xx[i + 1] - xx[i] + xy[i] - xy[i - row] + xz[i] - xz[i - plane]));
    vy[i] = d * (vy[i] + k * (xy[i] - xy[i - 1] + yy[i + row] - yy[i] + yz[i] - yz[i - plane]));
    vz[i] = d * (vz[i] + k * (xz[i] - xz[i - 1] + yz[i] - yz[i - row] + zz[i + plane] - zz[i]));
}

KERNEL strain(const float* vx, const float* vy, const float* vz, float* xx, float* yy, float* zz, float* xy,
              float* xz, float* yz, const float* lambda, const float* mu, const float* damping, Block b, uint3 size) {
    THREAD;
    if (on_surface(p, b)) return;
    unsigned row = b.nx, plane = b.nx * b.ny, i = p.z * plane + p.y * row + p.x;
    float ex = vx[i] - vx[i - 1], ey = vy[i] - vy[i - row], ez = vz[i] - vz[i - plane];
    float swell = b.dt * lambda[i] * (ex + ey + ez), m = b.dt * mu[i], d = damping[i];
    xx[i] = d * (xx[i] + swell + 2 * m * ex);
    yy[i] = d * (yy[i] + swell + 2 * m * ey);
    zz[i] = d * (zz[i] + swell + 2 * m * ez);
    xy[i] = d * (xy[i] + m * (vx[i + row] - vx[i] + vy[i + 1] - vy[i]));
    xz[i] = d * (xz[i] + m * (vx[i + plane] - vx[i] + vz[i + 1] - vz[i]));
    yz[i] = d * (yz[i] + m * (vy[i + plane] - vy[i] + vz[i + row] - vz[i]));
}

KERNEL explode(float* xx, float* yy, float* zz, const unsigned* sources, const float* pulse, unsigned step,
               uint3 size) {
    THREAD;
    unsigned i = sources[p.x];
    xx[i] += pulse[step];
    yy[i] += pulse[step];
    zz[i] += pulse[step];
}

KERNEL listen(const float* xx, const float* yy, const float* zz, const unsigned* sensors, float* traces,
              unsigned step, uint3 size) {
    THREAD;
    unsigned i = sensors[p.x];
    traces[step * size.x + p.x] = -(xx[i] + yy[i] + zz[i]) / 3;
}

KERNEL expose(const float* xx, const float* yy, const float* zz, float* dose, uint3 size) {
    THREAD;
    float pressure = -(xx[p.x] + yy[p.x] + zz[p.x]) / 3;
    dose[p.x] += pressure * pressure;
}
