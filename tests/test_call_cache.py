"""Repeated direct calls take the short way, however their arguments and grid are spelt."""

import numpy as np
import pytest

import metalloid as mt

SOURCE = "kernel void add(device int* a, constant int& k, uint i [[thread_position_in_grid]]) { a[i] += k; }"
CALLS = {
    "in order": lambda add, a: add(a, 1, threads=4),
    "by name": lambda add, a: add(a, k=1, threads=4),
    "with None": lambda add, a: add(a, 1, threads=4, groups=None),
    "by name in groups": lambda add, a: add(k=1, a=a, groups=2, group_size=2),
    "a NumPy count": lambda add, a: add(a, 1, threads=np.int64(4)),
    "a tensor": lambda add, a: add(Foreign(a), 1, threads=4),
}


class Foreign:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("spelling", CALLS)
def test_later_calls_are_not_submitted_the_long_way(spelling, monkeypatch):
    cpu = mt.device("cpu")
    add, a, submitted = cpu.compile(SOURCE).add, cpu.zeros(4, np.int32), []
    for _ in range(3):
        CALLS[spelling](add, a)
    monkeypatch.setattr(cpu._backend, "submit", submitted.append)
    CALLS[spelling](add, a)
    assert (submitted, a.numpy().tolist()) == ([], [4] * 4)


def test_a_route_does_not_hide_a_wrong_grid():
    cpu = mt.device("cpu")
    add, a = cpu.compile(SOURCE).add, cpu.zeros(4, np.int32)
    for _ in range(3):
        add(a, 1, threads=4)
    for extra in ({"groups": 2}, {"groups": None, "grid": None}, {"groups": None, "group_size": 2000}):
        with pytest.raises(mt.ArgumentError):
            add(a, 1, threads=4, **extra)
