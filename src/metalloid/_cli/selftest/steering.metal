// Kernels for loops, conditions and counted grids. steering.py has what each should give.
#include <metal_stdlib>
using namespace metal;

kernel void step(device uint* a, uint i [[thread_position_in_grid]]) { a[i] = a[i] * 3 + i; }

kernel void tick(device uint* ticks, device uint* flags, constant uint& last) {
    *ticks += 1;
    flags[0] = *ticks == last;
    flags[1] = *ticks % 3 == 0;
}

kernel void brighten(texture2d<uint, access::read_write> image, uint2 p [[thread_position_in_grid]]) {
    image.write(image.read(p) + 1, p);
}
