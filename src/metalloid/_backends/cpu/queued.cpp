// Runs a kernel whose adds to privatized buffers have been queued (passes/privatize_atomics.py). Threads may add to the same
// element, so the adds cannot be vectorised, but all that leads up to them can.

#include "loops.h"
#include "private_copies.cpp"

constexpr uint batch = 128;
constexpr uint max_adds = 8;

struct Queue {
    ulong places[batch];  // 0 where the thread did not make the add
    ulong amounts[batch];
};

extern "C" const uint __mt_queued_count;
extern "C" const uint __mt_queued_rows[];  // for each add of the kernel, its buffer

template <class T>
static INLINE void make_adds(const char* arguments, char* scratch, uint row, const Queue& queue, uint count) {
    const PrivatizedBuffer& buffer = __mt_private_buffers[row];
    const ulong start = ulong(address_of(buffer, arguments));
    ulong furthest = 0, any = 0;
    for (uint i = 0; i < count; i++) furthest = larger(furthest, queue.places[i] - start), any |= queue.places[i];
    auto amount = [&](uint i) __attribute__((always_inline)) { return __builtin_bit_cast(T, uint(queue.amounts[i])); };
    if (furthest < buffer.bytes) {
        const ulong to_copy = ulong(copies_in(scratch)) + buffer.start - start;
#pragma clang loop vectorize(disable) unroll_count(8)
        for (uint i = 0; i < count; i++) *reinterpret_cast<T*>(queue.places[i] + to_copy) += amount(i);
    } else if (any) {
#pragma clang loop unroll(disable)
        for (uint i = 0; i < count; i++) {
            if (queue.places[i]) private_add(arguments, scratch, row, reinterpret_cast<T*>(queue.places[i]), amount(i));
        }
    }
}

extern "C" void __mt_run(const Block& __restrict block, ulong begin, ulong end, char* __restrict scratch) {
    Grid grid;
    __mt_read_grid(block.bytes, &grid);
    alignas(64) Queue queues[max_adds];
    each_row(grid, begin, end, [&](uint first, uint last, uint y, uint z) __attribute__((always_inline)) {
        for (uint count; first < last; first += count) {
            count = smaller(batch, last - first);
            each_thread(first, first + count, [&](uint x) __attribute__((always_inline)) {
                const ulong i = ulong(x) - first;
#pragma unroll
                for (uint add = 0; add < __mt_queued_count; add++) queues[add].places[i] = 0;
                Thread thread = {.grid = grid, .position = {x, y, z}};
                __mt_thread(block.bytes, &thread, reinterpret_cast<char*>(&queues[0].places[i]));
            });
#pragma unroll
            for (uint add = 0; add < __mt_queued_count; add++) {
                const uint row = __mt_queued_rows[add];
                if (__mt_private_buffers[row].is_float) {
                    make_adds<float>(block.bytes, scratch, row, queues[add], count);
                } else {
                    make_adds<uint>(block.bytes, scratch, row, queues[add], count);
                }
            }
        }
    });
}
