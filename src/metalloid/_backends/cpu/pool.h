// A pool of threads that share out one dispatch at a time.
//
// Each worker is dealt the same part of the grid every time, so that its data stays in its own cache, and takes
// from the others' parts when it is done. The caller works too, and so never waits for a worker to wake.
#pragma once

#include "faults.h"

struct Timespec {
    long seconds, nanoseconds;
};

// Larger than any platform's pthread_mutex_t or pthread_cond_t.
struct alignas(16) Opaque {
    char bytes[128];
};

extern "C" {
int clock_gettime(int clock, Timespec* time);
int sched_yield();
int pthread_create(ulong* thread, const Opaque* attributes, void* (*start)(void*), void* argument);
int pthread_mutex_init(Opaque*, const void*);
int pthread_mutex_lock(Opaque*);
int pthread_mutex_unlock(Opaque*);
int pthread_cond_init(Opaque*, const void*);
int pthread_cond_wait(Opaque*, Opaque*);
int pthread_cond_signal(Opaque*);
void __mt_pause();
}

// These run a merged launch, and note in the worker's scratch memory which of its kernels they are in.
extern "C" void __mt_run_tiles(const char* arguments, ulong begin, ulong end, char* scratch);
extern "C" void __mt_run_bands(const char* arguments, ulong begin, ulong end, char* scratch);
constexpr ulong running_stage_at = 40952;

constexpr long spin_nanoseconds = 300'000;
constexpr long between_handler_checks = 1'000'000;

struct Pool;

struct Job {
    Run run;
    const char* arguments;
    ulong begin, end, chunk_items;
    uint workers;
};

// All that passes between the caller and a worker lies in one cache line.
struct alignas(128) Worker {
    Job job;
    uint hand;  // the next chunk of this worker's part in the low half, the end of the part in the high half
    uint unfinished;  // chunks of its part
    alignas(64) uint asleep;
    bool started;
    Pool* pool;
    Opaque mutex, condition;
};

// The first crash since Python last called.
struct Fault {
    long signal;  // 0 if there was none
    ulong address;
    ulong is_overflow;
    Run kernel;
};

struct Pool {
    Fault fault;
    // Set by pool.py.
    char* scratch;
    ulong scratch_bytes;  // from one worker's to the next
    char* stack_top;
    ulong stack_bytes;  // likewise
    uint size;
    int clock;

    alignas(128) long handlers_checked;
    ulong thread_key;
    bool has_thread_key;

    Worker workers[max_workers];
};

inline long now(const Pool& pool) {
    Timespec time;
    clock_gettime(pool.clock, &time);
    return time.seconds * 1'000'000'000 + time.nanoseconds;
}

inline bool has_faulted(const Pool& pool) { return __atomic_load_n(&pool.fault.signal, __ATOMIC_RELAXED); }

// Readies the calling thread to be worker 0. Other libraries may replace our handlers, but asking is a system call.
inline void enter(Pool& pool, long time) {
    if (has_faulted(pool)) pool.fault.signal = 0;
    if (!pool.has_thread_key) {  // so also in the child of a fork
        pool.has_thread_key = true;
        pthread_key_create(&pool.thread_key, drop_signal_stack);
        __builtin_memset(guards, 0, sizeof guards);
    }
    adopt_thread(guards[0], pool.thread_key);
    if (time - pool.handlers_checked > between_handler_checks) {
        pool.handlers_checked = time;
        install_handlers();
    }
}

