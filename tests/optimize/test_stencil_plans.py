"""Which stencils are tiled in time on an H100, a CPU and Metal, and what is said of the others. Nothing is run."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from conformance.forcing import LIKE_A_GPU, planned_as

import metalloid as mt
from metalloid._backends.metal.device import MERGING as METAL
from metalloid._control.program import Program
from metalloid._listing import listing
from metalloid._optimize import replay
from metalloid._optimize.analysis import stencils
from metalloid._optimize.choices import Choices
from metalloid._optimize.plan import Plan
from metalloid._optimize.schedules import wavefront

H100 = replace(LIKE_A_GPU, chip_bytes=227 << 10)
SCHEDULES = Path(__file__).parents[1] / "conformance/schedules.metal"


@pytest.fixture(scope="module")
def styles(cpu):
    return cpu.load(Path(__file__).with_name("styles.metal"))


@pytest.fixture(scope="module")
def lib(cpu):
    return cpu.load(SCHEDULES)


def planned(cpu, merging, step, **choices):
    """A hundred steps, in words, and their obstacles."""
    with planned_as(cpu), cpu.record() as graph:  # which is then not built
        step()
    allocate = partial(cpu._backend.allocate, zeroed=True)
    commands = Program(graph._recording.commands, cpu._backend).commands
    plan = Plan(commands, merging, None, Choices(**choices), allocate, 1 << 30)
    lines = listing(plan.passes(100), "")
    return "\n".join([*lines, *(reason for reason, _ in plan.repeated.obstacles)])


def fdtd(dev, lib, n):
    step, groups = mt.Counter(), (-(-n // 16),) * 2
    fields = dev.zeros((n, n)), dev.zeros((n - 1, n)), dev.zeros((n, n - 1)), (n, n, 20, 30, 0.5, step)
    others = dev.zeros((n, n), np.uint8), dev.zeros(4), dev.zeros(100), dev.zeros((n, n))
    lib.update_h(*fields, groups=groups, group_size=(16, 16))
    lib.update_e(*fields, *others, groups=groups, group_size=(16, 16))
    step.advance()


def sor(dev, lib, n, name="sor"):
    u = dev.zeros((n, n))
    for colour in (0, 1):
        lib[name](u, n, colour, threads=n * n if name == "sor" else (n - 2) ** 2 // 2)


def upwind(dev, lib, n):
    a, b = dev.zeros((n, n)), dev.zeros((n, n))
    lib.upwind(b, a, n, threads=(n - 2, n - 2))
    lib.upwind(a, b, n, threads=(n - 2, n - 2))


@pytest.mark.parametrize("solver", [fdtd, sor, partial(sor, name="sor_half"), upwind])
def test_solvers_in_other_styles_are_tiled_without_tuning(cpu, styles, solver):
    assert "overlapping tiles" in planned(cpu, H100, lambda: solver(cpu, styles, 250))
    two_cores = replace(cpu._backend.merging, units=2)
    assert "wavefront over 1100 slabs" in planned(cpu, two_cores, lambda: solver(cpu, styles, 1100))


def test_a_log_whose_order_tiles_could_not_keep_ends_the_tiling(cpu, styles):
    def step():
        u, time = cpu.zeros((250, 250)), mt.Counter()
        for colour in (0, 1):
            styles.sor(u, 250, colour, threads=250 * 250)
        styles.stack(cpu.zeros(350), u, 250, time, threads=(250, 250))
        time.advance()

    assert "stack writes to 'log' in an order that tiles could not keep" in planned(cpu, H100, step)


def ping_pong(dev, kernel, side=256):
    a, b = dev.zeros((side, side), np.uint32), dev.zeros((side, side), np.uint32)
    kernel(b, a, threads=(side, side))
    kernel(a, b, threads=(side, side))


def test_a_stencil_that_fits_the_cache_gets_no_wavefront(cpu, lib):
    assert "wavefront" not in planned(cpu, cpu._backend.merging, lambda: ping_pong(cpu, lib.spread))


@pytest.mark.parametrize(("units", "is_ring"), [(1, False), (4, True)])
def test_a_wavefront_leaves_a_gap_for_every_unit_to_fill(cpu, styles, monkeypatch, units, is_ring):
    found, schedule = [], wavefront.schedule
    monkeypatch.setattr(wavefront, "schedule", lambda *given: found.append(schedule(*given)) or found[-1])
    merging = replace(cpu._backend.merging, units=units)
    assert "wavefront" in planned(cpu, merging, lambda: upwind(cpu, styles, 1100))
    assert {each.is_ring for each in found} == {is_ring}


def test_metal_tiles_in_time_only_if_tuning_asks(cpu, lib):
    step = partial(ping_pong, cpu, lib.spread, side=1100)
    assert "wavefront" not in planned(cpu, METAL, step)
    assert "× spread), as a wavefront" in planned(cpu, METAL, step, stencils=True)


def test_metals_wavefront_reads_no_field_as_constant(cpu, lib):
    found = planned(cpu, replace(METAL, units=2), lambda: ping_pong(cpu, lib.spread_constant), stencils=True)
    assert "wavefront" not in found
    assert "reads 'from' as constant" in found


def test_metals_wavefront_keeps_to_one_library_after_a_copy(cpu, lib):
    other = cpu.compile(SCHEDULES.read_text().replace("5 * from", "7 * from"))

    def step():
        a, b = cpu.zeros((256, 256), np.uint32), cpu.zeros((256, 256), np.uint32)
        b.copy_from(a)
        lib.spread(a, b, threads=(256, 256))
        other.spread(b, a, threads=(256, 256))

    found = planned(cpu, replace(METAL, units=2), step, stencils=True)
    assert "2 × spread" not in found
    assert "another library" in found


def test_tiles_that_would_not_pay_are_named_as_such(cpu, lib):
    found = planned(cpu, replace(H100, chip_bytes=3000), lambda: ping_pong(cpu, lib.spread))
    assert "overlapping" not in found
    assert "graph.tune() would try it" in found


def test_a_field_beyond_32_bit_offsets_is_not_tiled(cpu, lib, monkeypatch):
    assert "overlapping" in planned(cpu, H100, lambda: ping_pong(cpu, lib.spread))
    monkeypatch.setattr(stencils, "_MAX_BYTES", 1 << 17)
    assert "too large for 32-bit offsets" in planned(cpu, H100, lambda: ping_pong(cpu, lib.spread))


def test_a_graph_that_cannot_have_its_mirrors_runs_untiled(cpu, lib, monkeypatch):
    monkeypatch.setattr(replay, "_MIRRORS_SHARE", cpu.limits.max_buffer_bytes)
    a, b = cpu.array(np.ones((128, 128), np.uint32)), cpu.zeros((128, 128), np.uint32)
    with planned_as(cpu, "ir", stencils=True) as record:
        with record() as graph:
            lib.spread(b, a, threads=(128, 128))
            lib.spread(a, b, threads=(128, 128))
        graph.run(repeat=4)
        assert "Not tiled in time, since its mirrors would take more than 1 bytes" in graph.explain()
    np.testing.assert_array_equal(a.numpy(), 9**8)
