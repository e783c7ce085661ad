// Soft discs in a periodic box. Each step sorts them into cells as wide as a disc, to find their neighbours.
#include <metal_stdlib>
using namespace metal;

struct Box { uint side; float stiffness, dt; };

static uint cell_of(float2 position, uint side) {
    uint2 cell = min(uint2(position), side - 1);
    return cell.y * side + cell.x;
}

kernel void count(const device float2* position, device atomic_uint* counts, device uint* rank, constant Box& box,
                  uint i [[thread_position_in_grid]]) {
    rank[i] = atomic_fetch_add_explicit(&counts[cell_of(position[i], box.side)], 1, memory_order_relaxed);
}

// One group. Each thread takes a run of cells.
kernel void scan(const device uint* counts, device uint* starts, constant Box& box,
                 uint t [[thread_position_in_threadgroup]], uint threads [[threads_per_threadgroup]],
                 uint lane [[thread_index_in_simdgroup]], uint simd [[simdgroup_index_in_threadgroup]]) {
    threadgroup uint totals[32];
    uint each = box.side * box.side / threads, own = 0;
    for (uint k = 0; k < each; k++) own += counts[t * each + k];
    uint before = simd_prefix_exclusive_sum(own);
    if (lane == 31) totals[simd] = before + own;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    before += simd_sum(lane < simd ? totals[lane] : 0);
    for (uint k = 0; k < each; k++) {
        starts[t * each + k] = before;
        before += counts[t * each + k];
    }
}

kernel void place(const device float2* position, const device uint* starts, const device uint* rank,
                  device float2* sorted, constant Box& box, uint i [[thread_position_in_grid]]) {
    sorted[starts[cell_of(position[i], box.side)] + rank[i]] = position[i];
}

kernel void repel(const device float2* position, const device float2* sorted, const device uint* starts,
                  const device uint* counts, device float2* force, constant Box& box,
                  uint i [[thread_position_in_grid]]) {
    float2 own = position[i], total = 0;
    uint2 home = min(uint2(own), box.side - 1);
    for (int dy = -1; dy <= 1; dy++) {
        for (int dx = -1; dx <= 1; dx++) {
            uint cell = (home.y + box.side + dy) % box.side * box.side + (home.x + box.side + dx) % box.side;
            for (uint j = starts[cell]; j < starts[cell] + counts[cell]; j++) {
                float2 apart = own - sorted[j];
                apart -= float(box.side) * rint(apart / float(box.side));
                total += apart * max(1 - dot(apart, apart), 0.0f);
            }
        }
    }
    force[i] = box.stiffness * total;
}

kernel void move(device float2* position, device float2* velocity, const device float2* force, constant Box& box,
                 uint i [[thread_position_in_grid]]) {
    velocity[i] += box.dt * force[i];
    float2 next = position[i] + box.dt * velocity[i];
    position[i] = next - float(box.side) * floor(next / float(box.side));
}
