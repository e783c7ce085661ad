// What the ways of running a kernel share: entry.cpp, coarse.cpp, private_copies.cpp and indirect.cpp. Each defines
// `__mt_main`.
#pragma once

#include "../thread.h"

extern "C" const int __mt_dependent_launch;  // set by codegen.py where the GPU has griddepcontrol
extern "C" __attribute__((address_space(3), aligned(32))) char __mt_shared[];

// Going through an integer tells LLVM, for good, that the address is in global memory.
EXPORT void* __mt_builtin_buffer(void* address) {
    return (__attribute__((address_space(1))) void*)(ulong)address;
}

// In a graph a launch may start while the previous one ends, so every thread waits for that before it touches
// memory or exits. An explicit launch_dependents gains nothing without a gate, and slows large grids by half.
INLINE void wait_for_previous_launch() {
    if (__mt_dependent_launch) asm volatile("griddepcontrol.wait;" ::: "memory");
}
