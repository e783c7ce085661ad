"""`metalloid selftest`."""

import re

import pytest
from metal import standin

from metalloid import _device
from metalloid._backends.metal import indirect
from metalloid._cli import main
from metalloid._cli import selftest as command
from metalloid._cli.selftest import CASES, speed


@pytest.fixture
def selftest(monkeypatch, capsys):
    def run(model, *options):
        monkeypatch.setitem(_device._opened, ("metal", 0), standin.open_device(model)[0])
        return main(["selftest", "--device", "metal", *options]), capsys.readouterr().out

    return run


def test_a_sound_device_passes(selftest):
    status, report = selftest("m1")
    assert status == 0, report
    for fact in (
        "metalloid ",
        "pyobjc-framework-Metal",
        "Apple M1",
        "from indirect",
        "Re-encoded",
        f"{len(CASES) - 1} of {len(CASES)}",
        "needs Metal 3.2",
    ):
        assert fact in report


def test_a_wrong_result_fails_and_hides_no_other_check(selftest, monkeypatch):
    monkeypatch.setattr(indirect._Hazards, "needs_barrier", lambda self, accesses: False)
    status, report = selftest("m3")
    assert status == 1
    assert "values differ" in report and f"{len(CASES) - 2} of {len(CASES)}" in report


def test_what_a_device_lacks_is_skipped(selftest):
    status, report = selftest("paravirtual")
    assert status == 0, report
    assert (
        "skipped" in report
        and "tier 2 argument buffers" in report
        and f"{len(CASES) - 1} of {len(CASES)}" in report
    )


def test_speed_times_calls_and_each_path_of_replay(selftest, monkeypatch):
    monkeypatch.setattr(command, "CASES", [])
    monkeypatch.setattr(command, "TIMINGS", speed.TIMINGS[:2])
    monkeypatch.setattr(command, "_SECONDS", 0.001)
    monkeypatch.setattr(speed, "_DISPATCHES", 3)
    status, report = selftest("m3", "--speed")
    assert status == 0, report
    rows = re.findall(r"^    (\S.*?) +[\d.]+ .?s +[\d.]+ .?s$", report, re.MULTILINE)
    replays = [f"{kind}{path}" for kind in ("unmerged", "merged") for path in ("", ", not indirect")]
    assert rows == ["a dispatch", "a round trip", "direct calls", *replays]
    assert report.count("from indirect") == report.count("Re-encoded") == 2
