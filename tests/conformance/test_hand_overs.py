"""Data that groups hand on through an atomic. tests/msl/test_fences.py looks at the code, since x86 hides a fault."""

from pathlib import Path

import numpy as np
import pytest

WAYS = [
    "after_barrier",
    "after_simd_barrier",
    "after_fence",
    "by_compare_exchange",
    "of_atomics",
    "in_recursion",
]


@pytest.fixture(scope="module")
def lib(dev):
    return dev.load(Path(__file__).with_name("hand_overs.metal"))


@pytest.mark.parametrize("way", WAYS)
def test_the_last_group_sees_what_the_others_wrote(dev, lib, way, standin_model):
    if dev.name == "metal" and not standin_model:
        pytest.skip("Apple promises this only for coherent(device) buffers, after a fence")
    groups, rounds = (500, 200) if dev.name.startswith("cuda") else (40, 3)
    parts, ticket = dev.zeros(groups, np.uint32), dev.zeros(65, np.uint32)
    totals = dev.zeros(rounds, np.uint32)
    for round_ in range(rounds):  # each leaves values that the next must not see
        ticket.fill(0)
        lib[way](parts, ticket, totals[round_ : round_ + 1], round_, groups=groups, group_size=64)
    np.testing.assert_array_equal(totals.numpy(), np.arange(groups).sum() + groups * np.arange(rounds))
