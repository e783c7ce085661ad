// What follows the argument block of a launch that the device steers. See ../gates.py.
#pragma once

#include "global.h"

extern "C" const int __mt_steering_offset;  // set by codegen.py. 0 if nothing follows the block

constexpr uint few_blocks = 256;

struct Steering {
    const int* gate;  // if any
    const uint* counts;
    uint* refusal;  // see Refusals in ../present.py
    int turn;
    uint axes, number, only_opens;
};

INLINE const Steering& steering_of(const char* arguments) {
    return *reinterpret_cast<const Steering*>(arguments + __mt_steering_offset);
}

template <class T>
INLINE T* in_global_memory(T* address) { return static_cast<T*>(__mt_builtin_buffer((void*)address)); }

// False if the launch is to do nothing. Reading the gate is a trip to memory. So a small launch lets the next start at
// once, which reads a gate that only opens while this one runs.
INLINE bool wait_for_turn(const char* arguments) {
    if (!__mt_steering_offset) return wait_for_previous_launch(), true;
    const Steering& steering = steering_of(arguments);
    const volatile int* gate = in_global_memory(steering.gate);
    const bool is_open = !steering.gate || (steering.only_opens && *gate > steering.turn);
    wait_for_previous_launch();
    const uint blocks = __nvvm_read_ptx_sreg_nctaid_x() * __nvvm_read_ptx_sreg_nctaid_y() * __nvvm_read_ptx_sreg_nctaid_z();
    if (__mt_dependent_launch && steering.only_opens && blocks <= few_blocks) {
        asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
    }
    return is_open || *gate > steering.turn;
}
