"""Source that is awkwardly saved or named, runs away, or is past a limit."""

import random

import numpy as np
import pytest

import metalloid as mt
from metalloid._msl.frontend import driver
from metalloid._msl.passes import limits
from metalloid._msl.toolchain import clang, jit

PAST_LIMITS = """
#define KERNEL(name) kernel void name(device int* a)
template <int n> void twice(device int* a) { twice<n - 1>(a); twice<n - 1>(a); }
template <> void twice<0>(device int* a) { a[a[0]]++; }
KERNEL(exponential) { twice<40>(a); } KERNEL(slow) { twice<16>(a); }

constant int table[1l << 32] = {1};
KERNEL(constants) { a[0] = table[a[1]]; }
KERNEL(locals) { int x[1l << 33]; x[a[0]] = 1; a[1] = x[a[2]]; }
KERNEL(aligned) { alignas(1 << 28) int x[4]; x[a[0]] = 1; a[1] = x[a[2]]; }

struct Big { int v[200000]; };
Big make(device int* a) { Big big; big.v[a[0]] = 1; return big; }
KERNEL(returns) { a[0] = make(a).v[a[1]]; }

typedef int Wide __attribute__((ext_vector_type(131072)));
KERNEL(vectors) { device Wide* p = (device Wide*)a; p[0] = p[1] * p[2]; }
KERNEL(foreign) { a[0] = __nvvm_read_ptx_sreg_tid_x(); }
KERNEL(labels) { void* to[] = {&&x, &&y}; goto *to[a[0]]; x: a[1] = 1; y: a[2] = 1; }

int wild(int n) { volatile long address = n; return *(thread volatile int*)address; }
int endless() { volatile int x = 1; while (x) {} return 1; }
constant int crashed = wild(8);
constant int never = endless();
KERNEL(crashing_constant) { a[0] = crashed; }
KERNEL(endless_constant) { a[0] = never; }

KERNEL(library_call) { a[0] = __builtin_powf(a[1], a[2]); }
KERNEL(unrolled) {
#pragma unroll 999999
    for (int k = 0; k < a[0]; k++) a[1] += k;
}
KERNEL(nested) {
#pragma unroll 200
    for (int i = 0; i < a[0]; i++)
#pragma unroll 200
        for (int j = 0; j < a[0]; j++)
#pragma unroll 200
            for (int k = 0; k < a[0]; k++) a[1] += 1;
}
"""


@pytest.fixture(scope="module")
def lib(cpu):
    return cpu.compile(PAST_LIMITS)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("exponential", "<source>:5: .* instructions once its calls are inlined, and the limit is 2,000,000"),
        ("constants", "17,179,869,184 bytes of constants"),
        ("locals", "bytes of local variables"),
        ("aligned", "aligned to 268,435,456 bytes"),
        ("returns", "returns 800,000 bytes"),
        ("vectors", "a vector of a thousand elements"),
        ("foreign", "built-in function of another platform"),
        ("labels", "address of a label"),
        ("crashing_constant", "initialiser of a program-scope constant crashed"),
    ],
)
def test_what_would_end_llvm_or_python_is_refused(cpu, lib, name, message):
    with pytest.raises(mt.CompileError, match=message):
        lib[name](cpu.zeros(4, np.int32), threads=1)


def test_an_endless_initialiser_is_stopped(cpu, lib, monkeypatch):
    monkeypatch.setattr(jit, "_APART_LIMITS", clang.Limits(seconds=1))
    with pytest.raises(mt.CompileError, match="constant ran for more than 1 s"):
        lib.endless_constant(cpu.zeros(4, np.int32), threads=1)


def test_a_kernel_that_is_too_slow_to_optimise_is_stopped(cpu, lib, monkeypatch):
    monkeypatch.setattr(limits, "_REHEARSAL", clang.Limits(seconds=1))
    with pytest.raises(mt.CompileError, match="<source>:5: the compiler ran for more than 1 s"):
        lib.slow(cpu.zeros(4, np.int32), threads=1)


