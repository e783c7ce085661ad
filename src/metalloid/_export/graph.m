// The graph '$name'. $name.h says how to use it.
//
// First come the types, then tables that describe this graph, and last the code that follows such tables.
#import <Foundation/Foundation.h>
#import <Metal/Metal.h>
#import <objc/runtime.h>

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "$name.h"

#if __has_feature(objc_arc)
#define RETAIN(object) (object)
#define RELEASE(object) ((object) = nil)
#else
#define RETAIN(object) [(object) retain]
#define RELEASE(object) do { if (object) [(object) release]; (object) = nil; } while (0)
#endif

#define COUNT(table) ((NSUInteger)(sizeof(table) / sizeof((table)[0])))
#define STORE(place, Type, value) do { Type stored = (Type)(value); memcpy(place, &stored, sizeof stored); } while (0)
#define MAYBE_UNUSED __attribute__((unused))

// MARK: - Types

// The buffers, textures and samplers. Those that the app supplies come first.
enum {
    $objects
    OBJECT_COUNT
};

enum {
    $kernels
    KERNEL_COUNT
};

enum { LINE_COUNT = $line_count };

// All that changes from pass to pass.
typedef struct {
    $state
} State;

typedef struct {
    NSUInteger index;
    MTLDataType type;
    const char *data;
} Constant;

typedef struct {
    const char *name;
    NSUInteger largest_group;
    bool is_merged;
    NSUInteger constant_count;
    const Constant *constants;
} Kernel;

// A buffer of the graph's own. It holds zeros, but for `data`, which is repeated from `start` to `end`.
typedef struct {
    int object;
    NSUInteger length, start, end, data_length;
    const char *data;
} OwnBuffer;

// LIVE is a buffer with Variables and Counters in it, whose offset moves on by a row with each pass.
typedef enum { END, READ, WRITE, LIVE, TEXTURE, SAMPLER, THREADGROUP } Use;

typedef struct {
    Use use;
    NSUInteger index;
    int object;
    NSUInteger offset;  // or the length of threadgroup memory
} Binding;

// A dispatch, or else a copy into a texture.
typedef struct {
    int kernel;
    MTLSize threads, group;
    const Binding *bindings;  // up to END
    void (*blit)(const __strong id *objects, id<MTLBlitCommandEncoder> encoder);
} Launch;

// Whether an indirect command waits for those before it.
typedef enum { NEVER, AFTER_FIRST_PASS, ALWAYS } Barrier;

typedef struct {
    const Launch *launch;
    Barrier barrier;
} Step;

// Steps with no loop among them. An indirect command buffer holds `passes` passes of them.
typedef struct {
    NSUInteger count, passes;
    const Step *steps;
    MTLIndirectCommandType command_type;  // 0 if they cannot be indirect commands
    const NSUInteger *range_ends;         // of the parts in which the commands are executed
    int live;                             // the buffer for the rows
    NSUInteger row_length, row_step;
    const char *row;  // before fill_row has stored the live values in it
    void (*fill_row)(const State *state, char *row);
    void (*advance)(State *state, uint64_t passes);
} Line;

typedef ${name}_graph Graph;

struct ${name}_graph {
    __strong id objects[OBJECT_COUNT + 1];
    __strong id<MTLComputePipelineState> direct[KERNEL_COUNT + 1], indirect[KERNEL_COUNT + 1];
    __strong id<MTLIndirectCommandBuffer> commands[LINE_COUNT + 1];  // nil for a line that is encoded each time
    bool is_merged, is_before_m3;
    State state;
    char rows[$rows_length];
};

// One call of ${name}_encode.
typedef struct {
    Graph *graph;
    __unsafe_unretained id<MTLCommandBuffer> buffer;
    __strong id<MTLComputeCommandEncoder> encoder;  // that dispatches share, if it is open
    bool has_failed;
} Encoding;

MAYBE_UNUSED static void encode_line(Encoding *encoding, NSUInteger number, uint64_t times);

// MARK: - Helpers

