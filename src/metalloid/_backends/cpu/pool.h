// A pool of threads that share out one dispatch at a time.
//
// Each worker is dealt the same part of the grid every time, so that its data stays in its own cache, and takes
// from the others' parts when it is done. The caller works too, and so never waits for a worker to wake.
//
// A cache line takes some 200 ns to pass between cores, as long as a thousand threads of a short kernel. So no core
// touches the others' lines in turn: all read one job, and each writes only lines of its own unless it must help.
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
constexpr long late_nanoseconds = 2'000;  // after the caller's own part, when it takes the parts that are not begun
constexpr long between_handler_checks = 1'000'000;

struct Pool;

struct Job {
    ulong number;  // from 1. In the pool it is 0 while the rest is being written
    Run run;
    const char* arguments;
    ulong begin, end, grain;
    uint workers, chunks_each;
};

// A count that belongs to one job, so that nobody has to reset it for the next.
struct alignas(128) Count {
    ulong word;

    static ulong of(const Job& job, uint count) { return job.number << 16 | count; }
    static bool is_for(const Job& job, ulong word) { return word >> 16 == job.number; }
    static uint in(const Job& job, ulong word) { return is_for(job, word) ? word & 0xffff : 0; }
};

struct Worker {
    Count taken;  // chunks of its part, by anyone
    Count run;    // chunks that it has finished, of any part
    alignas(128) uint asleep;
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
    ulong jobs;
    ulong calls_in_stream;
    long stream_ends;  // unless another direct call comes

    alignas(128) Job job;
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

struct Done {
    uint chunks;
    ulong items;
};

// A worker's part begins at the same item however many chunks it has.
inline ulong start_of(const Job& job, uint chunk) {
    const ulong chunks = job.workers * job.chunks_each, grains = (job.end - job.begin - 1) / job.grain + 1;
    if (chunk == chunks) return job.end;
    return job.begin + (grains / chunks * chunk + (grains % chunks * chunk + chunks - 1) / chunks) * job.grain;
}

// Runs what is left of `owner`'s part. If the job is over, nothing is.
inline Done work_off(Pool& pool, const Job& job, uint owner, uint self) {
    Done done = {};
    ulong& taken = pool.workers[owner].taken.word;
    for (ulong word = __atomic_load_n(&taken, __ATOMIC_RELAXED); word < Count::of(job, job.chunks_each);) {
        const uint count = Count::in(job, word);
        if (!__atomic_compare_exchange_n(&taken, &word, Count::of(job, count + 1), true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) continue;
        word = Count::of(job, count + 1);
        const uint chunk = owner * job.chunks_each + count;
        const ulong begin = start_of(job, chunk), end = start_of(job, chunk + 1);
        if (!has_faulted(pool)) run_guarded(pool, self, job.run, job.arguments, begin, end);
        done = {done.chunks + 1, done.items + end - begin};
    }
    return done;
}

// This and `post` are a sequence lock, since a late worker may read while the next job is written.
inline bool read_job(const Pool& pool, uint self, ulong last_number, Job& job) {
    const ulong number = __atomic_load_n(&pool.job.number, __ATOMIC_ACQUIRE);
    if (number <= last_number) return false;
    job = pool.job;
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    job.number = __atomic_load_n(&pool.job.number, __ATOMIC_RELAXED);
    return job.number == number && self < job.workers;
}

inline void post(Pool& pool, Job& job) {
    __atomic_store_n(&pool.job.number, job.number = 0, __ATOMIC_RELAXED);
    __atomic_thread_fence(__ATOMIC_RELEASE);
    pool.job = job;
    __atomic_store_n(&pool.job.number, job.number = ++pool.jobs, __ATOMIC_RELEASE);
}

inline Job wait_for_job(Pool& pool, uint self, ulong last_number) {
    Worker& worker = pool.workers[self];
    Job job;
    long deadline = 0;
    for (uint spins = 1; !read_job(pool, self, last_number, job); spins++) {
        __mt_pause();
        if (spins % 256) continue;
        long time = now(pool);
        if (!deadline) deadline = time + spin_nanoseconds;
        sched_yield();  // the caller may be waiting for this very core
        if (time < deadline) continue;
        pthread_mutex_lock(&worker.mutex);
        __atomic_store_n(&worker.asleep, 1, __ATOMIC_RELAXED);
        __atomic_thread_fence(__ATOMIC_SEQ_CST);
        if (!read_job(pool, self, last_number, job)) pthread_cond_wait(&worker.condition, &worker.mutex);
        __atomic_store_n(&worker.asleep, 0, __ATOMIC_RELAXED);
        pthread_mutex_unlock(&worker.mutex);
        deadline = 0;
    }
    return job;
}

inline void* serve(void* argument) {
    Worker& worker = *static_cast<Worker*>(argument);
    Pool& pool = *worker.pool;
    const uint self = &worker - pool.workers;
    adopt_thread(guards[self], pool.thread_key);
    for (Job job = {};;) {
        job = wait_for_job(pool, self, job.number);
        // A part of one chunk is being run by its owner, or by the caller.
        const uint parts = job.chunks_each > 1 ? job.workers : 1;
        for (uint i = 0, chunks = 0; i < parts; i++) {
            const uint more = work_off(pool, job, (self + i) % job.workers, self).chunks;
            if (more) __atomic_store_n(&worker.run.word, Count::of(job, chunks += more), __ATOMIC_RELEASE);
        }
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

inline uint chunks_run_by(const Worker& worker, const Job& job) {
    return Count::in(job, __atomic_load_n(&worker.run.word, __ATOMIC_ACQUIRE));
}

// Runs the job, and gives the nanoseconds that an item took the caller, or 0 if it got none.
inline float share_out(Pool& pool, Job job) {
    post(pool, job);
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    for (uint i = 1; i < job.workers; i++) {
        Worker& worker = pool.workers[i];
        if (!worker.started || __atomic_load_n(&worker.asleep, __ATOMIC_RELAXED)) rouse(pool, worker);
    }

    const long start = now(pool);
    const Done own = work_off(pool, job, 0, 0);
    const long end = now(pool);
    bool has_helped = false;
    for (uint spins = 1, ours = own.chunks;; spins++) {
        uint chunks = ours;
        for (uint i = 1; i < job.workers; i++) chunks += chunks_run_by(pool.workers[i], job);
        if (chunks == job.workers * job.chunks_each) break;
        if (!has_helped && (job.chunks_each > 1 || now(pool) - end > late_nanoseconds)) {
            has_helped = true;
            for (uint i = 1; i < job.workers; i++) {
                if (!chunks_run_by(pool.workers[i], job)) ours += work_off(pool, job, i, 0).chunks;
            }
        }
        __mt_pause();
        if (spins % 1024 == 0) sched_yield();  // a worker may be waiting for this very core
    }
    return own.items ? float(end - start) / own.items : 0;
}