def test_what_a_gpu_cannot_do_is_an_error(lib):
    from metalloid._backends.cuda.codegen import listing

    with pytest.raises(mt.CompileError, match="could not be compiled for sm_90"):
        listing(lib.library_call._entry)


@pytest.mark.parametrize(("name", "expected"), [("unrolled", sum(range(7))), ("nested", 7**3)])
def test_absurd_unroll_counts_are_only_hints(lib, name, expected):
    a = np.array([7, 0], np.int32)
    lib[name](a, threads=1)
    assert a[1] == expected


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            "template <int n> struct T { enum { v = T<n + 1>::v }; }; constant int x = T<0>::v;",
            "maximum depth",
        ),
        ('constexpr int f() { while (true) {} } static_assert(f(), "");', "constant expression"),
        ("constant int x = " + "(" * 5000 + "1" + ")" * 5000 + ";", "nesting level"),
        ('#include "loop.h"', "nested too deeply"),
        ("".join(f"#define A{n + 1} A{n} A{n}\n" for n in range(21)) + "A21", "more than 1 MiB.*macro"),
    ],
    ids=["template", "constexpr", "brackets", "include", "macro"],
)
def test_runaways(cpu, tmp_path, source, message):
    (tmp_path / "loop.h").write_text('#include "loop.h"\n')
    with pytest.raises(mt.CompileError, match=message):
        cpu.compile(source, include_dirs=[tmp_path])


def test_a_template_that_spreads_without_end_is_stopped(cpu, monkeypatch):
    monkeypatch.setattr(driver, "_SECONDS", 1)
    source = """
        template <int n, long k> struct T { enum { v = T<n - 1, 2 * k>::v + T<n - 1, 2 * k + 1>::v }; };
        template <long k> struct T<0, k> { enum { v = 0 }; };
        constant int x = T<50, 0>::v;"""
    with pytest.raises(mt.CompileError, match="template that expands without end"):
        cpu.compile(source)


@pytest.mark.parametrize("name", ["-o x é", "@arguments", "$(touch made); `touch made` 'a\" \\"])
def test_names_and_defines_are_only_text(cpu, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / name
    folder.mkdir()
    (folder / "Shared.h").write_bytes("// café\r\n#define BASE 100".encode("latin-1"))
    text = "#include <shared.h>\r\nkernel void k(device int* a) { a[0] = BASE + sizeof(TEXT) + N; } // end"
    (tmp_path / f"{name}.metal").write_bytes(text.encode("utf-16"))
    value = "$(touch made); -o made @made"
    lib = cpu.load(f"{name}.metal", include_dirs=[name], defines={"TEXT": f'"{value}"', "N": "1 -E", "E": 3})
    out = np.zeros(1, np.int32)
    lib.k(out, threads=1)
    assert out[0] == 100 + len(value) + 1 + 1 - 3
    assert sorted(path.name for path in tmp_path.iterdir()) == [name, f"{name}.metal"]


def test_random_strings_reach_the_kernel_as_written(cpu):
    """Through every step of the front end. tests/msl/test_rewrite.py tries the rewriter alone, on many more."""
    generator = random.Random(3)
    bait = ["device", "kernel", "1.0h", "2.5", "[[buffer(0)]]", "double", "//", "/*", "*/", "{", "'", "v.xy"]
    literals, expected = [], b""
    for _ in range(100):
        is_raw = generator.random() < 0.5
        words = [*bait, '"', "\\", "\n", "\n#pragma unroll\n", '\n# 1 "x"\n'] if is_raw else bait
        text, comment = " ".join(generator.choices(words, k=5)), " ".join(generator.choices(bait, k=3))
        literals.append((f'R"x({text})x"' if is_raw else f'"{text}"') + f" // {comment}\n")
        expected += text.encode()
    lib = cpu.compile(
        f"constant char text[] = {''.join(literals)};\n"
        "kernel void copy(device char* out, uint i [[thread_position_in_grid]]) { out[i] = text[i]; }"
    )
    out = np.ones(len(expected) + 1, np.uint8)
    lib.copy(out, threads=len(out))
    assert out.tobytes() == expected + b"\0"
