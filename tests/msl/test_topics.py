"""Parts of the library are left out only where that cannot change what a source means."""

import pytest

import metalloid as mt
from metalloid._msl.frontend import library_subset
from metalloid._msl.frontend.tokens import Tokens


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("kernel void k(device float4* a) { if (a[0].x) a[1] = float4(0); }", set()),
        ("half3x2 m;", {"MATRICES"}),
        ("float sin(int); float x = sin(0.5f);", {"MATH"}),
        ("uint x = pack_float_to_unorm4x8(v);", {"MATH"}),
        ("float x = simd_sum(y);", {"SIMD", "MATH"}),
        ("texture2d<float> t;", {"TEXTURES", "MATH"}),
    ],
)
def test_what_a_source_mentions_is_kept(text, kept):
    omitted = {flag.removeprefix("-D__MT_WITHOUT_") for flag in library_subset.omissions(Tokens(text))}
    assert {"MATRICES", "MATH", "SIMD", "TEXTURES"} - omitted == kept


def test_a_source_that_needs_more_than_it_seems_gets_the_whole_library():
    source = "kernel void k(device int* a) { *a = int(metal::address::repeat); }"
    assert "-D__MT_WITHOUT_TEXTURES" in library_subset.omissions(Tokens(source))
    assert mt.device("cpu").compile(source).kernels == ("k",)
