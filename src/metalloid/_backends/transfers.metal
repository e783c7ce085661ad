// Fills and copies. Unlike blits, kernels take any alignment and any pattern, and fit in an indirect command buffer.

#define REPEAT(name, T)                                                                          \
    kernel void name(device T* target, const device T* source, constant uint& period,            \
                     uint i [[thread_position_in_grid]]) {                                       \
        target[i] = source[i < period ? i : i % period];                                         \
    }

REPEAT(repeat1, uchar)
REPEAT(repeat2, ushort)
REPEAT(repeat4, uint)
REPEAT(repeat8, ulong)
REPEAT(repeat16, uint4)
