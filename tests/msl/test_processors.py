"""Code for processors other than this one must call nothing that the process may lack."""

import re

import pytest

import metalloid as mt
from metalloid._backends.cpu.codegen import listing
from metalloid._msl.toolchain.jit import Processor

SOURCE = """
#include <metal_stdlib>
using namespace metal;
kernel void every_kind(device half* h, device bfloat* b, device float* f, device long* n,
                       uint i [[thread_position_in_grid]]) {
    float x = f[i];
    h[i] = half(x) * h[i] + half(n[i]);
    b[i] = bfloat(x) + b[i];
    f[i] = sin(x) + exp(x) + pow(x, 1.5f) + fmod(x, 3.0f) + fma(x, x, x) + floor(x) + rint(x) + round(x) + sqrt(x);
    n[i] = long(x) / n[i] + popcount(i);
}"""
IN_EVERY_LIBC = {
    "floorf",
    "ceilf",
    "truncf",
    "rintf",
    "roundf",
    "roundevenf",
    "nearbyintf",
    "fmaf",
    "fminf",
    "fmaxf",
}


@pytest.mark.parametrize(
    "processor",
    [
        Processor("x86_64-unknown-linux-gnu", "x86-64"),
        Processor("x86_64-unknown-linux-gnu", "haswell", "+f16c"),
        Processor("arm64-apple-darwin", "apple-m1"),
    ],
    ids=lambda processor: processor.cpu,
)
def test_code_calls_only_itself_and_libc(processor):
    assembly = listing(mt.device("cpu").compile(SOURCE).every_kind._entry, processor=processor)
    assert "__mt_run" in assembly
    called = set(re.findall(r"^\t(?:callq?|bl)\t\*?([\w.$]+)", assembly, re.MULTILINE))
    defined = set(re.findall(r"^([\w.$]+):", assembly, re.MULTILINE))
    assert {name.lstrip("_") for name in called - defined} <= IN_EVERY_LIBC
