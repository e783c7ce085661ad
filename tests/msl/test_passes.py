"""That each pass for speed fires. The conformance suite tests the results, and tests/cpu the CPU's own passes."""

import re
from dataclasses import replace

import pytest

import metalloid as mt
from metalloid._backends import linear
from metalloid._backends.block import Layout, usual_variant
from metalloid._backends.check.codegen import generate
from metalloid._backends.commands import Dispatch, Grid, Region, Value
from metalloid._backends.cpu.codegen import lower
from metalloid._backends.cuda.codegen import generate_ptx
from metalloid._backends.cuda.shapes import Assumed, Form
from metalloid._msl.ir.slots import Privatized
from metalloid._msl.toolchain.jit import this_processor

SOURCE = """#include <metal_stdlib>
using namespace metal;
#define THREAD uint i [[thread_position_in_grid]]
struct Wide { float4 rows[8]; };
kernel void copy(device Wide* to, const device Wide* from, THREAD) { to[i] = from[i]; }
kernel void scale(device float* a, THREAD) { a[i] *= 2; }
kernel void wrap(device uint* a, constant uint& n, THREAD) { a[i] %= n; }
kernel void guarded(device float* a, const device uint* done, THREAD) { if (!*done) a[i] *= 2; }
kernel void gather(device float* a, const device uint* at, THREAD) { if (!at[0]) a[at[i]] *= 2; }
kernel void count(device atomic_uint* bins, const device uint* keys, THREAD) {
    atomic_fetch_add_explicit(bins + keys[i] % 64, 1, memory_order_relaxed);
}
"""
VOLUMES = """#include <metal_stdlib>
using namespace metal;
#define THREAD uint i [[thread_position_in_grid]]
struct World { texture3d<float> density; };
kernel void given(device float4* rays, texture3d<float> density, THREAD) {
    rays[i] = density.sample(sampler(filter::linear), rays[i].xyz);
}
kernel void held(device float4* rays, constant World& world, THREAD) {
    rays[i] = world.density.sample(sampler(filter::linear), rays[i].xyz);
}
"""
CODE = {
    "cpu": lambda entry, variant: str(lower(entry, variant, this_processor()).module),
    "check": lambda entry, variant: generate(entry, variant, this_processor())[1],
    "cuda": lambda entry, variant: ptx(entry, variant),
}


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


@pytest.mark.parametrize(
    ("name", "threads", "touches"),
    [("guarded", 4096, 1), ("gather", 4096, 1), ("scale", 4096, 0), ("guarded", 2**20, 0)],
)
def test_cuda_touches_early_what_a_guard_would_delay(entry, name, threads, touches):
    variant = pinned(entry(name), threads)
    code = ptx(entry(name), replace(variant, shape=Assumed(extents=(400,) * len(variant.inline))))
    assert code.count("min.u64 at, at, 399;") == touches
    assert "ld.relaxed.cta" not in code[code.index("ld.global") :]


def test_a_pinned_divisor_needs_no_division(entry):
    assert "rem.u32" in ptx(entry("wrap"))
    assert "rem.u32" not in ptx(entry("wrap"), pinned(entry("wrap"), 1024, 7))


def test_cuda_adds_to_copies_in_shared_memory(entry):
    variant = replace(usual_variant(entry("count")), privatized=(Privatized(0, 256, False),))
    assert "atom.shared" in ptx(entry("count"), variant)
    assert "atom.shared" not in ptx(entry("count"))


@pytest.mark.parametrize("target", CODE)
def test_a_volume_in_an_argument_buffer_has_only_its_own_formats_code(cpu, target):
    lib, volume = cpu.compile(VOLUMES), cpu.texture(shape=(2, 2, 2), kind="3d")
    given, held = lib.given._entry, lib.held._entry
    variant = replace(usual_variant(held), held_formats=linear.shared_formats([volume._image]))
    assert len(CODE[target](held, variant)) < 1.5 * len(CODE[target](given, usual_variant(given)))


def test_the_dump_has_the_ir_after_each_pass(cpu, tmp_path, monkeypatch):
    monkeypatch.setenv("METALLOID_DUMP_IR", str(tmp_path / "ir"))
    for _ in range(2):  # the second would be found in the cache
        cpu.compile(SOURCE).scale(cpu.zeros(8), threads=8)
    names = sorted(path.name for path in (tmp_path / "ir" / "scale.cpu.2").iterdir())
    assert names[:3] == ["01-drop_source_lines.ll", "02-wrap_as_thread.ll", "03-settle_fused_adds.ll"]
    assert "@__mt_thread(" in (tmp_path / "ir" / "scale.cpu.2" / names[1]).read_text()


def test_a_dump_folder_that_cannot_be_made_is_named(cpu, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("METALLOID_DUMP_IR", str(tmp_path / "file"))
    with pytest.raises(mt.CompileError, match=r"METALLOID_DUMP_IR=.* cannot be written to"):
        cpu.compile(SOURCE).scale(cpu.zeros(8), threads=8)
