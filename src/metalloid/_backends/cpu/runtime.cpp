// Runs dispatches and whole replays. Both return now and then, to be called again, so that Python sees Ctrl-C.

#include "../grid.h"
#include "pace.h"
#include "watch.h"
#include "wavefront.h"

// Nanoseconds of work. Less than the first is quicker done than handed over; between the two, the Pace decides.
constexpr float may_be_worth_a_worker = 1'000, worth_a_worker = 25'000;
constexpr float worth_a_chunk = 20'000;
constexpr float longest_round = 50'000'000;
constexpr long pause_between_passes = 50'000'000;
constexpr long pause_anywhere = 300'000'000;
constexpr ulong max_chunks_per_worker = 64;
constexpr ulong shortest_stream = 16;  // direct calls

// What earlier runs of a dispatch have shown.
struct Cost {
    float item_nanoseconds;  // 0 until it has run
    uint runs;
};

enum Kind : ulong {
    dispatch, fill, copy, advance, begin_loop, end_loop, clear_copies, add_integer_copies, add_float_copies,
    begin_lap, end_lap, skip_unless, stop_if, count_groups
};

// What each field means depends on the kind.
struct Step {
    Kind kind;
    union { Run run; char* target; long* counter; struct Log* log; };
    union { const char* arguments; const char* source; const struct Field* fields; ulong in_scratch; };
    union { ulong items; ulong bytes; ulong field_count; ulong passes; ulong label; ulong sets_pace; };
    union { ulong grain; ulong pattern_bytes; long amount; ulong body_length; ulong item_threads; };
    union { Cost* cost; ulong passes_left; ulong* stage_threads; };
};

// A place in an argument block that shows a counter.
struct Field {
    char* place;
    ulong bytes, ahead;
};

// What a profiled replay has timed.
struct Log {
    ulong count, capacity;
    struct { ulong label; long start, end; } laps[];
};

struct Progress {
    ulong step;
    ulong item;
    ulong passes_left;
    ulong has_new_values;  // so that what the dispatches cost before tells little
    ulong sets_pace;       // false if a loop does
    const Step* refused;   // the count_groups that found too many
    Pace pace;
};

static void run_round(Pool& pool, const Step& step, uint usual_workers, ulong begin, ulong end) {
    const float estimate = step.cost->item_nanoseconds * (end - begin);
    const ulong grains = (end - begin + step.grain - 1) / step.grain;
    // Dispatches that are about as large take equally many workers, so that each core keeps its part of the data.
    const float useful = estimate / may_be_worth_a_worker;
    const bool takes_all = useful >= 2 && 4 * useful >= usual_workers;
    const float wanted = larger(estimate / worth_a_worker, takes_all ? usual_workers : smaller<float>(useful, usual_workers));
    const uint workers = smaller<ulong>(smaller<float>(wanted, pool.size), grains);
    if (workers < 2) {
        const long start = now(pool);
        run_guarded(pool, 0, step.run, step.arguments, begin, end);
        step.cost->item_nanoseconds = float(now(pool) - start + 1) / (end - begin);
        return;
    }
    const uint chunks_each = smaller<float>(1 + estimate / workers / worth_a_chunk, smaller(grains / workers, max_chunks_per_worker));
    const float measured = share_out(pool, {0, step.run, step.arguments, begin, end, step.grain, workers, chunks_each});
    // If the others had done all before the caller could begin, the work is likely less than was thought.
    step.cost->item_nanoseconds = measured ? measured : step.cost->item_nanoseconds / 4;
}

// Goes on from `item`. False after a fault, or if `deadline` has passed, which it sets if that is 0.
static bool run_dispatch(Pool& pool, const Step& step, uint usual_workers, ulong& item, long& deadline) {
    Cost& cost = *step.cost;
    // Reading the clock would cost a small dispatch too much, so only one in sixteen is timed.
    const bool small = cost.item_nanoseconds * step.items < 2 * (usual_workers > 1 ? may_be_worth_a_worker : worth_a_worker);
    if (cost.runs++ % 16 && small && item == 0) {
        run_guarded(pool, 0, step.run, step.arguments, 0, step.items);
        return !has_faulted(pool);
    }
    // A kernel of unknown cost starts with a sample, and the samples grow.
    for (ulong limit = cost.item_nanoseconds ? step.items : step.grain; item < step.items;) {
        ulong count = smaller(limit, step.items - item);
        if (cost.item_nanoseconds * count > longest_round) {
            ulong affordable = ulong(longest_round / cost.item_nanoseconds) + pool.size;
            count = smaller(count, larger(affordable / step.grain, 1ul) * step.grain);
        }
        run_round(pool, step, usual_workers, item, item + count);
        if (has_faulted(pool)) {
            cost = {};
            return false;
        }
        item += count;
        if (item == step.items) break;
        limit = count * 64;
        const long time = now(pool);
        if (!deadline) deadline = time + pause_anywhere;
        if (time > deadline) return false;
    }
    item = 0;
    return true;
}

