"""Processors to build for. None has to be present, unless the code is to run."""

from metalloid._msl.toolchain.jit import Processor, this_processor

_X86 = "x86_64-unknown-linux-gnu"
AVX512 = Processor(_X86, "skylake-avx512", "+avx512f,+avx512bw,+avx512dq,+avx512vl,+avx2,+fma,+f16c")
AVX2 = Processor(_X86, "haswell", "+avx2,+fma,+f16c")
SSE = Processor(_X86, "x86-64")
ARM64 = Processor("arm64-apple-darwin", "apple-m1")


def can_run(processor):
    here = this_processor()
    wanted = set(filter(None, processor.features.split(",")))
    return here.is_x86 and processor.is_x86 and wanted <= set(here.features.split(","))
