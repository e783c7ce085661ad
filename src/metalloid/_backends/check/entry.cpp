// The glue that is linked with each instrumented kernel, and passes its hooks on to the run time.
// The run time is loaded only once, so it is reached through a table of functions.

#include "hooks.h"

Hooks __mt_hooks;  // set by program.py

extern "C" const int __mt_resumable;
extern "C" int __mt_resume(const char* arguments, const Thread* thread, char* threadgroup_memory, int number,
                           char* frames, ulong index);

EXPORT void* __mt_builtin_buffer(void* address) { return address; }
EXPORT void* __mt_builtin_frame(const Thread* thread) { return thread->context; }

#define ACCESS(kind)                                                                 \
    EXPORT char* __mt_check_##kind(char* address, int root, ulong size, uint site) { \
        return __mt_hooks.kind(address, root, size, site);                           \
    }

ACCESS(read)
ACCESS(write)
ACCESS(atomic)

EXPORT int __mt_check_origin(const char* pointer, const char* address, ulong size) {
    return __mt_hooks.origin(pointer, address, size);
}

EXPORT char* __mt_check_own(uint is_inside, long offset, int root, ulong size, uint site) {
    return is_inside ? nullptr : __mt_hooks.outside(offset, root, size, site);
}

EXPORT void __mt_check_member(long index, ulong length, uint place) {
    if (ulong(index) >= length) __mt_hooks.past_member(index, length, place);
}

EXPORT void __mt_check_loop(uint place, uint depth) { __mt_hooks.loop(place, depth); }
EXPORT void __mt_check_fence() { __mt_hooks.fence(); }
EXPORT void __mt_check_fast(uint function, float x, float y, uint place) { __mt_hooks.fast_math(function, x, y, place); }
EXPORT char* __mt_check_enter(ulong frame_bytes, uint place) { return __mt_hooks.enter(frame_bytes, place); }
EXPORT void __mt_check_leave(char* frame) { __mt_hooks.leave(frame); }

EXPORT void __mt_check_call(uint is_function, uint place) {
    if (!is_function) __mt_hooks.bad_call(place);
}

EXPORT void __mt_offer(const Thread*, int operation, uint a, uint b, uint c, uint d, uint e, uint f) {
    __mt_hooks.offer(operation, {a, b, c, d, e, f});
}

EXPORT ulong __mt_outcome(const Thread*, int operation) { return __mt_hooks.outcome(operation); }

extern "C" int __mt_step(const char* arguments, const Thread* thread, char* threadgroup_memory, int number, char* frames) {
    if (__mt_resumable) return __mt_resume(arguments, thread, threadgroup_memory, number, frames, thread->index);
    __mt_thread(arguments, thread, threadgroup_memory);
    return finished;
}
