// The driver calls that are made once per dispatch, where Python's bindings would cost as much as the driver.

#include "signal.h"

using uint = unsigned int;
using ulong = unsigned long;
using Status = int;
using Handle = void*;

constexpr Status not_ready = 600;
constexpr int looks_at_signal = 100'000;  // some tens of microseconds. A kernel that has faulted gives none

struct Shape {
    uint grid[3], block[3], shared_bytes;
};

struct KernelNode {
    Handle function;
    Shape shape;
    const void** parameters;
    void** extra;
    Handle kernel, context;
};

struct Edge {
    unsigned char from_port, to_port, type, reserved[5];
};

// Filled in by driver.py.
struct Driver {
    Handle context, stream;
    Status (*current_context)(Handle*);
    Status (*push_context)(Handle);
    Status (*pop_context)(Handle*);
    Status (*launch_kernel)(Handle, uint, uint, uint, uint, uint, uint, uint, Handle, const void**, void**);
    Status (*query_stream)(Handle);
    Status (*add_kernel_node)(Handle*, Handle, const Handle*, ulong, const KernelNode*);
    Status (*add_edges)(Handle, const Handle*, const Handle*, const Edge*, ulong);
    Status (*launch_graph)(Handle, Handle);
    Signal signal;  // with the last ticket that was given out
    const volatile uint* signalled;
    // Only the first launch after a wait is given a ticket, and only once the last one has come back.
    uint may_signal;
    uint awaited;  // that ticket, until more work follows it
    ulong forked;
};

// The argument block follows it.
struct Launch {
    Driver* driver;
    Handle function;
    Shape shape;
    uint signal_offset;  // in the block, if the kernel can give one
};

// Leaves the thread's current context as it was, for other libraries' sake, unless there was none.
template <class Call>
static Status in_context(const Driver& driver, Call call) {
    if (driver.forked) return 3;  // CUDA_ERROR_NOT_INITIALIZED
    Handle current = nullptr;
    driver.current_context(&current);
    if (current == driver.context) return call();
    driver.push_context(driver.context);
    Status status = call();
    if (current) driver.pop_context(&current);
    return status;
}

static void set(uint& word, uint value) { __atomic_store_n(&word, value, __ATOMIC_RELEASE); }

static Status send(const Launch& launch, const void* block) {
    const Driver& driver = *launch.driver;
    const Shape& s = launch.shape;
    return in_context(driver, [&] {
        return driver.launch_kernel(launch.function, s.grid[0], s.grid[1], s.grid[2], s.block[0], s.block[1],
                                    s.block[2], s.shared_bytes, driver.stream, &block, nullptr);
    });
}

// `awaited` is set before its launch, and cleared after any other work, so it is never set while work follows it.
extern "C" long __mt_launch(const Launch* launch) {
    Driver& driver = *launch->driver;
    const bool is_first = driver.may_signal && __atomic_exchange_n(&driver.may_signal, 0, __ATOMIC_ACQ_REL);
    uint last = *driver.signalled, next = last % ~0u + 1;
    if (!is_first || !launch->signal_offset ||
        !__atomic_compare_exchange_n(&driver.signal.ticket, &last, next, false, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED)) {
        const Status status = send(*launch, launch + 1);
        set(driver.awaited, 0);
        return status;
    }
    char* block = static_cast<char*>(__builtin_alloca(launch->signal_offset + sizeof(Signal)));
    __builtin_memcpy(block, launch + 1, launch->signal_offset);
    __builtin_memcpy(block + launch->signal_offset, &driver.signal, sizeof(Signal));
    set(driver.awaited, next);
    const Status status = send(*launch, block);
    if (status) set(driver.awaited, 0), set(driver.signal.ticket, last);
    return status;
}

static bool has_signalled(const Driver& driver) {
    const uint ticket = __atomic_load_n(&driver.awaited, __ATOMIC_ACQUIRE);
    for (int looks = 0; ticket && looks < looks_at_signal; looks++) {
        if (__atomic_load_n(driver.signalled, __ATOMIC_ACQUIRE) == ticket) return true;
    }
    return false;
}

// Gives up with not_ready after some milliseconds, so that Python sees Ctrl-C.
extern "C" Status __mt_wait(Driver* driver) {
    const Status status = !driver->forked && has_signalled(*driver) ? 0 : in_context(*driver, [&] {
        Status status = not_ready;
        for (int polls = 0; status == not_ready && polls < 10'000; polls++) status = driver->query_stream(driver->stream);
        return status;
    });
    set(driver->may_signal, 1);
    return status;
}

extern "C" Status __mt_launch_graph(Driver* driver, Handle graph) {
    const Status status = in_context(*driver, [&] { return driver->launch_graph(graph, driver->stream); });
    set(driver->awaited, 0);
    return status;
}

// Adds a node after `*last`, if any, and makes it the last. With `early`, it may start before that one ends.
extern "C" Status __mt_append_node(Handle graph, Handle* last, const Launch* launch, int early) {
    const Driver& driver = *launch->driver;
    const void* block = launch + 1;
    const KernelNode node = {.function = launch->function, .shape = launch->shape, .parameters = &block};
    const Handle previous = *last;
    const bool plain_edge = previous && !early;
    Status status = driver.add_kernel_node(last, graph, plain_edge ? &previous : nullptr, plain_edge, &node);
    if (status || !early) return status;
    const Edge programmatic = {.from_port = 1, .type = 1};
    return driver.add_edges(graph, &previous, last, &programmatic, 1);
}
