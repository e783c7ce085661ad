// The driver calls that are made once per dispatch, where Python's bindings would cost as much as the driver.

using uint = unsigned int;
using ulong = unsigned long;
using Status = int;
using Handle = void*;

constexpr Status not_ready = 600;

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
    ulong forked;
};

// The argument block follows it.
struct Launch {
    const Driver* driver;
    Handle function;
    Shape shape;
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

extern "C" Status __mt_launch(const Launch* launch) {
    const Driver& driver = *launch->driver;
    return in_context(driver, [&] {
        const Shape& s = launch->shape;
        const void* block = launch + 1;
        return driver.launch_kernel(launch->function, s.grid[0], s.grid[1], s.grid[2], s.block[0], s.block[1],
                                    s.block[2], s.shared_bytes, driver.stream, &block, nullptr);
    });
}

// Gives up with not_ready after some milliseconds, so that Python sees Ctrl-C.
extern "C" Status __mt_wait(const Driver* driver) {
    return in_context(*driver, [&] {
        Status status = not_ready;
        for (int polls = 0; status == not_ready && polls < 10'000; polls++) status = driver->query_stream(driver->stream);
        return status;
    });
}

extern "C" Status __mt_launch_graph(const Driver* driver, Handle graph) {
    return in_context(*driver, [&] { return driver->launch_graph(graph, driver->stream); });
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
