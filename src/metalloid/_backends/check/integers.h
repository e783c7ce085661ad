// The exact values of integers that have wrapped (passes/overflow.py). A tag is that value's low 48 bits, above the
// number of the operation to blame.
#pragma once

#include "values.h"

// IR does not say whether an integer is signed. Near 2^32 a uint is taken for a step back, as in `x + uint(-1)`.
constexpr long largest_step_back = 1 << 28;

INLINE long exact_value(ulong tag) { return long(tag) >> 16; }
INLINE long in_48_bits(ulong value) { return exact_value(value << 16); }
INLINE long as_unsigned(long value, uint bits) { return bits < 64 ? value & (1l << bits) - 1 : value; }

// Whether the bits are wrong however they are read.
INLINE bool is_broken(long value, ulong tag, uint bits) {
    return tag && exact_value(tag) != in_48_bits(value) && exact_value(tag) != in_48_bits(as_unsigned(value, bits));
}

// A signed operation's result is wrong even if it would be right as unsigned. `values[2]` says that it was one.
INLINE bool has_overflowed(long value, ulong tag, uint bits) {
    if (!tag || exact_value(tag) == in_48_bits(value)) return false;
    return is_broken(value, tag, bits) || operands_of(ushort(tag), running.index).values[2];
}

// The operands are sign-extended. Either has a tag, or the result may not fit.
static ulong on_integer(uint bits, long a, long b, ulong tag_a, ulong tag_b) {
    const IntegerSite site = {bits};
    const bool narrows = site.arithmetic() == narrowing;
    const uint width = narrows ? (a == int(a) ? 32 : 64) : site.bits_of_result();
    if (width < 32 && ((a < 0 && !tag_a) || (b < 0 && !tag_b && !site.has_constant()))) return 0;  // -5 or 65531
    const auto meant = [&](long value, ulong tag) {
        if (tag) return exact_value(tag);
        return width == 32 && !site.is_signed() && !narrows && value < -largest_step_back ? as_unsigned(value, 32) : value;
    };
    const long left = meant(a, tag_a), right = meant(b, tag_b);
    long exact = site.apply(left, right);
    if (site.arithmetic() == dividing || site.arithmetic() == remainder) {
        // Of remainders, only `(i - 1) % n` is followed. Any other may be a generator's.
        const bool steps_back = left < 0 && left >= -64;
        if (!tag_a || right <= 0 || (site.arithmetic() == remainder && !steps_back)) return 0;
        if (site.arithmetic() == dividing && !is_broken(a, tag_a, width)) return 0;
        return ulong(site.arithmetic() == dividing ? left / right : (left % right + right) % right) << 16 | ushort(tag_a);
    }
    const uint spare = 64 - site.bits_of_result();
    const long actual = long(site.apply(a, b) << spare) >> spare;
    if (in_48_bits(exact) == in_48_bits(actual) && (actual >= 0 || site.is_signed() || !spare)) return 0;
    if (has_overflowed(a, tag_a, width)) return ulong(exact) << 16 | ushort(tag_a);
    if (has_overflowed(b, tag_b, width)) return ulong(exact) << 16 | ushort(tag_b);
    if (!spare) return ulong(exact) << 16 | ushort(tag_a ? tag_a : tag_b);
    operands_of(site.operation(), running.index) = {left, right, site.is_signed()};
    return ulong(exact) << 16 | site.operation();
}

// An unsigned index that has only gone below 0 is out of bounds, and that finding says so.
static ulong on_index(long index, ulong tag) {
    const long exact = exact_value(tag);
    return exact == in_48_bits(index) || (exact < 0 && exact >= -largest_step_back && index == as_unsigned(exact, 32)) ? 0 : tag;
}

constexpr int loop_bound = -2;  // in place of a root

static void on_wrapped(ulong tag, int root, uint place) {
    Event& event = note(wrapped_integer, root, place, ushort(tag));
    if (event.count == 1) __builtin_memcpy(event.operands, &operands_of(ushort(tag), running.index), sizeof(Operands));
}

// `site` is the comparison (<, <=, >, >=), and flags: it is unsigned, the loop goes on if it holds, the loop counts up.
static void on_bound(uint site, long a, long b, ulong tag_a, ulong tag_b, uint place) {
    const auto holds = [&](auto left, auto right) { return site & 2 ? left > right || (site & 1 && left == right) : left < right || (site & 1 && left == right); };
    const long left = tag_a ? exact_value(tag_a) : a, right = tag_b ? exact_value(tag_b) : b;
    const bool outcome = site & 4 ? holds(ulong(a), ulong(b)) : holds(a, b);
    if ((site & 4 && (a | b) < 0 && !(tag_a && tag_b) && (tag_a ? b : a) < 0) || outcome == holds(left, right)) return;
    const bool ends_loop = outcome != bool(site & 8), is_below_zero = (tag_a && left < 0) || (tag_b && right < 0);
    if (ends_loop && is_below_zero && !(site & 16)) return;
    on_wrapped(tag_a && left != a ? tag_a : tag_b ? tag_b : tag_a, loop_bound, place);
}
