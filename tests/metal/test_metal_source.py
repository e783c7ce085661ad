"""The text that Apple's compiler is given."""

import re

import numpy as np
import pytest
from metal import standin

import metalloid as mt
from metalloid._backends.metal.source_edits import demote_kernels
from metalloid._msl.frontend.tokens import Tokens


@pytest.fixture(scope="module")
def mac():
    return standin.open_device("m3")


def result_and_text(mac, kernel):
    dev, gpu = mac
    out = dev.zeros(1, np.int32)
    kernel(out, threads=1)
    return out.numpy()[0], gpu.sources[-1]


def load(mac, folder, files, **options):
    for name, text in files.items():
        (folder / name).write_text(text)
    return mac[0].load(*(folder / name for name in files if name.endswith(".metal")), **options)


def place_of(text, wanted):
    """The file and the line that a compiler would report."""
    file, number = "", 0
    for line in text.split("\n"):
        number += 1
        if directive := re.fullmatch(r'#line (\d+) "(.*)"', line):
            file, number = directive[2].rpartition("/")[2], int(directive[1]) - 1
        elif wanted in line:
            return file, number
    raise AssertionError(f"{wanted} is not in {text}")


def test_the_source_goes_as_it_was_written_with_its_includes_and_lines(mac, tmp_path):
    files = {
        "inner.h": "#pragma once\n\nconstant int inner = 1;",
        "outer.h": '#include "inner.h" // once\n#include "inner.h"\n#define TWICE(x) (2 * (x))',
        "main.metal": """#include <metal_stdlib>
            #include "outer.h" // a comment

            #if 0
            #include "missing.h"
            #endif
            #include <metalloid/random.h>
            kernel void k(device int* out) { *out = TWICE(inner) + SCALE(10) + int(metalloid::uniform(1, 2)); }""",
    }
    result, text = result_and_text(mac, load(mac, tmp_path, files, defines={"SCALE(x)": "(x * 3)"}).k)
    assert result == 32
    assert place_of(text, "*out = TWICE(inner) + SCALE(10)") == ("main.metal", 8)
    assert place_of(text, "constant int inner") == ("inner.h", 3)
    assert place_of(text, "#define TWICE") == ("outer.h", 3)
    assert text.count("constant int inner") == 1


@pytest.mark.parametrize(
    "include", ['#define H "n.h"\n#include H', '#if __has_include("n.h")\n#include "n.h"\n#endif']
)
def test_includes_that_need_the_preprocessor_go_expanded(mac, tmp_path, include):
    body = """kernel void k(device int* out) {
        #pragma unroll(N)
        for (int i = 0; i < N; i++) *out += metal::isinf(HUGE_VALH) && metal::isinf(float(HUGE_VALBF));
        assert(*out);
    }"""
    main = f"#include <metal_stdlib>\n#include <simd/simd.h>\n{include}\n{body}"
    result, text = result_and_text(mac, load(mac, tmp_path, {"n.h": "#define N 3", "main.metal": main}).k)
    assert result == 3
    assert place_of(text, "kernel void k") == ("main.metal", 4 + include.count("\n"))
    assert "#include <simd/simd.h>" in text and "unroll" not in text and "HUGE_VALBF" in text


def test_a_header_that_changes_after_loading_is_not_seen(mac, tmp_path):
    files = {
        "n.h": "#define N 3",
        "main.metal": '#include "n.h"\nkernel void k(device int* out) { *out = N; }',
    }
    lib = load(mac, tmp_path, files)
    (tmp_path / "n.h").write_text("#define N 4")
    assert result_and_text(mac, lib.k)[0] == 3


def test_files_that_need_nothing_of_each_other_are_compiled_apart(mac, tmp_path):
    files = {
        f"{name}.metal": f"kernel void {name}(device int* out) {{ *out = {n}; }}"
        for n, name in enumerate("ab")
    }
    result, text = result_and_text(mac, load(mac, tmp_path, files).b)
    assert result == 1 and "void a" not in text


def test_linked_files_keep_their_own_names(mac, tmp_path):
    files = {
        "shared.h": """namespace shapes {
                struct Pair { int a, b; Pair(int x) : a{x}, b{x} {} int sum() { return a + b; } };
            }
            enum { ONE = 1 };
            template <typename T> T scaled(T x) { return x * K; }
            int other(shapes::Pair p, int more = 1000);
            extern constant int table[2];""",
        "a.metal": """constant int K = 2;
            #include "shared.h"
            struct Local { int x; };
            static int helper(int x) { return 10; }
            namespace { int hidden() { return 100; } }
            kernel void k(device int* out) {
                *out = scaled(ONE + 0) + helper(0) + hidden() + sizeof(Local) + other(shapes::Pair(5)) + table[1];
            }""",
        "b.metal": """constant int K = 30000;
            #include "shared.h"
            struct Local { long x; };
            constant int table[2] = {0, 7000000};
            int helper(float x) { return 200000; }
            namespace { int hidden() { return 400000; } }
            int other(shapes::Pair p, int more) {
                return p.sum() + more + scaled(1) + helper(0) + hidden() + sizeof(Local);
            }""",
    }
    expected = (2 + 10 + 100 + 4) + (10 + 1000 + 30000 + 200000 + 400000 + 8) + 7000000
    result, text = result_and_text(mac, load(mac, tmp_path, files).k)
    assert result == expected
    assert place_of(text, "int other(shapes::Pair p, int more) {") == ("b.metal", 7)


