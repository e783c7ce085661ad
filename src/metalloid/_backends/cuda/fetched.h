// The first loads of several Metal threads, made together (passes/hoist_loads.py).
#pragma once

#include "../thread.h"

constexpr uint coarseness = 4;

struct alignas(16) Fetched {
    char places[8][16];
};

extern "C" void __mt_fetch(const char* arguments, const Thread* thread, char* fetched);
