// Runs one Metal thread on one CUDA thread. A threadgroup is a block, and a SIMD group is a warp.

#include "signal.h"
#include "steering.h"
#include "warps.h"

// Set by codegen.py.
extern "C" const int __mt_counts_lanes;  // it matters which threads share a SIMD group
extern "C" const int __mt_whole_groups;  // the blocks are exactly the groups, none of which is shrunken
extern "C" const int __mt_signal_offset;  // 0 if it gives no signal. One that does has no rendezvous

constexpr uint max_block_depth = 64;

EXPORT ulong __mt_rendezvous(const Thread*, int number, int operation, uint a, uint b, uint c, uint d, uint e, uint f) {
    return meet(number, operation, {a, b, c, d, e, f}, __mt_counts_lanes);
}

static INLINE void take_whole_place(Thread& thread, const uint (&block)[3], const uint (&local)[3]) {
#pragma unroll
    for (int axis = 0; axis < 3; axis++) {
        __builtin_assume(block[axis] < thread.grid.groups[axis]);
        __builtin_assume(local[axis] < thread.grid.group_size[axis]);
        thread.group[axis] = block[axis];
        thread.size[axis] = thread.grid.group_size[axis];
    }
    place_in_group(thread, local[0], local[1], local[2]);
}

// False for a spare thread of an edge group.
static INLINE bool take_place(Thread& thread, const uint (&block)[3], const uint (&local)[3]) {
    const uint* first = thread.grid.first_group;
    enter_group(thread, first[0] + block[0], first[1] + block[1], first[2] + block[2]);
    uint x = local[0], y = local[1], z = local[2];
    const uint *size = thread.size, *full = thread.grid.group_size;
    // Blocks are launched whole. In a shrunken group the first threads of the block take the places, so that
    // SIMD groups have no holes. A group too deep for CUDA is launched flat, and unfolded in the same way.
    const bool shrunken = size[0] != full[0] || size[1] != full[1];
    if (__builtin_expect(full[2] > max_block_depth || (__mt_counts_lanes && shrunken), false)) {
        uint index = (z * full[1] + y) * full[0] + x;
        x = index % size[0], y = index / size[0] % size[1], z = index / size[0] / size[1];
    }
    place_in_group(thread, x, y, z);
    return x < size[0] && y < size[1] && z < size[2];
}

static INLINE void give_signal(const Signal& signal, const uint (&local)[3]) {
    if (!signal.ticket) return;
    asm volatile("barrier.sync 0;" ::: "memory");
    if (local[0] | local[1] | local[2]) return;
    const uint blocks = __nvvm_read_ptx_sreg_nctaid_x() * __nvvm_read_ptx_sreg_nctaid_y() * __nvvm_read_ptx_sreg_nctaid_z();
    uint before = 0;
    if (blocks > 1) {
        asm volatile("atom.acq_rel.gpu.inc.u32 %0, [%1], %2;" : "=r"(before) : "l"(signal.finished), "r"(blocks - 1) : "memory");
    }
    if (before == blocks - 1) asm volatile("st.release.sys.u32 [%0], %1;" ::"l"(signal.word), "r"(signal.ticket) : "memory");
}

EXPORT void __mt_main(const char* arguments) {
    Thread thread;
    __mt_read_grid(arguments, &thread.grid);
    const uint block[3] = {__nvvm_read_ptx_sreg_ctaid_x(), __nvvm_read_ptx_sreg_ctaid_y(), __nvvm_read_ptx_sreg_ctaid_z()};
    const uint local[3] = {__nvvm_read_ptx_sreg_tid_x(), __nvvm_read_ptx_sreg_tid_y(), __nvvm_read_ptx_sreg_tid_z()};
    if (__mt_whole_groups) take_whole_place(thread, block, local);
    const bool has_place = __mt_whole_groups || take_place(thread, block, local);
    if (wait_for_turn(arguments) && has_place) __mt_thread(arguments, &thread, (char*)__mt_shared);
    if (__mt_signal_offset) give_signal(*reinterpret_cast<const Signal*>(arguments + __mt_signal_offset), local);
}
