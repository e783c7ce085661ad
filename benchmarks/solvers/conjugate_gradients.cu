struct Scalars { float residual, alpha, beta, limit; unsigned iterations, done; };

__device__ float sum_of_warp(float value) {
    for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
    return value;
}

__device__ float sum_of_block(float value) {
    __shared__ float sums[32];
    unsigned lane = threadIdx.x % 32;
    value = sum_of_warp(value);
    if (lane == 0) sums[threadIdx.x / 32] = value;
    __syncthreads();
    return sum_of_warp(lane < blockDim.x / 32 ? sums[lane] : 0.0f);
}

KERNEL apply(const float* v, float* q, const Scalars* s, uint3 size) {
    THREAD;
    if (s->done) return;
    unsigned i = p.y * size.x + p.x;
    float left = p.x > 0 ? v[i - 1] : 0, right = p.x + 1 < size.x ? v[i + 1] : 0;
    float up = p.y > 0 ? v[i - size.x] : 0, down = p.y + 1 < size.y ? v[i + size.x] : 0;
    q[i] = 4 * v[i] - left - right - up - down;
}

KERNEL multiply(const float* a, const float* b, float* parts, const Scalars* s, uint3 size) {
    THREAD;
    if (s->done) return;
    float sum = sum_of_block(a[p.x] * b[p.x]);
    if (threadIdx.x == 0) parts[blockIdx.x] = sum;
}

KERNEL finish(const float* parts, Scalars* s, unsigned use, float tolerance, uint3 size) {
    float sum = sum_of_block(parts[threadIdx.x]);
    if (threadIdx.x != 0 || s->done) return;
    if (use == 0) {
        s->residual = sum;
        s->limit = tolerance * tolerance * sum;
    } else if (use == 1) {
        s->alpha = s->residual / sum;
    } else {
        s->beta = sum / s->residual;
        s->residual = sum;
        s->iterations++;
        s->done = sum <= s->limit;
    }
}

KERNEL descend(float* x, float* r, const float* v, const float* q, const Scalars* s, uint3 size) {
    THREAD;
    if (s->done) return;
    x[p.x] += s->alpha * v[p.x];
    r[p.x] -= s->alpha * q[p.x];
}

KERNEL turn(float* v, const float* r, const Scalars* s, uint3 size) {
    THREAD;
    if (s->done) return;
    v[p.x] = r[p.x] + s->beta * v[p.x];
}
