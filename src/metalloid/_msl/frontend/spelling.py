"""Rewords clang's messages in MSL's terms, since clang sees our library's C++ and not the names that users know."""

import re

_SCALAR = r"(bool|u?char|u?short|u?int|u?long|half|bfloat|float)"

# Applied in order.
_RESPELLINGS = (
    (r" \(aka '[^']*'\)| \[-W[^\]]*\]$", ""),
    (r"__attribute__\(\(address_space\(1\)\)\)|__mt_device", "device"),
    (r"__attribute__\(\(address_space\(3\)\)\)|__mt_threadgroup", "threadgroup"),
    (r"__attribute__\(\(address_space\(4\)\)\)|__mt_constant", "constant"),
    (r"\bconst (constant\b)|\b(constant) const\b", r"\1\2"),
    (r"\b(constant \w+) const\b", r"\1"),
    (r"__mt_name_|(?:::)?\b(?:metal::)?__mt::|(?<!\w::)\bmetal::", ""),  # not the user's `a::metal::`
    (r"\b_Float16\b", "half"),
    (r"\bunsigned (char|short|int|long)\b", r"u\1"),
    (r"\bsigned char\b", "char"),
    (rf"\b(packed_|)vec<{_SCALAR}, ([234])U?L?>", r"\1\2\3"),
    (rf"\bmatrix<{_SCALAR}, ([234])U?L?, ([234])U?L?>", r"\1\2x\3"),
    (rf"\batomic<{_SCALAR}>", r"atomic_\1"),
    (r"(?<=[\w>]) ([*&]+)(?=[',)>]|const\b)", r"\1"),
    (r"'annotate' attribute requires parameter \d+ to be", "the attribute's argument must be"),
    (r"static assertion failed due to requirement '.*?': ", "static assertion failed: "),
    (r"#pragma clang fp", "#pragma METAL fp"),
    (r"variable with 'loader_uninitialized' attribute", "a threadgroup variable"),
)

_UNKNOWN_NAME = re.compile(
    r"(?:no template named|unknown type name|undeclared identifier|no \w+ named) '(\w+)'"
)
_MISSING_FEATURES = {
    r"(simd|vector|matrix)_[a-z]+\d(x\d)?": "it needs #include <simd/simd.h>",
    r"double\d(x\d)?": "Metal has no 64-bit floats",
    r"M_PI": "Metal calls it M_PI_F",
}
_CONVERSION = re.compile(r"no known conversion from ('[^']*')")


def explain(message: str, reasons: list[str]) -> str:
    """An error, with what its rejected overloads or an unknown name can add."""
    if unknown := _UNKNOWN_NAME.search(message):
        if message.endswith(f"did you mean 'metal::{unknown[1]}'?"):
            return (
                f"{in_msl_terms(message).partition(';')[0]}: it needs 'using namespace metal;' or 'metal::'"
            )
        for names, hint in _MISSING_FEATURES.items():
            if re.fullmatch(names, unknown[1]):
                return f"{in_msl_terms(message).partition('; did you mean')[0]}: {hint}"
    if message == "no viable overloaded '='":
        if any("not marked const" in reason for reason in reasons):
            message = "cannot assign to a read-only value"
        elif conversion := _CONVERSION.search("\n".join(reasons)):
            message = f"cannot assign a {conversion[1]} to a value of another type"
        else:
            message = "cannot assign: the left side is read-only or has another type"
    elif message.startswith("no matching") and len(reasons) == 1 and "__mt::" not in reasons[0]:
        message = f"{message}: {reasons[0]}" if reasons[0] else message
    return in_msl_terms(message)


def in_msl_terms(message: str) -> str:
    for pattern, replacement in _RESPELLINGS:
        message = re.sub(pattern, replacement, message)
    return message
