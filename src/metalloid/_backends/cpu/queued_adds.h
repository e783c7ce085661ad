// Collects whole vectors of adds to private copies (passes/private_adds.py), to make many in one short loop.
// Made at once, they would fill the processor's window and keep it from starting on the next vector.
#pragma once

#include "loops.h"

extern "C" const uint __mt_queues_start;  // in the worker's scratch memory; 0 if the kernel has no such adds

constexpr uint queue_length = 384;

template <class T>
struct Queue {
    uint places[queue_length];  // in the scratch memory
    T amounts[queue_length];
    alignas(64) uint count;

    INLINE void drain(char* scratch) {
#pragma clang loop vectorize(disable) unroll_count(8)
        for (uint i = 0, end = count; i < end; i++) *reinterpret_cast<T*>(scratch + places[i]) += amounts[i];
        count = 0;
    }

    INLINE void add(char* scratch, const void* new_places, const void* new_amounts) {
        const uint start = count;
        __builtin_memcpy(places + start, new_places, 4 * __mt_lanes);
        __builtin_memcpy(amounts + start, new_amounts, 4 * __mt_lanes);
        if ((count = start + __mt_lanes) == queue_length) drain(scratch);
    }
};

struct Queues {
    Queue<uint> integers;
    Queue<float> floats;

    static INLINE Queues& in(char* scratch) { return *reinterpret_cast<Queues*>(scratch + __mt_queues_start); }
};

EXPORT void __mt_queue_adds(char* scratch, int are_floats, const void* places, const void* amounts) {
    Queues& queues = Queues::in(scratch);
    are_floats ? queues.floats.add(scratch, places, amounts) : queues.integers.add(scratch, places, amounts);
}

// Stands at the top of `__mt_run`.
struct QueuedAdds {
    char* scratch;

    INLINE QueuedAdds(char* scratch) : scratch(scratch) {
        if (__mt_queues_start) Queues::in(scratch).integers.count = Queues::in(scratch).floats.count = 0;
    }
    INLINE ~QueuedAdds() {
        if (__mt_queues_start) Queues::in(scratch).integers.drain(scratch), Queues::in(scratch).floats.drain(scratch);
    }
};
