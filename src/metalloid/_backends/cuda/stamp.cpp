// A kernel of one thread that notes the GPU's clock.

#include "global.h"

constexpr ulong longest_hold = 10'000'000;  // nanoseconds; the host may be stuck in a call that waits for us

struct Stamp {
    volatile ulong* slot;
    const volatile ulong* gate;  // in the host's memory. If given, the clock is read once this reaches `ticket`
    ulong ticket;
    const int* launch_gate;  // of the launch before, if it has one. The stamp is then odd if that was closed
    long turn;
};

static INLINE ulong clock() {
    ulong time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time)::"memory");
    return time;
}

EXPORT void __mt_main(const char* arguments) {
    const Stamp& stamp = *reinterpret_cast<const Stamp*>(arguments);
    wait_for_previous_launch();
    if (stamp.gate) {
        const ulong deadline = clock() + longest_hold;
        while (*stamp.gate < stamp.ticket && clock() < deadline) {}
    }
    const ulong time = clock();
    *stamp.slot = (time & ~1ul) | (stamp.launch_gate && *stamp.launch_gate <= stamp.turn);
}
