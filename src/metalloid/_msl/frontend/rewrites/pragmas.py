"""Rewrites Metal's pragmas as clang's, and drops those that cannot change a result or a loop."""

import re

from metalloid._msl.frontend.tokens import Tokens

_CONTRACT = re.compile(r"(?:METAL|clang) fp contract ?\( ?(on|off|fast) ?\)")
_SAFE_MATH = re.compile(r"METAL fp math_mode ?\( ?safe ?\)")
_KEPT = re.compile(r"pack\b|STDC FP_CONTRACT\b")
_NO_UNROLL = re.compile(r"nounroll|clang loop .*\bunroll ?\( ?disable ?\).*")
_UNROLL_COUNT = re.compile(r"(?:unroll|clang loop .*\bunroll_count) ?\(? ?([1-9]\d{0,5})u? ?\)?")
_UNROLL = re.compile(r"unroll\b|clang loop .*\bunroll")


def rewrite(tokens: Tokens) -> None:
    for index in tokens.positions({text for text in set(tokens.texts) if text.startswith("#pragma")}):
        pragma = " ".join(tokens[index].removeprefix("#pragma").split())
        replacement = _arithmetic_or_layout(pragma)
        if replacement is None and tokens[index + 1] in ("for", "while", "do"):
            replacement = _loop_hint(pragma)
        tokens.output[index] = f"#pragma {replacement}" if replacement else " "


def _arithmetic_or_layout(pragma: str) -> str | None:
    if match := _CONTRACT.fullmatch(pragma):
        return f"clang fp contract({match[1]})"
    if _SAFE_MATH.fullmatch(pragma):
        return "clang fp contract(on)"
    return pragma if _KEPT.match(pragma) else None


def _loop_hint(pragma: str) -> str | None:
    if _NO_UNROLL.fullmatch(pragma):
        return "nounroll"
    if match := _UNROLL_COUNT.fullmatch(pragma):
        return f"unroll {match[1]}"
    # Any other count may be a macro, which preprocessing leaves unexpanded in a pragma.
    return "unroll" if _UNROLL.match(pragma) else None
