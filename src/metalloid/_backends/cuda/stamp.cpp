// A kernel of one thread that notes the GPU's clock.

#include "global.h"

constexpr ulong longest_hold = 10'000'000;  // nanoseconds; the host may be stuck in a call that waits for us

struct Stamp {
    volatile ulong* slot;
    const volatile ulong* gate;  // in the host's memory. If given, the clock is read once this reaches `ticket`
    ulong ticket;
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
    *stamp.slot = clock();
}
