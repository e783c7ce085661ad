"""Random graphs give the bits of the direct calls, in every buffer, whichever plan they are given.

`--merge-seeds 100:400` tries those seeds. The checker merges nothing by itself, so it is given the GPUs' plans.
"""

import random_groups
import random_stencils
import stencil_runs
from forcing import FAILURES, planned_as, planned_at_random


def form_for(dev, seed):
    """None for the device's own."""
    return None if dev._backend.merging else "source" if seed % 4 == 3 else "ir"


def test_random_stencils(dev, merge_seed):
    seed = merge_seed + 1  # the first is quick to compile
    form = form_for(dev, seed)
    with planned_at_random(dev, seed, form) as record:
        form = dev._backend.merging.form
        job = random_stencils.Job(seed, is_long=form != "ir", has_textures=form != "source")
        explanation = stencil_runs.compare(dev, job, record)
    assert not any(failure in explanation for failure in FAILURES), explanation


def test_random_kernels_with_groups(dev, merge_seed):
    for seed in range(5 * merge_seed, 5 * merge_seed + (5 if merge_seed else 2)):
        form = form_for(dev, seed)
        with planned_at_random(dev, seed, form) if seed % 2 else planned_as(dev, form) as record:
            explanation = random_groups.compare(dev, seed, record)
        assert not any(failure in explanation for failure in FAILURES), explanation
