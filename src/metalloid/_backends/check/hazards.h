// Reports the arguments for which Apple's fast math functions fail, going by the formulas in the specification.
#pragma once

#include "../lanes.h"
#include "state.h"

enum FastFunction : uint { fast_tanh, fast_pow, fast_powr, fast_atan2, fast_sin, fast_cos, fast_tan };

constexpr float largest_tanh_argument = 44.36f;  // exp(2x) overflows from here on
constexpr float largest_angle = 1e4f;            // where a float's own spacing is several times the allowed error

static bool fails(uint function, float x, float y) {
    switch (function) {
    case fast_tanh:
        return x > largest_tanh_argument;
    case fast_pow:
    case fast_powr:
        return x < 0;
    case fast_atan2:
        return x == 0 || y == 0;
    default:
        return __builtin_fabsf(x) > largest_angle;
    }
}

static void on_fast_math(uint function, float x, float y, uint place) {
    if (!fails(function, x, y)) return;
    Event& event = note(fast_math, -1, place, function);
    if (event.count == 1) event.detail = ulong(as_bits(y)) << 32 | as_bits(x);
}
