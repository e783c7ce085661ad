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
    INLINE constexpr bool polls() const { return bits >> 24 & 1; }  // for a loop that waits
};

enum Arithmetic : uint { adding, subtracting, multiplying, shifting, narrowing, dividing, remainder };

// An operation on integers, likewise.
struct IntegerSite {
    uint bits;

    INLINE constexpr uint operation() const { return bits & 0xffff; }
    INLINE constexpr Arithmetic arithmetic() const { return Arithmetic(bits >> 16 & 7); }
    INLINE constexpr bool is_signed() const { return bits >> 19 & 1; }  // else it may be either
    INLINE constexpr uint bits_of_result() const { return bits >> 20 & 127; }
    INLINE constexpr bool has_constant() const { return bits >> 27 & 1; }  // on its right

    INLINE constexpr ulong apply(ulong a, ulong b) const {
        const Arithmetic kind = arithmetic();
        return kind == adding ? a + b : kind == subtracting ? a - b : kind == multiplying ? a * b : kind == shifting ? a << b % 64 : a;
    }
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
    // See values.h, integers.h and reductions.h.
    uint (*real)(uint site, float result, float a, float b, float c, uint tag_a, uint tag_b, uint tag_c);
    void (*tag)(uint kind, uint tag, const char* address, uint place);
    void (*offer_tag)(uint tag, uint operation);
    uint (*take_tag)();
    void (*layer)(const char* texels, uint layer, uint layers, uint use, uint place);
    ulong (*integer)(uint site, long a, long b, ulong tag_a, ulong tag_b);
    ulong (*index)(long index, ulong tag);
    void (*wrapped)(ulong tag, int root, uint place);
    void (*bound)(uint site, long a, long b, ulong tag_a, ulong tag_b, uint place);
    void (*reduces)(uint reduction, uint value);
    void (*feeds)(ulong reductions, const char* address);
    void (*uses)(ulong reductions);
};

constexpr ushort finished = 0xffff;

// Runs a thread from rendezvous `number`, or from its start, and gives the next number or `finished`.
using Step = int (*)(const char* arguments, const Thread* thread, char* threadgroup_memory, int number, char* frames);
