"""graph.tune() keeps the fastest plan, and leaves everything else as it was. The clock here is a made-up one."""

from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import metalloid as mt
from metalloid._optimize import choices, tuning

COUNT = 2000


@pytest.fixture(scope="module")
def lib(dev):
    return dev.load(Path(__file__).with_name("schedules.metal"))


@pytest.fixture(autouse=True)
def own_choices(monkeypatch):
    """So that no later run of the tests starts with what these have tuned."""
    key, run = choices._key, np.random.default_rng().bytes(16).hex()
    monkeypatch.setattr(choices, "_key", lambda *given: [*key(*given), run])


@pytest.fixture
def clock(dev, monkeypatch):
    """Each wait takes as long as `clock.step` says. Only the two likeliest changes are tried."""
    if dev._backend.merging is None:
        pytest.skip("this device runs dispatches as they were recorded")
    clock, build = SimpleNamespace(now=0.0, step=lambda choices: 0.02), mt.Graph._build

    def timed_build(graph, until, chosen):
        program = build(graph, until, chosen)
        run = program.run

        def timed_run(*given):
            run(*given)
            clock.now += clock.step(chosen)

        program.run = timed_run
        return program

    changes = list(tuning._changes())[:2]
    monkeypatch.setattr(mt.Graph, "_build", timed_build)
    monkeypatch.setattr(tuning, "_changes", lambda: changes)
    monkeypatch.setattr(tuning, "perf_counter", lambda: clock.now)
    return clock


class Job:
    def __init__(self, dev, lib, **options):
        self.a, self.b, self.log = (dev.array(np.arange(COUNT, dtype=np.uint32)) for _ in range(3))
        self.image, self.step = dev.texture(np.ones((8, 8), np.float32)), mt.Counter(3)
        with dev.record(**options) as self.graph:
            lib.add(self.a, self.step, threads=COUNT)
            lib.add(self.a, 1, threads=COUNT)
            self.b[5:].copy_from(self.a[5:])
            self.log[:9].fill(4)
            lib.paint(self.image, threads=(8, 8))
            self.step.advance()

    def state(self):
        return [*(each.numpy() for each in (self.a, self.b, self.log, self.image)), self.step.value]


@pytest.mark.parametrize("unmerged_seconds", [0.01, 0.04])
def test_the_fastest_plan_is_kept_and_found_again(dev, lib, clock, unmerged_seconds):
    clock.step = lambda chosen: 0.02 if chosen is None or chosen.merge else unmerged_seconds
    job, untuned = Job(dev, lib), Job(dev, lib)
    before, result, is_better = job.state(), job.graph.tune(), unmerged_seconds < 0.02
    np.testing.assert_equal(job.state(), before)
    assert (result.seconds, result.speedup) == pytest.approx((0.01, 2) if is_better else (0.02, 1))
    assert "nothing merged" in str(result)
    for graph in (job.graph, Job(dev, lib).graph):
        assert ("merged (" not in graph.explain()) == ("chosen by tune()" in graph.explain()) == is_better
    for each in (job, untuned):
        each.graph.run(repeat=3)
    np.testing.assert_equal(job.state(), untuned.state())


@pytest.mark.parametrize("runs", [0, 9])
def test_ctrl_c_leaves_the_data_and_the_plan(dev, lib, clock, runs):
    job, numbers = Job(dev, lib), count()
    before, explanation = job.state(), job.graph.explain()

    def interrupt(_):
        if next(numbers) == runs:
            raise KeyboardInterrupt
        return 0.02

    clock.step = interrupt
    with pytest.raises(KeyboardInterrupt):
        job.graph.tune()
    np.testing.assert_equal(job.state(), before)
    assert job.graph.explain() == Job(dev, lib).graph.explain() == explanation


def test_other_tiles_are_tried_even_if_the_first_lose():
    unmerged = choices.Choices(merge=False, stencils=False)
    tried = [unmerged._replace(**changed) for _, changed in tuning._changes()]
    assert choices.Choices(stencils=True, shape=1) in tried
    assert choices.Choices(stencils=False) in tried


def test_tuning_ends_when_its_time_is_up(dev, lib, clock):
    assert "Timed 1 plan," in str(Job(dev, lib).graph.tune(seconds=0.01))


@pytest.mark.parametrize("option", ["merge", "optimize"])
def test_there_is_nothing_to_tune_where_nothing_is_planned(dev, lib, option):
    graph = Job(dev, lib, **{option: False}).graph
    result = graph.tune()
    assert (result.seconds, result.speedup) == (None, 1)
    assert str(result).startswith("Nothing to tune")
    assert "tune()" not in graph.explain()


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), "3", True])
def test_seconds_must_be_a_number_above_zero(cpu, seconds):
    with cpu.record() as graph:
        pass
    with pytest.raises(mt.ArgumentError, match="Pass a number above 0"):
        graph.tune(seconds)
