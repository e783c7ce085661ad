// Finds where a kernel counts on what Metal does not promise: that groups wait for each other, or that two arguments
// may be the same memory. Both look at the stamps of races.h before the access is added to them.
#pragma once

#include "races.h"
#include "stopping.h"

INLINE const Stamp* stamps_at(const Object& object, ulong offset) {
    return object.stamps + ((ulong(object.base) + offset) / 4 - ulong(object.base) / 4) * object.slots;
}

// For a read by a loop that waits (passes/waiting.py). If the dispatch is late, the wait is for a later group.
static COLD void watch_poll(const Object& object, ulong offset, Site site) {
    if (object.space != device || !object.stamps) return;
    const Stamp* writer = nullptr;
    for (const Stamp *stamp = stamps_at(object, offset), *end = stamp + object.slots; stamp < end; stamp++) {
        if (stamp->epoch >= order.dispatch_start && stamp->epoch < order.group_start && stamp->kind & writing) writer = stamp;
    }
    if (!writer && !(watchdog.is_late && volume(running.grid.groups) > group_number + 1)) return;
    Event& event = note(waiting_for_group, number_of(object), site.place());
    if (!writer) event.count = 1;
    if (event.count > 1) return;
    event.offset = offset, event.detail = writer != nullptr;
    if (writer) event.other_group = group_of(*writer), event.last_barrier = writer->place;
}

static COLD void watch_aliases(const Object& object, Kind kind, bool is_traced, ulong offset, ulong size, Site site) {
    const unsigned char own = is_traced && number_of(object) < 255 ? number_of(object) + 1 : 0;
    bool is_noted = !own;
    for (ulong at = offset; at < offset + size; at++) {
        const unsigned char other = object.last_writers[at];
        if (kind & writing) object.last_writers[at] = kind == writing ? own : 0;
        if (is_noted || !other || other == own) continue;
        for (const Stamp *stamp = stamps_at(object, at), *end = stamp + object.slots; stamp < end && !is_noted; stamp++) {
            const bool is_this_threads = stamp->epoch >= order.group_start && stamp->thread == running.index;
            if (!is_this_threads || stamp->kind != writing || !(stamp->bytes >> (ulong(object.base) + at) % 4 & 1)) continue;
            Event& event = note(aliased, number_of(object), site.place());
            if (event.count == 1) event.kind = kind, event.offset = at, event.target = other - 1, event.detail = stamp->place;
            is_noted = true;
        }
    }
}
