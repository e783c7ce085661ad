// The tags of unset values (passes/unset.py) and of NaNs and infinities (passes/non_finite.py).
#pragma once

#include "../lanes.h"
#include "accesses.h"

enum Tagged : uint { unset_value, non_finite_value };

constexpr uint variable_bits = 12;  // of an unset value's tag, below 1 more than the place of its first use
constexpr uint thread_bits = 10;    // of a non-finite value's tag, below the operation's number

// What an operation was given when it last went wrong in a thread.
struct Operands {
    long values[4];
};

INLINE Operands& operands_of(uint operation, uint thread) { return launch.operands[(operation - 1) * max_threads + thread]; }

INLINE bool is_finite(float x) { return __builtin_fabsf(x) < __builtin_inff(); }

static uint blame(uint operation, uint thread, float result, float a = 0, float b = 0, float c = 0) {
    operands_of(operation, thread) = {as_bits(a), as_bits(b), as_bits(c), as_bits(result)};
    return operation << thread_bits | thread;
}

// The result is not finite. `site` is twice the operation's number, plus 1 if it has infinities that are exact.
static uint on_real(uint site, float result, float a, float b, float c, uint tag_a, uint tag_b, uint tag_c) {
    const float operands[] = {a, b, c};
    const uint tags[] = {tag_a, tag_b, tag_c};
    bool has_nan = false, has_infinity = false;
    for (int i = 0; i < 3; i++) has_nan |= operands[i] != operands[i], has_infinity |= !is_finite(operands[i]);
    for (int i = 0; i < 3; i++) {
        const bool is_cause = has_nan ? operands[i] != operands[i] : !is_finite(operands[i]);
        if (is_cause && tags[i]) return tags[i];
    }
    const bool is_exact = has_infinity || site & 1 || a == 0 || b == 0;  // as 1 / 0 and log(0) are
    return has_nan || (result == result && is_exact) ? 0 : blame(site / 2, running.index, result, a, b, c);
}

static void on_tag(uint kind, uint tag, const char* address, uint place) {
    const int target = address ? find_object(address, 1) : -1;
    const ulong offset = target < 0 ? 0 : offset_in(launch.objects[target], address);
    if (address && (target < 0 || !holds(launch.objects[target], offset, 1))) return;
    if (address && launch.objects[target].space != device && launch.objects[target].space != texture) return;
    const uint number = kind == unset_value ? tag % (1 << variable_bits) : tag >> thread_bits;
    if (!number || (kind == non_finite_value && number > launch.operation_count)) return;
    const uint first_use = kind == unset_value && tag >> variable_bits ? (tag >> variable_bits) - 1 : place;
    Event& event = kind == unset_value ? note(unset_variable, -1, first_use, number) : note(non_finite, -1, 0, number);
    if (event.count > 1) return;
    event.target = target, event.offset = offset, event.detail = place;
    if (kind == unset_value) return;
    event.other_thread = tag % (1 << thread_bits);
    __builtin_memcpy(event.operands, &operands_of(number, event.other_thread), sizeof(Operands));
}

// What the lanes give to a SIMD-group function beside their values, and the tags of their outcomes.
static struct {
    uint offered[2][max_threads], operation[max_threads], outcome[max_threads];
} lane_tags;

static void on_offer_tag(uint tag, uint operation) {
    lane_tags.offered[unset_value][running.index] = 0, lane_tags.offered[non_finite_value][running.index] = tag;
    lane_tags.operation[running.index] = operation;
}

static uint on_take_tag() { return lane_tags.outcome[running.index] & ~0u >> 1; }

INLINE uint outgoing(uint unset, uint non_finite) { return unset ? unset : non_finite ? non_finite | 1u << 31 : 0; }

// After the outcomes are known. `words` and `outcomes` are those of the SIMD group's first lane.
static void settle_tags(int operation, uint first, uint active, const uint* words, const uint* outcomes) {
    const int kind = sync_kind_of(operation);
    const uint *unset = lane_tags.offered[unset_value] + first, *wrong = lane_tags.offered[non_finite_value] + first;
    uint* const tags = lane_tags.outcome + first;
    uint any_unset = 0, any_wrong = 0;
    bool has_nan = false, has_infinity = false;
    const auto take_in = [&](uint lane) {
        any_unset = larger(any_unset, unset[lane]), any_wrong = any_wrong ? any_wrong : wrong[lane];
        for (int word = 0; word < (kind == __mt_meet_matrix ? 6 : 1); word++) {
            const float value = as_float(words[word * max_threads + lane]);
            has_nan |= value != value, has_infinity |= !is_finite(value);
        }
    };
    const bool takes_all = kind == __mt_meet_reduce || kind == __mt_meet_matrix;
    for (uint left = active; takes_all && left; left &= left - 1) take_in(__builtin_ctz(left));
    for (uint left = active; left; left &= left - 1) {
        const uint lane = __builtin_ctz(left), number = lane_tags.operation[first + lane];
        if (kind == __mt_meet_shuffle) {
            const uint source = words[max_threads + lane] % simd_width;
            tags[lane] = active >> source & 1 ? outgoing(unset[source], wrong[source]) : 0;
            continue;
        }
        if (kind == __mt_meet_inclusive) take_in(lane);
        float result = as_float(outcomes[lane]);
        if (kind == __mt_meet_matrix && is_finite(result)) result = as_float(outcomes[max_threads + lane]);
        uint own = number && !is_finite(result) ? any_wrong : 0;
        const bool is_made = result != result ? !has_nan : !is_finite(result) && !has_infinity;
        if (!own && is_made && number && number <= launch.operation_count) own = blame(number, first + lane, result);
        tags[lane] = outgoing(any_unset, own);
        if (kind == __mt_meet_exclusive) take_in(lane);
    }
}

// A layer past the end is excused where the grid was rounded up along the layers, as its rows may be.
static void on_layer(const char* texels, uint layer, uint layers, uint kind, uint place) {
    for (int axis = 0; launch.is_counted_in_groups && axis < 3; axis++) {
        if (running.position[axis] == layer && layer - running.local[axis] < layers) return;
    }
    Event& event = note(past_last_layer, find_object(texels, 1), place);
    if (event.count == 1) event.offset = layer, event.size = layers, event.detail = kind;
}
