import numpy as np

import metalloid as mt
from metalloid import _backends
from metalloid._msl.toolchain import clang


def test_versions_and_limits(command, dev):
    result = command("info")
    assert result.status == 0
    for fact in (np.__version__, "clang version", f"{dev.name}: {dev.description}", "32768 bytes"):
        assert fact in result.out


def test_one_device(command):
    result = command("info", "--device", "cpu")
    assert "\ncpu: " in result.out
    assert "\ncuda" not in result.out


def test_broken_parts_are_explained_and_hide_nothing(command, monkeypatch):
    def count_devices(kind):
        if kind != "cpu":
            raise mt.DeviceError("Install a driver.")
        return 1

    def version():
        raise mt.CompileError("Install a compiler.")

    monkeypatch.setattr(_backends, "count_devices", count_devices)
    monkeypatch.setattr(clang, "version", version)
    result = command("info")
    assert result.status == 0
    for fact in ("cuda: not available\n  Install a driver.", "Install a compiler.", "\ncpu: "):
        assert fact in result.out
