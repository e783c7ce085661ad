#define DIRECTIONS \
    const int cx[9] = {0, 1, 0, -1, 0, 1, -1, -1, 1}, cy[9] = {0, 0, 1, 0, -1, 1, 1, -1, -1}

KERNEL collide(const float* f, float* after, const unsigned char* solid, float omega, float force, uint3 size) {
    THREAD;
    DIRECTIONS;
    const int opposite[9] = {0, 3, 4, 1, 2, 7, 8, 5, 6};
    const float weight[9] = {4.f / 9, 1.f / 9, 1.f / 9, 1.f / 9, 1.f / 9, 1.f / 36, 1.f / 36, 1.f / 36, 1.f / 36};
    unsigned cells = size.x * size.y, i = p.y * size.x + p.x;
    float here[9], density = 0, ux = 0, uy = 0;
    bool is_solid = solid[i];
#pragma unroll
    for (int k = 0; k < 9; k++) {
        here[k] = f[k * cells + i];
        density += here[k];
        ux += here[k] * cx[k];
        uy += here[k] * cy[k];
    }
    ux = ux / density + force;
    uy = uy / density;
#pragma unroll
    for (int k = 0; k < 9; k++) {
        float along = 3 * (cx[k] * ux + cy[k] * uy);
        float settled = weight[k] * density * (1 + along + 0.5f * along * along - 1.5f * (ux * ux + uy * uy));
        after[k * cells + i] = is_solid ? here[opposite[k]] : here[k] + omega * (settled - here[k]);
    }
}

KERNEL stream(const float* __restrict__ after, float* __restrict__ f, uint3 size) {
    THREAD;
    DIRECTIONS;
    unsigned cells = size.x * size.y;
#pragma unroll
    for (int k = 0; k < 9; k++) {
        unsigned x = (p.x + size.x - cx[k]) % size.x, y = (p.y + size.y - cy[k]) % size.y;
        f[k * cells + p.y * size.x + p.x] = after[k * cells + y * size.x + x];
    }
}
