// Copies and fills whose places follow Counters, or whose value is known only at replay.

struct Place {
    ulong step[2];  // in elements
    uint count[2];
};

template <class T>
struct Pattern {
    T elements[256 / sizeof(T)];
};

static ulong start_of(constant Place& place) {
    return place.step[0] * place.count[0] + place.step[1] * place.count[1];
}

#define FOR_ELEMENTS_OF(bytes, T)                                                                                  \
    kernel void copy##bytes(device T* target, const device T* source, constant Place& to, constant Place& from,    \
                            constant uint& period, uint i [[thread_position_in_grid]]) {                           \
        target[start_of(to) + i] = source[start_of(from) + (i < period ? i : i % period)];                         \
    }                                                                                                              \
    kernel void fill##bytes(device T* target, constant Pattern<T>& pattern, constant Place& to,                    \
                            constant uint& period, uint i [[thread_position_in_grid]]) {                           \
        target[start_of(to) + i] = pattern.elements[i % period];                                                   \
    }

FOR_ELEMENTS_OF(1, uchar)
FOR_ELEMENTS_OF(2, ushort)
FOR_ELEMENTS_OF(4, uint)
FOR_ELEMENTS_OF(16, uint4)