static void run_fill(const Step& step) {
    if (step.pattern_bytes == 1) {
        __builtin_memset(step.target, *step.source, step.bytes);
        return;
    }
    __builtin_memcpy(step.target, step.source, step.pattern_bytes);
    // Doubles what is filled, up to a piece that stays in the cache.
    for (ulong filled = step.pattern_bytes, piece = filled; filled < step.bytes;) {
        if (piece < 8192) piece = filled;
        ulong count = smaller(piece, step.bytes - filled);
        __builtin_memcpy(step.target + filled, step.target, count);
        filled += count;
    }
}

static void run_advance(const Step& step) {
    const long value = *step.counter += step.amount;
    for (const Field* field = step.fields; field < step.fields + step.field_count; field++) {
        const ulong shown = value + field->ahead;
        __builtin_memcpy(field->place, &shown, field->bytes);
    }
}

static bool is_set(const Step& step) {
    char bits = 0;
    for (ulong i = 0; i < step.bytes; i++) bits |= step.source[i];
    return bits;
}

// Gives an argument block its grid. With `item_threads`, the step after it is the dispatch, and gets its items and
// their grain as CpuProgram.items would give them. False if a side is too long.
static bool run_count_groups(const Step& step, Step& next) {
    uint groups[3] = {1, 1, 1};
    __builtin_memcpy(groups, step.source, step.bytes);
    Grid& grid = *reinterpret_cast<Grid*>(step.target);
    ulong threads = groups[0] && groups[1] && groups[2];
    for (int axis = 0; axis < 3 && threads; axis++) {
        if (__builtin_mul_overflow(groups[axis], grid.group_size[axis], &grid.threads[axis])) return false;
        if (__builtin_mul_overflow(threads, grid.threads[axis], &threads)) return false;
        grid.groups[axis] = groups[axis];
    }
    if (step.stage_threads) *step.stage_threads = threads;
    if (!step.item_threads) return true;
    const ulong width = grid.threads[0];
    next.items = (threads + step.item_threads - 1) / step.item_threads;
    next.grain = step.item_threads > 1 ? 1 : threads >= 64 * width ? width : threads >= 1024 ? 64 : 1;
    return true;
}

// Zeros are left out, since adding one would turn -0 into +0.
template <class T>
static void add_copies(const Pool& pool, const Step& step) {
    T* total = reinterpret_cast<T*>(step.target);
    for (uint worker = 0; worker < pool.size; worker++) {
        const T* copy = reinterpret_cast<T*>(pool.scratch + worker * pool.scratch_bytes + step.in_scratch);
        for (ulong i = 0; i < step.bytes / sizeof(T); i++) total[i] = copy[i] != 0 ? total[i] + copy[i] : total[i];
    }
}

// What stands before a Watch.
struct DirectCalls {
    Step general, promoted;
    Watch watch;
};

// A lone call must earn the waking of each worker. In a stream of calls they stay awake, and then each call takes them
// all, so that every core keeps its part of the data.
static uint workers_for_a_call(Pool& pool, float estimate, long time) {
    const uint affordable = smaller<float>(estimate / (2 * may_be_worth_a_worker), pool.size);
    if (affordable < 2) return 1;
    pool.calls_in_stream = time < pool.stream_ends ? pool.calls_in_stream + 1 : 0;
    pool.stream_ends = time + spin_nanoseconds;
    return pool.calls_in_stream < shortest_stream ? affordable : pool.size;
}

constexpr ulong faulted = ~0ul, wants_a_look = ~1ul;

