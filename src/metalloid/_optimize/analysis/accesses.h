// A list of the accesses that some threads may make: what trace.cpp writes and tallies.cpp reads.
#pragma once

#include "../../_backends/basics.h"

enum Taint : unsigned char { from_data = 1, from_live_value = 2 };

// Buffers are given made-up addresses, from which their window follows by a shift.
constexpr int window_bits = 44;
constexpr ulong first_window = 1ul << (62 - window_bits);

struct Access {
    ulong address;
    uint thread;
    ushort site;
    unsigned char taint;  // of the address
    unsigned char doubt;  // not 0 if it may not be made

    ulong window() const { return (address >> window_bits) - first_window; }
    long place() const { return long(address % (1ul << window_bits)) - (1l << (window_bits - 1)); }
};

struct List {
    Access* accesses;
    ulong count;
    ulong enough;  // no further thread is begun. There is room for one whole thread more
    ulong work;
    uint max_work;  // of one thread
    uint is_too_long;
    uint float_taint;
    uint by_group;  // threads are numbered group by group, else along x first
};
