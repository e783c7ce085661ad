// Runs a kernel whose threads wait at barriers, or, in scalar code, in SIMD-group functions. An item is a group.
//
// passes/state_machine.py has made the thread, or the vector of threads, return at each rendezvous. A sweep resumes,
// in one loop, all that wait at one. _msl/passes/rendezvous.py says which goes first.

#include "exchange.h"
#include "queued_adds.h"

constexpr ushort finished = 0xffff;

// The numbers from this one on are barriers.
extern "C" const int __mt_first_barrier;
extern "C" const int __mt_frames_start;

struct Group {
    const char* arguments;
    char* threadgroup_memory;
    char* frames;
    uint position[3];
    uint count;  // of its threads, or of its vectors
    alignas(64) ushort waiting[max_threads];  // where each thread waited when the sweep began
    alignas(64) ushort arrived[max_threads];
    Exchange exchange;
};

// `__mt_resume` from one number on.
typedef int Resume(const char* arguments, const Thread* thread, char* threadgroup_memory, char* frames, ulong index);
extern "C" void __mt_sweep_from(int number, Group* group);

EXPORT void __mt_offer(const Thread* thread, int operation, uint a, uint b, uint c, uint d, uint e, uint f) {
    offer(static_cast<Group*>(thread->context)->exchange, thread->index, operation, {a, b, c, d, e, f});
}

EXPORT ulong __mt_outcome(const Thread* thread, int operation) {
    return outcome(static_cast<Group*>(thread->context)->exchange, thread->index, operation);
}

static __attribute__((noinline)) uint lanes_at(const Group& group, uint first, int number) {
    uint active = 0;
    for (uint lane = 0; lane < simd_width; lane++) active |= uint(group.waiting[first + lane] == number) << lane;
    return group.count - first < simd_width ? active & ((1u << (group.count - first)) - 1) : active;
}

static INLINE void sweep(int number, Resume* resume, Group* group, const char* __restrict arguments, char* memory,
                         char* frames, const ushort* __restrict waiting, ushort* __restrict arrived) {
    Thread first = {.context = group};
    __mt_read_grid(arguments, &first.grid);
    enter_group(first, group->position[0], group->position[1], group->position[2]);
    each_in_group(first, [&](const Thread& thread, uint index) __attribute__((always_inline)) {
        if (number == 0 || waiting[index] == number) arrived[index] = resume(arguments, &thread, memory, frames, index);
    });
}

EXPORT void __mt_sweep(int number, int operation, Resume* resume, Group* group) {
    for (uint first = 0; operation > __mt_meet_join && first < group->count; first += simd_width) {
        if (uint active = lanes_at(*group, first, number)) settle(group->exchange, operation, first, active);
    }
    sweep(number, resume, group, group->arguments, group->threadgroup_memory, group->frames, group->waiting, group->arrived);
}

// The lowest number above `floor` at which a thread waits.
static INLINE ushort lowest_above(const ushort* numbers, uint count, ushort floor) {
    ushort lowest = finished;
    for (uint i = 0; i < count; i++) lowest = smaller(lowest, numbers[i] > floor ? numbers[i] : finished);
    return lowest;
}

static INLINE void run_group(Group& group) {
    const uint count = group.count;
    __mt_sweep_from(0, &group);
    for (ushort number; (number = lowest_above(group.arrived, count, 0)) != finished;) {
        __builtin_memcpy(group.waiting, group.arrived, count * sizeof(ushort));
        // Once all are at barriers or have returned, all go on, whichever barrier each is at.
        do {
            __mt_sweep_from(number, &group);
        } while (number >= __mt_first_barrier && (number = lowest_above(group.waiting, count, number)) != finished);
    }
}

extern "C" void __mt_run(const char* arguments, ulong begin, ulong end, char* scratch) {
    const QueuedAdds queued(scratch);
    Group group;
    group.arguments = arguments;
    group.threadgroup_memory = scratch;
    group.frames = scratch + __mt_frames_start;
    Thread first;
    __mt_read_grid(arguments, &first.grid);
    for (ulong number = begin; number < end; number++) {
        enter_numbered_group(first, number);
        for (int axis = 0; axis < 3; axis++) group.position[axis] = first.group[axis];
        group.count = parts(volume(first.size), __mt_lanes);
        run_group(group);
    }
}
