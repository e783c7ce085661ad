struct Basin { int width, height; float gravity, rate; };

__device__ float4 operator+(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }
__device__ float4 operator-(float4 a, float4 b) { return {a.x - b.x, a.y - b.y, a.z - b.z, a.w - b.w}; }
__device__ float4 operator*(float k, float4 a) { return {k * a.x, k * a.y, k * a.z, k * a.w}; }

__device__ float4 cell_at(const float4* water, int x, int y, Basin basin) {
    int inside_x = min(max(x, 0), basin.width - 1), inside_y = min(max(y, 0), basin.height - 1);
    float4 cell = water[inside_y * basin.width + inside_x];
    if (inside_x != x) cell.y = -cell.y;
    if (inside_y != y) cell.z = -cell.z;
    return cell;
}

__device__ float4 flux(float4 cell, float2 normal, float gravity, float& speed) {
    float across = (cell.y * normal.x + cell.z * normal.y) / cell.x, pressure = 0.5f * gravity * cell.x * cell.x;
    speed = fmaxf(speed, fabsf(across) + sqrtf(gravity * cell.x));
    return across * cell + float4{0, pressure * normal.x, pressure * normal.y, 0};
}

__device__ float4 through_face(float4 before, float4 after, float2 normal, float gravity) {
    float speed = 0;
    float4 sum = flux(before, normal, gravity, speed) + flux(after, normal, gravity, speed);
    return 0.5f * (sum - speed * (after - before));
}

KERNEL flow(float4* next, const float4* water, Basin basin, uint3 size) {
    THREAD;
    int x = p.x, y = p.y;
    float4 here = cell_at(water, x, y, basin), outflow = {0, 0, 0, 0};
    for (int axis = 0; axis < 2; axis++) {
        int dx = axis == 0, dy = axis == 1;
        float2 normal = {float(dx), float(dy)};
        outflow = outflow + through_face(here, cell_at(water, x + dx, y + dy, basin), normal, basin.gravity);
        outflow = outflow - through_face(cell_at(water, x - dx, y - dy, basin), here, normal, basin.gravity);
    }
    next[y * basin.width + x] = here - basin.rate * outflow;
}