// `launch` is the address of its DirectCalls, and then the arguments. Gives 0, one of those two, or the item to go on from.
extern "C" ulong __mt_dispatch(Pool* pool, const char* launch, ulong item) {
    DirectCalls* calls;
    __builtin_memcpy(&calls, launch, sizeof calls);
    // Python does not align a bytes object as a kernel's arguments must be.
    char* arguments = static_cast<char*>(__builtin_alloca_with_align(calls->watch.bytes, 8 * 64));
    __builtin_memcpy(arguments, launch + sizeof calls, calls->watch.bytes);
    if (!item) calls->watch.suited = calls->watch.suits(arguments);
    const bool suits = calls->watch.suited;
    Step step = suits ? calls->promoted : calls->general;
    step.arguments = arguments;
    long deadline = 0;
    const long time = now(*pool);
    enter(*pool, time);
    run_dispatch(*pool, step, workers_for_a_call(*pool, step.cost->item_nanoseconds * step.items, time), item, deadline);
    if (has_faulted(*pool)) return faulted;
    return !item && !suits && calls->watch.note(arguments) ? wants_a_look : item;
}

// The start of one, for the call cache.
extern "C" long __mt_send(const char* launch) {
    DirectCalls* calls;
    __builtin_memcpy(&calls, launch, sizeof calls);
    return __mt_dispatch(calls->watch.pool, launch, 0);
}

extern "C" ulong __mt_timed_dispatch(Pool* pool, const char* launch, ulong item, long* span) {
    enter(*pool, now(*pool));  // so that its system calls are not billed to the kernel
    span[0] = now(*pool);
    item = __mt_dispatch(pool, launch, item);
    span[1] = now(*pool);
    return item;
}

static bool is_gaps(const Step& step) {
    return step.kind == dispatch && step.run == __mt_run_bands && reinterpret_cast<const Bands*>(step.arguments)->are_gaps;
}

static void run_steps(Pool* pool, Step* steps, ulong count, Progress* progress, long start) {
    Pace& pace = progress->pace;
    long deadline = start + pause_anywhere;
    long elapsed = 0;
    float unclocked = 0;  // about how many nanoseconds have passed since the clock was read
    for (ulong& index = progress->step; progress->passes_left; progress->passes_left--, index = progress->has_new_values = 0) {
        if (elapsed > pause_between_passes) return;
        for (; index < count; index++) {
            // A merged launch's many passes are counted by the step after it, so there is no pause before that.
            if (unclocked > 50'000 && (index == 0 || (steps[index].kind != advance && !is_gaps(steps[index])))) {
                elapsed = now(*pool) - start;
                unclocked = 0;
                if (elapsed > pause_anywhere) return;
            }
            Step& step = steps[index];
            unclocked += 1'000;
            switch (step.kind) {
            case dispatch:
                if (progress->has_new_values) step.cost->runs = 0;
                if (!run_dispatch(*pool, step, pace.workers(*pool), progress->item, deadline)) return;
                unclocked += step.cost->item_nanoseconds * step.items;
                break;
            case fill:
                run_fill(step);
                unclocked += step.bytes;
                break;
            case copy:
                __builtin_memcpy(step.target, step.source, step.bytes);
                unclocked += step.bytes;
                break;
            case advance:
                run_advance(step);
                break;
            case clear_copies:
                for (uint worker = 0; worker < pool->size; worker++) {
                    __builtin_memset(pool->scratch + worker * pool->scratch_bytes + step.in_scratch, 0, step.bytes);
                }
                break;
            case add_integer_copies:
                add_copies<uint>(*pool, step);
                break;
            case add_float_copies:
                add_copies<float>(*pool, step);
                break;
            case begin_lap:
                if (step.log->count == step.log->capacity) return;
                step.log->laps[step.log->count].label = step.label;
                step.log->laps[step.log->count].start = now(*pool);
                break;
            case end_lap:
                step.log->laps[step.log->count++].end = now(*pool);
                break;
            case skip_unless:
                if (!is_set(step)) index += step.body_length;
                break;
            case stop_if:
                if (is_set(step)) return void(progress->passes_left = 0);
                break;
            case count_groups:
                if (!run_count_groups(step, steps[index + 1])) return void(progress->refused = &step);
                index += step.item_threads && !steps[index + 1].items;
                break;
            case begin_loop:
                step.passes_left = step.passes;
                break;
            case end_loop:
                if (step.sets_pace) pace.end_turn(*pool);
                if (--steps[index - step.body_length - 1].passes_left) index -= step.body_length + 1;
                break;
            }
        }
        if (progress->sets_pace) pace.end_turn(*pool);
    }
}

// Call until no passes are left, or there is a fault.
extern "C" void __mt_replay(Pool* pool, Step* steps, ulong count, Progress* progress) {
    const long start = now(*pool);
    enter(*pool, start);
    progress->pace.resume(start);
    run_steps(pool, steps, count, progress, start);
    progress->pace.pause(now(*pool));
}

extern "C" ulong __mt_pool_bytes() { return sizeof(Pool); }
