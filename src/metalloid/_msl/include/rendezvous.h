// What threads can do when they meet. Shared by the library, which asks, and the back ends' glue, which answers.
// An operation is a kind of rendezvous, plus a combiner and a number type where it combines values.
#pragma once

enum __mt_sync_kind : int {
    __mt_meet_barrier,    // the whole threadgroup; the first word holds the memory flags
    __mt_meet_join,       // this and the rest: the active lanes of a SIMD group. Exchanges nothing
    __mt_meet_shuffle,    // (value, lane) gives that lane's value, or 0 if it is not active
    __mt_meet_ballot,     // (flag) gives a bit for each lane
    __mt_meet_reduce,     // (value)
    __mt_meet_exclusive,  // (value) combines the lanes below
    __mt_meet_inclusive,
    __mt_meet_matrix,  // (two elements each of a, b and c) gives two of a * b + c, as floats
    __mt_meet_mask = 0xf,
};

constexpr int __mt_meet_implied = 0x40;  // beside the memory flags of a barrier that the user did not write

enum __mt_combiner : int {
    __mt_add = 0x00,
    __mt_multiply = 0x10,
    __mt_min = 0x20,
    __mt_max = 0x30,
    __mt_and = 0x40,
    __mt_or = 0x50,
    __mt_xor = 0x60,
    __mt_combiner_mask = 0xf0,
};

enum __mt_number_type : int { __mt_unsigned = 0, __mt_signed = 0x100, __mt_float = 0x200 };

// Each lane holds two neighbours in a row of an 8 x 8 matrix. The specification leaves open which, but published
// kernels count on the order that Apple's GPUs have.
constexpr unsigned __mt_matrix_row(unsigned lane) { return (lane >> 2 & 4) | (lane >> 1 & 3); }
constexpr unsigned __mt_matrix_column(unsigned lane) { return (lane >> 1 & 4) | (lane << 1 & 2); }
constexpr unsigned __mt_matrix_lane(unsigned row, unsigned column) {
    return (row & 4) << 2 | (column & 4) << 1 | (row & 3) << 1 | (column >> 1 & 1);
}
