// For test_schedules.py and test_tuning.py. Integers wrap as NumPy's do, so every result is exact.
#include <metal_stdlib>
using namespace metal;
#define THREAD uint i [[thread_position_in_grid]]
#define CELL uint2 p [[thread_position_in_grid]], uint2 n [[threads_per_grid]]

// Clamped across, and periodic downwards.
template <typename Cells> uint spread_at(Cells from, uint2 p, uint2 n) {
    return 3 * from[p.y * n.x + min(p.x + 1, n.x - 1)] + from[(p.y + 1) % n.y * n.x + p.x]
         + 5 * from[(p.y + n.y - 1) % n.y * n.x + p.x];
}
kernel void spread(device uint* to, const device uint* from, CELL) { to[p.y * n.x + p.x] = spread_at(from, p, n); }
kernel void spread_constant(device uint* to, constant uint* from, CELL) { to[p.y * n.x + p.x] = spread_at(from, p, n); }

kernel void source(device uint* field, const device uint* places, constant uint& step, THREAD) {
    field[places[i]] += step;
}
kernel void sensor(device uint* log, const device uint* field, const device uint* places, constant uint& step, THREAD) {
    log[2 * step + i] = field[places[i]];
}
kernel void receivers(device uint* log, const device uint* field, constant uint& step, CELL) {
    if (p.y == 7) log[step * n.x + p.x] = field[p.y * n.x + p.x];
}

kernel void add(device uint* a, constant uint& k, THREAD) { a[i] += k; }
kernel void gather(device uint* to, const device uint* from, constant uint& n, THREAD) { to[i] = from[from[i] % n] + i; }
kernel void sum(device uint* sums, const device uint* a, threadgroup uint* chip, CELL,
                uint local [[thread_index_in_threadgroup]], uint2 group [[threadgroup_position_in_grid]],
                uint2 groups [[threadgroups_per_grid]]) {
    uint own = simd_sum(a[p.y * n.x + p.x]);
    if (local % 32 == 0) chip[local / 32] = own;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (local == 0) sums[group.y * groups.x + group.x] = chip[0] + chip[1];
}
kernel void place(device uint* a, THREAD, uint local [[thread_position_in_threadgroup]]) { a[i] = local; }
kernel void paint(texture2d<float, access::read_write> image, CELL) { image.write(image.read(p) + 1, p); }
