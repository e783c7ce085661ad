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
    unsigned long given = [buffer length];
    return given >= length || fail(error, "'%s' has %lu bytes, but needs %lu", name, given, (unsigned long)length);
}

// MARK: - This graph

static const char source[] =
    $source;

$tables

$making
$encoding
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