INLINE void run_guarded(Pool& pool, uint self, Run run, const char* arguments, ulong begin, ulong end) {
    Guard& guard = guards[self];
    char* scratch = pool.scratch + self * pool.scratch_bytes;
    char* top = pool.stack_top + self * pool.stack_bytes;
    call_on_stack(arguments, begin, end, scratch, run, const_cast<Exit*>(&guard.exit), top);
    const bool crashed = !guard.exit.stack_pointer;
    guard.exit.stack_pointer = 0;
    if (!crashed) return;
    long none = 0;
    if (!__atomic_compare_exchange_n(&pool.fault.signal, &none, guard.signal, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) return;
    pool.fault.address = guard.address;
    pool.fault.is_overflow = ulong(top) - guard.address < pool.stack_bytes;
    pool.fault.kernel = run == __mt_run_tiles || run == __mt_run_bands ? *reinterpret_cast<Run*>(scratch + running_stage_at) : run;
}

inline bool holds_chunks(uint hand) { return (hand & 0xffff) < hand >> 16; }

struct Done {
    uint chunks, workers;
    ulong items;
};

// Runs what is left of `owner`'s part. The job is read only while a chunk is held, since it then cannot end.
inline Done work_off(Pool& pool, Worker& owner, uint self) {
    Done done = {};
    for (uint hand = __atomic_load_n(&owner.hand, __ATOMIC_RELAXED); holds_chunks(hand);) {
        if (!__atomic_compare_exchange_n(&owner.hand, &hand, hand + 1, true, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED)) continue;
        const Job& job = owner.job;
        ulong begin = job.begin + (hand++ & 0xffff) * job.chunk_items;
        ulong end = smaller(begin + job.chunk_items, job.end);
        if (!has_faulted(pool)) run_guarded(pool, self, job.run, job.arguments, begin, end);
        done = {done.chunks + 1, job.workers, done.items + end - begin};
    }
    if (done.chunks) __atomic_fetch_sub(&owner.unfinished, done.chunks, __ATOMIC_RELEASE);
    return done;
}

inline void wait_for_chunks(Worker& worker) {
    long deadline = 0;
    for (uint spins = 1; !holds_chunks(__atomic_load_n(&worker.hand, __ATOMIC_RELAXED)); spins++) {
        __mt_pause();
        if (spins % 256) continue;
        long time = now(*worker.pool);
        if (!deadline) deadline = time + spin_nanoseconds;
        if (time < deadline) continue;
        pthread_mutex_lock(&worker.mutex);
        __atomic_store_n(&worker.asleep, 1, __ATOMIC_SEQ_CST);
        if (!holds_chunks(__atomic_load_n(&worker.hand, __ATOMIC_SEQ_CST))) {
            pthread_cond_wait(&worker.condition, &worker.mutex);
        }
        __atomic_store_n(&worker.asleep, 0, __ATOMIC_RELAXED);
        pthread_mutex_unlock(&worker.mutex);
        deadline = 0;
    }
}

inline void* serve(void* argument) {
    Worker& worker = *static_cast<Worker*>(argument);
    Pool& pool = *worker.pool;
    const uint self = &worker - pool.workers;
    adopt_thread(guards[self], pool.thread_key);
    for (;;) {
        wait_for_chunks(worker);
        const Done done = work_off(pool, worker, self);
        // A part of one chunk is being run by its owner, or by the caller.
        for (uint i = 1; done.chunks > 1 && i < done.workers; i++) work_off(pool, pool.workers[(self + i) % done.workers], self);
    }
}

// A worker that cannot be started does no harm: the others take its part.
inline void rouse(Pool& pool, Worker& worker) {
    if (!worker.started) {
        worker.started = true;
        worker.pool = &pool;
        pthread_mutex_init(&worker.mutex, nullptr);
        pthread_cond_init(&worker.condition, nullptr);
        ulong thread;
        pthread_create(&thread, nullptr, serve, &worker);
    } else if (__atomic_exchange_n(&worker.asleep, 0, __ATOMIC_SEQ_CST)) {
        pthread_mutex_lock(&worker.mutex);
        pthread_cond_signal(&worker.condition);
        pthread_mutex_unlock(&worker.mutex);
    }
}

// Runs the job, and gives the nanoseconds that an item took the caller, or 0 if it got none.
inline float share_out(Pool& pool, const Job& job) {
    const uint chunks = (job.end - job.begin + job.chunk_items - 1) / job.chunk_items;
    for (uint i = job.workers; i-- > 0;) {
        Worker& worker = pool.workers[i];
        uint first = chunks * i / job.workers, last = chunks * (i + 1) / job.workers;
        worker.job = job, worker.unfinished = last - first;
        __atomic_store_n(&worker.hand, first | last << 16, __ATOMIC_RELEASE);
    }
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    for (uint i = 1; i < job.workers; i++) {
        Worker& worker = pool.workers[i];
        if (!worker.started || __atomic_load_n(&worker.asleep, __ATOMIC_RELAXED)) rouse(pool, worker);
    }

    const long start = now(pool);
    const ulong items = work_off(pool, pool.workers[0], 0).items;
    const long own_time = now(pool) - start;
    for (uint i = 1; i < job.workers; i++) work_off(pool, pool.workers[i], 0);
    for (uint i = 0, spins = 1; i < job.workers; i++) {
        for (; __atomic_load_n(&pool.workers[i].unfinished, __ATOMIC_ACQUIRE); spins++) {
            __mt_pause();
            if (spins % 4096 == 0) sched_yield();  // the worker may be waiting for this very core
        }
    }
    return items ? float(own_time) / items : 0;
}
