"""Leaves out the parts of our library that a source does not use, since parsing is most of a small compile."""

import functools
import re

from metalloid._msl.toolchain import clang

from .tokens import Tokens

# By the macro that omits each, in prelude.h.
_NAMES = {
    "MATRICES": re.compile(r"matrix|[a-z]+[234]x[234]"),
    "SIMD": re.compile(r"(simd|quad|simdgroup|make_filled_simdgroup)_\w+"),
    "TEXTURES": re.compile(r"(texture|depth)(\dd|cube|_buffer)\w*|sampler|access|s?r(g|gb|gba)?\d\w+"),
}
_PASTED_MATH = re.compile(r"(un)?pack_\w+|__metal_\w+")
_NOT_FUNCTIONS = re.compile(
    r"if|for|while|switch|return|sizeof|decltype|operator|constexpr|static_assert|__attribute__"
    r"|(packed_)?(bool|u?char|u?short|u?int|u?long|half|bfloat|float)[234]?"
)


def omissions(tokens: Tokens) -> list[str]:
    """Flags for clang. They may go too far, so a source that fails with them is compiled without."""
    words = set(tokens.texts)
    unused = [topic for topic, names in _NAMES.items() if not any(map(names.fullmatch, words))]
    called = {tokens[index - 1] for index in tokens.positions({"(", "<"})}
    uses_math = not called.isdisjoint(_math_names()) or any(map(_PASTED_MATH.fullmatch, words))
    if not uses_math and {"SIMD", "TEXTURES"}.issubset(unused):  # those two call it
        unused.append("MATH")
    return [f"-D__MT_WITHOUT_{topic}" for topic in unused]


def is_library_function(name: str) -> bool:
    """Of those that take a vector or a bfloat. It may be true of other words too."""
    return name in _math_names() or bool(_NAMES["SIMD"].fullmatch(name) or _PASTED_MATH.fullmatch(name))


@functools.cache
def _math_names() -> frozenset[str]:
    """Every word of the math headers. None may be missed, or a user's overload would be called instead."""
    headers = [clang.INCLUDE_DIR / "fragment.h", *(clang.INCLUDE_DIR / "math").glob("*.h")]
    code = re.sub(r"//.*", "", "".join(header.read_text("utf-8") for header in headers))
    words = set(re.findall(r"\b(\w+)\s*[(,)]", code))
    return frozenset(word for word in words if len(word) > 2 and not _NOT_FUNCTIONS.fullmatch(word))
