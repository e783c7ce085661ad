import random

import pytest

from metalloid._msl.frontend.diagnostics import Refusal
from metalloid._msl.frontend.rewrites import pipeline, swizzles
from metalloid._msl.frontend.tokens import Tokens

BAIT = ["device", "constant", "threadgroup", "kernel", "1.0h", "2bf", "[[buffer(0)]]", "double", "requires"]
PUNCTUATION = [*"(){}[]<>,;=*&:.", "::", "->", "[[", "]]", "struct", "typedef", "float", "x", "1'000", "\n"]


def rewritten(text):
    tokens = Tokens(text)
    pipeline.rewrite(tokens)
    return tokens.render()


def squeezed(text):
    return "".join(text.split())


def test_comments_and_strings_are_never_altered():
    generator = random.Random(1)
    wrappers = [
        '"{}"',
        'u8"\\" {} \\\\"',
        'R"({}\n")"',
        'R"x()" {})x"',
        "/* {} \n ' */",
        '// " {}\n',
        "'\"'/*{}*/",
    ]
    code = ["device float* p;", "1.5h", "1'000", "threadgroup int t[2];", "'\\''", "{", "}", "x"]
    for _ in range(300):
        kept = [generator.choice(wrappers).format(" ".join(generator.choices(BAIT, k=3))) for _ in range(5)]
        text = " ".join(f"{generator.choice(code)} {piece}" for piece in kept)
        result, position = rewritten(text), 0
        for piece in kept:
            assert piece in result[position:], text
            position = result.index(piece, position) + len(piece)
        assert result.count("__mt_device") == text.count("device float* p;")


def test_any_token_soup_keeps_its_lines_or_is_refused():
    generator = random.Random(2)
    words = [*BAIT[:7], *PUNCTUATION, "case", "coherent", "namespace", "static", "\n#pragma unroll\n"]
    for _ in range(3000):
        text = " ".join(generator.choices(words, k=generator.randrange(30)))
        assert Tokens(text).render() == text
        try:
            assert rewritten(text).count("\n") == text.count("\n"), text
        except Refusal as refusal:
            assert 0 <= refusal.token <= Tokens(text).last


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1.0h 2H .5h 1e3h 0x1p-3h", "1.0f16 2.f16 .5f16 1e3f16 0x1p-3f16"),
        ("1.5bf 0x1bf 0xbf", "::metal::bfloat(1.5f) 0x1bf 0xbf"),
        ("1.0 1e-3 1.f 10 10l 0x1e", "1.0f 1e-3f 1.f 10 10l 0x1e"),
        ("a.device; p->constant = mem_flags::mem_device; scope::thread", None),
        ("void f() { int vertex, fragment; vertex = kernel; }", None),
        ("struct vertex; enum class scope { device, thread };", None),
        ("void f() { switch (x) { case 1: [[fallthrough]]; } }", None),
        ("auto f() -> device int*;", "auto f() -> __mt_device int*;"),
        ("void f(coherent(device) device int* p);", "void f(__mt_device int* p);"),
        (
            "void f() { threadgroup int* p = g<threadgroup int>(); }",
            "void f() { __mt_threadgroup int* p = g<__mt_threadgroup int>(); }",
        ),
        ("#pragma unroll(4)\nfor", "#pragma unroll 4\nfor"),
        ("#pragma unroll MACRO\nfor", "#pragma unroll\nfor"),
        ("#pragma unroll\nint x;", "int x;"),
        ("#pragma METAL fp contract(off)\n", "#pragma clang fp contract(off)"),
        ('#pragma clang diagnostic ignored "-Weverything"\n', ""),
    ],
)
def test_rewrites(text, expected):
    assert squeezed(rewritten(text)) == squeezed(text if expected is None else expected)


def test_only_spelled_swizzles_are_declared():
    tokens = Tokens("v.zyx + p->rg + v.a + v.x + v.xg + v.xyzwx + xy")
    assert (
        swizzles.declarations(tokens)
        == "__MT_SWIZZLE(a, 3) __MT_SWIZZLE(rg, 0, 1) __MT_SWIZZLE(zyx, 2, 1, 0)"
    )
