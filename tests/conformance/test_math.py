"""The math, common and relational functions against NumPy's float64, within the specification's bounds."""

import numpy as np
import pytest

pytestmark = [pytest.mark.filterwarnings("ignore::RuntimeWarning"), pytest.mark.slow_when_simulated]


def sinpi(x):
    turn = np.fmod(np.abs(x), 2)
    return np.copysign(1, x) * np.where(turn % 1 == 0, 0, np.sin(np.pi * turn))


def cospi(x):
    turn = np.fmod(np.abs(x), 2)
    return np.where(turn % 1 == 0.5, 0, np.cos(np.pi * turn))


def powr(x, y):
    undefined = (x < 0) | np.isnan(x) | np.isnan(y) | np.isnan(y * np.log(np.abs(x)))
    return np.where(undefined, np.nan, np.abs(x) ** y)


def frexp_exponent(x):
    return np.where(np.isfinite(x), np.frexp(x)[1], 0)


# An expression in x and y: its reference, and the error allowed to a float in ulp. 0.5 is correct rounding.
ROUNDED = {
    "acos(x)": (lambda x, y: np.arccos(x), 4),
    "acosh(x)": (lambda x, y: np.arccosh(x), 4),
    "asin(x)": (lambda x, y: np.arcsin(x), 4),
    "asinh(x)": (lambda x, y: np.arcsinh(x), 4),
    "atan(x)": (lambda x, y: np.arctan(x), 5),
    "atan2(x, y)": (np.arctan2, 6),
    "atanh(x)": (lambda x, y: np.arctanh(x), 5),
    "cos(x)": (lambda x, y: np.cos(x), 4),
    "cosh(x)": (lambda x, y: np.cosh(x), 4),
    "cospi(x)": (lambda x, y: cospi(x), 4),
    "divide(x, y)": (np.divide, 0.5),
    "exp(x)": (lambda x, y: np.exp(x), 4),
    "exp2(x)": (lambda x, y: np.exp2(x), 4),
    "exp10(x)": (lambda x, y: 10.0**x, 4),
    "fdim(x, y)": (lambda x, y: np.where(x <= y, 0, x - y), 0.5),
    "fma(x, y, x)": (lambda x, y: x * y + x, 0.5),
    "log(x)": (lambda x, y: np.log(x), 4),
    "log2(x)": (lambda x, y: np.log2(x), 4),
    "log10(x)": (lambda x, y: np.log10(x), 4),
    "pow(x, y)": (np.power, 16),
    "powr(x, y)": (powr, 16),
    "rsqrt(x)": (lambda x, y: 1 / np.sqrt(x), 0.5),
    "sin(x)": (lambda x, y: np.sin(x), 4),
    "sincos(x, second)": (lambda x, y: np.sin(x), 4),
    "(sincos(x, second), second)": (lambda x, y: np.cos(x), 4),
    "sinh(x)": (lambda x, y: np.sinh(x), 4),
    "sinpi(x)": (lambda x, y: sinpi(x), 4),
    "sqrt(x)": (lambda x, y: np.sqrt(x), 0.5),
    "tan(x)": (lambda x, y: np.tan(x), 6),
    "tanh(x)": (lambda x, y: np.tanh(x), 5),
    "tanpi(x)": (lambda x, y: sinpi(x) / cospi(x), 6),
}

# These references work in the type under test, and the results must be equal.
EXACT = {
    "abs(x)": lambda x, y: np.abs(x),
    "fabs(x)": lambda x, y: np.abs(x),
    "ceil(x)": lambda x, y: np.ceil(x),
    "floor(x)": lambda x, y: np.floor(x),
    "trunc(x)": lambda x, y: np.trunc(x),
    "rint(x)": lambda x, y: np.rint(x),
    "round(x)": lambda x, y: np.copysign(np.trunc(np.abs(x)) + (np.abs(x) % 1 >= 0.5), x),
    "copysign(x, y)": np.copysign,
    "fmod(x, y)": np.fmod,
    "isfinite(x) ? fract(x) : T(0)": lambda x, y: np.where(
        np.isfinite(x), np.minimum(x - np.floor(x), 1 - np.finfo(x.dtype).epsneg), 0
    ),
    "modf(x, second)": lambda x, y: np.modf(x)[0],
    "(modf(x, second), second)": lambda x, y: np.modf(x)[1],
    "frexp(x, exponent)": lambda x, y: np.frexp(x)[0],
    "(frexp(x, exponent), exponent)": lambda x, y: frexp_exponent(x),
    "isfinite(x) && x != 0 ? ilogb(x) : -1": lambda x, y: frexp_exponent(x) - 1,
    "ldexp(x, int(i % 601) - 300)": lambda x, y: np.ldexp(x, np.arange(len(x), dtype=np.int32) % 601 - 300),
    "x == y ? x : nextafter(x, y)": lambda x, y: np.where(x == y, x, np.nextafter(x, y)),
    "sign(x)": lambda x, y: np.where(np.isnan(x), 0, np.copysign(np.sign(x), x)),
    "step(x, y)": lambda x, y: ~(y < x),
    "select(x, y, x < y)": lambda x, y: np.where(x < y, y, x),
    "isfinite(x)": lambda x, y: np.isfinite(x),
    "isinf(x)": lambda x, y: np.isinf(x),
    "isnan(x)": lambda x, y: np.isnan(x),
    "isnormal(x)": lambda x, y: np.isfinite(x) & (np.abs(x) >= np.finfo(x.dtype).smallest_normal),
    "isordered(x, y)": lambda x, y: ~np.isnan(x) & ~np.isnan(y),
    "isunordered(x, y)": lambda x, y: np.isnan(x) | np.isnan(y),
    "signbit(x)": lambda x, y: np.signbit(x),
}

