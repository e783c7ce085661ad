"""Every Mac needs our host-side code too. It is linked here as Mach-O for arm64, and meets what else differs there."""

import platform
import re
import sys
import time
import traceback
from pathlib import Path
from types import SimpleNamespace

import llvmlite.binding as binding
import numpy as np
import pytest
from metal import standin

import metalloid as mt
from metalloid import _device, _kernel
from metalloid._arguments import call_cache
from metalloid._backends.cpu import fences
from metalloid._backends.timing import native_clock
from metalloid._cli import main, selftest
from metalloid._msl.toolchain import clang, jit, locate
from metalloid._msl.toolchain.glue import load_glue
from metalloid._msl.toolchain.jit import Processor, this_processor

MAC = Processor("arm64-apple-darwin24.0.0", "apple-m1")
IN_LIBSYSTEM = """
    bzero clock_gettime free malloc memcpy memmove memset raise sched_yield sigaction sigaltstack
    pthread_cond_init pthread_cond_signal pthread_cond_wait pthread_create pthread_getspecific pthread_key_create
    pthread_mutex_init pthread_mutex_lock pthread_mutex_unlock pthread_self pthread_setspecific
"""


@pytest.mark.parametrize(
    ("file", "exports"),
    [
        ("_backends/cpu/runtime.cpp", ["__mt_dispatch", "__mt_replay", "__mt_run_tiles", "__mt_platform"]),
        ("_arguments/call_cache.cpp", ["__mt_call", "__mt_fill", "__mt_shared"]),
    ],
)
def test_it_links_against_libsystem_and_python_alone(file, exports):
    glue = load_glue(Path(mt.__file__).parent / file)
    builder = binding.JITLibraryBuilder().add_object_img(MAC.object_code(glue, exports=exports))
    machine = this_processor().machine()
    # A JIT for Darwin can be made only there, where it adds Mach-O's underscore by itself.
    prefix = "" if "darwin" in machine.triple else "_"
    for name in {*IN_LIBSYSTEM.split(), *re.findall(r"@(Py\w+)", glue)}:
        builder.import_symbol(prefix + name, id(builder))
    for name in exports:
        builder.export_symbol(prefix + name)
    jit = binding.create_lljit_compiler(machine, use_jit_link=True)
    tracker = builder.link(jit, "mac")
    assert len({tracker[prefix + name] for name in exports} - {0}) == len(exports)
    tracker.close()


def test_native_code_reads_the_clock_that_is_finer_than_a_microsecond_on_macos(monkeypatch):
    asked = []
    monkeypatch.setattr(time, "CLOCK_UPTIME_RAW", 8, raising=False)
    monkeypatch.setattr(
        time, "get_clock_info", lambda _: SimpleNamespace(implementation="mach_absolute_time()")
    )
    monkeypatch.setattr(time, "clock_getres", lambda clock: {8: 42e-9}.get(clock, 1e-6))
    monkeypatch.setattr(time, "clock_gettime", lambda clock: asked.append(clock) or time.perf_counter() - 5)
    offset, error = native_clock()
    assert set(asked) == {8} and abs(offset - 5) <= error
    package = Path(mt.__file__).parent
    readers = [path.name for path in package.rglob("*.py") if "time.CLOCK_" in path.read_text("utf-8")]
    assert readers == ["_util.py"]


def test_arrays_get_wide_fences_where_addresses_start_at_the_bottom(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fences, "Fenced", lambda _: SimpleNamespace(address=4 << 30))
    assert fences._most_wide.__wrapped__() == 512


@pytest.mark.parametrize(("version", "advice"), [("14.6.1", "built for macOS 15"), ("15.0", "crashed")])
def test_a_clang_that_an_old_macos_cannot_start_is_explained(monkeypatch, version, advice):
    monkeypatch.delenv("METALLOID_CLANG", raising=False)
    monkeypatch.setattr(platform, "mac_ver", lambda: (version, ("", "", ""), "arm64"))
    refusing = ["sh", "-c", "echo 'dyld[1]: Symbol not found' >&2; exit 134"]
    monkeypatch.setattr(locate, "clang_command", lambda: refusing)
    with pytest.raises(mt.CompileError, match=advice):
        clang.version()


def test_the_jit_is_tried_in_another_process(monkeypatch, tmp_path):
    monkeypatch.setenv("METALLOID_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(jit, "_NEEDS_TRIAL", True)
    (killed := tmp_path / "killed.py").write_text("import os; os.kill(os.getpid(), 9)")
    with monkeypatch.context() as patch:
        patch.setattr(jit, "_RUN_APART", killed)
        assert "ended with status -9" in jit.failure.__wrapped__()
    assert jit.failure.__wrapped__() is None  # so the failure was not cached


@pytest.fixture
def without_jit(monkeypatch):
    """Only the stand-in, which plays the GPU, can still load machine code."""

    def failure():
        is_the_gpu = any("standin" in frame.filename for frame in traceback.extract_stack())
        return None if is_the_gpu else "LLVM's JIT does not work in this Python: it is a test"

    monkeypatch.setattr(jit, "failure", failure)
    monkeypatch.setattr(_kernel, "with_native_call", call_cache.with_native_call.__wrapped__)
    monkeypatch.setattr(call_cache, "_native_code", call_cache._native_code.__wrapped__)


def test_metal_works_without_the_jit(without_jit):
    dev = standin.open_device("m3")[0]
    source = (
        "kernel void add(device int* a, constant int& k, uint i [[thread_position_in_grid]]) { a[i] += k; }"
    )
    add, a = dev.compile(source).add, dev.zeros(4, np.int32)
    assert isinstance(add, mt.Kernel) and type(add) is _kernel._KernelInPython
    with mt.profile() as profile:
        for _ in range(3):
            add(a, k=1, threads=4)
    assert "add" in str(profile)
    with dev.record() as graph:
        add(a, 10, threads=4)
        add(a, 100, threads=4)
    graph.run(repeat=2)
    assert a.numpy().tolist() == [223] * 4
    assert "JIT does not work" in graph.explain()


def test_the_self_test_skips_what_needs_the_jit(without_jit, monkeypatch, capsys):
    monkeypatch.setitem(_device._opened, ("metal", 0), standin.open_device("m3")[0])
    monkeypatch.setattr(selftest, "CASES", [each for each in selftest.CASES if each.name == "replay, merged"])
    assert main(["selftest", "--device", "metal"]) == 0
    assert "Merging needs the JIT" in capsys.readouterr().out


def test_a_computed_constant_needs_no_jit_on_metal(without_jit, monkeypatch, tmp_path):
    monkeypatch.setattr(
        jit, "run_apart", lambda *arguments, run=jit.run_apart: jit.failure() or run(*arguments)
    )
    source = f"""// {tmp_path}, so that nothing is cached
        int square(int x) {{ return x * x; }}
        constant int nine = square(3);
        kernel void k{abs(hash(tmp_path))}(device int* out, const device int* in) {{ *out = *in + nine; }}"""
    lib, out = standin.open_device("m3")[0].compile(source), np.zeros(1, np.int32)
    lib[lib.kernels[0]](out, 1, threads=1)
    assert out[0] == 10
