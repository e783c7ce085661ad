"""Seeded lines of kernels that know their group, with sums, fills, copies and tiny dispatches between them.

No dispatch races with itself, so every line has one right result.
"""

import random
from math import prod

import numpy as np

import metalloid as mt

MOST_THREADS, ARRAYS = 1 << 13, 4
KERNEL = """
kernel void {name}(device uint* to, const device uint* from, constant uint& salt{more},
                   uint3 p [[thread_position_in_grid]], uint3 size [[threads_per_grid]]{builtins}) {{
    uint i = (p.z * size.y + p.y) * size.x + p.x, n = size.x * size.y * size.z;
    {body}
}}
"""
BUILTINS = {
    "local": "uint {} [[thread_index_in_threadgroup]]",
    "sides": "uint3 {} [[threads_per_threadgroup]]",
    "own": "uint3 {} [[threadgroup_position_in_grid]]",
    "groups": "uint3 {} [[threadgroups_per_grid]]",
    "within": "ushort3 {} [[thread_position_in_threadgroup]]",
    "lane": "uint {} [[thread_index_in_simdgroup]]",
    "warp": "uint {} [[simdgroup_index_in_threadgroup]]",
    "WARPS": "uint {} [[simdgroups_per_threadgroup]]",
}
WAIT = "threadgroup_barrier(mem_flags::mem_threadgroup);"
COUNT, GROUP = "(sides.x * sides.y * sides.z)", "((own.z * groups.y + own.y) * groups.x + own.x)"
ATOMIC = "atomic_fetch_{}_explicit((device atomic_uint*)&to[{}], from[i] + salt, memory_order_relaxed)"
BLIND = [
    "to[i] = to[i] * 3 + from[i] + salt;",
    "to[i] = from[i ^ 1] * 5 + salt;",
    "to[n - 1 - i] ^= from[i] * 7;",
    "to[i] += from[0] * 3 + from[1];",
    "to[i] += from[from[i] % n];",
    "if (from[i] % 3) to[i] = salt; else if (i % 2) return; to[i] += 1;",
    "if (i == 0) { for (uint k = 0; k < 40; k++) to[0] = to[0] * 3 + from[k]; }",
    "uint v = from[i] % 64; while (v > 1) v = v * 2 / 3, to[i]++;",
    f"{ATOMIC.format('add', 'from[i] % 5')};",
    f"{ATOMIC.format('max', 'i / 8')};",
    f"to[i] = {ATOMIC.format('xor', 'i')} + 1;",
]
KNOWING = [
    f"to[i] = from[i] + local * 3 + {GROUP} * 1009 + {COUNT};",
    "to[i] += within.x + 5 * within.y + 31 * within.z + 101 * lane + 307 * warp + 1009 * WARPS;",
    "to[i] = simd_sum(from[i]) + simd_prefix_exclusive_sum(salt);",
    "if (from[i] % 4) to[i] = simd_max(from[i]);",
    f"chip[local] = from[i]; {WAIT} to[i] += chip[{COUNT} - 1 - local] + salt;",
    f"chip[local] = from[i]; {WAIT} if (local % 3 == 1) return; to[i] = chip[local / 2];",
    f"if ({GROUP} % 2) return; chip[local] = from[i]; {WAIT} to[i] = chip[(local + 1) % {COUNT}];",
    f"""chip[local] = from[i] + salt;
    for (uint apart = 1; apart < {COUNT}; apart *= 2) {{
        {WAIT}
        if (local % (2 * apart) == 0 && local + apart < {COUNT}) chip[local] += 3 * chip[local + apart];
    }}
    if (local == 0) to[{GROUP}] = chip[0];""",
    f"""uint sum = simd_sum(from[i]);
    if (lane == 0) chip[warp] = sum;
    {WAIT}
    if (local == 0) {{ for (uint k = 1; k < WARPS; k++) sum += chip[k]; to[{GROUP}] += sum; }}""",
    """to[i] = from[i] * 3; threadgroup_barrier(mem_flags::mem_device);
    uint first = to[i - within.x]; threadgroup_barrier(mem_flags::mem_device); to[i] += first;""",
]
# Threads, and those of a group.
LARGE = [
    (4096, 256),
    (4096, 64),
    (3000, 128),
    (8192, 1024),
    (960, 96),
    ((64, 48), (16, 8)),
    ((50, 37), (8, 8)),
]
LARGE += [((16, 12, 8), (8, 4, 2)), (4096, None), ((64, 64), None), (5001, None)]
TINY = [(1, 1), (32, 32), (48, 48), (64, 32), (256, 256), (100, None), ((9, 9), None), (1024, 1024)]


