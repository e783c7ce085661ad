// The graph '$name': $summary.
//
// Compile $name.m into the app, with or without ARC, and link Foundation and Metal. Use a graph from one thread at a
// time, and commit its command buffers to one queue, in the order in which they were encoded.
//
// A call that fails sets *error_message to a text that you free(), unless error_message is NULL.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// In plain C and C++ an object is its pointer, such as metal-cpp's MTL::Buffer*.
#ifdef __OBJC__
#import <Metal/Metal.h>
#define ${name}_OBJECT(protocol) id<protocol>
#else
#define ${name}_OBJECT(protocol) void *
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ${name}_graph ${name}_graph;
$values_struct
// Makes the pipelines, the private buffers and the indirect commands, or gives NULL.
//
// With NULL for metal_library, it compiles its own copy of $name.metal, as the graph was recorded. To spare that time,
// pass a library that was built from $name.metal with $math.$supplied_notes
${name}_graph *${name}_create(
    $create_parameters);

// Encodes `repeat` passes, or gives false. The command buffer must have no open encoder, and you commit it.
bool ${name}_encode(
    $encode_parameters);

// Call it once the command buffers that use the graph have completed. It takes NULL too.
void ${name}_free(${name}_graph *graph);

#ifdef __cplusplus
}
#endif
