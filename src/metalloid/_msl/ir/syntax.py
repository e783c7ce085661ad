"""The smallest pieces of LLVM IR text: names, strings, types, lists and metadata attachments.

Strings in IR hold the user's own text, which may look like anything. So whatever searches a line that can have
one must skip it, as the readers here do.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

NAME = r'(?:"[^"]*"|[-\w$.]+)'
LOCAL = re.compile(rf"%{NAME}")

_GLOBAL = re.compile(rf'"[^"]*"|@({NAME})')
_ATTACHMENT = re.compile(r'"[^"]*"|,? !([a-z][\w.]*) (!\d+)')
_PUNCTUATION = re.compile(r'"[^"]*"|[][(){}<>,]')
_BRACKET = re.compile(r'"[^"]*"|[][{}<>]')
_SIMPLE_TYPE = re.compile(rf"ptr addrspace\(\d\)|%?{NAME}")
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|\\)")
_ALIGNMENT = re.compile(r'"[^"]*"|\balign (\d+)')
_CONSTANT_OPERATIONS = "getelementptr|ptrtoint|inttoptr|bitcast|trunc|add|sub|xor"
VALUE_ATTRIBUTES = (
    r"(?:(?:align \d+|noundef|nonnull|noalias|readonly|readnone|writeonly|writable|returned|signext|zeroext|immarg"
    r"|nofree|dead_on_\w+|initializes\((?:\([^)]*\),? ?)*\)"
    r"|(?:captures|dereferenceable\w*|range|nofpclass|sret|byval)\([^)]*\)) )*"
)
_BEFORE_VALUE = re.compile(VALUE_ATTRIBUTES)
_ORDERING = re.compile(
    r'(?: syncscope\("[^"]*"\))?(?: (?:unordered|monotonic|acquire|release|acq_rel|seq_cst))+$'
)


class Operand(NamedTuple):
    type: str
    value: str  # an SSA name, a symbol or a constant

    def __str__(self) -> str:
        return f"{self.type} {self.value}"

    @property
    def integer(self) -> int | None:
        """Its value, if it is an integer constant."""
        if self.value in ("true", "false"):
            return int(self.value == "true")
        return int(self.value) if self.value.removeprefix("-").isdigit() else None


@lru_cache(maxsize=4096)
def read_operand(text: str) -> Operand:
    """From a type and a value, leaving out the attributes between them and an atomic's ordering after them."""
    type_ = leading_type(text)
    rest = text[len(type_) :].lstrip()
    return Operand(type_, _ORDERING.sub("", _BEFORE_VALUE.sub("", rest, count=1)))


def leading_type(text: str) -> str:
    """The type that `text` starts with."""
    if simple := _SIMPLE_TYPE.match(text):
        return simple[0]
    depth = 0
    for mark in _BRACKET.finditer(text):
        depth += (mark[0] in "[{<") - (mark[0] in "]}>")
        if depth == 0:
            return text[: mark.end()]
    raise ValueError(f"no type starts {text!r}")


def split_list(text: str) -> list[str]:
    """Splits at top-level commas, and stops at a bracket that closes the list."""
    items, depth, start, end = [], 0, 0, len(text)
    for mark in _PUNCTUATION.finditer(text):
        if mark[0] in "([{<":
            depth += 1
        elif mark[0] in ")]}>":
            depth -= 1
            if depth < 0:
                end = mark.start()
                break
        elif mark[0] == "," and depth == 0:
            items.append(text[start : mark.start()].strip())
            start = mark.end()
    last = text[start:end].strip()
    return [*items, last] if last else items


def mentioned_globals(text: str) -> list[str]:
    return [name for name in _GLOBAL.findall(text) if name]


def unfold_constants(text: str, prefix: str, emit: Callable[[str], str]) -> str:
    """A constant expression cannot hold a local value, such as one whose name starts with `prefix`.

    `emit` gets each that does as an operation, and gives its result a name that starts so too.
    """
    pattern = rf"\b({_CONSTANT_OPERATIONS})((?: \w+)*) \(([^()]*{re.escape(prefix)}[^()]*)\)"

    def unfold(expression: re.Match[str]) -> str:
        opcode, flags, operands = expression.groups()
        if opcode in ("add", "sub", "xor"):
            operands = re.sub(r", i\d+ ", ", ", operands)
        return emit(f"{opcode}{flags} {operands}")

    changes = 1
    while changes:
        text, changes = re.subn(pattern, unfold, text)
    return text


def stated_alignment(text: str) -> int:
    return next((int(found) for found in reversed(_ALIGNMENT.findall(text)) if found), 1)


def by_value_type(parameter: str) -> str | None:
    """Of the copy that a pointer parameter stands for, if it does."""
    _, found, rest = parameter.partition(" byval(")
    return leading_type(rest) if found else None


def without_attributes(text: str, *names: str) -> str:
    """A header or an instruction without these attributes or flags, also in its constant expressions."""
    return re.sub(rf" (?:{'|'.join(names)})(?:\([^)]*\))?(?= )", "", text)


def attachment(text: str, kind: str) -> str | None:
    """The node, such as "!12", that an instruction, a header or a variable has attached as `kind`."""
    return next((node for name, node in _ATTACHMENT.findall(text) if name == kind), None)


def without_attachments(text: str, kind: str | None = None) -> str:
    """Without those of that kind, or else without any."""
    return _ATTACHMENT.sub(lambda found: "" if found[1] and kind in (None, found[1]) else found[0], text)


def unescape(text: str) -> str:
    """The contents of an IR string."""
    raw = _ESCAPE.sub(lambda m: m[1] if m[1] == b"\\" else bytes([int(m[1], 16)]), text.encode())
    return raw.decode(errors="replace")


def byte_string(data: bytes) -> Operand:
    return Operand(f"[{len(data)} x i8]", 'c"' + "".join(f"\\{byte:02X}" for byte in data) + '"')
