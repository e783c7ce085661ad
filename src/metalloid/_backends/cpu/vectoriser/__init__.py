"""Rewrites the function that runs one thread as one that runs a vector of them, a thread in each lane.

LLVM's loop vectoriser gives up on a loop that holds a loop, a call or an atomic, and must prove what Metal promises:
that threads are independent. This is whole-function vectorisation, as in ISPC, and needs neither.

    values.py       what is known of a value across the lanes, and the code that is being written
    control.py      branches and loops, as masks where the lanes part
    operations.py   arithmetic, which keeps track of values that differ between lanes by constants
    columns.py      tabulates what depends only on x, to find the few kinds of vector in a row
    memory.py       loads and stores; windows.py, gathers.py, words.py and masked.py have the ways of making them
    invariants.py   finds the loads that give the same for all threads
    lanes.py        atomics and calls, for one lane after another
    barriers.py     orders the blocks so that no lane is left behind at a barrier
    simd.py         SIMD-group functions, as vector instructions
    costs.py        says where scalar code would be quicker
    function.py     puts these together
"""
