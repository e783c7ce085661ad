"""What a user sees of a build that takes long, and what is left when they give up on it."""

import os
import pty
import select
import shlex
import subprocess
import sys
import time

import pytest

from metalloid import _progress
from metalloid._msl.toolchain import clang
from metalloid._observers import compiling


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(_progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(_progress, "_REFRESH_SECONDS", 0.01)


def read_until(descriptor, ending):
    text = b""
    while ending not in text:
        assert select.select([descriptor], [], [], 60)[0], text
        text += os.read(descriptor, 4096)
    return text


def test_a_terminal_is_told_what_is_being_compiled_and_is_left_clean(impatient, monkeypatch):
    reader, writer = pty.openpty()
    with open(reader, "rb"), open(writer, "w") as terminal:
        monkeypatch.setattr(sys, "stderr", terminal)
        with compiling("a graph"), compiling("kernel blur"):
            assert b"\r\x1b[Kmetalloid: compiling, " in read_until(reader, b" s: a graph, kernel blur")
        print("next", file=terminal, flush=True)
        assert b"\r\x1b[Knext" in read_until(reader, b"next")


def test_a_quick_build_shows_nothing(monkeypatch):
    monkeypatch.setattr(_progress, "_QUIET_SECONDS", 600)
    reader, writer = pty.openpty()
    with open(reader, "rb"), open(writer, "w") as terminal:
        monkeypatch.setattr(sys, "stderr", terminal)
        with compiling("kernel blur"):
            pass
        print("next", file=terminal, flush=True)
        assert read_until(reader, b"next").startswith(b"next")


def test_a_log_is_told_nothing(impatient, capfd):
    with compiling("kernel blur"):
        time.sleep(0.05)
    assert capfd.readouterr() == ("", "")


def test_a_compiler_that_uses_up_its_effort_is_stopped(monkeypatch):
    monkeypatch.setenv("METALLOID_CLANG", shlex.join([sys.executable, "-c", "while True: pass"]))
    with pytest.raises(clang.OverrunError):
        clang.run([], subject="the kernel", limits=clang.Limits(seconds=600, effort=1))


def test_clang_ends_with_a_python_that_is_killed(tmp_path):
    """It is given a pipe to compile, and so waits for as long as this test holds the other end."""
    os.mkfifo(source := tmp_path / "never.cpp")
    script = (
        "import sys; from metalloid._msl.toolchain import clang; clang.run(['-E', sys.argv[1]], subject='')"
    )
    with subprocess.Popen([sys.executable, "-c", script, source]) as python, open(source, "wb", 0) as pipe:
        time.sleep(0.5)  # for what watches over clang to start
        python.kill()
        deadline = time.monotonic() + 60
        with pytest.raises(BrokenPipeError):
            while time.monotonic() < deadline:
                pipe.write(b"\n")
                time.sleep(0.02)
