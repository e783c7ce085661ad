// Runs a merged launch: all the stages and passes of one tile of threads, while its data is in the cache.
#pragma once

#include "pool.h"

// A counter in a stage's argument block, which holds the value that the launch began with.
struct Shift {
    ulong offset, bytes;
    long ahead, per_pass;
};

struct Stage {
    Run run;
    const char* arguments;
    ulong argument_bytes;
    ulong threads, unit;  // an item is `unit` threads
    ulong first_shift, shift_count;
    // For wavefront.h.
    long first_slab, slab_threads, lag;
    ulong range_offset;  // where a sparse stage is told its slabs
};

// The stages follow it, and the shifts follow them.
struct Tiles {
    ulong tile, passes, stage_count;
};

static __attribute__((noinline)) void run_changed(const Stage& stage, const Shift* shifts, ulong pass, ulong begin,
                                                  ulong end, char* scratch) {
    char* arguments = static_cast<char*>(__builtin_alloca_with_align(stage.argument_bytes, 8 * 64));
    __builtin_memcpy(arguments, stage.arguments, stage.argument_bytes);
    for (const Shift* shift = shifts; shift < shifts + stage.shift_count; shift++) {
        ulong carry = shift->ahead + pass * shift->per_pass;
        for (ulong i = 0; i < shift->bytes; i++, carry >>= 8) {
            unsigned char& byte = reinterpret_cast<unsigned char&>(arguments[shift->offset + i]);
            byte = carry += byte;
        }
    }
    if (!stage.range_offset) return stage.run(arguments, begin, end, scratch);
    const uint range[2] = {uint(begin), uint(end)};
    __builtin_memcpy(arguments + stage.range_offset, range, sizeof range);
    stage.run(arguments, 0, 1, scratch);
}

INLINE void run_stage(const Stage& stage, const Shift* shifts, ulong pass, ulong begin, ulong end, char* scratch) {
    *reinterpret_cast<volatile Run*>(scratch + running_stage_at) = stage.run;
    if (!stage.shift_count && !stage.range_offset) return stage.run(stage.arguments, begin, end, scratch);
    run_changed(stage, shifts + stage.first_shift, pass, begin, end, scratch);
}

// A `Run` whose items are tiles.
extern "C" void __mt_run_tiles(const char* arguments, ulong begin, ulong end, char* scratch) {
    const Tiles& tiles = *reinterpret_cast<const Tiles*>(arguments);
    const Stage* stages = reinterpret_cast<const Stage*>(&tiles + 1);
    const Shift* shifts = reinterpret_cast<const Shift*>(stages + tiles.stage_count);
    for (ulong first = begin * tiles.tile; first < end * tiles.tile; first += tiles.tile) {
        for (ulong pass = 0; pass < tiles.passes; pass++) {
            for (const Stage* stage = stages; stage < stages + tiles.stage_count; stage++) {
                ulong from = first, to = smaller(first + tiles.tile, stage->threads);
                if (from >= to) continue;
                if (stage->unit > 1) from /= stage->unit, to /= stage->unit;
                run_stage(*stage, shifts, pass, from, to, scratch);
            }
        }
    }
}
