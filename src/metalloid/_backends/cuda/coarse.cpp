// Runs four Metal threads on one CUDA thread, with their first loads in flight together (passes/hoist_loads.py).
// With one small load in each CUDA thread, a GPU cannot ask for enough bytes at once to keep its memory busy.
// The kernel knows only its position in the grid, so blocks need not be its groups.

#include "fetched.h"
#include "steering.h"

template <bool all_inside>
static INLINE void run(const char* arguments, Thread& thread, uint first) {
    const uint step = __nvvm_read_ptx_sreg_ntid_x(), width = thread.grid.threads[0], left = width - first;
    Fetched fetched[coarseness];
#pragma unroll
    for (uint i = 0; i < coarseness; i++) {
        thread.position[0] = first + i * step;
        if (all_inside) __builtin_assume(thread.position[0] < width);
        if (all_inside || i * step < left) __mt_fetch(arguments, &thread, fetched[i].places[0]);
    }
#pragma unroll
    for (uint i = 0; i < coarseness; i++) {
        thread.position[0] = first + i * step;
        if (all_inside) __builtin_assume(thread.position[0] < width);
        if (all_inside || i * step < left) __mt_thread(arguments, &thread, fetched[i].places[0]);
    }
}

EXPORT void __mt_main(const char* arguments) {
    Thread thread;
    __mt_read_grid(arguments, &thread.grid);
    const uint* size = thread.grid.threads;
    const uint step = __nvvm_read_ptx_sreg_ntid_x();
    const uint first = __nvvm_read_ptx_sreg_ctaid_x() * step * coarseness + __nvvm_read_ptx_sreg_tid_x();
    thread.position[1] = __nvvm_read_ptx_sreg_ctaid_y() * __nvvm_read_ptx_sreg_ntid_y() + __nvvm_read_ptx_sreg_tid_y();
    thread.position[2] = __nvvm_read_ptx_sreg_ctaid_z();
    if (!wait_for_turn(arguments) || first >= size[0] || thread.position[1] >= size[1]) return;
    if (size[0] - first > (coarseness - 1) * step) {
        run<true>(arguments, thread, first);
    } else {
        run<false>(arguments, thread, first);
    }
}
