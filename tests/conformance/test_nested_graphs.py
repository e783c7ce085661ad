"""Graphs that run graphs, to any depth."""

import numpy as np
import pytest

import metalloid as mt

SOURCE = "kernel void add(device int* a, constant int& k, uint i [[thread_position_in_grid]]) { a[i] += k; }"


@pytest.fixture(scope="module")
def add(dev):
    return dev.compile(SOURCE).add


def chain(dev, length, first, link):
    with dev.record() as graph:
        first()
    for _ in range(length - 1):
        before = graph
        with dev.record() as graph:
            link(before)
    return graph


def test_a_chain_of_a_thousand_graphs(dev, add):
    a = dev.zeros(4, np.int32)
    last = chain(dev, 1000, lambda: add(a, 3, threads=4), lambda before: (before.run(), add(a, 3, threads=4)))
    assert last._replay is None
    last.run()
    assert (last.dispatches, a.numpy().tolist()) == (1000, [3000] * 4)


def test_a_graph_recorded_inside_another_is_built_when_it_runs_alone(dev, add):
    a = dev.zeros(4, np.int32)
    with dev.record() as outer:
        with dev.record() as inner:
            add(a, 3, threads=4)
        inner.run(repeat=5)
    assert (inner._replay is None, outer._replay is None) == (True, False)
    outer.run()
    inner.run()
    assert (inner.launches, a.numpy().tolist()) == (1, [18] * 4)


def test_more_than_a_hundred_nested_loops_are_refused(dev, add):
    a = dev.zeros(4, np.int32)

    def link(before):
        before.run(repeat=2)
        a.fill(0)

    deepest = chain(dev, 101, lambda: add(a, 3, threads=4), link)
    assert deepest.dispatches == 2**100
    with pytest.raises(mt.ArgumentError, match="more than 100 recorded loops"), dev.record():
        deepest.run(repeat=2)