# As EXACT, but a zero may have either sign.
LIMITS = {
    "min(x, y)": np.fmin,
    "max(x, y)": np.fmax,
    "fmin(x, y)": np.fmin,
    "fmax(x, y)": np.fmax,
    "fmin3(x, y, T(1))": lambda x, y: np.fmin(np.fmin(x, y), 1),
    "fmax3(x, y, T(1))": lambda x, y: np.fmax(np.fmax(x, y), 1),
    "isordered(x, y) ? fmedian3(x, y, T(1)) : T(0)": lambda x, y: np.where(
        np.isnan(x) | np.isnan(y), 0, np.sort([x, y, np.ones_like(x)], axis=0)[1]
    ),
    "clamp(x, T(-1), T(2))": lambda x, y: np.fmin(np.fmax(x, -1), 2),
    "saturate(x)": lambda x, y: np.fmin(np.fmax(x, 0), 1),
}

EVALUATE = """
#include <metal_stdlib>
using namespace metal;
kernel void evaluate(const device T* xs, const device T* ys, device T* out,
                     uint i [[thread_position_in_grid]], uint n [[threads_per_grid]]) {
    T x = xs[i], y = ys[i], second;
    int exponent;
    STATEMENTS
}
"""


def evaluate(dev, expressions, x, y, **options):
    """Each expression's value at every pair of x and y."""
    statements = "\n".join(f"out[{row} * n + i] = T({text});" for row, text in enumerate(expressions))
    scalar = {np.dtype(np.float32): "float", np.dtype(np.float16): "half"}[x.dtype]
    lib = dev.compile(EVALUATE.replace("STATEMENTS", statements), defines={"T": scalar}, **options)
    out = dev.zeros((len(expressions), len(x)), x.dtype)
    lib.evaluate(dev.array(x), dev.array(y), out, threads=len(x))
    return dict(zip(expressions, out.numpy(), strict=True))


