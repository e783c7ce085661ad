#include <metal_stdlib>
using namespace metal;

#if __METAL_VERSION__ >= 320
#include <metal_logging>

kernel void speak(constant uint& turn, uint i [[thread_position_in_grid]]) {
    if (i % 32 == 1) os_log_default.log("turn %u, thread %u: %.1v2hlf", turn, i, float2(i, 0.5f));
}
#endif
