// Runs a whole grid on a few large blocks, each of which adds to copies of its own in shared memory.
// The kernel's threads never meet, so a block takes several groups at a time.

#include "private_adds.h"
#include "fetched.h"
#include "steering.h"

extern "C" const int __mt_fetches;  // set by codegen.py if there is a `__mt_fetch`

static INLINE char* copies_in(char*) { return (char*)__mt_shared; }
static INLINE void add_to_copy(uint* place, uint amount) { __atomic_fetch_add(place, amount, __ATOMIC_RELAXED); }
static INLINE void add_to_copy(float* place, float amount) { __atomic_fetch_add(place, amount, __ATOMIC_RELAXED); }

template <class Visit>
static INLINE void each_cell(Visit visit) {
#pragma unroll
    for (uint row = 0; row < __mt_private_count; row++) {
        const PrivatizedBuffer& buffer = __mt_private_buffers[row];
        for (uint offset = 4 * __nvvm_read_ptx_sreg_tid_x(); offset < buffer.bytes; offset += 4 * max_threads) {
            [[clang::always_inline]] visit(buffer, offset, *reinterpret_cast<uint*>((char*)__mt_shared + buffer.start + offset));
        }
    }
}

EXPORT void __mt_main(const char* arguments) {
    each_cell([](const PrivatizedBuffer&, uint, uint& cell) { cell = 0; });
    asm volatile("barrier.sync 0;" ::: "memory");
    if (!wait_for_turn(arguments)) return;

    Thread thread;
    __mt_read_grid(arguments, &thread.grid);
    const uint *full = thread.grid.group_size, *groups = thread.grid.groups;
    const uint at_once = max_threads / volume(full), share = __nvvm_read_ptx_sreg_tid_x() / volume(full);
    const uint index = __nvvm_read_ptx_sreg_tid_x() % volume(full);
    const uint x = index % full[0], y = index / full[0] % full[1], z = index / full[0] / full[1];
    const uint count = share < at_once ? volume(groups) : 0, step = __nvvm_read_ptx_sreg_nctaid_x() * at_once;
    auto enter = [&](uint number) __attribute__((always_inline)) {
        enter_group(thread, number % groups[0], number / groups[0] % groups[1], number / groups[0] / groups[1]);
        place_in_group(thread, x, y, z);
        return number < count && x < thread.size[0] && y < thread.size[1] && z < thread.size[2];
    };
    const uint batch = __mt_fetches ? coarseness : 1;
    for (uint first = __nvvm_read_ptx_sreg_ctaid_x() * at_once + share; first < count; first += batch * step) {
        Fetched fetched[coarseness];
#pragma unroll
        for (uint i = 0; i < coarseness; i++) {
            if (__mt_fetches && enter(first + i * step)) __mt_fetch(arguments, &thread, fetched[i].places[0]);
        }
#pragma unroll
        for (uint i = 0; i < coarseness; i++) {
            if (i < batch && enter(first + i * step)) __mt_thread(arguments, &thread, fetched[i].places[0]);
        }
    }

    asm volatile("barrier.sync 0;" ::: "memory");
    each_cell([&](const PrivatizedBuffer& buffer, uint offset, uint& cell) {
        char* place = address_of(buffer, arguments) + offset;
        if (!cell) return;
        if (buffer.is_float) {
            __atomic_fetch_add(reinterpret_cast<float*>(place), __builtin_bit_cast(float, cell), __ATOMIC_RELAXED);
        } else {
            __atomic_fetch_add(reinterpret_cast<uint*>(place), cell, __ATOMIC_RELAXED);
        }
    });
}
