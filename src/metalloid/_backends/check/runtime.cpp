// The checker's run time: runs the groups of one dispatch in order, and answers the hooks of hooks.h.
// It only counts mistakes and keeps one example of each. diagnoses.py and advice.py word them.

#include "groups.h"
#include "hazards.h"
#include "integers.h"

extern "C" const Hooks __mt_check_hooks = {
    on_read, on_write, on_atomic, on_origin, on_outside, on_past_member, on_loop, on_fence, on_fast_math,
    on_bad_call, on_enter, on_leave, on_offer, on_outcome,
    on_real, on_tag, on_offer_tag, on_take_tag, on_layer, on_integer, on_index, on_wrapped, on_bound, on_reduces,
    on_feeds, on_uses,
};

static __attribute__((noinline)) void run_groups() {
    __builtin_memcpy(&running.grid, launch.arguments, sizeof(Grid));
    const uint* groups = running.grid.groups;
    group_number = 0;
    for (uint z = 0; z < groups[2]; z++) {
        for (uint y = 0; y < groups[1]; y++) {
            for (uint x = 0; x < groups[0]; x++, group_number++) {
                enter_group(running, x, y, z);
                run_group();
            }
        }
    }
}

// Called with the GIL. If a signal's handler raises, this returns with the exception set.
extern "C" void __mt_check_run(Launch* given) {
    launch = *given;
    overwrite.object = nullptr, habits.storing = nullptr;
    start_order();
    start_watchdog(static_cast<char*>(__builtin_frame_address(0)));
    watchdog.python = PyEval_SaveThread();
    if (!_setjmp(watchdog.exit)) run_groups();
    PyEval_RestoreThread(watchdog.python);
    *given = launch;
}