def _source(bodies, chooser):
    kernels = []
    for number, body in enumerate(bodies):
        is_given = "chip" in body and chooser.random() < 0.6
        kernels += KERNEL.format(
            name=f"kernel{number}",
            more=", threadgroup uint* chip" * is_given,
            builtins="".join(f", {form.format(name)}" for name, form in BUILTINS.items() if name in body),
            body="threadgroup uint chip[1024]; " * ("chip" in body and not is_given) + body,
        )
    return "#include <metal_stdlib>\nusing namespace metal;\n" + "".join(kernels)


class Line:
    """Ten seeds in a row share their two libraries."""

    def __init__(self, dev, seed):
        chooser, self._dev, self._seed = random.Random(seed // 10), dev, seed
        self._kernels = []
        for bodies in (
            chooser.sample(BLIND, 3) + chooser.sample(KNOWING, 3),
            chooser.sample(BLIND + KNOWING, 1),
        ):
            lib = dev.compile(source := _source(bodies, chooser))
            texts = source.split("kernel void")[1:]
            self._kernels += [(lib[f"kernel{at}"], "uint* chip" in text) for at, text in enumerate(texts)]
        chooser = random.Random(seed)
        usual, smallness = chooser.choice(LARGE), chooser.choice([0.1, 0.4, 0.4, 1])
        self._steps = [self._step(chooser, usual, smallness) for _ in range(chooser.randint(2, 7))]
        self._steps += chooser.choices(self._steps, k=chooser.randint(0, 2))
        self._inner_repeat, self._repeats = chooser.choice([0, 0, 3, 9]), (1, chooser.choice([2, 11, 70]))

    def _step(self, chooser, usual, smallness):
        target, source = chooser.sample(range(ARRAYS), 2)
        grid = chooser.choice(TINY if chooser.random() < smallness else [usual] * 30 + LARGE)
        count, start = prod(np.atleast_1d(grid[0])), chooser.choice([0, 0, 0, 1, 4])
        match chooser.choice(["call"] * 7 + ["fill", "copy", "advance"]):
            case "fill":
                dtype = chooser.choice([np.uint32, np.uint32, np.uint8, np.uint16])
                return lambda arrays, _: arrays[target].view(dtype)[start : start + count].fill(7)
            case "copy":
                return lambda arrays, _: arrays[target][start : start + count].copy_from(
                    arrays[source][:count]
                )
            case "advance":
                return lambda _, salts: salts["counter"].advance(start + 1)
        (kernel, takes_chip), salt = (
            chooser.choice(self._kernels),
            chooser.choice(["plain", "dial", "counter"]),
        )
        chip = [1024] * takes_chip
        return lambda arrays, salts: kernel(
            arrays[target], arrays[source], salts[salt], *chip, threads=grid[0], group_size=grid[1]
        )

    def results(self, record):
        """And the graph. Without `record`, the calls are direct."""
        start = np.random.default_rng(self._seed).integers(0, 2**32, (ARRAYS, MOST_THREADS + 4), np.uint32)
        arrays, graphs = [self._dev.array(each) for each in start], []
        salts = {"plain": 1234, "dial": mt.Variable(5), "counter": mt.Counter(20)}

        def repeatable(calls):
            if not record:
                return lambda repeat: [calls() for _ in range(repeat)]
            with record() as graph:
                calls()
            graphs.append(graph)
            return graph.run

        run = inner = repeatable(lambda: [step(arrays, salts) for step in self._steps])
        if self._inner_repeat:
            run = repeatable(lambda: (self._steps[-1](arrays, salts), inner(self._inner_repeat)))
        for repeat in self._repeats:
            run(repeat if not self._inner_repeat else min(repeat, 3))
            salts["dial"].value += 1
        return [*(each.numpy() for each in arrays), salts["counter"].value], graphs


def compare(dev, seed, record):
    """Gives the graph's explanation."""
    line = Line(dev, seed)
    (expected, _), (found, graphs) = line.results(None), line.results(record)
    explanation = graphs[-1].explain()
    np.testing.assert_equal(found, expected, err_msg=f"seed {seed}\n{explanation}")
    return explanation
