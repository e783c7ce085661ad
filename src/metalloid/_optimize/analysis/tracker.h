// Which threads touch each piece of memory, over the stages of one run.
//
// A run can be merged in tiles of n threads if every piece that some stage writes is touched by one tile only.
#pragma once

#include "../../_backends/thread.h"

enum Failure : uint { none, from_data, from_live_value, too_far, too_long, stray_write };

// Buffers are given made-up addresses, from which their window follows by a shift.
constexpr int window_bits = 44;
constexpr ulong first_window = 1ul << (62 - window_bits);

// The threads from `lowest` to `lowest + span` have touched it, if `stamp` is of this run.
struct Cell {
    uint lowest;
    ushort span;
    ushort stamp;  // twice the run's number, plus 1 once it has been written
};

// An allocation. Its cells cover the views that are bound; the first and last stand for the rest of it too.
struct Window {
    Cell* cells;  // null if no stage may write it
    long bytes;
    long start;
    long last_cell;
    long cell_bits;
};

struct Tracker {
    Window* windows;
    ulong window_count;
    ushort* reach;  // for each thread, how many of the following ones must share its tile
    uint stamp;
    uint max_tile;
    uint max_work;  // of one thread
    // The outcome of a stage.
    uint failure;
    uint site;  // of the failure, or else of the widest dependence
    uint widest;
    ulong window;  // at that site
    ulong work;
};
