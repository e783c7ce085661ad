struct Box { unsigned side; float stiffness, dt; };

__device__ unsigned cell_of(float2 position, unsigned side) {
    return min(unsigned(position.y), side - 1) * side + min(unsigned(position.x), side - 1);
}

KERNEL count(const float2* position, unsigned* counts, unsigned* rank, Box box, uint3 size) {
    THREAD;
    rank[p.x] = atomicAdd(&counts[cell_of(position[p.x], box.side)], 1);
}

KERNEL scan(const unsigned* counts, unsigned* starts, Box box, uint3 size) {
    __shared__ unsigned totals[32];
    unsigned t = threadIdx.x, lane = t % 32, each = box.side * box.side / blockDim.x, own = 0;
    for (unsigned k = 0; k < each; k++) own += counts[t * each + k];
    unsigned through = own;
    for (unsigned distance = 1; distance < 32; distance *= 2) {
        unsigned below = __shfl_up_sync(~0u, through, distance);
        if (lane >= distance) through += below;
    }
    if (lane == 31) totals[t / 32] = through;
    __syncthreads();
    unsigned before = through - own + __reduce_add_sync(~0u, lane < t / 32 ? totals[lane] : 0);
    for (unsigned k = 0; k < each; k++) {
        starts[t * each + k] = before;
        before += counts[t * each + k];
    }
}

KERNEL place(const float2* position, const unsigned* starts, const unsigned* rank, float2* sorted, Box box,
             uint3 size) {
    THREAD;
    sorted[starts[cell_of(position[p.x], box.side)] + rank[p.x]] = position[p.x];
}

KERNEL repel(const float2* position, const float2* sorted, const unsigned* starts, const unsigned* counts,
             float2* force, Box box, uint3 size) {
    THREAD;
    float2 own = position[p.x];
    float side = box.side, fx = 0, fy = 0;
    unsigned x = min(unsigned(own.x), box.side - 1), y = min(unsigned(own.y), box.side - 1);
    for (int dy = -1; dy <= 1; dy++) {
        for (int dx = -1; dx <= 1; dx++) {
            unsigned cell = (y + box.side + dy) % box.side * box.side + (x + box.side + dx) % box.side;
            for (unsigned j = starts[cell]; j < starts[cell] + counts[cell]; j++) {
                float ax = own.x - sorted[j].x, ay = own.y - sorted[j].y;
                ax -= side * rintf(ax / side);
                ay -= side * rintf(ay / side);
                float overlap = fmaxf(1 - (ax * ax + ay * ay), 0.0f);
                fx += ax * overlap;
                fy += ay * overlap;
            }
        }
    }
    force[p.x] = make_float2(box.stiffness * fx, box.stiffness * fy);
}

KERNEL move(float2* position, float2* velocity, const float2* force, Box box, uint3 size) {
    THREAD;
    float side = box.side;
    float2 v = velocity[p.x], f = force[p.x], at = position[p.x];
    v.x += box.dt * f.x, v.y += box.dt * f.y;
    at.x += box.dt * v.x, at.y += box.dt * v.y;
    velocity[p.x] = v;
    position[p.x] = make_float2(at.x - side * floorf(at.x / side), at.y - side * floorf(at.y / side));
}
