"""The disk cache under whole processes. tests/msl/test_cache.py has its details."""

import errno
import os
import pickletools
import shutil
import subprocess

import numpy as np
import pytest
from faults.scripts import command

import metalloid as mt
from metalloid._msl.toolchain import cache

SOURCE = "kernel void seven(device int* a) { a[0] = 7; }"


def seven():
    out = np.zeros(1, np.int32)
    mt.device("cpu").compile(SOURCE).seven(out, threads=1)
    return out[0]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    seven()  # the run time and the glue are then loaded, and need not be built again
    monkeypatch.setenv("METALLOID_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_a_kernel_runs_from_a_cache_that_is_corrupt_or_gone(folder):
    assert seven() == 7
    assert len(entries(folder)) >= 3
    for path in entries(folder):
        data = bytearray(path.read_bytes())
        with pytest.raises(ValueError):
            pickletools.dis(bytes(data[32:]))
        data[len(data) // 2] ^= 1
        path.write_bytes(data)
    assert seven() == 7
    shutil.rmtree(folder)
    assert seven() == 7


@pytest.mark.parametrize(("call", "code"), [("open", errno.EROFS), ("replace", errno.ENOSPC)])
def test_a_kernel_runs_with_a_cache_that_is_read_only_or_full(folder, monkeypatch, call, code):
    """Permissions would not stop root, as whom many containers run."""
    real = getattr(os, call)

    def refuse(path, *rest, **options):
        if str(path).startswith(str(folder)):
            raise OSError(code, os.strerror(code))
        return real(path, *rest, **options)

    monkeypatch.setattr(os, call, refuse)
    assert seven() == 7
    assert entries(folder) == []


def test_eight_processes_of_which_one_is_killed_while_it_writes(folder):
    script = """
        from metalloid._msl.toolchain import cache
        cache.SIZE_LIMIT = 2 << 20  # so that each also trims what the others read
        if sys.argv[1] == "0":
            os.replace = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        else:
            sys.stdin.read()
        for turn in range(120):
            data = bytes([turn % 60]) * 50_000
            assert cache.cached("test", [str(turn % 60)], lambda: data) == data
        """
    processes = [subprocess.Popen([*command(script), str(i)], stdin=subprocess.PIPE) for i in range(8)]
    processes[0].wait(200)
    for process in processes:
        process.stdin.close()
    assert [process.wait(200) for process in processes] == [-9] + [0] * 7
    assert sum(path.stat().st_size for path in entries(folder)) < 3 << 20
    assert cache.cached("test", ["0"], lambda: bytes(50_000)) == bytes(50_000)
