"""Seeded kernels with one right result: a thread writes only its own elements, and nothing is undefined."""

import itertools
import random

from metalloid._formats import FORMATS

ELEMENTS = {
    **{"float": "f4", "uint": "u4", "int": "i4", "half": "f2", "uchar": "u1", "char": "i1"},
    **{"short": "i2", "long": "i8", "bool": "?"},
}
PRELUDE = """#include <metal_stdlib>
using namespace metal;
static uint bits(float x) { return x == x ? as_type<uint>(x + 0.0f) : 7; }
static uint bits(half x) { return bits(float(x)); }
static uint bits(long x) { return uint(x) ^ uint(x >> 32); }
template <class T> static uint bits(T x) { return uint(x); }
template <class T> static uint bits(vec<T, 4> x) { return bits(x.x) + 3 * bits(x.y) + 5 * bits(x.z) + 7 * bits(x.w); }
static float real(uint x) { return float(int(x % 2001) - 1000) / 8; }
static uint depth(uint x) { return x % 8 ? depth(x / 2 * 2 - 2 * (x % 2 == 0)) * 3 + 1 : x; }
"""
# Each gives every thread a place of its own below `n`. `big` is near 2^31 or 2^32, and `order` is a permutation.
OWN_PLACES = [
    *["i"] * 5,
    "n - 1 - i",
    "row + size.x - 1 - p.x",
    "(i + salt % n) % n",
    "row + (p.x + 1) % size.x",
    "(p.z * size.x + p.x) * size.y + p.y",
    "(i ^ 5) < n ? i ^ 5 : i",
    "uint(order[i])",
]
# `{d}` is a small number of either sign.
PLACES = [
    *OWN_PLACES,
    "row + clamp(int(p.x) + {d}, 0, int(size.x) - 1)",
    "row + (p.x + 9 * size.x + {d}) % size.x",
    "row + (p.x == 0 ? size.x - 1 : p.x - 1)",
    "row + ((int(p.x) + {d}) % int(size.x) + int(size.x)) % int(size.x)",
    "min(i + {d}, n - 1)",
    "clamp(int(i) + {d} * int(size.x), 0, int(n) - 1)",
    "min(abs(int(i) + {d}), int(n) - 1)",
    "i / 2",
    "i & ~3u",
    "p.x",
    "p.y",
    "3 * i % n",
    "min(2 * i + 1, n - 1)",
    "min(uint(float(p.x) * 0.7f + 0.3f), n - 1)",
    "min(1000 / (p.x + 1), n - 1)",
    "long(i + big) - long(big) + (i + big < big ? 1l << 32 : 0)",
    "long(i % 99 + 0x90000000u) + far < n ? long(i % 99 + 0x90000000u) + far : 0",
    "ulong(p.z * size.y + p.y) * size.x + p.x",
    "ushort(i + 65530) % n",
    "salt % n",
]
CONSTANTS = [
    0,
    1,
    1,
    2,
    3,
    4,
    5,
    7,
    8,
    15,
    16,
    31,
    32,
    255,
    1000,
    0x55555555,
    2**31 - 1,
    2**31,
    2**32 - 16,
    2**32 - 1,
]
OPERATIONS = [
    *(f"({{0}} {operator} {{1}})" for operator in "++--**&&|^^"),
    *(
        "({0} << {1} % 32)",
        "({0} >> {1} % 32)",
        "({0} >> 1)",
        "({0} << 2)",
        "uint(int({0}) >> 3)",
        "~{0}",
        "-({0})",
    ),
    *("({0} / max({1}, 1u))", "({0} % max({1}, 1u))", "uint(int({0}) / (int({1} % 9) - 10))"),
    *(
        "uint(int({0}) % int({1} % 99 + 1))",
        "min({0}, {1})",
        "uint(max(int({0}), int({1})))",
        "mulhi({0}, {1})",
    ),
    *("uint(uchar({0}))", "uint(short({0}))", "uint(uchar(uchar({0}) / uchar({1} | 1)))", "popcount({0})"),
    *("clz({0})", "subsat({0}, {1})", "rotate({0}, {1})", "bits(long(int({0})) * 77777 / long({1} | 1))"),
    *(
        "bits(long(ulong({0}) << 20) >> {1} % 64)",
        "uint(int(real({0}) * 3e7f))",
        "uint(uchar(real({0}) * 4))",
    ),
    *(
        "bits(real({0}) * 0.3f + real({1}))",
        "bits(half(real({0})) / half(real({1})))",
        "uint(real({0}) * 5e7f)",
    ),
    *(
        "bits(sqrt(real({0})) + floor(real({1})))",
        "bits(sin(real({0})))",
        "bits(float(bfloat(real({0}) * 1.1f)))",
    ),
    "bits(fmax(float4(real({0}), 1, 2, real({1})).wzyx * 1.5f, 0.5f))",
    "uint4({0}, 3, {1}, 9)[{1} % 4]",
    "as_type<uint>(as_type<uchar4>({0}).wzyx)",
]
BITWISE = [
    "({0} & {1})",
    "({0} | {1})",
    "({0} ^ {1})",
    "~{0}",
    "({0} >> {1} % 32)",
    "uint(int({0}) >> {1} % 32)",
] * 2
SIMD_CALLS = [
    *(f"simd_{name}({{0}})" for name in ("sum", "max", "xor", "broadcast_first", "prefix_exclusive_sum")),
    *("bits(simd_sum(real({0}) / 3))", "bits(simd_min(real({0})))", "uint(simd_min(int({0})))"),
    *("bits(simd_prefix_inclusive_sum(real({0}) / 3))", "uint(simd_any({0} % 16 == 0))"),
    "uint(simd_vote::vote_t(simd_ballot({0} & 1)))",
]
# Under a branch, these would depend on whether they can be moved out of it.
SHUFFLES = [
    *("simd_shuffle({0}, {0} % 32)", "simd_shuffle_xor({0}, 5)", "simd_shuffle_down({0}, salt % 8)"),
    *(
        "simd_shuffle_up({0}, 3)",
        "simd_broadcast({0}, 0)",
        "quad_sum({0})",
        "bits(simd_shuffle_xor(long({0}) << 9, 1))",
    ),
]
FEATURES = {
    **{"branches": 0.8, "loops": 0.6, "returns": 0.4, "locals": 0.3, "records": 0.5, "atomics": 0.25},
    **{"groups": 0.15, "barriers": 0.2, "simd": 0.2, "textures": 0.3, "calls": 0.05, "positions": 0.3},
}
ADDRESSES = ("clamp_to_edge", "repeat", "mirrored_repeat", "clamp_to_zero")


