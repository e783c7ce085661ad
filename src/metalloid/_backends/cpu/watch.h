// Notes what the direct calls of one kernel over one grid have in common, and picks each one's code. See direct.py.
#pragma once

#include "../basics.h"

constexpr ulong start_count = 8191;

// Where arrays start, each at its place in `start_count`. Two different starts cannot be of the same array.
ulong __mt_array_starts[start_count];

// Four rows of `bytes` follow it, and then the offset of each address in the argument block.
struct Watch {
    ulong bytes, address_count;
    ulong calls, next_look;  // of the general code
    ulong were_apart;        // in all of them
    ulong is_promoted, needs_apart;
    struct Pool* pool;
    ulong suited;  // the latest call. One that is taken up again must go on in the same code

    enum Row { first, changed, mask, assumed };
    char* row(int number) { return reinterpret_cast<char*>(this + 1) + number * bytes; }

    bool are_apart(const char* block) {
        const ulong* offsets = reinterpret_cast<ulong*>(row(assumed + 1));
        auto address = [&](ulong i) { return *reinterpret_cast<const ulong*>(block + offsets[i]); };
        for (ulong i = 0; i < address_count; i++) {
            if (__mt_array_starts[address(i) % start_count] != address(i)) return false;
            for (ulong j = 0; j < i; j++) {
                if (address(i) == address(j)) return false;
            }
        }
        return true;
    }

    bool suits(const char* block) {
        char differences = !is_promoted;
        for (ulong i = 0; i < bytes; i++) differences |= (block[i] ^ row(assumed)[i]) & row(mask)[i];
        return !differences && (!needs_apart || are_apart(block));
    }

    // True when it is time for Python to look.
    bool note(const char* block) {
        if (!calls) __builtin_memcpy(row(first), block, bytes);
        for (ulong i = 0; i < bytes; i++) row(changed)[i] |= block[i] ^ row(first)[i];
        were_apart = were_apart && are_apart(block);
        return ++calls >= next_look;
    }
};
