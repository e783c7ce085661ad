"""The kernel that GPUs get for a merged launch, run under the checker."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from conformance.random_graphs import compare, library_source

import metalloid as mt
from metalloid._backends.base import MergeLimits
from metalloid._optimize import plan
from metalloid._optimize.schedules.tiles import TileFinder

LIKE_A_GPU = MergeLimits(
    "source", 1024, 256, units=100, launch_work=200_000, chip_bytes=32 << 10, cache_bytes=1 << 25
)
MIRROR = """
kernel void mirror(device float* to, const device float* from, uint i [[thread_position_in_grid]]) {
    to[i] = from[i ^ 511];
}"""


@pytest.fixture(params=["source", "ir"])
def checker(request, monkeypatch):
    dev = mt.device("check")
    monkeypatch.setattr(dev._backend, "merging", replace(LIKE_A_GPU, form=request.param))
    dev.findings.clear()
    yield dev
    dev.findings.clear()


def errors(dev):
    return [finding for finding in dev.findings if finding.severity == "error"]


def mirror_twice(dev):
    lib, a, b = dev.compile(MIRROR), dev.array(np.arange(4096, dtype=np.float32)), dev.zeros(4096)
    with dev.record() as graph:
        lib.mirror(b, a, threads=4096)
        lib.mirror(a, b, threads=4096)
    graph.run()
    assert graph.launches == 1
    return a.numpy()


@pytest.mark.slow
def test_random_merged_kernels_give_the_same_bits_and_do_not_race(checker, merge_seed):
    lib = checker.compile(library_source(merge_seed))
    assert sum(compare(checker, lib, 1000 * merge_seed + 500 + number) for number in range(6)) > 0
    assert not errors(checker)


def test_tiles_that_hold_the_dependences_are_clean(checker):
    np.testing.assert_array_equal(mirror_twice(checker), np.arange(4096))
    assert not errors(checker)


@pytest.mark.parametrize("mistake", [{"tile": 256}, {"barriers": False}])
def test_the_checker_would_see_a_wrong_plan(checker, monkeypatch, mistake):
    find = TileFinder._find
    monkeypatch.setattr(
        TileFinder,
        "_find",
        lambda *given: (found := find(*given))._replace(tiles=found.tiles._replace(**mistake)),
    )
    mirror_twice(checker)
    assert {finding.kind for finding in errors(checker)} == {"race"}


def test_a_launch_keeps_within_the_buffers_that_a_kernel_may_have(checker):
    count = 41 if checker._backend.merging.form == "source" else 101
    lib, arrays = checker.compile(MIRROR), [checker.zeros(512) for _ in range(count)]
    arrays[0].write(np.arange(512, dtype=np.float32))
    with checker.record() as graph:
        for source, target in pairwise(arrays):
            lib.mirror(target, source, threads=512)
    graph.run()
    np.testing.assert_array_equal(arrays[-1].numpy(), np.arange(512))
    assert graph.launches == 2


def test_a_graph_too_large_to_analyse_runs_unmerged(checker, monkeypatch):
    budget = plan.Budget
    monkeypatch.setattr(plan, "Budget", lambda *_: replace(budget(), work=10_000))
    lib, a, b = checker.compile(MIRROR), checker.zeros(4096), checker.zeros(4096)
    with checker.record() as graph:
        lib.mirror(b, a, threads=4096)
        lib.mirror(a, b, threads=4096)
    assert graph.launches == 2
    assert "too much work to analyse" in graph.explain()
