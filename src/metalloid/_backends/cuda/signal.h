// Lets a small direct call tell the host that it has finished, which the driver would tell some microseconds later.
// Shared by the kernel's glue and by runtime.cpp.
#pragma once

// Follows the argument block.
struct Signal {
    volatile unsigned* word;  // in the host's memory
    unsigned* finished;       // blocks; 0 between launches
    unsigned ticket;          // to be written there. 0 if nobody will look
};
