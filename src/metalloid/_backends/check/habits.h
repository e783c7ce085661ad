// Counts what the threads do, so that advice.py can tell whether a dispatch does what it was meant to.
#pragma once

#include "state.h"

constexpr long traced_objects = 64;  // the arguments come first

// What a thread has done to an object, if the serial number is that of its group.
struct Trace {
    ulong wrote_in, read_in, output;
};

static Trace traces[traced_objects][max_threads];

static struct {
    ulong serial;                 // of the running group, among all that ever ran
    ulong reads, previous_reads;  // a sum of addresses: equal sums mean that two groups read the same
    bool has_written;
    Trace* storing;  // the value of its last write is not yet in `output`
    const char* stored;
    ulong stored_size;
} habits;

static COLD void trace_stored_value() {
    ulong& output = habits.storing->output;
    for (ulong i = 0; i < habits.stored_size; i++) output = (output ^ (unsigned char)habits.stored[i]) * 0x100000001b3;
    habits.storing = nullptr;
}

static COLD void trace_state(Object& object, ulong offset, Site site) {
    Trace& trace = traces[number_of(object)][running.index];
    if (trace.read_in == habits.serial) return;
    trace.read_in = habits.serial;
    if (object.readers == 0) object.first_read = offset, object.read_place = site.place();
    if (object.readers == 1) object.stride = offset - object.first_read;
    if (object.readers++ && offset == object.last_read) object.is_shared = true;
    object.last_read = offset;
}

INLINE void count_read(Object& object, ulong offset, ulong size, Site site) {
    if (object.space == threadgroup) return;
    habits.reads += ulong(object.base) + offset, object.bytes_read += size;
    if (object.may_be_state) trace_state(object, offset, site);
}

INLINE Trace* trace_writer(Object& object) {
    habits.has_written = true;
    if (number_of(object) >= traced_objects) return nullptr;
    Trace& trace = traces[number_of(object)][running.index];
    if (trace.wrote_in != habits.serial) trace.wrote_in = habits.serial, trace.output = 1, object.writers++;
    return &trace;
}

INLINE void count_write(Object& object, ulong offset, ulong size, Site site) {
    if (object.space != device && object.space != texture) return;
    lanes[running.index].writes++, object.bytes_written += size;
    if (!object.high) object.low = offset, object.write_place = site.place();
    object.low = smaller(object.low, offset), object.high = larger(object.high, offset + size);
    Trace* trace = trace_writer(object);
    if (launch.traces_outputs) habits.storing = trace, habits.stored = object.base + offset, habits.stored_size = size;
}

INLINE void count_update(Object& object, ulong offset, Site site) {
    if (object.space == threadgroup) return;
    habits.has_written = true;
    launch.updates++, object.updates++;
    if (object.hits && ++object.hits[offset / 4] > object.hottest) object.hottest++, object.update_place = site.place();
    if (!launch.traces_outputs) return;
    if (Trace* trace = trace_writer(object)) trace->output = (trace->output ^ offset) * 0x100000001b3;
}

INLINE void start_group_habits() {
    habits.serial++;
    habits.previous_reads = habits.reads;
    habits.reads = 0, habits.has_written = false;
}

static void end_group_habits(uint count) {
    launch.writing_groups += habits.has_written;
    if (group_number && (habits.has_written || (habits.reads && habits.reads != habits.previous_reads))) {
        launch.busy_groups++, launch.last_busy_group = group_number;
    }
    if (!habits.has_written) return;
    for (uint i = 0; i < count; i++) {
        if (2 * lanes[i].repeats > lanes[i].writes) launch.redundant_threads++, launch.repeats += lanes[i].repeats;
    }
    for (long number = 0; launch.traces_outputs && number < smaller(launch.object_count, traced_objects); number++) {
        Object& object = launch.objects[number];
        for (uint i = 0; object.writers && i < count; i++) {
            const Trace& trace = traces[number][i];
            if (trace.wrote_in != habits.serial) continue;
            if (!object.output) object.output = trace.output;
            object.outputs_differ |= trace.output != object.output;
        }
    }
}
