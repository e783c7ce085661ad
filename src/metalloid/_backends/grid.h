// The start of every argument block (block.py).
#pragma once

#include "basics.h"

struct Grid {
    uint threads[3];
    uint group_size[3];
    uint groups[3];
    uint first_group[3];  // not 0 only where one dispatch takes several launches
};
