__device__ bool on_boundary(uint3 p, unsigned n) { return p.x == 0 || p.y == 0 || p.x >= n - 1 || p.y >= n - 1; }

KERNEL relax(float* u, const float* f, unsigned n, unsigned colour, uint3 size) {
    THREAD;
    if (on_boundary(p, n) || (p.x + p.y) % 2 != colour) return;
    unsigned i = p.y * n + p.x;
    u[i] = 0.25f * (u[i - 1] + u[i + 1] + u[i - n] + u[i + n] + f[i]);
}

KERNEL residual(const float* u, const float* f, float* r, unsigned n, uint3 size) {
    THREAD;
    if (on_boundary(p, n)) return;
    unsigned i = p.y * n + p.x;
    r[i] = f[i] + u[i - 1] + u[i + 1] + u[i - n] + u[i + n] - 4 * u[i];
}

KERNEL coarsen(const float* fine, float* coarse, unsigned n, uint3 size) {
    THREAD;
    if (on_boundary(p, n)) return;
    unsigned m = 2 * n - 1, i = 2 * p.y * m + 2 * p.x;
    coarse[p.y * n + p.x] = fine[i] + 0.5f * (fine[i - 1] + fine[i + 1] + fine[i - m] + fine[i + m])
                          + 0.25f * (fine[i - m - 1] + fine[i - m + 1] + fine[i + m - 1] + fine[i + m + 1]);
}

KERNEL correct(const float* coarse, float* fine, unsigned n, uint3 size) {
    THREAD;
    if (on_boundary(p, n)) return;
    unsigned m = (n + 1) / 2, left = p.x / 2, right = (p.x + 1) / 2, top = p.y / 2, bottom = (p.y + 1) / 2;
    fine[p.y * n + p.x] += 0.25f * (coarse[top * m + left] + coarse[top * m + right]
                                  + coarse[bottom * m + left] + coarse[bottom * m + right]);
}