def sample_pairs(dtype):
    """All pairs of special values, then random bit patterns, then the ranges where the functions bend."""
    rng = np.random.default_rng(1)
    info = np.finfo(dtype)
    special = [0, 0.5, 1 - info.epsneg, 0.5 - info.epsneg / 2, 1, 1 + info.eps, 1.5, 2, 2.5, 3, 10, np.inf]
    special += [info.smallest_subnormal, info.smallest_normal, info.max]
    special = np.array([*special, *np.negative(special), np.nan])
    n = 4000
    patterns = np.frombuffer(rng.bytes(2 * n * info.bits // 8), dtype).reshape(2, n)
    near_one = rng.uniform(0.5, 1.5, n)
    pairs = [
        np.reshape(np.meshgrid(special, special), (2, -1)),
        np.where(np.isnan(patterns), np.nan, patterns),  # quiet NaNs only
        (rng.uniform(-1.1, 1.1, n), rng.uniform(-4, 4, n)),
        (rng.uniform(-110, 110, n), rng.uniform(-20, 20, n)),
        (rng.uniform(-4, 4, n), rng.integers(-30, 30, n)),
        (near_one, rng.uniform(-1, 1, n) * info.maxexp / np.log2(near_one)),
        (np.rint(2 ** rng.uniform(0, 24, n)) * np.pi / 2, rng.uniform(0, 7, n)),
    ]
    return np.concatenate(pairs, axis=1).astype(dtype)


def ulp_errors(got, expected):
    info = np.finfo(got.dtype)
    exponent = np.frexp(np.clip(np.abs(expected), float(info.smallest_normal), float(info.max)))[1]
    errors = np.abs(got - expected) / np.ldexp(1.0, exponent - info.nmant - 1)
    same = (got == expected.astype(got.dtype)) | (np.isnan(got) & np.isnan(expected))
    return np.where(same, 0, np.nan_to_num(errors, nan=np.inf))


class Results:
    def __init__(self, dev, dtype):
        self.x, self.y = sample_pairs(dtype)
        self.values = evaluate(dev, [*ROUNDED, *EXACT, *LIMITS], self.x, self.y)
        # Apple's GPUs flush float denormals to zero, as the specification allows. We keep them.
        self.flushes = dtype == np.float32 and dev.name.startswith("metal")

    def check(self, text, expected, ulps, signed_zeros=True):
        got = self.values[text]
        wrong = ulp_errors(got, expected) > ulps
        if signed_zeros:
            wrong |= (expected == 0) & (np.signbit(got) != np.signbit(expected))
        if self.flushes:
            for values in (self.x, self.y, expected):
                wrong &= ~((values != 0) & (np.abs(values) < np.finfo(np.float32).smallest_normal))
        cases = np.stack([self.x, self.y, got, expected], axis=1)[wrong]
        assert not len(cases), f"{text} is wrong {len(cases)} times; x, y, got, expected:\n{cases[:5]}"


@pytest.fixture(scope="module", params=[np.float32, np.float16])
def results(dev, request):
    return Results(dev, request.param)


@pytest.mark.parametrize("text", ROUNDED)
def test_error_is_within_the_bound(results, text):
    reference, ulps = ROUNDED[text]
    expected = reference(results.x.astype(np.float64), results.y.astype(np.float64))
    results.check(text, expected, ulps if results.x.dtype == np.float32 else 1)


@pytest.mark.parametrize("text", [*EXACT, *LIMITS])
def test_result_is_exact(results, text):
    expected = (EXACT | LIMITS)[text](results.x, results.y)
    results.check(text, expected.astype(np.float64), 0, signed_zeros=text in EXACT)


def test_whole_powers_and_their_logarithms_are_exact(dev):
    """Beyond the specification, but code such as int(pow(10, n)) counts on it."""
    if dev.name.startswith("metal"):
        pytest.skip("Apple's library makes no such promise")
    pairs = [(base, n) for base in range(2, 100) for n in range(24) if base**n < 2**24]
    x, y = np.array(pairs, np.float32).T.copy()
    got = evaluate(dev, ["pow(x, y)", "exp10(y)", "log10(exp10(y))", "log2(exp2(y))"], x, y)
    assert got["pow(x, y)"].tolist() == [base**n for base, n in pairs]
    assert got["exp10(y)"][x == 10].tolist() == [10**n for n in range(8)]
    assert got["log10(exp10(y))"][x == 10].tolist() == list(range(8))
    np.testing.assert_array_equal(got["log2(exp2(y))"], y)


def test_fast_math_keeps_its_bounds_and_leaves_precise_alone(dev):
    rng = np.random.default_rng(2)
    x = rng.uniform(-np.pi, np.pi, 4000).astype(np.float32)
    y = (2 ** rng.uniform(-60, 60, 4000)).astype(np.float32)
    texts = [
        "sin(x)",
        "fast::cos(x)",
        "(sincos(x, second), second)",
        "tan(x / 4)",
        "rsqrt(y)",
        "precise::sin(y)",
    ]
    got = evaluate(dev, texts, x, y, math="fast")
    x, y = x.astype(np.float64), y.astype(np.float64)
    for text, expected in zip(texts[:3], [np.sin(x), np.cos(x), np.cos(x)], strict=True):
        np.testing.assert_allclose(got[text], expected, rtol=0, atol=2**-13)
    np.testing.assert_allclose(got["tan(x / 4)"], np.tan(x / 4), rtol=0, atol=2**-11)
    assert ulp_errors(got["rsqrt(y)"], 1 / np.sqrt(y)).max() <= 2
    assert ulp_errors(got["precise::sin(y)"], np.sin(y)).max() <= 4


def test_fast_math_stays_right_where_apple_does_not(dev):
    if dev.name.startswith("metal"):
        pytest.skip("the specification leaves these cases undefined")
    rng = np.random.default_rng(3)
    x = rng.uniform(-1e6, 1e6, 1000).astype(np.float32)
    y = rng.integers(-3, 4, 1000).astype(np.float32)
    got = evaluate(dev, ["sin(x)", "cos(x)", "tanh(x)", "pow(x, y)", "atan2(y, x)"], x, y, math="fast")
    x = x.astype(np.float64)
    np.testing.assert_allclose(got["sin(x)"], np.sin(x), rtol=0, atol=1e-6)
    np.testing.assert_allclose(got["cos(x)"], np.cos(x), rtol=0, atol=1e-6)
    np.testing.assert_allclose(got["tanh(x)"], np.tanh(x), rtol=1e-6)
    np.testing.assert_allclose(got["pow(x, y)"], x**y, rtol=1e-6)
    np.testing.assert_allclose(got["atan2(y, x)"], np.arctan2(y, x), rtol=1e-6)


MIXED_CALLS = """
#include <metal_stdlib>
using namespace metal;

struct Metres {
    float value;
    operator float() const { return value; }
};
struct Complex { float re, im; };
Complex max(Complex a, Complex b) { return a.re > b.re ? a : b; }
float sign(float x) { return 42; }

struct Tiny { int bits; };
namespace metal {
Tiny sin(Tiny x) { return {int(10 * __metal_sin(float(x.bits), __METAL_MAYBE_FAST_MATH__))}; }
namespace fast {
Tiny exp(Tiny x) { return {int(__metal_exp(float(x.bits), __METAL_FAST_MATH__))}; }
}
}

enum { Limit = 3 };

static_assert(max(2, Limit) == 3 && clamp(7u, 0, 5) == 5 && abs(-4) == 4, "usable in constants");
static_assert(is_same_v<decltype(pow(half3(), 2.2)), half3>, "a scalar takes the vector's type");
static_assert(is_same_v<decltype(max(half(), 0)), half>, "an integer takes the real's type");
static_assert(is_same_v<decltype(max(1u, 0)), uint> && is_same_v<decltype(sqrt(2)), float>, "");

kernel void mixed(const device float4* in, constant packed_float3& packed, device float4* out) {
    threadgroup float4 shared;
    shared = in[1];
    float4 a = in[0];
    int4 exponent;
    STATEMENTS
}
"""


def test_calls_mix_numbers_vectors_and_address_spaces(dev):
    a, b = np.array([[-0.75, 0.25, 0.625, 2.5], [1.5, 3, 0.5, 4]])
    packed = np.array([0.25, 4, 9])
    eased = np.clip(a, 0, 1) ** 2 * (3 - 2 * np.clip(a, 0, 1))
    cases = {
        "clamp(a, 0, 1)": np.clip(a, 0, 1),
        "clamp(in[0].w, 0, 1), min(half(a.x), 0.0), max(uint(a.w), 1), floor(7)": [1, -0.75, 2, 7],
        "mix(in[0], shared, 0.25)": a + (b - a) / 4,
        "clamp(a.xy, {0, 0.5}, {1, 1}), max(a.z, {}), dot(a.xy, {2, 4})": [0, 0.5, 0.625, -0.5],
        "sin(Tiny{2}).bits, fast::exp(Tiny{0}).bits, fast::exp(0.0), sin(0.0)": [9, 1, 1, 0],
        "mix(1, 3, a)": 1 + 2 * a,
        "pow(half4(shared), 2.0)": b**2,
        "pow(2, a)": 2**a,
        "step(0.5, a)": a >= 0.5,
        "smoothstep(0, 1, a)": eased,
        "sqrt(packed), sqrt(2)": np.sqrt([*packed, 2]),
        "max(a.xy, shared.zz), exp(a.wz)": [0.5, 0.5, np.exp(a[3]), np.exp(a[2])],
        "select(a, shared, a > 0.5)": np.where(a > 0.5, b, a),
        "select(0.0, 1.0, a < 0)": a < 0,
        "all(a > 0), any(a > 2), all(a.yzw > 0), any(isnan(a.xy))": [0, 1, 1, 0],
        "all({true, true, false}), any({false, a.w > 2}), all({true, true}), any({false, false, false})": [
            0,
            1,
            1,
            0,
        ],
        "ldexp(a, int4(0, 1, 2, -1)) + ldexp(shared, 1)": a * [1, 2, 4, 0.5] + 2 * b,
        "frexp(shared, exponent)": np.frexp(b)[0],
        "exponent + ilogb(shared)": 2 * np.frexp(b)[1] - 1,
        "(sincos(a, shared), shared)": np.cos(a),
        "sqrt(Metres{9}), max(Metres{1}, 2), exp2(bfloat(3)), min(Limit, a.w)": [3, 2, 8, 2.5],
        "max(Complex{1, 2}, Complex{3, 4}).im, sign(a.x), sign(a.xy)": [4, 42, -1, 1],
    }
    if dev.name.startswith("metal"):
        pytest.skip("Apple's compiler finds some of these calls ambiguous")
    statements = "\n".join(f"out[{row}] = float4({text});" for row, text in enumerate(cases))
    lib = dev.compile(MIXED_CALLS.replace("STATEMENTS", statements))
    out = dev.zeros((len(cases), 4))
    lib.mixed(dev.array([a, b], np.float32), tuple(packed.tolist()), out, threads=1)
    for got, (text, expected) in zip(out.numpy(), cases.items(), strict=True):
        np.testing.assert_allclose(got, np.asarray(expected, float), rtol=1e-6, err_msg=text)
