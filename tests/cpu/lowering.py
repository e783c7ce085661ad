"""The IR that the CPU's passes make of a kernel, for tests that an optimisation fires."""

from dataclasses import replace

from metalloid._backends.block import usual_variant
from metalloid._backends.cpu.codegen import lower

from .processors import AVX512


def lowered(kernel, processor=AVX512, **changes):
    return lower(kernel._entry, replace(usual_variant(kernel._entry), **changes), processor)


def code_of(build):
    return "".join(map(str, build.module.functions.values()))
