"""`metalloid selftest`."""

import ctypes
import re
import sys

import pytest
from metal import app, declarations, standin

import metalloid as mt
from metalloid import _device
from metalloid._backends.metal import indirect
from metalloid._backends.metal.device import MetalBackend
from metalloid._cli import main
from metalloid._cli import selftest as command
from metalloid._cli.selftest import CASES, speed, tools


@pytest.fixture
def selftest(monkeypatch, capsys):
    def run(model, *options, only=None):
        if only is not None:
            monkeypatch.setattr(command, "CASES", [each for each in CASES if each.name in only])
        monkeypatch.setitem(_device._opened, ("metal", 0), standin.open_device(model)[0])
        return main(["selftest", "--device", "metal", *options]), capsys.readouterr().out

    return run


@pytest.mark.slow
def test_a_sound_device_passes(selftest):
    status, report = selftest("m1")
    assert status == 0, report
    for fact in (
        "metalloid ",
        "pyobjc-framework-Metal",
        "Apple M1",
        "from indirect",
        "Re-encoded",
        f"{len(CASES) - 2 - ('Xcode' in report)} of {len(CASES)}",
        "needs Metal 3.2",
    ):
        assert fact in report
    for name, plan in {
        "merged groups and copies": "4 dispatches in 1 launch",
        "merged into one group": "in one group of",
        "dispatches side by side": "4 dispatches in 2 launches",
        "stencils tiled in time": "as a wavefront",
        "MLX's kernel bodies": "2 dispatches in 1 launch",
    }.items():
        assert plan in re.search(rf"{name} +ok\n((?: {{6}}.*\n)*)", report)[1], name


def test_a_wrong_result_fails_and_hides_no_other_check(selftest, monkeypatch):
    monkeypatch.setattr(indirect._Hazards, "needs_barrier", lambda self, accesses: False)
    status, report = selftest("m3", only=("replay", "groups that hand data on", "os_log"))
    assert status == 1
    assert "values differ" in report and "2 of 3" in report


def test_a_merged_kernel_that_the_device_refuses_fails(selftest, monkeypatch):
    def replay(self, commands, *, optimize, usual=MetalBackend.replay):
        if any(getattr(each, "merged", None) for each in commands):
            raise mt.CompileError("it is a test")
        return usual(self, commands, optimize=optimize)

    monkeypatch.setattr(MetalBackend, "replay", replay)
    status, report = selftest("m3", only=("replay, merged",))
    assert status == 1
    assert "ran unmerged" in report and "it is a test" in report


@pytest.mark.skipif(sys.platform != "linux", reason="messages are forwarded only on Linux")
def test_an_export_is_built_and_run(selftest, monkeypatch, tmp_path):
    declarations.write_headers(tmp_path)
    exports = []

    def built(source):
        exports.append(export := app.Export(source, tmp_path))
        return [ctypes.CFUNCTYPE(None)(export.addresses[name]) for name in ("create", "encode", "free")]

    metal, objc = standin.modules("m3")
    monkeypatch.setattr(app, "_runtime", app.cache(app._runtime.__wrapped__))
    app._runtime().metal, objc.pyobjc_id = metal, app._runtime().hold
    monkeypatch.setattr(tools, "_built", built)
    monkeypatch.setattr(tools, "import_module", {"Metal": metal, "objc": objc}.get)
    status, report = selftest("m3", only=("an exported graph",))
    assert (status, app._runtime().faults, metal.gpu.breaches) == (0, [], []), report
    assert "1 of 1" in report


def test_what_a_device_lacks_is_skipped(selftest):
    status, report = selftest("paravirtual", only=("argument buffers", "textures and samplers", "replay"))
    assert status == 0, report
    assert "skipped" in report and "tier 2 argument buffers" in report and "2 of 3" in report


def test_speed_times_calls_and_each_path_of_replay(selftest, monkeypatch):
    monkeypatch.setattr(command, "TIMINGS", speed.TIMINGS[:2])
    monkeypatch.setattr(command, "_SECONDS", 0.001)
    monkeypatch.setattr(speed, "_DISPATCHES", 3)
    status, report = selftest("m3", "--speed", only=())
    assert status == 0, report
    rows = re.findall(r"^    (\S.*?) +[\d.]+ .?s +[\d.]+ .?s$", report, re.MULTILINE)
    replays = [f"{kind}{path}" for kind in ("unmerged", "merged") for path in ("", ", not indirect")]
    assert rows == ["a dispatch", "a round trip", "direct calls", *replays]
    assert report.count("from indirect") == report.count("Re-encoded") == 2
