"""Without a GPU, every kernel that the CPU builds is also taken as far towards one as it can go."""

import shutil
import subprocess
from dataclasses import replace

import pytest

import metalloid as mt
from metalloid._backends.cpu.program import CpuProgram
from metalloid._backends.cuda.codegen import generate_ptx
from metalloid._backends.cuda.shapes import Form
from metalloid._optimize.privatization import _sums

PTXAS = shutil.which("ptxas")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A Mac in a virtual machine refuses some things by name."""
    try:
        return (yield)
    except mt.Error as error:
        if "'Apple Paravirtual device' cannot" in str(error):
            pytest.skip(str(error))
        raise


@pytest.fixture(autouse=True)
def also_build_for_cuda(monkeypatch, pytestconfig, tmp_path_factory, standin_model):
    built = {}
    build = CpuProgram.__init__

    def note_and_build(program, entry, variant):
        build(program, entry, variant)
        built[entry, bool(variant.privatized)] = replace(variant, passes=1)

    if "cuda" not in mt.devices() and not standin_model and not pytestconfig.getoption("--without-ptx"):
        monkeypatch.setattr(CpuProgram, "__init__", note_and_build)
    yield
    for (entry, is_privatized), variant in built.items():
        if is_privatized and not _sums(entry).is_light:  # a GPU privatizes the adds of fewer kernels
            variant = replace(variant, privatized=())
        ptx = generate_ptx(
            entry, variant, 90, "kernel", Form.PLAIN if variant.privatized else Form.FULL_BLOCKS
        )
        assert ".visible .entry kernel(" in ptx
        assert ".extern .func" not in ptx, f"{entry.signature.name} calls a function that nothing defines"
        if PTXAS:
            folder = tmp_path_factory.mktemp("ptx")
            (folder / "kernel.ptx").write_text(ptx)
            command = [PTXAS, "-arch=sm_90", "-O0", "kernel.ptx", "-o", "kernel.cubin"]
            assembled = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            assert assembled.returncode == 0, assembled.stderr
