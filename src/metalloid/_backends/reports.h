// What a kernel tells the host: failed asserts (assertions.py) and os_log's messages (log.py).
// Both are written to the host's memory, text included, so they can be read even after the device has failed.
#pragma once

#include "basics.h"

constexpr ulong report_bytes = 1000;
constexpr ulong log_capacity = 8192;

// Gives the length of the text, or `room` if it had to be cut.
INLINE uint copy_text(char* to, const char* text, uint room) {
    uint length = 0;
#pragma clang loop unroll(disable) vectorize(disable)
    for (; text && length < room && text[length]; length++) to[length] = text[length];
    return length;
}

// Only the device counts, so on a GPU the bus need not have atomics.
INLINE ulong count_one(ulong* counter) {
    return __scoped_atomic_fetch_add(counter, 1, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
}

// Of the first thread that failed since the host last looked.
struct FailedAssert {
    ulong count;
    uint kernel, line, position[3], length;
    char text[report_bytes];  // the file's name, a new line, and the expression
};

// Set when the program is loaded.
struct Report {
    FailedAssert* failure;
    ulong kernel;
};

Report __mt_report;

EXPORT void __mt_assert_failed(int line, const char* text, uint x, uint y, uint z) {
    FailedAssert& failure = *__mt_report.failure;
    if (count_one(&failure.count)) return;
    failure.kernel = __mt_report.kernel, failure.line = line;
    failure.position[0] = x, failure.position[1] = y, failure.position[2] = z;
    failure.length = copy_text(failure.text, text, report_bytes);
}

struct LogMessage {
    volatile ulong ticket;  // set last
    uint value_bytes, format_bytes;
    char bytes[report_bytes];  // each value as a byte for its sort and then its own bytes; then the format
};

// A ring. Neither side ever writes the other's count, so the host can empty it while kernels run.
struct LogRing {
    ulong sent;  // dropped ones too
    volatile ulong taken;
    LogMessage messages[log_capacity];
};

LogRing* __mt_log;  // set when the program is loaded

INLINE LogMessage& message_for(ulong ticket) { return __mt_log->messages[(ticket - 1) % log_capacity]; }

EXPORT ulong __mt_log_begin() {
    const ulong ticket = count_one(&__mt_log->sent) + 1;
    if (ticket - __mt_log->taken > log_capacity) return 0;
    message_for(ticket).value_bytes = 0;
    return ticket;
}

// Values may take half of the room.
EXPORT void __mt_log_value(ulong ticket, int sort, ulong bits) {
    LogMessage& message = message_for(ticket);
    const uint size = sort & 15, start = message.value_bytes;
    if (start > report_bytes / 2) return;
    message.bytes[start] = sort;
    for (uint i = 0; i < size; i++) message.bytes[start + 1 + i] = bits >> 8 * i;
    message.value_bytes = start + 1 + size;
}

EXPORT void __mt_log_end(ulong ticket, const char* format) {
    LogMessage& message = message_for(ticket);
    const uint start = message.value_bytes;
    message.format_bytes = copy_text(message.bytes + start, format, report_bytes - start);
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    message.ticket = ticket;
}
