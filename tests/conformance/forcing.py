"""Turns schedules on at sizes that a test can afford, and gives the CPU and the checker a GPU's kind of plan."""

import json
import os
import random
from contextlib import contextmanager
from dataclasses import replace

import pytest

from metalloid import _graph
from metalloid._backends.base import MergeLimits
from metalloid._optimize.choices import Choices
from metalloid._optimize.schedules import overlapped, wavefront

# An H100, but with no more threadgroup memory than the CPU and the checker have.
LIKE_A_GPU = MergeLimits("ir", 1024, 256, 132, launch_work=200_000, chip_bytes=32 << 10, cache_bytes=50 << 20)
FAILURES = ("could not be analysed", "Not merged", "does not compile")


def force(graph, choices):
    """The one place where the tests give a graph its plan."""
    graph._adopt(graph._build(None, choices))


@contextmanager
def planned_as(dev, form=None, *, units=None, slab_threads=None, rows=None, **choices):
    """Gives a stand-in for `dev.record`, whose graphs are planned with these choices.

    `form` is that of another device. `slab_threads` is the fewest that a wavefront runs at a time, and `rows`
    are the cells that a thread of an overlapping tile may have.
    """
    merging = replace(LIKE_A_GPU, form=form) if form else dev._backend.merging
    if merging is None:
        pytest.skip("this device runs dispatches as they were recorded")

    @contextmanager
    def record():
        with dev.record() as graph:
            yield graph
        force(graph, Choices(**choices))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dev._backend, "merging", replace(merging, units=units or merging.units))
        patch.setattr(_graph, "_MAX_EAGER_DEPTH", 0)  # or each graph would be planned twice
        if slab_threads:
            patch.setattr(wavefront, "_MIN_THREADS", slab_threads)
            patch.setattr(wavefront, "_SPARSE_SHARE", 100)
        if rows:
            patch.setattr(overlapped, "_ROWS", rows)
        yield record


def planned_at_random(dev, seed, form=None):
    """METALLOID_TEST_CHOICES overrides what it names, as in '{"stencils": null, "shape": 0, "rows": null}'."""
    chooser = random.Random(f"plan {seed}")
    has_bands = (form or getattr(dev._backend.merging, "form", None)) != "ir"
    chosen = {
        "stencils": True,
        "units": chooser.choice([1, 2, 2, 3] if has_bands else [1, 4, 16, None]),
        "slab_threads": chooser.choice([1, 100, 300]),
        "shape": chooser.choice([0, 0, chooser.randrange(8), chooser.randrange(60)]),
        "depth": chooser.choice([1, 1, 0.3]),
        "tile": chooser.choice([0, 0, 0, 64, 512]),
        **{name: chooser.random() < 0.85 for name in ("one_group", "tails", "side_by_side", "spread")},
        "rows": chooser.choice([None, None, (3, 4, 6, 8)]),
    }
    return planned_as(dev, form, **chosen | json.loads(os.environ.get("METALLOID_TEST_CHOICES", "{}")))
