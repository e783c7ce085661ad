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

// Tags are nearly always 0, which the kernel tests by itself.
template <auto hook, class... Arguments>
static __attribute__((noinline, cold)) auto rarely(Arguments... arguments) { return (__mt_hooks.*hook)(arguments...); }

EXPORT uint __mt_check_real(uint site, float result, float a, float b, float c, uint tag_a, uint tag_b, uint tag_c) {
    return __builtin_fabsf(result) < __builtin_inff() ? 0 : rarely<&Hooks::real>(site, result, a, b, c, tag_a, tag_b, tag_c);
}

EXPORT ulong __mt_check_integer(uint bits, long a, long b, ulong tag_a, ulong tag_b) {
    const IntegerSite site = {bits};
    const ulong result = site.apply(a, b), top = site.bits_of_result() - 1;
    const bool may_wrap = top < 63 && site.arithmetic() <= narrowing;
    const ulong excess = !may_wrap ? 0 : site.is_signed() ? (result + (1ul << top)) >> top >> 1 : (result | a | b) >> top;
    return excess | tag_a | tag_b ? rarely<&Hooks::integer>(bits, a, b, tag_a, tag_b) : 0;
}

EXPORT ulong __mt_check_index(long index, ulong tag) { return tag ? rarely<&Hooks::index>(index, tag) : 0; }

EXPORT void __mt_check_tag(uint kind, uint tag, const char* address, uint place) {
    if (tag) rarely<&Hooks::tag>(kind, tag, address, place);
}

EXPORT void __mt_check_wrapped(ulong tag, int root, uint place) {
    if (tag) rarely<&Hooks::wrapped>(tag, root, place);
}

EXPORT void __mt_check_bound(uint site, long a, long b, ulong tag_a, ulong tag_b, uint place) {
    if (tag_a | tag_b) rarely<&Hooks::bound>(site, a, b, tag_a, tag_b, place);
}

extern "C" void __mt_check_fill(uint* tags, ulong count, uint tag) {
    for (ulong i = 0; i < count; i++) tags[i] = tag;
}

// The highest of the tags, if any is set or else if all are.
extern "C" uint __mt_check_scan(const uint* tags, ulong count, uint needs_all) {
    uint highest = 0;
    for (ulong i = 0; i < count; i++) {
        if (needs_all && !tags[i]) return 0;
        highest = larger(highest, tags[i]);
    }
    return highest;
}

EXPORT void __mt_check_offer_tag(uint tag, uint operation) { __mt_hooks.offer_tag(tag, operation); }
EXPORT uint __mt_check_take_tag() { return __mt_hooks.take_tag(); }
EXPORT void __mt_check_reduces(uint reduction, uint value) { __mt_hooks.reduces(reduction, value); }
EXPORT void __mt_check_feeds(ulong reductions, const char* address) { __mt_hooks.feeds(reductions, address); }
EXPORT void __mt_check_uses(ulong reductions) { __mt_hooks.uses(reductions); }

EXPORT void __mt_check_layer(const char* texels, uint layer, uint layers, uint use, uint place) {
    __mt_hooks.layer(texels, layer, layers, use, place);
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
