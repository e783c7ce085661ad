// Runs a stencil in place, each slab through several passes while it is in the cache (schedules/wavefront.py).
//
// It takes two dispatches. In the first, each item is a band of slabs, which narrows with the lag so that it never
// needs its neighbours. In the second, each item is the gap that has opened below a band.
#pragma once

#include "tiles.h"

// The stages follow it, and the shifts follow them.
struct Bands {
    long slabs, count, stride, lag, passes, stage_count;
    long is_ring, are_gaps;
};

static INLINE void run_slabs(const Stage& stage, const Shift* shifts, long pass, long first, long end, char* scratch) {
    if (!stage.range_offset) {
        first = larger(first - stage.first_slab, 0l) * stage.slab_threads;
        end = smaller<long>((end - stage.first_slab) * stage.slab_threads, stage.threads);
    }
    if (first < end) run_stage(stage, shifts, pass, first, end, scratch);
}

extern "C" void __mt_run_bands(const char* arguments, ulong begin, ulong end, char* scratch) {
    const Bands& bands = *reinterpret_cast<const Bands*>(arguments);
    const Stage* stages = reinterpret_cast<const Stage*>(&bands + 1);
    const Shift* shifts = reinterpret_cast<const Shift*>(stages + bands.stage_count);
    for (long number = begin; number < long(end); number++) {
        const long low = bands.slabs * number / bands.count;
        const long high = bands.are_gaps ? low : bands.slabs * (number + 1) / bands.count;
        const long low_slope = (bands.are_gaps ? -1 : 1) * (bands.is_ring || number > 0);
        const long high_slope = bands.are_gaps ? low_slope : bands.is_ring || number + 1 < bands.count;
        for (long front = low; front < high + (1 - high_slope) * (bands.passes + 1) * bands.lag; front += bands.stride) {
            for (long pass = 0; pass < bands.passes; pass++) {
                for (const Stage* stage = stages; stage < stages + bands.stage_count; stage++) {
                    const long lag = pass * bands.lag + stage->lag;
                    const long first = larger(front - lag, low + low_slope * lag);
                    const long last = smaller(front - lag + bands.stride, high - high_slope * lag);
                    if (first < 0) run_slabs(*stage, shifts, pass, first + bands.slabs, smaller(last, 0l) + bands.slabs, scratch);
                    run_slabs(*stage, shifts, pass, larger(first, 0l), last, scratch);
                }
            }
        }
    }
}
