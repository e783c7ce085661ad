// What Python and the run time share during a dispatch. records.py mirrors these structs, whose members are all
// 64 bits wide. One dispatch runs at a time, on one core.
#pragma once

#include "hooks.h"

#define COLD __attribute__((noinline, cold))

// Threads share the first three, and a barrier has a flag for each.
enum Space : ulong { device, threadgroup, texture, constant, local };
enum Kind : ulong { reading, writing, atomic_reading, atomic_writing };

struct Stamp;
struct Operands;

// An argument, a variable, or something that an argument buffer holds.
struct Object {
    char* base;  // of a local, its offset in the thread's frame
    ulong size;
    Space space;
    ulong element;
    ulong is_fixed;          // nothing may write it
    unsigned char* written;  // a flag for each byte; null if all are
    Stamp* stamps;           // `slots` for each word, from that of `base` on; null if no thread can write here
    ulong slots;
    uint* hits;              // atomic updates of each word, or null
    ulong may_be_state;      // it is all zeros, and may hold random generators
    unsigned char* last_writers;  // where arguments overlap: for each byte, 1 more than the object it was written as

    ulong low, high;  // the bytes that plain writes spanned
    ulong writers, write_place, bytes_written, bytes_read;
    ulong updates, hottest, update_place;
    ulong readers, first_read, last_read, stride, is_shared, read_place;  // only where it may be state
    ulong output, outputs_differ;                                         // only where any object may be
};

enum Mistake : ulong {
    out_of_bounds, misaligned, uninitialised, race, repeated_write, endless_loop, deep_recursion, bad_call,
    skipped_barrier, inactive_lane, fast_math, past_member, unset_variable, non_finite, wrapped_integer,
    partial_reduction, waiting_for_group, aliased, past_last_layer,
};

// All the occurrences of one mistake, with the details of one of them.
struct Event {
    Mistake mistake;
    long object;
    ulong place, other_place;
    ulong count;
    ulong group, thread, other_group, other_thread;
    Kind kind, other_kind;
    long offset;
    ulong size;
    ulong detail;
    long farthest;      // the highest offset among them
    ulong inner_groups;  // whether any was in a group that is not at the grid's far edge
    ulong overwrites;    // of a race: how many of them were of two plain writes
    ulong last_barrier;  // of a race: the place of the group's last, or 0
    long target;         // the object that a value reached, or that an argument overlaps
    long operands[4];
};

constexpr uint max_events = 256;

struct Launch {
    Step step;
    const char* arguments;
    const unsigned char* operations;  // the kind of each rendezvous, by its number less 1
    ulong rendezvous_count;
    Object* objects;
    long object_count;
    char* threadgroup_memory;
    unsigned char* threadgroup_written;
    ulong threadgroup_bytes;
    char* saved;   // what lives across a rendezvous
    char* frames;  // `frame_bytes` for each thread that can be under way
    ulong frame_bytes;
    ulong traces_outputs;
    ulong timeout;  // in nanoseconds
    ulong clock;    // which of the system's
    Event* events;
    Operands* operands;  // for each thread of a group, of each operation
    ulong operation_count, reduction_count, is_counted_in_groups;

    ulong epoch;  // in and out: see order.h
    ulong event_count;
    ulong is_stopped;
    ulong writing_groups, busy_groups, last_busy_group;  // the first group is never counted as busy
    ulong redundant_threads, repeats, updates;
    ulong whole_reductions;  // a bit for each that several SIMD groups of one group used
};

// What is known of a thread of the running group.
struct Lane {
    ulong fenced, acquired;  // epochs
    ulong writes, repeats;   // to memory outside the group
};

static Launch launch;
static Thread running;
static ulong group_number;
static Lane lanes[max_threads];

INLINE long number_of(const Object& object) { return &object - launch.objects; }

// Gives the event for this mistake. Where its count is 1, the caller fills in the details.
static COLD Event& note(Mistake mistake, long object, ulong place, ulong other_place = 0) {
    static Event overflow;
    for (ulong i = 0; i < launch.event_count; i++) {
        Event& event = launch.events[i];
        if (event.mistake != mistake || event.object != object) continue;
        const bool is_mirrored = mistake == race && event.place == other_place && event.other_place == place;
        if (is_mirrored || (event.place == place && event.other_place == other_place)) {
            event.count++;
            return event;
        }
    }
    const ulong room = mistake >= non_finite ? max_events / 2 : max_events;  // warnings must not crowd errors out
    Event& event = launch.event_count < room ? launch.events[launch.event_count++] : overflow;
    event = {mistake, object, place, other_place, 1, group_number, running.index};
    return event;
}

static COLD Event& note_access(Mistake mistake, long object, long offset, ulong size, Site site) {
    Event& event = note(mistake, object, site.place());
    if (event.count == 1) {
        event.kind = site.writes() ? writing : reading;
        event.offset = event.farthest = offset;
        event.size = size;
        event.detail = site.alignment();
    }
    return event;
}
