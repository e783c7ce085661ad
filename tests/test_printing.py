"""What os_log does alike on every device: its formats, its cost, and the error for printf."""

import ctypes
import itertools
import re
import subprocess
import sys

import numpy as np
import pytest

import metalloid as mt
from metalloid._backends.cpu.codegen import listing as assembly
from metalloid._backends.cuda.codegen import listing as ptx
from metalloid._backends.log_format import REAL, SIGNED, UNSIGNED, Number, formatted

SOURCE = """
#include <metal_stdlib>
using namespace metal;
float noisy(float x) { os_log_default.log("%f", x); return sqrt(x); }
constant float root = noisy(16);
kernel void loud(device float* x) { os_log_default.log("%g", x[0] = root); }
kernel void quiet(device float* x) { x[0] = 1; }
kernel void crash(device float* x, constant ulong& far) { os_log_default.log("last words"); x[far] = 1; }
kernel void odd(device float* x) {
    os_log_default.log("%s %d %d", "text", float2x2(1));
    os_log_default.log("%d %f %f %{public}d", 1.5f, 3, float2(1, 2), bfloat(2));
    os_log_default.log("LONG", 1);
}
""".replace("LONG", "%d " + "x" * 2000)


def by_libc(text, value):
    out = ctypes.create_string_buffer(200)
    snprintf = ctypes.CDLL(None).snprintf
    snprintf.argtypes = ctypes.c_char_p, ctypes.c_size_t, ctypes.c_char_p  # the rest are variadic
    snprintf(out, 200, text.encode(), value)
    return out.value.decode()


def test_specifiers_agree_with_the_c_library():
    reals = np.array([0, -0.0, 1, -2.5, 0.1, 1e-7, 123456789, 0.999999, 1e-42, np.inf, -np.inf], np.float32)
    for flags, width, precision in itertools.product(
        ("", "-", "+", " ", "0", "#", "+0", "#0", "-0"), ("", "12"), ("", ".", ".0", ".3")
    ):
        start = f"%{flags}{width}{precision}"
        for conversion, real in itertools.product("fFeEgGaA", reals.tolist()):
            expected = by_libc(start + conversion, ctypes.c_double(real))
            assert formatted(start + conversion, [[Number(REAL, 4, real)]]) == expected, start + conversion
        for length, conversion, whole in itertools.product(
            ("", "h", "hh"), "diouxX", (0, 7, -1, 70000, -200)
        ):
            text = start + length + conversion
            assert formatted(text, [[Number(SIGNED, 4, whole)]]) == by_libc(text, ctypes.c_int(whole)), text
    numbers = [[Number(UNSIGNED, 4, each)] for each in (6, 3, 42, 2**32 - 1)]
    assert formatted("%*.*u|%d|50% off", numbers).startswith("   042|-1|")


@pytest.fixture(scope="module")
def lib(cpu):
    return cpu.compile(SOURCE)


def test_what_c_would_garble_is_printed_truly_or_named(cpu, lib, capsys):
    lib.odd(cpu.zeros(1), threads=1)
    cpu.wait()
    first, second, long = capsys.readouterr().err.splitlines()
    assert first == "<Metal has no %s> <not a number or a vector> <no value for %d>"
    assert second == "1.5 3.000000 1.000000,2.000000 2"
    assert long.startswith("1 xxx") and long.endswith("xxx...") and len(long) < 1010


def test_a_kernel_that_does_not_log_has_none_of_it(lib):
    loud, quiet = lib.loud._entry, lib.quiet._entry
    for listing in (ptx, assembly):
        assert re.search(r"(?m)^\t[a-z].*__mt_log", listing(loud))
        assert not re.search(r"(?m)^\t[a-z].*__mt_log", listing(quiet))


def test_messages_come_before_a_crash_is_raised(cpu, lib, capsys):
    with pytest.raises(mt.KernelError, match="outside its arrays"):
        lib.crash(cpu.zeros(1), 2**44, threads=1)
    assert capsys.readouterr().err == "last words\n"


def test_a_program_that_never_waits_prints_once_at_its_end(lib):
    script = f"""
import os, sys, metalloid as mt
dev = mt.device("cpu")
dev.compile({SOURCE!r}).loud(dev.zeros(1), threads=1)
if os.fork():
    os.wait()
"""
    ended = subprocess.run([sys.executable, "-W", "ignore", "-c", script], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "4\n")


@pytest.mark.parametrize(
    "call",
    [
        'printf("at %u: %f\\n", i, x[i])',
        'std::printf("at %u: %f", i,\n x[i])',
        'metal::printf("at %u: %f", i, x[i])',
        'fprintf(stderr, "at %u: %f", i, x[i])',
    ],
)
def test_the_error_for_printf_shows_the_call_to_write(cpu, call):
    kernel = """#include <metal_stdlib>
        using namespace metal;
        kernel void k(device float* x, uint i [[thread_position_in_grid]]) {{ {}; }}"""
    instead = 'metal::os_log_default.log("at %u: %f", i, x[i])'
    with pytest.raises(mt.CompileError, match=r"Metal has no f?printf") as caught:
        cpu.compile(kernel.format(call))
    assert f"#include <metal_logging> and write {instead}\n" in str(caught.value)
    assert str(caught.value).count("error:") == 1


def test_so_does_the_error_for_stdio(cpu):
    with pytest.raises(mt.CompileError, match="os_log_default"):
        cpu.compile("#include <stdio.h>\n")
