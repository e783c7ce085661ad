// Each worker has copies of its own in its scratch memory, which runtime.cpp clears and combines.

#include "../private_copies.h"

extern "C" const int __mt_copies_start;  // set by codegen.py

static INLINE char* copies_in(char* scratch) { return scratch + __mt_copies_start; }
static INLINE void add_to_copy(uint* place, uint amount) { *place += amount; }
static INLINE void add_to_copy(float* place, float amount) { *place += amount; }
