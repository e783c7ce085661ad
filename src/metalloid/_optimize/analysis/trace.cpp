// Walks the threads of one dispatch through their trace (address_slice.py), and lists what they touch.

#include "../../_backends/thread.h"
#include "accesses.h"

struct Walk {
    List list;
    uint thread;
    uint work;
};

extern "C" void __mt_trace(const char* arguments, const Thread* thread, Walk* walk);

EXPORT void __mt_touch(Walk* walk, uint site, ulong address, uint taint, uint doubt) {
    walk->list.accesses[walk->list.count++] = {address, walk->thread, ushort(site), (unsigned char)taint, (unsigned char)doubt};
}

EXPORT uint __mt_float_taint(Walk* walk) { return walk->list.float_taint; }

EXPORT void __mt_spend(Walk* walk, uint work) { walk->work += work; }

EXPORT int __mt_may_loop(Walk* walk) { return !(walk->list.is_too_long = walk->work > walk->list.max_work); }

static INLINE void unfold(uint number, const uint* size, uint* place) {
    place[0] = number % size[0], place[1] = number / size[0] % size[1], place[2] = number / size[0] / size[1];
}

// False for a number that an edge group leaves unused.
static INLINE bool take_place(Thread& thread, uint number, const uint* position, bool by_group) {
    const uint* full = thread.grid.group_size;
    uint group[3], local[3];
    if (by_group) unfold(number / volume(full), thread.grid.groups, group);
    for (int axis = 0; axis < 3 && !by_group; axis++) group[axis] = position[axis] / full[axis], local[axis] = position[axis] % full[axis];
    enter_group(thread, group[0], group[1], group[2]);
    if (by_group) unfold(number % volume(full), thread.size, local);
    place_in_group(thread, local[0], local[1], local[2]);
    if (!by_group) __builtin_memcpy(thread.position, position, sizeof thread.position);  // so that the rest can be dead
    return !by_group || local[2] < thread.size[2];
}

// Gives the thread to go on from.
extern "C" uint __mt_walk(const char* __restrict arguments, List* list, uint begin, uint end) {
    Walk walk = {*list};
    Thread thread;
    __mt_read_grid(arguments, &thread.grid);
    const uint* size = thread.grid.threads;
    uint position[3];
    unfold(begin, size, position);
    for (walk.thread = begin; walk.thread < end && walk.list.count < walk.list.enough && !walk.list.is_too_long; walk.thread++) {
        walk.work = 0;
        if (take_place(thread, walk.thread, position, walk.list.by_group)) __mt_trace(arguments, &thread, &walk);
        walk.list.work += walk.work;
        if (++position[0] < size[0]) continue;
        position[0] = 0;
        if (++position[1] == size[1]) position[1] = 0, position[2]++;
    }
    *list = walk.list;
    return walk.thread;
}
