// Declares the hooks: the calls that passes/instrument.py puts into a kernel, and that the run time answers.
#pragma once

#include "../thread.h"

// An access as the compiler saw it.
struct Site {
    uint bits;

    INLINE constexpr uint place() const { return bits & 0xffff; }  // stands for a file and a line
    INLINE constexpr ulong alignment() const { return 1ul << (bits >> 16 & 15); }
    INLINE constexpr bool is_only_copied() const { return bits >> 20 & 1; }
    INLINE constexpr bool reads() const { return bits >> 21 & 1; }
    INLINE constexpr bool writes() const { return bits >> 22 & 1; }
    INLINE constexpr bool result_is_used() const { return bits >> 23 & 1; }
};

// `root` numbers the object that the pointer was derived from, or is -1. Each gives the address to use.
using AccessHook = char* (*)(char* address, int root, ulong size, uint site);

struct Hooks {
    AccessHook read, write, atomic;
    int (*origin)(const char* pointer, const char* address, ulong size);  // gives a root
    char* (*outside)(long offset, int root, ulong size, uint site);  // of a variable that the kernel checks itself
    void (*past_member)(long index, ulong length, uint place);
    void (*loop)(uint place, uint depth);
    void (*fence)();
    void (*fast_math)(uint function, float x, float y, uint place);
    void (*bad_call)(uint place);
    char* (*enter)(ulong frame_bytes, uint place);
    void (*leave)(char* frame);
    void (*offer)(int operation, const uint (&words)[6]);
    ulong (*outcome)(int operation);
};

constexpr ushort finished = 0xffff;

// Runs a thread from rendezvous `number`, or from its start, and gives the next number or `finished`.
using Step = int (*)(const char* arguments, const Thread* thread, char* threadgroup_memory, int number, char* frames);