__attribute__((format(printf, 2, 3))) static bool fail(char **error, const char *format, ...) {
    char message[4096] = "$name: ";
    size_t used = strlen(message);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + used, sizeof message - used, format, arguments);
    va_end(arguments);
    if (error) *error = strdup(message);
    return false;
}

static const char *reason(NSError *error) {
    return error ? [[error localizedDescription] UTF8String] : "Metal gave no reason";
}

MAYBE_UNUSED static bool stays_within(int64_t first, int64_t step, uint64_t passes, int64_t low, int64_t high) {
    __int128 last = first + (__int128)step * (passes - 1);
    return low <= first && first <= high && low <= last && last <= high;
}

MAYBE_UNUSED static uint16_t bfloat_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (uint16_t)((isnan(value) ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

// Metal orders encoders only by the resources whose hazards it tracks.
MAYBE_UNUSED static bool check_resource(id<MTLResource> resource, const char *name, char **error) {
    if (!resource) return fail(error, "'%s' is nil", name);
    return [resource hazardTrackingMode] != MTLHazardTrackingModeUntracked
        || fail(error, "'%s' is untracked: make it with MTLHazardTrackingModeTracked", name);
}

MAYBE_UNUSED static bool check_buffer(id<MTLBuffer> buffer, const char *name, NSUInteger length, char **error) {
    if (!check_resource(buffer, name, error)) return false;
    return [buffer length] >= length
        || fail(error, "'%s' has %lu bytes, but needs %lu", name, (unsigned long)[buffer length], (unsigned long)length);
}

// MARK: - This graph

static const char source[] =
    $source;

$tables

// MARK: - Making the graph

static bool make_buffers(Graph *graph, id<MTLDevice> device, char **error) {
    for (const OwnBuffer *own = own_buffers; own->length; own++) {
        id<MTLBuffer> buffer = own->length > [device maxBufferLength]
            ? nil : [device newBufferWithLength:own->length options:MTLResourceStorageModeShared];
        if (!(graph->objects[own->object] = buffer))
            return fail(error, "there is no memory for a buffer of %lu bytes", (unsigned long)own->length);
        char *bytes = own->data_length ? (char *)[buffer contents] : NULL;
        for (NSUInteger at = own->start; at < own->end; at += own->data_length)
            memcpy(bytes + at, own->data, own->end - at < own->data_length ? own->end - at : own->data_length);
    }
    return true;
}

static id<MTLLibrary> compile(id<MTLDevice> device, NSError **problem) {
    MTLCompileOptions *options = [[MTLCompileOptions alloc] init];
    [options setLanguageVersion:MTLLanguageVersion3_1];
    if (__builtin_available(macOS 15.0, iOS 18.0, *)) [options setLanguageVersion:MTLLanguageVersion3_2];
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wdeprecated-declarations"
    [options setFastMathEnabled:$is_fast];  // which sets both of the later switches
#pragma clang diagnostic pop
    id<MTLLibrary> library = [device newLibraryWithSource:[NSString stringWithUTF8String:source]
                                                  options:options error:problem];
    RELEASE(options);
    return library;
}

static bool make_pipelines(Graph *graph, id<MTLDevice> device, id<MTLLibrary> library, int number,
                           bool may_be_indirect, char **error) {
    const Kernel *kernel = &kernels[number];
    NSError *problem = nil;
    MTLFunctionConstantValues *values = [[MTLFunctionConstantValues alloc] init];
    for (NSUInteger i = 0; i < kernel->constant_count; i++) {
        const Constant *constant = &kernel->constants[i];
        _Alignas(32) char data[32];
        memcpy(data, constant->data, sizeof data);
        [values setConstantValue:data type:constant->type atIndex:constant->index];
    }
    id<MTLFunction> function = [library newFunctionWithName:[NSString stringWithUTF8String:kernel->name]
                                             constantValues:values error:&problem];
    RELEASE(values);
    if (!function) return fail(error, "the library has no kernel '%s': %s", kernel->name, reason(problem));

    MTLComputePipelineDescriptor *descriptor = [[MTLComputePipelineDescriptor alloc] init];
    [descriptor setComputeFunction:function];
    graph->direct[number] = [device newComputePipelineStateWithDescriptor:descriptor options:MTLPipelineOptionNone
                                                               reflection:NULL error:&problem];
    if (may_be_indirect && graph->direct[number]) {
        [descriptor setSupportIndirectCommandBuffers:YES];
        graph->indirect[number] = [device newComputePipelineStateWithDescriptor:descriptor options:MTLPipelineOptionNone
                                                                     reflection:NULL error:NULL];
    }
    RELEASE(descriptor);
    RELEASE(function);
    if (graph->indirect[number] && [graph->indirect[number] maxTotalThreadsPerThreadgroup] < kernel->largest_group)
        RELEASE(graph->indirect[number]);

    NSUInteger limit = graph->direct[number] ? [graph->direct[number] maxTotalThreadsPerThreadgroup] : 0;
    if (limit >= kernel->largest_group) return true;
    if (kernel->is_merged) {
        graph->is_merged = false;
        return true;
    }
    if (!limit) return fail(error, "Metal cannot make a pipeline of '%s': %s", kernel->name, reason(problem));
    return fail(error, "'%s' was recorded with groups of %lu threads, but its registers allow %lu on this GPU",
                kernel->name, (unsigned long)kernel->largest_group, (unsigned long)limit);
}

// Metal would abort at a dispatch that needs more than the GPU has.
static bool check_threadgroup_memory(Graph *graph, id<MTLDevice> device, const Launch *launch, char **error) {
    NSUInteger length = [graph->direct[launch->kernel] staticThreadgroupMemoryLength];
    for (const Binding *binding = launch->bindings; binding->use != END; binding++)
        if (binding->use == THREADGROUP) length += binding->offset;
    return length <= [device maxThreadgroupMemoryLength]
        || fail(error, "'%s' needs %lu bytes of threadgroup memory, which is more than this GPU has",
                kernels[launch->kernel].name, (unsigned long)length);
}

static MTLSize groups_of(const Launch *launch) {
    MTLSize threads = launch->threads, group = launch->group;
    return MTLSizeMake(threads.width / group.width, threads.height / group.height, threads.depth / group.depth);
}

static NSUInteger offset_of(const Binding *binding, const Line *line, NSUInteger pass) {
    return binding->offset + (binding->use == LIVE ? pass * line->row_step : 0);
}

// Leaves nil where Metal gives no indirect command buffer, or no pipeline for one.
static void make_commands(Graph *graph, id<MTLDevice> device, NSUInteger number) {
    const Line *line = &lines[number];
    for (NSUInteger i = 0; i < line->count; i++)
        if (!graph->indirect[line->steps[i].launch->kernel]) return;
    MTLIndirectCommandBufferDescriptor *descriptor = [[MTLIndirectCommandBufferDescriptor alloc] init];
    [descriptor setCommandTypes:line->command_type];
    [descriptor setInheritBuffers:NO];
    [descriptor setInheritPipelineState:NO];
    [descriptor setMaxKernelBufferBindCount:31];
    NSUInteger count = line->count * line->passes;
    graph->commands[number] = [device newIndirectCommandBufferWithDescriptor:descriptor maxCommandCount:count
                                                                     options:MTLResourceStorageModeShared];
    RELEASE(descriptor);
    if (!graph->commands[number]) return;

    [graph->commands[number] resetWithRange:NSMakeRange(0, count)];
    for (NSUInteger i = 0; i < count; i++) {
        NSUInteger pass = i / line->count;
        const Step *step = &line->steps[i % line->count];
        const Launch *launch = step->launch;
        id<MTLIndirectComputeCommand> command = [graph->commands[number] indirectComputeCommandAtIndex:i];
        if (step->barrier == ALWAYS || (step->barrier == AFTER_FIRST_PASS && pass)) [command setBarrier];
        [command setComputePipelineState:graph->indirect[launch->kernel]];
        for (const Binding *binding = launch->bindings; binding->use != END; binding++) {
            if (binding->use == THREADGROUP)
                [command setThreadgroupMemoryLength:binding->offset atIndex:binding->index];
            else
                [command setKernelBuffer:graph->objects[binding->object] offset:offset_of(binding, line, pass)
                                 atIndex:binding->index];
        }
        if (line->command_type == MTLIndirectCommandTypeConcurrentDispatch)
            [command concurrentDispatchThreadgroups:groups_of(launch) threadsPerThreadgroup:launch->group];
        else
            [command concurrentDispatchThreads:launch->threads threadsPerThreadgroup:launch->group];
    }
}

static void end_encoder(Encoding *encoding) {
    if (encoding->encoder) [encoding->encoder endEncoding];
    RELEASE(encoding->encoder);
}

// Gives the graph's own textures their first contents.
static bool fill_textures(Graph *graph, id<MTLDevice> device, char **error) {
    if (!lines[0].count) return true;
    id<MTLCommandQueue> queue = [device newCommandQueue];
    id<MTLCommandBuffer> buffer = queue ? [queue commandBuffer] : nil;
    bool is_done = false;
    if (buffer) {
        Encoding encoding = {graph, buffer, nil, false};
        encode_line(&encoding, 0, 1);
        [buffer commit];
        [buffer waitUntilCompleted];
        is_done = !encoding.has_failed && [buffer status] == MTLCommandBufferStatusCompleted;
    }
    RELEASE(queue);
    return is_done || fail(error, "its textures could not be filled: %s", reason(buffer ? [buffer error] : nil));
}

static bool make(Graph *graph, id<MTLDevice> device, id<MTLLibrary> given, char **error) {
    if (!device) return fail(error, "the device is nil");
    const char *gpu = [[device name] UTF8String];
    bool is_virtual = strstr(gpu, "virtual") || strstr(gpu, "Virtual");
    if (![device supportsFamily:MTLGPUFamilyApple7] && !(is_virtual && [device hasUnifiedMemory]))
        return fail(error, "'%s' is not Apple silicon of the M1's generation or later", gpu);
    graph->is_before_m3 = ![device supportsFamily:MTLGPUFamilyApple9];
    // Indirect commands can crash a virtual GPU. Validation forbids the empty dispatch that an M1 or M2 needs for them.
    bool may_be_indirect = !is_virtual && !(graph->is_before_m3 && strstr(object_getClassName(device), "Debug"));
    if (!check_supplied(graph, device, error) || !make_buffers(graph, device, error)
        || !make_textures_and_samplers(graph, device, error)) return false;

    NSError *problem = nil;
    id<MTLLibrary> library = given ? RETAIN(given) : compile(device, &problem);
    if (!library) return fail(error, "Metal's compiler refused $name.metal: %s", reason(problem));
    bool is_made = true;
    for (int number = 0; is_made && number < KERNEL_COUNT; number++)
        is_made = make_pipelines(graph, device, library, number, may_be_indirect, error);
    RELEASE(library);
    if (!is_made) return false;

    for (NSUInteger number = 1; number < LINE_COUNT; number++) {
        const Line *line = &lines[number];
        if (HAS_UNMERGED_LINES && (number < FIRST_UNMERGED_LINE) != graph->is_merged) continue;
        for (NSUInteger i = 0; i < line->count; i++) {
            const Launch *launch = line->steps[i].launch;
            if (!launch->blit && !check_threadgroup_memory(graph, device, launch, error)) return false;
        }
        if (line->command_type) make_commands(graph, device, number);
    }
    return fill_textures(graph, device, error);
}

// No keyword starts with an underscore, so no parameter of ${name}_create can hide it.
static Graph *_create(id<MTLDevice> device, id<MTLLibrary> library, const __unsafe_unretained id *supplied,
                      char **error) {
    Graph *graph = (Graph *)calloc(1, sizeof *graph);
    if (!graph) {
        fail(error, "there is no memory for the graph");
        return NULL;
    }
    graph->state = first_state;
    graph->is_merged = true;
    bool is_made = true;
    @autoreleasepool {
        for (int i = 0; i < SUPPLIED_COUNT; i++) {
            graph->objects[i] = supplied[i] ? RETAIN(supplied[i]) : nil;
            for (int other = 0; is_made && other < i; other++)
                if (supplied[i] && supplied[i] == supplied[other])
                    is_made = fail(error, "'%s' and '%s' are the same object", keywords[other], keywords[i]);
        }
        is_made = is_made && make(graph, device, library, error);
    }
    if (is_made) return graph;
    ${name}_free(graph);
    return NULL;
}

// MARK: - Encoding

static bool open_encoder(Encoding *encoding) {
    if (!encoding->encoder && !encoding->has_failed) {
        id<MTLComputeCommandEncoder> encoder = [encoding->buffer computeCommandEncoder];
        encoding->encoder = encoder ? RETAIN(encoder) : nil;
        encoding->has_failed = !encoder;
    }
    return !encoding->has_failed;
}

// The rows are written by a kernel, so that they change in the order of the queue.
static void encode_rows(Encoding *encoding, const Line *line, NSUInteger passes) {
    Graph *graph = encoding->graph;
    NSUInteger rows = line->row_step ? passes : 1, length = rows * line->row_length;
    State state = graph->state;
    for (NSUInteger row = 0; row < rows; row++) {
        memcpy(graph->rows + row * line->row_length, line->row, line->row_length);
        line->fill_row(&state, graph->rows + row * line->row_length);
        if (line->advance) line->advance(&state, 1);
    }
    if (!open_encoder(encoding)) return;
    [encoding->encoder setComputePipelineState:graph->direct[COPYING_KERNEL]];
    for (NSUInteger at = 0; at < length; at += 4096) {  // the most that setBytes takes
        NSUInteger part = length - at < 4096 ? length - at : 4096;
        uint32_t threads = (uint32_t)part / 16;
        [encoding->encoder setBuffer:graph->objects[line->live] offset:at atIndex:0];
        [encoding->encoder setBytes:graph->rows + at length:part atIndex:1];
        [encoding->encoder setBytes:&threads length:sizeof threads atIndex:2];
        [encoding->encoder dispatchThreadgroups:MTLSizeMake(1, 1, 1) threadsPerThreadgroup:MTLSizeMake(threads, 1, 1)];
    }
}

static void encode_directly(Encoding *encoding, const Line *line, const Launch *launch, NSUInteger pass) {
    Graph *graph = encoding->graph;
    if (launch->blit) {
        end_encoder(encoding);
        id<MTLBlitCommandEncoder> blitter = [encoding->buffer blitCommandEncoder];
        if ((encoding->has_failed = !blitter)) return;
        launch->blit(graph->objects, blitter);
        [blitter endEncoding];
        return;
    }
    if (!open_encoder(encoding)) return;
    id<MTLComputeCommandEncoder> encoder = encoding->encoder;
    [encoder setComputePipelineState:graph->direct[launch->kernel]];
    for (const Binding *binding = launch->bindings; binding->use != END; binding++) {
        id object = graph->objects[binding->object];
        if (binding->use == THREADGROUP) [encoder setThreadgroupMemoryLength:binding->offset atIndex:binding->index];
        else if (binding->use == TEXTURE) [encoder setTexture:object atIndex:binding->index];
        else if (binding->use == SAMPLER) [encoder setSamplerState:object atIndex:binding->index];
        else [encoder setBuffer:object offset:offset_of(binding, line, pass) atIndex:binding->index];
    }
    [encoder dispatchThreads:launch->threads threadsPerThreadgroup:launch->group];
    // Or it would count against the later kernels of this encoder.
    for (const Binding *binding = launch->bindings; binding->use != END; binding++)
        if (binding->use == THREADGROUP) [encoder setThreadgroupMemoryLength:0 atIndex:binding->index];
}

static void encode_indirectly(Encoding *encoding, NSUInteger number, NSUInteger passes) {
    Graph *graph = encoding->graph;
    const Line *line = &lines[number];
    MTLResourceUsage usages[OBJECT_COUNT + 1] = {0};
    bool is_used[KERNEL_COUNT + 1] = {false};
    for (NSUInteger i = 0; i < line->count; i++) {
        const Launch *launch = line->steps[i].launch;
        is_used[launch->kernel] = true;
        for (const Binding *binding = launch->bindings; binding->use != END; binding++) {
            if (binding->use != THREADGROUP) usages[binding->object] |= MTLResourceUsageRead;
            if (binding->use == WRITE) usages[binding->object] |= MTLResourceUsageWrite;
        }
    }
    NSUInteger count = passes * line->count;
    for (NSUInteger start = 0, range = 0; start < count; start = line->range_ends[range++]) {
        NSUInteger end = line->range_ends[range] < count ? line->range_ends[range] : count;
        end_encoder(encoding);
        if (!open_encoder(encoding)) return;
        for (int object = 0; object < OBJECT_COUNT; object++)
            if (usages[object]) [encoding->encoder useResource:graph->objects[object] usage:usages[object]];
        // An M1 or M2 may crash on a pipeline that only indirect commands use. An empty dispatch is the cure.
        for (int kernel = 0; graph->is_before_m3 && kernel < KERNEL_COUNT; kernel++) {
            if (!is_used[kernel]) continue;
            [encoding->encoder setComputePipelineState:graph->indirect[kernel]];
            [encoding->encoder dispatchThreadgroups:MTLSizeMake(0, 0, 0) threadsPerThreadgroup:MTLSizeMake(0, 0, 0)];
        }
        [encoding->encoder executeCommandsInBuffer:graph->commands[number] withRange:NSMakeRange(start, end - start)];
    }
    end_encoder(encoding);
}

static void encode_line(Encoding *encoding, NSUInteger number, uint64_t times) {
    const Line *line = &lines[number];
    while (times && !encoding->has_failed) {
        NSUInteger passes = !line->count || times < line->passes ? times : line->passes;
        @autoreleasepool {
            if (line->row) encode_rows(encoding, line, passes);
            if (encoding->graph->commands[number]) encode_indirectly(encoding, number, passes);
            else for (NSUInteger i = 0; i < passes * line->count && !encoding->has_failed; i++)
                encode_directly(encoding, line, line->steps[i % line->count].launch, i / line->count);
        }
        if (line->advance) line->advance(&encoding->graph->state, passes);
        times -= passes;
    }
}

static bool encode(Graph *graph, id<MTLCommandBuffer> buffer, uint64_t repeat, char **error) {
    if (!buffer) return fail(error, "the command buffer is nil");
    MTLCommandBufferStatus status = [buffer status];
    if (status != MTLCommandBufferStatusNotEnqueued && status != MTLCommandBufferStatusEnqueued)
        return fail(error, "the command buffer has been committed already");
    if (repeat > INT64_MAX) return fail(error, "repeat is negative, or over 2^63 - 1");
    if (!repeat) return true;
    if (!check_state(&graph->state, repeat, error)) return false;
    State before = graph->state;
    Encoding encoding = {graph, buffer, nil, false};
    encode_passes(&encoding, repeat);
    end_encoder(&encoding);
    if (!encoding.has_failed) return true;
    graph->state = before;
    return fail(error, "the command buffer gave no encoder. It holds a part of the work: do not commit it");
}

// MARK: - The interface

${name}_graph *${name}_create(
    $create_parameters) {
    return _create(metal_device, metal_library, (const __unsafe_unretained id[]){$supplied_arguments}, error_message);
}

bool ${name}_encode(
    $encode_parameters) {
    if (!graph) return fail(error_message, "the graph is NULL");
    $encode_body
}

void ${name}_free(${name}_graph *graph) {
    if (!graph) return;
    for (NSUInteger i = 0; i < COUNT(graph->commands); i++) RELEASE(graph->commands[i]);
    for (NSUInteger i = 0; i < COUNT(graph->direct); i++) RELEASE(graph->direct[i]);
    for (NSUInteger i = 0; i < COUNT(graph->indirect); i++) RELEASE(graph->indirect[i]);
    for (NSUInteger i = 0; i < COUNT(graph->objects); i++) RELEASE(graph->objects[i]);
    free(graph);
}
