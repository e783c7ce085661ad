import math

import numpy as np
import pytest

from metalloid._demos import DEMOS, grayscale, heat, latency, plasma, solve, sort, waves


@pytest.fixture(autouse=True)
def no_warnings_either(no_error_findings):
    yield
    assert not no_error_findings, "\n".join(map(str, no_error_findings))


def test_latency(dev):
    outcome = latency.run(dev, count=1000, passes=300)
    assert outcome.correct, outcome.evidence
    if dev.name == "check":
        assert (outcome.times, outcome.notes) == (None, ())
    else:
        assert "round trip" in outcome.notes[0]


@pytest.mark.parametrize("count", [2, 3, 1000, 1025])
def test_sort_of_any_length(dev, count):
    outcome = sort.run(dev, count=count)
    assert outcome.correct, outcome.evidence


@pytest.mark.parametrize(("side", "steps"), [(3, 2), (50, 31), (64, 200)])
def test_heat(dev, side, steps):
    outcome = heat.run(dev, side=side, steps=steps)
    assert outcome.correct, outcome.evidence


@pytest.mark.parametrize(("side", "steps"), [(16, 2), (45, 61)])
def test_waves(dev, side, steps):
    outcome = waves.run(dev, side=side, steps=steps)
    assert outcome.correct, outcome.evidence


@pytest.mark.parametrize("side", [2, 19])
def test_solve(dev, side):
    outcome = solve.run(dev, side=side)
    assert outcome.correct, outcome.evidence


@pytest.mark.parametrize(("side", "passes"), [(1, 1), (67, 5)])
@pytest.mark.slow
def test_grayscale(dev, side, passes):
    outcome = grayscale.run(dev, side=side, passes=passes)
    assert outcome.correct, outcome.evidence
    if outcome.times:
        assert "fragment pass" in outcome.notes[0]
        assert "read_write" in outcome.notes[2]


@pytest.mark.parametrize(("dtype", "level"), [(np.uint8, 200), (np.uint16, 200 * 257)])
def test_grayscale_loads_a_picture_at_its_brightness(tmp_path, dtype, level):
    pillow = pytest.importorskip("PIL.Image")
    pillow.fromarray(np.full((3, 5), level, dtype)).save(tmp_path / "picture.png")
    pixels = grayscale.load_picture(tmp_path / "picture.png")
    np.testing.assert_array_equal(pixels, np.broadcast_to([200, 200, 200, 255], (3, 5, 4)))


@pytest.mark.slow
def test_plasma(dev):
    outcome = plasma.run(dev, particles=19_999, cells=100, steps=150)
    assert outcome.correct, outcome.evidence
    assert "20,000 particles" in outcome.job


@pytest.mark.parametrize("cells", [33, 256, 1000])
def test_plasma_step_against_numpy(dev, cells):
    particles = 4000
    simulation = plasma.Simulation(dev, particles, cells, steps=1)
    simulation.restart()
    x = (cells * np.random.default_rng(0).random(particles) ** 2).astype(np.float32)
    x[:2] = 0, cells
    simulation.position.write(x)
    v = simulation.velocity.numpy()
    simulation.step()

    centres = np.arange(cells) + 0.5
    distance = np.abs((x[:, None] - centres + cells / 2) % cells - cells / 2)
    weights = np.where(distance < 0.5, 0.75 - distance**2, 0.5 * np.maximum(1.5 - distance, 0) ** 2)
    charge = (1 - weights.sum(axis=0) * cells / particles) * plasma.LENGTH / cells
    field = np.cumsum(charge) - charge / 2
    field -= field.mean()
    np.testing.assert_allclose(simulation.electrons.numpy(), weights.sum(axis=0), rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(simulation.field.numpy(), field, atol=2e-5)
    np.testing.assert_allclose(simulation.velocity.numpy(), v - plasma.DT * weights @ field, atol=1e-5)
    np.testing.assert_allclose(simulation.amplitudes(), 2 * abs(np.fft.rfft(field)[1]) / cells, rtol=1e-4)


def test_theory_gives_the_closed_form_for_cold_beams():
    assert plasma.theoretical_growth_rate(thermal_speed=0) == pytest.approx(1 / math.sqrt(8))


@pytest.mark.parametrize("amplitude", [0, 1e-5, 1e-2, 1, math.nan])
def test_a_wave_that_does_not_grow_has_no_growth_rate(amplitude):
    assert math.isnan(plasma.measured_growth_rate(np.full(100, amplitude)))


@pytest.mark.parametrize(
    ("module", "right", "wrong", "sizes"),
    [
        (latency, "i + offset", "offset", {"count": 100, "passes": 3}),
        (sort, "high >= count", "high + 1 >= count", {"count": 100}),
        (heat, "rate * (", "0.99f * rate * (", {"side": 64, "steps": 20}),
        (waves, "stiffness[i] * (", "(", {"side": 16, "steps": 30}),
        (solve, "x[i] += s.alpha", "x[i] += 0.99f * s.alpha", {"side": 19}),
        (plasma, "nearby) * plasma.dt", "nearby) * 0.6f * plasma.dt", {"particles": 20_000, "cells": 32}),
        (grayscale, "1.0f - 2.0f * uv.y", "2.0f * uv.y - 1.0f", {"side": 32, "passes": 2}),
    ],
    ids=list(DEMOS),
)
@pytest.mark.unchecked("wrong on purpose")
@pytest.mark.slow
def test_a_faulty_kernel_is_reported_as_wrong(dev, monkeypatch, tmp_path, module, right, wrong, sizes):
    faulty = tmp_path / "faulty.metal"
    faulty.write_text(module.SOURCE.read_text().replace(right, wrong))
    monkeypatch.setattr(module, "SOURCE", faulty)
    monkeypatch.setattr(module, "race", lambda *_: None)
    assert not module.run(dev, **(module.DEMO.default_sizes(dev) | sizes)).correct


@pytest.mark.slow
def test_grayscale_allows_forms_that_differ_as_the_specification_lets_them(cpu, monkeypatch, tmp_path):
    drawn, read = "gray_of(source.sample(nearest, in.uv))", "gray_of(source.read(pixel))"
    text = grayscale.SOURCE.read_text().replace(drawn, f"float4(half4({drawn}))")  # goes through halves
    (path := tmp_path / "other.metal").write_text(text.replace(read, f"{read} - 1e-7f"))  # rounds a tie down
    monkeypatch.setattr(grayscale, "SOURCE", path)
    monkeypatch.setattr(grayscale, "race", lambda *_: None)
    outcome = grayscale.run(cpu, side=256, passes=1)
    assert outcome.correct and "within 0.56 levels" in outcome.evidence, outcome.evidence
    assert grayscale.LEVEL_TOLERANCE < 0.9  # so a store that truncates is still wrong


def test_heat_allows_a_gpu_that_rounds_toward_zero():
    def rounded(exact):
        nearest = exact.astype(np.float32)
        return np.where(abs(nearest) > abs(exact), np.nextafter(nearest, np.float32(0)), nearest).astype(
            float
        )

    steps = 1000
    start, decay = heat.standing_wave(64, steps)
    u = start.astype(float)
    for _ in range(steps):
        total = rounded(rounded(rounded(u[1:-1, :-2] + u[1:-1, 2:]) + u[:-2, 1:-1]) + u[2:, 1:-1])
        change = rounded(float(np.float32(heat.RATE)) * rounded(total - 4 * u[1:-1, 1:-1]))
        u[1:-1, 1:-1] = rounded(u[1:-1, 1:-1] + change)
    assert np.abs(u - decay * start).max() <= heat.tolerance(steps)
