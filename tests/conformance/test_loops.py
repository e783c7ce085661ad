"""`dev.repeat`, `until=` and `dev.when`, against what Python's `for`, `while` and `if` would do."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import metalloid as mt

SOURCE = """
#include <metal_stdlib>
using namespace metal;
#define THREAD uint i [[thread_position_in_grid]]

kernel void add(device int* a, constant int& k, THREAD) { a[i] += k; }
kernel void reach(const device int* a, constant int& limit, device uchar* flag) { *flag = *a >= limit; }
kernel void mix_in(device uint* hash, constant int& k, THREAD) { hash[i] = hash[i] * 31 + uint(k) + i; }
kernel void toss(const device uint* hash, constant uint& odds, device uint* flag) { *flag = (*hash >> 3) % odds == 0; }
kernel void brighten(texture2d<float, access::read_write> t, uint2 at [[thread_position_in_grid]]) {
    t.write(t.read(at) + 1, at);
}
kernel void give_up(device int* a, device uchar* flag) {
    assert(++*a < 5);
    *flag = *a > 5;
}

struct State { float residual; uint done; };
kernel void halve(device State& state) {
    state.residual /= 2;
    state.done = state.residual < 1;
}
"""


@pytest.fixture(scope="module")
def lib(dev):
    return dev.compile(SOURCE)


@pytest.fixture(params=[True, False], ids=["optimized", "as recorded"])
def record(dev, request):
    return lambda: dev.record(optimize=request.param)


def test_loops_nest_and_each_counter_starts_at_zero(dev, lib, record):
    a = dev.zeros(3, np.int32)
    with record() as graph, dev.repeat(4) as outer:
        lib.add(a[0:1], outer, threads=1)
        with dev.repeat(5) as inner:
            lib.add(a[1:2], inner, threads=1)
        lib.add(a[2:3], inner, threads=1)
    graph.run(repeat=2)
    assert a.numpy().tolist() == [2 * 6, 2 * 4 * 10, 2 * 4 * 5]
    assert (outer.value, inner.value, graph.dispatches) == (4, 5, 28)


def test_a_loop_stops_before_the_pass_that_finds_its_flag_set(dev, lib, record):
    a, done, limit = dev.zeros(300, np.int32), dev.zeros(1, bool), mt.Variable(0)
    with record() as graph:
        a.fill(0)
        done.fill(False)
        with dev.repeat(200, until=done) as k:
            lib.add(a, 1, threads=300)
            lib.reach(a, limit, done.view(np.uint8), threads=1)
            lib.add(a, 1, threads=300)  # still runs in the pass that sets the flag
    for limit.value, passes in ((1, 1), (77, 39), (3, 2), (399, 200), (10**6, 200), (64, 33)):
        graph.run()
        assert (k.value, set(a.numpy())) == (passes, {2 * passes})


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint64])
def test_any_bit_sets_a_flag(dev, lib, dtype):
    a, flag, step = dev.zeros(1, np.int32), dev.zeros(3, dtype)[1], mt.Counter()
    with dev.record() as graph:
        lib.add(a, 1, threads=1)
        step.advance()
    graph.run(repeat=5, until=flag)
    flag.fill(np.iinfo(dtype).max // 2 + 1)
    graph.run(repeat=5, until=flag)
    assert (a.item(), step.value) == (5, 5)


def test_a_run_until_a_field_can_be_recorded_and_the_limit_costs_nothing(dev, lib):
    state, passes = dev.zeros(1, lib.dtype("State")), mt.Counter()
    with dev.record() as step:
        lib.halve(state, threads=1)
        passes.advance()
    with dev.record() as solve:
        state["residual"].fill(1000)
        state["done"].fill(0)
        step.run(repeat=10**15, until=state["done"])
    solve.run(repeat=3)
    assert (passes.value, state["residual"].item()) == (30, 1000 / 1024)


def test_a_condition_is_tested_once_though_its_block_clears_the_flag(dev, lib, record):
    a, flag, odd = dev.zeros(40, np.int32), dev.zeros(1, np.uint32), dev.zeros((5, 3), np.int16)
    copied = dev.zeros(40, np.int32)
    with record() as graph, dev.when(flag):
        flag.fill(0)
        lib.add(a, 2, threads=40)
        odd.fill([1, 2, 3])
        copied.copy_from(a)
    graph.run(repeat=3)
    assert not (a.numpy().any() or odd.numpy().any())
    flag.fill(1)
    graph.run(repeat=3)
    assert (set(copied.numpy()), odd.numpy().tolist()) == ({2}, [[1, 2, 3]] * 5)
    assert "when a flag is set:" in graph.explain()


@pytest.mark.parametrize("side", [8, 7], ids=["whole groups", "edge groups"])
def test_textures_behind_a_flag(dev, lib, side):
    image, a, done = (
        dev.texture(shape=(side, side), format="r32float"),
        dev.zeros(1, np.int32),
        dev.zeros(1, np.uint8),
    )
    with dev.record() as graph:
        lib.brighten(image, threads=image, group_size=(4, 4))
        lib.add(a, 1, threads=1)
        lib.reach(a, 6, done, threads=1)
    graph.run(repeat=50, until=done)
    assert set(image.numpy().flat) == {6}


def test_a_counter_that_is_set_in_a_recording_is_set_again_by_each_pass(dev, lib, record):
    a, n = dev.zeros(1, np.int32), mt.Counter(7)
    with record() as graph:
        for _ in range(3):
            n.value = 10
            lib.add(a, n, threads=1)
            n.advance()
    assert n.value == 7
    graph.run(repeat=4)
    assert (a.item(), n.value) == (120, 11)


def test_an_inner_graph_is_left_as_it_was_recorded(dev, lib):
    a = dev.zeros(256, np.int32)
    launches = []
    for optimize in (False, True):
        with dev.record(optimize=optimize) as inner:
            lib.add(a, 1, threads=256)
            lib.add(a, 2, threads=256)
        with dev.record() as outer:
            inner.run()
        outer.run()
        launches.append(outer.launches)
    assert (launches, set(a.numpy())) == ([2, 2 if dev.name == "check" else 1], {6})


def test_a_profile_counts_only_what_ran(dev, lib):
    a, done, never = dev.zeros(1, np.int32), dev.zeros(1, np.uint8), dev.zeros(1, np.uint8)
    with dev.record(merge=False) as graph:
        lib.add(a, 1, threads=1)
        with dev.when(never):
            lib.mix_in(a.view(np.uint32), 1, threads=1)
        lib.reach(a, 21, done, threads=1)
    with mt.profile() as profile:
        graph.run(repeat=1000, until=done)
    counts = {name: each.count for name, each in profile.kernels.items()}
    assert (counts["add"], counts["reach"], "mix_in" in counts) == (21, 21, False)


def test_a_failed_assert_ends_a_loop_whose_flag_is_never_set(dev, lib):
    if dev.name == "metal":
        pytest.skip("Metal does not check asserts")
    a, done = dev.zeros(1, np.int32), dev.zeros(1, np.uint8)
    with dev.record() as graph, dev.repeat(2**31 - 1, until=done) as passes:
        lib.give_up(a, done, threads=1)
    with pytest.raises(mt.KernelError, match=r"give_up\(\): an assert failed"):
        graph.run()
    assert 5 <= a.item() == passes.value < 2**31 - 1


def test_nothing_is_tuned_by_runs_that_make_no_pass(dev, lib):
    a, done = dev.zeros(1, np.int32), dev.zeros(1, np.uint8)
    with dev.record() as graph:
        lib.add(a, 1, threads=1)
        lib.reach(a, 3, done, threads=1)
    graph.run(repeat=9, until=done)
    assert graph.tune().seconds is None


def test_threads_run_loops_of_their_own(dev, lib):
    def solve(limit):
        a, done = dev.zeros(1, np.int32), dev.zeros(1, np.uint8)
        with dev.record() as graph, dev.repeat(1000, until=done) as passes:
            lib.add(a, 1, threads=1)
            lib.reach(a, limit, done, threads=1)
        graph.run()
        return passes.value, a.item()

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(solve, range(5, 11))) == [(limit, limit) for limit in range(5, 11)]


def test_mistakes_are_named(dev, lib):
    flag = dev.zeros(1, np.uint32)
    for block in (lambda: dev.repeat(3), lambda: dev.when(flag)):
        with pytest.raises(mt.ArgumentError, match="outside a recording"), block():
            pass
    with dev.record() as graph:
        lib.add(flag.view(np.int32), 1, threads=1)
        for block, message in (
            (lambda: dev.repeat(-1), "from 0 to"),
            (lambda: dev.repeat(2.0), "Pass an int"),
            (lambda: dev.repeat(2, until=True), "pass an array"),
            (lambda: dev.when(dev.zeros(2, np.int32)), "one integer or bool"),
            (lambda: dev.when(dev.zeros(1)), "float32"),
        ):
            with pytest.raises(mt.ArgumentError, match=message), block():
                pass
    graph.run()
    assert flag.item() == 1


class Model:
    """Follows a random program in Python."""

    def __init__(self):
        self.hash, self.flags, self.counters, self.log = np.arange(8, dtype=np.uint32), [0] * 3, [0] * 2, []

    def follow(self, program, passes):
        for kind, *rest in program:
            match kind, *rest:
                case "mix", source:
                    value = passes[-1] if source == "loop" else self.counters[source]
                    self.hash = (
                        self.hash * np.uint32(31) + np.uint32(value % 2**32) + np.arange(8, dtype=np.uint32)
                    )
                case "toss", flag, odds:
                    self.flags[flag] = int((self.hash[0] >> 3) % odds == 0)
                case "clear", flag:
                    self.flags[flag] = 0
                case "advance", counter, by:
                    self.counters[counter] += by
                case "set", counter, value:
                    self.counters[counter] = value
                case ("log",):
                    self.log.append(self.hash.tolist())
                case "when", flag, body:
                    self.follow(body if self.flags[flag] else [], passes)
                case "repeat", count, flag, body:
                    made = 0
                    while made < count and not (flag is not None and self.flags[flag]):
                        self.follow(body, [*passes, made])
                        made += 1
                    self.follow([("mix", "loop")], [made])


def random_program(rng, depth, *, in_loop=False):
    def command():
        flag, counter = rng.randrange(3), rng.randrange(2)
        if depth and rng.random() < 0.35:
            if rng.random() < 0.5:
                return "when", flag, random_program(rng, depth - 1, in_loop=in_loop)
            until = rng.choice([flag, flag, None])
            return "repeat", rng.choice([0, 1, 2, 5]), until, random_program(rng, depth - 1, in_loop=True)
        usual = [
            ("mix", "loop" if in_loop else counter),
            ("mix", counter),
            ("toss", flag, rng.choice([2, 3])),
        ]
        rare = [("clear", flag), ("advance", counter, rng.choice([1, -3])), ("set", counter, 4), ("log",)]
        return rng.choice(usual * 3 + rare)

    return [command() for _ in range(rng.randint(1, 4))]


@pytest.mark.parametrize("part", range(4))
@pytest.mark.slow_when_simulated
def test_random_programs(dev, lib, merge_seed, part):
    rng = random.Random(4 * merge_seed + part)
    for _ in range(4):
        program, until = random_program(rng, 3), rng.choice([None, 0])
        hash_, flags = dev.array(np.arange(8, dtype=np.uint32)), dev.zeros(3, np.uint32)
        counters, row, log = [mt.Counter(), mt.Counter()], mt.Counter(), dev.zeros((2000, 8), np.uint32)
        with dev.record(optimize=part == 0) as graph:
            record_program(dev, lib, program, None, (hash_, flags, counters, row, log))
        model = Model()
        for repeat in (1, 3):
            graph.run(repeat=repeat, until=None if until is None else flags[until])
            for _ in range(repeat):
                model.follow([] if until is not None and model.flags[until] else program, [])
        found = hash_.numpy().tolist(), flags.numpy().tolist(), [each.value for each in counters]
        assert found == (model.hash.tolist(), model.flags, model.counters), program
        assert log.numpy()[: row.value].tolist() == model.log, program


def record_program(dev, lib, program, passes, state):
    hash_, flags, counters, row, log = state
    for kind, *rest in program:
        match kind, *rest:
            case "mix", source:
                lib.mix_in(hash_, passes if source == "loop" else counters[source], threads=8)
            case "toss", flag, odds:
                lib.toss(hash_, odds, flags[flag], threads=1)
            case "clear", flag:
                flags[flag].fill(0)
            case "advance", counter, by:
                counters[counter].advance(by)
            case "set", counter, value:
                counters[counter].value = value
            case ("log",):
                log[row].copy_from(hash_)
                row.advance()
            case "when", flag, body:
                with dev.when(flags[flag]):
                    record_program(dev, lib, body, passes, state)
            case "repeat", count, flag, body:
                with dev.repeat(count, until=None if flag is None else flags[flag]) as made:
                    record_program(dev, lib, body, made, state)
                lib.mix_in(hash_, made, threads=8)