class Kernel:
    """`out` and `again` may be the same array. `stride` elements of them, and one of `records`, are a thread's own."""

    def __init__(self, seed):
        self.random = rng = random.Random(seed)
        self.name, self._names = f"k{seed}", (f"v{number}" for number in itertools.count())
        self.has = {feature for feature, chance in FEATURES.items() if rng.random() < chance}
        self.has |= {"groups"} if self.has & {"barriers", "simd"} else set()
        self.written, self.read = (rng.choice(["float", "uint", *ELEMENTS]) for _ in range(2))
        self.stride, self._length = rng.choice([1, 1, 2, 3, 4, 5]), rng.choice([3, 8, 40])
        self._local = rng.choice(["uint", "uint", "float", "uchar", "long"])
        kinds = rng.choice([["float"], ["float", "uint"], ["uchar", "bool", "char"], list(ELEMENTS)])
        self._members = {f"m{number}": rng.choice(kinds) for number in range(rng.randint(1, 7))}
        self.formats = [rng.choice(list(FORMATS.values())) for _ in range(2)]
        self._counters, self._depth = [], 0
        self.source = self._source(rng.choice([1, 2, 4, 7]))

    def _source(self, statements):
        rng, written = self.random, self.written
        members = " ".join(f"{type_} {name};" for name, type_ in self._members.items())
        parameters = [
            f"device {written}* out, const device {written}* again, const device {self.read}* in, device uint* hashes",
            f"device {self.name}_record* records, const device {self.name}_record* table, const device int* order",
            "device atomic_uint* sums, constant uint& salt, constant uint& big, constant long& far",
            "uint3 p [[thread_position_in_grid]], uint3 size [[threads_per_grid]]",
        ]
        lines = [
            "const uint row = (p.z * size.y + p.y) * size.x, i = row + p.x, n = size.x * size.y * size.z;",
            f"const uint own = {rng.choice(OWN_PLACES)}; uint a = 1, b = i, c = salt;",
        ]
        if "textures" in self.has:
            source, target = (
                {"float": "float", "unsigned": "uint", "signed": "int"}[f.reads_as] for f in self.formats
            )
            parameters.append(f"texture2d<{source}> image, texture2d<{target}, access::write> target")
            self._texel = target
        if "groups" in self.has:
            parameters.append(
                "uint local [[thread_index_in_threadgroup]], uint3 q [[thread_position_in_threadgroup]]"
            )
            parameters.append(
                "uint3 group [[threadgroup_position_in_grid]], uint3 side [[threads_per_threadgroup]]"
            )
        if "simd" in self.has:
            parameters.append(
                "uint lane [[thread_index_in_simdgroup]], uint warp [[simdgroup_index_in_threadgroup]]"
            )
        if "barriers" in self.has:
            lines.append(
                "threadgroup uint shared[1024]; shared[local] = i; const uint count = side.x * side.y * side.z;"
            )
        if "locals" in self.has:
            lines.append(f"{self._local} kept[{self._length}];")
            lines.append(f"for (uint j = 0; j < {self._length}; j++) kept[j] = (j + b) % 100;")
        lines += [self._statement(3) for _ in range(statements)]
        lines.append("hashes[i] += a + 3 * b + 5 * c;")
        body = "\n    ".join(lines)
        record = f"struct {self.name}_record {{ {members} }};"
        return f"{record}\nkernel void {self.name}({', '.join(parameters)}) {{\n    {body}\n}}\n"

    def _pick(self, *choices):
        """Each is a weight, the feature that it needs, and a function."""
        open_ = [(weight, make) for weight, feature, make in choices if not feature or feature in self.has]
        return self.random.choices([make for _, make in open_], [weight for weight, _ in open_])[0]()

    def _position(self, depth):
        """What is known before the kernel runs, on which the vectoriser does most of its reasoning."""
        rng = self.random
        if depth > 0:
            second = self._position(depth - 1) if rng.random() < 0.3 else f"{rng.choice(CONSTANTS)}u"
            operands = [self._position(depth - 1), second]
            operation = rng.choice(BITWISE + OPERATIONS[:27])
            return operation.format(*(operands if rng.random() < 0.9 else reversed(operands)))
        names = ["p.x", "p.x", "p.x", "i", "i", "p.y", "salt", "big", "size.x", *self._counters]
        names += ["local", "local", "q.x", "q.y", "q.z", "group.x", "side.x"] * ("groups" in self.has)
        return rng.choice(names + ["lane", "lane", "lane", "lane", "warp"] * ("simd" in self.has))

    def _value(self, depth=2):
        rng = self.random
        return self._pick(
            (3, None, lambda: rng.choice("abc")),
            (3, None, lambda: self._position(rng.randrange(4))),
            (
                5 * depth,
                None,
                lambda: rng.choice(OPERATIONS).format(self._value(depth - 1), self._value(depth - 1)),
            ),
            (depth, None, lambda: f"({self._test()} ? {self._value(depth - 1)} : {self._value(depth - 1)})"),
            (3, None, lambda: f"bits(in[{self._place()}])"),
            (2, None, self._guarded),
            (1, None, lambda: f"bits({rng.choice(['out', 'again'])}[{self._own()}])"),
            (2, "records", lambda: f"bits(table[{self._place()}].{self._member()})"),
            (2, "records", lambda: f"bits(records[own].{self._member()})"),
            (3, "locals", lambda: f"bits(kept[{self._value(0)} % {self._length}])"),
            (3, "textures", self._texture),
            (1, "calls", lambda: f"depth({self._value(0)})"),
        )

    def _member(self):
        return self.random.choice(list(self._members))

    def _own(self):
        part = self.random.randrange(self.stride) if self.random.random() < 0.8 else f"a % {self.stride}"
        return f"own * {self.stride} + {part}"

    def _place(self):
        if self.random.random() < 0.2:
            return f"{self._value(0)} % n"
        return self.random.choice(PLACES).format(d=f"({self.random.randint(-9, 9)})")

    def _guarded(self):
        d = f"({self.random.choice([-17, -3, -1, -1, 1, 1, 2, 16])})"
        return self.random.choice(
            [
                f"(p.x + {d} < size.x ? bits(in[i + {d}]) : 0)",
                f"(int(i) + {d} >= 0 && int(i) + {d} < int(n) ? bits(in[int(i) + {d}]) : 0)",
                f"(p.y + {d} < size.y ? bits(in[i + {d} * size.x]) : 0)",
                f"(2 * i + {d} < n ? bits(in[2 * i + {d}]) : 0)",
                "(i - salt % 40 < n ? bits(in[i - salt % 40]) : 0)",
                "bits((in + n - 1)[-int(i)])",
                "bits((in + n / 2)[order[i] - int(n / 2)])",
            ]
        )

    def _texture(self):
        rng = self.random
        offset = f"int2({rng.randint(-2, 2)}, {rng.randint(-1, 1)})"
        extent = "float2(image.get_width(), image.get_height())"
        how = f"filter::{rng.choice(['nearest', 'linear'])}, address::{rng.choice(ADDRESSES)}"
        at = rng.choice(
            [
                f"(float2(int2(p.xy) + {offset}) + 0.5f) / {extent}",
                "float2(p.xy) / float2(size.xy)",
                "(float2(p.xy) + 0.5f) * (1 / float2(size.xy))",
                "float2(real(a), real(b)) / 70",
            ]
        )
        inside = f"uint2(clamp(int2(p.xy) + {offset}, int2(0), int2({extent}) - 1))"
        return rng.choice([f"bits(image.read({inside}))", *[f"bits(image.sample(sampler({how}), {at}))"] * 2])

    def _test(self):
        rng = self.random
        return rng.choice(
            [
                lambda: f"{self._value(0)} % {rng.randint(2, 5)} == {rng.randrange(2)}",
                lambda: (
                    f"{self._position(rng.randrange(3))} {rng.choice(['<', '>', '!='])} {rng.choice(CONSTANTS)}u"
                ),
                lambda: f"p.x + {rng.randint(1, 3)} < size.x && p.x > {rng.randrange(3)} && p.y != 1",
                lambda: f"({self._position(1)} & {rng.choice([1, 2, 8, 16, 32])})",
                lambda: f"({self._test()} {rng.choice(['&&', '||', '!='])} bool({self._test()}))",
                lambda: f"(salt & {rng.choice([1, 2, 4])})",
            ]
        )()

    def _converted(self, type_):
        return (
            f"{type_}(real({self._value(1)}))" if type_ in ("float", "half") else f"{type_}({self._value(1)})"
        )

    def _statement(self, depth):
        rng, variable, is_top = self.random, self.random.choice("abc"), not self._depth
        return self._pick(
            (4, None, lambda: f"{variable} = {variable} * 3 + {self._value()};"),
            (1, None, lambda: f"{variable} = {self._position(1)};"),
            (3, None, lambda: f"out[{self._own()}] = {self._converted(self.written)};"),
            (3, "records", self._record),
            (8, "positions", self._positions),
            (
                3,
                "locals",
                lambda: f"kept[{self._value(0)} % {self._length}] = {self._converted(self._local)};",
            ),
            (2, "atomics", self._atomic),
            (2, "textures", self._paint),
            (
                4,
                "simd",
                lambda: f"{variable} += {rng.choice(SIMD_CALLS + SHUFFLES * is_top).format(variable)};",
            ),
            (5 * is_top, "barriers", self._exchange),
            (1, "returns", self._return),
            (
                2 * bool(self._counters),
                None,
                lambda: f"if ({self._test()}) {rng.choice(['break', 'continue'])};",
            ),
            (depth, "branches", lambda: f"if ({self._test()}) {self._block(depth)}"),
            (
                depth / 2,
                "branches",
                lambda: f"if ({self._test()}) {self._block(depth)} else {self._block(depth)}",
            ),
            (depth / 3, "branches", lambda: self._switch(depth)),
            (depth, "loops", lambda: self._loop(depth)),
        )

    def _block(self, depth):
        self._depth += 1
        statements = [self._statement(depth - 1) for _ in range(self.random.randint(1, 3))]
        self._depth -= 1
        return f"{{ {' '.join(statements)} }}"

    def _positions(self):
        rng = self.random
        uses = (
            "a = a * 3 + {};",
            "b += bits(in[{} % n]);",
            "if (bits(in[i]) % 3) c += bits(in[min({}, n - 1)]);",
            "if (p.x & 1) a += {} < 40 ? bits(in[i]) : 1;",
        )
        return " ".join(rng.choice(uses).format(self._position(rng.randint(2, 5))) for _ in range(4))

    def _return(self):
        last = (
            f"shared[local] = {self._value(0)};"
            if "barriers" in self.has and self.random.random() < 0.5
            else ""
        )
        last += "hashes[i] ^= a;" * self.random.randrange(2)
        return f"if ({self._test()}) {{ {last} return; }}"

    def _record(self):
        rng = self.random
        stores = (
            f"records[own].{name} = {self._converted(type_)};"
            for name, type_ in rng.sample(list(self._members.items()), rng.randint(1, len(self._members)))
        )
        loads = " + ".join(f"bits(records[own].{self._member()})" for _ in range(3))
        if rng.random() < 0.3:
            return f"records[own] = table[{self._place()}];"
        return " ".join(stores) + f" hashes[i] += b; c += {loads};" * rng.randrange(2)

    def _atomic(self):
        if self.random.random() < 0.2:
            return "a += atomic_exchange_explicit((device atomic_uint*)hashes + i, b, memory_order_relaxed);"
        change = self.random.choice(["add", "add", "sub"])
        return f"atomic_fetch_{change}_explicit(sums + {self._value(0)} % 16, {self._value(0)}, memory_order_relaxed);"

    def _paint(self):
        channels = ", ".join(
            f"real({self._value(0)}) / 99" if self._texel == "float" else self._value(0) for _ in range(4)
        )
        return f"target.write({self._texel}4({channels}), uint2(p.x, p.z * size.y + p.y));"

    def _exchange(self):
        rng, barrier = self.random, "threadgroup_barrier(mem_flags::mem_threadgroup);"
        other = rng.choice(["count - 1 - local", "(local + 1) % count", "local / 2", "0", "b % count"])
        steps = f"shared[local] += {self._value(1)}; {barrier} a += shared[{other}]; {barrier}"
        reduction = f"{barrier} if (local < s && local + s < count) shared[local] += shared[local + s];"
        return rng.choice(
            [
                steps,
                f"for (uint turn = 0; turn < salt % 3 + 1; turn++) {{ {steps} {self._block(1)} }}",
                f"for (uint s = 64; s; s /= 2) {{ {reduction} }} {barrier} b += shared[0]; {barrier}",
            ]
        )

    def _switch(self, depth):
        rng = self.random
        labels = [*(f"case {case}" for case in rng.sample(range(6), rng.randint(1, 3))), "default"]
        cases = (
            f"{label}: {self._block(depth - 1)} {rng.choice(['break;', 'break;', ''])}" for label in labels
        )
        return f"switch ({self._value(0)} % 6) {{ {' '.join(cases)} }}"

    def _loop(self, depth):
        rng, counter = self.random, next(self._names)
        bound = rng.choice(["3", "salt % 4", f"{self._value(0)} % 5", "p.x % 3 + 1"])
        self._counters.append(counter)
        body = self._block(depth)
        self._counters.pop()
        loop = rng.choice(
            [
                f"for (; {counter} < end; {counter}++) {body}",
                f"do {body} while (++{counter} < end);",
                f"for ({counter} = p.x; {counter} < 40 * end; {counter} += 32) {body}",
                f"while (true) {{ if (++{counter} > end) break; {body} }}",
            ]
        )
        return f"{{ uint {counter} = 0; const uint end = {bound}; {loop} b += {counter}; }}"
