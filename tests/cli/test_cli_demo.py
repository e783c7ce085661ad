import dataclasses
import sys

import numpy as np
import pytest

import metalloid as mt
from metalloid._demos import DEMOS
from metalloid._demos.common import Outcome


@pytest.fixture
def calls(monkeypatch):
    """Replaces the demos' work with a note of their arguments. Only `sort` comes out wrong."""
    seen = {}
    for name, demo in DEMOS.items():

        def run(dev, name=name, **sizes):
            seen[name] = (dev.name, sizes)
            times = mt.Comparison({"direct": [3e-3] * 8, "replayed": [1e-3] * 8})
            return Outcome("a job", times, correct=name != "sort", evidence="the evidence")

        monkeypatch.setitem(DEMOS, name, dataclasses.replace(demo, run=run))
    return seen


def test_one_demo_at_a_given_size(command, dev):
    result = command("demo", "sort", "--count", 100, "--device", dev.name)
    assert result.status == 0
    for fact in (f"Device: {dev.name}", "100 keys, 28 stages", "right"):
        assert fact in result.out


def test_a_wrong_result_fails_the_command_but_stops_no_other_demo(command, calls):
    result = command("demo")
    assert result.status == 1
    assert list(calls) == ["latency", "sort", "heat", "waves", "solve", "plasma", "grayscale"]
    assert result.out.count("3.0x  right") == len(DEMOS) - 1
    assert result.out.count("3.0x  WRONG") == 1


def test_a_speed_up_that_may_be_noise_is_marked(command, monkeypatch):
    times = mt.Comparison({"direct": [2, 2, 0.5] * 3, "replayed": [1, 1, 9] * 3})
    demo = dataclasses.replace(DEMOS["sort"], run=lambda dev, count: Outcome("a job", times, True, ""))
    monkeypatch.setitem(DEMOS, "sort", demo)
    out = command("demo", "sort").out
    assert "2.0x?  right" in out
    assert "? No clear difference" in out


def test_sizes_suit_the_device_unless_given(command, calls, dev):
    assert command("demo", "--device", dev.name, "plasma", "--cells", 64).status == 0
    particles = 3_000_000 if dev.name.startswith(("cuda", "metal")) else 20_000
    assert calls == {"plasma": (dev.name, {"particles": particles, "cells": 64, "steps": 200})}


@pytest.mark.parametrize(("count", "message"), [("-1", "not between 2 and"), ("many", "not a whole number")])
def test_a_bad_size_is_refused(command, count, message):
    result = command("demo", "sort", "--count", count)
    assert result.status == 2
    assert message in result.err


@pytest.mark.parametrize(
    "arguments", [("heat", "--side", 32, "--steps", 20), ("plasma", "--particles", 20_000, "--cells", 32)]
)
@pytest.mark.slow
def test_plot(command, tmp_path, arguments):
    pytest.importorskip("matplotlib")
    picture = tmp_path / "picture.png"
    assert command("demo", *arguments, "--plot", picture).status == 0
    assert picture.read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_grayscale_of_the_users_picture(command, tmp_path):
    pytest.importorskip("matplotlib")
    pixels = np.random.default_rng(0).integers(0, 256, (20, 31, 3), np.uint8)
    pytest.importorskip("PIL.Image").fromarray(pixels).save(tmp_path / "photo.jpg")
    plot = tmp_path / "plot.png"
    result = command("demo", "grayscale", "--image", tmp_path / "photo.jpg", "--plot", plot)
    assert result.status == 0, result.out + result.err
    assert "31 x 20 pixels" in result.out
    assert plot.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", ["absent.png", "text.png"])
def test_a_picture_that_cannot_be_read(command, tmp_path, name):
    pytest.importorskip("PIL")
    (tmp_path / "text.png").write_text("not a picture")
    result = command("demo", "grayscale", "--image", tmp_path / name)
    assert result.status == 1
    assert name in result.err
    assert "Pass a picture" in result.err


@pytest.mark.parametrize(("name", "message"), [("picture.wav", ".png"), ("absent/picture.png", "no folder")])
def test_a_plot_that_cannot_be_saved_is_refused_before_the_run(command, calls, tmp_path, name, message):
    pytest.importorskip("matplotlib")
    result = command("demo", "heat", "--plot", tmp_path / name)
    assert (result.status, calls) == (1, {})
    assert message in result.err


def test_plot_without_matplotlib_says_what_to_install(command, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    result = command("demo", "heat", "--plot", tmp_path / "picture.png")
    assert result.status == 1
    assert "pip install matplotlib" in result.err
