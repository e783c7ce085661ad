"""That each pass for speed fires. The conformance suite tests that the results are right."""

import re
from dataclasses import replace

import pytest

import metalloid as mt
from metalloid._backends.block import Layout, usual_variant
from metalloid._backends.commands import Dispatch, Grid, Region, Value
from metalloid._backends.cpu.codegen import listing
from metalloid._backends.cuda.codegen import generate_ptx
from metalloid._backends.cuda.shapes import Form
from metalloid._msl.ir.slots import Privatized
from metalloid._msl.toolchain.jit import Processor

AVX512 = Processor("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f,+f16c")
SOURCE = """#include <metal_stdlib>
using namespace metal;
#define THREAD uint i [[thread_position_in_grid]]
struct Wide { float4 rows[8]; };
kernel void copy(device Wide* to, const device Wide* from, THREAD) { to[i] = from[i]; }
kernel void scale(device float* a, THREAD) { a[i] *= 2; }
kernel void wrap(device uint* a, constant uint& n, THREAD) { a[i] %= n; }
kernel void count(device atomic_uint* bins, const device uint* keys, THREAD) {
    atomic_fetch_add_explicit(bins + keys[i] % 64, 1, memory_order_relaxed);
}
kernel void round_down(device int* to, const device float* from, THREAD) { to[i] = from[i]; }
kernel void exchange(device float* to, const device float* from, constant uint& n, THREAD) { to[i] = from[i ^ n]; }
kernel void blur(device float* to, const device float* from, THREAD) {
    float sum = 0;
    for (int y = 0; y < 9; y++) for (int x = 0; x < 9; x++) sum += sqrt(from[i + 99 * y + x]) / (sum + 1);
    to[i] = sum;
}
kernel void smooth(device float* to, const device float* from, THREAD, uint n [[threads_per_grid]]) {
    to[i] = from[(i + 1) % n] + from[max(i, 1u) - 1];
}
"""


@pytest.fixture(scope="module")
def entry(cpu):
    lib = cpu.compile(SOURCE)
    return lambda name: lib[name]._entry


def pinned(entry, threads, *values):
    """The variant that a graph would build."""
    variant, nowhere = usual_variant(entry), Region(mt.device("cpu").zeros(1)._region.memory, 0, 4)
    given = iter(values)
    bindings = [Value(next(given).to_bytes(4, "little")) if inline else nowhere for inline in variant.inline]
    dispatch = Dispatch(entry, Grid((threads, 1, 1), (256, 1, 1)), tuple(bindings))
    return replace(variant, known=Layout(entry, variant.inline).known_bytes([dispatch]), is_specialised=True)


def ptx(entry, variant=None, form=Form.PLAIN):
    return generate_ptx(entry, variant or usual_variant(entry), 90, "k", form)


def test_cuda_copies_a_struct_in_wide_pieces(entry):
    loads = re.findall(r"ld\.global\.(\S+)", ptx(entry("copy")))
    assert len(loads) == 8
    assert set(loads) <= {"v4.b32", "v2.b64"}


def test_cuda_makes_the_loads_of_four_threads_before_their_stores(entry):
    accesses = "".join(re.findall(r"\b([ls])[dt]\.global", ptx(entry("scale"), form=Form.COARSE)))
    assert "llllssss" in accesses


def test_a_pinned_divisor_needs_no_division(entry):
    assert "rem.u32" in ptx(entry("wrap"))
    assert "rem.u32" not in ptx(entry("wrap"), pinned(entry("wrap"), 1024, 7))


def test_cuda_adds_to_copies_in_shared_memory(entry):
    variant = replace(usual_variant(entry("count")), privatized=(Privatized(0, 256, False),))
    assert "atom.shared" in ptx(entry("count"), variant)
    assert "atom.shared" not in ptx(entry("count"))


def test_the_cpu_finds_the_addresses_of_private_adds_in_vectors(entry):
    variant = replace(usual_variant(entry("count")), privatized=(Privatized(0, 256, False),))
    assert re.search(r"vpandd?\t.*mm", listing(entry("count"), variant, AVX512))


def test_x86_converts_floats_to_integers_in_vectors(entry):
    assert "vcvttps2dq" in listing(entry("round_down"), processor=AVX512)


def test_short_loops_do_not_keep_threads_from_being_vectorised(entry):
    assert "vsqrtps" in listing(entry("blur"), processor=AVX512)


def test_the_dump_has_the_ir_after_each_pass(cpu, tmp_path, monkeypatch):
    monkeypatch.setenv("METALLOID_DUMP_IR", str(tmp_path / "ir"))
    for _ in range(2):  # the second would be found in the cache
        cpu.compile(SOURCE).scale(cpu.zeros(8), threads=8)
    names = sorted(path.name for path in (tmp_path / "ir" / "scale.cpu.2").iterdir())
    assert names[:3] == ["01-drop_source_lines.ll", "02-wrap_as_thread.ll", "03-llvm_always_inliner.ll"]
    assert "@__mt_thread(" in (tmp_path / "ir" / "scale.cpu.2" / names[1]).read_text()


def test_a_dump_folder_that_cannot_be_made_is_named(cpu, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("METALLOID_DUMP_IR", str(tmp_path / "file"))
    with pytest.raises(mt.CompileError, match=r"METALLOID_DUMP_IR=.* cannot be written to"):
        cpu.compile(SOURCE).scale(cpu.zeros(8), threads=8)
