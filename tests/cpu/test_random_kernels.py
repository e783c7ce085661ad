"""Vector code against the checker's scalar code. `--merge-seeds 100` tries a hundred times as many kernels."""

import pytest

import metalloid as mt
from metalloid._backends.check import program as check_program
from metalloid._backends.cpu import program as cpu_program
from metalloid._backends.cpu.codegen import listing
from metalloid._msl.toolchain.jit import this_processor

from .differential import Job, compare
from .processors import ARM64, AVX2, SSE, can_run
from .random_kernels import PRELUDE, Kernel

PROCESSORS = {"this one": this_processor(), "AVX2": AVX2, "SSE": SSE}
KERNELS = 3


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name == "this one" else pytest.mark.slow) for name in PROCESSORS]
)
def test_vector_code_gives_the_bits_of_scalar_code(name, merge_seed, monkeypatch, built):
    if name != "this one" and not can_run(PROCESSORS[name]):
        pytest.skip(f"this processor lacks {name}")
    for module in (cpu_program, check_program):
        monkeypatch.setattr(module, "this_processor", lambda: PROCESSORS[name])
    first = KERNELS * (len(PROCESSORS) * merge_seed + list(PROCESSORS).index(name))
    kernels = {seed: Kernel(seed) for seed in range(first, first + KERNELS)}
    source = PRELUDE + "".join(kernel.source for kernel in kernels.values())
    libraries = [mt.device(device).compile(source) for device in ("cpu", "check")]
    for seed, kernel in kernels.items():
        compare(Job(kernel, seed), *libraries)
    assert "__mt_run" in listing(*built[-1], ARM64)
