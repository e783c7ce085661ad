// Atomic adds that go to a private copy of their buffer (_msl/passes/privatize_atomics.py). The back end defines the
// static functions, and combines the copies with the buffer at the end.
#pragma once

#include "../basics.h"

struct PrivatizedBuffer {
    uint slot;   // of its address, in the argument block
    uint start;  // among the private copies
    uint bytes;
    uint is_float;
};

extern "C" const uint __mt_private_count;
extern "C" const PrivatizedBuffer __mt_private_buffers[];
extern "C" void* __mt_builtin_buffer(void* address);

static char* copies_in(char* threadgroup_memory);
static void add_to_copy(uint* place, uint amount);
static void add_to_copy(float* place, float amount);

INLINE char* address_of(const PrivatizedBuffer& buffer, const char* arguments) {
    return static_cast<char*>(__mt_builtin_buffer(*reinterpret_cast<void* const*>(arguments + buffer.slot)));
}

template <class T>
static INLINE void private_add(const char* arguments, char* memory, uint row, T* place, T amount) {
    const PrivatizedBuffer& buffer = __mt_private_buffers[row];
    const ulong offset = reinterpret_cast<char*>(place) - address_of(buffer, arguments);
    if (__builtin_expect(offset < buffer.bytes, true)) {
        add_to_copy(reinterpret_cast<T*>(copies_in(memory) + buffer.start + offset), amount);
    } else {  // past the end of a view, and so not of the copy
        __atomic_fetch_add(place, amount, __ATOMIC_RELAXED);
        asm volatile("");  // or LLVM joins the two adds into one that must find out its address space
    }
}

EXPORT void __mt_private_add_integer(const char* arguments, char* memory, uint row, uint* place, uint amount) {
    private_add(arguments, memory, row, place, amount);
}

EXPORT void __mt_private_subtract(const char* arguments, char* memory, uint row, uint* place, uint amount) {
    private_add(arguments, memory, row, place, -amount);
}

EXPORT void __mt_private_add_float(const char* arguments, char* memory, uint row, float* place, float amount) {
    private_add(arguments, memory, row, place, amount);
}