def test_called_kernels_become_functions_and_unused_ones_go():
    tokens = Tokens("""
        namespace n { [[max_total_threads_per_threadgroup(64)]] kernel void a(device int* p [[buffer(0)]]) { p[0]++; } }
        template <typename T> [[kernel]] void b(device T* p [[buffer(0)]], uint i [[thread_position_in_grid]]) {}
        template [[host_name("b_int")]] [[kernel]] decltype(b<int>) b<int>;
        kernel void unused() { threadgroup int tile[4]; }
        template <int N> kernel void named() { threadgroup int tile[N]; }
        typedef decltype(named<1>) named_t;
        int kernel = 1;
    """)
    demote_kernels(tokens, {"a", "b"})
    expected = """
        namespace n { void a(device int* p) { p[0]++; } }
        template <typename T> void b(device T* p, uint i) {}
        template <int N> kernel void named() { threadgroup int tile[N]; }
        typedef decltype(named<1>) named_t;
        int kernel = 1;
    """
    assert Tokens(tokens.render()).texts == Tokens(expected).texts


def test_instances_of_templates_merge(mac):
    dev, _ = mac
    lib = dev.compile("""
        template <typename T> kernel void up(device T* a, uint i [[thread_position_in_grid]]) { a[i] += 1; }
        #define NAME(T) template [[host_name("up_" #T)]] kernel decltype(up<T>) up<T>;
        NAME(half) NAME(uint)""")
    halves, counts = dev.zeros(4, np.float16), dev.zeros(4, np.uint32)
    with dev.record() as graph:
        lib.up_half(halves, threads=4)
        lib.up_uint(counts, threads=4)
    graph.run(repeat=2)
    assert (graph.launches, halves.numpy()[3], counts.numpy()[3]) == (1, 2, 2)


def test_a_merged_kernel_passes_each_value_from_its_own_address_space(mac):
    dev, gpu = mac
    lib = dev.compile("""
        kernel void add(device float* a, const device float& k, const device uint* time, constant uint& now,
                        uint i [[thread_position_in_grid]]) { a[i] += k + *time + 100 * now; }""")
    a, step = dev.zeros(4), mt.Counter(1)
    with dev.record() as graph:
        lib.add(a, 0.5, step, step, threads=4)
        step.advance()
        lib.add(a, 0.25, step, step, threads=4)
    graph.run(repeat=2)
    assert (graph.launches, a.numpy()[3]) == (1, 1.5 + 101 * (1 + 2 + 2 + 3))
    call = next(line for line in gpu.sources[-1].split("\n") if "::add(" in line)
    tables = re.findall(r"(\w+) char\*\)&__mt_(\w+)|__mt_(\w+)\.bytes", call)
    assert tables == [("device", "device_table", ""), ("", "", "device_live"), ("", "", "live")]


@pytest.mark.parametrize("model", ["m1", "m3"])
@pytest.mark.parametrize("math", ["safe", "fast"])
def test_the_math_mode_reaches_the_compiler(model, math):
    dev, gpu = standin.open_device(model)
    lib = dev.compile(
        "kernel void k(device int* out) {\n#ifdef __FAST_MATH__\n*out = 1;\n#endif\n}", math=math
    )
    assert result_and_text((dev, gpu), lib.k)[0] == (math == "fast")


@pytest.mark.parametrize(
    ("model", "condition", "holds"),
    [
        ("m1", "__METAL_VERSION__ >= 320", False),
        ("m3", "__METAL_VERSION__ >= 320", True),
        ("m3", "defined(__HAVE_SIMDGROUP_MATRIX__)", False),
        ("m3", "__AIR64__", False),
    ],
)
def test_apples_compiler_takes_the_branch_that_the_signature_came_from(model, condition, holds):
    dev, gpu = standin.open_device(model)
    lib = dev.compile(f"""
        #if {condition}
        kernel void k(device int* out [[buffer(1)]]) {{ *out = 1; }}
        #else
        kernel void k(device int* out [[buffer(2)]]) {{ *out = 2; }}
        #endif""")
    result, text = result_and_text((dev, gpu), lib.k)
    assert result == (1 if holds else 2)
    assert ("#else" in text) == ("VERSION" in condition)


def test_a_missing_function_is_a_compile_error(mac):
    lib = mac[0].compile("int absent(); kernel void k(device int* out) { *out = absent(); }")
    with pytest.raises(mt.CompileError, match="absent"):
        result_and_text(mac, lib.k)
