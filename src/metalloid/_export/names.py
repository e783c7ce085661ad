"""The user's names and texts as C takes them, and the wording of a refusal."""

import re
from collections.abc import Iterable

from metalloid._arguments.wording import describe
from metalloid._errors import ArgumentError

_IDENTIFIER = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
# The keywords of C, C++ and Objective-C, and what the header's own declarations and the system's macros take.
_RESERVED = re.compile(
    r"""
    alignas|alignof|and|and_eq|asm|auto|bitand|bitor|bool|break|case|catch|char|class|co_await|co_return|co_yield
    |compl|concept|const|consteval|constexpr|constinit|continue|decltype|default|delete|do|double|else|enum|explicit
    |export|extern|false|float|for|friend|goto|if|inline|int|long|mutable|namespace|new|noexcept|not|not_eq|nullptr
    |operator|or|or_eq|private|protected|public|register|requires|restrict|return|short|signed|sizeof|static
    |static_assert|struct|switch|template|this|thread_local|throw|true|try|typedef|typeid|typename|typeof|union
    |unsigned|using|virtual|void|volatile|while|xor|xor_eq|\w+_cast|\w+_t
    |id|nil|Nil|NULL|YES|NO|errno|stdin|stdout|stderr|linux|unix|complex|I|EOF|NAN|INFINITY|DOMAIN|DEBUG|M_\w+
    |RETAIN|RELEASE|COUNT|STORE|MAYBE_UNUSED|metal_device|metal_library|error_message
    """,
    re.VERBOSE,
)
_ESCAPES = {'"': '\\"', "\\": "\\\\", "?": "\\?", "\n": "\\n"}
_SPELLINGS = [
    _ESCAPES.get(chr(byte), chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}") for byte in range(256)
]


def refusal(problem: str, fix: str) -> ArgumentError:
    return ArgumentError(f"graph.export(): {problem}.\n{fix}")


def is_free(name: object) -> bool:
    return isinstance(name, str) and bool(_IDENTIFIER.fullmatch(name)) and not _RESERVED.fullmatch(name)


def check_names(name: object, keywords: Iterable[str]) -> None:
    if not isinstance(name, str) or not _IDENTIFIER.fullmatch(name):
        raise refusal(
            f"the name is {describe(name)}",
            "It starts the names of C functions: use ASCII letters, digits and underscores, and start with a letter.",
        )
    for keyword in keywords:
        if not is_free(keyword):
            raise refusal(
                f"the keyword {keyword!r} cannot be a name in C, C++ and Objective-C",
                "Choose another, of ASCII letters, digits and underscores.",
            )


def identifier(text: str) -> str:
    """For a part of a name."""
    return re.sub(r"[^A-Za-z0-9_]", "_", text)


def literal(data: str | bytes) -> str:
    """A C string. Octal escapes cannot run on into the next character."""
    data = data.encode() if isinstance(data, str) else data
    return f'"{"".join(map(_SPELLINGS.__getitem__, data))}"'


def comment(text: str) -> str:
    """One line that cannot end early or go on into the next."""
    return "// " + re.sub(r"[\x00-\x1f\x7f\\\ud800-\udfff]|\?(?=\?)", " ", text).rstrip()
