KERNEL accelerate(float* vx, float* vy, const float* pressure, const float* damping, float dt, uint3 size) {
    THREAD;
    unsigned i = p.y * size.x + p.x;
    if (p.x + 1 < size.x) vx[i] = damping[i] * (vx[i] - dt * (pressure[i + 1] - pressure[i]));
    if (p.y + 1 < size.y) vy[i] = damping[i] * (vy[i] - dt * (pressure[i + size.x] - pressure[i]));
}

KERNEL compress(float* pressure, const float* vx, const float* vy, const float* stiffness, const float* damping,
                float dt, uint3 size) {
    THREAD;
    if (p.x == 0 || p.y == 0) return;
    unsigned i = p.y * size.x + p.x;
    pressure[i] = damping[i] * (pressure[i] - dt * stiffness[i] * (vx[i] - vx[i - 1] + vy[i] - vy[i - size.x]));
}

KERNEL emit(float* pressure, const unsigned* sources, const float* pulse, unsigned step, uint3 size) {
    THREAD;
    pressure[sources[p.x]] += pulse[step];
}

KERNEL listen(const float* pressure, const unsigned* sensors, float* traces, unsigned step, uint3 size) {
    THREAD;
    traces[step * size.x + p.x] = pressure[sensors[p.x]];
}
