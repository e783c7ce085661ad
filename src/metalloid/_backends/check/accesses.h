// Checks each access: its bounds, its alignment, and that something has written what it reads.
#pragma once

#include "habits.h"
#include "promises.h"
#include "races.h"
#include "stopping.h"

// Bad accesses go here. Longer copies are skipped (passes/instrument.py).
constexpr ulong dummy_bytes = 4096;
alignas(64) static char zeros[dummy_bytes], sink[dummy_bytes];

constexpr ulong near_bytes = 4096;  // an untraced access this close to an object is taken for an overrun of it
constexpr ulong fixed_object = 0;   // as an event's detail, where it would be an alignment

static bool is_in_inner_group() {
    for (int axis = 0; axis < 3; axis++) {
        if (running.grid.threads[axis] > 1 && running.group[axis] + 1 == running.grid.groups[axis]) return false;
    }
    return true;
}

static COLD char* on_outside(long offset, int root, ulong size, uint bits) {
    const Site site = {bits};
    if (size) {
        Event& event = note_access(out_of_bounds, root, offset, size, site);
        event.farthest = larger(event.farthest, offset);
        event.inner_groups |= is_in_inner_group();
    }
    return site.writes() ? sink : zeros;
}

static void on_past_member(long index, ulong length, uint place) {
    Event& event = note(past_member, -1, place);
    if (event.count == 1) event.offset = index, event.size = length;
}

INLINE ulong offset_in(const Object& object, const char* address) {
    return ulong(address) - ulong(object.base) - (object.space == local ? ulong(running.context) : 0);
}

INLINE bool holds(const Object& object, ulong offset, ulong size) { return offset <= object.size && size <= object.size - offset; }

// The object that holds the bytes, or else the nearest, or else -1.
static int find_object(const char* address, ulong size) {
    static int last;
    if (last < launch.object_count && holds(launch.objects[last], offset_in(launch.objects[last], address), size)) return last;
    int nearest = -1;
    ulong least = near_bytes;
    for (int number = 0; number < launch.object_count; number++) {
        const Object& object = launch.objects[number];
        const ulong offset = offset_in(object, address);
        if (!object.size) continue;
        if (holds(object, offset, size)) return last = number;
        const ulong distance = long(offset) < 0 ? -offset : offset - smaller(offset, object.size);
        if (distance < least) nearest = number, least = distance;
    }
    return nearest;
}

// For an access through a pointer that was loaded from memory: the object that holds both, or else one that the
// pointer is the start of. Any other pointer may have been stepped out of its object, so -1 lets the address decide.
static int on_origin(const char* pointer, const char* address, ulong size) {
    const int reached = find_object(address, size);
    const auto spans = [&](const Object& object) {
        return holds(object, offset_in(object, pointer), 0) && holds(object, offset_in(object, address), size);
    };
    if (reached >= 0 && spans(launch.objects[reached])) return reached;
    int origin = -1;
    for (int number = 0; number < launch.object_count; number++) {
        const Object& object = launch.objects[number];
        if (spans(object)) return number;
        if (object.size && !offset_in(object, pointer)) origin = number;
    }
    return origin;
}

// The copy of a vector or a struct takes its padding along, so there it is enough that some of the element is set.
static COLD void check_unwritten(const Object& object, ulong offset, ulong size, Site site) {
    ulong first = offset;
    while (object.written[first]) first++;
    if (site.is_only_copied()) {
        const ulong unit = object.element > 4 || size > 4 ? larger<ulong>(object.element, 2) : 16;
        const ulong end = smaller(object.size, (offset + size + unit - 1) / unit * unit);
        for (ulong i = offset / unit * unit; i < end; i++) {
            if (object.written[i]) return;
        }
    }
    note_access(uninitialised, number_of(object), first, size, site).kind = site.writes() ? atomic_writing : reading;
}

INLINE void check_written(const Object& object, ulong offset, ulong size, Site site) {
    unsigned char* const flags = object.written + offset;
    if (site.reads()) {
        uint all = 1;
        if (size == 4) {
            __builtin_memcpy(&all, flags, 4);
            all = all == 0x01010101;
        } else {
            for (ulong i = 0; i < size; i++) all &= flags[i];
        }
        if (!all) check_unwritten(object, offset, size, site);
    }
    if (site.writes()) size == 4 ? __builtin_memset(flags, 1, 4) : __builtin_memset(flags, 1, size);
}

// Looks at what the running thread last stored. Its next store may change that.
INLINE void after_store() {
    if (overwrite.object) judge_overwrite();
    if (habits.storing) trace_stored_value();
}

template <Kind kind>
INLINE char* access(char* address, int root, ulong size, Site site) {
    if (kind & writing) after_store();
    const bool is_traced = root >= 0;
    if (!is_traced) {
        const ulong depth = watchdog.call_stack_top - call_stack, on_stack = ulong(address) - ulong(call_stack);
        if (on_stack < depth && size <= depth - on_stack) return address;
        if ((root = find_object(address, size)) < 0) return on_outside(long(address), root, size, site.bits);
    }
    Object& object = launch.objects[root];
    const ulong offset = offset_in(object, address);
    if (!holds(object, offset, size)) return on_outside(offset, root, size, site.bits);
    if (kind & writing && object.is_fixed) {
        note_access(out_of_bounds, root, offset, size, site).detail = fixed_object;
        return sink;
    }
    // Where constants and locals lie is our choice, not Metal's.
    if (ulong(address) & (site.alignment() - 1) && (object.space < constant || kind >= atomic_reading)) {
        note_access(misaligned, root, offset, size, site);
        if (kind >= atomic_reading) return sink;
    }
    if (object.space >= constant) return address;
    const bool initialises = kind == atomic_writing && !site.reads() && object.written && !object.written[offset];
    if (object.written) check_written(object, offset, size, site);
    if (object.last_writers) watch_aliases(object, kind, is_traced, offset, size, site);
    if (site.polls()) watch_poll(object, offset, site);
    if (object.stamps) watch_for_races(object, kind, address, size, site, initialises);
    if (kind == writing) count_write(object, offset, size, site);
    else if (kind == atomic_writing) count_update(object, offset, site);
    else count_read(object, offset, size, site);
    return address;
}

static char* on_read(char* address, int root, ulong size, uint site) { return access<reading>(address, root, size, {site}); }
static char* on_write(char* address, int root, ulong size, uint site) { return access<writing>(address, root, size, {site}); }

static char* on_atomic(char* address, int root, ulong size, uint bits) {
    const Site site = {bits};
    char* const safe = site.writes() ? access<atomic_writing>(address, root, size, site) : access<atomic_reading>(address, root, size, site);
    synchronise(site);
    return safe;
}
