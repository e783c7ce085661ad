"""Random control flow around SIMD-group functions, against an interpreter that follows each lane.

The rule (docs/language.md): a call covers the lanes that reach it in the same round of every loop around it.
"""

import itertools
import random

import numpy as np

LANES, KERNELS = 32, 12
CALLS = {
    "simd_sum(key + 1)": lambda keys, on: np.full(LANES, (keys + 1)[on].sum()),
    "simd_broadcast_first(key)": lambda keys, on: np.full(LANES, keys[on][0]),
    "simd_prefix_inclusive_sum(1u)": lambda keys, on: np.cumsum(on),
    "simd_max(key)": lambda keys, on: np.full(LANES, keys[on].max()),
}


class Lanes:
    """`left[how]` has the lanes that have jumped by break, continue or return, and are yet to arrive."""

    def __init__(self, keys):
        self.keys, self.hash, self.values = keys, np.zeros(LANES, np.uint64), {}
        self.left = {how: np.zeros(LANES, bool) for how in ("break", "continue", "return")}

    def collecting(self, how, run, on):
        outer, self.left[how] = self.left[how], np.zeros(LANES, bool)
        through = run(self, on)
        jumped, self.left[how] = self.left[how], outer
        return through, jumped

    def set(self, name, value, on):
        self.values[name] = np.where(on, value, self.values.get(name, 0))


class Writer:
    """Each method gives source, and a function from the lanes that enter it to those that reach its end."""

    def __init__(self, seed):
        self.random, self.names = random.Random(seed), (f"v{n}" for n in itertools.count())

    def test(self, loops):
        """It often rests on the loop's own flag or count, so that LLVM can tell where a branch will lead."""
        limit, count = self.random.randrange(1, 4), loops[-1][0] if loops else None
        if loops and self.random.random() < 0.35:
            flag = loops[-1][1]
            return flag, lambda lanes: lanes.values[flag] != 0
        if loops and self.random.random() < 0.6:
            return f"key % 4 == {count}", lambda lanes: lanes.keys % 4 == lanes.values[count]
        return f"key % 5 < {limit}", lambda lanes: lanes.keys % 5 < limit

    def call(self, loops):
        text, result = self.random.choice(list(CALLS.items()))
        test, holds = self.test(loops) if self.random.random() < 0.3 else ("true", lambda lanes: True)

        def run(lanes, on):
            makes = on & holds(lanes)
            given = np.where(makes, result(lanes.keys, makes), 0) if makes.any() else 0
            lanes.hash = np.where(on, (lanes.hash * 31 + np.uint64(given)) % 2**32, lanes.hash)
            return on

        return f"hash = hash * 31 + ({test} ? {text} : 0);", run

    def jump(self, how):
        def run(lanes, on):
            lanes.left[how] = lanes.left[how] | on
            return on & False

        return "return true;" if how == "return" else f"{how};", run

    def raise_flag(self, loops):
        flag = loops[-1][1]
        return f"{flag} = true;", lambda lanes, on: lanes.set(flag, 1, on) or on

    def branch(self, loops, depth):
        (test, holds), (then, first) = self.test(loops), self.block(loops, depth - 1, may_jump=True)
        otherwise, second = self.block(loops, depth - 1 if self.random.random() < 0.3 else -1)

        def run(lanes, on):
            taken = on & holds(lanes)
            return first(lanes, taken) | second(lanes, on & ~taken)

        return f"if ({test}) {then} else {otherwise}", run

    def helper(self, loops, depth):
        """A lambda that says whether to stop."""
        text, body = self.block([], depth - 1)
        stop, stopping = self.jump("break" if loops else "return")

        def run(lanes, on):
            through, returned = lanes.collecting("return", body, on)
            stopping(lanes, returned)
            return through

        return f"if ([&] {{ {text} return false; }}()) {stop}", run

    def loop(self, loops, depth):
        count, flag, form = next(self.names), next(self.names), self.random.randrange(3)
        text, body = self.block([*loops, (count, flag)], depth - 1, may_jump=True)

        def rounds(lanes, on):
            ended = on & False
            for number in range(4):
                lanes.set(count, number, on)
                on = np.logical_or(*lanes.collecting("continue", body, on))
                ended, on = ended | (on & (lanes.values[flag] != 0)), on & (lanes.values[flag] == 0)
            return ended | on

        def run(lanes, on):
            lanes.set(flag, 0, on)
            return np.logical_or(*lanes.collecting("break", rounds, on))

        forms = (
            f"for (uint {count} = 0; {count} < 4 && !{flag}; {count}++) {text}",
            f"uint {count} = 0; do {text} while (++{count} < 4 && !{flag});",
            f"uint {count} = -1; while (true) {{ if (++{count} == 4 || {flag}) break; {text} }}",
        )
        return f"{{ bool {flag} = false; {forms[form]} }}", run

    def block(self, loops, depth, *, may_jump=False):
        parts = []
        for _ in range(self.random.randrange(1, 3) if depth >= 0 else 0):
            nested = self.random.choices((self.branch, self.loop, self.helper, None), (5, 3, 1, 2))[0]
            parts.append(nested(loops, depth) if nested and depth else self.call(loops))
        if may_jump and loops and self.random.random() < 0.4:
            parts.append(self.raise_flag(loops))
        if may_jump and self.random.random() < 0.4:
            parts.append(
                self.jump(self.random.choice(["break", "break", "continue"] * bool(loops) + ["return"]))
            )

        def run(lanes, on):
            for _, part in parts:
                on = part(lanes, on)
            return on

        return f"{{ {' '.join(text for text, _ in parts)} }}", run


def test_lanes_meet_as_the_source_says(dev, merge_seed):
    written = [Writer(KERNELS * merge_seed + number).loop([], 4) for number in range(KERNELS)]
    lib = dev.compile(
        "#include <metal_stdlib>\nusing namespace metal;\n"
        + "".join(
            f"""kernel void k{number}(device uint* out, const device uint* keys, uint i [[thread_position_in_grid]]) {{
                uint key = keys[i], hash = 0;
                [&] {{ {text} return false; }}();
                out[i] = hash + simd_sum(1u);
            }}\n"""
            for number, (text, _) in enumerate(written)
        )
    )
    keys = np.random.default_rng(merge_seed).integers(0, 20, 64, dtype=np.uint32)
    for number, (text, run) in enumerate(written):
        group_size = 52 if number % 3 == 0 else 64
        out, expected = dev.zeros(group_size, np.uint32), []
        lib[f"k{number}"](out, keys, threads=group_size, group_size=group_size)
        for first in (0, LANES):
            lanes, on = Lanes(keys[first : first + LANES]), np.arange(first, first + LANES) < group_size
            run(lanes, on)
            expected += list((lanes.hash + np.uint64(on.sum()))[on] % 2**32)
        np.testing.assert_array_equal(out.numpy(), expected, err_msg=text)
