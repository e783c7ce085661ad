KERNEL diffuse(const float* u, float* next, unsigned n, float rate, uint3 size) {
    THREAD;
    if (p.x == 0 || p.y == 0 || p.x >= n - 1 || p.y >= n - 1) return;
    unsigned i = p.y * n + p.x;
    next[i] = u[i] + rate * (u[i - 1] + u[i + 1] + u[i - n] + u[i + n] - 4 * u[i]);
}
