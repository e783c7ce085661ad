// The kernels that open and close gates. See gates.py.

struct Gate {
    int open_for;  // this many passes of the chunk that is running
    uint made;     // passes, in the chunks before it
    uint is_live;  // until the host has been told that the loop has stopped
};

// Byte by byte, since a flag may be a field of a packed struct.
template <int bytes>
static bool is_set(const device uchar* flag) {
    uchar bits = 0;
    for (int i = 0; i < bytes; i++) bits |= flag[i];
    return bits != 0;
}

#define FOR_FLAGS_OF(bytes)                                                     \
    kernel void open##bytes(device int* gate, const device uchar* flag) {       \
        *gate = is_set<bytes>(flag);                                            \
    }                                                                           \
    kernel void start##bytes(device Gate* gate, const device uchar* flag) {     \
        *gate = {!is_set<bytes>(flag), 0, 1};                                   \
    }                                                                           \
    kernel void extend##bytes(device int* gate, const device uchar* flag) {     \
        *gate += !is_set<bytes>(flag);                                          \
    }

FOR_FLAGS_OF(1)
FOR_FLAGS_OF(2)
FOR_FLAGS_OF(4)
FOR_FLAGS_OF(8)

kernel void report(device Gate* gate, device uint* mailbox, constant int& passes) {
    if (!gate->is_live) return;
    const bool goes_on = gate->open_for > passes;
    const uint made = gate->made + (goes_on ? passes : gate->open_for);
    *gate = {goes_on, made, goes_on};
    *mailbox = 2 * made + !goes_on;
}

// The rest is for Metal, where a closed gate is a range of no commands, or a grid of no groups.

struct RangeChoice {
    uint start, length;
    int turn;
};

kernel void choose_range(device uint* chosen, const device int* gate, constant RangeChoice& choice) {
    chosen[0] = choice.start;
    chosen[1] = *gate > choice.turn ? choice.length : 0;
}

struct GroupsChoice {
    uint group_size[3], axes, number;
    int turn;
};

kernel void choose_groups(device uint* chosen, const device uint* counts, const device int* gate,
                          device uint* refusal, constant GroupsChoice& choice) {
    uint groups[3];
    bool runs = *gate > choice.turn, fits = true;
    for (uint axis = 0; axis < 3; axis++) {
        groups[axis] = axis < choice.axes ? counts[axis] : 1;
        runs = runs && groups[axis] != 0;
        fits = fits && groups[axis] <= ~0u / choice.group_size[axis];
    }
    for (uint axis = 0; axis < 3; axis++) chosen[axis] = runs && fits ? groups[axis] : 0;
    if (!runs || fits || refusal[0]) return;
    refusal[0] = choice.number;
    for (uint axis = 0; axis < 3; axis++) refusal[1 + axis] = groups[axis];
}
